"""torch's layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.weight_norm import WeightNorm

from weightcheck.impls.adapters.torch import read
from weightcheck.impls.interface import Weight
from weightcheck.impls.layers.derived import Derivations

NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


def build(layer: Any) -> Any:
    inputs, outputs, bias = layer["inputs"], layer["outputs"], layer["bias"]
    if layer["kind"] == "conv":
        return nn.Conv2d(inputs, outputs, layer["kernel"], groups=layer["groups"], bias=bias)
    if layer["kind"] == "linear":
        return nn.Linear(inputs, outputs, bias)
    if layer["kind"] == "embedding":
        return nn.Embedding(inputs, outputs)
    return (nn.BatchNorm2d if layer["kind"] == "batch_norm" else nn.LayerNorm)(outputs)


def on_layer(function: Any, layer: Any) -> Any:
    with torch.random.fork_rng([]):
        module = build(layer)

    def f(tensor: Any) -> None:
        for parameter in module.to(tensor).parameters():
            parameter.data.fill_(tensor.flatten()[0].item())
        with torch.enable_grad():
            function(nn.Sequential(nn.ReLU(), nn.Sequential(module)) if layer["nested"] else module)
        tensor.data = getattr(module, layer["part"]).data.reshape(tensor.shape).clone()

    return f


def is_model(model: Any) -> bool:
    return isinstance(model, nn.Module)


def reseed(number: int) -> None:
    torch.manual_seed(number)
    # Makes torch.empty give NaN, so that memory which nothing writes to shows.
    torch.use_deterministic_algorithms(True, warn_only=True)


@contextmanager
def watching() -> Iterator[Derivations]:
    derivations = Derivations(lambda x: np.zeros(0) if x.is_meta else read(x.detach()))

    def note(module: Any, _: Any, weight: Any) -> None:
        if isinstance(module, ParametrizationList) and (own := [*module.parameters(False)]):
            derivations.note(weight, own)

    with nn.modules.module.register_module_forward_hook(note), derivations.of_hooks(WeightNorm):
        yield derivations


def weights(model: Any) -> Iterator[Weight]:
    for path, module in model.named_modules():
        for role, tensor in module.named_parameters(recurse=False):
            name = f"{path}.{role}".lstrip(".")
            if nn.parameter.is_lazy(tensor) or tensor.is_meta:
                yield Weight(name, id(tensor), (), "", None)
                continue
            if not tensor.is_floating_point():
                continue
            values = tensor.detach()
            if getattr(module, "padding_idx", None) is not None:  # zero on purpose
                values = torch.cat([values[: module.padding_idx], values[module.padding_idx + 1 :]])
            dtype = str(tensor.dtype).removeprefix("torch.")
            shared = read(values) if dtype == "bfloat16" else values.cpu().numpy()
            yield Weight(
                name, id(tensor), tuple(tensor.shape), dtype, shared, **_layer(module, role)
            )


def _layer(module: Any, role: str) -> dict[str, Any]:
    if role not in ("weight", "bias"):
        return {}
    if isinstance(module, nn.modules.conv._ConvNd):
        return {
            "kind": "conv_transpose" if module.transposed else "conv",
            "role": role,
            "inputs": module.in_channels,
            "outputs": module.out_channels,
            "kernel": tuple(module.kernel_size),
            "groups": module.groups,
        }
    # Attention initializes its output projection in its own way.
    if isinstance(module, nn.Linear) and "Quantizable" not in type(module).__name__:
        kind, inputs, outputs = "linear", module.in_features, module.out_features
    elif isinstance(module, nn.Embedding):
        kind, inputs, outputs = "embedding", module.num_embeddings, module.embedding_dim
    elif isinstance(module, NORMS):
        kind, inputs, outputs = "norm", 0, getattr(module, role).numel()
    else:
        return {}
    return {"kind": kind, "role": role, "inputs": inputs, "outputs": outputs}
