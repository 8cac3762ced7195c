"""What the user asked for, checked before anything runs."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from weightcheck.defaults import DEFAULT_TIMEOUT
from weightcheck.errors import UsageError, one_of
from weightcheck.oracles.conventions import KEYS, NAMED, Convention, named
from weightcheck.oracles.formats import FORMATS
from weightcheck.planning import claims
from weightcheck.planning.calls import check_expression
from weightcheck.planning.plugins import framework_for, operation_for
from weightcheck.properties.case import PROFILES
from weightcheck.properties.operation import Operation

MAX_DEFAULT_JOBS = 4  # each worker holds a framework


@dataclass(frozen=True)
class Options:
    op: str | Operation | None = None
    framework: str | None = None
    dtypes: Sequence[str] = tuple(FORMATS)
    device: str = "cpu"
    order: int | None = None
    convention: str | None = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    domain: Mapping[str, Any] = field(default_factory=dict)
    reference: Any = None
    inputs: Any = None
    call: str | None = None
    shapes: Sequence[tuple[int, ...]] = ()
    in_place: bool = False
    profile: str = "standard"
    seed: int = 0
    strict: bool = False
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    shard: tuple[int, int] | None = None
    baseline: Path | None = None
    update_baseline: bool = False
    prune: bool = False
    charts: bool = False
    given: frozenset[str] = frozenset()  # the options that were given, and are not defaults

    @classmethod
    def of(cls, chosen: Mapping[str, Any]) -> "Options":
        """From values as users give them: on the command line, as keywords, or in a table."""
        values = {key: _READERS.get(key, lambda x: x)(value) for key, value in chosen.items()}
        return cls(keys=values.pop("set", {}), given=frozenset(chosen), **values)

    def __post_init__(self) -> None:
        if self.op is not None:
            operation_for(self.op)
            if self.reference is not None:
                raise UsageError("--op and --reference each say what is right. Give only one.")
        if self.framework is not None:
            framework_for(self.framework)
        if self.convention is not None:
            one_of("convention", self.convention, NAMED)
        one_of("profile", self.profile, PROFILES)
        for dtype in self.dtypes:
            one_of("dtype", dtype, FORMATS)
        if not self.dtypes:
            raise UsageError("no dtype was given")
        if not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", str(self.device)):
            raise UsageError(f"unknown device {self.device!r}. Use cpu, cuda or cuda:N.")
        if isinstance(self.order, bool | float) or self.order not in (None, 0, 1, 2):
            raise UsageError(f"the order must be 0, 1 or 2, not {self.order!r}")
        if self.call is not None:
            check_expression(self.call)
        check_timeout(self.timeout)
        if self.jobs is not None and not (type(self.jobs) is int and self.jobs >= 1):
            raise UsageError(f"jobs must be a whole number and at least 1, not {self.jobs!r}")
        for flag in ("in_place", "strict", "update_baseline", "prune"):
            if (value := getattr(self, flag)) not in (True, False):
                raise UsageError(f"{flag} must be true or false, not {value!r}")
        for key, value in self.keys.items():
            _key_value(key, value)

    @cached_property
    def traced(self) -> "Options":
        """With the operation of any reference, and its example's framework and dtype by default."""
        if self.reference is None:
            if self.inputs is not None:
                raise UsageError("--inputs goes with --reference")
            return self
        from weightcheck.planning.references import operation_of  # few runs need the tracer

        operation = operation_of(self.reference, self.inputs)
        return replace(
            self,
            op=operation,
            reference=None,
            inputs=None,
            framework=self.framework or operation.outline.framework,
            dtypes=self.dtypes if "dtypes" in self.given else [operation.outline.dtype],
        )

    @property
    def op_name(self) -> str | None:
        return None if self.op is None else operation_for(self.op).name

    @property
    def workers(self) -> int:
        return self.jobs or min(os.cpu_count() or 1, MAX_DEFAULT_JOBS)


def check_timeout(timeout: float) -> None:
    if isinstance(timeout, bool) or not (isinstance(timeout, int | float) and 0 < timeout < inf):
        raise UsageError(f"the timeout must be a positive number of seconds, not {timeout!r}")


def parse_seed(seed: int | str) -> int:
    if seed == "random":
        return secrets.randbelow(2**32)
    if not re.fullmatch(r"[0-9]{1,38}", str(seed)):
        raise UsageError(f"the seed must be a whole number from 0 up, or 'random', not {seed!r}")
    return int(seed)


def _parse_shard(shard: object) -> tuple[int, int]:
    numbers = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(shard))
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise UsageError(f"the shard must be I/N with I from 1 to N, such as 2/4, not {shard!r}")
    return int(numbers[1]), int(numbers[2])


def _parse_dtypes(dtypes: Any) -> list[str]:
    return [dtypes] if isinstance(dtypes, str) or not isinstance(dtypes, Iterable) else [*dtypes]


def _parse_keys(keys: object) -> Mapping[str, Any]:
    if not isinstance(keys, Mapping):
        raise UsageError(f"set must be a dict or a table of convention keys, not {keys!r}")
    return keys


def _parse_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path).isprintable() or not str(path):
        raise UsageError(f"the baseline must be the path of a file, not {path!r}")
    return Path(path)


_READERS: dict[str, Callable[[Any], Any]] = {
    "seed": parse_seed,
    "shard": _parse_shard,
    "dtypes": _parse_dtypes,
    "set": _parse_keys,
    "domain": claims.parse_domain,
    "shapes": claims.parse_shapes,
    "baseline": _parse_path,
}


def parse_assignments(flag: str, assignments: Sequence[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise UsageError(f"{flag} takes KEY=VALUE, not {assignment!r}")
    pairs = (assignment.partition("=") for assignment in assignments)
    return {key.strip(): value.strip() for key, _, value in pairs}


def declare(name: str, op: str | Operation, keys: Mapping[str, Any]) -> Convention:
    """A named convention with some keys set anew. Those that do not apply to op are left out."""
    values = {key: _key_value(key, value) for key, value in keys.items()}
    applying = (operation := operation_for(op)).keys
    convention = named(one_of("convention", name, NAMED), operation.name, applying)
    return replace(convention, **{key: values[key] for key in values if key in applying})


def _key_value(key: str, value: Any) -> Any:
    if choices := KEYS[one_of("convention key", key, KEYS)].choices:
        by_name = {str(choice): choice for choice in choices}
        return by_name[one_of(key, str(value), by_name)]
    try:
        if not isinstance(value, bool) and 0 <= (number := float(value)) < inf:
            return number
    except (OverflowError, TypeError, ValueError):
        pass
    raise UsageError(f"{key} must be a finite number from 0 up, not {value!r}")
