"""Diagnosis: the conventions under which a failing target would pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from weightcheck.oracles.conventions import Convention
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Bench, Property
from weightcheck.properties.outcomes import OutOfPatience
from weightcheck.properties.trial import Trial

# A convention that breaks one of these, or a decisive property, explains nothing.
BASIC = ("runs", "signature")


def diagnose(
    bench: Bench, failures: Sequence[tuple[Property, Case]]
) -> dict[str, list[dict[str, Any]]]:
    """For each failed property, every smallest change of convention that cures it everywhere."""
    declared = bench.setting.convention
    explanations: dict[str, list[dict[str, Any]]] = {prop.name: [] for prop, _ in failures}
    with suppress(OutOfPatience):
        candidates = dict.fromkeys(bench.operation.candidate_conventions(bench)) if failures else {}
        for candidate in sorted(
            candidates, key=lambda candidate: len(changes(declared, candidate))
        ):
            keys = changes(declared, candidate)
            under_candidate = replace(bench, setting=replace(bench.setting, convention=candidate))
            unexplained = [
                (prop, witness)
                for prop, witness in failures
                if not any(known.items() <= keys.items() for known in explanations[prop.name])
            ]
            if keys and unexplained:
                for name in _cured(under_candidate, unexplained):
                    explanations[name].append(keys)
    return explanations


def changes(declared: Convention, candidate: Convention) -> dict[str, Any]:
    before, after = asdict(declared), asdict(candidate)
    differing = {key for key in after if after[key] != before[key]}
    if differing & {"eps", "eps_mode"} and candidate.eps:  # neither means much alone
        differing |= {"eps", "eps_mode"}
    return {key: value for key, value in after.items() if key in differing}


def _cured(bench: Bench, failures: Sequence[tuple[Property, Case]]) -> list[str]:
    operation, setting = bench.operation, bench.setting
    hopeful = []
    for prop, witness in failures:
        cases = [witness] * operation.in_range(witness, setting)
        cases += prop.cases(setting) if prop.cases else []
        if not any(Trial(bench, case).violation(prop.check) for case in cases):
            hopeful.append(prop)

    basic = [prop for prop in operation.properties if prop.name in BASIC or prop.decisive]
    judged = False
    fixed_cases = chain(operation.cases(setting), operation.further_cases(setting))
    for case in fixed_cases if hopeful else ():
        trial = Trial(bench, case)
        hopeful = [prop for prop in hopeful if prop.cases or not trial.violation(prop.check)]
        if not hopeful or any(trial.violation(prop.check) for prop in basic):
            return []
        judged = judged or all(trial.holds(prop.check) for prop in basic)
    return [prop.name for prop in hopeful if judged]
