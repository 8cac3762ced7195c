"""The ways in which a file's spare batch norms could be folded into its kernels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from weightcheck.checkpoints.ports.layouts import NAMED_TRANSPOSED, output_axes
from weightcheck.checkpoints.ports.names import kernels_before
from weightcheck.checkpoints.ports.weights import FoldedWeight, Layer, Weight

UPSAMPLES = re.compile(r"(\b|_)(up(\b|\d|_|sampl)|dec(\b|\d|oder)|gen(\b|erator))", re.IGNORECASE)


def default_eps(framework: str | None) -> float:
    return 1e-3 if framework == "keras" else 1e-5


def foldings(
    norms: Sequence[Layer], layers: Sequence[Layer], eps: float | None
) -> dict[Layer, list[Layer]]:
    """For each layer with a kernel, what it would become."""
    kernels = [x for x in layers if "weight" in x.weights and len(x.main.shape) > 1]
    has_transposed = any(_is_transposed(kernel.main) for kernel in kernels)
    found = defaultdict(list)
    for norm in norms:
        channels = norm.main.size
        fitting = [x for x in kernels if x.main.bias in (None, (channels,))]
        axes = {x: _axes(x.main, channels) for x in fitting if channels in x.main.shape}
        named = kernels_before(norm, [kernel for kernel in axes if axes[kernel]])
        for kernel in axes:
            doubt = f"{norm.name} follows {kernel.name}, against what their names say"
            for axis in axes[kernel]:
                weight = _scaled(kernel.main, norm, eps, axis, axes[kernel])
                weight.doubt = doubt * (kernel not in named)
                weight.may_be_transposed = _may_be_transposed(kernel, has_transposed)
                found[kernel].append(_layer(kernel, weight))
        for kernel in kernels_before(norm, fitting):
            for axis, groups in _groupings(kernel.main, channels):
                weight = _scaled(kernel.main, norm, eps, axis, axes.get(kernel, []))
                found[kernel].append(_layer(kernel, replace(weight, groups=groups)))
    return found


def as_affine(norm: Layer, eps: float | None) -> Layer:
    """Folded into itself, a batch norm is a scale and a bias."""
    roles = ("weight", "bias")
    return Layer(
        norm.path, {x: _vector(f"{norm.name}.{x}", x, norm, _eps(norm, eps)) for x in roles}
    )


def doubt_of_axis(weight: Weight, partner: Weight) -> str:
    """A square kernel has the same shape whether its convolution is transposed or not."""
    if not isinstance(weight, FoldedWeight) or not weight.plain or len(weight.shape) < 2:
        return ""
    if weight.groups > 1:
        grouped = f"{weight.name} is a transposed convolution in {weight.groups} groups"
        return grouped * (bool(weight.axes) and not _is_transposed(weight.plain))
    likeliest = next((k for k in output_axes(weight.plain, partner) if k in weight.axes), None)
    if weight.axis != (weight.axes[0] if likeliest is None else likeliest):
        return f"the outputs of {weight.name} lie along axis {weight.axis}"
    if is_taken_for_plain(weight) and weight.may_be_transposed:
        return f"{weight.name} is a plain convolution, and not a transposed one"
    return ""


def is_taken_for_plain(weight: FoldedWeight) -> bool:
    is_square = len(weight.shape) > 2 and {0, 1} <= {*weight.axes} and weight.shape[0] > 1
    return is_square and (weight.axis, weight.groups) == (0, 1)


def _is_transposed(kernel: Weight) -> bool:
    has_bias_of_axis_1 = kernel.shape[:1] != kernel.bias == kernel.shape[1:2]
    is_named = bool(NAMED_TRANSPOSED.search(kernel.name))
    return len(kernel.shape) > 2 and (is_named or has_bias_of_axis_1)


def _may_be_transposed(kernel: Layer, has_transposed: bool) -> bool:
    """A kernel that upsamples often has an even size, which a padded convolution has not."""
    signs = has_transposed or bool(UPSAMPLES.search(kernel.name))
    is_even = all(size % 2 == 0 for size in kernel.main.shape[2:])
    own = next((part for part in reversed(kernel.key) if not part.isdigit()), "")
    return (signs and is_even) if "conv" in own else (signs or is_even)


def _axes(kernel: Weight, channels: int) -> list[int]:
    is_depthwise = kernel.leaf.endswith("kernel") and kernel.shape[-2:] == (channels, 1)
    axes = [*output_axes(kernel), *[len(kernel.shape) - 2] * is_depthwise]
    return [axis for axis in dict.fromkeys(axes) if kernel.shape[axis] == channels]


def _groupings(kernel: Weight, channels: int) -> Iterator[tuple[int, int]]:
    """A transposed kernel is (in, out / groups, k…), and keras's depthwise one ends so."""
    if len(kernel.shape) > 2 and kernel.size:
        axis = len(kernel.shape) - 2 if kernel.leaf.endswith("kernel") else 0
        inputs, outputs = kernel.shape[axis : axis + 2]
        groups, rest = divmod(channels, outputs)
        if groups > 1 and outputs > 1 and not rest and not inputs % groups:
            yield axis, groups


def _eps(norm: Layer, declared: float | None) -> float:
    known = (eps for eps in (norm.eps, declared) if eps is not None)
    return next(known, default_eps(norm.main.framework))


def _scaled(
    kernel: Weight, norm: Layer, eps: float | None, axis: int, axes: list[int]
) -> FoldedWeight:
    return FoldedWeight(
        *(kernel.name, kernel.tensor),
        framework=kernel.framework,
        leaf=kernel.leaf,
        bias=norm.main.shape,
        plain=kernel,
        norm=norm,
        axis=axis,
        axes=axes,
        eps=_eps(norm, eps),
    )


def _vector(name: str, role: str, norm: Layer, eps: float) -> FoldedWeight:
    tensor = norm.weights["var"].tensor
    return FoldedWeight(name, tensor, leaf=role, plain=None, norm=norm, axis=0, eps=eps)


def _layer(kernel: Layer, weight: FoldedWeight) -> Layer:
    shift = _vector(f"{kernel.name}.bias", "bias", weight.norm, weight.eps)
    if bias := kernel.weights.get("bias"):
        shift = replace(shift, name=bias.name, tensor=bias.tensor, plain=bias)
    return Layer(kernel.path, {"weight": weight, "bias": shift})
