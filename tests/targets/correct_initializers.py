"""Correct initializers, each with another method or another of the liberties of correct code."""

from math import erf, prod, sqrt

import jax
import numpy as np
import torch
from faulty_initializers import (
    CUT_STD,
    fan_of,
    fans,
    he_std,
    kernel_in_the_middle,
    of_unit_variance,
    scaled,
)
from marks import correct
from scipy import special


@correct("uniform")
def twenty_bits(rng, shape, dtype, a, b):
    return (a + (b - a) * rng.integers(0, 2**20, shape) / 2**20).astype(dtype)


@correct("uniform")
def affine_map_in_the_dtype(rng, shape, dtype, a, b):
    a, b = np.array([a, b], dtype)
    return ((a + b) / 2 + (b - a) / 2 * rng.uniform(-1, 1, shape).astype(dtype)).astype(dtype)


@correct("normal")
def box_muller_in_float32(rng, shape, dtype, mean, std):
    u, angle = rng.random((2, (prod(shape) + 1) // 2), np.float32)
    radius, angle = np.sqrt(-2 * np.log(1 - u)), np.float32(2 * np.pi) * angle
    z = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[: prod(shape)]
    return (z.reshape(shape).astype(dtype) * dtype.type(std) + dtype.type(mean)).astype(dtype)


@correct("kaiming_normal")
def quantiles_of_23_bits_with_flushed_subnormals(rng, shape, dtype, **keywords):
    x = special.ndtri((rng.integers(0, 2**23, shape) + 0.5) / 2**23) * he_std(shape, **keywords)
    return np.where(abs(x) < (2**-14 if dtype == np.float16 else 0), 0, x).astype(dtype)


@correct("xavier_uniform", set={"fan_layout": "k_in_out"})
def kernel_first(rng, shape, dtype, gain):
    bound = dtype.type(gain) * np.sqrt(dtype.type(6 / sum(fans(shape[::-1]))))
    return (rng.uniform(-1, 1, shape).astype(dtype) * bound).astype(dtype)


@correct("orthogonal")
def polar_factor(rng, shape, dtype, gain):
    wide = np.float64 if dtype == np.float64 else np.float32
    u, _, vt = np.linalg.svd(rng.standard_normal((shape[0], prod(shape[1:])), wide), False)
    return ((u @ vt).astype(dtype) * dtype.type(gain)).reshape(shape)


@correct("trunc_normal", framework="torch")
def inverse_error_function_in_float32(tensor, mean, std, a, b):
    low, high = (erf((edge - mean) / std / sqrt(2)) for edge in (a, b))
    wide = torch.empty(tensor.shape, dtype=torch.promote_types(tensor.dtype, torch.float32))
    inside = 1 - torch.finfo(wide.dtype).eps / 2  # erfinv is infinite at ±1
    wide.uniform_(low, high).clamp_(-inside, inside).erfinv_()
    tensor.copy_(wide.mul_(std * sqrt(2)).add_(mean).clamp_(a, b))


@correct("trunc_normal")
def flat_proposal_in_float32(rng, shape, dtype, mean, std, a, b):
    if np.isnan([mean, std, a, b]).any():
        raise ValueError("no proposal would ever be accepted")
    if b - a > 1e4 * std:
        raise NotImplementedError("it would take too long")
    kept, nearest = np.empty(0), (np.clip(mean, a, b) - mean) / std
    while kept.size < prod(shape):
        x = a + (b - a) * rng.random(max(prod(shape), 2**12), np.float32).astype(float)
        density = np.exp((nearest**2 - ((x - mean) / std) ** 2) / 2)
        kept = np.concatenate([kept, x[rng.random(x.size) < density]])
    return kept[: prod(shape)].reshape(shape).astype(dtype)


@correct("kaiming_uniform", framework="torch")
def scaled_in_place(tensor, **keywords):
    tensor.uniform_().mul_(2).sub_(1).mul_(sqrt(3) * he_std(tensor.shape, **keywords))


@correct("reset", framework="torch")
def each_layers_own_reset(model):
    for layer in model.modules():
        getattr(layer, "reset_parameters", lambda: None)()


@correct("xavier_normal", framework="jax", convention="jax")
def drawn_wide_and_then_cast(key, shape, dtype, gain):
    initializer = jax.nn.initializers.variance_scaling(gain**2, "fan_avg", "truncated_normal")
    return initializer(key, shape, jax.numpy.promote_types(dtype, "float32")).astype(dtype)


@correct("normal")
def box_muller_reaches_nine_sigma(rng, shape, dtype, mean, std):
    """A variate of 0 is raised to 2⁻⁶⁰, which gives values that are rare but not impossible."""
    u = np.maximum(rng.random(shape, np.float32), 2.0**-60)
    z = np.sqrt(-2 * np.log(u)) * np.cos(np.float32(2 * np.pi) * rng.random(shape, np.float32))
    return (mean + std * z.astype(float)).astype(dtype)


@correct("xavier_uniform")
def rounded_and_then_scaled(rng, shape, dtype, gain):
    bound = dtype.type(gain * sqrt(6 / sum(fans(shape))))
    return ((2 * rng.random(shape, np.float32) - 1).astype(dtype) * bound).astype(dtype)


@correct("variance_scaling")
def knows_only_the_names_that_keras_documents(rng, shape, dtype, scale, mode, distribution):
    z = of_unit_variance(rng, shape, distribution)
    return (z * sqrt(scale / fan_of(shape, mode))).astype(dtype)


@correct("variance_scaling", set={"normal_means": "truncated", "fan_layout": "out_k_in"})
def keras_names_on_mlx_kernels(rng, shape, dtype, scale, mode, distribution):
    variance = scale / fan_of(shape, mode, kernel_in_the_middle)
    return scaled(rng, shape, dtype, variance, distribution, normal="truncated_normal")


@correct("variance_scaling", framework="torch")
def any_other_name_is_uniform(tensor, scale, mode, distribution):
    std, wide = sqrt(scale / fan_of(tensor.shape, mode)), tensor.double()
    if distribution == "normal":
        wide.normal_()
    elif distribution == "truncated_normal":
        torch.nn.init.trunc_normal_(wide).div_(CUT_STD)
    else:
        wide.uniform_(-sqrt(3), sqrt(3))
    tensor.copy_(wide * std)


@correct("conv_init", set={"fan_layout": "out_k_in"})
def inputs_are_the_last_axis(rng, layer):
    _, height, width, inputs = layer["kernel"].shape
    bound = 1 / sqrt(height * width * inputs)
    return {k: rng.uniform(-bound, bound, x.shape).astype(x.dtype) for k, x in layer.items()}
