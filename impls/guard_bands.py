"""Poisoned memory around a call's inputs, and in the blocks that its outputs will be given.

A read past the end or an unwritten output then spoils the result, and a write past the end is seen.
Standalone scripts quote this, so it may use only NumPy.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from weightcheck.impls.interface import FILLER

# In elements. Both keep the alignment of a fresh array, and the wide one holds a kernel's block.
NARROW_BAND, WIDE_BAND = 256, 2**15
DIRTY_BLOCKS = 3  # for each input: a copy of it, a result and a temporary
DIRTY_ROUNDS = 64


class Overrun(BaseException):
    """Not an Exception, since it is no way to refuse an argument."""


@cache
def poison(dtype: Any, width: int) -> Any:
    """A maximum ignores NaN, and a product with zero hides a number, so it has both."""
    return np.resize([FILLER, np.nan], width).astype(dtype)


def check_guard_bands(before: Any, after: Any, name: str) -> None:
    """Each argument marks the elements of a guard band that have changed."""
    for changed, side in ((after, "past the end"), (before, "before the start")):
        if changed.any():
            raise Overrun(f"wrote {side} of {name}")


@contextmanager
def guarded(
    arrays: Mapping[str, Any], device: str, put: Any, read: Any, window: Any
) -> Iterator[dict[str, Any]]:
    """The arrays on the device, by the adapter's functions. Guard bands need `window`."""
    width = NARROW_BAND if device == "cpu" else WIDE_BAND
    placed, memories = {}, {}
    for name, values in arrays.items():
        if window and values.size:
            band = poison(values.dtype, width)
            memories[name] = put(np.concatenate([band, values.ravel(), band]), device)
            placed[name] = window(memories[name], width, values.size).reshape(values.shape)
        else:
            placed[name] = put(values, device)
    # An allocator hands out again what was freed last.
    blocks = (np.full(x.shape, np.nan).astype(x.dtype) for x in arrays.values())
    dirty = [put(block, device) for block in blocks for _ in range(DIRTY_BLOCKS)]
    dirty.clear()
    yield placed
    for name, memory in memories.items():
        bits = (found := read(memory)).view(f"u{found.itemsize}")
        intact = poison(found.dtype, width).view(bits.dtype)
        check_guard_bands(bits[:width] != intact, bits[-width:] != intact, name)


def on_dirty_memory(device: str, put: Any) -> Iterator[None]:
    """A fresh process has clean memory, which hides a temporary that is read but never written."""
    for _ in range(DIRTY_ROUNDS):
        sizes = [2**power for power in range(2, 16)] * 8
        dirty = [put(np.full(size, np.nan, "float32"), device) for size in sizes]
        dirty.clear()
        yield
