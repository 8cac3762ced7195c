"""Batch norm, the ResNet unit and folding in NumPy. All arithmetic is in float64."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]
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
    return _write(np.maximum(y, 0) if act else y, layout, x), statistics, statistics_z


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
    gain = _or(scale, 1) / np.sqrt(var.astype(np.float64) + eps)
    gains = gain.reshape((groups, 1, -1, 1) if transposed else (groups, -1, 1, 1))
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    shift = (0 if conv_bias is None else conv_bias.astype(np.float64)) - mean.astype(np.float64)
    folded = (grouped.astype(np.float64) * gains).reshape(weight.shape)
    return folded.astype(weight.dtype), (shift * gain + _or(bias, 0)).astype(weight.dtype)


class ResNetUnit:
    """The unit as a layer, which keeps its running statistics."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        k: int,
        *,
        seed: int | None = None,
        dtype: Any = np.float32,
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
        rng, wide = np.random.default_rng(seed), np.float64 if dtype == np.float64 else np.float32
        self.state: dict[str, Array] = {}
        for end, depth in [("", inputs), ("_z", inputs_z)][: 1 + has_shortcut]:
            shape = (outputs, k, k, depth) if layout == "NHWC" else (outputs, depth, k, k)
            filter = rng.normal(0, (2 / (k * k * depth)) ** 0.5, shape)
            self.state[f"filter{end}"] = filter.astype(dtype)
            self.state |= {k + end: np.full(outputs, start, wide) for k, start in START.items()}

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


def _read(x: Array, layout: str) -> Array:
    _check_layout(layout)
    return np.moveaxis(x, CHANNEL_AXIS[layout], -1).astype(np.float64)


def _write(y: Array, layout: str, like: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(y, -1, CHANNEL_AXIS[layout]), like.dtype)


def _convolve(
    x: Array, filter: Array, stride: int, padding: int | None, dilation: int, groups: int
) -> Array:
    count, k, _, depth = filter.shape
    edge = (k - 1) // 2 if padding is None else padding
    padded = np.pad(x, [(0, 0), (edge, edge), (edge, edge), (0, 0)])
    span = dilation * (k - 1) + 1
    windows = sliding_window_view(padded, (span, span), (1, 2))
    windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    shape = windows.shape[:3]
    columns = windows.reshape(-1, groups, depth * k * k).swapaxes(0, 1)
    weights = filter.transpose(0, 3, 1, 2).reshape(groups, count // groups, -1)
    return np.asarray(columns @ weights.mT).swapaxes(0, 1).reshape(*shape, count)


def _normalize(
    x: Array, vectors: Branch, momentum: float, eps: float, training: bool
) -> tuple[Array, Statistics]:
    scale, bias, mean, var = vectors
    n = x[..., 0].size
    if any(vector.shape != x.shape[-1:] for vector in vectors if vector is not None):
        raise ValueError(f"scale, bias, mean and var must have shape {x.shape[-1:]}")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if training and not n:
        raise ValueError("training needs a value in each channel")
    centre, spread = mean.astype(np.float64), var.astype(np.float64)
    if training:
        batch_mean, batch_var = _moments(x)
        mean = (momentum * centre + (1 - momentum) * batch_mean).astype(mean.dtype)
        var = (momentum * spread + (1 - momentum) * batch_var * (n / max(n - 1, 1))).astype(
            var.dtype
        )
        centre, spread = batch_mean, batch_var
    return (x - centre) / np.sqrt(spread + eps) * _or(scale, 1) + _or(bias, 0), (mean, var)


def _moments(x: Array) -> Statistics:
    # NumPy sums pairwise only along contiguous memory, so give each channel a row.
    rows = np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T)
    mean = rows.mean(1, keepdims=True)
    mean += (rows - mean).mean(1, keepdims=True)  # exact for a constant channel
    deviations = rows - mean
    # Dividing first keeps the sum of squares from overflowing.
    return mean.ravel(), (deviations * (deviations / rows.shape[1])).sum(1)
