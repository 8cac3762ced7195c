"""The meaning of torch's operators, by the names that its dispatcher gives them.

A rule gets a symbol for each tensor. Its result needs only the right elements in the right order.
"""

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from weightcheck.oracles.primitives.functions import log_sum_exp
from weightcheck.tracing import functions as f
from weightcheck.tracing import layers
from weightcheck.tracing.symbols import Axes, Symbol, Untraceable, along, symbol

Rule = Callable[..., Any]

# These only copy elements, so they show their own meaning when they are run on places.
MOVES = {
    *("cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed", "im2col"),
    *("index", "_unsafe_index", "index_select", "gather", "take", "embedding", "masked_select"),
    *("index_put", "index_copy", "slice_scatter", "select_scatter"),
    *("constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
}
BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm")
RENAMED = {
    "mul": "multiply",
    "neg": "negative",
    "pow": "power",
    "abs": "absolute",
    "sgn": "sign",
    "sigmoid": "expit",
    "clamp": "clip",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "gt": "greater",
    "lt": "less",
    "ge": "greater_equal",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
}
ON_CONDITIONS = {f"bitwise_{name}": f"logical_{name}" for name in ("not", "and", "or")}


def _times(x: Any, factor: Any) -> Symbol:
    return symbol(x) if factor == 1 else symbol(x) * symbol(factor)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode:
        raise Untraceable("a division that is rounded to a whole number")
    return symbol(a) / symbol(b)


def _reduction(reduce: Callable[[Symbol, Axes], Symbol]) -> Rule:
    return lambda x, dim=None, keepdim=False, dtype=None: reduce(x, dim if dim != [] else None)


def _extreme(reduce: Callable[[Symbol, Axes], Symbol], pair: Rule) -> Rule:
    return lambda x, y=None, keepdim=False: pair(x, y) if isinstance(y, Symbol) else reduce(x, y)


def _variance(x: Symbol, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Symbol:
    return f.variance(x, dim or None, 1 if correction is None else correction)


def _with_mean(spread: Rule) -> Rule:
    return lambda x, dim=None, **options: (spread(x, dim, **options), f.mean(x, dim or None))


def _deviation(*arguments: Any, **options: Any) -> Symbol:
    return _variance(*arguments, **options) ** 0.5


def _affine_product(c: Symbol, a: Symbol, b: Symbol, beta: Any = 1, alpha: Any = 1) -> Symbol:
    product = _times(a @ b, alpha)
    product = product.reshape(-1) if len(b.shape) == 1 else product
    return product + _times(c, beta) if beta else product


def _batch_norm(x: Symbol, *arguments: Any) -> Symbol:
    *vectors, training, _, eps = arguments
    return layers.batch_norm(x, vectors, training, eps)


def _glu(x: Symbol, dim: int = -1) -> Symbol:
    a, b = (Symbol(x.source, half) for half in np.split(x.index, 2, dim))
    return a * f.sigmoid(b)


def _loss(terms: Symbol, reduction: int) -> Symbol:
    return f.mean(terms, None) if reduction == 1 else f.total(terms, None) if reduction else terms


def _huber(d: Symbol, delta: float) -> Symbol:
    size = f.absolute(d)
    return f.where(f.below(size, delta), 0.5 * d**2, delta * (size - 0.5 * delta))


def _likelihood(x: Symbol, labels: Symbol, weights: Any, reduction: int, ignored: int) -> Symbol:
    if weights is not None or labels.numbers is None:
        raise Untraceable("nll_loss with weights")
    classes = labels.numbers.astype(int)[..., None]
    counts = classes != ignored
    terms = f.where(counts, -Symbol(x.source, np.take_along_axis(x.index, classes * counts, -1)), 0)
    return f.total(terms, None) / counts.sum() if reduction == 1 else _loss(terms, reduction)


def _weight_norm(v: Symbol, g: Symbol, dim: int = 0) -> Symbol:
    return g * (v / f.norm(v, 2, [axis for axis in range(len(v.shape)) if axis != dim]))


RULES: dict[str, Rule] = {
    **f.ELEMENTWISE,
    **{name: f.ELEMENTWISE[same] for name, same in (RENAMED | ON_CONDITIONS).items()},
    "add": lambda a, b, alpha=1: symbol(a) + _times(b, alpha),
    "sub": lambda a, b, alpha=1: symbol(a) - _times(b, alpha),
    "rsub": lambda a, b, alpha=1: symbol(b) - _times(a, alpha),
    "div": _divide,
    "rsqrt": lambda x: x**-0.5,
    "addcmul": lambda x, a, b, value=1: x + _times(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x + _times(a / b, value),
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "masked_fill": lambda x, mask, value: f.where(mask, value, x),
    "fill": lambda x, value: symbol(value),
    "zero": lambda x: symbol(0),
    # Activations
    "relu": lambda x: f.maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: f.where(f.above(x, 0), x, x * slope),
    "_prelu_kernel": lambda x, slope: f.where(f.above(x, 0), x, x * slope),
    "threshold": lambda x, threshold, value: f.where(f.above(x, threshold), x, value),
    "hardtanh": lambda x, low=-1, high=1: f.clip(x, low, high),
    "hardsigmoid": layers.hard_sigmoid,
    "hardswish": lambda x: x * layers.hard_sigmoid(x),
    "elu": layers.elu,
    "celu": lambda x, alpha=1: layers.elu(x, alpha, 1, 1 / alpha),
    "gelu": layers.gelu,
    "silu": lambda x: x * f.sigmoid(x),
    "softplus": layers.softplus,
    "mish": lambda x: x * f.tanh(layers.softplus(x, threshold=inf)),
    "log_sigmoid_forward": lambda x: -layers.softplus(-x, threshold=inf),
    "glu": _glu,
    # Reductions
    "sum": _reduction(f.total),
    "mean": _reduction(f.mean),
    "amax": _reduction(f.largest),
    "amin": _reduction(f.smallest),
    "max": _extreme(f.largest, f.maximum),
    "min": _extreme(f.smallest, f.minimum),
    "var": _variance,
    "std": _deviation,
    "var_mean": _with_mean(_variance),
    "std_mean": _with_mean(_deviation),
    "norm": lambda x, p=2, dim=None, keepdim=False, dtype=None: f.norm(
        x, 2 if p is None else p, dim or None
    ),
    "linalg_vector_norm": lambda x, p=2, dim=None, keepdim=False, dtype=None: f.norm(
        x, p, dim or None
    ),
    "logsumexp": _reduction(lambda x, axes: along(log_sum_exp, axes, x, reduces=True)),
    "cumsum": lambda x, dim, dtype=None: f.cumulative_sum(x, dim),
    "_softmax": lambda x, dim, widens: layers.softmax(dim, x),
    "_safe_softmax": lambda x, dim, dtype=None: layers.softmax(dim, x),
    "_log_softmax": lambda x, dim, widens: layers.log_softmax(dim, x),
    "nll_loss_forward": _likelihood,
    "mse_loss": lambda a, b, reduction=1: _loss((a - b) ** 2, reduction),
    "huber_loss": lambda a, b, reduction=1, delta=1: _loss(_huber(a - b, delta), reduction),
    "smooth_l1_loss": lambda a, b, reduction=1, beta=1: _loss(
        _huber(a - b, beta) / beta, reduction
    ),
    # Layers
    "native_layer_norm": layers.layer_norm,
    "_fused_rms_norm": layers.rms_norm,
    "native_group_norm": layers.group_norm,
    **dict.fromkeys(BATCH_NORMS, _batch_norm),
    "_weight_norm_interface": _weight_norm,
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), operator.matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _affine_product),
    "convolution": layers.convolution,
    **{f"max_pool{rank}d_with_indices": partial(layers.max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(layers.average_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": layers.adaptive_average_pool for rank in (2, 3)},
}
