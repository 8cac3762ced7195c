"""A checkpoint as layers of effective weights, whatever each framework calls them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from weightcheck.checkpoints.pairs import find_pairs, natural
from weightcheck.checkpoints.ports.values import Folded, Normed, Stored
from weightcheck.checkpoints.tensors import Shape, Tensor
from weightcheck.oracles.conventions import Convention, named

ROLES = {
    "weight": ("weight", "kernel", "scale", "gamma", "embedding", "embeddings"),
    "bias": ("bias", "beta"),
    "mean": ("running_mean", "_mean", "mean", "moving_mean"),
    "var": ("running_var", "_variance", "var", "moving_variance"),
}
ROLE_OF = {leaf: role for role, leaves in ROLES.items() for leaf in leaves}
OTHER = "other"
WRAPPERS = {"params", "batch_stats", "layer_instance", "_orig_mod"}  # parts that name no layer


@dataclass(eq=False)
class Weight:
    """What a layer computes with: one tensor, or v and g."""

    name: str
    tensor: Tensor
    g: Tensor | None = None
    dims: Sequence[int | None] = ()
    framework: str | None = None
    leaf: str = ""
    bias: Shape | None = None  # the shape of the bias in its layer

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.tensor, self.g] if self.g else [self.tensor]

    @property
    def sources(self) -> list["Weight"]:
        """The weights of the file that make it."""
        return [self]

    def readings(self) -> list[Stored]:
        """Several if a flat g fits several dims, with the framework's default first."""
        array = self.tensor.read()
        if not self.g:
            is_last = self.leaf == "kernel" or (self.framework, array.ndim) == ("paddle", 2)
            return [Stored.of(array, -1 if is_last else 0)]
        # keras has no weight norm, and its convention is that of a constraint.
        has_eps = self.framework in ("paddle", "flax")
        convention = named(str(self.framework), "weight_norm") if has_eps else Convention()
        dims = self.dims[::-1] if self.leaf == "kernel" else self.dims
        return [Normed.of_pair(array, self.g.read(), dim, convention) for dim in dims]


@dataclass(eq=False, kw_only=True)
class FoldedWeight(Weight):
    """A kernel or a bias, with the batch norm that follows it folded in."""

    plain: Weight | None  # None for a bias or a scale that only the folding brings
    norm: "Layer"
    axis: int
    eps: float
    doubt: str = ""  # what the folding takes for granted

    @property
    def sources(self) -> list[Weight]:
        return [*([self.plain] if self.plain else ()), *self.norm.weights.values()]

    def readings(self) -> list[Stored]:
        vectors = {role: weight.tensor.read() for role, weight in self.norm.weights.items()}
        neutral = np.full_like(vectors["var"], self.leaf != "bias")
        plain = self.plain.readings() if self.plain else [Stored.of(neutral, 0)]
        return [Folded.of_norm(x, vectors, self.axis, self.eps, self.leaf == "bias") for x in plain]


@dataclass(eq=False)
class Layer:
    path: tuple[str, ...]
    weights: dict[str, Weight]  # by role
    is_pinned: bool = False  # the user has paired it

    @cached_property
    def key(self) -> tuple[str, ...]:
        """flax writes `layers_0` where torch writes `layers.0`."""
        return tuple(re.split(r"\.|_(?=\d+(?:\.|$))", self.name.lower()))

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def main(self) -> Weight:
        return next(self.weights[role] for role in (*ROLES, OTHER) if role in self.weights)

    @property
    def is_batch_norm(self) -> bool:
        shapes = {weight.shape for weight in self.weights.values()}
        return {"mean", "var"} <= self.weights.keys() and shapes == {(self.main.size,)}


def framework_of(tensors: Mapping[str, Tensor]) -> str | None:
    """What the file says of itself, or else its names."""
    leaves = {parts(name)[-1] for name in tensors}
    said = next((tensor.framework for tensor in tensors.values() if tensor.framework), None)
    if said != "keras" and leaves & {"kernel", "kernel_v"}:
        return "keras" if leaves & {"gamma", "moving_mean"} else "flax"
    return said or ("paddle" if "_variance" in leaves else None)


def parts(name: str) -> list[str]:
    """An NNX variable keeps its array under `value`."""
    found = [part for part in re.split("[./]", name) if part not in WRAPPERS] or [name]
    is_boxed = len(found) > 1 and found[-1] in ("value", "raw_value") and found[-2] in ROLE_OF
    return found[:-1] if is_boxed else found


def weights_of(tensors: Mapping[str, Tensor], framework: str | None) -> Iterator[Weight]:
    pairs, _ = find_pairs(tensors)
    yield from (Weight(pair.name, pair.v, pair.g, pair.dims, framework) for pair in pairs)
    halves = {half.name for pair in pairs for half in (pair.v, pair.g)}
    for name, tensor in tensors.items():
        if name not in halves:
            yield Weight(name, tensor, framework=framework)


def layers_of(weights: Sequence[Weight], aliases: Mapping[Weight, str]) -> list[Layer]:
    """A weight with no known role is a layer of its own."""
    grouped: dict[tuple[str, ...], Layer] = {}
    loose = []
    for weight in weights:
        weight.leaf = parts(weight.name)[-1]
        *path, leaf = parts(aliases.get(weight, weight.name))
        role, layer = ROLE_OF.get(leaf), grouped.get(tuple(path), Layer(tuple(path), {}))
        if role is None or role in layer.weights:
            loose.append(Layer((*path, leaf), {OTHER: weight}, weight in aliases))
        else:
            grouped[layer.path], layer.weights[role] = layer, weight
            layer.is_pinned |= weight in aliases
    for layer in grouped.values():
        if "bias" in layer.weights:
            layer.main.bias = layer.weights["bias"].shape
    return sorted([*grouped.values(), *loose], key=lambda layer: natural(layer.name))
