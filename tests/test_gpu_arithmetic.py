"""Emulated kernels that err as NVIDIA documents pass, and those that err clearly more fail."""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, product

import numpy as np
import pytest
from support import bench_for

from weightcheck.oracles.bounded import Arithmetic
from weightcheck.oracles.formats import FLOAT32, FLOAT64
from weightcheck.properties.checks.accuracy import is_accurate, matches_oracle
from weightcheck.properties.checks.conduct import repeats
from weightcheck.properties.trial import Trial

TINY = np.float32(2.0**-126)
POWERS = (Fraction(3), Fraction(3, 2), Fraction(1, 3), Fraction(2, 3))


def off(exact, ulps):
    """So many ulps from the correctly rounded result, which is flushed if it is subnormal."""
    rounded = np.asarray(exact, np.float32)
    moved = (rounded + np.float32(ulps) * np.spacing(rounded)).astype(np.float32)
    return np.where(
        np.abs(rounded) < TINY, np.float32(0), np.where(np.isinf(rounded), rounded, moved)
    )


@dataclass
class Gpu:
    """Each instruction errs by this multiple of its documented error."""

    division: float = 1
    root: float = 1
    power: float = 1
    by_logarithm: bool = True

    def divide(self, a, b):
        return off(np.float64(a) / b, 2 * self.division)

    def rsqrt(self, x):
        return off(np.float64(x) ** -0.5, 2 * self.root)

    def pow(self, x, p):
        x = np.float64(x)
        if not self.by_logarithm:
            return off(x**p, 4 * self.power)
        exact = np.log2(x)
        # Rounding the emulation to float32 adds up to a quarter of 2⁻²².
        logarithm = np.float32(exact + self.power * 0.75 * 2**-22 * np.maximum(np.abs(exact), 1))
        return np.where(
            x == 0,
            np.float32(0),
            off(np.exp2(np.float64(np.float32(p) * logarithm)), 2 * self.power),
        )

    def weight_norm(self, v, g, dim):
        return off(v * self.rsqrt((v * v).sum(others(v, dim), keepdims=True)), 0) * g

    def renorm(self, x, p, dim, maxnorm):
        size, axes = np.abs(x), others(x, dim)
        if p == np.inf:
            norm = size.max(axes, keepdims=True)
        elif p == 1:
            norm = size.sum(axes, keepdims=True)
        elif p == 2:
            norm = off(np.sqrt(np.float64((x * x).sum(axes, keepdims=True))), self.root)
        else:
            norm = self.pow(self.pow(size, p).sum(axes, keepdims=True), 1 / p)
        return np.where(norm > maxnorm, x * self.divide(np.float32(maxnorm), norm), x)


def others(x, dim):
    return tuple(axis for axis in range(x.ndim) if dim is None or axis != dim % x.ndim)


def fails(function, op, executed="gpu", check=is_accurate, cases=70):
    bench = bench_for(function, op, profile="quick")
    bench = replace(bench, setting=replace(bench.setting, executed=executed))
    trials = [Trial(bench, case) for case in islice(bench.operation.cases(bench.setting), cases)]
    with np.errstate(all="ignore"):
        if any(trial.violation(check) for trial in trials):
            return True
        assert sum(trial.holds(check) for trial in trials) == len(trials)
    return False


@pytest.mark.parametrize(("sign", "by_logarithm"), list(product((1, -1), (True, False))))
def test_each_rule_holds_its_instruction_and_not_one_three_times_as_bad(sign, by_logarithm):
    rng = np.random.default_rng(0)
    a, b = np.float32(2 ** rng.uniform(-20, 20, (2, 1, 4096)))
    x, y = map(Arithmetic(FLOAT32, "stepwise", np.float64, on_gpu=True).exact, (a, b))

    def within(times):
        gpu = Gpu(*[sign * times] * 3, by_logarithm)
        pairs = [(gpu.divide(a, b), x / y), (gpu.rsqrt(a), x.power(Fraction(-1, 2)))]
        pairs += [
            (gpu.pow(a, float(p)), x.power(p)) for p in POWERS if by_logarithm or p.denominator < 3
        ]
        return [bool((np.abs(got - right.value) <= right.error).all()) for got, right in pairs]

    assert all(within(1)) and not any(within(3))


@pytest.mark.parametrize(("op", "sign"), list(product(("weight_norm", "renorm"), (1, -1))))
def test_a_kernel_with_the_documented_errors_passes(op, sign):
    assert not fails(getattr(Gpu(sign, -sign, -sign), op), op)


def test_those_errors_are_too_large_for_the_rules_of_a_cpu():
    a, b = np.float32(2 ** np.random.default_rng(0).uniform(-20, 20, (2, 1, 4096)))
    x, y = map(Arithmetic(FLOAT32, "stepwise", np.float64).exact, (a, b))
    for got, right in ((Gpu().divide(a, b), x / y), (Gpu().pow(a, 3), x.power(Fraction(3)))):
        assert (np.abs(got - right.value) > right.error).any()


@pytest.mark.parametrize(
    ("op", "gpu"),
    [("weight_norm", Gpu(root=16)), ("renorm", Gpu(division=16)), ("renorm", Gpu(power=16))],
)
def test_a_kernel_with_one_much_worse_instruction_fails(op, gpu):
    assert fails(getattr(gpu, op), op)


@pytest.mark.parametrize(("format", "on_gpu"), list(product((FLOAT32, FLOAT64), (True, False))))
def test_any_processor_flushes_between_steps_and_only_subnormals(format, on_gpu):
    given = Arithmetic(format, "stepwise", np.longdouble, on_gpu).given
    factors, large = given(np.array([[0.25, 4]])), given(np.array([[2.0**100]]))
    result = given(np.array([[format.smallest_normal]])) * factors * large
    assert (result.error >= result.value).tolist() == [[True, False]]


def with_atomics(noise):
    rng = np.random.default_rng(0)

    def weight_norm(v, g, dim):
        squares = (v * v).reshape(1, -1) if dim is None else np.moveaxis(v * v, dim, 0)
        shuffled = rng.permuted(squares.reshape(len(squares), -1), axis=1)
        total = np.cumsum(shuffled, 1)[:, -1] * np.float32(1 + noise * rng.random())
        return g * v / np.sqrt(total).reshape(g.shape)

    return weight_norm


def test_atomics_repeat_within_budget_on_a_gpu_alone():
    assert not fails(with_atomics(0), "weight_norm", check=repeats, cases=30)
    assert fails(with_atomics(0), "weight_norm", executed="cpu", check=repeats, cases=30)
    assert fails(with_atomics(2**-14), "weight_norm", check=repeats, cases=30)


@pytest.mark.parametrize("ulps", [-1, 1])
@pytest.mark.parametrize("op", ["weight_norm", "renorm"])
def test_the_torch_reference_needs_no_exact_division(op, ulps, monkeypatch):
    """On a GPU even x/x need not be 1, as in the code that torch.compile makes."""
    import torch

    from weightcheck.impls.references import torch as reference

    monkeypatch.setattr(torch.Tensor, "__truediv__", lambda a, b: a.div(b) * (1 + ulps * 2.0**-23))
    bench = bench_for(getattr(reference, op), op, "torch", profile="quick")
    bench = replace(bench, setting=replace(bench.setting, executed="gpu"))
    cases = list(islice(bench.operation.cases(bench.setting), 70))
    assert op == "weight_norm" or any(case.parameters["p"] == np.inf for case in cases)
    with np.errstate(all="ignore"):
        for case in cases:
            matches_oracle(Trial(bench, case), "reverse")
