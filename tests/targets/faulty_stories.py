"""Faulty norms whose worst case, trigger and cause are known. They need only NumPy."""

import numpy as np


def _wide(x):
    return x.astype(np.float32) if x.itemsize == 2 else x


def rms_norm(x, weight, eps, total=lambda terms: terms.sum(-1, keepdims=True)):
    wide = _wide(x)
    mean = total(wide * wide).astype(wide.dtype) / x.shape[-1]
    y = wide / np.sqrt(mean + wide.dtype.type(eps))
    return (y if weight is None else y * weight).astype(x.dtype)


def layer_norm(x, weight, bias, eps, variance=lambda x, mean: ((x - mean) ** 2).mean(-1)):
    wide = _wide(x)
    mean = wide.sum(-1, keepdims=True) / x.shape[-1]
    y = (wide - mean) / np.sqrt(variance(wide, mean)[..., None] + wide.dtype.type(eps))
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).astype(x.dtype)


def _off_if(condition):
    def faulty(x, weight, eps):
        return rms_norm(x, weight, eps) * x.dtype.type(1.1 if x.size and condition(x) else 1)

    return faulty


def _summing_up_to(kept):
    def faulty(x, weight, eps):
        return rms_norm(x, weight, eps, lambda t: t[..., : kept(t.shape[-1])].sum(-1)[..., None])

    return faulty


from_rank_3 = _off_if(lambda x: x.ndim > 2)
every_rank_but_2 = _off_if(lambda x: x.ndim != 2)
many_rows = _off_if(lambda x: x.size // x.shape[-1] > 2048)
vectorized_path = _off_if(lambda x: x.shape[-1] % 8 == 0)
always = _off_if(lambda x: True)
odd_lengths = _summing_up_to(lambda n: n // 2 * 2)
ragged_tail = _summing_up_to(lambda n: n // 64 * 64 or n)
first_block = _summing_up_to(lambda n: 1024)


def narrow_sum(x, weight, eps):
    return rms_norm(x, weight, eps, lambda t: np.add.accumulate(t.astype(x.dtype), -1)[..., -1:])


def fixed_eps(x, weight, eps):
    return rms_norm(x, weight, 1e-6)


def eps_outside(x, weight, eps):
    y = x / (np.sqrt((x * x).mean(-1, keepdims=True)) + x.dtype.type(eps))
    return y if weight is None else y * weight


def in_memory_order(x, weight, eps):
    return rms_norm(x.ravel("K").reshape(x.shape), weight, eps)


def single_precision(x, weight, eps):
    return rms_norm(x, weight, eps).astype(np.float32).astype(x.dtype)


def slightly_scaled(x, weight, eps):
    """Its error has the size of a rounding to float16."""
    return rms_norm(x, weight, eps) * np.float32(1.0003)


def one_pass(x, weight, bias, eps):
    def variance(x, mean):
        return np.maximum((x * x).mean(-1) - (mean * mean)[..., 0], 0)

    return layer_norm(x, weight, bias, eps, variance)


def off_far_from_zero(x, weight, bias, eps):
    """It has a one-pass variance's trigger, and another cause."""

    def variance(x, mean):
        var = ((x - mean) ** 2).mean(-1)
        return np.where(mean[..., 0] ** 2 > 400 * var, 2 * var, var)

    return layer_norm(x, weight, bias, eps, variance)


def no_weight_without_a_bias(x, weight, bias, eps):
    return layer_norm(x, None if bias is None else weight, bias, eps)


def every_rank_but_2_and_nan_at_1(x, weight, eps):
    return every_rank_but_2(x, weight, eps) * (1 if x.ndim > 1 else np.nan)
