"""Calls to batch norm, the ResNet unit and folding. Each takes the arrays, then the parameters."""

import inspect
from contextlib import suppress
from typing import Any

OPTIONAL_KEYWORDS = ("padding", "dilation", "groups", "act")


def unit_arguments(function: Any, kit: Any, values: Any) -> tuple[list[Any], dict[str, Any]]:
    """Batch norm has five arrays and the unit more. Running statistics have no gradient."""
    x, *arrays = (value for value in values if isinstance(value, kit.array))
    names = ["stride", "stride_z"] * (len(arrays) > 4) + ["momentum", "eps", "layout", "training"]
    parameters = values[1 + len(arrays) :]
    keywords = dict(zip(names, parameters, strict=False))
    optional = dict(zip(OPTIONAL_KEYWORDS, parameters[len(names) :], strict=False))
    with suppress(TypeError, ValueError):  # compiled code may have no signature
        named: Any = inspect.signature(function).parameters if optional else {}
        keywords |= {name: value for name, value in optional.items() if name in named}
        # Where the target works out the usual padding itself, that is tried too.
        if "padding" in named and named["padding"].default is None and optional["dilation"] == 1:
            usual = keywords["padding"] == (arrays[0].shape[2] - 1) // 2
            keywords |= {"padding": None} if usual else {}

    def branch(group: Any) -> Any:
        return (*group[:-2], *map(kit.frozen, group[-2:])) if group else None

    if len(arrays) == 4:
        return [x, *branch(arrays)], keywords
    z = arrays[5] if len(arrays) > 5 else None
    return [x, branch(arrays[:5]), z, branch(arrays[6:])], keywords


def unit_parts(result: Any, arguments: Any) -> list[Any]:
    """y, the running statistics, and each intermediate or None."""
    is_unit = len(arguments) == 4
    ends = ["", "_z"] if is_unit and arguments[3] else [""]
    form = "y, (new_mean, new_var)" + ", shortcut_stats" * is_unit
    parts = list(result) if isinstance(result, tuple | list) else []
    saved = parts.pop() if parts and isinstance(parts[-1], dict) else {}
    if len(parts) != 2 + is_unit:
        raise TypeError(f"the result must be {form}")
    if is_unit and not arguments[3] and parts.pop() is not None:
        raise TypeError("shortcut_stats must be None without a shortcut")
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in parts[1:]):
        raise TypeError(f"the result must be {form}, with the statistics as pairs")
    stages = ["conv"] * is_unit + ["saved_mean", "saved_invstd"]
    stages = [stage + end for end in ends for stage in stages] + ["mask"] * is_unit
    if unknown := [key for key in saved if key not in stages and saved[key] is not None]:
        raise TypeError(f"the intermediates here are {', '.join(stages)}, not {unknown[0]!r}")
    if saved.get("mask") is not None:
        saved = saved | {"mask": saved["mask"] * 1.0}
    return [parts[0], *(x for pair in parts[1:] for x in pair), *map(saved.get, stages)]


def unit_results(function: Any, kit: Any, *values: Any) -> list[Any]:
    arguments, keywords = unit_arguments(function, kit, values)
    return unit_parts(function(*arguments, **keywords), arguments)


def unit_output(function: Any, kit: Any, *values: Any) -> Any:
    return unit_results(function, kit, *values)[0]


def unit_steps(function: Any, kit: Any, *values: Any) -> list[Any]:
    """The statistics after each of three steps, on x, −x and x. Each gets what the last gave."""
    arguments, keywords = unit_arguments(function, kit, values)
    history = []
    for _ in range(3):
        parts = unit_parts(function(*arguments, **keywords), arguments)
        if len(arguments) == 5:
            arguments = [-arguments[0], *arguments[1:3], *parts[1:3]]
            history += parts[1:3]
            continue
        x, main, z, shortcut = arguments
        arguments = [-x, (*main[:3], *parts[1:3]), z, shortcut]
        if shortcut:
            arguments[2:] = -z, (*shortcut[:3], *parts[3:5])
        history += parts[1 : 5 if shortcut else 3]
    return history


def unit_unfused(function: Any, kit: Any, *values: Any) -> list[Any]:
    """The result, and its two summands from plain calls: t = relu(t) − relu(−t)."""
    (x, main, z, shortcut), keywords = unit_arguments(function, kit, values)

    def normalized(source: Any, arrays: Any, stride: int) -> Any:
        negated = (arrays[0], -arrays[1], -arrays[2], *arrays[3:])
        plain = keywords | {"stride": stride, "stride_z": 1}
        above, below = (function(source, a, None, None, **plain)[0] for a in (arrays, negated))
        return above - below

    fused = function(x, main, z, shortcut, **keywords)[0]
    residual = normalized(z, shortcut, keywords["stride_z"]) if shortcut else z
    return [fused, normalized(x, main, keywords["stride"]), residual]


def folding_results(function: Any, kit: Any, *values: Any) -> list[Any]:
    *arrays, eps, groups, transposed = values
    if len(arrays) == 5:  # the convolution has no bias
        arrays.insert(1, None)
    result = function(*arrays, eps=eps, groups=groups, transposed=transposed)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("the result must be weight, bias")
    return list(result)
