"""A checkpoint as layers of effective weights, whatever each framework calls them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from weightcheck.checkpoints.pairs import find_pairs, natural
from weightcheck.checkpoints.ports.values import Folded, Normed, Stored, Summed
from weightcheck.checkpoints.tensors import Shape, Tensor
from weightcheck.oracles.conventions import Convention, named

SEPARABLE = ("depthwise_kernel", "pointwise_kernel")
ROLES = {
    "weight": ("weight", "kernel", "scale", "gamma", "embedding", "embeddings", *SEPARABLE),
    "bias": ("bias", "beta"),
    "mean": ("running_mean", "_mean", "mean", "moving_mean"),
    "var": ("running_var", "_variance", "var", "moving_variance"),
}
ROLE_OF = {leaf: role for role, leaves in ROLES.items() for leaf in leaves}
OTHER = "other"
GATE = "gate"  # the leaf of a part of a recurrent cell, which is (out, in) in every framework
WRAPPERS = {"params", "batch_stats", "layer_instance", "_orig_mod"}  # parts that name no layer
# The projections that a port may fuse or split
MEMBER = re.compile(
    r"(?:.*:|to_|linear_|w_?)?(q|k|v|gate|up)(?:uery|ey|alue)?(?:_?(?:proj|dense|lin|linear|layer))?"
)
FLAT = re.compile(r"\b(in_proj|[qkv](?:_proj)?)_(weight|bias)$")  # torch's attention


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
    alias: str = ""  # the name by which it is paired, if not its own
    is_pinned: bool = False  # the user has paired it
    doubt: str = ""  # what making it takes for granted

    @property
    def place(self) -> list[str]:
        return parts(self.alias or self.name)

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
        if not self.g or not array.size:
            is_last = self.leaf.endswith("kernel") or (self.framework, array.ndim) == ("paddle", 2)
            return [Stored.of(array, -1 if is_last else 0)]
        # keras has no weight norm, and its convention is that of a constraint.
        has_eps = self.framework in ("paddle", "flax")
        convention = named(str(self.framework), "weight_norm") if has_eps else Convention()
        dims = self.dims[::-1] if self.leaf == "kernel" else self.dims
        return [Normed.of_pair(array, self.g.read(), dim, convention) for dim in dims]


@dataclass(eq=False, kw_only=True)
class Part(Weight):
    """A block of a tensor, or the sum of such blocks."""

    wholes: list[Weight]
    blocks: list[Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        return [whole.tensor for whole in dict.fromkeys(self.wholes)]

    def readings(self) -> list[Stored]:
        if len(self.blocks) == 1:
            return super().readings()
        return [Summed.of_terms([block.read() for block in self.blocks])]


@dataclass(eq=False, kw_only=True)
class FoldedWeight(Weight):
    """A kernel or a bias, with the batch norm that follows it folded in."""

    plain: Weight | None  # None for a bias or a scale that only the folding brings
    norm: "Layer"
    axis: int
    eps: float
    groups: int = 1
    axes: Sequence[int] = (0,)  # all along which it fits without groups, the likeliest first
    may_be_transposed: bool = False  # to judge by the rest of the model

    @property
    def sources(self) -> list[Weight]:
        return [*([self.plain] if self.plain else ()), *self.norm.weights.values()]

    def readings(self) -> list[Stored]:
        vectors = {role: weight.tensor.read() for role, weight in self.norm.weights.items()}
        neutral = np.full_like(vectors["var"], self.leaf != "bias")
        plain = self.plain.readings() if self.plain else [Stored.of(neutral, 0)]
        each = (Folded.of_norm(x, vectors, self.axis, self.eps, self.leaf == "bias") for x in plain)
        each = (replace(x, is_eps_stated=self.norm.eps is not None) for x in each)
        return [x.in_groups(self.groups) if self.groups > 1 else x for x in each]


@dataclass(eq=False)
class Layer:
    path: tuple[str, ...]
    weights: dict[str, Weight]  # by role

    @cached_property
    def key(self) -> tuple[str, ...]:
        """flax writes `layers_0` where torch writes `layers.0`, and `query` for `q_proj`."""
        *key, last = re.split(r"\.|_(?=\d+(?:\.|$))", self.name.lower())
        return *key, member(last)

    @property
    def is_pinned(self) -> bool:
        return any(weight.is_pinned for weight in self.weights.values())

    @property
    def eps(self) -> float | None:
        return self.main.tensor.eps

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def main(self) -> Weight:
        roles = (role for role in ROLES if role in self.weights)
        return self.weights[next(roles, None) or max(self.weights)]  # of a cell, an input kernel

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


def member(part: str) -> str:
    return match[1] if (match := MEMBER.fullmatch(part.lower())) else part


def parts(name: str) -> list[str]:
    """An NNX variable keeps its array under `value`."""
    split = re.split("[./]", FLAT.sub(r"\1.\2", name))
    found = [part for part in split if part not in WRAPPERS] or [name]
    is_boxed = len(found) > 1 and found[-1] in ("value", "raw_value") and found[-2] in ROLE_OF
    return found[:-1] if is_boxed else found


def weights_of(tensors: Mapping[str, Tensor], framework: str | None) -> Iterator[Weight]:
    pairs, _ = find_pairs(tensors)
    for pair in pairs:
        yield Weight(pair.name, pair.v, pair.g, pair.dims, framework, parts(pair.name)[-1])
    halves = {half.name for pair in pairs for half in (pair.v, pair.g)}
    for name, tensor in tensors.items():
        if name not in halves:
            yield Weight(name, tensor, framework=framework, leaf=parts(name)[-1])


def layers_of(weights: Sequence[Weight]) -> list[Layer]:
    """A weight with no known role is a layer of its own."""
    grouped: dict[tuple[str, ...], Layer] = {}
    loose = []
    # A separable convolution's bias belongs with its pointwise kernel.
    for weight in sorted(weights, key=lambda weight: weight.leaf == SEPARABLE[0]):
        *path, leaf = weight.place
        role = leaf if weight.leaf == GATE else ROLE_OF.get(leaf)
        layer = grouped.get(tuple(path), Layer(tuple(path), {}))
        if role is None or role in layer.weights:
            loose.append(Layer((*path, leaf), {OTHER: weight}))
        else:
            grouped[layer.path], layer.weights[role] = layer, weight
    for layer in grouped.values():
        if "bias" in layer.weights:
            layer.main.bias = layer.weights["bias"].shape
    return sorted([*grouped.values(), *loose], key=lambda layer: natural(layer.name))
