"""The declarations of the initializers whose values are independent."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

from hypothesis import strategies as st

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.initializers import KAIMING_MODES, MODES, NONLINEARITIES
from weightcheck.oracles.laws import Normal
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers import distribution, spellings
from weightcheck.properties.initializers.operation import Shape, seeded
from weightcheck.properties.initializers.sampler import LARGE, MEDIUM, Keywords, Sampler, octaves
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Bench, Pass, Property
from weightcheck.properties.outcomes import Violation

SMALLEST, LARGEST = 2.0**-10, 16.0  # of std and half-widths in the working range
SCALES = octaves(-10, 4)
OFFSETS = st.sampled_from([0, 0, 0.5, -1, 3, -8])  # in units of the scale
TAILED = 2**26  # values, enough to miss the tail of a normal law from 4.9σ on
WIDE = 2**25  # values of a normal law that is truncated at 10σ

FAR_TAILS = Property(
    "far_tails",
    "the tails past 5σ are not too heavy",
    partial(distribution.has_shape, far=True),
    "warning",
    follows=("mean", "scale", "shape", "outliers"),
    corollary=True,
    shrinks=False,
)


class UniformOp(Sampler):
    name, meaning, keywords = "uniform", "U(a, b)", ("a", "b")
    usual: Keywords = {"a": 0.0, "b": 1.0}
    strategy = st.builds(
        lambda half, k: {"a": (k - 1) * half, "b": (k + 1) * half}, SCALES, OFFSETS
    )

    def variants(self) -> Iterable[Keywords]:
        ends = [(-1.0, 1.0), (-SMALLEST, SMALLEST), (-LARGEST, LARGEST), (0.0, 0.01), (0.0, 30.0)]
        ends += [(-0.3, 0.7), (2.0, 5.0), (-7.0, -0.1), (-1.0, 0.0)]
        return ({"a": a, "b": b} for a, b in ends)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        return case.parameters["a"] < case.parameters["b"] and super().is_valid(case, setting)

    def own_warnings(self) -> Iterable[Property]:
        def cases(setting: Setting) -> Iterator[Case]:
            intervals = ({"a": 0.0, "b": 1.0}, {"a": 64.0, "b": 65.0})
            return seeded(
                (self.case(setting, (2**16,), ends, values=2**22) for ends in intervals), setting
            )

        check = distribution.spares_upper_bound
        yield Property(
            "upper_bound", "b itself is not drawn", check, "warning", cases=cases, shrinks=False
        )
        yield self.refusal("invalid_bounds", "an a above b", a=1.0, b=0.0)


class NormalOp(Sampler):
    name, meaning, keywords = "normal", "N(mean, std²)", ("mean", "std")
    usual: Keywords = {"mean": 0.0, "std": 1.0}
    strategy = st.builds(lambda std, k: {"mean": k * std, "std": std}, SCALES, OFFSETS)
    large_values = TAILED

    def variants(self) -> Iterable[Keywords]:
        pairs = [(0.0, 0.02), (0.0, SMALLEST), (0.0, LARGEST), (3.0, 0.5), (-0.1, 0.03), (1.0, 7.0)]
        return ({"mean": mean, "std": std} for mean, std in pairs)

    def own_warnings(self) -> Iterable[Property]:
        return [FAR_TAILS, self.refusal("invalid_std", "a negative std", std=-1.0)]


class TruncNormalOp(Sampler):
    """Here a and b are in σ from the mean, until they are passed."""

    name, keywords, keys = "trunc_normal", ("mean", "std", "a", "b"), ("bounds",)
    meaning = "N(mean, std²) restricted to [a, b]"
    usual: Keywords = {"mean": 0.0, "std": 1.0, "a": -2.0, "b": 2.0}
    searched: Keywords = {"std": 0.02, "a": -100.0, "b": 100.0}  # the bounds are left at ±2
    strategy = st.builds(
        lambda std, k, start, width, side: (
            {"mean": k * std, "std": std}
            | dict(zip("ab", sorted([side * start, side * (start + width)]), strict=True))
        ),
        octaves(-8, 2),
        OFFSETS,
        st.integers(-12, 12).map(lambda quarters: quarters / 4),
        octaves(-1, 3),
        st.sampled_from([1, -1]),
    )

    def passed(self, keywords: Keywords, setting: Setting) -> Keywords:
        if setting.convention.bounds == "sigmas":
            return keywords
        mean, std = keywords["mean"], keywords["std"]
        return {**keywords} | {k: significant(mean + keywords[k] * std, 12) for k in "ab"}

    def variants(self) -> Iterable[Keywords]:
        for mean, std, a, b in (
            (0.0, 0.02, -2.0, 2.0),
            (0.0, SMALLEST, -2.0, 2.0),
            (5.0, 8.0, -2.0, 2.0),
            (0.0, 0.02, -100.0, 100.0),  # as when the bounds are left at ±2
            (0.0, 1.0, 0.0, 3.0),
            (-1.0, 0.5, -1.0, 3.0),
            (0.0, 1.0, -0.1, 0.1),
            (0.0, 2.0, 1.0, 1.5),
            (0.0, 1.0, 2.5, 6.0),
            (0.0, 1.0, -5.0, -3.5),
            (0.0, 1e-3, 1.0, 2000.0),  # a proposal over the whole interval would seldom hit
            (0.0, LARGEST, -1.0, 0.5),
        ):
            yield {"mean": mean, "std": std, "a": a, "b": b}

    def unseeded(self, setting: Setting) -> Iterator[Case]:
        yield from super().unseeded(setting)
        if setting.profile.full_sweep:  # tails to 5σ, when the bounds lie beyond them
            yield self.case(setting, (1023, 1025), {"a": -10.0, "b": 10.0}, values=WIDE)

    def telling_values(self) -> int:
        return WIDE  # a value that is clamped to a bound at 10σ is just an outlier

    def own_warnings(self) -> Iterable[Property]:
        return [self.refusal("invalid_bounds", "an a above b", a=2.0, b=-2.0)]

    def beyond(self) -> Iterable[tuple[Shape, Keywords]]:
        for a, b in ((6.0, 8.0), (-8.0, -6.0), (-32.0, -30.0), (1.0, 1e9), (0.0, 1e9)):
            yield (32,), {"a": a, "b": b}

    def affordable(self, case: Case, setting: Setting) -> Case:
        """Rejection sampling is correct, and slow where a normal or a flat proposal seldom hits."""
        case = case.with_parameters(b=min(case.parameters["b"], setting.format.largest))
        law = self.law(case, setting)
        assert isinstance(law, Normal)
        hits = min(law.kept, 2.5 * law.moments[1] / (law.b - law.a))
        if hits > 0.1:
            return case
        values = max(int(hits * 2**22), 256)
        draws = min(case.parameters["draws"], max(int(hits * 2**11), 2))
        if case.first.size * draws > values:
            case = case.with_first(case.first.ravel()[: max(values // draws, 1)])
        return case.with_parameters(draws=draws)


class Fanned(Sampler):
    min_rank = 2

    def __init__(self, scheme: str, family: str) -> None:
        self.name, self.tailed = f"{scheme}_{family}", family == "normal"
        self.meaning = f"{family}, with variance {self.meaning}"
        self.keys = ("fan_layout", "truncation") if self.tailed else ("fan_layout",)
        self.large_values = TAILED if self.tailed else self.large_values

    def own_warnings(self) -> Iterable[Property]:
        def untruncated(setting: Setting) -> bool:
            return setting.convention.truncation == "none"

        return [replace(FAR_TAILS, applies=untruncated)] * self.tailed


class Xavier(Fanned):
    meaning, keywords = "gain²·2/(fan_in + fan_out)", ("gain",)
    usual: Keywords = {"gain": 1.0}
    strategy = st.fixed_dictionaries({"gain": octaves(-2, 2)})

    def variants(self) -> Iterable[Keywords]:
        return ({"gain": gain} for gain in (0.25, 4.0, 1.414, 5 / 3, 0.9, 2.0))

    def beyond(self) -> Iterable[tuple[Shape, Keywords]]:
        yield (8191, 2), {"gain": 0.01}  # the variance underflows float16, though no value does
        yield (3, 5), {"gain": 1000.0}  # and here it overflows


class Kaiming(Fanned):
    meaning, keywords = "gain²/fan", ("a", "mode", "nonlinearity")
    usual: Keywords = {"a": 0.0, "mode": "fan_in", "nonlinearity": "leaky_relu"}
    strategy = st.fixed_dictionaries(
        {
            "a": st.integers(0, 100).map(lambda percent: percent / 100),
            "mode": st.sampled_from(KAIMING_MODES),
            "nonlinearity": st.just("leaky_relu") | st.sampled_from(NONLINEARITIES),
        }
    )

    def on_every_shape(self) -> Iterable[Keywords]:
        return ({"mode": mode} for mode in KAIMING_MODES)

    def variants(self) -> Iterator[Keywords]:
        for mode in KAIMING_MODES:
            yield from ({"mode": mode, "a": a} for a in (0.2, 0.5, 1.0))
            # The slope belongs to leaky relu alone.
            a = 0.3 * (mode == "fan_out")
            yield from ({"mode": mode, "nonlinearity": name, "a": a} for name in NONLINEARITIES[1:])

    def own_warnings(self) -> Iterator[Property]:
        yield from super().own_warnings()
        yield self.refusal("invalid_mode", "an unknown mode", mode="fan_sideways")
        yield self.refusal("invalid_nonlinearity", "an unknown nonlinearity", nonlinearity="wobbly")
        yield self.refusal("invalid_slope", "a boolean slope", a=True)


class LeCun(Fanned):
    meaning = "1/fan_in"
    usual: Keywords = {}
    strategy = st.just(usual)

    def variants(self) -> Iterable[Keywords]:
        return [self.usual] * len(MEDIUM)


class VarianceScaling(Sampler):
    """Libraries spell the untruncated normal in two ways, and a target may refuse either.

    Here it is "plain", until it is passed under the name that the convention gives it.
    """

    name, keywords = "variance_scaling", ("scale", "mode", "distribution")
    meaning = "truncated normal, normal or uniform, with variance scale/fan"
    keys = ("fan_layout", "truncation", "normal_means")
    min_rank = 2
    distributions = ("truncated_normal", "uniform", "plain")
    usual: Keywords = {"scale": 1.0, "mode": "fan_in", "distribution": "truncated_normal"}
    searched: Keywords = {"distribution": "plain"}
    strategy = st.fixed_dictionaries(
        {
            "scale": octaves(-4, 4),
            "mode": st.sampled_from(MODES),
            "distribution": st.sampled_from(distributions),
        }
    )

    def passed(self, keywords: Keywords, setting: Setting) -> Keywords:
        if keywords["distribution"] != "plain":
            return keywords
        return {**keywords, "distribution": spellings.of_plain_normal(setting)}

    def optional_forms(self, case: Case, setting: Setting) -> list[str]:
        names = () if "distribution" in setting.domain else spellings.DISPUTED
        return [name for name in names if name == case.parameters["distribution"]]

    def on_every_shape(self) -> Iterable[Keywords]:
        pairs = zip(MODES, self.distributions, strict=True)  # the variants have the other pairs
        return ({"mode": mode, "distribution": name} for mode, name in pairs)

    def variants(self) -> Iterator[Keywords]:
        for scale, mode in zip((2.0, 1 / 16, 16.0, 1 / 3, 0.1, 3.0), cycle(MODES)):
            yield from (
                {"scale": scale, "mode": mode, "distribution": d} for d in self.distributions
            )

    def unseeded(self, setting: Setting) -> Iterator[Case]:
        full = setting.profile.full_sweep
        for name in self.distributions:  # an average of 2.5, which must not be rounded
            keywords = {"mode": "fan_avg", "distribution": name}
            yield self.case(
                setting, (2, 3), keywords, values=2**14, most_draws=2048 if full else 512
            )
        yield from super().unseeded(setting)
        for name, values in (("uniform", self.large_values), ("plain", TAILED)):
            values = values + 2**20 if full else 2**22
            yield self.case(setting, LARGE, {"distribution": name}, values=values)

    def search(self, case: Case, setting: Setting) -> Case | None:
        """Only the plain normal leaves room for outliers inside its support."""
        is_plain = case.parameters["distribution"] == spellings.of_plain_normal(setting)
        return super().search(case, setting) if is_plain else None

    def telling_values(self) -> int:
        return TAILED

    def beyond(self) -> Iterable[tuple[Shape, Keywords]]:
        for name in self.distributions:  # the variance underflows float16, and then overflows it
            yield (8191, 2), {"scale": 1e-4, "mode": "fan_avg", "distribution": name}
            yield (3, 5), {"scale": 1e6, "distribution": name}

    def own_errors(self) -> Iterable[Property]:
        def cases(name: str, setting: Setting) -> Iterator[Case]:
            values = 2**20 if setting.profile.full_sweep else 2**17
            case = partial(self.case, setting, MEDIUM[1], values=values)
            pairs = zip((1.0, 2.0, 0.1), MODES, strict=True)
            each = (case({"scale": s, "mode": m, "distribution": name}) for s, m in pairs)
            return seeded(each, setting)

        return (spellings.spelled(name, partial(cases, name)) for name in spellings.DISPUTED)

    def own_warnings(self) -> Iterable[Property]:
        return [
            FAR_TAILS,
            self.refusal("invalid_scale", "a negative scale", scale=-1.0),
            self.refusal("invalid_mode", "an unknown mode", mode="fan_sideways"),
            self.refusal(
                "invalid_distribution", "an unknown distribution", distribution=spellings.UNKNOWN
            ),
        ]

    def is_valid(self, case: Case, setting: Setting) -> bool:
        return case.parameters["scale"] > 0 and super().is_valid(case, setting)

    def passes(self, setting: Setting) -> Sequence[Pass]:
        def one_plainer(case: Case, _: Violation) -> Iterator[Case]:
            return (case.with_parameters(**{k: self.usual[k]}) for k in ("scale", "mode"))

        return [*super().passes(setting), one_plainer]

    def candidate_conventions(self, bench: Bench) -> Iterable[Convention]:
        """Here a truncation of none would only be another word for corrected."""
        return (c for c in super().candidate_conventions(bench) if c.truncation != "none")


SAMPLERS = (
    UniformOp(),
    NormalOp(),
    TruncNormalOp(),
    *(Xavier("xavier", family) for family in ("uniform", "normal")),
    *(Kaiming("kaiming", family) for family in ("uniform", "normal")),
    *(LeCun("lecun", family) for family in ("uniform", "normal")),
    VarianceScaling(),
)
