"""Batch norm, the ResNet unit and folding in torch, differentiable to any order.

Half precision is computed in float32. The convolution is one matrix product, which unlike cuDNN's
convolution does not use TF32 unless told to.
"""

import torch
from torch import Tensor

Statistics = tuple[Tensor, Tensor]
Branch = tuple[Tensor, ...]  # filter, scale, bias, mean, var

TO_NCHW = {"NHWC": (0, 3, 1, 2), "NCHW": (0, 1, 2, 3)}


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    momentum: float = 0.9,
    eps: float = 1e-5,
    layout: str = "NHWC",
    training: bool = True,
) -> tuple[Tensor, Statistics]:
    """y, and the running statistics: momentum·old + (1 − momentum)·batch, with unbiased variance."""
    y, statistics = _normalize(_read(x, layout), (scale, bias, mean, var), momentum, eps, training)
    return _write(y, layout, x), statistics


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
        image, filter = _read(source, layout), _read(arrays[0], layout)
        convolved = _convolve(image, filter, step, padding, dilation, groups)
        return _normalize(convolved, arrays[1:], momentum, eps, training)

    y, statistics = branch(x, main, stride)
    statistics_z = None
    if z is not None:
        r, statistics_z = branch(z, shortcut, stride_z) if shortcut else (_read(z, layout), None)
        if r.shape != y.shape:
            raise ValueError(f"in NCHW, the residual has shape {r.shape} and the output {y.shape}")
        y = y + r
    return _write(y.relu() if act else y, layout, x), statistics, statistics_z


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _read(x: Tensor, layout: str) -> Tensor:
    if layout not in TO_NCHW:
        raise ValueError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}")
    return _widen(x.permute(TO_NCHW[layout])).contiguous()


def _write(y: Tensor, layout: str, like: Tensor) -> Tensor:
    return (y.permute(0, 2, 3, 1) if layout == "NHWC" else y).to(like.dtype).contiguous()


def _convolve(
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
    n, axes = x[:, 0].numel(), (0, 2, 3)
    if any(vector.shape != x.shape[1:2] for vector in vectors):
        raise ValueError(f"scale, bias, mean and var must have shape ({x.shape[1]},)")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    if training and n < 2:
        raise ValueError("training needs at least two values in each channel")
    if training:
        # Shifting by a rough mean first makes a constant channel exact.
        rough = x.detach().mean(axes)
        shifted = x - rough[:, None, None]
        rest = shifted.mean(axes)
        centred = shifted - rest[:, None, None]
        spread = (centred * (centred / n)).sum(axes)  # dividing first, the sum cannot overflow
        mean = momentum * mean + (1 - momentum) * (rough + rest.detach())
        var = momentum * var + (1 - momentum) * (n / (n - 1)) * spread.detach()
    else:
        centred, spread = x - mean[:, None, None], var
    gain = scale * (spread + eps).rsqrt()
    return centred * gain[:, None, None] + bias[:, None, None], (mean, var)
