"""MLX: our references, and what it ships."""

from weightcheck.impls.catalog.makers import binding, reference
from weightcheck.impls.catalog.normalization import OPS
from weightcheck.impls.interface import Target

# The operation of each binding.
BOUND = {
    "rms_norm": "rms_norm",
    "RMSNorm": "rms_norm",
    "layer_norm": "layer_norm",
    "LayerNorm": "layer_norm",
    "GroupNorm": "group_norm",
    "GroupNorm_pytorch_compatible": "group_norm",
    "InstanceNorm": "group_norm",
    "BatchNorm": "batch_norm",
    "clip_grad_norm": "clip_global_norm",
    "constant": "constant",
    "uniform": "uniform",
    "normal": "normal",
    "glorot_uniform": "xavier_uniform",
    "glorot_normal": "xavier_normal",
    "he_uniform": "kaiming_uniform",
    "he_normal": "kaiming_normal",
    "orthogonal": "orthogonal",
    "fans": "fans",
}

TARGETS = (
    *(reference("mlx", op) for op in ("weight_norm", "renorm")),
    *(reference("mlx", op, "normalization_mlx") for op in OPS),
    *(binding("mlx", "mlx", function, op) for function, op in BOUND.items()),
    Target("mlx/clip", "clip_values", "mlx", "mlx.core:clip", "mlx"),
)
