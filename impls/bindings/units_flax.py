"""flax's BatchNorm, with its default settings."""

from typing import Any

from flax import linen


def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    momentum: float,
    eps: float,
    layout: str,
    training: bool,
) -> Any:
    axis = {"NHWC": -1, "NCHW": 1}[layout]
    uses: dict[str, Any] = {"use_scale": scale is not None, "use_bias": bias is not None}
    layer = linen.BatchNorm(not training, axis, momentum, eps, x.dtype, mean.dtype, **uses)
    state = {"params": {"scale": scale, "bias": bias}, "batch_stats": {"mean": mean, "var": var}}
    y, updated = layer.apply(state, x, mutable="batch_stats")
    return y, (updated["batch_stats"]["mean"], updated["batch_stats"]["var"])
