"""How each framework lays out a kernel, and which layouts a pair of weights may be in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, permutations, product
from math import prod
from operator import mul

import numpy as np

from weightcheck.checkpoints.ports.weights import GATE, Weight
from weightcheck.checkpoints.tensors import Shape
from weightcheck.oracles.formats import Array

# i and o are the inputs and the outputs. k stands for the spatial axes, and r for them reversed.
LINEAR, CONV, TRANSPOSED, AS_IS = "linear layer", "convolution", "transposed convolution", "table"
RESHAPED = "kernel whose axes are meant to be merged"
LAYOUTS = {
    "torch": {LINEAR: ["oi"], CONV: ["oik"], TRANSPOSED: ["iok"]},
    "mlx": {LINEAR: ["oi"], CONV: ["oki"], TRANSPOSED: ["oki"]},
    "paddle": {LINEAR: ["io"], CONV: ["oik"], TRANSPOSED: ["iok"]},
    "flax": {LINEAR: ["io"], CONV: ["kio"], TRANSPOSED: ["rio", "koi"]},  # by transpose_kernel
    "keras": {LINEAR: ["io"], CONV: ["kio"], TRANSPOSED: ["koi"]},
}
NAMED_A_TABLE = re.compile(r"emb|wte|wpe", re.IGNORECASE)
NAMED_TRANSPOSED = re.compile(r"transpose|deconv|conv_?tr|upconv|\bups\b", re.IGNORECASE)
# The names that flax and keras give a layer by its class
SURELY_PLAIN = re.compile(r"\b(Conv_\d+|conv\dd(_\d+)?)[./]kernel")
MOST_AXES = 5  # up to which every order of them is tried


@dataclass(frozen=True)
class Move:
    """From the original's layout to the port's."""

    original: Shape
    grouped: Shape  # the original's, with axes split or merged
    order: tuple[int, ...]
    flipped: tuple[int, ...]  # axes of `grouped`
    port: Shape

    @property
    def moved(self) -> Shape:
        return tuple(self.grouped[axis] for axis in self.order)

    @property
    def is_exact(self) -> bool:
        return (self.original, self.port) == (self.grouped, self.moved)

    @property
    def fits(self) -> bool:
        return _regroups(self.original, self.grouped) and _regroups(self.moved, self.port)

    def forth(self, array: Array) -> Array:
        flipped = _flip(array.reshape(self.grouped), self.flipped)
        return flipped.transpose(self.order).reshape(self.port)

    def back(self, array: Array) -> Array:
        unmoved = array.reshape(self.moved).transpose(_inverse(self.order))
        return _flip(unmoved, self.flipped).reshape(self.original)

    def __str__(self) -> str:
        words = [f"transposed to {self.order}"] * (self.order != tuple(sorted(self.order)))
        words += ["flipped"] * bool(self.flipped) + ["reshaped"] * (not self.is_exact)
        return ", ".join(words)


@dataclass(frozen=True)
class Choices:
    """The moves that fit two shapes."""

    usual: list[Move]
    possible: dict[Move, str]  # with what each takes for granted


class Layouts:
    """The pairs of frameworks, port's and original's, that two files may come from."""

    def __init__(
        self, ours: str | None, theirs: str | None, pairs: Iterable[tuple[Weight, Weight]] = ()
    ) -> None:
        """The shapes of weights that are known to be partners narrow it down."""
        kernels = [(a, b) for a, b in pairs if len(a.shape) > 1]

        def score(frameworks: tuple[str, str]) -> tuple[int, int]:
            fitting = [list(_moves(a, b, *frameworks)) for a, b in kernels]
            each = zip(fitting, kernels, strict=True)
            first = (moves[0][1] == _kinds(*pair)[0] for moves, pair in each if moves)
            return sum(map(bool, fitting)), sum(first)

        each = product([ours] if ours else LAYOUTS, [theirs] if theirs else LAYOUTS)
        scores = {frameworks: score(frameworks) for frameworks in each}
        best = [frameworks for frameworks in scores if scores[frameworks] == max(scores.values())]
        self.frameworks = sorted(best, key=lambda frameworks: -frameworks.count("torch"))

    def choices(self, port: Weight, original: Weight) -> Choices:
        """The usual moves are those of the likeliest frameworks, since a file has one layout."""
        usual: list[Move] = []
        possible: dict[Move, str] = {}
        for ours, theirs in self.frameworks:
            moves = list(_moves(port, original, ours, theirs))
            own = [move for move, kind in moves if kind == moves[0][1] != RESHAPED]
            usual = own if (ours, theirs) == self.frameworks[0] else usual
            for move, kind in moves:
                layouts = f"the port has {ours}'s layout and the original {theirs}'s"
                if move not in usual:
                    possible.setdefault(move, layouts if move in own else f"it is a {kind}")
        return Choices(usual, possible)


def output_axes(kernel: Weight, partner: Weight | None = None) -> list[int]:
    """Those along which a batch norm may follow, the likeliest first."""
    guess = "flax" if kernel.leaf == "kernel" else "torch"
    frameworks = [kernel.framework] if kernel.framework else [guess, *LAYOUTS]
    layouts = (
        layout
        for framework, kind in product(frameworks, _kinds(kernel, partner or kernel))
        for layout in LAYOUTS[framework].get(kind, ())
    )
    return list(dict.fromkeys(_axes(layout, len(kernel.shape)).index("o") for layout in layouts))


def _kinds(port: Weight, original: Weight) -> list[str]:
    """What the layer may be, the likeliest first."""
    rank, both = min(len(port.shape), len(original.shape)), (port, original)
    names, leaves = f"{port.name} {original.name}", {port.leaf, original.leaf}
    if rank < 2 or leaves & {"embedding", "embeddings", GATE}:
        return [AS_IS]
    kinds = [LINEAR] if rank == 2 else [CONV, TRANSPOSED]
    if rank > 2 and NAMED_TRANSPOSED.search(names):
        kinds.reverse()
    elif rank > 2 and SURELY_PLAIN.search(names):
        kinds = [CONV]
    if any(leaf.endswith("kernel") for leaf in leaves):
        return kinds
    if leaves != {"weight"} or any(weight.bias == weight.shape for weight in both):
        return [AS_IS, *kinds]
    if rank == 2 and not any(weight.bias for weight in both):  # an embedding is never transposed
        return [AS_IS, LINEAR] if NAMED_A_TABLE.search(names) else [LINEAR, AS_IS]
    return kinds


def _moves(port: Weight, original: Weight, ours: str, theirs: str) -> Iterator[tuple[Move, str]]:
    rank = min(len(port.shape), len(original.shape))
    found = []
    for kind in _kinds(port, original):
        if kind == AS_IS:
            found.append((_move(port.shape, original.shape, tuple(range(rank))), kind))
            continue
        for a, b in product(_layouts(port, ours, kind), _layouts(original, theirs, kind)):
            target, source = _axes(a, rank), _axes(b, rank)
            spatial = [number for number, axis in enumerate(source) if axis not in ("i", "o")]
            flipped = tuple(spatial) if ("r" in a) != ("r" in b) else ()
            order = tuple(map(source.index, target))
            found.append((_move(port.shape, original.shape, order, flipped), kind))
    exact = [(move, kind) for move, kind in found if move.is_exact]
    return iter(exact) if exact else _reshaping(found, (port, ours), (original, theirs))


def _reshaping(
    moves: Iterable[tuple[Move, str]], *sides: tuple[Weight, str]
) -> Iterator[tuple[Move, str]]:
    """A layer takes its kernel in one shape, so only another kind of layer may reshape it."""
    ours, theirs = (framework * weight.leaf.endswith("kernel") for weight, framework in sides)
    for move, kind in moves:
        port, original = move.port, move.original
        if kind == CONV and len(port) == len(original):  # keras's depthwise is (k…, in, multiplier)
            if theirs == "keras":
                move = replace(move, grouped=_ungrouped(original))
            if move.moved == (_ungrouped(port) if ours == "keras" else port):
                yield move, kind
        elif not move.fits or move.flipped:
            continue
        elif kind == AS_IS:
            yield move, kind
        elif len(port) != len(original):
            has_heads = (ours if len(port) > len(original) else theirs) in ("flax", "keras")
            only_ones = len(port) - port.count(1) == len(original) - original.count(1)
            yield move, kind if only_ones or (has_heads and kind == LINEAR) else RESHAPED


def _ungrouped(depthwise: Shape) -> Shape:
    return *depthwise[:-2], 1, prod(depthwise[-2:])


def _layouts(weight: Weight, framework: str, kind: str) -> list[str]:
    """A flax layer that calls its kernel `weight` is not flax's own, and may keep torch's."""
    is_foreign = framework == weight.framework == "flax" and weight.leaf == "weight"
    return LAYOUTS[framework][kind] + LAYOUTS["torch"][kind] * is_foreign


def _axes(layout: str, rank: int) -> list[str]:
    spatial = "".join(map(str, range(rank - 2)))
    return list(re.sub("[kr]", spatial, layout))


def _move(port: Shape, original: Shape, order: Sequence[int], flipped: Shape = ()) -> Move:
    """The order is that of the axes of whichever has fewer."""
    grouped = original if len(original) == len(order) else tuple(port[k] for k in _inverse(order))
    return Move(original, grouped, tuple(order), flipped, port)


def rearrangements(port: Shape, original: Shape) -> Iterator[Move]:
    """Every order and direction of the axes that fits, those with fewer flips first."""
    rank = min(len(port), len(original))
    orders = permutations(range(rank)) if rank <= MOST_AXES else [tuple(range(rank))]
    moves = [move for order in orders if (move := _move(port, original, order)).fits]
    for count, move in product(range(rank + 1 if rank <= MOST_AXES else 1), moves):
        long = [axis for axis, size in enumerate(move.grouped) if size > 1]
        for flipped in combinations(long, count):
            yield _move(port, original, move.order, flipped)


def _regroups(a: Shape, b: Shape) -> bool:
    """Whether splitting axes, and nothing else, makes one shape of the other."""
    ends_a, ends_b = ({1, *accumulate(shape, mul)} for shape in (a, b))
    return prod(a) == prod(b) and (ends_a <= ends_b or ends_b <= ends_a)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def _flip(array: Array, axes: Shape) -> Array:
    return np.flip(array, axes) if axes else array
