"""The two tiers of the ResNet unit and of batch norm: results, intermediates and derivatives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import prod

import numpy as np
from mpmath import mpf

from weightcheck.oracles import batch_norm as bn
from weightcheck.oracles.bounded import Arithmetic, Bounded, Model
from weightcheck.oracles.formats import FLOAT64, Array
from weightcheck.oracles.oracle import (
    EXTENDED_UP_TO,
    Expected,
    Oracle,
    Quantity,
    Question,
    stored,
    to_extended,
    to_mpmath,
)
from weightcheck.oracles.precision import precisely
from weightcheck.oracles.traced import Traced, pull_back
from weightcheck.oracles.unit import SOURCE, VECTORS, Unit, is_wide, stem

EXTENDED_PRODUCTS = 2**18  # of a convolution; extended precision has no fast matrix product


def definition(unit: Unit, given: Mapping[str, Array]) -> dict[str, Array]:
    """Each result by name, from NHWC arrays of mpmath numbers."""
    convention, results = unit.convention, {}
    y = 0 if "_z" in unit.branches else given.get("z", 0)
    for end in unit.branches:
        x = given[SOURCE[end]]
        scale, bias, mean, var = (given[name + end] for name in VECTORS)
        if unit.convolutions:
            x = results[f"conv{end}"] = unit.convolutions[end].definition(x, given[f"filter{end}"])
        results |= {f"mean{end}": mean, f"var{end}": var}
        if unit.training:
            old = _to_mpf(bn.old_weight(unit.momentum, convention))
            factor = _to_mpf(bn.correction(prod(x.shape[:3]), convention))
            mean, var = np.array(list(map(bn.exact_moments, bn.rows(x))), object).T
            results[f"mean{end}"] = results[f"mean{end}"] * old + mean * (1 - old)
            results[f"var{end}"] = results[f"var{end}"] * old + var * factor * (1 - old)
        invstd = np.array([bn.exact_invstd(v, unit.eps, convention) for v in var], object)
        results |= {f"saved_mean{end}": mean, f"saved_invstd{end}": invstd}
        y = (x - mean) * invstd * scale + bias + y
    mask = np.where(np.greater(y, 0) | (not unit.has_relu), mpf(1), mpf(0))
    return results | {"y": y * mask, "mask": mask}


class Evaluation:
    """The same steps on bounded numbers, a row for each channel."""

    def __init__(self, unit: Unit, model: Model = "stepwise") -> None:
        products = sum(convolution.products for convolution in unit.convolutions.values())
        small = prod(unit.shape) <= EXTENDED_UP_TO and products <= EXTENDED_PRODUCTS
        carrier = np.longdouble if unit.storage is FLOAT64 and small else np.float64
        self.unit, self.arithmetic = unit, Arithmetic(unit.storage, model, carrier, unit.on_gpu)
        self.given = {name: self._input(name) for name in unit.inputs}
        self.stages: dict[str, Bounded] = {}
        self.batch: dict[str, Bounded] = {}
        with np.errstate(all="ignore"):
            self.y = self._branch("")
            if "z" in self.given:
                residual = self._branch("_z") if "_z" in unit.branches else self.given["z"]
                self.y += residual.blurred(np.array(1))  # it may join the bias, or x·gain, first
            if unit.has_relu:
                self.y, self.stages["mask"] = bn.relu(self.y)

    def _input(self, name: str, tangent: bool = False) -> Traced:
        reading = bn.wide(self.arithmetic) if is_wide(name) else self.arithmetic
        values = reading.given(self.unit.rows(name, tangent))
        return Traced(replace(values, arithmetic=self.arithmetic))

    def _branch(self, end: str) -> Traced:
        unit, x = self.unit, self.given[SOURCE[end]]
        scale, bias, mean, var = (bn.narrowed(self.given[name + end]) for name in VECTORS)
        if unit.convolutions:
            x = unit.convolutions[end].formula(image=x, filter=self.given[f"filter{end}"])
            self.stages[f"conv{end}"] = x.bounded
        if unit.training:
            mean = bn.average(x)
        elif unit.convolutions:  # once folded, the convolution's sum may start from these two
            terms = np.count_nonzero(unit.rows(f"filter{end}"), 1, keepdims=True)
            roundings = terms * self.arithmetic.addition / self.arithmetic.step
            mean, bias = mean.blurred(roundings), bias.blurred(roundings)
        deviations = x + -mean
        if unit.training:
            var = bn.variance(x.bounded, mean.bounded, deviations)
            self.batch |= {f"mean{end}": mean.bounded, f"var{end}": var.bounded}
        invstd = bn.invstd(var, unit.eps, unit.convention)
        self.stages |= {f"saved_mean{end}": mean.bounded, f"saved_invstd{end}": invstd.bounded}
        return bn.affine(x, mean, deviations, scale * invstd, bias)

    def running(self, name: str, signs: Sequence[int] = (1,)) -> Expected:
        """A running statistic after a step on each of these multiples of the inputs."""
        unit = self.unit
        old = replace(self.given[name].bounded, arithmetic=bn.wide(self.arithmetic))
        if not unit.training:
            value, judged = old.value.ravel(), np.isfinite(old.value.ravel())
            return Expected(np.where(judged, value, 0), np.where(judged, 0, np.inf))
        weight = bn.old_weight(unit.momentum, unit.convention)
        factor = bn.correction(prod(unit.shape[:3]), unit.convention)
        with np.errstate(all="ignore"):
            for sign in signs:
                if stem(name) == "mean":
                    batch = self.batch[name].signed(np.array(sign))
                    old = bn.updated(old, batch, weight, Fraction(1))
                else:
                    old = bn.updated(old, self.batch[name], weight, factor)
        return self._stored(name, old)

    def results(self) -> list[Expected]:
        unit = self.unit
        found = [self._stored("y", self.y.bounded), *map(self.running, unit.statistics)]
        for name in unit.stages:  # without relu, a mask means nothing
            stage = self.stages.get(name, self.y.bounded)
            found.append(self._stored(name, stage, np.array(name in self.stages)))
        return found

    def derivatives(self, what: Quantity) -> list[Expected]:
        """For each input that has a gradient, and for the cotangent, as `Quantity` describes."""
        unit, cotangent = self.unit, self._input("cotangent")
        names, inputs = unit.learned, [self.given[name] for name in unit.learned]
        with np.errstate(all="ignore"):
            found = pull_back([self.y], [cotangent], inputs)
            if what != "reverse":
                tangents = [self._input(name, tangent=True) for name in names]
                names, inputs = ([], []) if what == "forward" else (names, inputs)
                found, names = pull_back(found, tangents, [*inputs, cotangent]), [*names, "y"]
        # A channel with a NaN has no derivatives, and through a filter it spoils the whole image.
        sound = np.asarray(np.isfinite(self.y.value).all(-1, keepdims=True))
        images = [SOURCE[end] for end in unit.convolutions]
        return [
            self._stored(name, result.bounded, np.array(sound.all()) if name in images else sound)
            for name, result in zip(names, found, strict=True)
        ]

    def _stored(self, name: str, result: Bounded, defined: Array | None = None) -> Expected:
        if is_wide(name):
            result = replace(result, arithmetic=bn.wide(self.arithmetic))
        with np.errstate(all="ignore"):
            found = stored(result, np.array(True) if defined is None else defined)
        return Expected(self.unit.restore(name, found.value), self.unit.restore(name, found.budget))


def exact(unit: Unit, what: Quantity) -> list[Array]:
    """What `Evaluation` finds, from the definition alone, flat and in extended precision."""

    def results(*learned: Array) -> dict[str, Array]:
        given = {name: to_mpmath(unit.arrays[name]) for name in unit.statistics}
        given |= dict(zip(unit.learned, learned, strict=True))
        return definition(unit, {k: x.reshape(unit.arrays[k].shape) for k, x in given.items()})

    def as_row(name: str) -> Array:
        return unit.arrays[name].reshape(1, -1)

    if what == "value":
        with precisely():
            found = results(*(to_mpmath(unit.arrays[name]) for name in unit.learned))
            return [to_extended(found[name].ravel()) for name in unit.results]
    # The whole unit is one slice to the oracle, which differentiates a definition.
    oracle = Oracle(lambda *learned: list(results(*learned)["y"].flat), NotImplemented)
    tangents = [as_row(f"d{name}") for name in unit.learned if what != "reverse"]
    inputs = list(map(as_row, unit.learned))
    question = Question(unit.storage, inputs, {}, as_row("cotangent"), tangents)
    return [to_extended(row) for (row,) in oracle.exact(question, what)]


def _to_mpf(number: Fraction) -> mpf:
    return mpf(number.numerator) / number.denominator
