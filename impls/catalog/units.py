"""Batch norm, the ResNet unit and folding."""

from weightcheck.impls.catalog.makers import reference

TARGETS = tuple(
    reference(framework, function, f"units_{framework}")
    for framework in ("numpy", "torch", "jax")
    for function in ("batch_norm", "resnet_unit")
)
