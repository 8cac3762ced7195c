"""`--domain` and `--shape`: read, and held against the operation before anything runs."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from math import inf, isnan
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.oracles.views import Shape
from weightcheck.properties import domain as domains
from weightcheck.properties.case import Setting
from weightcheck.properties.checks.claims import shape_text
from weightcheck.properties.domain import LENGTH_KEYS, SWITCHES, YES_NO, Domain, word
from weightcheck.properties.generation.building import Builder
from weightcheck.properties.generation.patterns import MAX_LENGTH
from weightcheck.properties.operation import Operation
from weightcheck.properties.strategies import MAX_RANK

WORDS = {"none": None, "true": True, "false": False, "yes": True, "no": False}
ROOM = 2  # times the target's arrays, for its temporaries and ours
JUDGING = 256  # bytes for each element that the oracle judges


def parse_domain(domain: object) -> dict[str, Any]:
    """Each key's values, from a value, a list, or text with commas."""
    if not isinstance(domain, Mapping):
        raise UsageError(f"domain must be a dict or a table, not {domain!r}")
    return {str(key): _values(str(key), values) for key, values in domain.items()}


def _values(key: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str):
        given = [part.strip() for part in given.split(",")]
    values = list(map(_value, given if isinstance(given, list | tuple | range | set) else [given]))
    if key == "rank":
        choices = [str(rank) for rank in range(1, MAX_RANK + 1)]
        return tuple(sorted({int(one_of("rank", word(x), choices)) for x in values or [""]}))
    if not values or "" in values:
        raise UsageError(f"the domain is empty: {key} has no value")
    if key in SWITCHES:
        if not all(isinstance(value, bool) for value in values):
            raise UsageError(f"the domain's {key} must be yes or no, not {_text(values)}")
        return (YES_NO[any(values)],)
    if key in LENGTH_KEYS and not (len(values) == 1 and type(values[0]) is int and values[0] > 0):
        raise UsageError(
            f"the domain's {key} must be one whole number from 1 up, not {_text(values)}"
        )
    return tuple(dict.fromkeys(values))


def _value(given: Any) -> Any:
    if isinstance(given, np.generic):
        return given.item()
    if given is None or isinstance(given, int | float):
        return given
    if not isinstance(given, str):
        raise UsageError(f"a domain's values are numbers or words, not {given!r}")
    for number in (int, float):
        with suppress(ValueError):
            return number(given)
    return WORDS.get(given.lower(), given)


def _text(values: Iterable[Any]) -> str:
    return ",".join(map(word, values))


def domain_for(operation: Operation, setting: Setting, parsed: Mapping[str, Any]) -> Domain:
    """Raises UsageError unless the operation has these keys, and each value gives a case."""
    if not (parsed := parse_domain(parsed)):
        return Domain()
    if not (keys := operation.domain_keys(setting)):
        raise UsageError(f"{operation.name} takes no --domain")
    values = {}
    for key in parsed:
        one_of(f"domain key for {operation.name}:", key, keys)
    for key in (key for key in keys if key in parsed):  # in one order, however they were given
        is_argument = key not in ("rank", *LENGTH_KEYS, *SWITCHES)
        values[key] = tuple(_argument(operation, key, x) if is_argument else x for x in parsed[key])
    domain = Domain(values)
    if (shortest := domain.length_from(1)) > min(domain.longest, MAX_LENGTH):
        most = f"max_length is {word(domain.longest)}"
        most = most if shortest > domain.longest else f"the working range ends at {MAX_LENGTH}"
        raise UsageError(
            f"the domain is empty: its shortest slice has {shortest} elements, and {most}"
        )
    if not _has_cases(operation, setting, domain):
        raise UsageError(f"the domain is empty: {operation.name} has no input with {domain}")
    arguments = domain.but(rank=(), dim=(), **dict.fromkeys(LENGTH_KEYS, ()))
    for key, each in values.items():
        for value in each if len(each) > 1 else ():
            if not _has_cases(operation, setting, arguments.but(**{key: (value,)})):
                raise UsageError(
                    f"the domain has {key} {word(value)}, which {operation.name} cannot be given"
                )
    return domain


def _argument(operation: Operation, key: str, value: Any) -> Any:
    try:
        if isinstance(read := operation.domain_value(key, value), float) and isnan(read):
            raise ValueError("it is no number")
    except (TypeError, ValueError) as error:
        raise UsageError(f"the domain cannot have {key}={word(value)}: {error}") from None
    return read


def _has_cases(operation: Operation, setting: Setting, domain: Domain) -> bool:
    setting = replace(setting, domain=domain, keywords=frozenset(domain.values))
    with suppress(KeyError, ValueError), np.errstate(all="ignore"):
        cases = operation.probes(setting)
        if isinstance(operation, Builder):
            operation.example(setting, [[3, 4], [5, 12]])  # those written by hand must fit too
        return any(
            operation.is_valid(x, setting) and operation.in_domain(x, setting) for x in cases
        )
    return False


def parse_shapes(shapes: Any) -> tuple[Shape, ...]:
    """From one shape or several, each as text or as numbers."""
    each = (
        list(shapes) if isinstance(shapes, Iterable) and not isinstance(shapes, str) else [shapes]
    )
    is_one = each and all(isinstance(x, Integral) for x in each)
    return tuple(dict.fromkeys(map(_shape, [each] if is_one else each)))


def _shape(shape: Any) -> Shape:
    is_text = isinstance(shape, str) or not isinstance(shape, Iterable)
    text = str(shape) if is_text else shape_text(shape := tuple(shape))
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", n.strip()) for n in re.split("[x×]", text)):
        raise UsageError(f"a shape is whole numbers from 1 up, as in 4096x1x3x3, and not {shape!r}")
    return tuple(map(int, re.split("[x×]", text)))


def check_shapes(operation: Operation, setting: Setting, at_once: int) -> None:
    """`at_once` is the number of audits that would hold such arrays at the same time."""
    named = replace(setting, keywords=frozenset(setting.domain.values))
    for shape in setting.shapes:
        try:
            held, judged = operation.footprint(shape, named)
        except ValueError as error:
            raise UsageError(
                f"{operation.name} cannot be given shape {shape_text(shape)}: {error}"
            ) from None
        on_host = held if setting.device == "cpu" else 0  # only a worker can ask a GPU
        need, free = (
            ROOM * on_host * setting.format.dtype.itemsize + JUDGING * judged,
            free_memory(),
        )
        if need * at_once > free:
            advice = f" for each of {at_once} jobs. Try --jobs 1" * (need <= free)
            raise UsageError(
                f"shape {shape_text(shape)} does not fit in memory in {setting.format.name}: "
                f"{free / 2**30:,.1f} GiB are free, and it needs about {need / 2**30:,.1f}{advice}"
            )


def free_memory() -> float:
    """In bytes, within a container's limit."""
    known: list[float] = [inf]
    with suppress(OSError, ValueError):
        known.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        known.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(OSError):
        found = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        known += [1024 * int(kilobytes) for kilobytes in found]
    return min(known)


def as_data(setting: Setting) -> dict[str, Any]:
    """What reports and baselines keep. What is not declared is left out."""
    data = {"domain": setting.domain.as_data(), "shapes": list(map(shape_text, setting.shapes))}
    return {key: value for key, value in data.items() if value}


def flags(domain: Mapping[str, Any], shapes: Iterable[Shape | str]) -> list[str]:
    """The words of a command line that declare both."""
    texts = (shape if isinstance(shape, str) else shape_text(shape) for shape in shapes)
    return [*domains.flags(domain), *(part for text in texts for part in ("--shape", text))]
