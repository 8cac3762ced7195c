"""flax's two WeightNorm wrappers, around a layer that only returns its kernel."""

from typing import Any

from flax import linen, nnx


class LinenKernel(linen.Module):
    def __call__(self) -> Any:
        return self.get_variable("params", "kernel")


class NnxKernel(nnx.Module):
    def __init__(self, kernel: Any) -> None:
        self.kernel = nnx.Param(kernel)

    def __call__(self, _: Any) -> Any:
        return self.kernel[...]


def weight_norm(v: Any, g: Any, dim: int | None) -> Any:
    scale = g.reshape(()) if dim is None else g
    parameters = {"layer_instance": {"kernel": v}, "layer_instance/kernel/scale": scale}
    return linen.WeightNorm(LinenKernel(), feature_axes=dim).apply({"params": parameters})


def nnx_weight_norm(v: Any, g: Any, dim: int | None) -> Any:
    layer: Any = nnx.WeightNorm(NnxKernel(v), feature_axes=dim, rngs=nnx.Rngs(0))
    layer.scales = nnx.data({("kernel",): g})
    return layer(None)
