"""A recipe describes a case in a few words, and a draft is that case while it is filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.random import Generator

from weightcheck.impls.interface import Layout
from weightcheck.oracles.fillings import Filling
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import PERIOD
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Setting
from weightcheck.properties.spec.geometry import Geometry, Sizes

Layouts = tuple[Layout, Layout, Layout]  # of the tensor, the other inputs, and the cotangent


@dataclass(frozen=True)
class Recipe:
    sizes: Sizes  # an axis that is left out has length 1
    filling: Filling = field(default_factory=Filling)
    dim: int | None = 0  # whether it is None, or counts from the end; the sizes say where it is
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the others follow from the turn
    turn: int = 0  # each option takes this one of its choices
    limit: int | None = -1  # the scale at which a dense slice meets a limit; None for a limit of 0
    near: bool = False  # move the values to either side of that limit
    gap: float = 0  # by this share of it, and by four times that; 0 for the least that shows
    extra: frozenset[str] = frozenset()  # the extra arrays that are given
    absent: frozenset[str] = frozenset()  # the optional arrays that are not
    mixed: frozenset[str] = frozenset()  # the parameters that are float32 beside half precision
    layouts: Layouts = ("contiguous", "contiguous", "contiguous")
    pooled: tuple[int, ...] = ()  # where an expanded cotangent is constant; by default, by the seed
    periodic: bool = False  # slices repeat, which spares the oracle all but the first
    is_given: bool = False  # a user has named its sizes
    seed: int = 0

    def but(self, **changes: Any) -> "Recipe":
        """Changes may also be to its filling."""
        of_filling = {key: changes.pop(key) for key in vars(self.filling).keys() & changes}
        return replace(self, **{"filling": replace(self.filling, **of_filling), **changes})


@dataclass
class Draft:
    rng: Generator
    recipe: Recipe
    setting: Setting
    geometry: Geometry  # its slices are those that the filling's lists are dealt to
    given: dict[str, Any]
    rows: dict[str, Array] = field(default_factory=dict)  # of each array so far, not yet rounded

    @property
    def filling(self) -> Filling:
        return self.recipe.filling

    def shape(self, name: str) -> Shape:
        """Of an array's rows, as far as they differ."""
        view = self.geometry.view(name)
        return min(view.height, PERIOD) if self.recipe.periodic else view.height, view.width
