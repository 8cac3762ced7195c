"""One case on one target. Checks share its calls and its oracle values."""

from collections.abc import Callable, Collection, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from weightcheck.impls.interface import Call, Mode, Reply, Trouble
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import ORDER, Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Bench, Check
from weightcheck.properties.outcomes import NotJudged, Outside, Refused, Unsupported, Violation

T = TypeVar("T")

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


class Trial:
    def __init__(self, bench: Bench, case: Case, lenient: bool = True) -> None:
        """Unless lenient, the target must take even an optional form."""
        self.bench, self.case, self.lenient = bench, case, lenient
        self.operation, self.setting = bench.operation, bench.setting
        self._calls: dict[tuple[Mode, bool, bool], Call] = {}
        self._answers: dict[tuple[Mode, bool, bool], Reply | Trouble] = {}
        self._expected: dict[tuple[Quantity, Model], list[Expected]] = {}
        self._done: dict[Hashable, object] = {}
        self._retuned: dict[int, Trial] = {}
        self.configurations: tuple[str, ...] = ()  # the most that autotuners have offered a call

    def on(self, case: Case) -> "Trial":
        return Trial(self.bench, case.under(self.case.configuration), self.lenient)

    def under(self, configuration: int) -> "Trial":
        """The same case, so the same right values, with another choice of the autotuners."""
        if configuration not in self._retuned:
            other = Trial(self.bench, self.case.under(configuration), self.lenient)
            other._expected, self._retuned[configuration] = self._expected, other
        return self._retuned[configuration]

    def call(self, mode: Mode = "value", views: bool = False, twin: bool = False) -> Call:
        if (key := (mode, views, twin)) not in self._calls:
            call = self.operation.call(self.case, self.setting, mode, views)
            self._calls[key] = replace(call, twin=twin, configuration=self.case.configuration)
        return self._calls[key]

    def room(self) -> AbstractContextManager[object]:
        """On the device, for the huge arrays that the case is a sample of."""
        if not self.case.sample:
            return nullcontext()
        return self.bench.room(self.operation.bytes_held(self.case, self.setting))

    def answer(
        self, mode: Mode = "value", views: bool = False, twin: bool = False
    ) -> Reply | Trouble:
        if not self.setting.uses(mode):
            raise Unsupported(f"{self.setting.framework.name} has no derivatives")
        if not self.in_domain:
            raise Outside
        key = (mode, views, twin)
        if key not in self._answers:
            try:
                with self.room():
                    self._answers[key] = reply = self.bench.run(self.call(*key))
                self.configurations = max(self.configurations, reply.configurations, key=len)
            except Trouble as trouble:
                # Without its traceback, which would keep this trial's arrays in a cycle.
                self._answers[key] = Trouble(trouble.kind, trouble.detail)
                self.configurations = max(self.configurations, trouble.configurations, key=len)
        answer = self._answers[key]
        if isinstance(answer, Trouble) and answer.kind in ("raised", "unsupported"):
            if self.lenient and self.optional_forms:
                raise Refused(answer)
            if answer.kind == "unsupported":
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
        if (what, model) not in self._expected:
            for found, expected in self.operation.answer(
                self.case, self.setting, what, model
            ).items():
                self._expected.setdefault((found, model), expected)
        return self._expected.get((what, model), [])

    def foresee(self, quantities: Collection[Quantity]) -> None:
        """Work out these ahead of the checks, derivatives first, as they bring the value."""
        for what in sorted(quantities, key=lambda what: -ORDER[what]):
            self.expected(what)

    @cached_property
    def in_domain(self) -> bool:
        return self.operation.in_domain(self.case, self.setting)

    @cached_property
    def optional_forms(self) -> list[str]:
        return self.operation.optional_forms(self.case, self.setting)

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
        finite = np.isfinite(self.case.first).all()
        return bool(finite and any(np.isinf(right.budget).any() for right in self.expected()[:1]))
