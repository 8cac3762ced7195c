"""The operations of this folder."""

from weightcheck.properties.modifiers.constrain import ConstrainL2Norm
from weightcheck.properties.modifiers.global_norm import ClipGlobalNorm
from weightcheck.properties.modifiers.values import ClipValues, L1Decay, L2Decay, MaskValues

OPERATIONS = (ConstrainL2Norm(), ClipGlobalNorm(), ClipValues(), MaskValues(), L1Decay(), L2Decay())
