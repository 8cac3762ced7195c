"""The target interface: what is asked of a function under test, and what comes back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Every mode but `repeat` is a function of that name in the adapters that offer it.
Mode = Literal[
    "value", "eager", "repeat", "reverse", "reverse_with_graph", "interleaved", "forward", "second"
]

# What an initializer's tensor holds beforehand, and what lies around a view. Every format holds
# it, no law reaches it, and unlike NaN it shows being scaled.
FILLER = 12288.0
MISCALLED = "raised by the way of calling the target"  # a note on such an exception
PART = 2**20  # the most values that one call of an initializer brings back

Layout = Literal[
    "contiguous", "transposed", "permuted", "strided", "padded", "offset", "flipped", "expanded"
]


@dataclass(frozen=True)
class Framework:
    name: str
    modes: tuple[Mode, ...]
    mutable: bool = True  # it has views, and can work in place
    compiles: bool = False  # each new shape or parameter is expensive
    flips: bool = False  # its views may have negative strides
    has_float64: bool = True  # without being told to
    fills: bool = False  # its initializers work in place
    guard_bands: bool = False  # an array can lie inside poisoned memory, and not know it
    adapter: str = ""  # its adapter's module, unless it is built in


# The built-in ones. impls/frameworks.py adds those of other packages.
FRAMEWORKS = {
    framework.name: framework
    for framework in (
        Framework("numpy", ("value", "repeat"), flips=True, guard_bands=True),
        Framework(
            "torch",
            ("value", "repeat", "reverse", "reverse_with_graph", "interleaved", "second"),
            fills=True,
            guard_bands=True,
        ),
        Framework("paddle", ("value", "repeat", "reverse", "second"), fills=True),
        Framework(
            "jax",
            ("value", "eager", "repeat", "reverse", "forward", "second"),
            mutable=False,
            compiles=True,
            has_float64=False,
        ),
    )
}


@dataclass(frozen=True)
class Signature:
    """The names of an operation's arguments, as a target gets them."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    if_named: tuple[str, ...] = ()  # only a target that names these gets them
    defaults: tuple[tuple[str, str], ...] = ()  # in Python, of those that some calls leave out
    optional: tuple[str, ...] = ()  # the arrays that may be None
    on_tensors: bool = False  # so a layer may stand for it

    def head(self, named: Collection[str] = ()) -> str:
        """The parameters of a function that takes them."""
        defaults = {name: f"{name}={value}" for name, value in self.defaults}
        more = [defaults.get(name, name) for name in self.if_named if name in named]
        return ", ".join([*self.positional, *["*"] * bool(self.keywords), *self.keywords, *more])


@dataclass(frozen=True)
class Documented:
    """A fault that a library has on purpose, by its manual or its source."""

    note: str
    sign: str  # a pattern for a finding's dtype, property, trigger and cause, in one line
    most: float = inf  # the relative error that it can account for


@dataclass(frozen=True)
class Target:
    name: str
    op: str
    framework: str
    source: str | None  # "file.py:function" or "module:function", if it can be imported
    convention: str = "textbook"
    in_place: bool = False
    twin: str | None = None  # the source of an in-place target's out-of-place form
    library: str | None = None  # a module that it needs beside its framework
    pickled: bytes | None = None  # the function itself, when it was handed over as an object
    domain: tuple[tuple[str, str], ...] = ()  # that a built-in declares, as --domain would
    call: str = ""  # how to call it: Python over `f` and the names of the signature
    signature: Signature | None = None  # of its operation, unless it is a built-in
    pickled_names: bytes | None = None  # those of its file that `call` uses, if it has no source
    has_gradient: bool = True  # a constraint is applied between steps, and never differentiated
    documented: Documented | None = None


@dataclass(frozen=True)
class Operand:
    name: str
    values: Array
    layout: Layout = "contiguous"


@dataclass(frozen=True)
class Sampling:
    """An initializer is seeded once, and then called so many times."""

    seed: int
    draws: int
    recording: bool = False  # autograd is on
    seconds: float = inf  # a shorter timeout, where a hang is likely and only a warning
    layer: Mapping[str, Any] | None = None  # for a function on layers: see impls/layers


@dataclass(frozen=True)
class Call:
    """An expression in Python, or a derivative of it.

    The expression has the inputs and the parameters by name, the target as `function`, and
    impls/wrappers.py. With `sampling`, the target is an initializer: its one input is the blank
    tensor, and its parameters go by keyword. `scenario` names a function of impls/scenarios, as
    "module:function", which calls the target in our place.
    """

    mode: Mode
    inputs: tuple[Operand, ...]
    parameters: tuple[tuple[str, Any], ...]
    cotangents: tuple[Operand, ...] = ()  # one for each output
    tangents: tuple[Operand, ...] = ()
    twin: bool = False  # call the out-of-place form instead
    sampling: Sampling | None = None
    plain: bool = False  # f returns Python numbers, not an array
    expression: str = ""
    several: bool = False  # the expression gives a list of results
    scenario: str | None = None
    configuration: int = 0  # which one the target's autotuners take, if it has any

    def timeout(self, usual: float) -> float:
        return min(usual, self.sampling.seconds) if self.sampling else usual

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.inputs, *self.cotangents, *self.tangents)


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
    """The result, any derivatives, and then any other results.

    In place: the first input, then what was returned.
    """

    results: tuple[Returned, ...]
    changed: tuple[str, ...] = ()  # operands that were written to
    overrun: tuple[str, ...] = ()  # views whose surrounding memory was written to
    facts: Mapping[str, Any] = field(default_factory=dict)  # what a scenario saw
    configurations: tuple[str, ...] = ()  # that its autotuners offered, in words


@dataclass(frozen=True)
class Weight:
    """One parameter of a model, and the layer that it belongs to if that is of a known kind."""

    name: str
    identity: object  # equal for tied parameters
    shape: tuple[int, ...]
    dtype: str
    values: Array | None  # absent if it has no memory yet
    kind: str = "other"  # linear, conv, conv_transpose, embedding or norm
    role: str = "other"  # weight or bias
    inputs: int = 0
    outputs: int = 0
    kernel: tuple[int, ...] = ()
    groups: int = 1


class Trouble(Exception):
    """A call that gave no reply."""

    configurations: tuple[str, ...] = ()  # as in a reply

    def __init__(
        self,
        kind: Literal["unsupported", "raised", "malformed", "overran", "exited", "crashed", "hung"],
        detail: str,
    ) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail


class Accident(Trouble):
    """Trouble that may not be the call's doing: a lack of memory, or a signal from outside."""


class Miscalled(Trouble):
    """The expression that calls the target has failed, and not the target."""


def draws_per_part(blank: Array) -> int:
    return max(1, PART // max(blank.size, 1))


def same_bits(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
