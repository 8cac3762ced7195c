"""An array as a short expression: its few values, and how they repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from weightcheck.impls.interface import Operand
from weightcheck.impls.layouts import Storage, lay_out
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.properties.numbers import shortest
from weightcheck.report.arrays import pack
from weightcheck.reproduce.dialects import Dialect

FEW = 36  # values that are written out
EXCEPTIONS = 8  # elements that differ from all the others


@dataclass(frozen=True)
class Writer:
    dialect: Dialect
    device: str = ""  # an argument, with its comma

    def operand(self, x: Operand) -> str:
        if x.layout == "contiguous":
            return self.array(x.values)
        if x.layout == "transposed" and x.values.ndim == 2 and min(x.values.shape) > 1:
            return f"{self.array(x.values.T)}.T"
        storage = lay_out(x.values, x.layout)
        return self.view(self.array(storage.memory), storage)

    def view(self, memory: str, storage: Storage) -> str:
        size = storage.memory.itemsize
        return self.dialect.view.format(
            memory=memory,
            dtype=self.dialect.dtype_of(storage.memory.dtype.name),
            shape=storage.shape,
            strides=storage.strides,
            offset=storage.offset,
            byte_strides=tuple(stride * size for stride in storage.strides),
            byte_offset=storage.offset * size,
        )

    def array(self, array: Array) -> str:
        dialect, flat = self.dialect, array.ravel()
        rest = {"dtype": dialect.dtype_of(array.dtype.name), "device": self.device}
        if array.size == 0 or (array.size > 2 and (flat == flat[0]).all()):
            value = _written(flat[0]) if array.size else 0
            return dialect.full.format(shape=array.shape, value=value, **rest)
        return dialect.array.format(values=next(_forms(array)), **rest)


def _forms(array: Array) -> Iterator[str]:
    """The plainest first."""
    if array.size <= FEW // 3:
        yield _written(array)
    periods = [_period(array, axis) for axis in range(array.ndim)]
    tile, tiled = array[tuple(map(slice, periods))], None
    if tile.size < array.size and is_short(inner := next(_forms(tile))):
        repeats = tuple(ceil(n / period) for n, period in zip(array.shape, periods, strict=True))
        tiled = f"np.tile({inner}, {repeats})"
        if not np.remainder(array.shape, periods).any():
            yield tiled
    flat = array.ravel()
    if (period := _period(flat, 0)) <= min(FEW, array.size // 2):
        yield f"np.resize({_written(flat[:period])}, {array.shape})"
    if array.size <= FEW:
        yield _written(array)
    values, counts = np.unique(flat.astype(float), return_counts=True)
    usual = values[counts.argmax()].astype(array.dtype)
    odd = np.flatnonzero(flat != usual)
    places = f"np.arange({array.size})" + f".reshape{array.shape}" * (array.ndim > 1)
    if len(odd) == 1:
        yield f"np.where({places} == {odd[0]}, {_written(flat[odd[0]])}, {_written(usual)})"
    if tiled and 2 * tile.size <= array.size:
        yield f"{tiled}[{', '.join(f':{n}' for n in array.shape)}]"
    if len(odd) <= EXCEPTIONS:
        choices = f"[{places} == k for k in {odd.tolist()}], {_written(flat[odd])}"
        yield f"np.select({choices}, {_written(usual)})"
    wide = array.astype(FORMATS[array.dtype.name].accumulator.dtype)
    yield f"unpack({pack(wide)!r}, {wide.dtype.name!r}, {array.shape})"


def is_short(source: str) -> bool:
    return "unpack(" not in source


def _period(array: Array, axis: int) -> int:
    """The least shift along an axis that changes nothing. Only a few are tried."""
    along = np.moveaxis(array, axis, 0).astype(float)
    rows = along.reshape(len(along), -1)
    other = (rows != rows[0]).any(1).argmax()  # which may be much rarer than the first
    returns = [np.flatnonzero((rows[k:] == rows[k]).all(1))[1 : FEW + 1] for k in (0, other)]
    shifts = (int(k) for k in np.union1d(*returns) if np.array_equal(along[k:], along[:-k]))
    return next(shifts, len(along))


def _written(array: Array) -> str:
    """Half-precision values in full, since not every framework rounds a decimal to nearest."""
    if array.ndim:
        return f"[{', '.join(map(_written, array))}]"
    format, value = FORMATS[array.dtype.name], float(array)
    if not np.isfinite(value):
        return f"float('{value}')"
    return repr(shortest(value, format) if format is format.accumulator else value)
