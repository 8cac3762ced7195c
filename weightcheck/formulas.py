"""What `weightcheck.operation` offers beyond arithmetic: specs of arguments, and primitives."""

from weightcheck.oracles.primitives.moments import affine, invstd, moments
from weightcheck.oracles.primitives.norms import norm
from weightcheck.properties.generation.values import ANY_SCALE, CENTRED, FACTORS, SHIFTS
from weightcheck.properties.spec.arguments import Tensor
from weightcheck.properties.spec.geometry import PER_SLICE

__all__ = [
    "ANY_SCALE",
    "CENTRED",
    "FACTORS",
    "PER_SLICE",
    "SHIFTS",
    "Tensor",
    "affine",
    "invstd",
    "moments",
    "norm",
]
