"""The built-in targets: our references, and real libraries under their own conventions."""

from weightcheck.impls.interface import Target


def _reference(framework: str, function: str) -> Target:
    module, op = f"weightcheck.impls.references.{framework}", function.removesuffix("_")
    twin = f"{module}:{op}" if function != op else None
    name, source = f"ref-{framework}/{function}", f"{module}:{function}"
    return Target(name, op, framework, source, in_place=bool(twin), twin=twin)


BUILT_IN = {
    target.name: target
    for target in (
        *(_reference("numpy", function) for function in ("weight_norm", "renorm", "renorm_")),
        *(_reference("torch", function) for function in ("weight_norm", "renorm", "renorm_")),
        *(_reference("jax", function) for function in ("weight_norm", "renorm")),
        Target("torch/_weight_norm", "weight_norm", "torch", "torch:_weight_norm", "torch"),
        Target("torch/renorm", "renorm", "torch", "torch:renorm", "torch"),
        Target(
            "torch/renorm_",
            "renorm",
            "torch",
            "torch:Tensor.renorm_",
            "torch",
            in_place=True,
            twin="torch:renorm",
        ),
    )
}
