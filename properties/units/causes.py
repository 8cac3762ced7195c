"""What a shrunk case of batch norm or the unit suggests about the fault behind it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weightcheck.impls.interface import Reply
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.oracle import Expected
from weightcheck.properties.case import QUANTITY, Case
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.properties.trial import Trial
from weightcheck.properties.units.arguments import OPTIONAL, STRIDES, USUAL, in_layout
from weightcheck.properties.units.checks import handed_back, has_signature, unit, words

FAR = 8  # the |mean|/std from which a one-pass variance is worth a mention


def likely_cause(trial: Trial, violation: Violation) -> str:
    sentences = []
    if violation.mismatch and trial.holds(has_signature):
        if guess := _mistaken_for(trial, violation) or _from_numbers(trial, violation.mismatch):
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
    """A wrong reading of the arguments under which the target's answer would be right."""
    if violation.call.glue != trial.call().glue or QUANTITY[violation.call.mode] != "value":
        return None
    reply = trial.answer()
    if not isinstance(reply, Reply) or trial.setting.in_place:
        return None
    observed = [result.values for result in reply.results[: 1 + len(unit(trial).statistics)]]

    def fits(case: Case) -> bool:
        return all(map(_admits, trial.on(case).expected(), observed))

    if not fits(trial.case):
        for mistake, case in _misreadings(trial.case):
            if trial.operation.is_valid(case, trial.setting) and fits(case):
                return f"This is the answer of code that {mistake}."
    return None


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


def _from_numbers(trial: Trial, mismatch: Mismatch) -> str | None:
    format, rows = trial.setting.format, unit(trial).channels()
    observed, right = mismatch.observed[mismatch.index], mismatch.expected.value[mismatch.index]
    ratio = float((np.abs(rows.mean(1)) / np.maximum(rows.std(1), format.smallest_normal)).max())
    if trial.case.parameters["training"] and ratio > FAR:
        return (
            f"A channel's |mean|/std is {ratio:.0f}. "
            "Is the variance taken in one pass, as E[x²] − E[x]²?"
        )
    if not np.isfinite(observed):
        return f"An intermediate overflows {format.name}, or something is divided by zero."
    error = float(abs(observed / right - 1)) if right else np.inf
    for narrow in FORMATS.values():
        if narrow.precision < format.precision and narrow.unit / 32 < error <= 4 * narrow.unit:
            tf32 = " or TF32" * (narrow.name == "float16")
            return f"The error has the size of a rounding to {narrow.name}{tf32}."
    return None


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
    if (n := int(np.prod(found.shape[:3]))) > 4:
        yield f"{n} values in a channel"
    for key, value in case.parameters.items():
        if value != (STRIDES | OPTIONAL | USUAL)[key]:
            yield f"{key}={value}"
