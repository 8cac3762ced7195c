"""The declaration of an operation: all that the harness knows of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from weightcheck.impls.interface import Call, Mode
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.oracle import Expected, Quantity
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.outcomes import Judged, Violation

if TYPE_CHECKING:
    from weightcheck.properties.trial import Bench, Trial

Severity = Literal["error", "warning"]

# Proposes simpler cases in place of a failing one.
Move = Callable[[Case, Violation], Iterable[Case]]


@dataclass(frozen=True)
class Property:
    name: str
    meaning: str
    check: Callable[["Trial"], Judged]
    severity: Severity = "error"
    applies: Callable[[Setting], bool] = lambda _: True
    # Cases of its own. Without them it sees those of the working range.
    cases: Callable[[Setting], Iterable[Case]] | None = None
    # Where one of these fails on the same input, this property shows the same fault.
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


class Operation(ABC):
    name: str
    signature: str
    meaning: str
    inputs: tuple[str, ...]
    keys: tuple[str, ...]  # the convention keys that apply

    @property
    @abstractmethod
    def properties(self) -> Sequence[Property]:
        """In the order of checking."""

    @abstractmethod
    def cases(self, setting: Setting) -> Iterator[Case]:
        """The fixed sweep of the working range, then random draws from it."""

    @abstractmethod
    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        """A few small cases on which targets are compared with each other."""

    @abstractmethod
    def is_valid(self, case: Case, setting: Setting) -> bool:
        """Whether these are arguments of the operation under the convention."""

    @abstractmethod
    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        """Raise if a case from a file cannot be run, or is not valid although it should be."""

    @abstractmethod
    def in_range(self, case: Case, setting: Setting) -> bool:
        """Whether the case is valid and lies in the working range."""

    @abstractmethod
    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        """The case as the convention passes it."""

    @abstractmethod
    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        """The inverse of `call`. Raises ValueError for arguments that are not valid."""

    @abstractmethod
    def expect(
        self, case: Case, setting: Setting, what: Quantity, model: Model, exact: bool
    ) -> list[Expected]:
        """Right values and budgets, shaped as the target returns them. Exact ones are mpmath's."""

    @abstractmethod
    def moves(self, setting: Setting) -> Sequence[Move]:
        """The ways to shrink a failing case, boldest first."""

    @abstractmethod
    def rivals(self, bench: "Bench") -> Iterable[Convention]:
        """Other conventions that the target might follow."""

    @abstractmethod
    def likely_cause(self, case: Case, setting: Setting, violation: Violation) -> str:
        """What a shrunk case suggests, where no convention explains it. May be empty."""

    @abstractmethod
    def measure(self, bench: "Bench") -> dict[str, Any]:
        """What is reported but not judged, as plain data."""
