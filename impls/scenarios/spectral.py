"""The life of a layer under spectral norm, where it differs from that under weight norm."""

from typing import Any

import numpy as np

from weightcheck.impls.scenarios.lifecycle import Life, WrapperDefaults

TILT = [1, 0.25, 0.5]  # factors that keep the vectors far from converged, so that a step shows


class SpectralDefaults(WrapperDefaults):
    def keys(self, name: str) -> tuple[str, ...]:
        return f"{name}_orig", f"{name}_u", f"{name}_v"


class SpectralLife(Life):
    parts, learned = ("orig", "u", "v"), ("orig",)

    def wrap(self, name: str, dim: int | None) -> None:
        """Wrappers draw their vectors at random. Ours take their place, so that runs repeat."""
        dim = self.axis % len(self.shape) if dim is None else dim
        weight = self.backend.read(self.wrapper.parameters(self.layer)[name], name).astype(float)
        matrix = np.moveaxis(weight, dim, 0).reshape(self.shape[dim], -1)
        super().wrap(name, dim)
        v = matrix[abs(matrix).sum(1).argmax()] * np.resize(TILT, matrix.shape[1])
        u = matrix @ v * np.resize(TILT, len(matrix))  # so no terms of uᵀ(Wv) cancel
        for part, x in (("u", u), ("v", v)):
            unit = x / (np.linalg.norm(x) or 1)
            self._change_vector(f"{name}_{part}", lambda old, new=unit: np.resize(new, old.shape))

    def train_twice(self) -> Any:
        """A second forward pass comes between the first and its backward pass, as in a GAN."""
        return self.train(2)

    def _unsettle(self, name: str) -> None:
        for part in ("u", "v"):
            self._change_vector(f"{name}_{part}", np.negative)

    def _change_vector(self, role: str, change: Any) -> None:
        if self._keys().get(role) in self.wrapper.parameters(self.layer):
            self._change(role, change)

    def _by_role(self, arrays: Any, prefix: str = "") -> Any:
        """A vector may be stored as a row or a column."""
        vectors = [f"{name}_{part}" for name in self.dims for part in ("u", "v")]
        found = super()._by_role(arrays, prefix)
        return {role: x.ravel() if role in vectors else x for role, x in found.items()}
