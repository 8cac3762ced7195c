"""Arrays, calls and mismatches as short text and plain data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.properties.numbers import shortest, significant
from weightcheck.properties.outcomes import Mismatch

SHOWN = 12  # elements, up to which an array is written out


def number(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def nested(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(nested, values))}]"
    return number(values)


def as_list(array: Array, format: Format) -> Any:
    """Nested lists of the shortest decimals that stand for these values."""
    short = [shortest(value, format) for value in array.astype(float).ravel().tolist()]
    return np.reshape(short, array.shape).tolist()


def array_text(array: Array) -> str:
    format, size = FORMATS[array.dtype.name], "×".join(map(str, array.shape))
    if array.size == 0:
        return f"an empty {size} array"
    if array.size <= SHOWN:
        return nested(as_list(array, format))
    flat = array.ravel()
    if (flat == flat[0]).all():
        return f"{size} of {nested(as_list(flat[:1], format)[0])}"
    head, tail = (nested(as_list(part, format))[1:-1] for part in (flat[:3], flat[-2:]))
    return f"{size} of {head}, …, {tail}"


def _short(value: Any) -> str:
    if not isinstance(value, list):
        return number(value)
    shown = map(_short, value) if len(value) <= SHOWN else [*map(_short, value[:3]), "…"]
    return f"[{', '.join(shown)}]"


def _scenario_parameters(call: Call) -> Iterator[str]:
    """Those with a leading underscore say what the operands or the options show already."""
    for name, value in call.parameters:
        if name == "steps":
            steps = (f"{do}({nested(rest)[1:-1]})" if rest else do for do, *rest in value)
            yield f"steps: {' → '.join(steps) or 'none'}"
        elif isinstance(value, dict):
            yield from (f"{key}={_short(entry)}" for key, entry in value.items())
        elif not name.startswith("_"):
            yield f"{name}={_short(value)}"


def call_text(call: Call) -> str:
    def operands(first: int, last: int | None) -> list[str]:
        return [
            f"{x.name}={array_text(x.values)}" + f" ({x.layout})" * (x.layout != "contiguous")
            for x in call.operands[first:last]
        ]

    parameters = [f"{name}={_short(value)}" for name, value in call.parameters]
    if call.scenario:
        return "  ".join([*operands(0, None), *_scenario_parameters(call)])
    if call.plain:
        return "  ".join([*(f"shape={x.values.shape}" for x in call.inputs), *parameters])
    if sampling := call.sampling:
        (blank,), layer = call.inputs, sampling.layer
        what = [
            f"shape={blank.values.shape}" + f" ({blank.layout})" * (blank.layout != "contiguous")
        ]
        if layer:
            sizes = [
                key for key in ("inputs", "outputs", "kernel", "groups", "bias") if layer[key] != []
            ]
            what = [f"the {layer['part']} of {layer['kind']}", *(f"{k}={layer[k]}" for k in sizes)]
        return "  ".join(
            [*what, *parameters, f"({sampling.draws} draws from seed {sampling.seed})"]
        )
    count = len(call.inputs)
    return "  ".join([*operands(0, count), *parameters, *operands(count, None)])


def mismatch_data(mismatch: Mismatch, format: Format) -> dict[str, Any]:
    """The worst element, and the whole arrays if they are small."""
    index, expected = mismatch.index, mismatch.expected
    digits = int(format.precision * np.log10(2)) + 3
    right = np.where(np.isinf(expected.budget), np.nan, expected.value)

    # A result may be wider than the format, whose shortest decimal could then hide the error.
    short = np.longdouble(shortest(float(mismatch.observed[index]), format))
    looks_right = abs(short - expected.value[index]) <= expected.budget[index]

    def observed(values: Array) -> Any:
        with np.errstate(over="ignore"):
            stored = np.array_equal(format.round(values).astype(values.dtype), values, True)
        return as_list(values, format) if stored and not looks_right else precise(values)

    def precise(values: Array) -> Any:
        short = [significant(value, digits) for value in values.astype(float).ravel().tolist()]
        return np.reshape(short, values.shape).tolist()

    data = {
        "quantity": mismatch.name,
        "index": list(index),
        "observed": observed(np.asarray(mismatch.observed[index])),
        "right": precise(np.asarray(right[index])),
        "allowed": significant(float(expected.budget[index]), 2),
    }
    if right.size <= SHOWN:
        data |= {"all_observed": observed(mismatch.observed), "all_right": precise(right)}
    return data


def mismatch_lines(data: dict[str, Any]) -> list[tuple[str, str]]:
    whole = "all_right" in data
    place = f" at {data['index']}" if not whole or np.size(data["all_right"]) > 1 else ""
    return [
        ("observed", nested(data["all_observed"]) if whole else number(data["observed"]) + place),
        ("right", nested(data["all_right" if whole else "right"])),
        ("allowed", f"±{number(data['allowed'])}{place * whole}"),
    ]
