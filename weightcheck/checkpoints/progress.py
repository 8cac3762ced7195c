"""Progress through the tensors of some files: a bar on a terminal, and a few lines in a log."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from math import prod

from rich.progress import Progress

from weightcheck.checkpoints.tensors import Tensor
from weightcheck.oracles.formats import Array
from weightcheck.report.terminal import make_console

INTERVAL = 5  # seconds between two lines of a log


@contextmanager
def watched(*files: Mapping[str, Tensor]) -> Iterator[list[dict[str, Tensor]]]:
    """The same tensors. Reading one for the first time counts as progress."""
    console = make_console(stderr=True)
    unread = {id(tensor): prod(tensor.shape) for file in files for tensor in file.values()}
    tensors, due = len(unread), time.monotonic() + INTERVAL
    bar = Progress(console=console, transient=True)
    task = bar.add_task("reading tensors", total=sum(unread.values()))

    def read(tensor: Tensor) -> Array:
        nonlocal due
        bar.advance(task, unread.pop(id(tensor), 0))
        if not console.is_terminal and time.monotonic() >= due:
            console.print(f"{tensors - len(unread):,} of {tensors:,} tensors read")
            due = time.monotonic() + INTERVAL
        return tensor.read()

    with bar if console.is_terminal else nullcontext():
        yield [{k: replace(t, read=partial(read, t)) for k, t in file.items()} for file in files]
