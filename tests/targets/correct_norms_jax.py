"""Correct normalizations in JAX, with hand-written derivatives."""

import jax
import jax.numpy as jnp
from marks import correct


def _wide(x):
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _mean(x):
    return x.mean(-1, keepdims=True)


def _affine(y, weight, bias=None):
    y = y if weight is None else y * _wide(weight)
    return y if bias is None else y + _wide(bias)


def _rstd(x, eps):
    return jax.lax.rsqrt(_mean(x * x) + eps)


def _with_tangent(function, tangent):
    """The function with tangent(x, dx) as its derivative."""
    custom = jax.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: (function(*primals), tangent(*primals, *tangents)))
    return custom


def _rms_tangent(x, dx, rstd):
    xhat = x * rstd
    return rstd * (dx - xhat * _mean(xhat * dx))


def _rms(x, weight, eps, tangent):
    normalize = _with_tangent(lambda x: x * _rstd(x, eps), tangent)
    return _affine(normalize(_wide(x)), weight).astype(x.dtype)


def _layer_dx(g, xhat, rstd):
    return rstd * (g - _mean(g) - xhat * _mean(g * xhat))


def _standardize(x, eps, dx=_layer_dx):
    def forward(x):
        centred = x - _mean(x)
        rstd = _rstd(centred, eps)
        return centred * rstd, (centred * rstd, rstd)

    custom = jax.custom_vjp(lambda x: forward(x)[0])
    custom.defvjp(forward, lambda saved, g: (dx(g, *saved),))
    return custom(x)


def _l2(x, dim, eps, below_eps):
    """`below_eps(dx)` is the tangent of a vector that is shorter than eps."""

    def divisor(x):
        square = (x * x).sum(dim, keepdims=True)
        long = square >= eps * eps
        return long, jnp.where(long, jnp.sqrt(jnp.where(long, square, 1)), eps)

    def tangent(x, dx):
        long, norm = divisor(x)
        y = x / norm
        return jnp.where(long, (dx - y * (y * dx).sum(dim, keepdims=True)) / norm, below_eps(dx))

    return _with_tangent(lambda x: x / divisor(x)[1], tangent)(_wide(x)).astype(x.dtype)


@correct("rms_norm", framework="jax")
def rms_custom_tangent(x, weight, eps):
    """A custom_jvp that recomputes rstd."""
    return _rms(x, weight, eps, lambda x, dx: _rms_tangent(x, dx, _rstd(x, eps)))


@correct("layer_norm", framework="jax")
def layer_custom_cotangent(x, weight, bias, eps):
    """A custom_vjp from the saved normalized value."""
    return _affine(_standardize(_wide(x), eps), weight, bias).astype(x.dtype)


@correct("l2_normalize", framework="jax")
def l2_custom_tangent(x, dim, eps):
    """A custom_jvp with a branch for short vectors."""
    return _l2(x, dim, eps, lambda dx: dx / eps)
