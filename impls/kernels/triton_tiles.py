"""How the Triton kernels walk the slices of a contiguous tensor, along any dim.

A program takes ROWS slices, and goes through them COLUMNS elements at a time.
"""

from math import prod
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 2048  # elements
WIDTHS = (16, 128, TILE)  # few, since each is compiled anew


def slices_of(x: Tensor, dim: int | None) -> tuple[int, int, int]:
    """The number of slices, their length, and how many of their elements lie side by side."""
    if dim is None:
        return 1, x.numel(), x.numel()
    if not -x.ndim <= dim < x.ndim:
        raise IndexError(f"dim {dim} is out of range for rank {x.ndim}")
    before, after = x.shape[:dim], x.shape[dim:][1:]
    return x.shape[dim], prod(before) * prod(after), prod(after)


def launch(kernel: Any, slices: tuple[int, int, int], *arguments: Any, **constants: Any) -> None:
    count, length, _ = slices
    columns = next((width for width in WIDTHS if width >= length), TILE)
    rows = TILE // columns
    if count and length:
        with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device
            grid = (triton.cdiv(count, rows),)
            kernel[grid](*arguments, *slices, ROWS=rows, COLUMNS=columns, **constants)


def accumulator(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


@triton.jit
def own_rows(ROWS: tl.constexpr) -> tl.tensor:
    """This program's slices, as a column."""
    return (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]


@triton.jit
def tile(
    row: tl.tensor, start: tl.tensor, count: tl.tensor, length: tl.tensor, run: tl.tensor,
    COLUMNS: tl.constexpr,
) -> Any:  # fmt: skip
    """The offsets of these slices' elements from `start` on, and which of them exist."""
    column = start + tl.arange(0, COLUMNS)[None, :]
    offsets = ((column // run).to(tl.int64) * count + row) * run + column % run
    return offsets, (row < count) & (column < length)
