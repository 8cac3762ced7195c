"""Recurrent cells gate by gate, whatever order and biases each framework gives them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from weightcheck.checkpoints.ports.weights import GATE, Part, Weight, parts
from weightcheck.checkpoints.tensors import Tensor
from weightcheck.oracles.formats import Array

# A tensor acts on the input, or on the hidden state `h`. It has all gates, or one `gate`.
STYLES = {
    "torch": r"(weight|(?P<bias>bias))_(i|(?P<h>h))h(_l0(?=$))?(?P<cell>(_l\d+)?(_reverse)?)",
    "equinox": r"(?=(?P<h>weight_hh|bias_n)?)(weight_[ih]h|(?P<bias>bias(_(?P<gate>n))?))",
    "mlx": r"Wxh?|(?=(?P<h>Wh|bhn)?)(Whh?|(?P<bias>bias|b|bh(?P<gate>n)))",
    "keras": r"(\w*cell\.)?((?P<h>recurrent_)?kernel|(?P<bias>bias))",
    "flax": r"(dense_)?(i|(?P<h>h))(?P<gate>[ifgorzn])?_?\.(kernel|(?P<bias>bias))",
}
ORDERS = {1: [""], 3: [*"rzn"], 4: [*"ifgo"]}  # by the number of gates
KERAS_GRU = [*"zrn"]
GATES = {"i": "input", "f": "forget", "g": "cell", "o": "output"}
GATES |= {"r": "reset", "z": "update", "n": "new"}


@dataclass(frozen=True)
class Term:
    weight: Weight
    is_bias: bool
    is_hidden: bool
    gate: str


@dataclass(frozen=True)
class Cell:
    style: str
    path: str
    terms: list[Term]

    @property
    def recurrent(self) -> list[Weight]:
        return [term.weight for term in self.terms if term.is_hidden and not term.is_bias]

    @property
    def units(self) -> int:
        return self.recurrent[0].shape[not self.is_turned]

    @property
    def gates(self) -> list[str]:
        """None unless its kernels are a cell's."""
        ranks = [len(term.weight.shape) for term in self.terms if not term.is_bias]
        if {*ranks} != {2} or len(ranks) != 2 * len(self.recurrent) or not self.units:
            return []
        count = sum(weight.size for weight in self.recurrent) // self.units**2
        return KERAS_GRU if (self.style, count) == ("keras", 3) else ORDERS.get(count, [])

    def parts(self) -> list[Part]:
        """None unless all shapes fit."""
        found = defaultdict(list)
        for term in self.terms:
            if not (self.gates and (blocks := list(self._blocks(term)))):
                return []
            for role, block in blocks:
                found[role].append((term.weight, block))
        return [self._part(role, *map(list, zip(*found[role], strict=True))) for role in found]

    @property
    def is_turned(self) -> bool:
        """Its kernels are (in, out)."""
        return self.style in ("keras", "flax")

    def _blocks(self, term: Term) -> Iterator[tuple[str, Tensor]]:
        """Each with its role, which is flax's name for a kernel, such as `hr`."""
        gates, units = [term.gate] if term.gate else self.gates, self.units
        tensor, is_turned = term.weight.tensor, self.is_turned and not term.is_bias
        shape = tensor.shape[::-1] if is_turned else tensor.shape
        has_both = term.is_bias and shape == (2, len(gates) * units)  # in keras's GRU
        if not has_both and (len(shape), *shape[:1]) != (2 - term.is_bias, len(gates) * units):
            return

        def read(row: int, number: int) -> Array:
            array = tensor.read()[row] if has_both else tensor.read()
            return np.split(array.T if is_turned else array, len(gates))[number]

        for row, (number, gate) in product(range(1 + has_both), enumerate(gates)):
            role = "ih"[term.is_hidden or row] + gate
            if term.is_bias:  # they add, but for the one that a GRU's reset gate multiplies
                role = "bhn" if role == "hn" else f"b{gate}"
            name = tensor.name + (f"[{GATES[gate]} gate]" if len(gates) > 1 else "")
            size = (units,) if term.is_bias else (units, shape[1])
            yield role, replace(tensor, name=name, shape=size, read=partial(read, row, number))

    def _part(self, role: str, wholes: list[Weight], blocks: list[Tensor]) -> Part:
        return Part(
            " + ".join(dict.fromkeys(block.name for block in blocks)),
            blocks[0],
            framework=wholes[0].framework,
            leaf=GATE,
            alias=f"{self.path}.{role}".lstrip("."),
            is_pinned=wholes[0].is_pinned,
            wholes=wholes,
            blocks=blocks,
        )


def by_gate(*sides: Sequence[Weight]) -> list[list[Weight]]:
    """Only cells of a size that both sides have. The rest are compared as they are."""
    cells = [[found for cell in _cells(side) if (found := cell.parts())] for side in sides]
    shared = set.intersection(*({*map(_size, each)} for each in cells))
    regrouped = []
    for side, each in zip(sides, cells, strict=True):
        gates: list[Part] = []
        wholes: set[Weight] = set()
        for cell in sorted(each, key=len, reverse=True):  # styles share some names
            if _size(cell) in shared and wholes.isdisjoint(cell[0].wholes):
                gates += cell
                wholes.update(whole for part in cell for whole in part.wholes)
        regrouped.append([*(weight for weight in side if weight not in wholes), *gates])
    return regrouped


def summed(
    free: Sequence[Weight], side: Sequence[Weight], is_held: Callable[[Part], bool]
) -> dict[Weight, list[Weight]]:
    """Both biases of a cell as one, if a cell with names of its own has that. A GRU's may not."""
    found: dict[Weight, list[Weight]] = {}
    for cell in _cells(side) if free else ():
        biases = [term.weight for term in cell.terms if term.is_bias and term.weight in free]
        if len(biases) == 2 and len(cell.gates) in (1, 4) and biases[0].shape == biases[1].shape:
            name, blocks = " + ".join(x.name for x in biases), [x.tensor for x in biases]
            part = Part(name, blocks[0], alias=biases[0].name, wholes=biases, blocks=blocks)
            found |= {biases[0]: [part], biases[1]: []} if is_held(part) else {}
    return found


def _size(cell: Sequence[Part]) -> int:
    return sum(part.size for part in cell if len(part.shape) == 2)


def _cells(weights: Sequence[Weight]) -> Iterator[Cell]:
    names = {weight: ".".join(parts(weight.name)[-2:]) for weight in weights if not weight.g}
    for style, ending in STYLES.items():
        found = defaultdict(list)
        for weight, name in names.items():
            if match := re.search(rf"(^|\.)({ending})$", name):
                said, depth = match.groupdict(""), len(match[0].strip(".").split("."))
                path = [*weight.place[:-depth], said.get("cell", "").strip("_")]
                term = Term(weight, bool(said["bias"]), bool(said["h"]), said.get("gate", ""))
                found[".".join(filter(None, path))].append(term)
        yield from (Cell(style, path, terms) for path, terms in found.items())
