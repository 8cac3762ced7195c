"""Faulty JAX implementations."""

from functools import partial

import jax
import jax.numpy as jnp
from marks import faulty


def _axes(v, dim):
    return tuple(axis for axis in range(v.ndim) if dim is None or axis != dim % v.ndim)


def _norm(v, dim):
    return jnp.sqrt((v * v).sum(_axes(v, dim), keepdims=True))


@faulty("weight_norm", dtype="float64", elements=2)
def narrows_to_float32(v, g, dim):
    return g * v / _norm(v.astype(jnp.float32), dim)


@faulty("weight_norm", "gradient", elements=1)
def stops_the_gradient(v, g, dim):
    return g * v / jax.lax.stop_gradient(_norm(v, dim))


@faulty("weight_norm", "runs", elements=2)
def cannot_be_jitted(v, g, dim):
    return g * v / _norm(v, dim) if v.any() else v


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _unit(v, dim):
    return v / _norm(v, dim)


_unit.defjvp(lambda dim, inputs, tangents: (_unit(*inputs, dim), *tangents))


@faulty("weight_norm", "forward_mode", elements=1)
def tangent_passes_straight_through(v, g, dim):
    return g * _unit(v, dim)


@faulty("weight_norm", "eager", elements=1)
def differs_without_jit(v, g, dim):
    eps = 0 if isinstance(v, jax.core.Tracer) else 1e-6
    return g * v / (_norm(v, dim) + eps)
