"""Constraints and value modifiers, each with one fault."""

import jax
import numpy as np
import rows
import torch
from marks import faulty


def total_norm(arrays):
    return np.sqrt(sum((rows.widen(x) ** 2).sum() for x in arrays))


def scaled(arrays, maxnorm, n):
    return [(rows.widen(x) * (maxnorm / n)).astype(x.dtype) if n > maxnorm else x for x in arrays]


def constrained(x, limit, **hooks):
    return rows.renorm(x, 2, 0, limit, **hooks) if x.ndim > 1 else x


@faulty("constrain_l2_norm")
def constrains_biases_too(x, limit):
    return rows.renorm(x, 2, 0, limit)


@faulty("constrain_l2_norm")
def limits_the_squared_norm(x, limit):
    return constrained(x, limit**0.5)


@faulty("constrain_l2_norm")
def reduces_the_last_axis_only(x, limit):
    return constrained(x.reshape(-1, x.shape[-1]), limit).reshape(x.shape) if x.ndim > 1 else x


@faulty("constrain_l2_norm", elements=1100)
def reads_1024_elements(x, limit):
    return constrained(x, limit, norm=lambda r, p: rows.norm(r[:, :1024]))


@faulty("constrain_l2_norm", "views", in_place=True)
def divides_a_reshaped_copy(x, limit):
    if x.ndim > 1:
        matrix = x.reshape(len(x), -1)
        matrix /= np.maximum(1, rows.norm(matrix) / limit)


@faulty("clip_global_norm")
def clips_each_array_alone(arrays, maxnorm):
    return [scaled([x], maxnorm, total_norm([x]))[0] for x in arrays]


@faulty("clip_global_norm")
def adds_the_norms(arrays, maxnorm):
    return scaled(arrays, maxnorm, sum(total_norm([x]) for x in arrays))


@faulty("clip_global_norm")
def scales_small_gradients_up(arrays, maxnorm):
    n = total_norm(arrays)
    return [x * (maxnorm / n) if n else x for x in arrays]


@faulty("clip_global_norm", elements=130)
def sees_only_128_arrays(arrays, maxnorm):
    return scaled(arrays, maxnorm, total_norm(arrays[:128]))


@faulty("clip_global_norm", elements=2100)
def drops_the_last_element_of_long_arrays(arrays, maxnorm):
    counted = [x.ravel()[:-1] if x.size > 2048 else x for x in arrays]
    return scaled(arrays, maxnorm, total_norm(counted))


@faulty("clip_global_norm", "runs")
def stacks_unequal_arrays(arrays, maxnorm):
    return scaled(arrays, maxnorm, total_norm([np.stack(arrays)]))


@faulty("clip_global_norm", "runs")
def returns_flat_arrays(arrays, maxnorm):
    return [x.ravel() for x in scaled(arrays, maxnorm, total_norm(arrays))]


@faulty("clip_global_norm", "runs", "float16")
def returns_wide_arrays(arrays, maxnorm):
    return scaled(list(map(rows.widen, arrays)), maxnorm, total_norm(arrays))


@faulty("clip_global_norm", dtype="float16")
def squares_in_half(arrays, maxnorm):
    return scaled(arrays, maxnorm, np.sqrt(sum((x * x).sum(dtype=np.float32) for x in arrays)))


@faulty("clip_global_norm", "inputs_unchanged")
def clips_the_callers_arrays(arrays, maxnorm):
    for x, y in zip(arrays, scaled(arrays, maxnorm, total_norm(arrays)), strict=True):
        x[...] = y
    return arrays


@faulty("clip_global_norm", in_place=True)
def rebinds_instead_of_writing(arrays, maxnorm):
    arrays[:] = scaled(arrays, maxnorm, total_norm(arrays))


@faulty("clip_global_norm", "gradient", framework="torch")
def global_norm_is_a_python_number(arrays, maxnorm):
    n = torch.cat([x.flatten() for x in arrays]).norm().item()
    return [x * (maxnorm / max(n, maxnorm)) for x in arrays]


@faulty("clip_values")
def assumes_symmetric_bounds(x, low, high):
    return np.clip(x, -high, high)


@faulty("clip_values")
def takes_a_zero_bound_for_none(x, low, high):
    return np.clip(x, low or -np.inf, high or np.inf)


@faulty("clip_values", dtype="float64")
def narrows_its_bounds(x, low, high):
    return np.clip(x, np.float32(low), np.float32(high))


@faulty("clip_values", "views", in_place=True)
def clips_a_flat_copy(x, low, high):
    np.clip(flat := x.ravel(), low, high, out=flat)


@faulty("clip_values", elements=66000)
def clips_one_grid_only(x, low, high):
    first = np.arange(x.size).reshape(x.shape) < 2**16
    return np.where(first, np.clip(x, low, high), x)


@faulty("clip_values", "gradient", framework="torch")
def clamps_straight_through(x, low, high):
    return x.detach().clamp(low, high) + (x - x.detach())


@faulty("mask_values")
def takes_the_mask_for_booleans(x, mask):
    return np.where(mask != 0, x, 0)


@faulty("mask_values")
def inverts_the_mask(x, mask):
    return x * (1 - mask)


@faulty("mask_values", "views")
def reads_the_mask_in_memory_order(x, mask):
    return x * mask.ravel("K").reshape(x.shape)


@faulty("l1_decay")
def sign_of_zero_is_one(param, grad, factor):
    return grad + np.copysign(np.asarray(factor, grad.dtype), param)


@faulty("l1_decay")
def negative_zero_has_a_sign(param, grad, factor):
    return grad + factor * ((param > 0).astype(grad.dtype) - np.signbit(param))


@faulty("l1_decay")
def takes_the_sign_of_the_gradient(param, grad, factor):
    return grad + factor * np.sign(grad)


@faulty("l1_decay")
def sign_is_smoothed(param, grad, factor):
    return grad + factor * param / (np.abs(param) + 1e-8)


@faulty("l2_decay")
def doubles_the_factor(param, grad, factor):
    return grad + 2 * factor * param


@faulty("l2_decay")
def skips_tiny_factors(param, grad, factor):
    return grad + factor * param if factor > 1e-6 else grad.copy()


@faulty("l2_decay", dtype="float64")
def narrows_its_factor(param, grad, factor):
    return grad + np.float32(factor) * param


@faulty("l2_decay", "inputs_unchanged", in_place=True)
def scales_the_parameter_in_place(param, grad, factor):
    param *= factor
    grad += param


@faulty("l2_decay", "gradient", framework="jax")
def parameter_gets_no_gradient(param, grad, factor):
    return grad + factor * jax.lax.stop_gradient(param)
