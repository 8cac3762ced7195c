"""Layers, whole-model rules and freezing."""

from collections.abc import Iterator
from dataclasses import replace

from weightcheck.impls.catalog.makers import PADDLES_EPS
from weightcheck.impls.interface import FRAMEWORKS, Documented, Target

LAYER = "weight_norm_layer"
SPECTRAL = "spectral_norm_layer"
STALE = Documented(
    "torch's manual says that the hook computes the weight only before a forward pass.",
    r"^\w+ fresh_weight",
)


def _references(framework: str) -> Iterator[Target]:
    module = f"weightcheck.impls.references.layers_{framework}"
    yield Target(f"ref-{framework}/{LAYER}", LAYER, framework, f"{module}:WeightNormLayer")
    for op in ("max_norm_model", "max_norm_module", "embedding_max_norm"):
        yield Target(f"ref-{framework}/{op}", op, framework, f"{module}:{op}")
    in_place = FRAMEWORKS[framework].mutable
    name = "freeze_" if in_place else "freeze"
    source = f"{module}:{name}"
    yield Target(f"ref-{framework}/{name}", "freeze", framework, source, in_place=in_place)


def _binding(name: str, op: str, framework: str, function: str) -> Target:
    library = name.partition("/")[0]
    source = f"weightcheck.impls.bindings.{library}_layers:{function}"
    return Target(name, op, framework, source, library, library=library)


def _spectral_reference(framework: str) -> Target:
    source = f"weightcheck.impls.references.spectral_layers_{framework}:SpectralNormLayer"
    return Target(f"ref-{framework}/{SPECTRAL}", SPECTRAL, framework, source)


def _spectral(name: str, framework: str, wrapper: str, convention: str = "") -> Target:
    library = name.partition("/")[0]
    source = f"weightcheck.impls.bindings.spectral_layers_{library}:{wrapper}"
    return Target(name, SPECTRAL, framework, source, convention or library, library=library)


TARGETS = (
    *_references("numpy"),
    *_references("torch"),
    *_references("jax"),
    *_references("paddle"),
    replace(_binding("torch/weight_norm_hook", LAYER, "torch", "Hook"), documented=STALE),
    _binding("torch/weight_norm_parametrization", LAYER, "torch", "Parametrization"),
    _binding("torch/Embedding", "embedding_max_norm", "torch", "torch_embedding"),
    replace(_binding("paddle/weight_norm_hook", LAYER, "paddle", "Hook"), documented=PADDLES_EPS),
    _binding("paddle/embedding", "embedding_max_norm", "paddle", "paddle_embedding"),
    _binding("flax/linen.WeightNorm", LAYER, "jax", "Linen"),
    _binding("flax/nnx.WeightNorm", LAYER, "jax", "Nnx"),
    _binding("equinox/WeightNorm", LAYER, "jax", "Equinox"),
    _binding("keras/kernel_constraint", "max_norm_module", "jax", "attached_max_norm"),
    *map(_spectral_reference, ("numpy", "torch", "jax", "paddle")),
    # The two hooks follow the textbook, unlike their libraries' other spectral norms.
    _spectral("torch/spectral_norm_hook", "torch", "Hook", "textbook"),
    _spectral("torch/spectral_norm_parametrization", "torch", "Parametrization"),
    _spectral("paddle/spectral_norm_hook", "paddle", "Hook", "textbook"),
    _spectral("paddle/SpectralNorm", "paddle", "Sublayer"),
    _spectral("flax/linen.SpectralNorm", "jax", "SpectralLinen"),
    _spectral("flax/nnx.SpectralNorm", "jax", "SpectralNnx"),
    _spectral("equinox/SpectralNorm", "jax", "SpectralEquinox"),
    _spectral("keras/SpectralNormalization", "jax", "Called"),
    _spectral("keras/SpectralNormalization_stateless", "jax", "Stateless"),
)
