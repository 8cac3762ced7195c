"""Initializers."""

from collections.abc import Iterator

from weightcheck.impls.catalog.makers import bindings, of_torch, reference
from weightcheck.impls.interface import Target

FILLS = ("zeros", "ones", "constant")
SAMPLERS = (
    *("uniform", "normal", "trunc_normal", "orthogonal"),
    *(f"{scheme}_{law}" for scheme in ("xavier", "kaiming") for law in ("uniform", "normal")),
)
SCALED = ("variance_scaling", "lecun_uniform", "lecun_normal")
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


def _of_timm(function: str, op: str, convention: str = "timm") -> Target:
    """None of our extras brings timm, so without it the binding says how to install it."""
    source = f"weightcheck.impls.bindings.timm:{function}"
    return Target(f"timm/{function}", op, "torch", source, convention)


TARGETS = (
    *_references("numpy"),
    *_references("torch"),
    *_references("jax"),
    *(
        reference(framework, op, f"init_{framework}")
        for framework in ("numpy", "torch", "jax", "paddle")
        for op in SCALED
    ),
    *(of_torch(op, op, f"torch.nn.init:{op}_") for op in (*FILLS, *SAMPLERS)),
    of_torch("fans", "fans", "torch.nn.init:_calculate_fan_in_and_fan_out"),
    of_torch("gain", "gain", "torch.nn.init:calculate_gain"),
    *bindings("jax", "jax", *FILLS, *SAMPLERS, *SCALED),
    *bindings("flax", "jax", *SCALED),
    *bindings("keras", "jax", *FILLS, *SAMPLERS, *SCALED),
    *bindings("paddle", "paddle", "constant", *SAMPLERS, "gain"),
    *(_of_timm(op, op) for op in ("trunc_normal", "variance_scaling", "lecun_normal")),
    _of_timm("trunc_normal_tf", "trunc_normal", "jax"),  # its bounds are in σ, as JAX's are
)
