"""The declaration of an operation: all that the harness knows of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from weightcheck.impls.interface import Call, Mode
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.conventions import KEYS, Convention
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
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


class Operation(ABC):
    name: str
    meaning: str
    keys: tuple[str, ...] = ()  # the convention keys that apply

    @property
    @abstractmethod
    def signature(self) -> str: ...

    @property
    @abstractmethod
    def properties(self) -> Sequence[Property]:
        """In the order of checking."""

    @abstractmethod
    def cases(self, setting: Setting) -> Iterator[Case]:
        """The fixed sweep of the working range, then random draws from it."""

    @abstractmethod
    def is_valid(self, case: Case, setting: Setting) -> bool:
        """Whether these are arguments of the operation under the convention."""

    @abstractmethod
    def in_range(self, case: Case, setting: Setting) -> bool:
        """Whether the case is valid and lies in the working range."""

    @abstractmethod
    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        """Raise if a case from a file cannot be run, or is not valid although it should be."""

    @abstractmethod
    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        """The case as the convention passes it."""

    def moves(self, setting: Setting) -> Sequence[Move]:
        """The ways to shrink a failing case, boldest first."""
        return ()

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

    def rivals(self, bench: "Bench") -> Iterable[Convention]:
        """Other conventions that the target might follow."""
        keys = product(*(KEYS[key].choices for key in self.keys))
        declared = bench.setting.convention
        return (replace(declared, **dict(zip(self.keys, values, strict=True))) for values in keys)

    def likely_cause(
        self, bench: "Bench", case: Case, violation: Violation, explained: bool
    ) -> str:
        """What a shrunk case suggests. `explained` says that a convention accounts for it."""
        return ""

    def measure(self, bench: "Bench") -> dict[str, Any]:
        """What is reported but not judged, as plain data."""
        return {}


class Formula(Operation):
    """An operation on arrays that has one right result, so that targets can be compared."""

    inputs: tuple[str, ...]
    nested: tuple[str, ...] = ()  # arguments that are sequences of arrays, or may be None

    @abstractmethod
    def expect(self, case: Case, setting: Setting, what: Quantity, model: Model) -> list[Expected]:
        """Right values and budgets, shaped as the target returns them."""

    def expect_with_value(
        self, case: Case, setting: Setting, what: Quantity
    ) -> dict[Quantity, list[Expected]]:
        """`expect` on the fast tier, and the value too if it comes for free."""
        return {what: self.expect(case, setting, what, "stepwise")}

    @abstractmethod
    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        """The inverse of `call`, from the arguments in the order of the signature.

        A keyword that was left out is None. Raises ValueError for arguments that are not valid.
        """

    def clears(self, case: Case, setting: Setting, result: Array) -> bool:
        """Whether a shortcut shows the result right, with no warning. False decides nothing."""
        return False

    def unpack(self, result: Any, case: Case) -> Mapping[str, Array | None]:
        """A caller's result by name, in the order of `expect`. Raises TypeError if malformed."""
        return {"the result": like(case.first, result, "the result")}

    @abstractmethod
    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        """A few small cases on which targets are compared with each other."""


def like(model: Array, array: Any, name: str) -> Array:
    """The array, if it has the model's shape and dtype."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} is not an array: its type is {type(array).__name__}")
    if (array.shape, array.dtype) != (model.shape, model.dtype):
        got, wanted = (f"{x.dtype.name} of shape {x.shape}" for x in (array, model))
        raise TypeError(f"{name} is {got}, not {wanted}")
    return array
