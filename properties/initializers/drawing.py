"""Draws a case's tensors from the target, a part at a time, and checks what needs no law."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from weightcheck.impls.interface import Reply, draws_per_part
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import check_form, survives
from weightcheck.properties.operation import Check, Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, prefixed
from weightcheck.properties.trial import Trial


def split(case: Case) -> list[Case]:
    """Into parts that one call brings back. Each has its own seed."""
    draws, seed = case.parameters["draws"], case.parameters["seed"]
    step = draws_per_part(case.first)
    return [
        case.with_parameters(seed=seed + start, draws=min(step, draws - start))
        for start in range(0, draws, step)
    ]


def parts(trial: Trial, views: bool = False) -> Iterator[Array]:
    """Stacks of draws, in the accumulator's dtype."""
    cases = split(trial.case)
    for case in cases:
        reply = _reply(trial if len(cases) == 1 else trial.on(case), views)
        yield np.asarray(reply.results[0].values, trial.setting.format.accumulator.dtype)


def _reply(trial: Trial, views: bool) -> Reply:
    reply, call = trial.reply(views=views), trial.call(views=views)
    check_form(trial, call, "the result", reply.results[0], trial.case.first.shape, "result")
    if reply.overrun:
        assertion = "assert (read(memory)[gaps] == filler).all()"
        raise Violation("wrote", "the call wrote outside the view", call, assertion)
    return reply


def first_part(trial: Trial) -> Trial:
    draws = draws_per_part(trial.case.first)
    if trial.case.parameters["draws"] <= draws:
        return trial
    return trial.once(_smaller, draws)


def _smaller(trial: Trial, draws: int) -> Trial:
    return trial.on(trial.case.with_parameters(draws=draws))


def runs(trial: Trial) -> Judged:
    first_part(trial).reply()
    return Judged()


def has_signature(trial: Trial) -> Judged:
    trial.presume(runs)
    if _reply(part := first_part(trial), views=False).changed:
        message, assertion = "the call changed requires_grad", "assert kept_trainable"
        raise Violation("trainable", message, part.call(), assertion)
    return Judged()


def can_be_read(trial: Trial) -> None:
    """Leave the case to `runs` and `signature` unless it gives values."""
    answer = first_part(trial).answer()
    if not isinstance(answer, Reply) or answer.results[0].values is None:
        raise NotJudged


def handles_views(checks: Iterable[Callable[..., Judged]], trial: Trial) -> Judged:
    if not trial.case.layouts:
        raise NotJudged
    judged = Judged(informative=False)
    for check in checks:
        trial.presume(check)
        with prefixed("on a view"):
            judged |= check(trial, views=True)
    return judged


def _takes_parameters(trial: Trial) -> Judged:
    with prefixed("on a tensor that requires a gradient, outside no_grad"):
        return runs(trial)


def _survives_empty(trial: Trial) -> Judged:
    survives(trial, "an empty shape")
    return Judged()


def basics(*view_checks: Check) -> list[Property]:
    return [
        Property("runs", "the call returns", runs),
        Property("signature", "shape, dtype, device and requires_grad are kept", has_signature),
        Property(
            "views",
            "a view is written through, and nothing around it",
            partial(handles_views, view_checks),
            applies=lambda s: s.framework.fills and s.domain.allows("views", "yes"),
        ),
    ]


def courtesies(usual: Callable[[Setting, tuple[int, ...]], Case]) -> list[Property]:
    return [
        Property(
            "parameters",
            "a trainable tensor can be initialized outside no_grad",
            _takes_parameters,
            "warning",
            applies=lambda setting: setting.framework.fills,
            cases=lambda setting: [usual(setting, (2, 3)).with_parameters(recording=True)],
            needs=("runs",),
            shrinks=False,
        ),
        Property(
            "empty",
            "an empty array gives an empty result or raises",
            _survives_empty,
            "warning",
            cases=lambda setting: [usual(setting, (0, 3)), usual(setting, (3, 0))],
            needs=("runs",),
            shrinks=False,
        ),
    ]
