"""GPU kernels and compiled code."""

from weightcheck.impls.interface import Target

TARGETS: tuple[Target, ...] = ()
