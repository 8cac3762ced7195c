"""The state of a new ResNet layer. Its filters are judged with the initializers' bands."""

from collections.abc import Iterator
from math import sqrt

import numpy as np

from weightcheck.impls.interface import Call, Operand, Reply
from weightcheck.oracles.bands import Bands
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.laws import Normal
from weightcheck.oracles.ops.resnet_unit import BRANCH, SOURCE
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import check_form
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, Violation, within
from weightcheck.properties.trial import Trial

PARAMETERS = ("inputs", "inputs_z", "outputs", "k", "layout", "seed")
START = {"scale": 1, "bias": 0, "mean": 0, "var": 1}
STATE = [name + end for end in SOURCE for name in BRANCH]
# Few inputs make a fan that is off by one large, and many values make a small error plain.
LAYERS = ((1, 2, 4096, 2, "NHWC"), (3, 3, 4096, 1, "NCHW"), (114, 57, 1021, 3, "NHWC"))
TAILS = (0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4)  # σ


def _cases(setting: Setting) -> Iterator[Case]:
    seeds = np.random.default_rng(setting.seed).integers(2**30, size=len(LAYERS)).tolist()
    for layer, seed in zip(LAYERS[: 2 + setting.profile.full_sweep], seeds, strict=False):
        parameters = dict(zip(PARAMETERS, (*layer, seed), strict=True))
        yield Case({"like": np.ones(1, setting.format.dtype)}, parameters)


def validated(case: Case) -> Case:
    if tuple(case.parameters[key] for key in PARAMETERS[:-1]) not in LAYERS:
        raise ValueError("a stored layer is not one that an audit builds")
    hash(case.parameters["seed"])
    return case


def call(case: Case) -> Call:
    parameters = tuple((key, case.parameters[key]) for key in PARAMETERS)
    options = "seed=seed, dtype=like.dtype, has_shortcut=True, inputs_z=inputs_z, layout=layout"
    expression = f"layer_state(function(inputs, outputs, k, {options}))"
    return Call(
        "value", (Operand("like", case.first),), parameters, expression=expression, several=True
    )


def _starts_right(trial: Trial) -> Judged:
    if not isinstance(reply := trial.answer(), Reply):
        raise Violation(reply.kind, f"building the layer {reply.detail}", trial.call())
    given, judged, filters = trial.case.parameters, Judged(), []
    for position, (name, got) in enumerate(zip(STATE, reply.results, strict=True)):
        source, k = f"results[{position}]", given["k"]
        depth = given["inputs_z" if name.endswith("_z") else "inputs"]
        shape: tuple[int, ...] = (given["outputs"],)
        stem, format = name.removesuffix("_z"), trial.setting.format.accumulator
        if stem == "filter":
            shape += (k, k, depth) if given["layout"] == "NHWC" else (depth, k, k)
            format = trial.setting.format
        check_form(trial, trial.call(), name, got, shape, source, [format.name], got.device)
        assert got.values is not None
        if stem == "filter":
            filters.append(got.values)
            judged |= _is_normal(trial, name, got.values, sqrt(2 / (k * k * depth)), source)
        else:
            right = Expected(np.full(shape, float(START[stem])), np.zeros(shape))
            within(trial.call(), f"the new {name}", got.values, right, f"wide({source})")
    if np.array_equal(filters[0], filters[1]):
        assertion = f"assert not np.array_equal(read(results[0]), read(results[{len(BRANCH)}]))"
        raise Violation("repeated", "both filters hold the same values", trial.call(), assertion)
    return judged


def _is_normal(trial: Trial, name: str, values: Array, std: float, source: str) -> Judged:
    """The spread, the mean and the share of values in both tails."""
    format, n, x = trial.setting.format, values.size, values.astype(float)
    bands, wide = Bands(Normal(0, std), format, trial.setting.alpha), f"wide({source})"

    def between(what: str, observed: float, right: float, band: Array, statistic: str) -> None:
        low, high = np.asarray(band, float).tolist()
        if not low <= observed <= high:
            message = f"{what} of {name} is {observed:.4g}, and N(0, {std:.4g}²) has {right:.4g}"
            assertion = f"assert {low!r} <= {statistic} <= {high!r}"
            raise Violation("unlikely", message, trial.call(), assertion)

    spread = float(np.sqrt(np.mean(x**2)))
    between("the spread", spread, std, std * np.array(bands.rms(n)), f"np.mean({wide} ** 2) ** 0.5")
    between("the mean", float(x.mean()), 0, std * np.array(bands.mean(n)), f"{wide}.mean()")
    edges = format.round(std * np.array(TAILS)).astype(float)
    least, most = bands.chance_outside(-edges, edges, bands.grain)
    counts = np.transpose(bands.count(n, least, most))
    for edge, right, band in zip(edges.tolist(), (least + most) / 2, counts / n, strict=True):
        share = float(np.mean((x <= -edge) | (x > edge)))
        statistic = f"np.mean(({wide} <= {-edge!r}) | ({wide} > {edge!r}))"
        between(f"the share beyond ±{edge:.4g}", share, right, band, statistic)
    return Judged(samples=n, scale_error=bands.detectable_scale_error(n))


PROPERTY = Property(
    "initial_state",
    "filters from N(0, 2/(k·k·in)); scale 1, bias 0, mean 0 and variance 1 in float32",
    _starts_right,
    cases=_cases,
    shrinks=False,
)
