"""What tracing finds out about a reference, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass

from weightcheck.oracles.formats import Array
from weightcheck.oracles.views import Shape


@dataclass(frozen=True)
class Input:
    """An array of floats: an argument, or a module's parameter or buffer."""

    axes: tuple[str, ...]
    dtype: str  # in the example, as are the next three
    path: str = ""  # in the module
    scale: int = 0  # log₂ of its size, if that is below 1
    is_positive: bool = False
    fixed: Array | None = None  # a buffer's values


@dataclass(frozen=True)
class Lengths:
    """Those that an axis may have."""

    example: int
    multiple: int  # 0 if it has only the example's
    least: int
    separable: bool  # each index along it is treated alone, and all alike

    def nearest(self, length: int) -> int:
        if not self.multiple:
            return self.example
        return max(-(-length // self.multiple) * self.multiple, self.least)


@dataclass(frozen=True)
class Outline:
    name: str
    framework: str  # of the example's arrays
    dtype: str  # the narrowest of theirs
    arguments: tuple[str, ...]
    inputs: Mapping[str, Input]
    literals: Mapping[str, str]  # the other arguments, in Python
    axes: Mapping[str, Lengths]
    small: Mapping[str, Shape]  # shapes that the reference takes
    outputs: tuple[tuple[str, ...], ...]  # the axes of each result
    several: bool  # it returns a tuple
    differentiable: bool
    written: tuple[str, ...]  # the arguments that it writes to
    takes_views: bool
    keeps_nan: bool  # one in any input reaches the result
    init: str  # in Python, what a module is built with; empty for a function
    training: bool
