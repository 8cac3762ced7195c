"""What a shrunk case of batch norm or the unit suggests about the fault behind it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.unit import stem
from weightcheck.properties.case import Case
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.properties.trial import Trial
from weightcheck.properties.units.arguments import OPTIONAL, STRIDES, USUAL, in_layout
from weightcheck.properties.units.checks import (
    expected,
    handed_back,
    has_signature,
    is_accurate,
    returned,
    unit,
    words,
)

FAR = 8  # the |mean|/std from which a one-pass variance is worth a mention
FEW = 4  # values in a channel, up to which their number says nothing


def likely_cause(trial: Trial, violation: Violation) -> str:
    sentences = []
    if violation.mismatch and trial.holds(has_signature):
        guess = _mistaken_for(trial, violation)
        if guess := guess or _from_numbers(trial, violation, violation.mismatch):
            sentences.append(guess)
        stages = [words(stage) for stage in handed_back(trial)]
        if violation.mismatch.name in stages:
            sentences.append("It is the first of the intermediates to be wrong.")
        elif stages and violation.mismatch.name == words("y"):
            sentences.append("The intermediates are right, so the fault comes after them.")
    if traits := list(_traits(trial)):
        sentences.append(f"The simplest failing case found has {' and '.join(traits)}.")
    return " ".join(sentences)


def _mistaken_for(trial: Trial, violation: Violation) -> str | None:
    """A wrong reading of the arguments under which the target's answer would be right.

    Many readings fit a witness of zeros and ones, so each must also fit on arbitrary values.
    """
    names = [k for k in unit(trial).results if words(k) == getattr(violation.mismatch, "name", "")]
    if not names or violation.call.glue != trial.call().glue:
        return None
    twin = trial.on(_arbitrary(trial.case))
    if not twin.holds(has_signature):
        return None

    def fits(asked: Trial, reading: Case) -> bool:
        observed = returned(asked, names[0], "value", False)[0].values
        valid = trial.operation.is_valid(reading, trial.setting)
        return valid and _admits(expected(trial.on(reading), names[0]), observed)

    if not fits(twin, twin.case):
        readings = zip(_misreadings(trial.case), _misreadings(twin.case), strict=True)
        for (mistake, reading), (_, twin_reading) in readings:
            if fits(trial, reading) and fits(twin, twin_reading):
                return f"This is the answer of code that {mistake}."
    return None


def _arbitrary(case: Case) -> Case:
    """Images so faint that eps matters, and a bias that keeps relu from hiding anything."""
    rng, arrays = np.random.default_rng(0), {}
    bias = -4 if "act" in case.parameters else 4  # where relu must not act, it should show
    sizes = {"x": 2**-8, "z": 2**-8, "mean": 2**-8, "var": 2**-16, "bias": bias}
    for name, array in case.arrays.items():
        size = sizes.get(stem(name), 1)
        arrays[name] = (rng.uniform(0.25, 1, array.shape) * size).astype(array.dtype)
    return replace(case, arrays=arrays)


def _admits(right: Expected, observed: Array | None) -> bool:
    if observed is None or observed.shape != right.value.shape or np.isinf(right.budget).any():
        return False
    return bool(right.admits(observed).all())


def _misreadings(case: Case) -> Iterator[tuple[str, Case]]:
    given, is_nhwc = case.parameters, case.parameters["layout"] == "NHWC"
    for name in sorted({"filter", "filter_z"} & case.arrays.keys()):
        filter, nhwc = case.arrays[name], in_layout(case, "NHWC").arrays[name]
        (count, k, _, depth), whose = nhwc.shape, "the shortcut's" if "_z" in name else "the"
        readings = [
            ("reshapes {} filter instead of transposing it", other)
            for other in (
                filter.reshape(count, depth, k, k).transpose(0, 2, 3, 1),
                filter.reshape(count, k, k, depth),
                filter.reshape(k, k, depth, count).transpose(3, 0, 1, 2),
            )
        ]
        readings.append(("flips {} filter, as a true convolution does", nhwc[:, ::-1, ::-1]))
        readings.append(("swaps the height and width of {} filter", nhwc.swapaxes(1, 2)))
        for mistake, other in readings:
            passed = other if is_nhwc else other.transpose(0, 3, 1, 2)
            yield mistake.format(whose), case.with_arrays(**{name: passed})
    if "z" in case.arrays and "filter_z" not in case.arrays:
        yield "ignores z", case.with_arrays(z=np.zeros_like(case.arrays["z"]))
    if "filter_z" in case.arrays:
        yield "uses stride for the shortcut", case.with_parameters(stride_z=given["stride"])
    yield "ignores training", case.with_parameters(training=not given["training"])
    for key, values in (("eps", (1e-5, 1e-3, 0.0)), ("momentum", (0.9, 0.1, 0.99))):
        for value in values:
            yield f"takes {key} to be {value:g}", case.with_parameters(**{key: value})
    for key in sorted(OPTIONAL.keys() & given):
        yield f"ignores {key}", replace(case, parameters={k: given[k] for k in given if k != key})


def _from_numbers(trial: Trial, violation: Violation, mismatch: Mismatch) -> str | None:
    format, rows = trial.setting.format, unit(trial).channels()
    observed, right = mismatch.observed[mismatch.index], mismatch.expected.value[mismatch.index]
    ratio = float((np.abs(rows.mean(1)) / np.maximum(rows.std(1), format.smallest_normal)).max())
    if not all(np.isfinite(x.values).all() for x in violation.call.inputs):
        return None
    if ratio > FAR and "mean" not in mismatch.name and _only_in_training(trial):
        return (
            f"A channel's |mean|/std is {ratio:.0f}. "
            "Is the variance taken in one pass, as E[x²] − E[x]²?"
        )
    greatest = max(float(np.abs(x.values).max()) for x in violation.call.operands)
    if np.isnan(observed) and greatest < format.largest ** (1 / 8):
        return "No input is large. Is something divided by zero, or is unwritten memory read?"
    if not np.isfinite(observed) or rows.shape[1] * np.square(rows).max() > format.largest:
        return f"An intermediate may overflow {format.name}."
    error = float(abs(observed / right - 1)) if right else np.inf
    precision = (format.accumulator if "running" in mismatch.name else format).precision
    for narrow in FORMATS.values() if rows.shape[1] <= FEW else ():
        if narrow.precision < precision and narrow.roundoff / 32 < error <= 4 * narrow.roundoff:
            tf32 = " or TF32" * (narrow.name == "float16" and "filter" in trial.case.arrays)
            return f"The error has the size of a rounding to {narrow.name}{tf32}."
    return None


def _only_in_training(trial: Trial) -> bool:
    inference = trial.on(trial.case.with_parameters(training=False))
    return bool(trial.case.parameters["training"]) and inference.holds(is_accurate)


def _traits(trial: Trial) -> Iterator[str]:
    """What the shrinker tried to remove and could not."""
    case, found = trial.case, unit(trial)
    for name, layout in case.layouts.items():
        yield f"{name} as a view ({layout})"
    if "z" in case.arrays:
        yield "a shortcut" if "_z" in found.branches else "an added z"
    for convolution in found.convolutions.values():
        if (k := convolution.filter[1]) > 1:
            yield f"a {k}×{k} filter"
        if (depth := convolution.image[3]) > 1:
            yield f"{depth} input channels"
    if (count := found.shape[3]) > 1:
        yield f"{count} channels"
    if (n := int(np.prod(found.shape[:3]))) > FEW:
        yield f"{n} values in a channel"
    for key, value in case.parameters.items():
        if value != (STRIDES | OPTIONAL | USUAL)[key]:
            yield f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
