"""Memory layouts: the same values as a transposed, strided or offset view."""

from dataclasses import dataclass

import numpy as np

from weightcheck.impls.interface import FILLER, Array, Layout, same_bits


@dataclass(frozen=True)
class Storage:
    """Flat memory, and where a view lies in it. Strides and offset count elements."""

    memory: Array
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def view(self, memory: Array) -> Array:
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * memory.itemsize, strides)

    def gaps(self) -> Array:
        """Which elements of the memory lie outside the view."""
        outside = np.ones(self.memory.size, bool)
        self.view(outside)[...] = False
        return outside


def lay_out(values: Array, layout: Layout) -> Storage:
    shape, axes = values.shape, list(range(values.ndim))
    if layout == "expanded":  # what a sum sends backward: no memory along an axis of equal values
        for axis in axes:
            if same_bits(values, np.broadcast_to(first := values.take([0], axis), values.shape)):
                values = first
        dense = lay_out(values, "contiguous")
        steps = tuple(
            step * (size > 1) for step, size in zip(dense.strides, values.shape, strict=True)
        )
        return Storage(dense.memory, shape, steps, 0)

    fastest_first = axes[::-1]
    if layout == "transposed":
        fastest_first = axes
    elif layout == "permuted":  # channels last
        fastest_first = axes[1:2] + axes[:1:-1] + axes[:1]

    offset = 1 if layout == "offset" else 0
    strides, extent = [0] * len(shape), 2 if layout == "strided" else 1
    for axis in fastest_first:
        strides[axis] = extent
        extent = extent * shape[axis] + (layout in ("strided", "padded"))  # no reshape is a view
    if layout == "flipped":
        memory = np.empty(extent, values.dtype)
        return _filled(Storage(memory, shape, tuple(-s for s in strides), extent - 1), values)
    memory = np.full(offset + extent, FILLER, values.dtype)
    return _filled(Storage(memory, shape, tuple(strides), offset), values)


def _filled(storage: Storage, values: Array) -> Storage:
    storage.view(storage.memory)[...] = values
    return storage
