"""One case on one target. Checks share its calls and its oracle values."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from weightcheck.impls.interface import Call, Mode, Reply, Trouble
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import ORDER, Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Formula, Operation
from weightcheck.properties.outcomes import Judged, NotJudged, Unsupported, Violation

T = TypeVar("T")
Check = Callable[["Trial"], Judged]

DURING: dict[Mode, str] = {
    "value": "",
    "eager": " without jit",
    "repeat": " on a repeated call",
    "reverse": " in reverse mode",
    "reverse_with_graph": " in reverse mode with create_graph=True",
    "interleaved": " with interleaved calls and backward passes",
    "forward": " in forward mode",
    "second": " when differentiated twice",
}


@dataclass(frozen=True)
class Bench:
    """A target, ready to be called."""

    operation: Operation
    setting: Setting
    run: Callable[[Call], Reply]  # raises Trouble or OutOfPatience


class Trial:
    def __init__(self, bench: Bench, case: Case) -> None:
        self.bench, self.case = bench, case
        self.operation, self.setting = bench.operation, bench.setting
        self._calls: dict[tuple[Mode, bool, bool], Call] = {}
        self._answers: dict[tuple[Mode, bool, bool], Reply | Trouble] = {}
        self._expected: dict[tuple[Quantity, Model], list[Expected]] = {}
        self._done: dict[Hashable, object] = {}

    def on(self, case: Case) -> "Trial":
        return Trial(self.bench, case)

    def call(self, mode: Mode = "value", views: bool = False, twin: bool = False) -> Call:
        if (key := (mode, views, twin)) not in self._calls:
            call = self.operation.call(self.case, self.setting, mode, views)
            self._calls[key] = replace(call, twin=True) if twin else call
        return self._calls[key]

    def answer(
        self, mode: Mode = "value", views: bool = False, twin: bool = False
    ) -> Reply | Trouble:
        if not self.setting.uses(mode):
            raise Unsupported(f"{self.setting.framework.name} has no derivatives")
        key = (mode, views, twin)
        if key not in self._answers:
            try:
                self._answers[key] = self.bench.run(self.call(*key))
            except Trouble as trouble:
                # Without its traceback, which would keep this trial's arrays in a cycle.
                self._answers[key] = Trouble(trouble.kind, trouble.detail)
        answer = self._answers[key]
        if isinstance(answer, Trouble) and answer.kind == "unsupported":
            raise Unsupported(answer.detail)
        return answer

    def reply(self, mode: Mode = "value", views: bool = False, twin: bool = False) -> Reply:
        """The answer of a call that must succeed."""
        answer = self.answer(mode, views, twin)
        if isinstance(answer, Reply):
            return answer
        if answer.kind == "raised" and self._is_open():
            raise NotJudged
        message = f"the call{DURING[mode]} {answer.detail}"
        raise Violation(answer.kind, message, self.call(mode, views, twin))

    def result(self, mode: Mode = "value", position: int = 0, twin: bool = False) -> Array:
        """A result with the first input's shape. Other properties answer for any that is not."""
        answer = self.answer(mode, twin=twin)
        values = answer.results[position].values if isinstance(answer, Reply) else None
        if values is None or values.shape != self.case.first.shape:
            raise NotJudged
        return values

    def expected(self, what: Quantity = "value", model: Model = "stepwise") -> list[Expected]:
        assert isinstance(self.operation, Formula)
        if (what, model) not in self._expected:
            found = self.operation.expect(self.case, self.setting, what, model)
            self._expected[what, model] = found
        return self._expected[what, model]

    def foresee(self, quantities: Collection[Quantity]) -> None:
        """Work out these ahead of the checks, derivatives first, as they may bring the value."""
        for what in sorted(quantities, key=lambda what: -ORDER[what]):
            if isinstance(self.operation, Formula) and (what, "stepwise") not in self._expected:
                found = self.operation.expect_with_value(self.case, self.setting, what)
                for known, expected in found.items():
                    self.assume(known, expected)

    def assume(self, what: Quantity, expected: list[Expected]) -> None:
        """Take these as the oracle's values, where they follow from those of another case."""
        self._expected[what, "stepwise"] = expected

    def once(self, work: Callable[..., T], *arguments: Hashable) -> T:
        """work(trial, *arguments), done once for all checks. So is any violation that it meets."""
        if (work, arguments) not in self._done:
            try:
                self._done[work, arguments] = work(self, *arguments)
            except Violation as violation:
                self._done[work, arguments] = replace(violation)
        if isinstance(done := self._done[work, arguments], Violation):
            raise replace(done)
        return cast(T, done)

    def violation(self, check: Check) -> Violation | None:
        try:
            check(self)
        except Violation as violation:
            return violation.with_traceback(None)
        except (NotJudged, Unsupported):
            pass
        return None

    def holds(self, check: Check) -> bool:
        try:
            check(self)
        except (Violation, NotJudged, Unsupported):
            return False
        return True

    def presume(self, check: Check) -> None:
        """Leave the case unjudged if it already fails this check."""
        try:
            check(self)
        except Violation:
            raise NotJudged from None

    def _is_open(self) -> bool:
        """Finite inputs for which some of the result is undefined, so that refusing is fair."""
        finite = isinstance(self.operation, Formula) and np.isfinite(self.case.first).all()
        return bool(finite and np.isinf(self.expected()[0].budget).any())
