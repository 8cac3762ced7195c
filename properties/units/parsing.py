"""A caller's own arguments and results, for `assert_accurate`."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.unit import BRANCH, Unit, is_wide
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import like
from weightcheck.properties.units import checks
from weightcheck.properties.units.arguments import (
    FROM_NHWC,
    OPTIONAL,
    format_of,
    permuted,
    unit_of,
    validate,
)


def branch(name: str, arrays: Any, end: str) -> dict[str, Any]:
    if not isinstance(arrays, list) or len(arrays) != len(BRANCH):
        raise ValueError(f"{name} must be ({', '.join(BRANCH)})")
    return {part + end: array for part, array in zip(BRANCH, arrays, strict=True)}


def case(
    arrays: Mapping[str, Any], defaults: Mapping[str, Any], values: Sequence[Any], setting: Setting
) -> Case:
    """A keyword that was left out has the layer's default."""
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError(f"{name} is not an array: its type is {type(array).__name__}")
    parameters = {}
    for (key, default), value in zip(defaults.items(), values, strict=True):
        if value is None and key != "act":
            value = default
        elif isinstance(default, float):
            value = float(value)
        if key not in OPTIONAL or value != default:
            parameters[key] = int(value) if isinstance(value, Integral) else value
    validate(found := Case(arrays, parameters), setting)
    return found.with_parameters(training=bool(parameters["training"]))


def results(result: Any, case: Case) -> dict[str, Array | None]:
    """From the whole result, or from y alone. What was not handed back is None."""
    format = FORMATS[case.first.dtype.name]
    unit = unit_of(case, Setting(FRAMEWORKS["numpy"], format))
    parts = _by_name(result, unit) if isinstance(result, list) else {"y": result}

    def checked(name: str) -> Array | None:
        if name not in parts or (name.startswith("saved") and not unit.training):
            return None
        dtype = format_of(name, format).dtype
        if name in unit.stages:  # which may be kept in any type
            dtype = getattr(parts[name], "dtype", dtype)
        model = np.empty(unit.shape[3:] if is_wide(name) else unit.shape, dtype)
        model = permuted(model, FROM_NHWC[case.parameters["layout"]])
        return like(model, parts[name], checks.words(name))

    return {checks.words(name): checked(name) for name in unit.results}


def _by_name(result: list[Any], unit: Unit) -> dict[str, Any]:
    saved = result[-1] if result and isinstance(result[-1], dict) else {}
    y, *pairs = [part for part in result if part is not None and part is not saved] or [None]
    if [isinstance(pair, list) and len(pair) for pair in pairs] != [2] * len(unit.branches):
        raise TypeError("the result must be y, or y and a (mean, var) for each branch")
    stages = {name: array for name, array in saved.items() if array is not None}
    if unknown := [name for name in stages if name not in unit.stages]:
        raise TypeError(f"the intermediates here are {', '.join(unit.stages)}, not {unknown[0]!r}")
    statistics = (array for pair in pairs for array in pair)
    return {"y": y, **dict(zip(unit.statistics, statistics, strict=True)), **stages}
