"""A concrete input, and the setting in which it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

from weightcheck.impls.interface import FRAMEWORKS, Framework, Layout, Mode
from weightcheck.oracles.bands import ALPHA
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.exact import ORDER, Quantity
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.oracles.views import Shape
from weightcheck.properties.domain import Domain

# By an axis and a place in it: the length that the target gets, and where in that the case lies.
Sample = Mapping[tuple[str, int], tuple[int, tuple[int, ...]]]

QUANTITY: dict[Mode, Quantity] = {
    "value": "value",
    "eager": "value",
    "repeat": "value",
    "reverse": "reverse",
    "reverse_with_graph": "reverse",
    "interleaved": "reverse",
    "forward": "forward",
    "second": "second",
}


@dataclass(frozen=True)
class Case:
    """The inputs by name, then the cotangents, then each input's tangent as "d" and its name."""

    arrays: Mapping[str, Array]
    parameters: Mapping[str, Any]
    layouts: Mapping[str, Layout] = field(default_factory=dict)  # the arrays to pass as views
    sample: Sample = field(default_factory=dict)  # if the arrays are some slices of huge ones
    configuration: int = 0  # of the target's autotuners

    @property
    def first(self) -> Array:
        return next(iter(self.arrays.values()))

    @property
    def full_size(self) -> int:
        """Of the first array, as the target gets it."""
        kept = prod(len(places) for _, places in self.sample.values())
        return self.first.size // kept * prod(length for length, _ in self.sample.values())

    @cached_property
    def fingerprint(self) -> int:
        """Equal cases share it, within one process."""
        arrays = ((name, x.shape, x.tobytes()) for name, x in self.arrays.items())
        rest = (*self.layouts.items(), *self.sample.items(), self.configuration)
        return hash((*arrays, *rest, repr(self.parameters)))

    def under(self, configuration: int) -> "Case":
        return (
            self
            if configuration == self.configuration
            else replace(self, configuration=configuration)
        )

    def with_arrays(self, **arrays: Array) -> "Case":
        return replace(self, arrays={**self.arrays, **arrays})

    def with_first(self, array: Array) -> "Case":
        return self.with_arrays(**{next(iter(self.arrays)): array})

    def with_parameters(self, **parameters: Any) -> "Case":
        return replace(self, parameters={**self.parameters, **parameters})


@dataclass(frozen=True)
class Profile:
    name: str
    full_sweep: bool
    draws: int  # cases of the search, or random ones, after the sweep
    configurations: int = 8  # of an autotuner, under which each case is judged


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("quick", full_sweep=False, draws=16),
        Profile("standard", full_sweep=True, draws=64),
        Profile("deep", full_sweep=True, draws=2048, configurations=64),
    )
}


@dataclass(frozen=True)
class Setting:
    framework: Framework
    format: Format
    convention: Convention = field(default_factory=Convention)
    order: int = 0
    in_place: bool = False
    has_twin: bool = False
    device: str = "cpu"
    profile: Profile = PROFILES["standard"]
    seed: int = 0
    alpha: float = ALPHA  # the false-alarm rate of one statistical test
    keywords: frozenset[str] = frozenset()  # the parameters that the target's signature names
    executed: str = "cpu"  # or "gpu", or "interpreted" for a kernel without its device
    charts: bool = False  # also measure what a report plots
    compiled: bool = False  # each new rank, dim or layout costs seconds of compilation
    is_layer: bool = False  # it is built with parameters of its own, which ours replace
    domain: Domain = field(default_factory=Domain)
    shapes: tuple[Shape, ...] = ()  # of the first array, to be checked as well
    index_bits: int = 32  # of the offsets that may wrap in a kernel
    huge: bool = False  # shapes just beyond a signed such offset are checked too

    @staticmethod
    def plain(dtype: str = "float32") -> "Setting":
        return Setting(FRAMEWORKS["numpy"], FORMATS[dtype])

    @property
    def on_gpu(self) -> bool:
        """Whether budgets allow a GPU's arithmetic. An interpreted kernel is written for it."""
        return self.executed != "cpu"

    @property
    def is_slow(self) -> bool:
        """Pallas's interpreter compiles each shape, and then runs one program at a time."""
        return self.executed == "interpreted" and self.framework.compiles

    def uses(self, mode: Mode) -> bool:
        return mode in self.framework.modes and ORDER[QUANTITY[mode]] <= self.order
