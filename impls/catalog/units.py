"""Batch norm, the ResNet unit and folding."""

from weightcheck.impls.interface import Target

TARGETS: tuple[Target, ...] = ()
