"""Layers, whole-model rules and freezing."""

from weightcheck.impls.interface import Target

TARGETS: tuple[Target, ...] = ()
