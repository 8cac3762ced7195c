"""Paddle's batch norm, the unit composed from its layers, and its fused ResNetUnit."""

from typing import Any

from paddle.nn import functional


def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    momentum: float,
    eps: float,
    layout: Any,
    training: bool,
) -> Any:
    mean, var = mean.clone(), var.clone()
    y = functional.batch_norm(x, mean, var, scale, bias, training, momentum, eps, layout)
    return y, (mean, var)


def resnet_unit(
    x: Any,
    main: Any,
    z: Any,
    shortcut: Any,
    *,
    stride: int,
    stride_z: int,
    layout: Any,
    padding: int,
    dilation: int,
    groups: int,
    act: str | None,
    **keywords: Any,
) -> Any:
    def branch(image: Any, arrays: Any, step: int) -> Any:
        weight = arrays[0].transpose([0, 3, 1, 2]) if layout == "NHWC" else arrays[0]
        sums = functional.conv2d(image, weight, None, step, padding, dilation, groups, layout)
        return batch_norm(sums, *arrays[1:], layout=layout, **keywords)

    y, statistics = branch(x, main, stride)
    statistics_z = None
    if z is not None:
        r, statistics_z = branch(z, shortcut, stride_z) if shortcut else (z, None)
        y = y + r
    return functional.relu(y) if act else y, statistics, statistics_z
