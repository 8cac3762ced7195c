"""Properties that every slice operation has."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby, islice
from operator import or_

import numpy as np

from weightcheck.oracles.expected import Expected
from weightcheck.properties.accuracy import ACCURACY, derivative, is_accurate, matches_oracle, runs
from weightcheck.properties.case import QUANTITY, Case, Setting
from weightcheck.properties.conduct import (
    CONDUCT,
    MODEST,
    modes_that_are_right,
    refuses,
    survives_empty,
)
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation, prefixed
from weightcheck.properties.slices.operation import SliceOperation, SweptOperation
from weightcheck.properties.slices.ranges import range_properties
from weightcheck.properties.slices.sweep import Sweep
from weightcheck.properties.trial import Trial


def swept_properties(operation: SweptOperation) -> list[Property]:
    """What must hold in the working range, whatever is computed."""
    return [
        *ACCURACY,
        *CONDUCT,
        Property(
            "independence",
            "a NaN in one slice leaves the others right",
            partial(slices_are_independent, operation),
            every=3,
        ),
        # JAX derives reverse mode from the forward rules, so `gradient` tries those on every shape.
        replace(
            derivative("forward_mode", "forward mode is within budget", "forward", "gradient"),
            cases=partial(_some_shapes, operation, every=6),
        ),
        Property(
            "eager",
            "the result is also right without jit",
            partial(matches_oracle, mode="eager"),
            applies=lambda setting: setting.uses("eager"),
            cases=partial(_some_shapes, operation, every=40),
            follows=("accuracy",),
            conventional=True,
        ),
    ]


def slice_properties(operation: SliceOperation, *own: Property) -> list[Property]:
    """The common properties and the operation's own, errors first."""
    common = [
        *swept_properties(operation),
        *range_properties(operation),
        Property(
            "summation",
            "long sums are nearly as accurate as blocked ones",
            _sums_in_blocks,
            "warning",
            cases=partial(_long_sums, operation),
            needs=("runs", "signature", "accuracy"),
        ),
        refuses("invalid_dim", "a dim out of range", partial(_invalid_dims, operation)),
    ]
    kept = [prop for prop in common if prop.name not in operation.omits]
    empty = handles_empty(lambda setting: operation.scaled_to(setting, np.ones((3, 3)), 1.0))
    return sorted([*kept, *own, empty], key=lambda prop: prop.severity)


def handles_empty(square: Callable[[Setting], Case]) -> Property:
    """From a 3×3 case. It goes last, since it is the likeliest to take the worker down."""
    return Property(
        "empty",
        "an empty array gives an empty result or raises",
        survives_empty,
        "warning",
        cases=lambda setting: _emptied(square(setting)),
        needs=("runs", "signature"),
        shrinks=False,
    )


def slices_are_independent(operation: SweptOperation, trial: Trial) -> Judged:
    slicing = operation.slicing(trial.case, trial.setting.convention)
    if slicing.count < 2 or trial.case.first.size > MODEST:
        raise NotJudged
    rows = slicing.rows(trial.case.first).copy()
    # An end of the slice, where a neighbour's loop would overrun into it.
    rows[slicing.count // 2, [0, -1]] = np.nan
    poisoned = trial.on(trial.case.with_first(np.ascontiguousarray(slicing.restore(rows))))
    modes = modes_that_are_right(trial)

    def others_only(right: Expected) -> Expected:
        shape = slicing.shape if right.value.size == rows.size else slicing.keepdims
        hit = np.isnan(poisoned.case.first).any(slicing.reduced, keepdims=True)
        hit = np.broadcast_to(hit, shape).reshape(right.value.shape)
        return right.only(~hit)

    for what in map(QUANTITY.__getitem__, modes):
        poisoned.assume(what, list(map(others_only, trial.expected(what))))
    with prefixed("with a NaN in another slice"):
        runs(poisoned)
        return reduce(or_, (matches_oracle(poisoned, mode) for mode in modes))


def _sums_in_blocks(trial: Trial) -> Judged:
    trial.presume(is_accurate)
    try:
        return is_accurate(trial, "blocked")
    except Violation as violation:
        message = "the result is within budget, but far less accurate than with a blocked sum"
        raise replace(violation, message=message) from None


def _some_shapes(operation: SweptOperation, setting: Setting, every: int) -> Iterator[Case]:
    """The sweep's cases for one in so many of its shapes and parameters, each a compilation."""
    sweep = Sweep(setting, operation.orders, operation.whole)
    groups = groupby(sweep, lambda recipe: (recipe.shape, recipe.dim, recipe.p, recipe.limit))
    for _, recipes in islice(groups, 0, None, every):
        yield from operation.build_all(recipes, setting)


def _long_sums(operation: SliceOperation, setting: Setting) -> Iterator[Case]:
    """On a constant slice, the rounding errors of a running sum all point the same way."""
    length = 2**16 if setting.profile.full_sweep else 2**14
    yield operation.scaled_to(setting, np.repeat([[0.3], [1.1], [7.0]], length, 1), 16.0)


def _invalid_dims(operation: SliceOperation, setting: Setting) -> Iterator[Case]:
    case = operation.scaled_to(setting, [[3, 4], [5, 12]], 1.0)
    transposed = replace(case, arrays={name: x.T.copy() for name, x in case.arrays.items()})
    # Each would be valid if it wrapped around.
    by_dim = (case, transposed) if case.parameters["dim"] == 0 else (transposed, case)
    yield by_dim[0].with_parameters(dim=2)
    yield by_dim[1].with_parameters(dim=-3)


def _emptied(case: Case) -> Iterator[Case]:
    for axis in (0, 1):
        arrays = {k: x.take([], axis) if x.shape[axis] == 3 else x for k, x in case.arrays.items()}
        yield replace(case, arrays=arrays)
