"""Normalizations in JAX, each with one fault in a hand-written derivative."""

import jax
import jax.numpy as jnp
from correct_norms_jax import (
    _affine,
    _l2,
    _mean,
    _rms,
    _rms_tangent,
    _rstd,
    _standardize,
    _wide,
    _with_tangent,
)
from marks import faulty


@faulty("rms_norm", dtype="float32", framework="jax")
def rms_tangent_ignores_eps(x, weight, eps):
    """The tangent projects out all of x, which is right only for eps = 0."""

    def tangent(x, dx):
        square = _mean(x * x)
        return _rstd(x, eps) * (dx - x * _mean(x * dx) / jnp.where(square > 0, square, 1))

    return _rms(x, weight, eps, tangent)


@faulty("rms_norm", dtype="float32", framework="jax", order=2)
def rms_tangent_stops_rstd(x, weight, eps):
    """The rule stops the gradient of rstd, which spoils the second derivative."""
    return _rms(
        x, weight, eps, lambda x, dx: _rms_tangent(x, dx, jax.lax.stop_gradient(_rstd(x, eps)))
    )


@faulty("layer_norm", dtype="float32", framework="jax")
def layer_cotangent_divides_by_n_minus_one(x, weight, bias, eps):
    """The backward rule is that of the unbiased variance."""

    def dx(g, xhat, rstd):
        projection = (g * xhat).sum(-1, keepdims=True) / max(x.shape[-1] - 1, 1)
        return rstd * (g - _mean(g) - xhat * projection)

    return _affine(_standardize(_wide(x), eps, dx), weight, bias).astype(x.dtype)


@faulty("add_rms_norm", dtype="float32", framework="jax")
def add_rms_sum_drops_residual_tangent(x, residual, weight, eps):
    """The returned sum carries only the tangent of x."""
    x_wide, residual_wide = _wide(x), _wide(residual)
    total = x_wide + residual_wide
    add = _with_tangent(lambda x, residual: x + residual, lambda x, residual, dx, dresidual: dx)
    y = _affine(total * _rstd(total, eps), weight)
    return y.astype(x.dtype), add(x_wide, residual_wide).astype(x.dtype)


@faulty("l2_normalize", dtype="float32", framework="jax")
def l2_tangent_is_zero_below_eps(x, dim, eps):
    """The guard for short vectors gives them no tangent."""
    return _l2(x, dim, eps, lambda dx: 0 * dx)
