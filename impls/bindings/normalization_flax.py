"""flax's norms in linen and in nnx, which keep the channels last.

By default the variance is E[x²] − E[x]². The `two_pass` forms switch `use_fast_variance` off.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from flax import linen, nnx

from weightcheck.impls.bindings.flax_norms import LinenKernel, NnxKernel


def settings(x: Any, eps: float, vectors: dict[str, Any]) -> dict[str, Any]:
    uses = {f"use_{name}": vector is not None for name, vector in vectors.items()}
    return {"epsilon": eps, "dtype": x.dtype, **uses}


def in_linen(kind: str, x: Any, eps: float, vectors: dict[str, Any], **options: Any) -> Any:
    layer = getattr(linen, kind)(**settings(x, eps, vectors), **options)
    return layer.apply({"params": vectors}, x)


def in_nnx(kind: str, x: Any, eps: float, vectors: dict[str, Any], **options: Any) -> Any:
    options |= settings(x, eps, vectors)
    layer = getattr(nnx, kind)(x.shape[-1], rngs=nnx.Rngs(0), **options)
    for name, vector in vectors.items():
        if vector is not None:
            setattr(layer, name, nnx.Param(vector))
    return layer(x)


def rms_norm(x: Any, weight: Any, eps: float, run: Any = in_linen) -> Any:
    return run("RMSNorm", x, eps, {"scale": weight})


def layer_norm(x: Any, weight: Any, bias: Any, eps: float, run: Any = in_linen) -> Any:
    return run("LayerNorm", x, eps, {"scale": weight, "bias": bias})


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float, run: Any = in_linen) -> Any:
    vectors = {"scale": weight, "bias": bias}
    y = run("GroupNorm", jnp.moveaxis(x, 1, -1), eps, vectors, num_groups=groups)
    return jnp.moveaxis(y, -1, 1)


def instance_norm(
    x: Any, groups: int, weight: Any, bias: Any, eps: float, run: Any = in_linen
) -> Any:
    if groups != x.shape[1]:
        raise NotImplementedError("instance norm has one group for each channel")
    y = run("InstanceNorm", jnp.moveaxis(x, 1, -1), eps, {"scale": weight, "bias": bias})
    return jnp.moveaxis(y, -1, 1)


two_pass_linen = partial(in_linen, use_fast_variance=False)
two_pass_nnx = partial(in_nnx, use_fast_variance=False)

layer_norm_two_pass = partial(layer_norm, run=two_pass_linen)
group_norm_two_pass = partial(group_norm, run=two_pass_linen)
instance_norm_two_pass = partial(instance_norm, run=two_pass_linen)
nnx_rms_norm = partial(rms_norm, run=in_nnx)
nnx_layer_norm = partial(layer_norm, run=in_nnx)
nnx_group_norm = partial(group_norm, run=in_nnx)
nnx_instance_norm = partial(instance_norm, run=in_nnx)
nnx_layer_norm_two_pass = partial(layer_norm, run=two_pass_nnx)
nnx_group_norm_two_pass = partial(group_norm, run=two_pass_nnx)
nnx_instance_norm_two_pass = partial(instance_norm, run=two_pass_nnx)


def kernel_for(w: Any, steps: int) -> Any:
    if steps == 0:
        raise NotImplementedError("it keeps no v, so it needs a step")
    return jnp.moveaxis(w, 0, -1)


def spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    layer, name = linen.SpectralNorm(LinenKernel(), steps, eps, w.dtype), "layer_instance/kernel/u"
    state = {
        "params": {"layer_instance": {"kernel": kernel_for(w, steps)}},
        "batch_stats": {name: u[None]},
    }
    y, updated = layer.apply(state, update_stats=True, mutable="batch_stats")
    return jnp.moveaxis(y, -1, 0), (updated["batch_stats"][name][0], None)


def nnx_spectral_norm(w: Any, u: Any, v: Any, steps: int, eps: float) -> Any:
    inner, rngs = NnxKernel(kernel_for(w, steps)), nnx.Rngs(0)
    layer: Any = nnx.SpectralNorm(
        inner, n_steps=steps, epsilon=eps, dtype=w.dtype, param_dtype=u.dtype, rngs=rngs
    )
    kept = layer.batch_stats["kernel", "u"]
    kept.set_value(u[None])
    return jnp.moveaxis(layer(None), -1, 0), (kept[0], None)
