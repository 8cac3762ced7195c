"""The cause of a fault. One is named only if a model of it gives the target's own wrong values."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product, starmap
from math import floor, log2

import numpy as np

from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import BFLOAT16, FLOAT16, FORMATS, Array, Format
from weightcheck.properties import mistakes
from weightcheck.properties.case import QUANTITY, Case
from weightcheck.properties.checks.accuracy import (
    derivative_names,
    handed_back,
    has_signature,
    matches_oracle,
    returned,
)
from weightcheck.properties.experiments import relative_error
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.mistakes import Mistake
from weightcheck.properties.outcomes import NotJudged, Unsupported, Violation
from weightcheck.properties.trial import DURING, Trial
from weightcheck.properties.variations import Variations

FAR = 4  # the |mean|/std from which a variance may cancel
DECISIVE = 2  # budgets, by which the target must be off where a model is to prove itself
LIKE_TERMS = (2**16, 3 * 2**9)  # on which a narrow sum stalls; the second tells the formats apart
LANES = [2**k for k in range(8)]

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
        if words := Suspect(operation, trial, violation).mistake(misreadings):
            sentences.append(f"This is the answer of code that {words}.")
        stages = [operation.results[name].words for name in handed_back(trial)]
        if mismatch.name in stages:
            sentences.append("It is the first of the intermediates to be wrong.")
        elif stages and mismatch.name == "the result":
            sentences.append("The intermediates are right, so the fault comes after them.")
    return " ".join(sentences)


def _from_size(trial: Trial, violation: Violation) -> str | None:
    case, bits = trial.case, trial.setting.index_bits
    alone = trial.on(replace(case, sample={}))
    if not alone.holds(partial(matches_oracle, mode=violation.call.mode)):
        return None
    may_wrap = case.full_size * case.first.itemsize >= 2 ** (bits - 1)
    offsets = f" Here, offsets do not fit in {bits} bits." * may_wrap
    return f"The same slices are right in a small array.{offsets}"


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


@dataclass(frozen=True)
class Sighting:
    """What the target gave for the wrong quantity in one case, and what is right."""

    trial: Trial
    observed: Array
    right: Expected

    @property
    def is_wrong(self) -> bool:
        return not self.right.admits(self.observed).all()

    @property
    def is_decisive(self) -> bool:
        return (
            not replace(self.right, budget=DECISIVE * self.right.budget).admits(self.observed).all()
        )

    def is_explained_by(self, model: Array) -> bool:
        """It is wrong too, and fits to within the right values' budget, scaled to its own size."""
        right, is_judged = self.right, np.isfinite(self.right.budget)
        if model.shape != right.value.shape or right.admits(model).all():
            return False
        peaks = [
            np.abs(x).max(where=is_judged & np.isfinite(x), initial=0) for x in (model, right.value)
        ]
        budget = right.budget * max(peaks[0] / peaks[1] if peaks[1] else 1, 1)
        is_lost = ~np.isfinite(self.trial.setting.format.round(model)) & ~np.isfinite(self.observed)
        return bool((Expected(model, budget).admits(self.observed) | is_lost).all())


class Suspect:
    """Many models fit a small case of zeros and ones. So each must also fit one made to test it."""

    def __init__(self, operation: Builder, trial: Trial, violation: Violation) -> None:
        assert violation.mismatch
        self.operation, self.trial, self.case, self.call = (
            operation,
            trial,
            trial.case,
            violation.call,
        )
        self.format, self.vary = trial.setting.format, Variations(operation, trial.setting)
        self.damage = relative_error(violation.mismatch, self.case, trial.bench)
        self.mode, self.geometry = violation.call.mode, self.vary.geometry(self.case)
        results, quantity = operation.results_of(self.case), violation.mismatch.name
        words = [operation.results[name].words + DURING[self.mode] for name in results]
        gradients = derivative_names(operation, self.call) * (QUANTITY[self.mode] == "reverse")
        self.result = dict(zip(words, results, strict=True)).get(quantity)
        self.gradient = dict(zip(gradients, operation.inputs(self.case), strict=False)).get(
            quantity
        )

    def mistake(self, misreadings: Misreadings) -> str | None:
        if (
            not (self.result or self.gradient)
            or self.call.expression != self.trial.call(self.mode).expression
        ):
            return None
        if not (own := self.look(self.case)) or not own.is_wrong:
            return None
        tests: list[Callable[[Sighting], Iterator[str]]] = [partial(self._misread, misreadings)]
        if self.result and self.geometry.within and not self.operation.convolves:
            tests += [self._out_of_range, self._dropped_tail, self._narrow_sum]
        if self.result and self.vary.is_centred:
            tests.append(self._one_pass)
        if self.gradient:
            tests += [self._dropped_slices, self._narrow_gradient]
        return next((words for test in (*tests, self._narrow_step) for words in test(own)), None)

    def right(self, trial: Trial) -> Expected:
        if self.gradient:
            return trial.expected("reverse")[self.operation.inputs(trial.case).index(self.gradient)]
        return trial.expected()[self.operation.results_of(trial.case).index(str(self.result))]

    def look(self, case: Case) -> Sighting | None:
        trial = self.trial if case is self.case else self.trial.on(case)
        with suppress(Violation, NotJudged, Unsupported):
            if self.operation.is_valid(case, trial.setting) and trial.holds(has_signature):
                if self.gradient:
                    place = 1 + self.operation.inputs(case).index(self.gradient)
                    got = trial.reply(self.mode).results[place]
                else:
                    got, _ = returned(trial, str(self.result), self.mode)
                right = self.right(trial)
                if got.values is not None and got.values.shape == right.value.shape:
                    return Sighting(trial, got.values.astype(right.value.dtype), right)
        return None

    def decisive(self, case: Case) -> Sighting | None:
        return seen if (seen := self.look(case)) and seen.is_decisive else None

    def _fitting(self, models: Iterable[Mistake], *sightings: Sighting) -> Iterator[str]:
        def answer(model: Mistake, trial: Trial) -> Array:
            return model.answer(
                self.operation.question(trial.case, trial.setting), str(self.result)
            )

        for model in models:
            if all(seen.is_explained_by(answer(model, seen.trial)) for seen in sightings):
                yield model.words

    def _fits_as(self, seen: Sighting, reading: Case) -> bool:
        """Whether it is the right answer to another question."""
        if not self.operation.is_valid(reading, self.trial.setting):
            return False
        right = self.right(self.trial.on(reading))
        is_judged = right.value.shape == seen.observed.shape and np.isfinite(right.budget).all()
        return bool(is_judged and right.admits(seen.observed).all())

    def _is_wrong_as(self, seen: Sighting, reading: Case) -> bool:
        """A reading with the same answer fits only by its wider budget, and explains nothing."""
        return not seen.right.admits(self.right(self.trial.on(reading)).value).all()

    def _misread(self, misreadings: Misreadings, own: Sighting) -> Iterator[str]:
        def readings(case: Case) -> Iterator[tuple[str, Case]]:
            yield from misreadings(case)
            floats = {k: x for k, x in case.parameters.items() if isinstance(x, float)}
            for narrow in self._narrower():
                each = {k: float(narrow.round(x)) for k, x in floats.items()}
                for names in (*([name] for name in floats), list(floats)):
                    rounded = case.with_parameters(**{name: each[name] for name in names})
                    yield f"rounds {' and '.join(names)} to {narrow.name}", rounded

        if (twin := self.look(_arbitrary(self.case))) and twin.is_wrong:
            pairs = zip(readings(self.case), readings(twin.trial.case), strict=True)
            for (words, one), (_, other) in pairs:
                both = ((own, one), (twin, other))
                if all(starmap(self._fits_as, both)) and any(starmap(self._is_wrong_as, both)):
                    yield words

    def _narrower(self) -> list[Format]:
        """The widest first."""
        narrower = (x for x in FORMATS.values() if x.precision < self.format.precision)
        return sorted(narrower, key=lambda format: -format.precision)

    def _out_of_range(self, own: Sighting) -> Iterator[str]:
        """Steps may be wider than the result, so the widest format that fits takes the blame."""
        peak = np.abs(self.vary.rows(self.case)).max()
        if not peak or 2**-6 < peak < 2**4:
            return
        for format in dict.fromkeys((self.format.accumulator, self.format)):
            for words in self._fitting(mistakes.out_of_range(format), own):
                # Code that gives zero or NaN for another reason would do so near 1 as well.
                tame = self.vary.with_rows(
                    self.case, self.vary.rows(self.case) / 2 ** floor(log2(peak))
                )
                if not self.decisive(tame):
                    yield words

    def _dropped_tail(self, own: Sighting) -> Iterator[str]:
        count, n = self.vary.rows(self.case).shape
        ends = sorted(
            {0, n - 1, *(k - before for k in mistakes.kept_counts(n) for before in (0, 1))}
        )
        rows = np.zeros((count, n))
        # Each is larger than all before it, so that no two counts give like sums.
        rows[:, ends] = 200 * (-1.45) ** np.arange(1 - len(ends), 1)
        if twin := self.decisive(self.vary.with_rows(_arbitrary(self.case), rows)):
            yield from self._fitting(mistakes.dropped_tails(n, self.vary.is_centred), twin, own)

    def _dropped_slices(self, own: Sighting) -> Iterator[str]:
        """From the gradient of an array that they share, which is as if they had no cotangent."""
        count, setting = self.geometry.count, self.trial.setting
        if not self.geometry.view(str(self.gradient)).is_shared:
            return

        def with_cotangent(case: Case, factors: Array) -> Case:
            rows = self.operation.rows(case, setting, case.arrays["cotangent"])
            return self.operation.with_rows(
                case, setting, "cotangent", rows * factors[:, None].astype(rows.dtype)
            )

        places, counts = np.arange(count), mistakes.kept_counts(count)
        is_an_end = np.isin(places, counts) | np.isin(places + 1, [*counts, count])
        if twin := self.decisive(with_cotangent(_arbitrary(self.case), is_an_end)):
            for kept in counts:
                if all(
                    self._fits_as(x, with_cotangent(x.trial.case, places < kept))
                    for x in (twin, own)
                ):
                    yield f"leaves {mistakes.lost(count, kept, 'slices')} out of this gradient"

    def _accumulators(self, terms: int) -> list[Format]:
        """The half formats, as far as a sum of so many terms in them can lose what was lost."""
        halves = dict.fromkeys(
            x for x in (self.format, BFLOAT16, FLOAT16) if x is not x.accumulator
        )
        return [format for format in halves if self.damage <= 2 * terms * format.roundoff]

    def _lengthened(self, is_within: bool, n: int) -> Case | None:
        """The first slice, with n elements or in n copies."""
        case: Case | None = self.case
        lengths = self.vary.dimensions(self.case)
        alike = [x for x in lengths if (x[0] in self.geometry.within) == is_within]
        longest = max(alike, key=lengths.__getitem__, default=None)
        cut = [x for x in lengths if x in alike or x[0] not in self.geometry.within]
        for dimension, length in (*product(cut, [1]), (longest, n)):
            case = (
                next(self.vary.repeated(case, dimension, length), None)
                if case and dimension
                else None
            )
        return case

    def _narrow_sum(self, own: Sighting) -> Iterator[str]:
        """On like terms it stalls at a power of two, in whichever order it runs."""
        if not (formats := self._accumulators(self.geometry.length)):
            return
        is_centred, sightings = self.vary.is_centred, []
        for n in LIKE_TERMS[: 1 if self.format in formats else 2]:
            row = np.resize([1.1, -1.1] if is_centred else [1.1], (1, n))
            long = self._lengthened(True, n)
            if not (long and (seen := self.decisive(self.vary.with_rows(_arbitrary(long), row)))):
                return
            sightings.append(seen)
        for format, lanes in product(formats, LANES):
            yield from self._fitting(mistakes.narrow_sums(format, lanes, is_centred), *sightings)

    def _narrow_gradient(self, own: Sighting) -> Iterator[str]:
        """The same for a parameter's gradient, to which each slice or each element adds a term."""
        is_within = not self.geometry.view(str(self.gradient)).is_shared
        if self.gradient == self.operation.first or self.operation.convolves:
            return
        if not (formats := self._accumulators(self.case.first.size)):
            return
        n = LIKE_TERMS[0] // 2
        if not (long := self._lengthened(is_within, n)):
            return
        if seen := self.decisive(
            long.with_arrays(cotangent=np.ones_like(long.arrays["cotangent"]))
        ):
            terms = np.repeat(seen.right.value.reshape(-1, 1)[:4].astype(float) / n, n, 1)
            first = replace(
                seen,
                observed=seen.observed.ravel()[:4],
                right=seen.right.rearranged(lambda x: x.ravel()[:4]),
            )
            for format, lanes in product(formats, LANES):
                if first.is_decisive and first.is_explained_by(
                    mistakes.running_sum(terms, format, lanes)[:, 0]
                ):
                    yield f"accumulates this gradient in {format.name}"

    def _one_pass(self, own: Sighting) -> Iterator[str]:
        """So near a power of two, the squares lose all of the spread, however they are summed."""
        operation, setting = self.operation, self.trial.setting
        rows = operation.reduced_rows(self.case, setting)
        mean = rows.mean(1, keepdims=True)
        if not (np.abs(mean) > FAR * rows.std(1, keepdims=True)).any():
            return
        if not operation.convolves:
            centred = self.look(self.vary.with_rows(self.case, rows - mean))
            if not centred or centred.is_wrong:
                return

        def pair_around(level: float) -> Sighting | None:
            row = level + np.array([[0.5, -0.5]])
            if not operation.convolves and (short := self._lengthened(True, 2)):
                return self.look(self.vary.with_rows(_arbitrary(short), row))
            options = {k: x for k, x in self.case.parameters.items() if k in operation.switches}
            return self.look(operation.example(setting, row, **options))

        if not (near := pair_around(0)) or near.is_wrong:
            return
        for format in dict.fromkeys((self.format.accumulator, self.format, *self._narrower())):
            level = 2.0 ** (format.precision // 2 + 1)
            if self.format.round(level + 0.5) != level and (far := pair_around(level)):
                # Its own budget is too wide to tell models apart.
                far = replace(far, right=replace(far.right, budget=near.right.budget))
                yield from self._fitting([mistakes.one_pass(format)] * far.is_decisive, far)

    def _narrow_step(self, own: Sighting) -> Iterator[str]:
        if not (twin := self.decisive(_arbitrary(self.case))):
            return
        for narrow in reversed(self._narrower()):
            arrays = {k: narrow.round(x).astype(x.dtype) for k, x in twin.trial.case.arrays.items()}
            if self.damage > 2**4 * narrow.roundoff:
                continue
            for names in (*([name] for name in arrays), list(arrays)):
                if self._fits_as(
                    twin, twin.trial.case.with_arrays(**{k: arrays[k] for k in names})
                ):
                    yield f"rounds {names[0] if len(names) == 1 else 'its inputs'} to {narrow.name}"
            is_narrow = all((narrow.round(x.observed) == x.observed).all() for x in (own, twin))
            wider = twin.right.budget * (narrow.roundoff / self.format.roundoff)
            # What is left of a cancellation has few digits in any format.
            if (
                is_narrow
                and (wider < abs(twin.right.value)).all()
                and replace(twin.right, budget=wider).admits(twin.observed).all()
            ):
                yield f"keeps only the digits of {narrow.name}"


def _arbitrary(case: Case) -> Case:
    """Data so faint that an eps matters, and a bias on that side of a relu where most shows."""
    rng, arrays = np.random.default_rng(0), {}
    bias = 4 if case.parameters.get("act", True) else -4
    sizes = {"x": 2**-8, "z": 2**-8, "mean": 2**-8, "var": 2**-16, "bias": bias}
    for name, array in case.arrays.items():
        size = sizes.get(name.removesuffix("_z"), 1) if "eps" in case.parameters else 4
        arrays[name] = (rng.uniform(0.25, 1, array.shape) * size).astype(array.dtype)
    return replace(case, arrays=arrays)
