"""Batch norm, the ResNet unit and folding in torch, differentiable to any order.

Half precision is computed in float32. The convolution is one matrix product, which unlike cuDNN's
convolution does not use TF32 unless told to.
"""

from typing import Any

import torch
from torch import Tensor

Statistics = tuple[Tensor, Tensor]
Branch = tuple[Any, ...]  # filter, scale, bias, mean, var

START = {"scale": 1, "bias": 0, "mean": 0, "var": 1}
CHANNEL_AXIS = {"NHWC": -1, "NCHW": 1}


def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    *,
    momentum: float = 0.9,
    eps: float = 1e-5,
    layout: str = "NHWC",
    training: bool = True,
) -> tuple[Tensor, Statistics]:
    """y, and the statistics: momentum·old + (1 − momentum)·batch, with the unbiased variance."""
    y, statistics = _normalize(
        to_nchw(x, layout), (scale, bias, mean, var), momentum, eps, training
    )
    return from_nchw(y, layout, x), statistics


def resnet_unit(
    x: Tensor,
    main: Branch,
    z: Tensor | None = None,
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
) -> tuple[Tensor, Statistics, Statistics | None]:
    """act(BN(conv(x)) + r), where r is 0, z, or BN(conv(z)) with a shortcut."""
    if act not in ("relu", None):
        raise ValueError(f"act must be 'relu' or None, not {act!r}")
    if shortcut is not None and z is None:
        raise ValueError("a shortcut needs z")

    def branch(source: Tensor, arrays: Branch, step: int) -> tuple[Tensor, Statistics]:
        image, filter = to_nchw(source, layout), to_nchw(arrays[0], layout)
        convolved = convolve(image, filter, step, padding, dilation, groups)
        return _normalize(convolved, arrays[1:], momentum, eps, training)

    y, statistics = branch(x, main, stride)
    statistics_z = None
    if z is not None:
        r, statistics_z = branch(z, shortcut, stride_z) if shortcut else (to_nchw(z, layout), None)
        if r.shape != y.shape:
            raise ValueError(f"in NCHW, the residual has shape {r.shape} and the output {y.shape}")
        y = y + r
    return from_nchw(y.relu() if act else y, layout, x), statistics, statistics_z


def fold_batch_norm(
    weight: Tensor,
    conv_bias: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    *,
    eps: float = 1e-5,
    groups: int = 1,
    transposed: bool = False,
) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that computes BN(conv(x)) in inference.

    The weight is (out, in ÷ groups, k…), or (in, out ÷ groups, k…) if transposed.
    """
    count = weight.shape[1] * groups if transposed else len(weight)
    if any(v.shape != (count,) for v in (conv_bias, scale, bias, mean, var) if v is not None):
        raise ValueError(f"each vector must have shape ({count},)")
    gain = _or(scale, 1) * (var + eps).rsqrt()
    gains = gain.reshape((groups, 1, -1, 1) if transposed else (groups, -1, 1, 1))
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    shift = -mean if conv_bias is None else conv_bias - mean
    folded = (grouped * gains).reshape(weight.shape)
    return folded.to(weight.dtype), (shift * gain + _or(bias, 0)).to(weight.dtype)


class ResNetUnit(torch.nn.Module):
    """The unit as a layer, which keeps its running statistics."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        k: int,
        *,
        seed: int | None = None,
        dtype: torch.dtype = torch.float32,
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
        super().__init__()
        _check_layout(layout)
        self.needs_z, self.has_shortcut = fuse_add or has_shortcut, has_shortcut
        self.frozen = use_global_stats or is_test
        self.keywords: dict[str, Any] = {"stride": stride, "stride_z": stride_z, "layout": layout}
        self.keywords |= {"momentum": momentum, "eps": eps}
        wide = torch.promote_types(dtype, torch.float32)
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        for end, depth in [("", inputs), ("_z", inputs_z)][: 1 + has_shortcut]:
            shape = (outputs, k, k, depth) if layout == "NHWC" else (outputs, depth, k, k)
            filter = torch.randn(shape, generator=generator, dtype=wide)
            filter *= (2 / (k * k * depth)) ** 0.5
            self.register_parameter(f"filter{end}", torch.nn.Parameter(filter.to(dtype)))
            for name, start in START.items():
                vector = torch.full((outputs,), start, dtype=wide)
                if name in ("scale", "bias"):
                    self.register_parameter(name + end, torch.nn.Parameter(vector))
                else:
                    self.register_buffer(name + end, vector)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        if self.needs_z != (z is not None):
            raise ValueError("z must be given with fuse_add or has_shortcut, and only then")
        state = self.state_dict(keep_vars=True)
        main = tuple(state[name] for name in ("filter", *START))
        shortcut = None
        if self.has_shortcut:
            shortcut = tuple(state[f"{name}_z"] for name in ("filter", *START))
        training = self.training and not self.frozen
        y, *statistics = resnet_unit(x, main, z, shortcut, training=training, **self.keywords)
        for end, pair in zip(("", "_z"), statistics, strict=True):
            for name, new in zip(("mean", "var"), pair or (), strict=False):
                setattr(self, name + end, new)
        return y


def _or(vector: Tensor | None, default: int) -> Tensor | int:
    return default if vector is None else vector


def _check_layout(layout: str) -> None:
    if layout not in CHANNEL_AXIS:
        raise ValueError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}")


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def to_nchw(x: Tensor, layout: str) -> Tensor:
    _check_layout(layout)
    return _widen(x.movedim(CHANNEL_AXIS[layout], 1)).contiguous()


def from_nchw(y: Tensor, layout: str, like: Tensor) -> Tensor:
    return y.movedim(1, CHANNEL_AXIS[layout]).to(like.dtype).contiguous()


def convolve(
    x: Tensor, filter: Tensor, stride: int, padding: int | None, dilation: int, groups: int
) -> Tensor:
    count, depth, k, _ = filter.shape
    edge = (k - 1) // 2 if padding is None else padding
    sides = [(side + 2 * edge - dilation * (k - 1) - 1) // stride + 1 for side in x.shape[2:]]
    columns = torch.nn.functional.unfold(x, k, dilation, edge, stride)
    columns = columns.reshape(len(x), groups, depth * k * k, sides[0] * sides[1])
    return (filter.reshape(groups, count // groups, -1) @ columns).reshape(len(x), count, *sides)


def _normalize(
    x: Tensor, vectors: Branch, momentum: float, eps: float, training: bool
) -> tuple[Tensor, Statistics]:
    scale, bias, mean, var = vectors
    n, axes, along = x[:, 0].numel(), (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    if any(vector.shape != x.shape[1:2] for vector in vectors if vector is not None):
        raise ValueError(f"scale, bias, mean and var must have shape ({x.shape[1]},)")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if training and not n:
        raise ValueError("training needs a value in each channel")
    if training:
        # Shifting by a rough mean first makes a constant channel exact.
        rough = x.detach().mean(axes)
        shifted = x - rough.reshape(along)
        rest = shifted.mean(axes)
        centred = shifted - rest.reshape(along)
        spread = (centred * (centred / n)).sum(axes)  # dividing first, the sum cannot overflow
        mean = momentum * mean + (1 - momentum) * (rough + rest.detach())
        var = momentum * var + (1 - momentum) * (n / max(n - 1, 1)) * spread.detach()
    else:
        centred, spread = x - mean.reshape(along), var
    y = centred * (_or(scale, 1) * (spread + eps).rsqrt()).reshape(along)
    return y if bias is None else y + bias.reshape(along), (mean, var)
