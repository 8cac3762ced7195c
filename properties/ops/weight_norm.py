"""Weight norm."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightcheck.impls.interface import Mode
from weightcheck.oracles.deferred import STORED
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import weight_norm
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.algebra import modest, norms, norms_source, own_error, wide
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.recipes import Draft
from weightcheck.properties.generation.values import FACTORS
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, within
from weightcheck.properties.spec.arguments import Dim, Tensor, by_dim
from weightcheck.properties.spec.geometry import ALONG_DIM, PER_SLICE
from weightcheck.properties.trial import Trial


def _gains(draft: Draft, name: str) -> Array:
    g = FACTORS.fill(draft, name)
    g[4::13] = 0
    return g


class WeightNorm(TensorOperation):
    name = "weight_norm"
    meaning = "g·v/‖v‖₂ for each slice"
    oracle = weight_norm.ORACLE
    arguments = {
        "v": Tensor(ALONG_DIM),
        "g": Tensor(PER_SLICE, replace(FACTORS, fill=_gains), dtype="parameter", checked=True),
        "dim": Dim(whole=True),
    }
    slices = staticmethod(by_dim)
    sets_norm = "g"
    keys = ("eps", "eps_mode", "whole_eps_mode", "whole_tensor", "gain_shape", "axis", "min_rank")

    def passed(self, case: Case, setting: Setting) -> Case:
        convention, dim = setting.convention, case.parameters["dim"]
        for name in case.arrays.keys() & {"g", "dg"} if convention.gain_shape == "flat" else ():
            # From its own shape, and with dim wrapped, so that invalid cases can be passed too.
            g = case.arrays[name]
            flat = Slicing.of(g.shape, dim and dim % g.ndim, convention).flat
            case = case.with_arrays(**{name: g.reshape(flat)})
        if convention.whole_tensor == "minus_one":
            return case.with_parameters(dim={None: -1, -1: case.first.ndim - 1}.get(dim, dim))
        return case

    def received(self, arguments: dict[str, Any], setting: Setting) -> dict[str, Any]:
        v, g, dim = (arguments[name] for name in self.positional)
        if dim == -1 and setting.convention.whole_tensor == "minus_one":
            dim = None
        if isinstance(g, STORED) and (dim is None or dim in range(-v.ndim, v.ndim)):
            slicing = Slicing.of(v.shape, dim, setting.convention)
            shape = slicing.flat if setting.convention.gain_shape == "flat" else slicing.keepdims
            if g.shape != shape and (g.shape, slicing.count) != ((1,), 1):
                raise ValueError(f"g must have shape {shape} for dim {dim}, not {g.shape}")
            g = g.reshape(slicing.keepdims)
        return {"v": v, "g": g, "dim": dim}

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        if setting.convention.eps == 0:
            yield "the result for v=[[0, 0]]", self.example(setting, [[0, 0]]), "value"

    def own_properties(self) -> Iterator[Property]:
        law = partial(
            Property,
            applies=lambda setting: setting.convention.eps == 0,  # eps breaks each of them
            follows=("accuracy",),
            corollary=True,
        )
        yield law("norm", "‖w‖ = |g|", self.has_norm_g)
        yield law("scale_invariance", "the scale of v does not matter", self.ignores_scale, every=3)
        meaning, follows = "∇v is orthogonal to v", ("accuracy", "gradient")
        yield law("orthogonality", meaning, self.is_orthogonal, follows=follows, order=1)

    def has_norm_g(self, trial: Trial) -> Judged:
        modest(trial)
        axes = self.geometry(trial.case, trial.setting.convention).reduced("v")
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
        axes = self.geometry(trial.case, trial.setting.convention).reduced("v")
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
