"""An operation on tensors: from its formula and its specs come cases, properties and diagnosis."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby, islice
from math import prod
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from weightcheck.impls.interface import Mode
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.views import Shape
from weightcheck.properties import candidates, causes
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import accuracy, claims, conduct, edges, ranges
from weightcheck.properties.domain import Domain
from weightcheck.properties.generation import given_shapes, huge_shapes, strategies
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.further import Further
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.generation.sweep import Sweep
from weightcheck.properties.measurement import measurements
from weightcheck.properties.operation import Bench, Pass, Property
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.passes import Passes
from weightcheck.properties.trial import Trial

ORDINARY = 32  # within this factor of 1, no format's squares or cubes overflow or underflow


class TensorOperation(Builder):
    """A subclass must set `name`, `meaning`, `oracle`, `arguments` and `slices`."""

    has_range_map = True  # slices of any magnitude make sense side by side, up to the dtype's ends

    def recipes(self, setting: Setting) -> Iterable[Recipe]:
        """The sweep. Baselines hold figures for the quick one, so that must not change."""
        return Sweep(self, setting)

    def own_properties(self) -> Iterable[Property]:
        """Its laws. One with the name of a shared property takes its place."""
        return ()

    def open_questions(self, setting: Setting) -> Iterable[tuple[str, Case, Mode]]:
        """Cases on which the mathematics is silent."""
        return ()

    def variants(self, before: Case, after: Case, setting: Setting) -> Iterable[Case]:
        """A shrunk case, and any adjustments that may keep it failing."""
        return [after]

    def misreadings(self, case: Case, setting: Setting) -> Iterable[tuple[str, Case]]:
        return causes.misread_options(self, case)

    @cached_property
    def properties(self) -> Sequence[Property]:
        """Errors first. An empty array comes last, as the likeliest to take the worker down."""
        found = [
            *accuracy.properties(self, self.sample),
            *conduct.properties(self),
            *edges.optional_forms(self),
            *(ranges.properties(self) if self.has_range_map else ()),
            *self.own_properties(),
            *claims.properties(self),
            *edges.warnings(self),
        ]
        named = {prop.name: prop for prop in found} | {p.name: p for p in self.own_properties()}
        kept = (prop for prop in named.values() if self.differentiable or not prop.order)
        return sorted(kept, key=lambda prop: (prop.severity, prop.name == "empty"))

    def cases(self, setting: Setting) -> Iterator[Case]:
        return self.build_all(self.recipes(setting), setting)

    def further_cases(self, setting: Setting) -> Iterator[Case]:
        return self.build_all(Further(self, setting), setting)

    def search_space(self, setting: Setting) -> SearchStrategy[Case | None]:
        return strategies.recipes(self, setting).map(partial(self.build, setting=setting))

    def probes(self, setting: Setting) -> Iterator[Case]:
        return self.build_all(Further(self, setting).probes(), setting)

    def of_shape(self, shape: Shape, setting: Setting) -> Iterator[Case]:
        return given_shapes.cases(self, shape, setting)

    def huge_cases(self, setting: Setting) -> Iterator[Case]:
        return huge_shapes.cases(self, setting)

    def arrays_held(self, setting: Setting) -> int:
        like_first = [x for x in self.tensors.values() if x.shape == self.tensors[self.first].shape]
        return (len(like_first) + len(self.outputs)) * len(self.modes(setting))

    def footprint(self, shape: Shape, setting: Setting) -> tuple[int, int]:
        recipes = given_shapes.recipes(self, shape, setting)
        judged = max(given_shapes.size(self, recipe) for recipe, _ in recipes)
        return self.arrays_held(setting) * prod(shape), judged

    def sample(self, setting: Setting, every: int) -> Iterator[Case]:
        """The sweep's cases for one in so many of its forms, each of which is a compilation."""
        forms = groupby(
            self.recipes(setting), lambda r: (r.sizes, r.dim, r.turn, r.limit, r.parameters)
        )
        for _, recipes in islice(forms, 0, None, every):
            yield from self.build_all(recipes, setting)

    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        """A few small cases on which targets are compared with each other."""
        yield self.scaled_to(setting, [[3.0, 4.0], [0.3, -0.4]], 1.0)
        yield self.scaled_to(setting, [[3e-4, 4e-4]], 2e-4)
        if self.sets_norm:
            yield self.scaled_to(setting, [[0, 0]], 1.0)
        for turn in range(1, min(self.turns, 5)):
            yield self.scaled_to(setting, [[3, -4]], 0.1, turn)

    def corners(self, case: Case, setting: Setting) -> Iterator[str]:
        forms = self.optional_forms(case, setting)
        yield from (form.replace("_", " ") for form in forms if form not in self.ordinary_forms)
        if self.has_range_map or self.sets_norm:
            size = np.abs(self.reduced_rows(case, setting))
            peak, norm = size.max(1), np.sqrt((size * size).sum(1))
            corners = {
                "a zero slice": (peak == 0).any(),
                "small values": ((peak > 0) & (peak < 1 / ORDINARY)).any(),
                "large values": (norm > ORDINARY).any(),
                "long slices": size.shape[1] > ORDINARY,
                "many slices": len(size) > 4 * ORDINARY,
                "p≠2": case.parameters.get("p", 2) != 2,
                "maxnorm=0": case.parameters.get("maxnorm") == 0,
            }
            yield from (name for name, inside in corners.items() if inside)

    @cached_property
    def ordinary_forms(self) -> tuple[str, ...]:
        """Optional forms that need no code of their own, so that a fault may shrink into them."""
        return ("single_values",) if self.tensors[self.first].values.shortest == 1 else ()

    def may_shrink_to(self, simpler: Case, case: Case, setting: Setting) -> bool:
        forms = {*self.optional_forms(case, setting), *self.ordinary_forms}
        return forms.issuperset(self.optional_forms(simpler, setting))

    def passes(self, setting: Setting) -> Sequence[Pass]:
        return Passes(self, setting).all(partial(self.variants, setting=setting))

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        return Passes(self, setting).complexity(case)

    def candidate_conventions(self, bench: Bench) -> Iterable[Convention]:
        if "eps" in self.keys:
            return candidates.with_fitted_eps(self, bench)
        return super().candidate_conventions(bench)

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        if explained:
            return ""
        misreadings = partial(self.misreadings, setting=bench.setting)
        return causes.likely_cause(self, Trial(bench, case), violation, misreadings)

    def measure(self, bench: Bench) -> dict[str, Any]:
        # Each question names its input, so it is put as it is, or not at all.
        questions = list(self.open_questions(replace(bench.setting, domain=Domain())))
        measured = measurements.of_the_range(self, bench) if self.has_range_map else {}
        if questions or measured:
            measured["open"] = list(measurements.open_behaviour(bench, questions))
        return measured
