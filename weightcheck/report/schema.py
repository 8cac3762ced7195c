"""Records from the JSON of a file, with each field held to its declared type."""

from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from reprlib import repr as brief
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from weightcheck.errors import hint

R = TypeVar("R")

NOT_FINITE = ("inf", "-inf", "nan")  # as strict JSON spells them
NOUNS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def parse(record: type[R], data: object, closed: bool = False) -> R:
    """Raises ValueError with the place of the damage. A closed file has no keys but ours."""
    return cast(R, _parse(record, data, "", closed))


def _parse(kind: Any, value: Any, place: str, closed: bool) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is UnionType:
        (other,) = set(arguments) - {NoneType}
        return None if value is None else _parse(other, value, place, closed)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{place} is {brief(value)}, not one of {', '.join(arguments)}")
        return value
    if kind is float and (value in NOT_FINITE or (type(value) is int and abs(value) < 2**63)):
        return float(value)

    plain = dict if is_dataclass(kind) else origin or kind
    if type(value) is not plain:
        raise ValueError(f"{place} is {brief(value)}, not {NOUNS[plain]}")
    if origin is list:
        return [_parse(arguments[0], x, f"{place}[{i}]", closed) for i, x in enumerate(value)]
    if origin is dict:
        return {k: _parse(arguments[1], x, f"{place}.{k}", closed) for k, x in value.items()}
    return _record(kind, value, place, closed) if is_dataclass(kind) else value


def _record(record: Any, entry: dict[str, Any], place: str, closed: bool) -> Any:
    """A field with a default may be absent, as it is from the files of earlier releases."""
    kinds, prefix, values = _kinds(record), place and f"{place}.", {}
    for key in entry if closed else ():
        if key not in kinds:
            raise ValueError(f"{prefix}{key} is not a key. {hint(key, kinds)}".strip())
    for field in fields(record):
        name = field.name
        if name in entry:
            values[name] = _parse(kinds[name], entry[name], prefix + name, closed)
        elif field.default is field.default_factory is MISSING:
            raise ValueError(f"{prefix}{name} is missing")
    return record(**values)


_kinds = cache(get_type_hints)
