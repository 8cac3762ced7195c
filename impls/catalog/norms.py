"""Weight norm and renorm."""

from dataclasses import replace

from weightcheck.impls.catalog.makers import PADDLES_EPS, binding, constraint, of_torch, reference
from weightcheck.impls.interface import Target

TARGETS = (
    *(reference("numpy", function) for function in ("weight_norm", "renorm", "renorm_")),
    *(reference("torch", function) for function in ("weight_norm", "renorm", "renorm_")),
    *(reference("jax", function) for function in ("weight_norm", "renorm")),
    *(reference("paddle", function) for function in ("weight_norm", "renorm", "renorm_")),
    of_torch("_weight_norm", "weight_norm", "torch:_weight_norm"),
    of_torch("renorm", "renorm", "torch:renorm"),
    of_torch("renorm_", "renorm", "torch:Tensor.renorm_", twin="torch:renorm"),
    replace(
        binding("paddle", "paddle", "weight_norm", file="paddle_norms"), documented=PADDLES_EPS
    ),
    Target("paddle/renorm", "renorm", "paddle", "paddle:renorm", "paddle"),
    binding("flax", "jax", "weight_norm", file="flax_norms"),
    binding("flax", "jax", "nnx_weight_norm", "weight_norm", "flax_norms"),
    binding("equinox", "jax", "weight_norm", file="equinox_norms"),
    constraint(binding("keras", "jax", "MaxNorm", "renorm", "keras_modifiers")),
    constraint(binding("keras", "jax", "MinMaxNorm", "renorm", "keras_modifiers")),
    constraint(binding("keras", "jax", "UnitNorm", "weight_norm", "keras_modifiers")),
)
