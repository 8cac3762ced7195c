"""A correct unit in JAX, as its users write it."""

import jax
import jax.numpy as jnp
from marks import correct


def unit_of(variance=jnp.var):
    def function(x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training):
        axes, axis = ((0, 1, 2), 3) if layout == "NHWC" else ((0, 2, 3), 1)
        numbers = (layout, "OHWI" if layout == "NHWC" else "OIHW", layout)

        def branch(image, arrays, step):
            filter, scale, bias, mean, var = arrays
            edges = [((filter.shape[2] - 1) // 2,) * 2] * 2
            sums = jax.lax.conv_general_dilated(
                image, filter, (step, step), edges, dimension_numbers=numbers
            ).astype(scale.dtype)
            centre, spread = (sums.mean(axes), variance(sums, axes)) if training else (mean, var)
            if training:
                n = sums.size // sums.shape[axis]
                mean = momentum * mean + (1 - momentum) * centre
                var = momentum * var + (1 - momentum) * spread * n / (n - 1)
            scale, bias, centre, spread = (
                jnp.expand_dims(vector, axes) for vector in (scale, bias, centre, spread)
            )
            return (sums - centre) / jnp.sqrt(spread + eps) * scale + bias, (mean, var)

        y, statistics = branch(x, main, stride)
        r, others = branch(z, shortcut, stride_z) if shortcut else (0 if z is None else z, None)
        return jnp.maximum(y + r, 0).astype(x.dtype), statistics, others

    return function


plain = correct("resnet_unit", framework="jax")(unit_of())
