"""How the Pallas kernels walk the rows of a matrix, on the Triton back end."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu

TILE = 2048  # elements


def launch(kernel: Callable[..., None], inputs: Any, outputs_like: Any) -> Any:
    """Call kernel(tiles, *refs) over the rows of the first input."""
    count, length = inputs[0].shape
    columns = min(pl.next_power_of_2(length), TILE)
    rows = min(pl.next_power_of_2(count), TILE // columns)
    return pl.pallas_call(
        lambda *refs: kernel(Tiles(count, length, rows, columns), *refs),
        tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs_like),
        grid=(pl.cdiv(count, rows),),
        compiler_params=plgpu.CompilerParams(),  # Mosaic GPU has no square root
    )(*inputs)


class Tiles:
    """One program's share of a matrix of slices: so many rows, so many columns at a time."""

    def __init__(self, count: int, length: int, rows: int, columns: int) -> None:
        self.count, self.length, self.shape = count, length, (rows, columns)
        self.top = pl.program_id(0) * rows

    def load(self, ref: Any, start: Any = 0) -> Array:
        """A tile in float32 or wider, with zeros past the matrix. A row or a column stays one."""
        part, inside = self._part(ref, start)
        tile = plgpu.load(part, mask=inside, other=0)
        return tile.astype(jnp.promote_types(ref.dtype, jnp.float32))

    def store(self, ref: Any, tile: Array, start: Any = 0) -> None:
        part, inside = self._part(ref, start)
        plgpu.store(part, tile.astype(ref.dtype), mask=inside)

    def fold(self, step: Callable[[Any, Any], Any], first: Any = None) -> Any:
        """step(start, so far) for each tile."""
        columns = self.shape[1]
        if self.length <= columns:
            return step(0, first)
        tiles = pl.cdiv(self.length, columns)
        return jax.lax.fori_loop(0, tiles, lambda k, so_far: step(k * columns, so_far), first)

    def sum(self, terms: Callable[[Any], Array], dtype: Any) -> Array:
        zeros = jnp.zeros(self.shape, dtype)
        return self.fold(lambda start, total: total + terms(start), zeros).sum(1, keepdims=True)

    def max(self, sizes: Callable[[Any], Array], dtype: Any) -> Array:
        zeros = jnp.zeros(self.shape, dtype)
        largest = self.fold(lambda start, so_far: jnp.maximum(so_far, sizes(start)), zeros)
        return largest.max(1, keepdims=True)

    def _part(self, ref: Any, start: Any) -> tuple[Any, Array]:
        top, rows = (self.top, self.shape[0]) if ref.shape[0] > 1 else (0, 1)
        columns = self.shape[1] if ref.shape[1] > 1 else 1
        row, column = top + jnp.arange(rows), start + jnp.arange(columns)
        inside = (row < self.count)[:, None] & (column < self.length)[None, :]
        return ref.at[pl.ds(top, rows), pl.ds(start, columns)], inside
