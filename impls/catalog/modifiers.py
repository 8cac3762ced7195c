"""Constraints and value modifiers."""

from weightcheck.impls.interface import Target

TARGETS: tuple[Target, ...] = ()
