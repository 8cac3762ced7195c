"""The law that each framework gives a layer's parameters by default, and the well-known schemes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from mpmath import mpf

from weightcheck.oracles.initializers import layer_law, normal_with, uniform_with
from weightcheck.oracles.laws import Law, Normal, Uniform

Rule = Law | float | None  # a law, a constant, or no rule


@dataclass(frozen=True)
class Place:
    """Where in a model a parameter sits."""

    kind: str  # linear, conv, conv_transpose, embedding, norm or other
    role: str  # weight, bias or other
    inputs: int = 0
    outputs: int = 0
    kernel: tuple[int, ...] = ()
    groups: int = 1

    @property
    def fans(self) -> tuple[int, int]:
        """As libraries read them off the weight: the outputs are not divided by the groups."""
        return self.inputs // self.groups * prod(self.kernel), self.outputs * prod(self.kernel)

    @property
    def stored_fans(self) -> tuple[int, int]:
        """In torch, Paddle and keras, a transposed convolution's are swapped."""
        if self.kind != "conv_transpose":
            return self.fans
        return self.outputs // self.groups * prod(self.kernel), self.inputs * prod(self.kernel)


def _glorot(place: Place) -> Law:
    return uniform_with(mpf(2) / sum(place.stored_fans))


def _torch(place: Place) -> Rule:
    return Normal(0, 1) if place.kind == "embedding" else layer_law(place.stored_fans[0])


def _paddle(place: Place) -> Rule:
    if place.role == "bias":
        return 0.0
    if place.kind == "conv":  # groups are ignored
        return normal_with(mpf(2) / (place.inputs * prod(place.kernel)))
    return _glorot(place)


def _flax(place: Place) -> Rule:
    if place.kind == "embedding":
        return normal_with(mpf(1) / place.outputs)
    return 0.0 if place.role == "bias" else normal_with(mpf(1) / place.fans[0], "corrected")


def _keras(place: Place) -> Rule:
    if place.kind == "embedding":
        return Uniform(-0.05, 0.05)
    return 0.0 if place.role == "bias" else _glorot(place)


def _reset(place: Place) -> Rule:
    return None if place.kind == "conv_transpose" else _torch(place)


DEFAULTS: dict[str, Callable[[Place], Rule]] = {
    "torch": _torch,
    "paddle": _paddle,
    "flax": _flax,
    "keras": _keras,
    "reset": _reset,
}


def expected(scheme: str, place: Place) -> Rule:
    if place.kind == "norm":
        return float(place.role == "weight")
    return DEFAULTS[scheme](place) if all(place.fans) and place.kind != "other" else None


def named_laws(place: Place) -> dict[str, Law]:
    laws: dict[str, Law] = {}
    if place.role == "weight" and all(place.fans):
        for fan_in, fan_out in dict.fromkeys([place.stored_fans, place.fans]):
            variances = {"Xavier": mpf(2) / (fan_in + fan_out)}
            if place.kind not in ("other", "embedding"):
                variances |= {"He": mpf(2) / fan_in, "LeCun": mpf(1) / fan_in}
                variances |= {"He fan_out": mpf(2) / fan_out} if fan_in != fan_out else {}
            how = "" if (fan_in, fan_out) == place.stored_fans else " (fans not swapped)"
            for name, variance in variances.items():
                laws[f"{name} uniform{how}"] = uniform_with(variance)
                laws[f"{name} normal{how}"] = normal_with(variance)
                laws[f"{name} truncated normal{how}"] = normal_with(variance, "corrected")
    for scheme in DEFAULTS:
        if scheme != "reset" and isinstance(rule := expected(scheme, place), Law):
            laws[f"{scheme} default"] = rule
    return laws
