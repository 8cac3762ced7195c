"""The declaration of the orthogonal initializer. Its draws are independent; its entries are not."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from hypothesis import strategies as st

from weightcheck.oracles.bands import STEPS
from weightcheck.oracles.formats import Array
from weightcheck.oracles.initializers import matrix_shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers import distribution
from weightcheck.properties.initializers.operation import LAYOUTS
from weightcheck.properties.initializers.sample import Sample, sample_of
from weightcheck.properties.initializers.sampler import Keywords, Sampler, octaves, of_the_law
from weightcheck.properties.operation import Bench, Check, Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.strategies import examples, shapes
from weightcheck.properties.trial import Trial


class Orthogonal(Sampler):
    name, keywords, keys = "orthogonal", ("gain",), ("matrix_rows",)
    meaning = "gain times a Haar matrix with shape[0] rows"
    min_rank = 2
    independent = False
    usual: Keywords = {"gain": 1.0}
    strategy = st.fixed_dictionaries({"gain": octaves(-2, 2)})

    def variants(self) -> Iterable[Keywords]:
        return ({"gain": gain} for gain in (0.25, 4.0, 1.414))

    def unseeded(self, setting: Setting) -> Iterator[Case]:
        full = setting.profile.full_sweep
        case = partial(self.case, setting, values=2**18, most_draws=1024 if full else 256)
        yield from (
            case(shape, layout=layout) for shape, layout in self.shapes(setting.framework.compiles)
        )
        yield from (
            case(shape, most_draws=4096 if full else 512) for shape in ((2, 2), (3, 3), (2, 3))
        )
        yield from (case((6, 4), keywords) for keywords in self.variants())
        if full:
            yield from (case(shape) for shape in ((129, 255), (255, 129), (512, 512), (2**14, 3)))
        strategy = st.tuples(shapes(2, 2**10), self.strategy, st.sampled_from(LAYOUTS))
        for shape, keywords, layout in islice(
            examples(strategy, setting.seed),
            setting.profile.draws // (16 if setting.framework.compiles else 8),
        ):
            if max(matrix_shape(shape, setting.convention)) > 1:
                yield case(shape, keywords, layout=layout, most_draws=128)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        return case.first.size > 1 and super().is_valid(case, setting)

    def checks(self) -> list[Property]:
        common = {prop.name: prop for prop in super().checks()}
        return [
            common["seed"],
            common["written"],
            of_the_law(
                "orthogonality",
                "rows or columns are orthogonal, with length gain",
                is_orthogonal,
                decisive=True,
            ),
            common["positions"],
            replace(common["shape"], meaning="each entry has the law of a Haar matrix's"),
            of_the_law(
                "determinant", "reflections are as likely as rotations", has_both_determinants
            ),
        ]

    def on_views(self) -> list[Check]:
        return [distribution.is_written, is_orthogonal]

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        """Householder's Q always begins with a negative entry, and a Haar matrix half the time."""
        if not violation.message.startswith("the mean at"):
            return ""
        trial = Trial(bench, case.with_parameters(draws=64))
        with suppress(NotJudged, Violation):
            q, _ = _matrices(trial, sample_of(trial))
            if len(q) >= 32 and (q[:, 0, 0] < 0).all():
                return "Its first entry is always negative, as if R's signs were not folded into Q."
        return ""


def _matrices(trial: Trial, sample: Sample) -> tuple[Array, str]:
    """Each draw with its shorter side first and its gain taken off, and the same as source."""
    rows, columns = matrix_shape(sample.shape, trial.setting.convention)
    gain, axes = trial.case.parameters["gain"], (0, 1, 2) if rows <= columns else (0, 2, 1)
    q = sample.head.astype(float).reshape(-1, rows, columns).transpose(axes) / gain
    return q, f"(x[:{len(q)}].reshape(-1, {rows}, {columns}).transpose{axes} / {gain!r})"


def is_orthogonal(trial: Trial, views: bool = False) -> Judged:
    sample, format = sample_of(trial, views), trial.setting.format
    q, source = _matrices(trial, sample)
    _, short, long = q.shape
    # Each entry is rounded a few times, or flushed. Householder QR loses u for each term of a
    # dot product, and again for each of its reflections.
    entry = (
        STEPS / 2 * format.roundoff
        + np.sqrt(long) * format.smallest_normal / trial.case.parameters["gain"]
    )
    budget = float(2 * entry + entry**2 + STEPS * (long + short) * format.accumulator.roundoff)
    judged = sample.between(
        "the largest entry of QQᵀ/gain² − I",
        float(np.abs(q @ q.transpose(0, 2, 1) - np.eye(short)).max()),
        0.0,
        (0, budget),
        f"abs((q := {source}) @ q.transpose(0, 2, 1) - np.eye({short})).max()",
    )
    return replace(judged, informative=budget < 1, scale_error=budget / 2)


def has_both_determinants(trial: Trial) -> Judged:
    sample = sample_of(trial)
    q, source = _matrices(trial, sample)
    short = q.shape[1]
    if not trial.holds(is_orthogonal):
        raise NotJudged
    # Of a wide matrix, the leading square: flipping a row flips its sign too, and keeps the law.
    # Rounding may hide that sign only where the determinant is tiny, which is as rare on each side.
    signs = np.linalg.slogdet(q[:, :, :short])[0]
    decided = int(np.count_nonzero(signs))
    low, high = (edge / max(decided, 1) for edge in sample.bands.count(max(decided, 1), 0.5, 0.5))
    judged = sample.between(
        "the share of positive determinants",
        float(np.mean(signs[signs != 0] > 0)) if decided else 0.5,
        0.5,
        (low, high),
        f"np.mean((d := np.linalg.slogdet({source}[:, :, :{short}])[0])[d != 0] > 0)",
    )
    return replace(judged, informative=bool(high < 1))
