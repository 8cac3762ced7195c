"""The ways in which a file's spare batch norms could be folded into its kernels."""

from collections import defaultdict
from collections.abc import Sequence

from weightcheck.checkpoints.ports.layouts import output_axes
from weightcheck.checkpoints.ports.names import kernels_before
from weightcheck.checkpoints.ports.weights import FoldedWeight, Layer


def default_eps(framework: str | None) -> float:
    return 1e-3 if framework == "keras" else 1e-5


def foldings(
    norms: Sequence[Layer], layers: Sequence[Layer], eps: float | None
) -> dict[Layer, list[Layer]]:
    """For each layer with a kernel, what it would become."""
    kernels = [x for x in layers if "weight" in x.weights and len(x.main.shape) > 1]
    found = defaultdict(list)
    for norm in norms:
        fitting = [kernel for kernel in kernels if norm.main.size in kernel.main.shape]
        axes = {kernel: _axes(kernel, norm.main.size) for kernel in fitting}
        named = kernels_before(norm, [kernel for kernel in fitting if axes[kernel]])
        for kernel in fitting:
            for axis in axes[kernel]:
                doubt = ""
                if kernel not in named:
                    doubt = f"{norm.name} follows {kernel.name}, against what their names say"
                elif axis != axes[kernel][0]:
                    doubt = f"the outputs of {kernel.name} lie along axis {axis}"
                found[kernel].append(_fold(kernel, norm, axis, eps, doubt))
    return found


def as_affine(norm: Layer, eps: float | None) -> Layer:
    """Folded into itself, a batch norm is a scale and a bias."""
    var = norm.weights["var"]
    eps = default_eps(var.framework) if eps is None else eps
    folded = {
        role: FoldedWeight(
            f"{norm.name}.{role}", var.tensor, leaf=role, plain=None, norm=norm, axis=0, eps=eps
        )
        for role in ("weight", "bias")
    }
    return Layer(norm.path, {**folded})


def _axes(kernel: Layer, channels: int) -> list[int]:
    weight = kernel.main
    if weight.bias not in (None, (channels,)):
        return []
    is_depthwise = weight.leaf.endswith("kernel") and weight.shape[-2:] == (channels, 1)
    axes = [*output_axes(weight), *[len(weight.shape) - 2] * is_depthwise]
    return [axis for axis in dict.fromkeys(axes) if weight.shape[axis] == channels]


def _fold(kernel: Layer, norm: Layer, axis: int, eps: float | None, doubt: str) -> Layer:
    weight, bias, var = kernel.main, kernel.weights.get("bias"), norm.weights["var"]
    eps = default_eps(weight.framework) if eps is None else eps
    folded = {
        "weight": FoldedWeight(
            *(weight.name, weight.tensor),
            framework=weight.framework,
            leaf=weight.leaf,
            bias=var.shape,
            plain=weight,
            norm=norm,
            axis=axis,
            eps=eps,
            doubt=doubt,
        ),
        "bias": FoldedWeight(
            bias.name if bias else f"{kernel.name}.bias",
            (bias or var).tensor,
            leaf="bias",
            plain=bias,
            norm=norm,
            axis=0,
            eps=eps,
        ),
    }
    return Layer(kernel.path, {**folded})
