"""Every operation that can be audited."""

from weightcheck.properties.initializers.fills import FILLS
from weightcheck.properties.initializers.formulas import FORMULAS
from weightcheck.properties.initializers.layers import RULES
from weightcheck.properties.initializers.orthogonal import Orthogonal
from weightcheck.properties.initializers.samplers import SAMPLERS
from weightcheck.properties.modifiers import declared as modifiers
from weightcheck.properties.operation import Operation
from weightcheck.properties.renorm import Renorm
from weightcheck.properties.stateful import declared as stateful
from weightcheck.properties.units import declared as units
from weightcheck.properties.weight_norm import WeightNorm

NORMS = (WeightNorm(), Renorm())
INITIALIZERS = (*FILLS, *SAMPLERS, Orthogonal(), *RULES, *FORMULAS)

OPERATIONS: dict[str, Operation] = {
    op.name: op
    for family in (NORMS, modifiers.OPERATIONS, stateful.OPERATIONS, units.OPERATIONS, INITIALIZERS)
    for op in family
}
