"""RMS, layer, group, L2 and spectral norm."""

from collections.abc import Iterator
from dataclasses import replace

from weightcheck.impls.catalog.makers import binding, reference, with_a_fast_variance
from weightcheck.impls.interface import FRAMEWORKS, Target

OPS = ("rms_norm", "layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "spectral_norm")


def _bound(library: str, framework: str, **functions: str) -> Iterator[Target]:
    """For each operation, the names of its bindings."""
    for op, names in functions.items():
        for name in names.split():
            yield binding(library, framework, name, op, f"normalization_{library}")


def _hook(library: str) -> Target:
    """It follows the textbook, unlike its library's other spectral norm."""
    (target,) = _bound(library, library, spectral_norm="utils_spectral_norm")
    return replace(target, convention="textbook")


def _in_flax(prefix: str) -> Iterator[Target]:
    def both_variances(name: str) -> str:
        return f"{prefix}{name} {prefix}{name}_two_pass "

    return _bound(
        "flax",
        "jax",
        rms_norm=f"{prefix}rms_norm",
        layer_norm=both_variances("layer_norm"),
        group_norm=both_variances("group_norm") + both_variances("instance_norm"),
        spectral_norm=f"{prefix}spectral_norm",
    )


TARGETS = (
    *(reference(name, op, f"normalization_{name}") for name in FRAMEWORKS for op in OPS),
    *_bound(
        "torch",
        "torch",
        rms_norm="rms_norm RMSNorm",
        layer_norm="layer_norm LayerNorm",
        group_norm="group_norm GroupNorm instance_norm",
        l2_normalize="normalize",
        spectral_norm="spectral_norm",
    ),
    _hook("torch"),
    *_bound(
        "paddle",
        "paddle",
        rms_norm="rms_norm",
        layer_norm="layer_norm LayerNorm",
        add_rms_norm="fused_rms_norm",
        group_norm="group_norm GroupNorm instance_norm",
        l2_normalize="normalize",
        spectral_norm="spectral_norm",
    ),
    _hook("paddle"),
    *(
        replace(with_a_fast_variance(target), domain=(("weight", "none"), ("bias", "none")))
        for target in _bound("jax", "jax", layer_norm="standardize standardize_two_pass")
    ),
    *map(with_a_fast_variance, (*_in_flax(""), *_in_flax("nnx_"))),
    *_bound(
        "equinox",
        "jax",
        rms_norm="rms_norm",
        layer_norm="layer_norm",
        group_norm="group_norm",
        spectral_norm="spectral_norm",
    ),
    *_bound(
        "keras",
        "jax",
        rms_norm="rms_normalization RMSNormalization",
        layer_norm="layer_normalization LayerNormalization",
        group_norm="GroupNormalization",
        l2_normalize="normalize UnitNormalization",
        spectral_norm="spectral_norm",
    ),
)
