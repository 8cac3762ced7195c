"""A Pallas kernel as a user writes it for a GPU, with no word of the interpreter."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu


def loads_without_a_mask(v, g, dim):
    moved = v[None] if dim is None else jnp.moveaxis(v, dim, 0)
    rows = moved.reshape(len(moved), -1)
    block = pl.BlockSpec((1, pl.next_power_of_2(rows.shape[1])), lambda row: (row, 0))

    def kernel(v_ref, g_ref, w_ref):
        inside = jnp.arange(v_ref.shape[1])[None] < rows.shape[1]
        w = g_ref[...] * v_ref[...] * jax.lax.rsqrt(jnp.sum(v_ref[...] ** 2))
        plgpu.store(w_ref, w, mask=inside)

    w = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(rows.shape, rows.dtype),
        grid=(len(rows),),
        in_specs=[block, pl.BlockSpec((1, 1), lambda row: (row, 0))],
        out_specs=block,
        compiler_params=plgpu.CompilerParams(),
    )(rows, g.reshape(-1, 1)).reshape(moved.shape)
    return w[0] if dim is None else jnp.moveaxis(w, 0, dim)
