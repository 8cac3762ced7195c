"""The built-in targets: our references, and real libraries under their own conventions."""

from collections.abc import Iterator

from weightcheck.impls.interface import Target

FILLS = ("zeros", "ones", "constant")
SAMPLERS = (
    *("uniform", "normal", "trunc_normal", "orthogonal"),
    *(f"{scheme}_{law}" for scheme in ("xavier", "kaiming") for law in ("uniform", "normal")),
)
NUMBERS = ("fans", "gain", "prior_bias")


def _reference(framework: str, function: str) -> Target:
    module, op = f"weightcheck.impls.references.{framework}", function.removesuffix("_")
    twin = f"{module}:{op}" if function != op else None
    name, source = f"ref-{framework}/{function}", f"{module}:{function}"
    return Target(name, op, framework, source, in_place=bool(twin), twin=twin)


def _initializer_references(framework: str) -> Iterator[Target]:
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


def _bindings(library: str, framework: str, *ops: str) -> Iterator[Target]:
    for op in ops:
        source = f"weightcheck.impls.bindings.{library}:{op}"
        yield Target(f"{library}/{op}", op, framework, source, library, library=library)


def _torch(name: str, op: str, source: str, twin: str | None = None) -> Target:
    return Target(f"torch/{name}", op, "torch", source, "torch", bool(twin), twin)


BUILT_IN = {
    target.name: target
    for target in (
        *(_reference("numpy", function) for function in ("weight_norm", "renorm", "renorm_")),
        *_initializer_references("numpy"),
        *(_reference("torch", function) for function in ("weight_norm", "renorm", "renorm_")),
        *_initializer_references("torch"),
        *(_reference("jax", function) for function in ("weight_norm", "renorm")),
        *_initializer_references("jax"),
        _torch("_weight_norm", "weight_norm", "torch:_weight_norm"),
        _torch("renorm", "renorm", "torch:renorm"),
        _torch("renorm_", "renorm", "torch:Tensor.renorm_", twin="torch:renorm"),
        *(_torch(op, op, f"torch.nn.init:{op}_") for op in (*FILLS, *SAMPLERS)),
        _torch("fans", "fans", "torch.nn.init:_calculate_fan_in_and_fan_out"),
        _torch("gain", "gain", "torch.nn.init:calculate_gain"),
        *_bindings("jax", "jax", *FILLS, *SAMPLERS),
        *_bindings("keras", "jax", *FILLS, *SAMPLERS),
        *_bindings("paddle", "paddle", "constant", *SAMPLERS, "gain"),
    )
}
