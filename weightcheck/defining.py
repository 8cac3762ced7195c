"""`weightcheck.operation`."""

from collections.abc import Callable, Iterable
from inspect import Parameter, signature
from math import isfinite
from numbers import Real
from typing import Any, cast, get_args

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.formats import FLOAT32
from weightcheck.oracles.written import Rows
from weightcheck.properties.case import Setting
from weightcheck.properties.operation import Operation
from weightcheck.properties.written import Kind, Written

STEPS = "+ - * / **, abs(), and the methods sqrt(), sum(), mean() and peak()"
# Names that a case or a standalone script has a use for.
RESERVED = (
    *("cotangent", "f", "twin", "np", "device", "inputs", "parameters", "results"),
    *("placed", "memory", "low", "high", "value", "put", "read", "wide", "within", "load"),
)


def operation(**arguments: Kind | Iterable[float]) -> Callable[[Callable[..., Rows]], Operation]:
    """A decorator that makes an operation of a formula, which works along the last axis.

    The formula's first argument is the tensor. Each keyword here describes another: an array with
    a number for each "column", "row" or "element" of the tensor, or the numbers to try for it.
    """

    def declare(formula: Callable[..., Rows]) -> Operation:
        try:
            return _declared(formula, arguments)
        except UsageError as error:
            raise UsageError(f"the formula {formula.__name__}: {error}") from None

    return declare


def _declared(formula: Callable[..., Rows], arguments: dict[str, Any]) -> Written:
    parameters = signature(formula).parameters
    if not parameters or any(
        p.kind != Parameter.POSITIONAL_OR_KEYWORD for p in parameters.values()
    ):
        raise UsageError("its arguments must be plain ones, the tensor first")
    first, *others = parameters
    for name in arguments:
        one_of("argument", name, others)
    for name in parameters:
        is_array = name == first or isinstance(arguments.get(name), str)
        if name == "dim" or (is_array and name in (*RESERVED, *(f"d{x}" for x in parameters))):
            raise UsageError(f"the name {name} is taken. Call the argument something else.")
    kinds: dict[str, Kind] = {}
    numbers: dict[str, list[float]] = {}
    for name in others:
        if name not in arguments:
            raise UsageError(f'say what {name} is, as in {name}="column" or {name}=[1e-6, 1e-5]')
        if not isinstance(arguments[name], str):
            numbers[name] = _numbers(name, arguments[name])
        elif numbers:
            raise UsageError(f"its arrays must come before its numbers, and {name} does not")
        else:
            kinds[name] = cast(Kind, one_of("kind of array", arguments[name], get_args(Kind)))
    _try_out(declared := Written(formula, first, kinds, numbers))
    return declared


def _numbers(name: str, given: Any) -> list[float]:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values or not all(isinstance(value, Real) and isfinite(value) for value in values):
        raise UsageError(f"{name} must be a list of finite numbers, not {given!r}")
    return list(map(float, values))


def _try_out(declared: Written) -> None:
    """Now, rather than in the middle of an audit."""
    setting = Setting(FRAMEWORKS["numpy"], FLOAT32)
    for turn in declared.orders:
        case = declared.scaled_to(setting, [[3, 4, 12], [1, 2, 5]], 1, turn)
        try:
            (right,) = declared.oracle.fast(declared.question(case, setting, "value"), "value")
        except Exception as error:
            raise UsageError(f"{type(error).__name__}: {error}. It may use {STEPS}.") from None
        if np.shape(right.value) != case.first.shape:
            raise UsageError(f"its result must have the shape of {declared.inputs[0]}")
