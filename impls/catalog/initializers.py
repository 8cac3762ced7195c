"""Initializers."""

from collections.abc import Iterator

from weightcheck.impls.catalog.makers import bindings, of_torch
from weightcheck.impls.interface import Target

FILLS = ("zeros", "ones", "constant")
SAMPLERS = (
    *("uniform", "normal", "trunc_normal", "orthogonal"),
    *(f"{scheme}_{law}" for scheme in ("xavier", "kaiming") for law in ("uniform", "normal")),
)
NUMBERS = ("fans", "gain", "prior_bias")


def _references(framework: str) -> Iterator[Target]:
    package = "weightcheck.impls.references"
    for op in (*FILLS, "vector", *SAMPLERS, "linear_init", "conv_init", "reset", *NUMBERS):
        module = "scales" if op in NUMBERS else f"init_{framework}"
        function = "layer_init" if op.endswith("_init") else op
        # JAX's layers are flax's, with that layout.
        convention = (
            "jax" if framework == "jax" and function in ("layer_init", "reset") else "textbook"
        )
        yield Target(
            f"ref-{framework}/{op}", op, framework, f"{package}.{module}:{function}", convention
        )


TARGETS = (
    *_references("numpy"),
    *_references("torch"),
    *_references("jax"),
    *(of_torch(op, op, f"torch.nn.init:{op}_") for op in (*FILLS, *SAMPLERS)),
    of_torch("fans", "fans", "torch.nn.init:_calculate_fan_in_and_fan_out"),
    of_torch("gain", "gain", "torch.nn.init:calculate_gain"),
    *bindings("jax", "jax", *FILLS, *SAMPLERS),
    *bindings("keras", "jax", *FILLS, *SAMPLERS),
    *bindings("paddle", "paddle", "constant", *SAMPLERS, "gain"),
)
