"""Every operation that can be audited."""

from weightcheck.properties.operation import Operation
from weightcheck.properties.renorm import Renorm
from weightcheck.properties.weight_norm import WeightNorm

OPERATIONS: dict[str, Operation] = {op.name: op for op in (WeightNorm(), Renorm())}
