"""Every operation that can be audited."""

from weightcheck.properties.initializers.fills import FILLS
from weightcheck.properties.initializers.formulas import FORMULAS
from weightcheck.properties.initializers.layers import RULES
from weightcheck.properties.initializers.orthogonal import Orthogonal
from weightcheck.properties.initializers.samplers import SAMPLERS
from weightcheck.properties.operation import Operation
from weightcheck.properties.ops.batch_norm import BatchNorm
from weightcheck.properties.ops.constraints import ClipGlobalNorm, ConstrainL2Norm
from weightcheck.properties.ops.folding import FoldBatchNorm
from weightcheck.properties.ops.modifiers import ClipValues, L1Decay, L2Decay, MaskValues
from weightcheck.properties.ops.normalization import (
    AddRmsNorm,
    GroupNorm,
    L2Normalize,
    LayerNorm,
    RmsNorm,
)
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.ops.resnet_layer import ResNetLayer
from weightcheck.properties.ops.resnet_unit import ResNetUnit
from weightcheck.properties.ops.spectral_norm import SpectralNorm
from weightcheck.properties.ops.weight_norm import WeightNorm
from weightcheck.properties.stateful import declared as stateful

NORMS = (WeightNorm(), Renorm())
NORMALIZATION = (RmsNorm(), AddRmsNorm(), LayerNorm(), GroupNorm(), L2Normalize(), SpectralNorm())
MODIFIERS = (ConstrainL2Norm(), ClipGlobalNorm(), ClipValues(), MaskValues(), L1Decay(), L2Decay())
UNITS = (BatchNorm(), ResNetUnit(), ResNetLayer(), FoldBatchNorm())
INITIALIZERS = (*FILLS, *SAMPLERS, Orthogonal(), *RULES, *FORMULAS)

OPERATIONS: dict[str, Operation] = {
    op.name: op
    for op in (*NORMS, *NORMALIZATION, *MODIFIERS, *stateful.OPERATIONS, *UNITS, *INITIALIZERS)
}
# Release 59b48a9 left these names to users, so an operation of theirs comes first.
REPLACEABLE = {
    *(op.name for op in NORMALIZATION),
    *("spectral_norm_layer", "variance_scaling", "lecun_normal", "lecun_uniform"),
}
