"""torch's batch norm, the unit composed from its layers, and its folding.

An NHWC array reaches torch in the channels-last memory format, which has kernels of its own.
"""

from typing import Any

from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

CHANNEL_AXIS = {"NHWC": -1, "NCHW": 1}


def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    momentum: float,
    eps: float,
    layout: str,
    training: bool,
) -> Any:
    x, mean, var = x.movedim(CHANNEL_AXIS[layout], 1), mean.clone(), var.clone()
    y = functional.batch_norm(x, mean, var, scale, bias, training, momentum, eps)
    return y.movedim(1, CHANNEL_AXIS[layout]), (mean, var)


def resnet_unit(
    x: Any,
    main: Any,
    z: Any,
    shortcut: Any,
    *,
    stride: int,
    stride_z: int,
    layout: str,
    padding: int,
    dilation: int,
    groups: int,
    act: str | None,
    **keywords: Any,
) -> Any:
    axis = CHANNEL_AXIS[layout]

    def branch(image: Any, arrays: Any, step: int) -> Any:
        image, weight = image.movedim(axis, 1), arrays[0].movedim(axis, 1)
        sums = functional.conv2d(image, weight, None, step, padding, dilation, groups)
        return batch_norm(sums, *arrays[1:], layout="NCHW", **keywords)

    y, statistics = branch(x, main, stride)
    statistics_z = None
    if z is not None:
        r, statistics_z = branch(z, shortcut, stride_z) if shortcut else (z.movedim(axis, 1), None)
        y = y + r
    y = functional.relu(y) if act else y
    return y.movedim(1, axis), statistics, statistics_z


def fold_batch_norm(
    weight: Any,
    conv_bias: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    eps: float,
    groups: int,
    transposed: bool,
) -> Any:
    # As `fuse_conv_bn_eval` calls it for any convolution. It has no argument for the groups.
    return fuse_conv_bn_weights(weight, conv_bias, mean, var, eps, scale, bias, transposed)
