"""The first calls of a target that has --call or is a layer class, before anything is judged.

They show whether it is called rightly, and which of the operation's forms it has.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from weightcheck.errors import UsageError
from weightcheck.impls.interface import Call, Miscalled, Reply, Target, Trouble
from weightcheck.oracles.formats import FORMATS
from weightcheck.processes.adapting import HOW_TO_BUILD, Adaptation
from weightcheck.processes.worker import Loaded
from weightcheck.processes.worker_pool import Session
from weightcheck.properties.checks.accuracy import is_accurate
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Bench
from weightcheck.properties.ops.instance_norm import InstanceNorm
from weightcheck.properties.outcomes import OutOfPatience
from weightcheck.properties.registry import OPERATIONS
from weightcheck.properties.trial import Trial

USUAL_EPS = [10.0**-k for k in range(3, 13)]
FAINT_ROWS = np.outer(10.0 ** -np.arange(1, 7), [3, -4, 1])  # so that each of those shows
SET_ON_A_LAYER = ("training", "layout", "groups")  # or checked, whatever the expression says


def fitted(session: Session, bench: Bench, loaded: Loaded) -> tuple[Bench, Loaded]:
    """Raises UsageError if it is the expression that fails."""
    assert loaded.adaptation
    target, declared = session.target, bench.setting.domain
    with suppress(OutOfPatience):
        refusal = partial(_refusal, target, loaded.adaptation)
        first = refusal(bench)
        loaded = replace(loaded, adaptation=(adaptation := session.adaptation()))
        if isinstance(operation := bench.operation, TensorOperation):
            bench = _with_its_arrays(bench, operation, first, refusal)
            if operation is OPERATIONS["group_norm"] and "groups" in adaptation.unused:
                bench = _with_its_groups(bench, refusal(bench))
            bench, loaded = _with_fixed_options(bench, loaded, target)
        loaded = replace(loaded, adaptation=session.adaptation())  # a call has now gone through
        bench = replace(bench, setting=replace(bench.setting, is_layer=bool(adaptation.library)))
    if found := bench.setting.domain.but(**dict.fromkeys(declared.values, ())):
        note = f"{target.name} was judged on the forms that it has, as with {found}."
        loaded = replace(loaded, notes=(*loaded.notes, note))
    return bench, loaded


def _refusal(target: Target, adaptation: Adaptation, bench: Bench) -> str:
    """Why it declines an ordinary case, if it does."""
    operation, setting = bench.operation, bench.setting
    try:
        for case in operation.cases(setting):
            if not operation.optional_forms(case, setting) or setting.domain:
                bench.run(operation.call(case, setting, "value"))
                break
    except Miscalled as error:
        detail = error.detail.rpartition(" (")[0]
        if target.call:
            raise UsageError(f'--call "{adaptation.expression}" {detail}') from None
        built = f"{target.name}, built as {adaptation.expression},"
        raise UsageError(f"{built} {detail}. {HOW_TO_BUILD}") from None
    except Trouble as trouble:
        return trouble.detail if trouble.kind == "unsupported" else ""
    return ""


def _with_its_arrays(
    bench: Bench, operation: TensorOperation, first: str, refusal: Callable[[Bench], str]
) -> Bench:
    """Without the optional ones that it has no place for, and with those that it needs."""

    def undecided() -> list[str]:
        tensors, domain = operation.tensors, bench.setting.domain
        return [name for name in tensors if tensors[name].optional and name not in domain]

    bench = _within(bench, {k: "none" for k in undecided() if re.search(rf"\bno {k}\b", first)})
    if names := undecided():
        with suppress(UsageError):  # an expression may well fail on None
            bare = refusal(_within(bench, dict.fromkeys(names, "none")))
            bench = _within(bench, {k: "given" for k in names if f"without its {k}" in bare})
    return bench


def _with_its_groups(bench: Bench, refusal: str) -> Bench:
    if "groups" in bench.setting.domain or not (found := re.search(r"groups is (\w+)", refusal)):
        return bench
    if found[1].isdigit():
        return _within(bench, {"groups": int(found[1])})
    return replace(bench, operation=InstanceNorm())


def _with_fixed_options(bench: Bench, loaded: Loaded, target: Target) -> tuple[Bench, Loaded]:
    """An argument that does not reach the target has one value there, and no other is asked."""
    operation = bench.operation
    assert loaded.adaptation and isinstance(operation, TensorOperation)
    is_layer = bool(loaded.adaptation.library)
    fixed = [k for k in loaded.adaptation.unused if k in operation.options]
    fixed = [k for k in fixed if not (is_layer and k in SET_ON_A_LAYER)]
    if "eps" in fixed and "eps" not in bench.setting.domain:
        bench = _within(bench, {"eps": _own_eps(bench, operation, target)})
    domain = bench.setting.domain
    if unknown := [name for name in fixed if name not in domain]:
        advice = f"It is not given {unknown[0]}. Say which it has: --domain {unknown[0]}=VALUE."
        loaded = replace(loaded, advice=advice)
    values = {name: domain[name] for name in fixed if name in domain}
    return replace(bench, run=_only_with(values, bench.run)), loaded


def _own_eps(bench: Bench, operation: TensorOperation, target: Target) -> float:
    for format, eps in product((FORMATS["float32"], bench.setting.format), USUAL_EPS):
        probing = _within(
            replace(bench, setting=replace(bench.setting, format=format)), {"eps": eps}
        )
        case = operation.example(probing.setting, FAINT_ROWS, eps=eps)
        if Trial(probing, case).holds(is_accurate):
            return eps
    raise UsageError(
        f"{target.name} is not given eps, and is right for no usual one. "
        "Say which it has with --domain eps=VALUE, or pass it with --call."
    )


def _within(bench: Bench, values: Mapping[str, Any]) -> Bench:
    domain = bench.setting.domain.but(**{key: (value,) for key, value in values.items()})
    return replace(bench, setting=replace(bench.setting, domain=domain))


def _only_with(
    values: Mapping[str, tuple[Any, ...]], run: Callable[[Call], Reply]
) -> Callable[[Call], Reply]:
    def run_or_decline(call: Call) -> Reply:
        for name, value in call.parameters:
            if name in values and value not in values[name]:
                raise Trouble("unsupported", f"its {name} cannot be chosen")
        return run(call)

    return run_or_decline
