"""A unit in JAX whose result is right, and whose gradient is not."""

import jax
from correct_units_jax import unit_of
from marks import faulty

frozen_variance = faulty("resnet_unit", "gradient", framework="jax")(
    unit_of(lambda x, axes: jax.lax.stop_gradient(x).var(axes))
)
