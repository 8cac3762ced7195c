"""What the user asked for, checked before anything runs."""

import os
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.conventions import KEYS, NAMED, Convention, named
from weightcheck.oracles.formats import FORMATS
from weightcheck.properties.case import PROFILES
from weightcheck.properties.registry import OPERATIONS

DEFAULT_TIMEOUT = 60.0
MAX_DEFAULT_JOBS = 4  # each worker holds a framework


@dataclass(frozen=True)
class Options:
    op: str | None = None
    framework: str | None = None
    dtypes: Sequence[str] = tuple(FORMATS)
    device: str = "cpu"
    order: int | None = None
    convention: str | None = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    in_place: bool = False
    profile: str = "standard"
    seed: int = 0
    strict: bool = False
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None

    def __post_init__(self) -> None:
        for what, name, choices in (
            ("operation", self.op, list(OPERATIONS)),
            ("framework", self.framework, list(FRAMEWORKS)),
            ("convention", self.convention, list(NAMED)),
        ):
            if name is not None:
                one_of(what, name, choices)
        one_of("profile", self.profile, PROFILES)
        for dtype in self.dtypes:
            one_of("dtype", dtype, FORMATS)
        if not self.dtypes:
            raise UsageError("no dtype was given")
        if not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", str(self.device)):
            raise UsageError(f"unknown device {self.device!r}. Use cpu, cuda or cuda:N.")
        if self.order not in (None, 0, 1, 2):
            raise UsageError(f"the order must be 0, 1 or 2, not {self.order!r}")
        check_timeout(self.timeout)
        if self.jobs is not None and not (isinstance(self.jobs, int) and self.jobs >= 1):
            raise UsageError(f"jobs must be at least 1, not {self.jobs}")
        for key, value in self.keys.items():
            _key_value(key, value)

    @property
    def workers(self) -> int:
        return self.jobs or min(os.cpu_count() or 1, MAX_DEFAULT_JOBS)


def check_timeout(timeout: float) -> None:
    if not (isinstance(timeout, int | float) and 0 < timeout < inf):
        raise UsageError(f"the timeout must be a positive number of seconds, not {timeout}")


def parse_seed(seed: int | str) -> int:
    if seed == "random":
        return secrets.randbelow(2**32)
    if not re.fullmatch(r"[0-9]{1,38}", str(seed)):
        raise UsageError(f"the seed must be a whole number from 0 up, or 'random', not {seed!r}")
    return int(seed)


def parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
    pairs = (assignment.partition("=") for assignment in assignments)
    return {key.strip(): value.strip() for key, _, value in pairs}


def declare(name: str, op: str, keys: Mapping[str, Any]) -> Convention:
    """A named convention with some keys set anew. Those that do not apply to op are left out."""
    values, applying = (
        {key: _key_value(key, value) for key, value in keys.items()},
        OPERATIONS[op].keys,
    )
    convention = named(one_of("convention", name, NAMED), op, applying)
    return replace(convention, **{key: values[key] for key in values if key in applying})


def _key_value(key: str, value: Any) -> Any:
    if choices := KEYS[one_of("convention key", key, KEYS)].choices:
        by_name = {str(choice): choice for choice in choices}
        return by_name[one_of(key, str(value), by_name)]
    try:
        if 0 <= (number := float(value)) < inf:
            return number
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{key} must be a finite number from 0 up, not {value!r}")
