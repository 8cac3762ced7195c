"""Layers as dicts of arrays, and models as lists of them: the form for NumPy and JAX."""

from copy import deepcopy
from typing import Any

from weightcheck.impls.scenarios.lifecycle import WrapperDefaults, with_layer
from weightcheck.impls.scenarios.spectral import SpectralDefaults


def layer_output(x: Any, kernel: Any, *bias: Any) -> Any:
    y = x.reshape(len(x), -1) @ kernel.reshape(len(kernel), -1).T
    y = y.astype(kernel.dtype)  # NumPy multiplies bfloat16 matrices into float32
    return y + bias[0] if bias else y


class DictionaryLayers(WrapperDefaults):
    """A kernel is (out, in, k…), and meets inputs of its own size. The rest is like any layer."""

    def build(self, arrays: Any) -> Any:
        self._names = list(arrays)
        return dict(arrays)

    def weight(self, layer: Any, name: str) -> Any:
        return layer[name]

    def forward(self, layer: Any, x: Any) -> Any:
        return layer_output(x, *(self.weight(layer, name) for name in self._names))

    def parameters(self, layer: Any) -> Any:
        return {key: x for key, x in layer.items() if "float" in str(getattr(x, "dtype", ""))}

    def assign(self, layer: Any, key: str, array: Any) -> Any:
        return {**layer, key: array}

    def save(self, layer: Any) -> Any:
        return deepcopy(self.parameters(layer))

    def load(self, layer: Any, saved: Any) -> Any:
        for key, array in saved.items():
            layer = self.assign(layer, key, array)
        return layer

    def copy(self, layer: Any) -> Any:
        return deepcopy(layer)

    def cast(self, layer: Any, dtype: str) -> Any:
        return {**layer, **{key: x.astype(dtype) for key, x in self.parameters(layer).items()}}


class SpectralDictionaries(SpectralDefaults, DictionaryLayers):
    """Inference applies what `weight` gives, and training what `advance` gives."""

    def advance(self, layer: Any, name: str) -> Any:
        raise TypeError("the wrapper has no method advance(self, layer, name)")

    def infer(self, layer: Any, x: Any) -> Any:
        return super().forward(layer, x)

    def forward(self, layer: Any, x: Any) -> Any:
        name, *bias = self._names
        if self.keys(name)[1] not in layer:  # it is not wrapped
            return super().forward(layer, x)
        kernel, layer = with_layer(self.advance(layer, name), layer)
        return layer_output(x, kernel, *(layer[key] for key in bias)), layer


class DictionaryModels:
    def child(self, kind: str, weight: Any, filled: Any, frozen: bool) -> Any:
        if weight is None:
            return {"kind": kind} | ({"weight": None} if kind == "bare_norm" else {})
        others = {"embedding": [], "batch_norm": ["bias", "mean", "var"]}.get(kind, ["bias"])
        return {"kind": kind, "weight": weight} | {key: filled(len(weight)) for key in others}

    def assemble(self, children: Any) -> Any:
        return list(children)

    def children(self, model: Any) -> Any:
        return model

    def arrays(self, child: Any) -> Any:
        return {key: x for key, x in child.items() if key != "kind" and x is not None}

    def is_frozen(self, array: Any) -> bool:
        return False
