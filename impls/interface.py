"""The target interface: what is asked of a function under test, and what comes back."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Every mode but `repeat` is a function of that name in the adapters that offer it.
Mode = Literal["value", "eager", "repeat", "reverse", "reverse_with_graph", "forward", "second"]

Layout = Literal["contiguous", "transposed", "permuted", "strided", "offset", "expanded"]


@dataclass(frozen=True)
class Framework:
    name: str
    modes: tuple[Mode, ...]
    mutable: bool = True  # it has views, and can work in place
    compiles: bool = False  # each new shape or parameter is expensive


FRAMEWORKS = {
    framework.name: framework
    for framework in (
        Framework("numpy", ("value", "repeat")),
        Framework("torch", ("value", "repeat", "reverse", "reverse_with_graph", "second")),
        Framework(
            "jax",
            ("value", "eager", "repeat", "reverse", "forward", "second"),
            mutable=False,
            compiles=True,
        ),
    )
}


@dataclass(frozen=True)
class Target:
    name: str
    op: str
    framework: str
    source: str | None  # "file.py:function" or "module:function", if it can be imported
    convention: str = "textbook"
    in_place: bool = False
    twin: str | None = None  # the source of an in-place target's out-of-place form
    pickled: bytes | None = None  # the function itself, when it was handed over as an object


@dataclass(frozen=True)
class Operand:
    name: str
    values: Array
    layout: Layout = "contiguous"


@dataclass(frozen=True)
class Call:
    """f(*inputs, *parameters), or a derivative of it."""

    mode: Mode
    inputs: tuple[Operand, ...]
    parameters: tuple[tuple[str, Any], ...]
    cotangent: Operand | None = None
    tangents: tuple[Operand, ...] = ()
    twin: bool = False  # call the out-of-place form instead

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.inputs, *([self.cotangent] if self.cotangent else []), *self.tangents)


@dataclass(frozen=True)
class Returned:
    """One thing that a call gave back."""

    kind: str  # "array" for an array of the target's framework, else the name of its type
    dtype: str = ""
    shape: tuple[int, ...] = ()
    device: str = ""
    values: Array | None = None  # absent unless they are floats, and not absurdly many


@dataclass(frozen=True)
class Reply:
    """The result, then any derivatives. In place: the first input, then what was returned."""

    results: tuple[Returned, ...]
    changed: tuple[str, ...] = ()  # operands that were written to
    overrun: tuple[str, ...] = ()  # views whose surrounding memory was written to


class Trouble(Exception):
    """A call that gave no reply."""

    def __init__(
        self, kind: Literal["unsupported", "raised", "exited", "crashed", "hung"], detail: str
    ) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail


def same_bits(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
