"""What must hold when max-norm is applied to a model's children, be they one or many."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from operator import or_

from weightcheck.impls.interface import Reply
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import nan_kept
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.stateful.operation import (
    RUNS,
    facts_of,
    is_right,
    keeps_bits,
    keeps_objects,
    missing,
    on_views,
)
from weightcheck.properties.trial import Trial

# The weights that are to be limited, as "<position of the child>.weight".
Rights = Callable[[Trial], Mapping[str, Expected]]

SOURCES = ('facts["before"]', 'facts["after"]')


def kind_of(rank: int) -> str:
    return {1: "layer_norm", 2: "linear"}.get(rank, "conv")


def _limits(rights: Rights, trial: Trial, views: bool = False) -> Judged:
    facts, call = facts_of(trial, views), trial.call(views=views)
    before, after = facts["before"]["arrays"], facts["after"]["arrays"]

    def judge(key: str, right: Expected) -> Judged:
        source = f'{SOURCES[1]}["arrays"][{key!r}]'
        if key not in after:
            raise missing(call, f"the model no longer stores {key}", key, f'{SOURCES[1]}["arrays"]')
        judged = is_right(call, key, after[key], right, trial.setting.format, source)
        return Judged(not right.admits(before[key]).all(), judged.budget_used)

    return reduce(or_, (judge(*entry) for entry in rights(trial).items()), Judged(False))


def _spares_the_rest(rights: Rights, trial: Trial) -> Judged:
    facts = facts_of(trial)
    others = [key for key in facts["before"]["arrays"] if key not in rights(trial)]
    if not others:
        raise NotJudged
    states = (facts["before"], facts["after"])
    keeps_bits(trial.call(), "the call changed {}", states, SOURCES, others)
    return Judged()


def _keeps_parameters(trial: Trial) -> Judged:
    before, after = states = (facts_of(trial)["before"], facts_of(trial)["after"])
    keeps_objects(trial.call(), "the call replaced {}", states, SOURCES, before["objects"])
    for key in sorted(set(before["frozen"]) ^ set(after["frozen"])):
        message = f"the call {'froze' if key in after['frozen'] else 'unfroze'} {key}"
        assertion = f'assert {SOURCES[0]}["frozen"] == {SOURCES[1]}["frozen"]'
        raise Violation("frozen", message, trial.call(), assertion)
    return Judged()


def _first_weight(trial: Trial, reply: Reply, _: str) -> tuple[Array | None, str]:
    return reply.facts["after"]["arrays"].get("0.weight"), f'{SOURCES[1]}["arrays"]["0.weight"]'


def child_properties(
    rights: Rights, with_nan: Callable[[Setting], Iterable[Case]]
) -> list[Property]:
    limits = partial(_limits, rights)
    return [
        RUNS,
        Property(
            "accuracy",
            "each element is within its error budget",
            limits,
            conventional=True,
            decisive=True,
        ),
        Property(
            "others_unchanged",
            "biases, batch norms and all else keep their bits",
            partial(_spares_the_rest, rights),
        ),
        Property(
            "same_parameters",
            "parameters keep their identity, and stay frozen or trainable",
            _keeps_parameters,
            applies=lambda setting: setting.framework.mutable,
        ),
        on_views(limits),
        nan_kept(with_nan, _first_weight),
    ]
