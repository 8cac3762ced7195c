"""The declaration of weight norm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import index
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Mode
from weightcheck.oracles import weight_norm
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.screen import Factor
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import refuses
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, within
from weightcheck.properties.slices.algebra import modest, norms, norms_source, own_error, wide
from weightcheck.properties.slices.checks import slice_properties
from weightcheck.properties.slices.declaration import SliceDeclaration
from weightcheck.properties.slices.recipes import Recipe, factors
from weightcheck.properties.trial import Check, Trial


class WeightNorm(SliceDeclaration):
    name = "weight_norm"
    signature = "f(v, g, dim)"
    meaning = "g·v/‖v‖₂ for each slice"
    inputs = ("v", "g")
    keys = ("eps", "eps_mode", "whole_eps_mode", "whole_tensor", "gain_shape", "axis", "min_rank")
    oracle = weight_norm.ORACLE
    orders = (2.0,)
    whole = True

    @cached_property
    def properties(self) -> Sequence[Property]:
        def law(name: str, meaning: str, check: Check, order: int = 0) -> Property:
            return Property(
                name,
                meaning,
                check,
                applies=lambda setting: setting.convention.eps == 0,  # eps breaks each of them
                follows=("accuracy", "gradient") if order else ("accuracy",),
                corollary=True,
                order=order,
                every=3 if check == self.ignores_scale else 1,  # it needs a second call
            )

        return slice_properties(
            self,
            law("norm", "‖w‖ = |g|", self.has_norm_g),
            law("scale_invariance", "the scale of v does not matter", self.ignores_scale),
            law("orthogonality", "∇v is orthogonal to v", self.is_orthogonal, order=1),
            refuses("invalid_g", "a g of the wrong size", self.oversized_g),
        )

    def complete(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting
    ) -> tuple[list[Array], dict[str, Any]]:
        g = factors(rng, (len(rows), 1))
        g[4::13] = 0
        return [rows, g], {"dim": recipe.dim}

    def scaled_to(self, setting: Setting, rows: ArrayLike, length: float, p: float = 2.0) -> Case:
        return self.matrix(setting, [rows, length])

    def oracle_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        return {"convention": weight_norm.for_dim(setting.convention, case.parameters["dim"])}

    def factor(self, case: Case, setting: Setting) -> tuple[Factor, Convention]:
        g = self.slicing(case, setting.convention).rows(case.arrays["g"])[:, 0].astype(float)
        return lambda _, guarded: g / guarded, self.oracle_parameters(case, setting)["convention"]

    def passed_shape(self, case: Case, setting: Setting, name: str) -> tuple[int, ...]:
        array, dim = case.arrays[name], case.parameters["dim"]
        if name != "g" or setting.convention.gain_shape == "keepdims":
            return array.shape
        # From g's own shape, and with dim wrapped, so that invalid cases can be passed too.
        return Slicing.of(array.shape, dim and dim % array.ndim, setting.convention).flat

    def passed_parameters(self, case: Case, setting: Setting) -> Mapping[str, Any]:
        dim = case.parameters["dim"]
        if setting.convention.whole_tensor == "minus_one":
            return {"dim": {None: -1, -1: case.first.ndim - 1}.get(dim, dim)}
        return {"dim": dim}

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        v, g, dim = arguments
        whole = dim is None or (dim == -1 and setting.convention.whole_tensor == "minus_one")
        dim = None if whole else self.checked_dim(index(dim), v)
        slicing = Slicing.of(v.shape, dim, setting.convention)
        shape = slicing.flat if setting.convention.gain_shape == "flat" else slicing.keepdims
        if g.shape != shape and not (g.shape == () and slicing.count == 1):
            raise ValueError(f"g must have shape {shape} for dim {dim}, not {g.shape}")
        return Case({"v": v, "g": g.reshape(slicing.keepdims)}, {"dim": dim})

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        if setting.convention.eps == 0:
            yield "the result for v=[[0, 0]]", self.scaled_to(setting, [[0, 0]], 1), "value"

    def oversized_g(self, setting: Setting) -> Iterator[Case]:
        """Too long rather than too short, so that an unchecked kernel reads its own memory."""
        case = self.scaled_to(setting, [[3, 4], [5, 12]], 1)
        yield case.with_arrays(g=self.scaled_to(setting, np.ones((3, 2)), 1).arrays["g"])

    def has_norm_g(self, trial: Trial) -> Judged:
        modest(trial)
        axes = self.slicing(trial.case, trial.setting.convention).reduced
        w, size = wide(trial.result()), np.abs(wide(trial.case.arrays["g"]))
        budget = norms(wide(trial.expected()[0].budget), 2, axes) + own_error(w, axes) * size
        source = norms_source("wide(results[0])", 2, axes)
        return within(trial.call(), "‖w‖", norms(w, 2, axes), Expected(size, budget), source)

    def ignores_scale(self, trial: Trial) -> Judged:
        modest(trial)
        v, setting = trial.case.first, trial.setting
        for factor in (2.0**-8, 2.0**8, 0.125, 8.0):
            scaled = trial.on(trial.case.with_first(setting.format.round(wide(v) * factor)))
            is_exact = (wide(scaled.case.first) == wide(v) * factor).all()
            if is_exact and self.in_range(scaled.case, setting):
                break
        else:
            raise NotJudged
        w, budget = wide(trial.result()), trial.expected()[0].budget + scaled.expected()[0].budget
        rescaled = f"put((v.astype(float) * {factor}).astype(v.dtype), device)"
        judged = within(
            trial.call(),
            f"the change when v is multiplied by {factor:g}",
            wide(scaled.result()) - w,
            Expected(np.zeros_like(w), budget),
            f"wide(value(f, [{rescaled}, put(g, device)], None, [])[0]) - wide(results[0])",
        )
        return replace(judged, informative=bool((np.abs(w) > budget).any()))

    def is_orthogonal(self, trial: Trial) -> Judged:
        modest(trial)
        axes = self.slicing(trial.case, trial.setting.convention).reduced
        v, gradient = wide(trial.case.first), wide(trial.result("reverse", position=1))
        right = trial.expected("reverse")[0]
        mass = np.abs(v * right.value).sum(axes, keepdims=True)
        slack = np.where(np.isinf(right.budget), np.inf, np.abs(v) * right.budget)
        budget = slack.sum(axes, keepdims=True) + own_error(v, axes) * mass
        judged = within(
            trial.call("reverse"),
            "⟨∇v, v⟩",
            (gradient * v).sum(axes, keepdims=True),
            Expected(np.zeros_like(budget), budget),
            f"(wide(results[1]) * v.astype(float)).sum({axes}, keepdims=True)",
        )
        return replace(judged, informative=bool((mass > budget).any()))
