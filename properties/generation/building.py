"""Makes a case from a recipe, or from a few numbers written by hand."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Layout
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation import fitting, shapes
from weightcheck.properties.generation.patterns import factors, fill_cotangent
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.spec.formula import Formula
from weightcheck.properties.spec.geometry import Geometry, Sizes


class Builder(Formula):
    attempts = 1  # to draw values in the working range, where `fill` cannot make sure of that
    sets_norm: str | None = None  # the argument that gives slices their norm

    def fill(self, draft: Draft) -> None:
        """The rows of each array, and the derived options."""
        for name, tensor in self.tensors.items():
            if draft.given[name]:
                draft.rows[name] = tensor.values.fill(draft, name)

    def with_cotangent(self, case: Case, setting: Setting, cotangent: Array) -> Case:
        return case.with_arrays(cotangent=cotangent)

    def plan(self, recipe: Recipe, setting: Setting) -> tuple[Geometry, dict[str, Any]] | None:
        """The shapes and what is given, unless there is no such case for this target."""
        sizes = {**shapes.ones(self, self.pattern.lowest_rank, 0, recipe.extra), **recipe.sizes}
        ranks, rank = self.ranks(setting), shapes.rank_of(self, sizes)
        if rank < setting.convention.min_rank:
            return None
        if rank not in ranks or len(ranks) > len(self.tensors[self.first].ranks):
            sizes = dict(shapes.at_rank(self, sizes, ranks[recipe.seed % len(ranks)]))
        parameters = {name: option.in_turn(recipe.turn) for name, option in self.options.items()}
        parameters |= {**recipe.parameters, **self.from_sizes(sizes, recipe.dim)}
        present = [k for k, tensor in self.tensors.items() if not tensor.extra or k in recipe.extra]
        given = self.given(present, parameters, setting.convention)
        try:
            fitted, given = fitting.sizes(self, replace(recipe, sizes=sizes), given, setting)
            geometry = self.lay_out(fitted, given)
        except ValueError:
            return None
        return (geometry, given) if self.can_pass(geometry.sizes, given, setting) else None

    def build(self, recipe: Recipe, setting: Setting) -> Case | None:
        """None if the recipe gives no case in the working range and the domain."""
        recipe = fitting.recipe(self, recipe, setting)
        if not (planned := self.plan(recipe, setting)):
            return None
        geometry, rng = planned[0], np.random.default_rng(recipe.seed)
        if self.stripes:
            geometry = geometry.sliced(tuple(self.stripes.split()))
        for attempt in range(self.attempts):
            if attempt == max(self.attempts // 2, 1):  # a sparse image and filter may never meet
                recipe = recipe.but(patterns=("random",), filters=("random",), ratios=(0,))
            draft = Draft(rng, recipe, setting, geometry, dict(planned[1]))
            self.fill(draft)
            parameters = {**{k: draft.given[k] for k in self.options}, **recipe.parameters}
            present = [k for k in self.tensors if draft.given[k] and k not in recipe.absent]
            case = Case({k: self._array(draft, k, draft.rows[k]) for k in present}, parameters)
            if setting.domain and not (
                self.is_valid(case, setting) and self.in_domain(case, setting)
            ):
                return None  # as when a declared bound lies beyond the other one
            if self.attempts == 1 or self.in_range(case, setting):
                return self._with_views(self._with_derivatives(case, draft), recipe, setting)
        return None

    def build_all(self, recipes: Iterable[Recipe], setting: Setting) -> Iterator[Case]:
        return (case for recipe in recipes if (case := self.build(recipe, setting)))

    def _array(self, draft: Draft, name: str, rows: Array) -> Array:
        format = self.formats(name, draft.setting.format)[0]
        if name in draft.recipe.mixed:
            format = format.accumulator
        view, rounded = draft.geometry.view(name), format.round(rows)
        if len(rows) < view.height:
            rounded = np.resize(rounded, (view.height, view.width))
        # A copy, or an axis of size 1 keeps an odd stride, from which torch guesses a format.
        return view.restore(rounded).copy()

    def _with_derivatives(self, case: Case, draft: Draft) -> Case:
        rng, setting, arrays = draft.rng, draft.setting, dict[str, Array]()
        if not (self.differentiable and setting.uses("reverse")):
            return case
        like = draft.rows.get("cotangent", draft.rows[self.first])
        cotangent = self._array(draft, "cotangent", fill_cotangent(rng, draft.filling, like))
        for name in self.inputs(case) if setting.uses("forward") or setting.uses("second") else ():
            if name == self.first:
                rows = fill_cotangent(rng, draft.filling, draft.rows[name])
            else:
                rows = factors(rng, draft.shape(name))
            if self.tensors[name].learned:
                arrays[f"d{name}"] = self._array(draft, name, rows)
        case = self.with_cotangent(case, setting, cotangent)
        for name in self.cotangents[1:]:  # at times zero, since it may hide the first one's share
            rows = fill_cotangent(rng, draft.filling, draft.rows.get(name, draft.rows[self.first]))
            rows = rows if draft.recipe.seed % 3 else np.zeros_like(rows)
            case = case.with_arrays(**{name: self._array(draft, name, rows)})
        return case.with_arrays(**arrays)

    def _with_views(self, case: Case, recipe: Recipe, setting: Setting) -> Case:
        first, others, cotangent = recipe.layouts
        cotangents = [name for name in self.cotangents if name in case.arrays]
        for name in cotangents if cotangent == "expanded" else ():  # what a sum or a pooling sends
            values = case.arrays[name]
            axes = recipe.pooled or ((0,), (-1,), range(values.ndim))[recipe.seed % 3]
            for axis in axes if values.ndim else ():
                values = values.take([-1] * values.shape[axis % values.ndim], axis % values.ndim)
            case = case.with_arrays(**{name: values})

        def possible(name: str, layout: Layout) -> Layout:
            if layout == "flipped" and not setting.framework.flips:
                return "padded"
            is_vector = case.arrays[name].ndim == 1
            return "strided" if is_vector and layout in ("transposed", "permuted") else layout

        layouts = dict.fromkeys(self.tensors, others) | {self.first: first}
        layouts |= dict.fromkeys(cotangents, cotangent)
        arrays = [name for name, array in case.arrays.items() if array.ndim]
        views = {k: v for k, v in layouts.items() if k in arrays and v != "contiguous"}
        return replace(case, layouts={name: possible(name, view) for name, view in views.items()})

    def example(self, setting: Setting, rows: ArrayLike, **arguments: Any) -> Case:
        """A case written by hand, from the first array's slices. What is not given is usual."""
        first = np.asarray(rows, float)
        shape, dim = shapes.matrix(self, setting, len(first), first.shape[1], across=False)
        sizes = shapes.from_shape(self, shape, dim, spread=False)
        sizes = {**shapes.ones(self, self.pattern.lowest_rank), **sizes}
        rank = self.nearest_rank(shapes.rank_of(self, sizes), setting)
        return self.by_hand(
            setting, shapes.at_rank(self, sizes, rank, False), {self.first: first, **arguments}
        )

    def by_hand(self, setting: Setting, sizes: Sizes, arguments: Mapping[str, Any]) -> Case:
        """Arrays are given as rows, or as one number. A domain may repeat or cut the rows."""
        chosen = {name: arguments.get(name, usual) for name, usual in self.usual.items()}
        extra = frozenset(
            k for k, tensor in self.tensors.items() if tensor.extra and k in arguments
        )
        recipe = fitting.recipe(self, Recipe(sizes, parameters=chosen, extra=extra), setting)
        sizes = {**shapes.ones(self, self.pattern.lowest_rank, 0, recipe.extra), **sizes}
        present = [k for k, tensor in self.tensors.items() if not tensor.extra or k in recipe.extra]
        parameters = {**recipe.parameters, **self.from_sizes(sizes, 0)}
        given = self.given(present, parameters, setting.convention)
        sizes, given = fitting.sizes(self, replace(recipe, sizes=sizes), given, setting, whole=True)
        geometry = self.lay_out(sizes, given)
        present = [name for name in present if name not in recipe.absent]
        if self.stripes:
            geometry = geometry.sliced(tuple(self.stripes.split()))
        values = {name: arguments.get(name, self.tensors[name].values.usual) for name in present}
        if self.differentiable:
            usual = np.resize([1, 0.5, -0.75], geometry.length)
            values |= {name: arguments.get(name, usual) for name in self.cotangents}
            values |= {f"d{name}": 1 for name in present if self.tensors[name].learned}

        def array(name: str) -> Array:
            view, format = geometry.view(name), self.formats(name, setting.format)[0]
            rows = _repeated(np.atleast_2d(values[name]), view.height, view.width)
            return view.restore(format.round(rows)).copy()

        return Case({name: array(name) for name in values}, {k: given[k] for k in self.options})

    def scaled_to(self, setting: Setting, rows: ArrayLike, norm: float, turn: int = 0) -> Case:
        """A matrix whose slices are to be given this norm, with each option's choice in turn."""
        chosen = {name: option.in_turn(turn) for name, option in self.options.items()}
        if self.sets_norm:
            chosen[self.sets_norm] = norm
        return self.example(setting, rows, **chosen)

    @property
    def turns(self) -> int:
        """After so many, each option has had each of its choices."""
        return max((len(x.choices) for x in self.options.values() if x.takes_turns), default=1)


def _repeated(rows: Array, height: int, width: int) -> Array:
    """Cyclically, or cut short."""
    if not rows.size:
        return np.empty(0).reshape(height, width)  # a ValueError, if there can be no empty case
    return rows[np.arange(height) % len(rows)][:, np.arange(width) % rows.shape[1]]
