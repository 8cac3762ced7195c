"""What a shrunk case suggests about the fault behind it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import inf, log2

import numpy as np

from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.primitives.moments import VARIANCE
from weightcheck.properties.case import Case
from weightcheck.properties.checks.accuracy import (
    handed_back,
    has_signature,
    is_accurate,
    matches_oracle,
    returned,
)
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.further import primitives
from weightcheck.properties.outcomes import Mismatch, Violation
from weightcheck.properties.spec.arguments import FORMS
from weightcheck.properties.trial import Trial

FAR = 8  # the |mean|/std from which a one-pass variance is worth a mention
FEW = 4  # values in a slice, up to which their number says nothing

# A mistake in words, and the case whose right answer that mistake would give.
Misreadings = Callable[[Case], Iterable[tuple[str, Case]]]


def likely_cause(
    operation: Builder, trial: Trial, violation: Violation, misreadings: Misreadings
) -> str:
    if trial.case.sample and (cause := _from_size(trial, violation)):
        return cause
    sentences, mismatch = [], violation.mismatch
    finite = all(np.isfinite(x.values).all() for x in violation.call.inputs)
    if mismatch and finite and trial.holds(has_signature):
        guess = _mistaken_for(operation, trial, violation, misreadings)
        sentences.append(guess or _from_numbers(operation, trial, violation, mismatch))
        stages = [operation.results[name].words for name in handed_back(trial)]
        if mismatch.name in stages:
            sentences.append("It is the first of the intermediates to be wrong.")
        elif stages and mismatch.name == "the result":
            sentences.append("The intermediates are right, so the fault comes after them.")
    if traits := list(_traits(operation, trial)):
        sentences.append(f"The simplest failing case found has {' and '.join(traits)}.")
    return " ".join(filter(None, sentences))


def _from_size(trial: Trial, violation: Violation) -> str | None:
    case, bits = trial.case, trial.setting.index_bits
    alone = trial.on(replace(case, sample={}))
    if not alone.holds(partial(matches_oracle, mode=violation.call.mode)):
        return None
    may_wrap = case.full_size * case.first.itemsize >= 2 ** (bits - 1)
    question = f" Does an offset wrap in {bits} bits?" * may_wrap
    return f"The same slices are right in a small array.{question}"


def misread_options(operation: Builder, case: Case) -> Iterator[tuple[str, Case]]:
    for name, option in operation.options.items():
        if option.hidden or option.derived or name in operation.pattern.axes:
            continue
        if isinstance(option.usual, float):
            for value in dict.fromkeys([*option.choices, 0.0]):
                yield f"takes {name} to be {value:g}", case.with_parameters(**{name: value})
        elif isinstance(option.usual, bool):
            yield f"ignores {name}", case.with_parameters(**{name: not case.parameters[name]})
        else:
            yield f"ignores {name}", case.with_parameters(**{name: option.usual})


def _mistaken_for(
    operation: Builder, trial: Trial, violation: Violation, misreadings: Misreadings
) -> str | None:
    """A wrong reading of the arguments under which the target's answer would be right.

    Many readings fit a witness of zeros and ones, so each must also fit on arbitrary values.
    """
    assert violation.mismatch
    names = operation.results_of(trial.case)
    words = [operation.results[name].words for name in names]
    if violation.mismatch.name not in words or violation.call.expression != trial.call().expression:
        return None
    place, twin = words.index(violation.mismatch.name), trial.on(_arbitrary(trial.case))

    def fits(asked: Trial, reading: Case) -> bool:
        if not operation.is_valid(reading, trial.setting):
            return False
        observed, right = (
            returned(asked, names[place])[0].values,
            trial.on(reading).expected()[place],
        )
        if observed is None or observed.shape != right.value.shape or np.isinf(right.budget).any():
            return False
        return bool(right.admits(observed).all())

    if twin.holds(has_signature) and not fits(twin, twin.case):
        for (mistake, one), (_, other) in zip(
            *map(misreadings, (trial.case, twin.case)), strict=True
        ):
            if fits(trial, one) and fits(twin, other):
                return f"This is the answer of code that {mistake}."
    return None


def _arbitrary(case: Case) -> Case:
    """Data so faint that an eps matters, and a bias on that side of a relu where most shows."""
    rng, arrays = np.random.default_rng(0), {}
    bias = 4 if case.parameters.get("act", True) else -4
    sizes = {"x": 2**-8, "z": 2**-8, "mean": 2**-8, "var": 2**-16, "bias": bias}
    for name, array in case.arrays.items():
        size = sizes.get(name.removesuffix("_z"), 1) if "eps" in case.parameters else 4
        arrays[name] = (rng.uniform(0.25, 1, array.shape) * size).astype(array.dtype)
    return replace(case, arrays=arrays)


def _from_numbers(
    operation: Builder, trial: Trial, violation: Violation, mismatch: Mismatch
) -> str | None:
    case, format = trial.case, trial.setting.format
    observed, right = mismatch.observed[mismatch.index], mismatch.expected.value[mismatch.index]
    error = float(abs(observed / right - 1)) if right else inf
    rows: Array = operation.reduced_rows(case, trial.setting)
    if VARIANCE in primitives(operation) and "mean" not in mismatch.name:
        ratio = (np.abs(rows.mean(1)) / np.where(np.ptp(rows, axis=1) > 0, rows.std(1), inf)).max()
        if ratio > FAR and rows.shape[1] > 1 and _needs_the_batch(trial):
            return (
                f"A slice's |mean|/std is {ratio:.0f}. "
                "Is the variance taken in one pass, as E[x²] − E[x]²?"
            )
    p, peak = case.parameters.get("p", 2), float(np.abs(rows).max())
    if peak and p != inf and operation.geometry(case, trial.setting.convention).within:
        # Steps may be wider than the result, so the widest format that is left takes the blame.
        top, bottom = p * log2(peak) + log2(rows.shape[1]) + 2, p * log2(peak)
        steps = (FORMATS["float64"], format.accumulator, format)
        if not error < 0.5 and (over := [f.name for f in steps if top > f.max_exponent]):
            return f"An intermediate may overflow {over[0]}, as the sum of |x|^{p:g} would."
        under = [f.name for f in steps if bottom < f.min_exponent]
        if under and not error < format.roundoff:
            return f"An intermediate may leave the range of {under[0]}, as |x|^{p:g} would."
    if not np.isfinite(observed):
        greatest = max(float(np.abs(x.values).max()) for x in violation.call.operands)
        if np.isnan(observed) and greatest < format.largest ** (1 / 8):
            return "No input is large. Is something divided by zero, or is unwritten memory read?"
        return "An intermediate overflows, or something is divided by zero."
    precision = (format.accumulator if "running" in mismatch.name else format).precision
    for narrow in FORMATS.values() if rows.shape[1] <= FEW else ():
        if narrow.precision < precision and narrow.roundoff / 32 < error <= 4 * narrow.roundoff:
            tf32 = " or TF32" * (narrow.name == "float16" and operation.convolves)
            return (
                f"The error has the size of a rounding to {narrow.name}{tf32}: is a step narrowed?"
            )
    return None


def _needs_the_batch(trial: Trial) -> bool:
    """Whether the fault goes once running statistics are used, if there are any."""
    if "training" not in trial.case.parameters:
        return True
    inference = trial.on(trial.case.with_parameters(training=False))
    return bool(trial.case.parameters["training"]) and inference.holds(is_accurate)


def _traits(operation: Builder, trial: Trial) -> Iterator[str]:
    """What the shrinker tried to remove and could not."""
    case, setting = trial.case, trial.setting
    geometry = operation.striped(operation.geometry(case, setting.convention))
    for name, layout in case.layouts.items():
        yield f"{name} as a view ({layout})"
    for name in operation.positional:
        first = operation.groups.get(name, [name])[0]
        if first in case.arrays and operation.tensors[first].extra:
            yield f"a {name}"
        elif (
            first in operation.tensors
            and operation.tensors[first].optional
            and first not in case.arrays
        ):
            yield f"{name}=None"
    if len(operation.output_dtypes(case)) > 1:
        yield FORMS["mixed_dtypes"]
    for axis, words in operation.axis_words.items():
        if (length := geometry.sizes.get(axis, (1,))[0]) > 1:
            yield words.format(length)
    if geometry.length > FEW:
        yield (
            f"slices of {geometry.length} elements"
            if geometry.slices
            else f"{geometry.length} elements"
        )
    elif geometry.length == 1 < operation.tensors[operation.first].values.shortest:
        yield FORMS["single_values"]
    if geometry.count > 1:
        yield f"{geometry.count} slices"
    if case.first.ndim > max(2, min(operation.ranks(setting))):
        yield f"rank {case.first.ndim}"
    for name, value in operation.passed(case, setting).parameters.items():
        option = operation.options[name]
        is_odd = value is None or value < 0 if name == "dim" else not option.derived or value == 0
        is_shortest = name in geometry.sizes and name != "dim" and value == 1
        if value != option.usual and is_odd and not is_shortest:
            yield f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
    if operation.sets_norm:
        if not operation.reduced_rows(case, setting).any(1).all():
            yield "a zero slice"
        yield from (f"a negative {k}" for k in operation.inputs(case) if (case.arrays[k] < 0).any())
