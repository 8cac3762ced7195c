"""Batch norm, the ResNet unit and folding."""

from collections.abc import Iterator
from dataclasses import replace

from weightcheck.impls.catalog.makers import binding, reference, with_a_fast_variance
from weightcheck.impls.interface import Target

FUNCTIONS = ("batch_norm", "resnet_unit", "fold_batch_norm")


def _references(framework: str) -> Iterator[Target]:
    file = f"units_{framework}"
    yield from (reference(framework, function, file) for function in FUNCTIONS)
    layer = reference(framework, "ResNetUnit", file)
    yield replace(layer, name=f"ref-{framework}/resnet_layer", op="resnet_layer")


TARGETS = (
    *(target for framework in ("numpy", "torch", "jax") for target in _references(framework)),
    *(binding("torch", "torch", op, file="units_torch") for op in FUNCTIONS),
    *(binding("paddle", "paddle", op, file="units_paddle") for op in FUNCTIONS[:2]),
    binding("paddle", "paddle", "fused_resnet_unit", "resnet_unit", "units_paddle"),
    with_a_fast_variance(binding("flax", "jax", "batch_norm", file="units_flax")),
    binding("keras", "jax", "batch_norm", file="units_keras"),
)
