"""Batch norm, the ResNet unit and folding in JAX, differentiable in both modes.

Half precision is computed in float32. Under jit, every keyword is static.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import slice_in_dim

Statistics = tuple[Array, Array]
Branch = tuple[Any, ...]  # filter, scale, bias, mean, var

START = {"scale": 1, "bias": 0, "mean": 0, "var": 1}
CHANNEL_AXIS = {"NHWC": -1, "NCHW": 1}


def batch_norm(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    *,
    momentum: float = 0.9,
    eps: float = 1e-5,
    layout: str = "NHWC",
    training: bool = True,
) -> tuple[Array, Statistics]:
    """y, and the statistics: momentum·old + (1 − momentum)·batch, with the unbiased variance."""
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


def fold_batch_norm(
    weight: Array,
    conv_bias: Array | None,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    *,
    eps: float = 1e-5,
    groups: int = 1,
    transposed: bool = False,
) -> tuple[Array, Array]:
    """The weight and bias of one convolution that computes BN(conv(x)) in inference.

    The weight is (out, in ÷ groups, k…), or (in, out ÷ groups, k…) if transposed.
    """
    count = weight.shape[1] * groups if transposed else len(weight)
    if any(v.shape != (count,) for v in (conv_bias, scale, bias, mean, var) if v is not None):
        raise ValueError(f"each vector must have shape ({count},)")
    gain = _or(scale, 1) * jax.lax.rsqrt(var + eps)
    gains = gain.reshape((groups, 1, -1, 1) if transposed else (groups, -1, 1, 1))
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    shift = -mean if conv_bias is None else conv_bias - mean
    folded = (grouped * gains).reshape(weight.shape)
    return folded.astype(weight.dtype), (shift * gain + _or(bias, 0)).astype(weight.dtype)


class ResNetUnit:
    """The unit as a layer, which keeps its running statistics."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        k: int,
        *,
        seed: int,
        dtype: Any = jnp.float32,
        stride: int = 1,
        momentum: float = 0.9,
        eps: float = 1e-5,
        layout: str = "NHWC",
        fuse_add: bool = False,
        has_shortcut: bool = False,
        inputs_z: int = 1,
        stride_z: int = 1,
        use_global_stats: bool = False,
        is_test: bool = False,
    ) -> None:
        _check_layout(layout)
        self.needs_z, self.has_shortcut = fuse_add or has_shortcut, has_shortcut
        self.frozen = use_global_stats or is_test
        self.keywords: dict[str, Any] = {"stride": stride, "stride_z": stride_z, "layout": layout}
        self.keywords |= {"momentum": momentum, "eps": eps}
        wide = jnp.promote_types(dtype, jnp.float32)
        branches = [("", inputs), ("_z", inputs_z)][: 1 + has_shortcut]
        self.state: dict[str, Array] = {}
        for key, (end, depth) in zip(
            jax.random.split(jax.random.key(seed)), branches, strict=False
        ):
            shape = (outputs, k, k, depth) if layout == "NHWC" else (outputs, depth, k, k)
            filter = jax.random.normal(key, shape, wide) * (2 / (k * k * depth)) ** 0.5
            self.state[f"filter{end}"] = filter.astype(dtype)
            self.state |= {k + end: jnp.full(outputs, start, wide) for k, start in START.items()}

    def state_dict(self) -> dict[str, Array]:
        return dict(self.state)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        self.state = {name: state[name] for name in self.state}

    def __call__(self, x: Array, z: Array | None = None) -> Array:
        if self.needs_z != (z is not None):
            raise ValueError("z must be given with fuse_add or has_shortcut, and only then")
        main = tuple(self.state[name] for name in ("filter", *START))
        shortcut = None
        if self.has_shortcut:
            shortcut = tuple(self.state[f"{name}_z"] for name in ("filter", *START))
        training = not self.frozen
        y, *statistics = resnet_unit(x, main, z, shortcut, training=training, **self.keywords)
        for end, pair in zip(("", "_z"), statistics, strict=True):
            self.state |= dict(zip((f"mean{end}", f"var{end}"), pair or (), strict=False))
        return y


def _or(vector: Array | None, default: int) -> Array | int:
    return default if vector is None else vector


def _check_layout(layout: str) -> None:
    if layout not in CHANNEL_AXIS:
        raise ValueError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}")


def _widen(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _read(x: Array, layout: str) -> Array:
    _check_layout(layout)
    return _widen(jnp.moveaxis(x, CHANNEL_AXIS[layout], -1))


def _write(y: Array, layout: str, like: Array) -> Array:
    return jnp.moveaxis(y, -1, CHANNEL_AXIS[layout]).astype(like.dtype)


def _convolve(
    x: Array, filter: Array, stride: int, padding: int | None, dilation: int, groups: int
) -> Array:
    """As one matrix product. For a convolution XLA may choose Winograd's method or an FFT, where
    an output errs by the size of its neighbours, and its gradient spreads a NaN to other groups."""
    count, k, _, depth = filter.shape
    edge = (k - 1) // 2 if padding is None else padding

    def taps(image: Array, axis: int) -> Array:
        """What each of the k taps meets along this axis, in a new axis before the channels."""
        span = max(image.shape[axis] - dilation * (k - 1), 0)
        starts = [tap * dilation * bool(span) for tap in range(k)]
        return jnp.stack([slice_in_dim(image, i, i + span, stride, axis) for i in starts], -2)

    columns = taps(taps(jnp.pad(x, [(0, 0), (edge, edge), (edge, edge), (0, 0)]), 1), 2)
    pixels = columns.shape[:3]
    sums = jnp.einsum(
        "nhwtgi,goti->nhwgo",
        columns.reshape(*pixels, k * k, groups, depth),
        filter.reshape(groups, count // groups, k * k, depth),
        precision="highest",  # not TF32
    )
    return sums.reshape(*pixels, count)


def _normalize(
    x: Array, vectors: Branch, momentum: float, eps: float, training: bool
) -> tuple[Array, Statistics]:
    scale, bias, mean, var = vectors
    n, axes, frozen = x.size // x.shape[-1], tuple(range(x.ndim - 1)), jax.lax.stop_gradient
    if any(vector.shape != x.shape[-1:] for vector in vectors if vector is not None):
        raise ValueError(f"scale, bias, mean and var must have shape {x.shape[-1:]}")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if training and not n:
        raise ValueError("training needs a value in each channel")
    if training:
        # Shifting by a rough mean first makes a constant channel exact.
        rough = frozen(x).mean(axes)
        shifted = x - rough
        rest = shifted.mean(axes)
        centred = shifted - rest
        spread = (centred * (centred / n)).sum(axes)  # dividing first, the sum cannot overflow
        mean = momentum * mean + (1 - momentum) * frozen(rough + rest)
        var = momentum * var + (1 - momentum) * (n / max(n - 1, 1)) * frozen(spread)
    else:
        centred, spread = x - mean, var
    return centred * (_or(scale, 1) * jax.lax.rsqrt(spread + eps)) + _or(bias, 0), (mean, var)
