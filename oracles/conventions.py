"""Conventions: the ways in which libraries differ on purpose, as data."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Convention:
    """The defaults are the textbook's."""

    eps: float = 0.0
    eps_mode: str = "add"
    whole_eps_mode: str = "same"
    whole_tensor: str = "none"
    gain_shape: str = "keepdims"
    initial_gain: str = "norm"
    axis: str = "kept"
    min_rank: int = 1
    rescale: str = "above"
    fan_layout: str = "out_in"
    truncation: str = "none"
    bounds: str = "absolute"
    matrix_rows: str = "first"
    running_variance: str = "unbiased"
    momentum_weights: str = "old"
    eps_position: str = "inside"
    matmul: str = "exact"
    weight_offset: int = 0
    variance: str = "biased"
    overwrites: str = "nothing"
    first_vector: str = "v"
    spectral_state: str = "vectors"
    normal_means: str = "untruncated"


@dataclass(frozen=True)
class Key:
    meaning: str
    choices: tuple[Any, ...]  # the textbook's first; empty for a number


KEYS = {
    "eps": Key("what guards the norm against zero", ()),
    "eps_mode": Key("n+eps, √(n²+eps) or max(n, eps)", ("add", "sqrt", "max")),
    "whole_eps_mode": Key("eps_mode for a whole tensor", ("same", "add", "sqrt", "max")),
    "whole_tensor": Key("the dim that means the whole tensor", ("none", "minus_one")),
    "gain_shape": Key("whether g keeps the reduced axes", ("keepdims", "flat")),
    "initial_gain": Key("what wrapping sets g to: ‖w‖, √(‖w‖²+eps) or 1", ("norm", "sqrt", "ones")),
    "axis": Key("whether dim indexes the slices or runs along them", ("kept", "reduced")),
    "min_rank": Key("the lowest rank that is passed", (1, 2)),
    "rescale": Key("scale only slices above maxnorm, or all of them", ("above", "always")),
    "fan_layout": Key(
        "a weight's axes; mixed is in_out for matrices and out_in for kernels",
        ("out_in", "in_out", "k_in_out", "out_k_in", "mixed"),
    ),
    "truncation": Key(
        "whether Xavier, Kaiming and LeCun normals stop at 2σ, and are widened to make up for it",
        ("none", "corrected", "uncorrected"),
    ),
    "normal_means": Key(
        'the law that variance_scaling calls "normal"', ("untruncated", "truncated")
    ),
    "bounds": Key("the unit of a truncated normal's a and b", ("absolute", "sigmas")),
    "matrix_rows": Key("the axes that an orthogonal matrix's rows run over", ("first", "leading")),
    "running_variance": Key("the batch variance that is kept", ("unbiased", "biased")),
    "momentum_weights": Key("the value that momentum multiplies", ("old", "new")),
    "eps_position": Key("whether the divisor is √(var+eps) or √var+eps", ("inside", "outside")),
    "matmul": Key("whether float32 products take their factors as TF32", ("exact", "tf32")),
    "weight_offset": Key("what is added to a norm's weight to make its gain", (0, 1)),
    "variance": Key("whether a norm's variance is over n or n−1", ("biased", "unbiased")),
    "overwrites": Key("what the backward pass may write to", ("nothing", "cotangent")),
    "first_vector": Key("the vector that a step of power iteration begins with", ("v", "u")),
    "spectral_state": Key(
        "what training stores: u and v; u alone, so that inference takes a step too; or u and w/σ",
        ("vectors", "u", "weight"),
    ),
}

_JAX = {
    "fan_layout": "k_in_out",
    "truncation": "corrected",
    "bounds": "sigmas",
    "matrix_rows": "leading",
}

_BIASED = {"running_variance": "biased"}

# The operations that take their keys from another entry, where they have none of their own.
FAMILY = {
    "resnet_unit": "batch_norm",
    "resnet_layer": "batch_norm",
    "weight_norm_layer": "weight_norm",
    "spectral_norm_layer": "spectral_norm",
    "constrain_l2_norm": "renorm",
    "max_norm_model": "renorm",
    "max_norm_module": "renorm",
    "embedding_max_norm": "renorm",
}

# Name → operation, or "initializers" for all of those → the keys that differ from the textbook.
NAMED: dict[str, dict[str, dict[str, Any]]] = {
    "textbook": {
        "l2_normalize": {"eps_mode": "max"},
        "spectral_norm": {"eps_mode": "max"},
        "spectral_norm_layer": {"eps": 1e-12, "eps_mode": "max"},
        "variance_scaling": {"truncation": "corrected"},
    },
    "torch": {
        "weight_norm": {"whole_tensor": "minus_one"},
        "renorm": {"eps": 1e-7, "min_rank": 2},
        "clip_global_norm": {"eps": 1e-6},
        "batch_norm": {"momentum_weights": "new"},
        "spectral_norm": {"first_vector": "u"},
    },
    "paddle": {
        "weight_norm": {
            "eps": 1e-12,
            "eps_mode": "max",
            "whole_eps_mode": "add",
            "whole_tensor": "minus_one",
            "gain_shape": "flat",
            "initial_gain": "sqrt",
        },
        "initializers": {"fan_layout": "mixed"},
        "embedding_max_norm": {"eps": 1e-7},
        "clip_global_norm": {"eps": 1e-6},
        "batch_norm": _BIASED,
        "spectral_norm": {"eps_mode": "add"},
        "spectral_norm_layer": {"eps_mode": "add", "spectral_state": "u"},
    },
    "liger": {"rms_norm": {"overwrites": "cotangent"}},
    "jax": {"initializers": _JAX},
    "flax": {
        "weight_norm": {
            "eps": 1e-12,
            "eps_mode": "sqrt",
            "gain_shape": "flat",
            "initial_gain": "ones",
        },
        "initializers": _JAX,
        "batch_norm": _BIASED,
        "spectral_norm": {"eps_mode": "sqrt"},
        "spectral_norm_layer": {"eps_mode": "sqrt", "spectral_state": "u"},
    },
    "equinox": {"spectral_norm": {"first_vector": "u"}},
    "keras": {
        "weight_norm": {"eps": 1e-7, "axis": "reduced"},
        "renorm": {"eps": 1e-7, "axis": "reduced", "rescale": "always"},
        "initializers": _JAX,
        "batch_norm": _BIASED,
        "spectral_norm_layer": {"eps": 1e-7, "spectral_state": "weight"},
        "variance_scaling": {"normal_means": "truncated"},
    },
    "optax": {},
    "mlx": {
        "initializers": {"fan_layout": "out_k_in"},
        "clip_global_norm": {"eps": 1e-6},
        "batch_norm": {"momentum_weights": "new"},
    },
    "timm": {"initializers": {"truncation": "corrected"}},
    "brainstorm": {"renorm": {"min_rank": 2}},
}


def named(name: str, op: str, keys: Collection[str] = KEYS) -> Convention:
    """The convention for an operation to which only these keys apply."""
    settings: dict[str, Any] = {}
    for by_op in (NAMED["textbook"], NAMED[name]):
        settings |= by_op.get("initializers", {}) | by_op.get(op, by_op.get(FAMILY.get(op, op), {}))
    return Convention(**{key: value for key, value in settings.items() if key in keys})
