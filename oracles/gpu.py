"""What a GPU's root, division and power may lose, in units u of the accumulator.

The figures are NVIDIA's, from the PTX ISA (section 9.7.3) and the CUDA C++ Programming Guide
(Mathematical Functions). docs/gpu.md lists them.
"""

from math import log

import numpy as np

from weightcheck.oracles.formats import Array


def _units(ulps: int) -> int:
    """NVIDIA counts ulps from the correctly rounded result, and an ulp is up to 2u."""
    return 2 * ulps + 1


QUOTIENT = _units(2)  # div.full.f32 and div.approx.f32; float64 divides exactly
ROOT = _units(2)  # rsqrtf, which is worse than sqrt.approx.f32
POWER = _units(4)  # powf
EXPONENTIAL = _units(2)  # ex2.approx.f32
# lg2.approx.f32 is off by 2⁻²² = 4u. The products with p and with a rounded log₂e add 3u.
LOGARITHM = 4 + 3


def power_units(size: Array, exponent: float) -> Array:
    """By powf, or as 2^(p·log₂ x), where the logarithm's error is absolute between ½ and 2."""
    distance = np.maximum(np.abs(np.log(np.where(size > 0, size, 1))), log(2))
    return np.asarray(np.maximum(POWER, EXPONENTIAL + LOGARITHM * abs(exponent) * distance))
