"""Functions that standalone scripts quote. They may use NumPy and the standard library only."""

import base64
import os
import sys
import zlib
from typing import Any

import numpy as np

FINISHED = 77


def unpack(text: str, dtype: str, shape: tuple[int, ...]) -> Any:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()


def within(observed: Any, low: Any, high: Any) -> None:
    """Infinite bounds mark what the mathematics leaves open."""
    assert observed.shape == low.shape, f"the shape is {observed.shape}, not {low.shape}"
    wrong = np.argwhere(~((low <= observed) & (observed <= high) | np.isinf(high)))
    for at in map(tuple, wrong.tolist()):
        raise AssertionError(f"{observed[at]} at {at} is not in [{low[at]}, {high[at]}]")


def go_on_in_a_child() -> None:
    """The call may crash, hang or exit with status 0, so only `finish` counts as success."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sys.exit(0 if status == FINISHED else f"the call did not return: status {status}")


def finish() -> None:
    os._exit(FINISHED)
