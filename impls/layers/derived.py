"""Writes to a weight that is computed from parameters, and so is computed anew."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch
from zlib import crc32

import numpy as np

from weightcheck.impls.interface import Array

SAMPLE = 4096  # values of a parameter that show whether it was written to


@dataclass
class Derivations:
    """Keeps each derived weight that is handed out while a model is built."""

    read: Callable[[Any], Array]
    seen: list[tuple[Any, int, Sequence[Any], list[Array]]] = field(default_factory=list)

    def note(self, weight: Any, parameters: Sequence[Any]) -> None:
        self.seen.append((weight, self._sum(weight), parameters, self._samples(parameters)))

    @contextmanager
    def of_hooks(self, hook: type[Any]) -> Iterator[None]:
        """torch's older weight norm and Paddle's are the same hook."""
        compute = hook.compute_weight

        def noted(own: Any, layer: Any) -> Any:
            weight = compute(own, layer)
            self.note(weight, [getattr(layer, own.name + half) for half in ("_g", "_v")])
            return weight

        with patch.object(hook, "compute_weight", noted):
            yield

    def lost(self) -> set[int]:
        """The parameter behind each weight that was written to, unless it took the write."""
        return {
            id(parameters[-1])
            for weight, before, parameters, samples in self.seen
            if self._sum(weight) != before and all(map(_alike, self._samples(parameters), samples))
        }

    def _sum(self, tensor: Any) -> int:
        return crc32(self.read(tensor).tobytes())

    def _samples(self, tensors: Sequence[Any]) -> list[Array]:
        flat = (self.read(tensor).reshape(-1) for tensor in tensors)
        return [x[:: 1 + len(x) // SAMPLE].astype(float) for x in flat]


def _alike(a: Array, b: Array) -> bool:
    """The model may have been cast to half precision since."""
    return a.shape == b.shape and np.allclose(a, b, rtol=2**-7, atol=2**-24)
