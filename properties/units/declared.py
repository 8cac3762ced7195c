"""The operations of this folder."""

from weightcheck.properties.operation import Operation
from weightcheck.properties.units.declaration import BatchNorm, ResNetUnit

OPERATIONS: tuple[Operation, ...] = (BatchNorm(), ResNetUnit())
