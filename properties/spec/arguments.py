"""The spec of each argument and each result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf
from numbers import Integral
from typing import Any, Literal

from weightcheck.properties.generation.values import ANY_SCALE, Values

# A case's parameters, the convention, and for each array True or None.
Given = Mapping[str, Any]
Text = str | Callable[[Given], str]  # a pattern or some axes, which may depend on what is given

# data:        the audit's dtype
# parameter:   the same, or as an optional form float32 beside half-precision data
# accumulator: float32, or float64 beside float64 data
DType = Literal["data", "parameter", "accumulator"]

# The optional forms. A target may refuse each by raising, but must not answer it wrongly.
FORMS = {
    "absent_arrays": "None for an optional array",
    "mixed_dtypes": "arrays of several dtypes",
    "many_slices": "more than 4,096 slices",
    "single_values": "a slice of one value",
    "zero_limit": "a limit of 0",
}


def text_of(text: Text, given: Given) -> str:
    return text if isinstance(text, str) else text(given)


@dataclass(frozen=True)
class Tensor:
    """An array. Its shape is a pattern of named axes, such as "n (groups c) *s"."""

    shape: Text
    values: Values = ANY_SCALE
    _: KW_ONLY
    dtype: DType = "data"
    optional: bool = False  # None is an optional form
    extra: bool = False  # None is the plain form, and the array one more
    learned: bool = True  # it has a gradient
    ranks: Sequence[int] = (1, 2, 3, 4, 5)  # that an audit tries, of the first array
    order: str = ""  # of its axes in a row, if it has some that the output lacks
    checked: bool = False  # a target should refuse one of the wrong size


@dataclass(frozen=True)
class Rule:
    demand: str  # what a value must be
    holds: Callable[[Any], bool]
    breach: str = ""  # with {} for the argument's name


POSITIVE = Rule("positive", lambda value: value > 0, "a {} that is not positive")
NOT_NEGATIVE = Rule("0 or more, not negative", lambda value: value >= 0, "a negative {}")
FINITE = Rule("finite and not negative", lambda value: 0 <= value < inf, "a negative {}")
SHARE = Rule("from 0 to 1", lambda value: 0 <= value <= 1)
COUNT = Rule("a whole number from 1 up", lambda value: type(value) is int and value >= 1)


@dataclass(frozen=True)
class Option:
    """An argument that is no array. Without a rule, any float is valid, or else each choice."""

    choices: Sequence[Any]  # the usual one first; the sweep takes them in turn
    rule: Rule | None = None
    _: KW_ONLY
    span: tuple[float, float] | None = None  # its working range beside the choices
    invalid: Sequence[Any] = ()  # values that a target should refuse
    derived: bool = False  # `fill` sets it to suit the arrays
    if_named: bool = False  # a keyword that only a target gets whose signature names it
    hidden: bool = False  # it is for the call wrapper, and the target never gets it
    is_bound: bool = False  # a NaN in it should show in the result
    forms: Mapping[Any, str] | None = None  # values that are optional forms, with their names

    @property
    def usual(self) -> Any:
        return self.choices[0]

    @property
    def takes_turns(self) -> bool:
        return not (self.derived or self.if_named or self.hidden)

    def in_turn(self, turn: int) -> Any:
        return self.choices[turn % len(self.choices)] if self.takes_turns else self.usual

    def read(self, value: Any) -> Any:
        """As a case holds it."""
        if isinstance(self.usual, float):
            return float(value)
        if isinstance(self.usual, bool):
            return bool(value) if value in (True, False) else value
        return int(value) if isinstance(value, Integral) else value

    def validate(self, name: str, value: Any) -> None:
        if self.rule and not self.rule.holds(value):
            raise ValueError(f"{name} must be {self.rule.demand}, not {value!r}")
        if not (self.rule or isinstance(self.usual, float) or self.in_range(value)):
            choices = tuple(dict.fromkeys(self.choices))
            raise ValueError(f"{name} must be one of {choices}, not {value!r}")

    def in_range(self, value: Any) -> bool:
        if value in self.choices or value in (self.forms or ()):
            return True
        return bool(self.span and self.span[0] <= value <= self.span[1])


@dataclass(frozen=True)
class Dim(Option):
    """The place of the axis `dim` in the first array. With `whole`, it may be None."""

    choices: Sequence[Any] = (0,)
    derived: bool = True
    whole: bool = False

    def validate(self, name: str, value: Any) -> None:
        if not (type(value) is int or (value is None and self.whole)):
            raise ValueError(f"{name} must be a whole number, not {value!r}")

    def in_range(self, value: Any) -> bool:
        return True


def by_dim(given: Given) -> str:
    """The axes that tell slices apart, where `dim` and the convention decide."""
    if given["dim"] is None:
        return ""
    return "dim" if given["convention"].axis == "kept" else "before after"


@dataclass(frozen=True)
class Result:
    words: str = "the result"
    shape: Text | None = None  # by default, that of the first array
    # An intermediate may be left out, and may have any floating-point dtype.
    role: Literal["output", "statistic", "intermediate"] = "output"
    wide: bool = False  # it is held in the accumulator's format
    optional: bool = False  # a target may give None for it
    needs: str | None = None  # an array without which there is no such result
