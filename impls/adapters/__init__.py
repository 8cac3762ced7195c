"""One module per framework, with the functions of `Adapter` and one for each of its modes.

A mode is `mode(f, inputs, cotangent, tangents)` and returns the result, then any derivatives.
Where f gives a list of outputs, the cotangent is a list too.
Standalone scripts quote these functions, so they may use only NumPy and their framework.
"""

from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, Protocol, cast

from weightcheck.impls.interface import Array


class Adapter(Protocol):
    ARRAY: type
    KIT: Any  # what call wrappers may use: see impls/wrappers.py

    def prepare(self, device: str) -> str:
        """Start up, and return the device's full name. Raises LookupError if it is absent."""

    def gpu_facts(self, device: str) -> tuple[str, int, str]:
        """The GPU's name, the bytes of it that may be used, and the TF32 settings in force."""

    def precision(self, dtype: str) -> AbstractContextManager[Any]:
        """A context in which the framework honours this dtype."""

    def put(self, values: Array, device: str) -> Any: ...

    def view(
        self, memory: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        """Only in frameworks with mutable arrays, like `copy`."""

    def window(self, memory: Any, start: int, size: int) -> Any:
        """A part of flat memory, with no offset to show it. Only in frameworks with guard bands."""

    def copy(self, array: Any) -> Any: ...

    def read(self, array: Any) -> Array:
        """Once the device has finished all its work."""

    def describe(self, array: Any) -> tuple[str, str]:
        """The dtype and device that an array really has."""

    def value(self, f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
        """The one mode that every framework has."""

    def initializer(self, f: Any, seed: int, recording: bool) -> Any:
        """Seeds the framework, and returns a function from a blank array to an initialized one."""

    def set_trainable(self, array: Any, trainable: bool) -> None:
        """Only in frameworks whose initializers work in place, like `is_trainable`."""

    def is_trainable(self, array: Any) -> bool: ...

    def lacks_kernel(self, error: Exception) -> bool:
        """Whether this error is the framework's way of saying "not implemented"."""


def adapter_for(framework: str) -> Adapter:
    return cast(Adapter, import_module(f"{__name__}.{framework}"))
