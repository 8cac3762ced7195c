"""The operations of this folder."""

from weightcheck.properties.operation import Operation
from weightcheck.properties.units.declaration import BatchNorm, ResNetUnit
from weightcheck.properties.units.folding import FoldBatchNorm
from weightcheck.properties.units.layer import ResNetLayer

OPERATIONS: tuple[Operation, ...] = (BatchNorm(), ResNetUnit(), ResNetLayer(), FoldBatchNorm())
