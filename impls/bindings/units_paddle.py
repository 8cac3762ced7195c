"""Paddle's batch norm, the unit composed from its layers, and its fused ResNetUnit."""

from typing import Any

from paddle.incubate.operators.resnet_unit import ResNetUnit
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


def fused_resnet_unit(
    x: Any,
    main: Any,
    z: Any,
    shortcut: Any,
    *,
    stride: int,
    stride_z: int,
    momentum: float,
    eps: float,
    layout: Any,
    training: bool,
    padding: int,
) -> Any:
    """The layer has one k for both filters, and keeps its vectors with rank 4."""
    k, axis = main[0].shape[2], {"NHWC": 3, "NCHW": 1}[layout]
    options: dict[str, Any] = {"fuse_add": z is not None, "is_test": not training}
    if shortcut:
        options |= {"has_shortcut": True, "num_channels_z": z.shape[axis], "stride_z": stride_z}
    layer: Any = ResNetUnit(
        x.shape[axis], len(main[0]), k, stride, momentum, eps, layout, **options
    )
    layer._padding = padding
    statistics = []
    for end, arrays in (("x", main), ("z", shortcut))[: 2 if shortcut else 1]:
        for name, array in zip(("filter", "scale", "bias", "mean", "var"), arrays, strict=True):
            own = layer._parameters.pop(f"{name}_{end}")  # so that gradients reach our arrays
            setattr(layer, f"{name}_{end}", array.reshape(own.shape).clone())
        statistics.append([getattr(layer, f"{name}_{end}") for name in ("mean", "var")])
    try:
        y = layer(x, z)
    except RuntimeError as error:
        if "no kernels which are registered" not in str(error):
            raise
        raise NotImplementedError("this build of Paddle has no resnet_unit kernel") from None
    pairs = [tuple(vector.flatten() for vector in pair) for pair in statistics]
    return y, pairs[0], pairs[1] if shortcut else None
