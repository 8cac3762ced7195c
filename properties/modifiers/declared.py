"""The operations of this folder."""

from weightcheck.properties.operation import Operation

OPERATIONS: tuple[Operation, ...] = ()
