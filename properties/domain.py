"""What a target claims to handle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import gcd, inf
from typing import Any

LENGTH_KEYS = ("min_length", "max_length", "length_multiple")  # of a slice
SWITCHES = ("views", "mixed_dtypes")  # "yes" allows these beside the plain form
YES_NO, GIVEN_NONE = ("no", "yes"), ("given", "none")

# A case's value for each key of a domain, and its slices' "length".
Traits = Mapping[str, Any]


@dataclass(frozen=True)
class Domain:
    """The values of each key that is declared. A key that is left out restricts nothing."""

    values: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, hash=False)

    def __bool__(self) -> bool:
        return bool(self.values)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __getitem__(self, key: str) -> tuple[Any, ...]:
        return self.values.get(key, ())

    def but(self, **changes: tuple[Any, ...]) -> "Domain":
        """A key without values is left out."""
        return Domain({key: each for key, each in {**self.values, **changes}.items() if each})

    def allows(self, key: str, value: Any) -> bool:
        if key == "length":
            return self.shortest <= value <= self.longest and not value % self.multiple
        return key not in self or value in self[key] or (key in SWITCHES and value == "no")

    def holds(self, traits: Traits) -> bool:
        return all(self.allows(key, value) for key, value in traits.items())

    def fit(self, key: str, value: Any, turn: int = 0) -> Any:
        """The value itself, or else the declared ones in turn."""
        return value if self.allows(key, value) else self[key][turn % len(self[key])]

    @property
    def shortest(self) -> int:
        return int(min(self["min_length"], default=1))

    @property
    def longest(self) -> float:
        return float(min(self["max_length"], default=inf))

    @property
    def multiple(self) -> int:
        return int(min(self["length_multiple"], default=1))

    def with_length(self, length: int) -> "Domain":
        return self.but(min_length=(length,), max_length=(length,), length_multiple=())

    def length_like(self, n: int, beside: int = 1, most: float = inf) -> int:
        """An axis's length in place of n, where a slice has `beside` times as many elements.

        It is 0 if there is none. A ragged length becomes an odd number of steps, so that it stays
        off every block's end. Lengths that are too short keep their differences.
        """
        if self.allows("length", n * beside):
            return n
        step = self.multiple // gcd(self.multiple, beside)
        low = self.length_from(1, beside) // step
        high = int(min(self.longest / beside, most, 2**62)) // step
        steps = n // step | bool(n % step)
        if steps < low:
            steps += low - 1
        if steps > high:
            steps = max(high - (n % 2 > high % 2), low)
        return steps * step if low <= high else 0

    def length_from(self, n: int, beside: int = 1) -> int:
        """The same, but the first from n up. It may be too long."""
        step = self.multiple // gcd(self.multiple, beside)
        return -(-max(n, -(-self.shortest // beside)) // step) * step

    def as_data(self) -> dict[str, Any]:
        """As a configuration or a report has it."""
        return {
            key: each[0] if key in (*LENGTH_KEYS, *SWITCHES) else list(each)
            for key, each in self.values.items()
        }

    def __str__(self) -> str:
        return " ".join(flags(self.values))


def word(value: Any) -> str:
    return "none" if value is None else str(value).removesuffix(".0")


def flags(domain: Mapping[str, Any]) -> Iterator[str]:
    """The words of a command line that declare it."""
    for key, values in domain.items():
        each = values if isinstance(values, list | tuple) else [values]
        yield from ("--domain", f"{key}={','.join(map(word, each))}")
