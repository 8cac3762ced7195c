"""The declarations of the rules that initialize a whole layer or model. A case is one parameter."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from weightcheck.impls.interface import FILLER, Call, Mode
from weightcheck.oracles.formats import Array
from weightcheck.oracles.initializers import layer_law
from weightcheck.oracles.laws import Law, Normal
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers import causes
from weightcheck.properties.initializers.drawing import has_signature, runs
from weightcheck.properties.initializers.fills import is_filled
from weightcheck.properties.initializers.operation import SAMPLING, Shape, blank, seeded
from weightcheck.properties.initializers.sampler import Keywords, Sampler
from weightcheck.properties.operation import Bench, Pass, Property
from weightcheck.properties.outcomes import Judged, Violation
from weightcheck.properties.trial import Trial

# inputs, outputs, kernel, groups
LAYERS: dict[str, list[tuple[int, int, list[int], int]]] = {
    "linear": [(2, 3, [], 1), (5, 3, [], 1), (1, 17, [], 1), (19, 1, [], 1), (7, 64, [], 1)],
    "conv": [
        (2, 3, [1, 2], 1),
        (4, 6, [3, 2], 2),
        (5, 5, [3, 3], 5),
        (3, 8, [1, 1], 1),
        (6, 33, [5, 3], 3),
    ],
    "embedding": [(2, 3, [], 1), (50, 16, [], 1)],
}
LARGE = {
    "linear": (1021, 1027, [], 1),
    "conv": (226, 1022, [3, 3], 2),
    "embedding": (1021, 1027, [], 1),
}


class LayerRule(Sampler):
    keys = ("fan_layout",)  # of the dicts that stand for layers in NumPy and JAX

    def __init__(self, name: str, meaning: str, *kinds: str) -> None:
        self.name, self.meaning, self.kinds, self.nested = name, meaning, kinds, name == "reset"

    @property
    def signature(self) -> str:
        return "f(model)" if self.nested else "f(layer)"

    def variants(self) -> Iterable[Keywords]:
        return ()

    def law(self, case: Case, setting: Setting) -> Law:
        layer = case.parameters
        if layer["kind"] == "embedding":
            return Normal(0, 1)
        return layer_law(layer["inputs"] // layer["groups"] * prod(layer["kernel"]))

    def search(self, case: Case, setting: Setting) -> Case | None:
        return None

    def domain_keys(self, setting: Setting) -> Mapping[str, Sequence[Any]]:
        return {}

    def right(self, case: Case) -> Array:
        return np.array(float(case.parameters["part"] == "weight"))

    def unseeded(self, setting: Setting) -> Iterator[Case]:
        full = setting.profile.full_sweep
        for kind in self.kinds:
            for sizes in LAYERS[kind]:
                forms = [("weight", True), ("bias", True), ("weight", False)]
                for part, bias in forms[2:] if kind == "embedding" else forms:
                    yield _case(setting, kind, sizes, part, bias, 2**15, 256 if full else 64)
        for kind in self.kinds if full else self.kinds[:1]:
            yield _case(
                setting,
                kind,
                LARGE[kind],
                "weight",
                kind != "embedding",
                2**24 if full else 2**22,
                16,
            )

    def typical(self, setting: Setting, values: int) -> Case:
        kind = self.kinds[0]
        return _case(setting, kind, LARGE[kind], "weight", True, values, 2)

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        call, layer = super().call(case, setting, mode), dict(case.parameters)
        assert call.sampling
        layer = {key: value for key, value in layer.items() if key not in SAMPLING}
        layer |= {
            "nested": self.nested,
            "blank": FILLER,
            "shape": _shape(layer, setting.convention.fan_layout),
        }
        return replace(call, sampling=replace(call.sampling, layer=layer))

    def passes(self, setting: Setting) -> Sequence[Pass]:
        return []  # the sweep begins with the smallest layers

    @cached_property
    def properties(self) -> Sequence[Property]:
        # Only an embedding's law has a support that leaves room for outliers.
        left_out = ("views", "given_shapes", *["outliers"] * (not self.nested))
        common = [
            p
            for p in super().properties
            if (p.severity == "error" or p.name == "coarse") and p.name not in left_out
        ]
        meaning = "batch and layer norm get weight 1 and bias 0"
        return common + [Property("norms", meaning, _resets_norm, cases=_norms)] * self.nested

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        if violation.kind != "unlikely":
            return ""
        return causes.explain(Trial(bench, case), self.law(case, bench.setting))


def _shape(layer: Keywords, layout: str) -> Shape:
    inputs, outputs, kernel = layer["inputs"] // layer["groups"], layer["outputs"], layer["kernel"]
    if layer["kind"].endswith("norm"):
        return (outputs,)
    if layer["kind"] == "embedding" or layout == "in_out" or (layout == "mixed" and not kernel):
        return (inputs, outputs, *kernel)
    if layout == "out_k_in":
        return (outputs, *kernel, inputs)
    return (*kernel, inputs, outputs) if layout == "k_in_out" else (outputs, inputs, *kernel)


def _case(
    setting: Setting, kind: str, sizes: Any, part: str, bias: bool, values: int, most: int
) -> Case:
    layer = {
        "kind": kind,
        **dict(zip(("inputs", "outputs", "kernel", "groups"), sizes, strict=True)),
    }
    shape = _shape(layer, "out_in") if part == "weight" else (layer["outputs"],)
    return blank(setting, shape, layer | {"bias": bias, "part": part}, values, None, most)


def _norms(setting: Setting) -> Iterator[Case]:
    kinds = (
        ("batch_norm", "weight"),
        ("batch_norm", "bias"),
        ("layer_norm", "weight"),
        ("layer_norm", "bias"),
    )
    return seeded(
        (_case(setting, kind, (3, 3, [], 1), part, True, 0, 2) for kind, part in kinds), setting
    )


def _resets_norm(trial: Trial) -> Judged:
    runs(trial)
    has_signature(trial)
    return is_filled(trial)


RULES = (
    LayerRule("linear_init", "weight and any bias from U(±1/√fan_in)", "linear"),
    LayerRule("conv_init", "the same for a 2-D convolution", "conv"),
    LayerRule(
        "reset",
        "those, N(0, 1) for embeddings, and 1 and 0 for norms",
        "linear",
        "conv",
        "embedding",
    ),
)
