"""Every operation that can be audited."""

from weightcheck.properties.initializers.fills import FILLS
from weightcheck.properties.initializers.formulas import FORMULAS
from weightcheck.properties.initializers.layers import RULES
from weightcheck.properties.initializers.orthogonal import Orthogonal
from weightcheck.properties.initializers.samplers import SAMPLERS
from weightcheck.properties.operation import Operation
from weightcheck.properties.renorm import Renorm
from weightcheck.properties.weight_norm import WeightNorm

OPERATIONS: dict[str, Operation] = {
    op.name: op
    for op in (WeightNorm(), Renorm(), *FILLS, *SAMPLERS, Orthogonal(), *RULES, *FORMULAS)
}
