"""Constraints and value modifiers."""

from collections.abc import Iterator
from dataclasses import replace

from weightcheck.impls.catalog.makers import binding, constraint, of_torch, reference
from weightcheck.impls.interface import FRAMEWORKS, Target

OF_ONE_ARRAY = ("constrain_l2_norm", "clip_values")
OF_SEVERAL = ("clip_global_norm", "mask_values", "l1_decay", "l2_decay")


def _references(framework: str) -> Iterator[Target]:
    for op in (*OF_ONE_ARRAY, *OF_SEVERAL):
        yield reference(framework, op, f"modifiers_{framework}")
        if FRAMEWORKS[framework].mutable:
            in_place = reference(framework, f"{op}_", f"modifiers_{framework}")
            yield in_place if op in OF_ONE_ARRAY else replace(in_place, twin=None)


def _bound(library: str, framework: str, **ops: str) -> Iterator[Target]:
    return (binding(library, framework, f, op, f"{library}_modifiers") for f, op in ops.items())


def _on_gradients(function: str, op: str, convention: str = "paddle") -> Target:
    target = binding("paddle", "paddle", f"{function}_", op, "paddle_modifiers")
    return replace(target, convention=convention)


TARGETS = (
    *(target for framework in FRAMEWORKS for target in _references(framework)),
    of_torch("clamp", "clip_values", "torch:clamp"),
    of_torch("clamp_", "clip_values", "torch:Tensor.clamp_", twin="torch:clamp"),
    *_bound(
        "torch",
        "torch",
        clip_grad_norm_="clip_global_norm",
        clip_grad_norm_of_iterator_="clip_global_norm",
    ),
    Target("paddle/clip", "clip_values", "paddle", "paddle:clip", "paddle"),
    _on_gradients("clip_grad_norm", "clip_global_norm"),
    _on_gradients("clip_grad_norm_of_iterator", "clip_global_norm"),
    _on_gradients("ClipGradByGlobalNorm", "clip_global_norm", "textbook"),  # it has no eps
    _on_gradients("L1Decay", "l1_decay"),
    _on_gradients("L2Decay", "l2_decay"),
    *_bound(
        "optax",
        "jax",
        clip_by_global_norm="clip_global_norm",
        projection_box="clip_values",
        add_decayed_weights="l2_decay",
    ),
    *map(constraint, _bound("keras", "jax", NonNeg="clip_values")),
)
