"""One module per framework, with the functions of `Adapter` and one for each of its modes.

A mode is `mode(f, inputs, cotangent, tangents)` and returns the result, then any derivatives.
Where f gives a list of outputs, the cotangent is a list too.
Standalone scripts quote these functions, so they may use only NumPy and their framework.
"""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

from weightcheck.impls.frameworks import BrokenFramework, adapter_module, framework_named
from weightcheck.impls.interface import FRAMEWORKS, Array, Framework


class Adapter(Protocol):
    ARRAY: type
    KIT: Any  # what call wrappers may use: see impls/wrappers.py

    def prepare(self, device: str) -> str:
        """Start up, and return the device's full name. Raises LookupError if it is absent."""

    def keep_compilations(self, folder: str) -> None:
        """There, unless the user has named a folder. Only in frameworks that have such a cache."""

    def gpu_facts(self, device: str) -> tuple[str, int, dict[str, bool]]:
        """The GPU's name, the bytes of it that may be used, and the framework's TF32 settings.

        They say whether "matmul" and "convolution" may use it. A GPU older than TF32 has none.
        """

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

    def share(self, array: Any) -> Array:
        """An array on the CPU, without a copy. Only needed where `np.asarray` cannot do that."""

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


@cache
def adapter_for(framework: str) -> Adapter:
    """Raises BrokenFramework for another package's, so that no target is blamed for its faults."""
    module = adapter_module(framework)
    try:
        adapter = import_module(module)
    except (Exception, SystemExit) as error:
        if framework in FRAMEWORKS or isinstance(error, MemoryError):
            raise
        cause = f"importing {module} raised {type(error).__name__}: {error}"
        raise BrokenFramework.of(framework, cause) from None
    if lacking := [name for name in _needs(framework_named(framework)) if name not in dir(adapter)]:
        raise BrokenFramework.of(framework, f"{module} lacks {', '.join(lacking)}")
    return cast(Adapter, adapter)


def _needs(framework: Framework) -> list[str]:
    return [
        *("ARRAY", "KIT", "prepare", "precision", "put", "read", "describe", "lacks_kernel"),
        *(mode for mode in framework.modes if mode != "repeat"),
        "initializer",
        *["view", "copy"] * framework.mutable,
        *["set_trainable", "is_trainable"] * framework.fills,
        *["window"] * framework.guard_bands,
    ]
