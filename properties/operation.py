"""The declaration of an operation: all that the harness knows of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from hypothesis.strategies import SearchStrategy

from weightcheck.impls.interface import Call, Mode, Reply
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.conventions import KEYS, Convention
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.domain import Traits
from weightcheck.properties.outcomes import Judged, Violation

Severity = Literal["error", "warning"]

# Proposes simpler cases in place of a failing one.
Pass = Callable[[Case, Violation], Iterable[Case]]
# Takes a `Trial`: one case on one target.
Check = Callable[[Any], Judged]


@dataclass(frozen=True)
class Property:
    name: str
    meaning: str
    check: Check
    severity: Severity = "error"
    applies: Callable[[Setting], bool] = lambda _: True
    # Cases of its own. Without them it sees those of the working range.
    cases: Callable[[Setting], Iterable[Case]] | None = None
    # Where one of these fails on the same input, this property shows the same fault. Of
    # two that follow each other, the first to fail stands for both.
    follows: tuple[str, ...] = ()
    corollary: bool = False  # it cannot fail unless one of those does, if on another input
    # It says nothing new once one of these has failed.
    needs: tuple[str, ...] = ()
    order: int = 0  # the derivative that it is about
    against: Quantity | None = None  # what it asks the oracle for on every case
    every: int = 1  # it sees one case in this many, if it is costly and the cases are alike to it
    shrinks: bool = True
    conventional: bool = False  # a wrongly declared convention can break it
    decisive: bool = False  # a run in which no such property passed has checked nothing
    optional: bool = False  # it only says whether the target takes an optional form


class Operation(ABC):
    name: str
    meaning: str
    keys: tuple[str, ...] = ()  # the convention keys that apply
    # Of a traced reference: the options that name it, if any can, and what a report says of it.
    sources: Mapping[str, str] | None = None
    notes: Sequence[str] = ()

    @property
    @abstractmethod
    def signature(self) -> str: ...

    @property
    @abstractmethod
    def properties(self) -> Sequence[Property]:
        """In the order of checking."""

    @abstractmethod
    def cases(self, setting: Setting) -> Iterator[Case]:
        """The fixed sweep of the working range. Without a search, random draws follow it."""

    def further_cases(self, setting: Setting) -> Iterator[Case]:
        """More that every seed gets. Unlike the sweep, these may change from release to release."""
        return iter(())

    def search_space(self, setting: Setting) -> SearchStrategy[Case | None] | None:
        """What a search draws from, after all those. None stands for a draw that gave no case."""
        return None

    @abstractmethod
    def is_valid(self, case: Case, setting: Setting) -> bool:
        """Whether these are arguments of the operation under the convention."""

    @abstractmethod
    def in_range(self, case: Case, setting: Setting) -> bool:
        """Whether the case is valid and lies in the working range."""

    @abstractmethod
    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        """A case from a file, in today's form. Raises if it cannot be run, or should be valid."""

    @abstractmethod
    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        """The case as the convention passes it."""

    def answer(
        self, case: Case, setting: Setting, what: Quantity, model: Model = "stepwise"
    ) -> dict[Quantity, list[Expected]]:
        """Right values and budgets, if there are any: those asked for, and the value."""
        return {}

    def check(self, setting: Setting) -> None:
        """Raises ValueError if it has no answers in this setting."""
        return

    def optional_forms(self, case: Case, setting: Setting) -> list[str]:
        """Those that the case has. A target may refuse it for any of them."""
        return []

    def domain_keys(self, setting: Setting) -> Mapping[str, Sequence[Any]]:
        """The keys that its domain may have, each with values that are worth an experiment."""
        return {}

    def domain_value(self, key: str, value: Any) -> Any:
        """An argument's value as a case holds it. Raises TypeError or ValueError if it is none."""
        return value

    def traits(self, case: Case, setting: Setting) -> Traits:
        """As far as they can be told of a case that may be invalid."""
        return {}

    def in_domain(self, case: Case, setting: Setting) -> bool:
        return not setting.domain or setting.domain.holds(self.traits(case, setting))

    def probes(self, setting: Setting) -> Iterator[Case]:
        """A few small and plain cases, which show whether a target takes the setting's domain."""
        return iter(())

    def of_shape(self, shape: Shape, setting: Setting) -> Iterator[Case]:
        """Cases whose first array has this shape."""
        return iter(())

    def huge_cases(self, setting: Setting) -> Iterator[Case]:
        """Cases whose first array has more elements than a signed offset can reach."""
        return iter(())

    def arrays_held(self, setting: Setting) -> int:
        """How many arrays like the first a call needs: inputs, outputs and their gradients."""
        return 1

    def bytes_held(self, case: Case, setting: Setting) -> int:
        """By those arrays, once the case has its full size."""
        return self.arrays_held(setting) * case.full_size * case.first.itemsize

    def footprint(self, shape: Shape, setting: Setting) -> tuple[int, int]:
        """The elements in the target's arrays for such a case, and those that are judged.

        Raises ValueError, with the cause, if there is no such case.
        """
        raise ValueError("it has no array that could have any shape")

    def full_shape(self, case: Case, setting: Setting) -> Shape:
        """Of the first array, as the target gets it."""
        return case.first.shape

    def passes(self, setting: Setting) -> Sequence[Pass]:
        """The ways to shrink a failing case, boldest first."""
        return ()

    def may_shrink_to(self, simpler: Case, case: Case, setting: Setting) -> bool:
        """Not where the target may well have another fault."""
        return True

    def corners(self, case: Case, setting: Setting) -> Iterable[str]:
        """The special regions that the case lies in, where code tends to have faults of its own.

        After a failure that shrinks into some, a property with `against` goes on outside them.
        """
        return ()

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...] | None:
        """What shrinking lowers, most important first. By default, size and then clutter."""
        return None

    def slice_length(self, case: Case, setting: Setting) -> int:
        """How many elements of a valid case are worked on together."""
        return case.first.size

    def effort(self, case: Case) -> float:
        """What trying the case costs, in calls on tiny arrays."""
        return 1 + case.first.size / 2**13

    def candidate_conventions(self, bench: "Bench") -> Iterable[Convention]:
        """Other conventions that the target might follow."""
        keys = product(*(KEYS[key].choices for key in self.keys))
        declared = bench.setting.convention
        return (replace(declared, **dict(zip(self.keys, values, strict=True))) for values in keys)

    def likely_cause(
        self, bench: "Bench", case: Case, violation: Violation, explained: bool
    ) -> str:
        """Only one that was tested. `explained` says that a convention accounts for it."""
        return ""

    def harsher(self, case: Case, setting: Setting) -> Iterable[Case]:
        """Cases on which the fault that this one shows may do more harm."""
        return self.cases(setting)

    def unit_of(self, quantity: str, case: Case, setting: Setting) -> float | None:
        """What an error in this quantity is relative to, if not to its right values."""
        return None

    def measure(self, bench: "Bench") -> dict[str, Any]:
        """What is reported but not judged, as plain data."""
        return {}


@dataclass(frozen=True)
class Bench:
    """A target, ready to be called."""

    operation: Operation
    setting: Setting
    run: Callable[[Call], Reply]  # raises Trouble or OutOfPatience
    # A context with so many bytes of the device for huge arrays. It may raise Unsupported.
    room: Callable[[int], AbstractContextManager[object]] = nullcontext
