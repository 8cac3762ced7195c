"""Folding batch norm into the convolution before it: each output channel is scaled and shifted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from mpmath import mpf

from weightcheck.oracles import batch_norm as bn
from weightcheck.oracles.bounded import Arithmetic, Bounded, Model
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import Expected, stored
from weightcheck.oracles.formats import FLOAT64, Array, Format
from weightcheck.oracles.traced import Traced
from weightcheck.oracles.unit import VECTORS


@dataclass(frozen=True)
class Folding:
    """The weight is (out, in ÷ groups, k…), or (in, out ÷ groups, k…) if transposed."""

    storage: Format
    arrays: Mapping[str, Array]  # weight, any conv_bias, and batch norm's vectors
    convention: Convention
    on_gpu: bool
    eps: float
    groups: int
    transposed: bool

    @property
    def owners(self) -> Array:
        """The output channel of each weight."""
        shape = self.arrays["weight"].shape
        first, second, *_ = np.ix_(*map(range, shape))
        group = first // (shape[0] // self.groups)
        return np.broadcast_to(group * shape[1] + second if self.transposed else first, shape)

    def exact_weight(self, flat: int) -> mpf:
        return self._number("weight", flat) * self._gain(int(self.owners.flat[flat]))

    def exact_bias(self, channel: int) -> mpf:
        old, mean, bias = (self._number(name, channel) for name in ("conv_bias", "mean", "bias"))
        return (old - mean) * self._gain(channel) + bias

    def _gain(self, channel: int) -> mpf:
        scale, var = (self._number(name, channel) for name in ("scale", "var"))
        return scale * bn.exact_invstd(var, self.eps, self.convention)

    def _number(self, name: str, flat: int) -> mpf:
        return mpf(float(self.arrays[name].flat[flat]) if name in self.arrays else 0)

    def fast(self, model: Model = "stepwise") -> list[Expected]:
        """The new bias is batch norm of the old one."""
        carrier = np.longdouble if self.storage is FLOAT64 else np.float64
        arithmetic = Arithmetic(self.storage, model, carrier, self.on_gpu)

        def vector(name: str) -> Traced:
            values = bn.wide(arithmetic).given(self.arrays[name])
            return bn.narrowed(Traced(replace(values, arithmetic=arithmetic)))

        with np.errstate(all="ignore"):
            scale, bias, mean, var = map(vector, VECTORS)
            old = Traced(arithmetic.given(self.arrays.get("conv_bias", 0 * self.arrays["bias"])))
            gain = scale * bn.invstd(var, self.eps, self.convention)
            shifted = bn.affine(old, mean, old + -mean, gain, bias).bounded
            gains = Bounded(gain.value[self.owners], gain.bounded.error[self.owners], arithmetic)
            weight = arithmetic.given(self.arrays["weight"]) * gains
            results = (weight, self.exact_weight), (shifted, self.exact_bias)
            return [replace(stored(fast, np.array(True)), exact=exact) for fast, exact in results]
