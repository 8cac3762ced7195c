"""Puts the same small cases to several targets, and says where they differ and who is right."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations, zip_longest
from typing import Any

import numpy as np

from weightcheck.impls.interface import Mode, Reply
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.planning.tasks import Task
from weightcheck.properties.case import QUANTITY, Case
from weightcheck.properties.checks.accuracy import derivative_names, formula_of
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import NotJudged, OutOfPatience, Unsupported
from weightcheck.properties.trial import Trial
from weightcheck.report.wording import SHOWN, as_list, call_text
from weightcheck.running.examination import Examination

Question = tuple[Case, Mode]

MAX_WITNESSES = 12  # every target answers each, and may have to compile for it
OPEN_SLACK = 64  # roundings, by which two answers to an open question may differ and be the same


@dataclass(frozen=True)
class Answer:
    task: Task
    input: str
    observed: Array
    expected: Expected  # under the target's own convention

    @property
    def verdict(self) -> str:
        if not self.expected.admits(self.observed).all():
            return "wrong"
        return "open" if np.isinf(self.expected.budget).any() else "right"


# By the number of the question and the name of the quantity.
Answers = dict[tuple[int, str], Answer]


def witnesses(examination: Examination) -> list[Question] | None:
    """The small witness of each distinct fault. None for a target that cannot be compared."""
    ran = any(tally.cases for tally in examination.tallies.values() if not tally.prop.cases)
    if (
        not isinstance(examination.bench.operation, TensorOperation)
        or examination.stopped
        or not ran
    ):
        return None
    failures = (t.failure for t in examination.failures if t.failure and not t.follows)
    return [
        (case, violation.call.mode)
        for case, violation in failures
        if violation.mismatch and case.first.size <= SHOWN and not (case.layouts or case.sample)
    ]


def questions(first: Task, each: Sequence[Sequence[Question]]) -> list[Question]:
    """The operation's shared cases, then the distinct witnesses, of which targets take turns."""
    assert isinstance(first.operation, TensorOperation)
    shared = first.operation.shared_cases(first.setting)
    asked: list[Question] = [(case, mode) for case in shared for mode in ("value", "reverse")]
    distinct: dict[object, Question] = {}
    for case, mode in filter(None, chain.from_iterable(zip_longest(*each))):
        arrays = tuple((x.shape, x.tobytes()) for x in case.arrays.values())
        distinct.setdefault((arrays, repr(case.parameters), mode), (case, mode))
    return asked + list(distinct.values())[:MAX_WITNESSES]


def answers(task: Task, bench: Bench, asked: Sequence[Question]) -> Answers:
    found = {}
    for number, (case, mode) in enumerate(asked):
        if not bench.operation.is_valid(case, bench.setting):
            continue
        with suppress(NotJudged, Unsupported, OutOfPatience):
            trial = Trial(bench, case)
            if not isinstance(reply := trial.answer(mode), Reply):
                continue
            call = trial.call(mode)
            derivatives = derivative_names(formula_of(trial), call)
            names = derivatives or ["the result"]
            results = reply.results[1:] if derivatives else reply.results
            for name, result, right in zip(
                names, results, trial.expected(QUANTITY[mode]), strict=False
            ):
                if result.values is not None and result.shape == right.value.shape:
                    flat = Expected(right.value.ravel(), right.budget.ravel())
                    observed = result.values.astype(float).ravel()
                    found[number, name] = Answer(task, call_text(call), observed, flat)
    return found


def disagreements(each: Sequence[Answers]) -> Iterator[dict[str, Any]]:
    by_question = defaultdict(list)
    for found in each:
        for key, answer in found.items():
            by_question[key].append(answer)
    seen = set()
    for (_, quantity), given in sorted(by_question.items()):
        task, text = given[0].task, given[0].input
        if (quantity, text) in seen or not any(_differ(*pair) for pair in combinations(given, 2)):
            continue
        seen.add((quantity, text))
        yield {
            "op": task.target.op,
            "dtype": task.setting.format.name,
            "quantity": quantity,
            "input": text,
            "answers": [
                {
                    "target": answer.task.target.name,
                    "convention": answer.task.target.convention,
                    "observed": as_list(answer.observed, task.setting.format),
                    "verdict": answer.verdict,
                }
                for answer in given
            ],
        }


def _differ(a: Answer, b: Answer) -> bool:
    """By more than rounding can account for."""
    if a.observed.shape != b.observed.shape:
        return True
    slack = a.expected.budget + b.expected.budget
    with np.errstate(invalid="ignore"):
        size = np.minimum(np.abs(a.observed), np.abs(b.observed))
        slack = np.where(np.isinf(slack), OPEN_SLACK * a.task.setting.format.roundoff * size, slack)
        same = (np.abs(a.observed - b.observed) <= slack) | (a.observed == b.observed)
    return not (same | np.isnan(a.observed) & np.isnan(b.observed)).all()
