"""Batch norm, the ResNet unit and folding in JAX, differentiable in both modes.

Half precision is computed in float32. Under jit, every keyword is static.
"""

import jax
import jax.numpy as jnp
from jax import Array

Statistics = tuple[Array, Array]
Branch = tuple[Array, ...]  # filter, scale, bias, mean, var

TO_NHWC = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}


def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    momentum: float = 0.9,
    eps: float = 1e-5,
    layout: str = "NHWC",
    training: bool = True,
) -> tuple[Array, Statistics]:
    """y, and the running statistics: momentum·old + (1 − momentum)·batch, with unbiased variance."""
    y, statistics = _normalize(_read(x, layout), (scale, bias, mean, var), momentum, eps, training)
    return _write(y, layout, x), statistics


def resnet_unit(
    x: Array,
    main: Branch,
    z: Array | None = None,
    shortcut: Branch | None = None,
    *,
    stride: int = 1,
    stride_z: int = 1,
    momentum: float = 0.9,
    eps: float = 1e-5,
    layout: str = "NHWC",
    training: bool = True,
    padding: int | None = None,
    dilation: int = 1,
    groups: int = 1,
    act: str | None = "relu",
) -> tuple[Array, Statistics, Statistics | None]:
    """act(BN(conv(x)) + r), where r is 0, z, or BN(conv(z)) with a shortcut."""
    if act not in ("relu", None):
        raise ValueError(f"act must be 'relu' or None, not {act!r}")
    if shortcut is not None and z is None:
        raise ValueError("a shortcut needs z")

    def branch(source: Array, arrays: Branch, step: int) -> tuple[Array, Statistics]:
        image, filter = _read(source, layout), _read(arrays[0], layout)
        convolved = _convolve(image, filter, step, padding, dilation, groups)
        return _normalize(convolved, arrays[1:], momentum, eps, training)

    y, statistics = branch(x, main, stride)
    statistics_z = None
    if z is not None:
        r, statistics_z = branch(z, shortcut, stride_z) if shortcut else (_read(z, layout), None)
        if r.shape != y.shape:
            raise ValueError(f"in NHWC, the residual has shape {r.shape} and the output {y.shape}")
        y = y + r
    return _write(jax.nn.relu(y) if act else y, layout, x), statistics, statistics_z


def _widen(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _read(x: Array, layout: str) -> Array:
    if layout not in TO_NHWC:
        raise ValueError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}")
    return _widen(x.transpose(TO_NHWC[layout]))


def _write(y: Array, layout: str, like: Array) -> Array:
    return (y.transpose(0, 3, 1, 2) if layout == "NCHW" else y).astype(like.dtype)


def _convolve(
    x: Array, filter: Array, stride: int, padding: int | None, dilation: int, groups: int
) -> Array:
    edge = (filter.shape[1] - 1) // 2 if padding is None else padding
    return jax.lax.conv_general_dilated(
        x,
        filter,
        (stride, stride),
        [(edge, edge)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
        feature_group_count=groups,
        precision="highest",  # not TF32
    )


def _normalize(
    x: Array, vectors: Branch, momentum: float, eps: float, training: bool
) -> tuple[Array, Statistics]:
    scale, bias, mean, var = vectors
    n, axes, frozen = x.size // x.shape[3], (0, 1, 2), jax.lax.stop_gradient
    if any(vector.shape != x.shape[3:] for vector in vectors):
        raise ValueError(f"scale, bias, mean and var must have shape {x.shape[3:]}")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if training and n < 2:
        raise ValueError("training needs at least two values in each channel")
    if training:
        # Shifting by a rough mean first makes a constant channel exact.
        rough = frozen(x).mean(axes)
        shifted = x - rough
        rest = shifted.mean(axes)
        centred = shifted - rest
        spread = (centred * (centred / n)).sum(axes)  # dividing first, the sum cannot overflow
        mean = momentum * mean + (1 - momentum) * frozen(rough + rest)
        var = momentum * var + (1 - momentum) * (n / (n - 1)) * frozen(spread)
    else:
        centred, spread = x - mean, var
    return centred * (scale * jax.lax.rsqrt(spread + eps)) + bias, (mean, var)
