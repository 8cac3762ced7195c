"""The declaration of folding batch norm into a convolution."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import islice, product
from math import inf, prod
from operator import index, or_
from typing import Any

import numpy as np
from hypothesis import strategies as st

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.folding import Folding
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Expected, Quantity
from weightcheck.oracles.unit import VECTORS
from weightcheck.properties.accuracy import check_form, runs
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import leaves_inputs_alone, refuses, wrote_nothing
from weightcheck.properties.operation import Formula, Move, Property, like
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, prefixed, within
from weightcheck.properties.slices.recipes import FACTOR, HIGHEST, LOWEST, factors
from weightcheck.properties.strategies import SIDES, examples
from weightcheck.properties.trial import Bench, Trial
from weightcheck.properties.units import moves
from weightcheck.properties.units.arguments import EPS_RANGE, MAX_K, format_of
from weightcheck.properties.units.operation import GLUE
from weightcheck.properties.units.sweep import EPSILONS

RESULTS = ("the folded weight", "the folded bias")
PARAMETERS = {"eps": 1e-5, "groups": 1, "transposed": False}
VIEWS = ("transposed", "strided", "permuted", "offset")

# groups; inputs and outputs of each group; the kernel
Geometry = tuple[int, int, int, tuple[int, ...]]
GEOMETRIES: tuple[Geometry, ...] = (
    (1, 1, 2, (1, 1)),
    (4, 1, 1, (1, 1)),
    (1, 3, 3, (3, 3)),
    (2, 3, 2, (2, 3)),
    (2, 2, 2, (3,)),
    (3, 1, 2, (1, 2, 3)),
    (1, 2, 5, (7, 7)),
    (1, 3, 2, ()),
    (1, 1, 1, (4, 4)),
    (1, 65, 129, (3, 3)),
    (32, 4, 4, (3, 3)),
    (1, 2, 4096, (1, 1)),
)
KERNELS = st.lists(st.integers(1, MAX_K), min_size=1, max_size=3).map(tuple)
DRAWN = st.tuples(st.tuples(SIDES, SIDES, SIDES, KERNELS), st.integers(0, 2**32 - 1))


class FoldBatchNorm(Formula):
    name = "fold_batch_norm"
    signature = "f(weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed)"
    meaning = "weight, bias of one convolution that computes BN(conv(x)) in inference"
    inputs = ("weight", *VECTORS)
    nested = ("conv_bias",)
    keys = ("eps_position",)

    @cached_property
    def properties(self) -> Sequence[Property]:
        return [
            Property("runs", "the call returns", runs),
            Property(
                "signature", "both results have their shape, dtype and device", _has_signature
            ),
            Property(
                "accuracy",
                "each element is within its error budget",
                _is_accurate,
                against="value",
                conventional=True,
                decisive=True,
            ),
            Property("inputs_unchanged", "no input is written to", leaves_inputs_alone),
            Property(
                "views",
                "transposed, strided and offset views are handled as well",
                _handles_views,
                applies=lambda setting: setting.framework.mutable,
            ),
            refuses("invalid_scale", "a scale of the wrong size", _oversized_scale),
        ]

    def cases(self, setting: Setting) -> Iterator[Case]:
        geometries = GEOMETRIES if setting.profile.full_sweep else GEOMETRIES[:4]
        drawn = islice(examples(DRAWN, setting.seed), setting.profile.draws // 4)
        for geometry, seed in (*((g, 4 * turn) for turn, g in enumerate(geometries)), *drawn):
            for turn, (transposed, biased) in enumerate(product((False, True), repeat=2)):
                yield _build(setting, geometry, transposed, biased, seed + turn)

    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        return [_build(setting, GEOMETRIES[0], False, True, 0)]

    def is_valid(self, case: Case, setting: Setting) -> bool:
        try:
            _validate(case, setting)
        except ValueError:
            return False
        return all(np.isfinite(array).all() for array in case.arrays.values())

    def in_range(self, case: Case, setting: Setting) -> bool:
        sizes = {name: np.abs(array.astype(float)) for name, array in case.arrays.items()}
        scale = sizes["scale"]
        return bool(
            self.is_valid(case, setting)
            and EPS_RANGE[0] <= case.parameters["eps"] <= EPS_RANGE[1]
            and ((scale == 0) | (scale >= 2.0**-FACTOR) & (scale <= 2.0**FACTOR)).all()
            and ((case.arrays["var"] >= 0) & (sizes.pop("var") <= 4.0**HIGHEST)).all()
            and all(size.max() <= 2.0**HIGHEST for size in sizes.values())
        )

    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        if [name for name in case.arrays if name != "conv_bias"] != [*self.inputs]:
            raise ValueError(f"a stored case lacks an input of {self.name}")
        hash(self.call(case, setting, "value").parameters)
        if valid:
            _validate(case, setting)

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        """Always for the value: folding is done once, and is not differentiated."""
        layouts = case.layouts if views else {}
        return Call(
            "value",
            tuple(Operand(k, x, layouts.get(k, "contiguous")) for k, x in case.arrays.items()),
            tuple((key, case.parameters[key]) for key in PARAMETERS),
            glue=f"{GLUE}:folding_results",
            several=True,
        )

    def expect(
        self, case: Case, setting: Setting, what: Quantity, model: Model, exact: bool
    ) -> list[Expected]:
        given = (setting.format, case.arrays, setting.convention, setting.on_gpu)
        folding = Folding(*given, **case.parameters)
        found = folding.fast(model)
        values = folding.exact() if exact else [fast.value for fast in found]
        return [
            Expected(np.where(np.isinf(fast.budget), 0, value), fast.budget)
            for fast, value in zip(found, values, strict=True)
        ]

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        weight, conv_bias, *vectors, eps, groups, transposed = arguments
        if not isinstance(conv_bias, np.ndarray | None):
            raise ValueError("conv_bias must be an array or None")
        arrays = {"weight": weight} | ({} if conv_bias is None else {"conv_bias": conv_bias})
        parameters = {
            "eps": PARAMETERS["eps"] if eps is None else float(eps),
            "groups": 1 if groups is None else index(groups),
            "transposed": bool(transposed),
        }
        case = Case(arrays | dict(zip(VECTORS, vectors, strict=True)), parameters)
        _validate(case, setting)
        return case

    def unpack(self, result: Any, case: Case) -> Mapping[str, Array]:
        if not (isinstance(result, list) and len(result) == 2):
            raise TypeError("the result must be weight, bias")
        models = (case.first, case.arrays["bias"].astype(case.first.dtype))
        return {k: like(model, x, k) for k, model, x in zip(RESULTS, models, result, strict=True)}

    def moves(self, setting: Setting) -> Sequence[Move]:
        return [moves.without_views, _smaller, moves.plainer_values]

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        unusual = sum(case.parameters[key] != usual for key, usual in PARAMETERS.items())
        return (case.first.size, len(case.arrays), len(case.layouts), unusual, *moves.mess(case))

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        traits = [f"{k}={v}" for k, v in case.parameters.items() if v != PARAMETERS[k]]
        traits += ["a conv_bias"] * ("conv_bias" in case.arrays)
        return f"The simplest failing case found has {' and '.join(traits)}." if traits else ""


def _build(setting: Setting, geometry: Geometry, transposed: bool, biased: bool, seed: int) -> Case:
    """Each channel has a deviation of its own, above or below √eps."""
    (groups, inputs, outputs, kernel), rng = geometry, np.random.default_rng(seed)
    first, second = (inputs, outputs) if transposed else (outputs, inputs)
    count, shape = groups * outputs, (groups * first, second, *kernel)
    std = 2 ** rng.uniform(LOWEST, (-6, 2, HIGHEST - 1)[seed % 3], count)
    arrays = {"weight": rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.9)}
    arrays |= {"conv_bias": std * rng.uniform(-2, 2, count)} if biased else {}
    scale = factors(rng, (count,)) * (np.arange(count) % 7 != 6)
    arrays |= {"scale": scale, "bias": scale * rng.uniform(-1, 1, count)}
    arrays |= {"mean": std * rng.uniform(-2, 2, count), "var": std**2}
    parameters = {"eps": EPSILONS[seed % len(EPSILONS)], "groups": groups, "transposed": transposed}
    rounded = {k: format_of(k, setting.format).round(x) for k, x in arrays.items()}
    layouts: dict[str, Any] = {"weight": VIEWS[seed // 3 % len(VIEWS)], "var": "strided"}
    return Case(rounded, parameters, layouts)


def _validate(case: Case, setting: Setting) -> None:
    shape, (eps, groups, transposed) = case.first.shape, map(case.parameters.get, PARAMETERS)
    if not (isinstance(eps, float) and 0 <= eps < inf):
        raise ValueError(f"eps must be finite and not negative, not {eps}")
    if len(shape) < 2 or not prod(shape) or not groups or groups < 1 or shape[0] % groups:
        raise ValueError(f"no convolution with groups={groups} has a weight of shape {shape}")
    vector = (shape[1] * groups if transposed else shape[0],)
    for name, array in case.arrays.items():
        dtype = format_of(name, setting.format).dtype
        if (array.shape, array.dtype) != (wanted := shape if name == "weight" else vector, dtype):
            got = f"{array.dtype.name} of shape {array.shape}"
            raise ValueError(f"{name} is {got}, not {dtype.name} of shape {wanted}")


def _smaller(case: Case, _: Violation) -> Iterator[Case]:
    arrays = {name: x for name, x in case.arrays.items() if name != "conv_bias"}
    yield replace(case, arrays=arrays)
    yield case.with_parameters(eps=PARAMETERS["eps"])
    groups, transposed = case.parameters["groups"], case.parameters["transposed"]
    # With an axis for the groups, each axis can be cut on its own.
    weight = case.first.reshape(groups, -1, *case.first.shape[1:])
    vectors = {k: x.reshape(groups, -1) for k, x in case.arrays.items() if k != "weight"}
    for axis, length in enumerate(weight.shape):
        for chosen in moves.cuts(length):
            cut, kept = weight.take(chosen, axis), vectors
            if axis in (0, 1 + transposed):
                kept = {k: x.take(chosen, min(axis, 1)) for k, x in vectors.items()}
            smaller = case.with_first(cut.reshape(-1, *cut.shape[2:])).with_parameters(
                groups=len(cut)
            )
            yield smaller.with_arrays(**{k: x.ravel() for k, x in kept.items()})


def _oversized_scale(setting: Setting) -> Iterator[Case]:
    case = _build(setting, GEOMETRIES[0], False, False, 0)
    yield case.with_arrays(scale=np.resize(case.arrays["scale"], 3))


def _results(trial: Trial, views: bool) -> list[tuple[str, Array, Expected, str]]:
    """Each result's name, values, right values and source, once its form is checked."""
    found, results = [], trial.reply(views=views).results
    for position, (name, right) in enumerate(zip(RESULTS, trial.expected(), strict=True)):
        position += position * trial.setting.in_place  # the weight comes first, then both results
        got, source = results[position], f"results[{position}]"
        check_form(trial, trial.call(views=views), name, got, right.value.shape, source)
        assert got.values is not None
        found.append((name, got.values, right, f"wide({source})"))
    return found


def _has_signature(trial: Trial) -> Judged:
    trial.presume(runs)
    _results(trial, views=False)
    return Judged()


def _is_accurate(trial: Trial, views: bool = False) -> Judged:
    trial.presume(_has_signature)
    judge = partial(within, trial.call(views=views))
    return reduce(or_, (judge(*result) for result in _results(trial, views)))


def _handles_views(trial: Trial) -> Judged:
    if not trial.case.layouts:
        raise NotJudged
    trial.presume(_is_accurate)
    with prefixed("on a view"):
        judged = _is_accurate(trial, views=True)
    if not trial.reply().changed:
        wrote_nothing(trial, "value", views=True)
    return judged
