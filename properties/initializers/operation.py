"""What the declarations of all initializers share: a blank tensor, keywords, and a seed."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from math import prod
from typing import Any

import numpy as np

from weightcheck.impls.interface import FILLER, PART, Call, Layout, Mode, Operand, Sampling
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.domain import YES_NO, Traits
from weightcheck.properties.operation import Operation
from weightcheck.properties.spec.geometry import regrouped
from weightcheck.properties.strategies import MAX_RANK

Shape = tuple[int, ...]

SAMPLING = (
    "draws",
    "seed",
    "recording",
    "seconds",
)  # the parameters of a case that the target is not given
LAYOUTS: tuple[Layout, ...] = ("transposed", "strided", "offset", "permuted")
MAX_DRAWS = 2**12

# Small and unequal, so that a fan that is off by one is off by much.
MATRICES: tuple[Shape, ...] = (
    (3, 5),
    (4, 7, 3),
    (5, 2, 3, 4),
    (2, 5, 3, 2, 4),
    (1, 17),
    (19, 1),
    (24, 5),
    (6, 4, 1, 1),
    (6, 1, 3, 3),
    (8, 8),
    (257, 3),
)
VECTORS: tuple[Shape, ...] = ((7,), (1,), (4097,))


class Initializer(Operation):
    keywords: tuple[str, ...] = ()
    min_rank = 1

    @property
    def signature(self) -> str:
        return f"f(…{''.join(f', {keyword}=' for keyword in self.keywords)})"

    def given(self, case: Case) -> dict[str, Any]:
        """The parameters that the target gets."""
        return {keyword: case.parameters[keyword] for keyword in self.keywords}

    @abstractmethod
    def unseeded(self, setting: Setting) -> Iterable[Case]:
        """The sweep, then the random draws, before each gets a seed of its own."""

    def cases(self, setting: Setting) -> Iterator[Case]:
        return seeded(self.unseeded(setting), setting)

    def shapes(self, few: bool = False) -> Iterator[tuple[Shape, Layout]]:
        shapes = MATRICES + VECTORS if self.min_rank == 1 else MATRICES
        if few:  # where each shape costs a compilation, and there are no views to try
            shapes = MATRICES[:5] + VECTORS[1:] if self.min_rank == 1 else MATRICES[:8]
        return zip(shapes, cycle(LAYOUTS))

    def is_valid(self, case: Case, setting: Setting) -> bool:
        most = max([PART, *map(prod, setting.shapes)])
        return case.first.ndim >= self.min_rank and 0 < case.first.size <= most

    def case(self, setting: Setting, shape: Shape, *arguments: Any, **how: Any) -> Case:
        """With the usual parameters, unless others follow the shape, and inside the domain."""
        raise NotImplementedError

    def fitted(self, shape: Shape, setting: Setting) -> Shape:
        """At a declared rank. A shape that should be refused stays as it is."""
        if len(shape) < self.min_rank or setting.domain.allows("rank", len(shape)):
            return shape
        return regrouped(shape, setting.domain.fit("rank", len(shape), sum(shape)), spread=True)

    def domain_keys(self, setting: Setting) -> Mapping[str, Sequence[Any]]:
        keys = {"rank": range(self.min_rank, MAX_RANK + 1), **dict.fromkeys(self.keywords, ())}
        return keys | {"views": YES_NO if setting.framework.fills else ()}

    def traits(self, case: Case, setting: Setting) -> Traits:
        return {"rank": case.first.ndim, "views": YES_NO[bool(case.layouts)], **self.given(case)}

    def probes(self, setting: Setting) -> Iterator[Case]:
        layouts = LAYOUTS if "yes" in setting.domain["views"] else (None,)
        pairs = zip(MATRICES[:4], cycle(layouts))
        return seeded((self.case(setting, x, values=2**14, layout=y) for x, y in pairs), setting)

    def of_shape(self, shape: Shape, setting: Setting) -> Iterator[Case]:
        return seeded([self.case(setting, shape, values=2**20)], setting)

    def footprint(self, shape: Shape, setting: Setting) -> tuple[int, int]:
        if "rank" not in (keys := self.domain_keys(setting)):
            return super().footprint(shape, setting)
        if len(shape) not in keys["rank"]:
            raise ValueError(f"its tensor cannot have rank {len(shape)}")
        if not setting.domain.allows("rank", len(shape)):
            raise ValueError(f"the domain has no rank {len(shape)}")
        return 2 * prod(shape), prod(shape) // 4  # a statistic needs less memory than a budget

    def in_range(self, case: Case, setting: Setting) -> bool:
        return self.is_valid(case, setting)

    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        sampling = self.call(case, setting, "value").sampling
        if not (sampling and sampling.seed >= 0 and 0 < sampling.draws <= MAX_DRAWS):
            raise ValueError("a stored case has no usable seed and number of draws")
        if case.first.dtype != setting.format.dtype or (valid and not self.is_valid(case, setting)):
            raise ValueError(f"a stored case is not an input of {self.name}")
        return case

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        layout = case.layouts.get("tensor", "contiguous") if views else "contiguous"
        sampling = Sampling(**{k: v for k, v in case.parameters.items() if k in SAMPLING})
        arguments = tuple(self.given(case).items())
        return Call(mode, (Operand("tensor", case.first, layout),), arguments, sampling=sampling)

    def effort(self, case: Case) -> float:
        return float(case.parameters["draws"] * (1 / 16 + case.first.size / 2**15))


def blank(
    setting: Setting,
    shape: Shape,
    parameters: Mapping[str, Any],
    values: int = 0,
    layout: Layout | None = None,
    most_draws: int = 512,
) -> Case:
    """A case with enough draws for about so many values."""
    if setting.is_slow:
        most_draws = min(most_draws, 8)
    draws = min(max(values // max(prod(shape), 1), 2), most_draws)
    tensor = np.full(shape, FILLER, setting.format.dtype)
    has_views = setting.framework.fills and setting.domain.allows("views", "yes")
    layouts = {"tensor": layout} if layout and has_views else {}
    return Case({"tensor": tensor}, {**parameters, "draws": draws, "seed": 0}, layouts)


def seeded(cases: Iterable[Case], setting: Setting) -> Iterator[Case]:
    """No search ever picks or shrinks a seed, which would void the false-alarm rate."""
    rng = np.random.default_rng(setting.seed)
    return (case.with_parameters(seed=int(rng.integers(2**30))) for case in cases)
