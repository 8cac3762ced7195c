"""Pallas kernels as a user writes them for a GPU, with no word of the interpreter."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu


def weight_norm(v, g, dim, masks_load=True, masks_store=True):
    moved = v[None] if dim is None else jnp.moveaxis(v, dim, 0)
    rows = moved.reshape(len(moved), -1)
    block = pl.BlockSpec((1, pl.next_power_of_2(rows.shape[1])), lambda row: (row, 0))

    def normalize(v_ref, g_ref, w_ref):
        inside = jnp.arange(v_ref.shape[1])[None] < rows.shape[1]
        row = plgpu.load(v_ref, mask=inside, other=0) if masks_load else v_ref[...]
        w = g_ref[...] * row * jax.lax.rsqrt(jnp.sum(row**2))
        plgpu.store(w_ref, w, mask=inside if masks_store else None)

    w = pl.pallas_call(
        normalize,
        jax.ShapeDtypeStruct(rows.shape, rows.dtype),
        grid=(len(rows),),
        in_specs=[block, pl.BlockSpec((1, 1), lambda row: (row, 0))],
        out_specs=block,
        compiler_params=plgpu.CompilerParams(),
    )(rows, g.reshape(-1, 1)).reshape(moved.shape)
    return w[0] if dim is None else jnp.moveaxis(w, 0, dim)


def loads_without_a_mask(v, g, dim):
    return weight_norm(v, g, dim, masks_load=False)


def stores_without_a_mask(v, g, dim):
    return weight_norm(v, g, dim, masks_store=False)
