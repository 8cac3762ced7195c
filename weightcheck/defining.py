"""`weightcheck.operation`."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, signature
from math import isfinite
from numbers import Real
from typing import Any, get_args

from weightcheck.errors import UsageError, one_of
from weightcheck.oracles.oracle import OUTPUT, Evaluation
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.generation.values import Values
from weightcheck.properties.operation import Operation
from weightcheck.properties.ops.written import KINDS, MOST_GROUPS, RESERVED, ROWS, Written
from weightcheck.properties.spec.arguments import COUNT, DType, Option, Tensor
from weightcheck.properties.spec.geometry import PER_SLICE, Pattern
from weightcheck.properties.strategies import MAX_RANK

STEPS = (
    "+ - * / **, abs(), the methods sqrt(), sum(), mean() and peak(), "
    "and the functions of weightcheck.formulas"
)

Description = Tensor | str | Iterable[float]


def operation(
    over: str = "", /, **arguments: Description
) -> Callable[[Callable[..., Node]], Operation]:
    """A decorator that makes an operation of a formula.

    The formula's first argument is the tensor. Each keyword here describes an argument: as a
    `weightcheck.formulas.Tensor`; as an array with a number for each "column", "row" or "element"
    of the tensor; or as the numbers to try for it. `over` names the axes that reductions run over,
    by default the last.
    """
    if not isinstance(over, str):
        raise UsageError("write @weightcheck.operation() with its brackets")

    def declare(formula: Callable[..., Node]) -> Operation:
        try:
            declared = Written(formula, _specs(formula, arguments, over), over)
            _try_out(declared)
        except UsageError as error:
            raise UsageError(f"the formula {formula.__name__}: {error}") from None
        return declared

    return declare


def _specs(
    formula: Callable[..., Node], described: Mapping[str, Any], over: str
) -> dict[str, Tensor | Option]:
    parameters = signature(formula).parameters
    if not parameters or any(
        p.kind != Parameter.POSITIONAL_OR_KEYWORD for p in parameters.values()
    ):
        raise UsageError("its arguments must be plain ones, the tensor first")
    first, *others = parameters
    for name in described:
        one_of("argument", name, parameters)
    tensor = described.get(first, ROWS)
    if (
        not isinstance(tensor, Tensor)
        or tensor.optional
        or tensor.dtype != "data"
        or tensor.shape == PER_SLICE
    ):
        raise UsageError(
            f"{first} must be a Tensor of the audit's dtype with axes of its own, and not optional"
        )
    pattern = _pattern(first, tensor)
    for axis in over.split():
        one_of(f"axis of {first}", axis, pattern.axes)
    highest = MAX_RANK if pattern.runs else pattern.lowest_rank
    fitting = [rank for rank in tensor.ranks if rank in range(pattern.lowest_rank, highest + 1)]
    if not fitting or not all(rank in range(1, MAX_RANK + 1) for rank in tensor.ranks):
        raise UsageError(
            f"{first} cannot have the ranks {tensor.ranks!r}: "
            "they are from 1 to 5, and must fit its shape"
        )

    specs: dict[str, Tensor | Option] = {first: tensor}
    for name in others:
        if name not in described:
            raise UsageError(f'say what {name} is, as in {name}="column" or {name}=[1e-6, 1e-5]')
        specs[name] = _spec(name, described[name], first, pattern)
    for name, spec in specs.items():
        taken = (*RESERVED, *(f"d{x}" for x in parameters)) if isinstance(spec, Tensor) else ()
        if name in ("dim", "function", *taken):
            raise UsageError(f"the name {name} is taken. Call the argument something else.")
    _check_products(specs, first)
    return specs


def _spec(name: str, description: Any, first: str, pattern: Pattern) -> Tensor | Option:
    if isinstance(description, str):
        description = KINDS[one_of("kind of array", description, KINDS)]
    if isinstance(description, Tensor):
        own = pattern if description.shape == PER_SLICE else _pattern(name, description)
        for axis in own.axes:
            if axis not in pattern.axes or (axis in own.runs) != (axis in pattern.runs):
                star = "*" * (axis in own.runs)
                raise UsageError(f"{name} has the axis {star}{axis}, which {first} lacks")
        return description
    values = list(description) if isinstance(description, Iterable) else [description]
    if not values or not all(isinstance(value, Real) and isfinite(value) for value in values):
        raise UsageError(f"{name} must be a list of finite numbers, not {description!r}")
    if name not in pattern.axes or pattern == Pattern.of(str(ROWS.shape)):
        return Option([float(value) for value in values])
    if name in pattern.runs or not all(map(COUNT.holds, values)):
        raise UsageError(f"{name} is the length of one axis, so it must be {COUNT.demand}")
    return Option(values, COUNT, span=(1, MOST_GROUPS))


def _pattern(name: str, tensor: Tensor) -> Pattern:
    if not isinstance(tensor.values, Values):
        raise UsageError(f"the values of {name} must be such as weightcheck.formulas.FACTORS")
    one_of(f"dtype of {name}", tensor.dtype, get_args(DType))
    try:
        if not isinstance(tensor.shape, str) or "dim" in (pattern := Pattern.of(tensor.shape)).axes:
            raise ValueError(f'it must be text such as "n (groups c) *s", not {tensor.shape!r}')
    except ValueError as error:
        raise UsageError(f"the shape of {name}: {error}") from None
    return pattern


def _check_products(specs: Mapping[str, Any], first: str) -> None:
    """A shape must say how long each axis is."""
    for group in Pattern.of(specs[first].shape).dimensions:
        if len(unknown := [axis for axis in group if axis not in specs]) > 1:
            raise UsageError(
                f"the shape of {first} does not say how long {' and '.join(unknown)} each are. "
                f"Make {unknown[0]} an argument, as in {unknown[0]}=[1, 2, 3]."
            )


def _try_out(declared: Written) -> None:
    """Now, rather than in the middle of an audit: each choice, and each optional array left out."""
    setting, rows = Setting.plain(), [[3, 4, 12], [1, 2, 5]]
    cases = [declared.scaled_to(setting, rows, 1, turn) for turn in range(declared.turns)]
    for name in (name for name, tensor in declared.tensors.items() if tensor.optional):
        arrays = {k: x for k, x in cases[0].arrays.items() if k not in (name, f"d{name}")}
        cases.append(Case(arrays, cases[0].parameters))
    for case in cases:
        question = declared.question(case, setting)
        try:
            _, results = question.trace()
            if [*results] != [OUTPUT] or not isinstance(results[OUTPUT], Node):
                raise UsageError("it must return one array")
            (right,) = Evaluation(question, "value", "stepwise").rows()
        except UsageError:
            raise
        except Exception as error:
            absent = [f" with {k}=None" for k in declared.tensors if k not in case.arrays]
            where = "".join([*absent, _step(error, declared.formula)])
            raise UsageError(
                f"{type(error).__name__}{where}: {error}. It may use {STEPS}."
            ) from None
        output = question.results[OUTPUT]
        if right.value.shape != (output.height, output.width):
            raise UsageError(f"its result must have the shape of {declared.first}")


def _step(error: Exception, formula: Callable[..., Node]) -> str:
    """The formula's own line at which it went wrong."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == formula.__code__.co_filename]
    return f" in line {own[-1].lineno}, `{own[-1].line}`" if own and own[-1].line else ""
