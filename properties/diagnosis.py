"""Diagnosis: the conventions under which a failing target would pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from weightcheck.oracles.conventions import Convention
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import OutOfPatience
from weightcheck.properties.trial import Bench, Trial

# A convention that breaks one of these, or a decisive property, explains nothing.
BASIC = ("runs", "signature")


def diagnose(
    bench: Bench, failures: Sequence[tuple[Property, Case]]
) -> dict[str, list[dict[str, Any]]]:
    """For each failed property, every smallest change of convention that cures it everywhere."""
    declared = bench.setting.convention
    explanations: dict[str, list[dict[str, Any]]] = {prop.name: [] for prop, _ in failures}
    with suppress(OutOfPatience):
        rivals = dict.fromkeys(bench.operation.rivals(bench)) if failures else {}
        for rival in sorted(rivals, key=lambda rival: len(changes(declared, rival))):
            keys = changes(declared, rival)
            under_rival = replace(bench, setting=replace(bench.setting, convention=rival))
            unexplained = [
                (prop, witness)
                for prop, witness in failures
                if not any(known.items() <= keys.items() for known in explanations[prop.name])
            ]
            if keys and unexplained:
                for name in _cured(under_rival, unexplained):
                    explanations[name].append(keys)
    return explanations


def changes(declared: Convention, rival: Convention) -> dict[str, Any]:
    before, after = asdict(declared), asdict(rival)
    differing = {key for key in after if after[key] != before[key]}
    if differing & {"eps", "eps_mode"} and rival.eps:  # neither means much alone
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
    for case in operation.cases(setting) if hopeful else ():
        trial = Trial(bench, case)
        hopeful = [prop for prop in hopeful if prop.cases or not trial.violation(prop.check)]
        if not hopeful or any(trial.violation(prop.check) for prop in basic):
            return []
        judged = judged or all(trial.holds(prop.check) for prop in basic)
    return [prop.name for prop in hopeful if judged]
