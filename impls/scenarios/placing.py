"""Arrays on their way into a framework and back, for the scenarios on layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from weightcheck.impls.layouts import lay_out


@dataclass
class Backend:
    """The part of an adapter that these scenarios use, on one device."""

    device: str
    array_type: type
    to_framework: Callable[[Any, str], Any]
    to_numpy: Callable[[Any], Any]
    as_view: Callable[..., Any] | None = None  # absent where arrays are immutable

    def put(self, values: Any) -> Any:
        return self.to_framework(values, self.device)

    def read(self, array: Any, what: str) -> Any:
        if not isinstance(array, self.array_type):
            kind = type(array).__name__
            raise TypeError(f"{what} is not an array of the framework: its type is {kind}")
        return self.to_numpy(array)

    def place(self, values: Any, layout: Any) -> tuple[Any, Callable[[], bool]]:
        """The values in this layout, and a test that the memory around them is untouched."""
        if layout == "contiguous" or self.as_view is None:
            return self.put(values), lambda: True
        storage = lay_out(values, layout)
        memory, gaps = self.put(storage.memory), storage.gaps()
        array = self.as_view(memory, storage.shape, storage.strides, storage.offset)
        return array, lambda: bool((self.to_numpy(memory)[gaps] == storage.memory[gaps]).all())
