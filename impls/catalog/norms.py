"""Weight norm and renorm."""

from weightcheck.impls.catalog.makers import of_torch, reference

TARGETS = (
    *(reference("numpy", function) for function in ("weight_norm", "renorm", "renorm_")),
    *(reference("torch", function) for function in ("weight_norm", "renorm", "renorm_")),
    *(reference("jax", function) for function in ("weight_norm", "renorm")),
    of_torch("_weight_norm", "weight_norm", "torch:_weight_norm"),
    of_torch("renorm", "renorm", "torch:renorm"),
    of_torch("renorm_", "renorm", "torch:Tensor.renorm_", twin="torch:renorm"),
)
