"""The ResNet unit and batch norm on bounded numbers: results, intermediates and derivatives."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import prod

import numpy as np

from weightcheck.oracles import batch_norm as bn
from weightcheck.oracles.bounded import Arithmetic, Bounded, Model
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected, stored
from weightcheck.oracles.formats import FLOAT64, Array
from weightcheck.oracles.oracle import EXTENDED_UP_TO
from weightcheck.oracles.traced import Traced, pull_back
from weightcheck.oracles.unit import SOURCE, VECTORS, Unit, is_wide, stem
from weightcheck.oracles.unit_definition import exact_derivative, exact_result

EXTENDED_PRODUCTS = 2**18  # of a convolution; extended precision has no fast matrix product


class Evaluation:
    """The steps of the definition, with a row for each channel."""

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
            value = old.value.ravel()
            kept = Expected(
                value, np.zeros(len(value)), partial(exact_result, unit, name), unit.work
            )
            return kept.only(np.isfinite(value))
        weight = bn.old_weight(unit.momentum, unit.convention)
        factor = bn.correction(prod(unit.shape[:3]), unit.convention)
        with np.errstate(all="ignore"):
            for sign in signs:
                if stem(name) == "mean":
                    batch = self.batch[name].signed(np.array(sign))
                    old = bn.updated(old, batch, weight, Fraction(1))
                else:
                    old = bn.updated(old, self.batch[name], weight, factor)
        return self._result(name, old, signs)

    def results(self) -> list[Expected]:
        unit = self.unit
        found = [self._result("y", self.y.bounded), *map(self.running, unit.statistics)]
        for name in unit.stages:  # without relu, a mask means nothing
            stage = self._result(name, self.stages.get(name, self.y.bounded))
            found.append(stage.only(np.array(name in self.stages)))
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

        def expected(name: str, result: Traced) -> Expected:
            is_image = name in unit.images
            fast = self._stored(name, result.bounded, np.array(sound.all()) if is_image else sound)
            cost = unit.work * (unit.shape[3] // unit.groups if is_image else 1)
            return replace(fast, exact=partial(exact_derivative, unit, what, name), cost=cost)

        return list(map(expected, names, found))

    def _result(self, name: str, result: Bounded, signs: Sequence[int] = (1,)) -> Expected:
        exact = partial(exact_result, self.unit, name, signs=signs)
        return replace(self._stored(name, result, np.array(True)), exact=exact, cost=self.unit.work)

    def _stored(self, name: str, result: Bounded, defined: Array) -> Expected:
        if is_wide(name):
            result = replace(result, arithmetic=bn.wide(self.arithmetic))
        with np.errstate(all="ignore"):
            return stored(result, defined).rearranged(partial(self.unit.restore, name))
