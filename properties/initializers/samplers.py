"""The declarations of the initializers whose values are independent."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from hypothesis import strategies as st

from weightcheck.oracles.initializers import MODES, NONLINEARITIES
from weightcheck.oracles.laws import Normal
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers import distribution
from weightcheck.properties.initializers.operation import Shape, seeded
from weightcheck.properties.initializers.sampler import Keywords, Sampler, octaves
from weightcheck.properties.numbers import significant
from weightcheck.properties.operation import Property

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
            "mode": st.sampled_from(MODES),
            "nonlinearity": st.just("leaky_relu") | st.sampled_from(NONLINEARITIES),
        }
    )

    def on_every_shape(self) -> Iterable[Keywords]:
        return ({"mode": mode} for mode in MODES)

    def variants(self) -> Iterator[Keywords]:
        for mode in MODES:
            yield from ({"mode": mode, "a": a} for a in (0.2, 0.5, 1.0))
            # The slope belongs to leaky relu alone.
            a = 0.3 * (mode == "fan_out")
            yield from ({"mode": mode, "nonlinearity": name, "a": a} for name in NONLINEARITIES[1:])

    def own_warnings(self) -> Iterator[Property]:
        yield from super().own_warnings()
        yield self.refusal("invalid_mode", "an unknown mode", mode="fan_sideways")
        yield self.refusal("invalid_nonlinearity", "an unknown nonlinearity", nonlinearity="wobbly")
        yield self.refusal("invalid_slope", "a boolean slope", a=True)


SAMPLERS = (
    UniformOp(),
    NormalOp(),
    TruncNormalOp(),
    *(Xavier("xavier", family) for family in ("uniform", "normal")),
    *(Kaiming("kaiming", family) for family in ("uniform", "normal")),
)
