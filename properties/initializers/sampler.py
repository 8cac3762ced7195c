"""The declaration of a random initializer, but for its law and its parameters."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, cycle, islice
from math import prod
from typing import Any

from hypothesis import strategies as st

from weightcheck.oracles.formats import FLOAT32
from weightcheck.oracles.initializers import law_of
from weightcheck.oracles.laws import Law, Normal
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import claims
from weightcheck.properties.checks.basic import refuses
from weightcheck.properties.initializers import causes, dependence, distribution
from weightcheck.properties.initializers.drawing import basics, courtesies
from weightcheck.properties.initializers.histogram import histogram
from weightcheck.properties.initializers.operation import (
    LAYOUTS,
    MAX_DRAWS,
    Initializer,
    Shape,
    blank,
    seeded,
)
from weightcheck.properties.initializers.outliers import has_no_outliers
from weightcheck.properties.initializers.undefined import nan_kept
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Bench, Check, Pass, Property
from weightcheck.properties.outcomes import NotJudged, Unsupported, Violation
from weightcheck.properties.strategies import examples, shapes
from weightcheck.properties.trial import Trial

Keywords = Mapping[str, Any]

MEDIUM: tuple[Shape, ...] = ((96, 41), (24, 13, 3, 5), (11, 67, 7))  # for trying each parameter
LARGE: Shape = (1021, 1027)  # odd, and just within the working range
PROBE: Shape = (13, 47, 7, 11, 13)  # its fans differ by no ratio that a gain could mimic
SEARCHED: Shape = (255, 257)  # it fits in a cache, where a value costs least
# With the sweep's large case. Then one outlier in 10⁷ escapes one audit in a million.
SEARCH_VALUES = 2**27 + 2**23
FAR_TAIL = 1e-4  # of a normal law; the working range's intervals hold more
BEYOND_SECONDS = 15.0
NAN_SECONDS = 5.0  # for six values, where nothing has to be compiled

of_the_law = partial(Property, conventional=True)  # a convention may change the law


def octaves(low: int, high: int) -> st.SearchStrategy[float]:
    """Short decimals from 2^low to 2^high."""
    steps = st.integers(0, 100).map(lambda step: low + (high - low) * step / 100)
    return steps.map(lambda k: min(max(significant(2.0**k, 3), 2.0**low), 2.0**high))


class Sampler(Initializer):
    usual: Keywords  # what every library can express
    strategy: st.SearchStrategy[Keywords]
    large_values = 2**24  # enough to see a scale that is 0.3% off
    searched: Keywords = {}  # where rare outliers would show, if not with the usual parameters
    independent = True  # the values of one draw

    @abstractmethod
    def variants(self) -> Iterable[Keywords]:
        """Parameters from the ends of the working range, and those that are treated apart."""

    def on_every_shape(self) -> Iterable[Keywords]:
        return [self.usual]

    def beyond(self) -> Iterable[tuple[Shape, Keywords]]:
        """Outside the working range."""
        return ()

    def passed(self, keywords: Keywords, setting: Setting) -> Keywords:
        return keywords

    def affordable(self, case: Case, setting: Setting) -> Case:
        """With fewer values, where correct code may be slow."""
        return case

    def own_errors(self) -> Iterable[Property]:
        """With cases of their own. They are tried once the law has held on the usual ones."""
        return ()

    def own_warnings(self) -> Iterable[Property]:
        return ()

    def law(self, case: Case, setting: Setting) -> Law:
        return law_of(self.name, case.first.shape, setting.convention, **self.given(case))

    def case(
        self, setting: Setting, shape: Shape, keywords: Keywords | None = None, **how: Any
    ) -> Case:
        shape, wanted = self.fitted(shape, setting), {**self.usual, **(keywords or {})}
        case = blank(setting, shape, passed := self.inside(wanted, shape, setting), **how)
        if passed != self.passed(wanted, setting) and not self.is_likely(case, setting):
            case = case.with_parameters(**self.inside(self.usual, shape, setting))
        return self.affordable(case, setting)

    def inside(self, keywords: Keywords, shape: Shape, setting: Setting) -> Keywords:
        """As passed, and in the domain. Numbers are fitted first, as bounds may follow them."""
        turn, fit = sum(shape) + len(repr(keywords)), setting.domain.fit
        numbers = {k: fit(k, x, turn) for k, x in keywords.items() if not isinstance(x, str)}
        passed = self.passed({**keywords, **numbers}, setting)
        return {key: fit(key, value, turn) for key, value in passed.items()}

    def is_likely(self, case: Case, setting: Setting) -> bool:
        """Whether declared parameters go with the others, and leave no law in a far tail."""
        if not self.is_valid(case, setting):
            return False
        return not isinstance(law := self.law(case, setting), Normal) or law.kept > FAR_TAIL

    def domain_keys(self, setting: Setting) -> Mapping[str, Sequence[Any]]:
        each = [self.passed({**self.usual, **x}, setting) for x in ({}, *self.variants())]
        values = {key: list(dict.fromkeys(x[key] for x in each)) for key in self.keywords}
        return {**super().domain_keys(setting), **values}

    def domain_value(self, key: str, value: Any) -> Any:
        return type(self.usual[key])(value)

    def unseeded(self, setting: Setting) -> Iterator[Case]:
        case, full = partial(self.case, setting), setting.profile.full_sweep
        compiles = setting.framework.compiles
        for shape, layout in self.shapes(few=compiles):
            for keywords in self.on_every_shape():
                yield case(
                    shape,
                    keywords,
                    values=2**16,
                    layout=layout,
                    most_draws=512 if full and not compiles else 128,
                )
        for keywords, shape in zip(self.variants(), cycle(MEDIUM[1:2] if compiles else MEDIUM)):
            yield case(shape, keywords, values=2**18 if full else 2**15)
        yield case(LARGE, values=self.large_values + 2**20 if full else 2**22)
        strategy = st.tuples(shapes(self.min_rank, 2**12), self.strategy, st.sampled_from(LAYOUTS))
        count = setting.profile.draws // (16 if compiles else 4)
        for shape, keywords, layout in islice(examples(strategy, setting.seed), count):
            yield case(shape, keywords, values=2**16, layout=layout, most_draws=128)

    def search(self, case: Case, setting: Setting) -> Case | None:
        """The further draws that follow the large case, to look for rare outliers."""
        thorough = setting.profile.full_sweep and setting.format is FLOAT32
        if not thorough or case.first.shape != self.fitted(LARGE, setting):
            return None
        keywords = self.inside({**self.usual, **self.searched}, SEARCHED, setting)
        values = SEARCH_VALUES - self.telling_values()
        further = blank(setting, self.fitted(SEARCHED, setting), keywords, values, None, MAX_DRAWS)
        return further.with_parameters(seed=case.parameters["seed"] + case.parameters["draws"])

    def telling_values(self) -> int:
        """Those of the sweep's large case among which an outlier would show."""
        return self.large_values

    def is_valid(self, case: Case, setting: Setting) -> bool:
        try:
            return super().is_valid(case, setting) and self.law(case, setting).moments[1] > 0
        except (KeyError, ValueError):  # the oracle knows no such mode or nonlinearity
            return False

    def checks(self) -> list[Property]:
        return [
            Property(
                "seed", "a seed reproduces its values, and another does not", dependence.obeys_seed
            ),
            Property("written", "every position is drawn", distribution.is_written),
            of_the_law(
                "support",
                "no value is outside the law's support",
                distribution.stays_in_support,
                decisive=True,
            ),
            of_the_law("mean", "the mean is the law's", distribution.has_mean),
            of_the_law("scale", "the spread is the law's", distribution.has_scale, decisive=True),
            of_the_law(
                "shape",
                "so is the shape, with tails to 5σ",
                distribution.has_shape,
                decisive=True,
            ),
            of_the_law("positions", "so they are at each position and index", distribution.is_even),
            of_the_law(
                "resolution",
                "values repeat no more than 20 random bits allow",
                dependence.has_resolution,
                applies=_is_wide,  # half precision has too few numbers to tell
            ),
            of_the_law(
                "independence", "values do not depend on each other", dependence.is_independent
            ),
        ]

    def on_views(self) -> list[Check]:
        return [distribution.is_written, distribution.stays_in_support, distribution.has_scale]

    @cached_property
    def properties(self) -> Sequence[Property]:
        checks = self.checks()
        names = tuple(prop.name for prop in checks)
        # One wrong law fails many of these, so the first to fail stands for the others.
        errors = [
            replace(prop, follows=tuple(n for n in names if n != prop.name), corollary=True)
            for prop in checks
        ]
        runs, signature, views = basics(*self.on_views())
        # A rare outlier is a fault of its own, and hides no other.
        meaning = "no value is one that the law would never give"
        outliers = Property("outliers", meaning, has_no_outliers, follows=names)
        errors += [outliers] * self.independent
        errors += [replace(prop, needs=("runs", "signature", *names)) for prop in self.own_errors()]
        warnings = [*claims.properties(self), *self._warnings(names), *courtesies(self.case)]
        # Last, since an audit ends at its second hang, and NaN may bring one.
        if numbers := [k for k in self.keywords if isinstance(self.usual[k], float)]:
            warnings.append(nan_kept(self._tiny, numbers))
        return [runs, signature, *errors, views, *warnings]

    def _warnings(self, errors: tuple[str, ...]) -> Iterator[Property]:
        warning = partial(Property, severity="warning", needs=("runs", "signature", *errors))
        yield from (replace(prop, needs=prop.needs or errors) for prop in self.own_warnings())
        if self.independent:
            yield Property(
                "coarse",
                "a half-precision sampler uses the numbers that its dtype holds",
                dependence.uses_the_format,
                "warning",
                applies=lambda setting: not _is_wide(setting),
                cases=lambda setting: seeded([self.typical(setting, 2**20)], setting),
                needs=("runs", "signature", "written"),
                shrinks=False,
            )
        if self.min_rank > 1:
            yield refuses("invalid_rank", "a shape of rank 1", lambda s: [self.case(s, (5,))])
        if list(self.beyond()):
            meaning = "the law also holds beyond the working range"
            yield warning(
                "extreme_parameters", meaning, distribution.follows_law, cases=self._beyond
            )

    def refusal(self, name: str, what: str, **invalid: Any) -> Property:
        invalid["seconds"] = BEYOND_SECONDS  # rejection sampling may never end
        return refuses(name, what, lambda s: [self.case(s, (2, 3)).with_parameters(**invalid)])

    def _tiny(self, setting: Setting) -> Case:
        """With a short timeout, since rejection sampling may never accept a NaN."""
        compiles = setting.framework.compiles or setting.compiled or setting.on_gpu
        seconds = BEYOND_SECONDS if compiles else NAN_SECONDS
        return self.case(setting, (2, 3)).with_parameters(seconds=seconds)

    def _beyond(self, setting: Setting) -> Iterator[Case]:
        cases = (self.case(setting, *entry, values=2**16) for entry in self.beyond())
        return seeded((case.with_parameters(seconds=BEYOND_SECONDS) for case in cases), setting)

    def passes(self, setting: Setting) -> Sequence[Pass]:
        def smaller(case: Case, _: Violation) -> Iterator[Case]:
            """With more draws, as far as that keeps the number of values."""
            shape = case.first.shape
            values = case.first.size * case.parameters["draws"]
            capped = (tuple(min(side, most) for side in shape) for most in (2, 3, 8, 17, 65, 257))
            for other in chain([(1,), (2,), (1, 2), (2, 3), (1, 2, 2), (2, 3, 2), (8, 9)], capped):
                if prod(other) < case.first.size:
                    most = MAX_DRAWS if prod(other) > 2**10 else MAX_DRAWS // 4
                    fresh = self.affordable(
                        blank(setting, other, case.parameters, values, None, most), setting
                    )
                    yield replace(fresh, layouts=case.layouts).with_parameters(
                        seed=case.parameters["seed"]
                    )

        def plainer(case: Case, _: Violation) -> Iterator[Case]:
            yield case.with_parameters(**self.passed(self.usual, setting))

        return [smaller, plainer]

    def harsher(self, case: Case, setting: Setting) -> Iterator[Case]:
        """The other laws of the sweep. A gross fault shows in few draws."""
        draws = max(case.parameters["draws"], 2**10 // case.first.size)
        for other in self.cases(setting):
            yield replace(case, parameters={**other.parameters, "draws": draws})

    def unit_of(self, quantity: str, case: Case, setting: Setting) -> float:
        """A mean, a spread or a value is measured in standard deviations. The rest has no unit."""
        has_unit = quantity.startswith(("the mean", "the spread", "the largest", "the smallest"))
        return self.law(case, setting).moments[1] if has_unit else 1.0

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        if (
            violation.kind not in ("unlikely", "steady")
            or violation.call.inputs[0].layout != "contiguous"
        ):
            return ""
        # The witness is too small to tell much, and its fans may be in the ratio of a gain.
        probe = blank(bench.setting, PROBE[: max(case.first.ndim, 2)], case.parameters, 2**22)
        trials = (Trial(bench, each) for each in (self.affordable(probe, bench.setting), case))
        return next(
            filter(None, (causes.explain(t, self.law(t.case, t.setting)) for t in trials)), ""
        )

    def typical(self, setting: Setting, values: int) -> Case:
        """The case that stands for all, as in the histogram that a report draws."""
        return self.case(setting, MEDIUM[1], values=values)

    def measure(self, bench: Bench) -> dict[str, Any]:
        if bench.setting.charts:
            (case,) = seeded([self.typical(bench.setting, 2**17)], bench.setting)
            with suppress(Violation, NotJudged, Unsupported):
                law = self.law(case, bench.setting)
                return {"charts": {"histogram": histogram(Trial(bench, case), law)}}
        return {}


def _is_wide(setting: Setting) -> bool:
    return setting.format is setting.format.accumulator
