"""The ResNet unit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from weightcheck.oracles.formats import Array
from weightcheck.oracles.ops import resnet_unit
from weightcheck.oracles.ops.resnet_unit import BRANCH, SOURCE, convolution_of
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.accuracy import has_signature, is_accurate
from weightcheck.properties.checks.basic import refuses, runs
from weightcheck.properties.checks.conduct import slices_are_independent
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.patterns import HIGHEST, LOWEST, channels_in_range
from weightcheck.properties.generation.recipes import Draft, Recipe
from weightcheck.properties.generation.values import CENTRED, zero_or_between
from weightcheck.properties.operation import Property
from weightcheck.properties.ops import batch_norm, resnet_sweep, resnet_values, running_statistics
from weightcheck.properties.ops.resnet_sweep import ADDED, SHORTCUT
from weightcheck.properties.outcomes import Judged, NotJudged, prefixed
from weightcheck.properties.spec.arguments import COUNT, Given, Option, Result, Rule, Tensor
from weightcheck.properties.spec.geometry import Sizes
from weightcheck.properties.trial import Trial

CHANNELS = "(groups o)"
# Of a whole array, since it is the convolution's channels that must each be in range.
PEAKED = replace(
    CENTRED, in_range=lambda rows: zero_or_between(np.abs(rows).max(), LOWEST, HIGHEST)
)
PADDING = Rule("a whole number from 0 up", lambda n: n is None or (type(n) is int and n >= 0))


def _image(first: str, sides: str, channels: str) -> Any:
    def shape(given: Given) -> str:
        return (
            f"{first} {channels} {sides}"
            if given["layout"] == "NCHW"
            else f"{first} {sides} {channels}"
        )

    return shape


OUTPUT = _image("n", "oh ow", CHANNELS)
_SHORTCUTS_INPUT = _image("n", "h_z w_z", "(groups i_z)")


def _branch(end: str) -> dict[str, Tensor]:
    filter = _image(CHANNELS, f"k{end} kw{end}", f"i{end}")
    vectors = batch_norm.vectors(extra=bool(end), end=end)
    return {
        f"filter{end}": Tensor(filter, PEAKED, extra=bool(end), order=f"k{end} kw{end} i{end}"),
        **{name: replace(vector, shape=CHANNELS) for name, vector in vectors.items()},
    }


def _results(role: str, end: str) -> dict[str, Result]:
    own = {"conv": Result("the convolution's output", OUTPUT, "intermediate")}
    own |= {k: replace(x, shape=CHANNELS) for k, x in batch_norm.BatchNorm.results.items()}
    whose, needs = " of the shortcut" * bool(end), f"filter{end}"
    return {
        k + end: replace(x, words=x.words + whose, needs=needs)
        for k, x in own.items()
        if x.role == role
    }


class ResNetUnit(TensorOperation):
    name = "resnet_unit"
    call_form = (
        "f(x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training, "
        "padding=None, dilation=1, groups=1, act='relu')"
    )
    meaning = "relu(BN(conv(x)) + r), (new_mean, new_var), shortcut_stats"
    oracle = resnet_unit.ORACLE
    arguments = {
        "x": Tensor(_image("n", "h w", "(groups i)"), PEAKED, ranks=[4], order="i n h w"),
        **_branch(""),
        "z": Tensor(
            lambda given: (_SHORTCUTS_INPUT if given["filter_z"] else OUTPUT)(given),
            PEAKED,
            extra=True,
            order="i_z n h_z w_z",
        ),
        **_branch("_z"),
        "stride": Option([1, 1, 2, 1, 3], COUNT),
        "stride_z": Option([1, 2, 3], COUNT),
        **batch_norm.OPTIONS,
        "padding": Option([None, 0, 1, 2, 3], PADDING, if_named=True),
        "dilation": Option([1, 2, 3], COUNT, if_named=True),
        "groups": Option([1], COUNT, span=(1, 6), if_named=True),
        "act": Option(["relu", None], if_named=True),
    }
    groups = {"main": BRANCH, "shortcut": SHORTCUT[1:]}
    extra_forms = [(), ADDED, SHORTCUT]
    slices = "groups o"
    derived = ("oh", "ow", "kw", "h_z", "w_z", "kw_z")
    longest = {"k": 7, "k_z": 7, "groups": 6}
    axis_words = {
        "k": "{} taps across the filter",
        "k_z": "{} taps across the shortcut",
        "i": "{} input channels",
    }
    results = {
        "y": Result(shape=OUTPUT),
        **{
            k: x
            for role in ("statistic", "intermediate")
            for end in SOURCE
            for k, x in _results(role, end).items()
        },
        "mask": Result("the relu mask", OUTPUT, "intermediate"),
    }
    returns = ("y", ("new_mean", "new_var"), ("new_mean_z", "new_var_z"))
    keys = (*batch_norm.BatchNorm.keys, "matmul")
    has_range_map, attempts = False, 8

    def fit(self, sizes: Sizes, given: Given) -> Sizes:
        """The output's sides, and a shortcut's input to match: the tallest and the narrowest."""
        if given["filter_z"] and not given["z"]:
            raise ValueError("a shortcut needs z")
        _, height, width, count = convolution_of("", sizes, given).output
        if min(height, width, count) < 1 or not sizes["k"][0]:
            raise ValueError("x is too small for its filter, or the filter is empty")
        sizes = {**sizes, "oh": (height,), "ow": (width,), "kw": sizes["k"]}
        if given["filter_z"]:
            shortcut = convolution_of("_z", {"h_z": (0,), "w_z": (0,), **sizes}, given)
            tallest = height * shortcut.stride + shortcut.reach
            narrowest = (width - 1) * shortcut.stride + 1 + shortcut.reach
            sides = (tallest, narrowest)
            for axis, side, fitting, had, has in zip(
                ("h_z", "w_z"),
                (height, width),
                sides,
                shortcut.image[1:],
                shortcut.output[1:],
                strict=False,
            ):
                sizes[axis] = (had if had and has == side else fitting,)
            sizes["kw_z"] = sizes["k_z"]
        return sizes

    def can_pass(self, sizes: Sizes, given: Given, setting: Setting) -> bool:
        """Beside a shortcut, a keyword may or may not apply, and one padding must suit both."""
        if given["filter_z"]:
            paddings = {(sizes[k][0] - 1) // 2 for k in ("k", "k_z")}
            if any(given[name] != self.usual[name] for name in ("padding", "dilation", "groups")):
                return False
            if len(paddings) > 1 and "padding" in setting.keywords:
                return False
        return super().can_pass(sizes, given, setting)

    def argument(self, name: str, case: Case) -> str:
        if name == "padding":
            return f"padding_for(function, padding, filter.shape[2], {case.parameters['dilation']})"
        return super().argument(name, case)

    def reduced_rows(self, case: Case, setting: Setting, end: str = "") -> Array:
        geometry = self.geometry(case, setting.convention)
        given = self.given(case.arrays, case.parameters, setting.convention)
        rows = (
            geometry.view(k).rows(case.arrays[k]).astype(float)
            for k in (SOURCE[end], f"filter{end}")
        )
        return convolution_of(end, geometry.sizes, given).to_output(*rows)

    def admits(self, case: Case, setting: Setting) -> bool:
        return all(
            batch_norm.statistics_in_range(case, end)
            and channels_in_range(self.reduced_rows(case, setting, end)).all()
            for end in SOURCE
            if f"filter{end}" in case.arrays
        )

    def recipes(self, setting: Setting) -> Iterator[Recipe]:
        return batch_norm.dealt(resnet_sweep.plans(setting), setting)

    def fill(self, draft: Draft) -> None:
        resnet_values.fill(draft)

    def with_cotangent(self, case: Case, setting: Setting, cotangent: Array) -> Case:
        """Zero where either side of relu is right, since a gradient there loosens every sum."""
        if case.parameters["act"]:
            mask = self.answer(case, setting, "value")["value"][-1]
            cotangent[mask.budget > 0] = 0
        return case.with_arrays(cotangent=cotangent)

    def example(self, setting: Setting, rows: ArrayLike, **arguments: Any) -> Case:
        """The filter is the identity, so the rows are the channels of x and of the convolution."""
        x = np.asarray(rows, float)
        sizes = resnet_sweep.form((x.shape[1], 1, 1), len(x), (len(x), 1, 1)).sizes
        return self.by_hand(
            setting, sizes, {"x": x.reshape(1, -1), "filter": np.eye(len(x)), **arguments}
        )

    def misreadings(self, case: Case, setting: Setting) -> Iterator[tuple[str, Case]]:
        geometry = self.geometry(case, setting.convention)
        for end in (end for end in SOURCE if f"filter{end}" in case.arrays):
            name, whose = f"filter{end}", "the shortcut's" if end else "the"
            passed, (k,), (depth,) = case.arrays[name], *(geometry.sizes[x + end] for x in "ki")
            filter = geometry.view(name).rows(passed).reshape(-1, k, k, depth)
            reshaped = f"reshapes {whose} filter instead of transposing it"
            for mistake, other in (
                (reshaped, passed.reshape(-1, depth, k, k).transpose(0, 2, 3, 1)),
                (reshaped, passed),
                (reshaped, passed.reshape(k, k, depth, -1).transpose(3, 0, 1, 2)),
                (f"flips {whose} filter, as a true convolution does", filter[:, ::-1, ::-1]),
                (f"swaps the height and width of {whose} filter", filter.swapaxes(1, 2)),
            ):
                yield mistake, self.with_rows(case, setting, name, other.reshape(len(filter), -1))
        if "filter_z" in case.arrays:
            yield (
                "uses stride for the shortcut",
                case.with_parameters(stride_z=case.parameters["stride"]),
            )
        elif "z" in case.arrays:
            yield "ignores z", case.with_arrays(z=np.zeros_like(case.arrays["z"]))
        yield from super().misreadings(case, setting)

    def own_properties(self) -> Iterator[Property]:
        plain = list(batch_norm.plain_recipes(resnet_sweep.plain_forms(24)))
        yield from running_statistics.properties(self, plain)
        yield Property(
            "unfused",
            "each branch is also right as a plain unit of its own, on either side of relu",
            _branches_alone,
            applies=lambda setting: setting.domain.allows("z", "given"),
            cases=partial(running_statistics.some_cases, self, plain),
            follows=running_statistics.BASIC,
            corollary=True,
        )
        # Groups may be computed as one convolution with zeros, which is right on finite values.
        yield Property(
            "independence",
            "a NaN in one slice leaves the others right",
            lambda trial: slices_are_independent(trial, trial.case.parameters["groups"] == 1),
            every=3,
        )
        yield Property(
            "independent_groups",
            "a NaN spoils no other group's gradient",
            slices_are_independent,
            "warning",
            applies=lambda setting: "groups" in setting.keywords and setting.uses("reverse"),
            cases=self._grouped,
            needs=running_statistics.BASIC,
            shrinks=False,
        )
        yield refuses("invalid_z", "a z that only broadcasts to the output", self._with_a_short_z)

    def _grouped(self, setting: Setting) -> Iterator[Case]:
        sizes = resnet_sweep.form((3, 1, 1), 2, (4, 1, 1), groups=2).sizes
        yield self.by_hand(setting, sizes, {"x": np.arange(12).reshape(2, 6) ** 2, "filter": 1})

    def _with_a_short_z(self, setting: Setting) -> Iterator[Case]:
        case = self.example(setting, [[1, 3], [2, 7]], z=1.0)
        yield case.with_arrays(z=case.first[:1])


def _branches_alone(trial: Trial) -> Judged:
    case = trial.case
    if "z" not in case.arrays:
        raise NotJudged

    def alone(end: str, sign: int) -> Judged:
        arrays = {
            "x": case.arrays[SOURCE[end]],
            **{name: case.arrays[name + end] for name in BRANCH},
        }
        arrays |= {name: sign * arrays[name] for name in ("scale", "bias")}
        plain = trial.on(
            Case(arrays, {**case.parameters, "stride": case.parameters[f"stride{end}"]})
        )
        with prefixed("for one branch alone"):
            return runs(plain) | has_signature(plain) | is_accurate(plain)

    ends = [end for end in SOURCE if f"filter{end}" in case.arrays]
    return reduce(or_, (alone(end, sign) for end in ends for sign in (1, -1)))
