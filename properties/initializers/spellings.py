"""The names of variance scaling's distributions on which libraries disagree.

JAX's "normal" is untruncated, and it knows no "untruncated_normal". keras's "normal" is truncated.
"""

from collections.abc import Callable, Iterable

from weightcheck.impls.interface import Reply
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers.distribution import follows_law
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, Refused, Unsupported
from weightcheck.properties.trial import Trial

DISPUTED = ("normal", "untruncated_normal")
UNKNOWN = "wobbly"


def of_plain_normal(setting: Setting) -> str:
    return "normal" if setting.convention.normal_means == "untruncated" else "untruncated_normal"


def spelled(name: str, cases: Callable[[Setting], Iterable[Case]]) -> Property:
    meaning = f'distribution="{name}" gives its law, or is refused by raising'
    return Property(
        f"spelled_{name}",
        meaning,
        _gives_its_law,
        applies=lambda setting: "distribution" not in setting.domain,  # which says what it takes
        cases=cases,
        conventional=True,
        optional=True,
    )


def _gives_its_law(trial: Trial) -> Judged:
    name = trial.case.parameters["distribution"]
    try:
        trial.answer()
    except Refused as refusal:
        raise Unsupported(f'given "{name}", the call {refusal}') from None
    # Code that ends in a bare `else` answers to a name that it has never heard of.
    if name != of_plain_normal(trial.setting) and _takes_any_name(trial):
        raise Unsupported(f'the target takes any distribution, so it may not know "{name}"')
    return follows_law(trial)


def _takes_any_name(trial: Trial) -> bool:
    unknown = trial.case.with_parameters(distribution=UNKNOWN, draws=1)
    try:
        return isinstance(trial.on(unknown).answer(), Reply)
    except Unsupported:
        return False
