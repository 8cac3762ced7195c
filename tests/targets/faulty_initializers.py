"""Faulty initializers. Those with `rng` are NumPy's, and those with `tensor` torch's."""

from math import erf, prod, sqrt

import numpy as np
import torch
from marks import faulty
from scipy import special

GAINS = {"relu": sqrt(2), "tanh": 5 / 3, "selu": 3 / 4}
LARGE = 2**20


def fans(shape):
    return shape[1] * prod(shape[2:]), shape[0] * prod(shape[2:])


def he_std(shape, a, mode, nonlinearity, fans=fans):
    gain = sqrt(2 / (1 + a * a)) if nonlinearity == "leaky_relu" else GAINS.get(nonlinearity, 1)
    return gain / sqrt(fans(shape)[mode == "fan_out"])


def on_torch(*arguments, **options):
    return faulty(*arguments, framework="torch", **options)


# Support, mean, shape and tails


@faulty("uniform", "support")
def b_is_taken_for_the_width(rng, shape, dtype, a, b):
    return (a + b * rng.random(shape)).astype(dtype)


@faulty("trunc_normal", "support", elements=6)
def resamples_only_twice(rng, shape, dtype, mean, std, a, b):
    x = rng.normal(mean, std, shape)
    for _ in range(2):
        x = np.where((x < a) | (x > b), rng.normal(mean, std, shape), x)
    return x.astype(dtype)


@faulty("trunc_normal", "shape")
def clips_instead_of_truncating(rng, shape, dtype, mean, std, a, b):
    return rng.normal(mean, std, shape).clip(a, b).astype(dtype)


@faulty("normal", "mean", elements=LARGE)
def mean_is_slightly_off(rng, shape, dtype, mean, std):
    return rng.normal(mean + 0.003 * std, std, shape).astype(dtype)


@faulty("xavier_normal", "shape", cause="uniform, not normal")
def uniform_of_the_right_variance(rng, shape, dtype, gain):
    return (rng.uniform(-1, 1, shape) * gain * sqrt(6 / sum(fans(shape)))).astype(dtype)


@faulty("normal", "shape", elements=LARGE, cause="truncated at 4.7σ")
def has_no_far_tails(rng, shape, dtype, mean, std):
    z = rng.standard_normal(shape, np.float32)
    return (mean + std * np.where(abs(z) > 4.7, 0, z)).astype(dtype)


@faulty("normal", "support", "float16", elements=LARGE)
def takes_the_logarithm_of_zero(rng, shape, dtype, mean, std):
    radius = np.sqrt(-2 * np.log(rng.integers(0, 2**16, shape) / 2**16))
    return (mean + std * radius * np.cos(2 * np.pi * rng.random(shape))).astype(dtype)


# Rare outliers


@on_torch("trunc_normal", "outliers", elements=LARGE)
def clamps_an_infinite_quantile(tensor, mean, std, a, b):
    """Between far bounds, one variate in 2²⁴ is −1, whose quantile is infinite."""
    low, high = (erf((edge - mean) / std / sqrt(2)) for edge in (a, b))
    tensor.uniform_(low, high).erfinv_().mul_(std * sqrt(2)).add_(mean).clamp_(a, b)


def _seldom(rng, z, value):
    """With this value in one place in 10⁷."""
    z.flat[rng.integers(z.size, size=rng.binomial(z.size, 1e-7))] = value
    return z


@faulty("normal", "outliers", elements=LARGE)
def seldom_gives_eleven_sigma(rng, shape, dtype, mean, std):
    return (mean + std * _seldom(rng, rng.standard_normal(shape, np.float32), 11)).astype(dtype)


@faulty("kaiming_normal", "outliers", elements=LARGE)
def guards_the_logarithm_with_a_tiny_number(rng, shape, dtype, **keywords):
    u, angle = rng.random((2, *shape), np.float32)
    z = np.sqrt(-2 * np.log(_seldom(rng, u, 0) + 1e-37)) * np.sin(np.float32(2 * np.pi) * angle)
    return (z * he_std(shape, **keywords)).astype(dtype)


@faulty("xavier_uniform", "outliers", elements=LARGE)
def seldom_leaves_its_interval(rng, shape, dtype, gain):
    x = _seldom(rng, 2 * rng.random(shape, np.float32) - 1, -1.5)
    return (x * gain * sqrt(6 / sum(fans(shape)))).astype(dtype)


# Scale


@faulty("normal", "scale", elements=LARGE, cause="1.003 times")
def scale_is_three_permille_high(rng, shape, dtype, mean, std):
    return (mean + 1.003 * std * rng.standard_normal(shape, np.float32)).astype(dtype)


@faulty("xavier_uniform", "scale", elements=LARGE)
def scale_is_three_permille_low(rng, shape, dtype, gain):
    return (rng.uniform(-0.997, 0.997, shape) * gain * sqrt(6 / sum(fans(shape)))).astype(dtype)


@faulty("normal", "scale", cause="taken for the variance")
def std_is_taken_for_the_variance(rng, shape, dtype, mean, std):
    return rng.normal(mean, sqrt(std), shape).astype(dtype)


@faulty("kaiming_normal", "scale", cause="fans are swapped", explained_by={"fan_layout": "in_out"})
def fans_are_swapped(rng, shape, dtype, **keywords):
    return rng.normal(0, he_std(shape, **keywords, fans=lambda s: fans(s)[::-1]), shape).astype(
        dtype
    )


@faulty("kaiming_normal", "scale")
def fan_is_off_by_one(rng, shape, dtype, **keywords):
    std = he_std(shape, **keywords, fans=lambda s: [fan + 1 for fan in fans(s)])
    return rng.normal(0, std, shape).astype(dtype)


@faulty("kaiming_normal", "scale", elements=32)
def fifth_axis_is_left_out_of_the_fan(rng, shape, dtype, **keywords):
    return rng.normal(0, he_std(shape[:4], **keywords), shape).astype(dtype)


@faulty("kaiming_uniform", "scale", cause="the gain is 1, not √2")
def gain_is_forgotten(rng, shape, dtype, a, mode, nonlinearity):
    return (rng.uniform(-1, 1, shape) * sqrt(3) * he_std(shape, a, mode, "linear")).astype(dtype)


@faulty("kaiming_normal", "scale", elements=300)
def slope_is_not_squared(rng, shape, dtype, a, mode, nonlinearity):
    return rng.normal(0, he_std(shape, sqrt(a), mode, nonlinearity), shape).astype(dtype)


@faulty(
    "kaiming_normal", "scale", cause="truncated at 2σ", explained_by={"truncation": "uncorrected"}
)
def is_truncated_without_saying_so(rng, shape, dtype, **keywords):
    z = rng.standard_normal(shape, np.float32)
    while (outside := abs(z) > 2).any():
        z[outside] = rng.standard_normal(outside.sum())
    return (z * he_std(shape, **keywords)).astype(dtype)


# Variance scaling

CUT_STD = 0.8796256610342398  # of a standard normal within ±2


def fan_of(shape, mode, fans=fans):
    fan_in, fan_out = fans(shape)
    return {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode]


def kernel_in_the_middle(shape):
    return prod(shape[1:]), prod(shape[:-1])


def of_unit_variance(rng, shape, distribution):
    """Under keras's names, but for "normal"."""
    if distribution == "uniform":
        return rng.uniform(-sqrt(3), sqrt(3), shape)
    if distribution == "truncated_normal":
        return special.ndtri(rng.uniform(special.ndtr(-2), special.ndtr(2), shape)) / CUT_STD
    if distribution == "untruncated_normal":
        return rng.standard_normal(shape)
    raise ValueError(f"no distribution {distribution}")


def scaled(rng, shape, dtype, variance, distribution, normal="untruncated_normal"):
    name = normal if distribution == "normal" else distribution
    return (sqrt(variance) * of_unit_variance(rng, shape, name)).astype(dtype)


@faulty("variance_scaling", "scale", cause="the fans are summed, not averaged")
def fan_avg_is_a_sum(rng, shape, dtype, scale, mode, distribution):
    fan = sum(fans(shape)) if mode == "fan_avg" else fan_of(shape, mode)
    return scaled(rng, shape, dtype, scale / fan, distribution)


@faulty("variance_scaling", "scale", elements=6)
def fan_avg_is_rounded_down(rng, shape, dtype, scale, mode, distribution):
    return scaled(rng, shape, dtype, scale / int(fan_of(shape, mode)), distribution)


@faulty("variance_scaling", "scale", cause="scale multiplies the deviation")
def scale_is_taken_for_a_gain(rng, shape, dtype, scale, mode, distribution):
    return scaled(rng, shape, dtype, scale**2 / fan_of(shape, mode), distribution)


@faulty(
    "variance_scaling", "scale", cause="not widened", explained_by={"truncation": "uncorrected"}
)
def truncation_is_not_made_up_for(rng, shape, dtype, scale, mode, distribution):
    scale *= CUT_STD**2 if distribution == "truncated_normal" else 1
    return scaled(rng, shape, dtype, scale / fan_of(shape, mode), distribution)


@faulty("variance_scaling", "scale", cause="once too often")
def every_normal_is_widened(rng, shape, dtype, scale, mode, distribution):
    scale /= CUT_STD**2 if distribution in ("normal", "untruncated_normal") else 1
    return scaled(rng, shape, dtype, scale / fan_of(shape, mode), distribution)


@faulty("variance_scaling", "shape", cause="truncated", explained_by={"normal_means": "truncated"})
def normal_is_keras_without_saying_so(rng, shape, dtype, scale, mode, distribution):
    return scaled(rng, shape, dtype, scale / fan_of(shape, mode), distribution, "truncated_normal")


@faulty("variance_scaling", "spelled_untruncated_normal")
def untruncated_is_found_by_a_substring(rng, shape, dtype, scale, mode, distribution):
    name = "truncated_normal" if "truncated" in distribution else distribution
    return scaled(rng, shape, dtype, scale / fan_of(shape, mode), name)


@faulty("variance_scaling", "scale", elements=12, explained_by={"fan_layout": "out_k_in"})
def layout_is_mlx_without_saying_so(rng, shape, dtype, scale, mode, distribution):
    return scaled(
        rng, shape, dtype, scale / fan_of(shape, mode, kernel_in_the_middle), distribution
    )


@faulty("lecun_uniform", "scale", cause="the gain is √2, not 1")
def lecun_is_he(rng, shape, dtype):
    return scaled(rng, shape, dtype, 2 / fans(shape)[0], "uniform")


@faulty("lecun_normal", "shape", cause="truncated", explained_by={"truncation": "corrected"})
def lecun_is_truncated_without_saying_so(rng, shape, dtype):
    return scaled(rng, shape, dtype, 1 / fans(shape)[0], "truncated_normal")


# Dependence, positions, seeds and bits


@faulty("normal", "independence")
def draws_antithetic_pairs(rng, shape, dtype, mean, std):
    z = rng.standard_normal((prod(shape) + 1) // 2)
    return (mean + std * np.stack([z, -z], 1).ravel()[: prod(shape)]).reshape(shape).astype(dtype)


@faulty("normal", "independence", "bfloat16", elements=LARGE)
def repeats_a_long_block(rng, shape, dtype, mean, std):
    return np.resize(rng.normal(mean, std, min(prod(shape), 2**17)), shape).astype(dtype)


@faulty("normal", "independence", elements=15)
def is_standardized_afterwards(rng, shape, dtype, mean, std):
    z = rng.standard_normal(shape)
    return (mean + std * (z - z.mean() * (z.size > 1))).astype(dtype)


@faulty("uniform", "written", elements=2**13)
def misses_the_tail_of_a_block(rng, shape, dtype, a, b):
    x, n = np.zeros(prod(shape), dtype), prod(shape) // 4096 * 4096 or prod(shape)
    x[:n] = rng.uniform(a, b, n)
    return x.reshape(shape)


@faulty("normal", "positions", elements=LARGE)
def last_row_is_narrow(rng, shape, dtype, mean, std):
    z = rng.standard_normal(shape, np.float32)
    z[-1] *= 0.8 if len(z) > 1000 and z.ndim == 2 else 1
    return (mean + std * z).astype(dtype)


@faulty("uniform", "seed")
def brings_its_own_generator(rng, shape, dtype, a, b):
    return np.random.default_rng().uniform(a, b, shape).astype(dtype)


@faulty("uniform", "resolution", elements=LARGE)
def has_19_random_bits(rng, shape, dtype, a, b):
    return (a + (b - a) * rng.integers(0, 2**19, shape) / 2**19).astype(dtype)


@faulty("normal", "signature")
def ignores_the_dtype(rng, shape, dtype, mean, std):
    return rng.normal(mean, std, shape)


# Orthogonal


def _tall_q(rng, shape):
    rows, columns = shape[0], prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    return q, np.sign(np.diagonal(r)), lambda q: (q if rows >= columns else q.T).reshape(shape)


@faulty("orthogonal", "positions", cause="always negative")
def keeps_the_signs_of_qr(rng, shape, dtype, gain):
    q, _, shaped = _tall_q(rng, shape)
    return (gain * shaped(q)).astype(dtype)


@faulty("orthogonal", "determinant")
def draws_only_rotations(rng, shape, dtype, gain):
    q, signs, shaped = _tall_q(rng, shape)
    q = q * signs
    q[:, 0] *= np.sign(np.linalg.det(q)) if len(q) == len(q.T) else 1
    return (gain * shaped(q)).astype(dtype)


@faulty("orthogonal", "orthogonality")
def gain_is_three_permille_off(rng, shape, dtype, gain):
    q, signs, shaped = _tall_q(rng, shape)
    return (1.003 * gain * shaped(q * signs)).astype(dtype)


@faulty("orthogonal", "shape", elements=15)
def draws_signed_permutations(rng, shape, dtype, gain):
    q, _, shaped = _tall_q(rng, shape)
    q = rng.permutation(np.eye(*q.shape)) * rng.choice([-1, 1], q.shape[1])
    return (gain * shaped(q)).astype(dtype)


# In place


@on_torch("normal", "written")
def returns_a_new_tensor(tensor, mean, std):
    return torch.randn_like(tensor) * std + mean


@on_torch("normal", "views", elements=6)
def fills_a_contiguous_copy(tensor, mean, std):
    tensor.contiguous().normal_(mean, std)


@on_torch("uniform", "views")
def swaps_the_storage(tensor, a, b):
    tensor.data = torch.empty(tensor.shape, dtype=tensor.dtype).uniform_(a, b)


@on_torch("normal", "signature", "float16")
def changes_the_dtype(tensor, mean, std):
    tensor.data = torch.randn(tensor.shape) * std + mean


@on_torch("uniform", "signature")
def freezes_the_tensor(tensor, a, b):
    tensor.requires_grad_(False).uniform_(a, b)


@on_torch("normal", "seed")
def sets_the_seed_itself(tensor, mean, std):
    torch.manual_seed(7)
    tensor.normal_(mean, std)


@on_torch("normal", "written")
def never_advances_the_generator(tensor, mean, std):
    with torch.random.fork_rng([]):
        tensor.normal_(mean, std)


# Layers, fills and formulas


@on_torch("linear_init", "runs", elements=6)
def needs_a_bias(layer):
    for parameter in (layer.weight, layer.bias):
        parameter.data.uniform_(-(bound := layer.in_features**-0.5), bound)


@on_torch("conv_init", "scale", elements=72)
def ignores_the_groups(layer):
    for parameter in layer.parameters():
        parameter.data.uniform_(
            -(bound := (layer.in_channels * prod(layer.kernel_size)) ** -0.5), bound
        )


@on_torch("reset", "norms")
def forgets_layer_norm(model):
    for layer in model.modules():
        if hasattr(layer, "reset_parameters") and not isinstance(layer, torch.nn.LayerNorm):
            layer.reset_parameters()


@faulty("constant", dtype="float64")
def value_is_narrowed(rng, shape, dtype, val):
    return np.full(shape, val, np.float32).astype(dtype)


@faulty("vector")
def vector_is_reversed(rng, shape, dtype, vector):
    return np.array(vector[::-1], dtype)


@faulty("fans", explained_by={"fan_layout": "in_out"})
def fans_of_the_transpose(weight):
    return fans(weight.shape)[::-1]


@faulty("gain")
def default_slope_is_zero(nonlinearity, slope):
    return he_std((1, 1), slope or 0, "fan_in", nonlinearity)


@faulty("prior_bias")
def sign_is_wrong(p):
    return np.log((1 - p) / p)


# Faults that draw a warning. They carry no mark, since a marked fault must be an error.

WARNED = []


def warned(op, prop, dtype="float32"):
    def enter(function):
        WARNED.append((function, op, prop, dtype))
        return function

    return enter


@warned("uniform", "coarse", "bfloat16")
def has_7_random_bits(rng, shape, dtype, a, b):
    return (a + (b - a) * rng.integers(0, 2**7, shape) / 2**7).astype(dtype)


@warned("uniform", "coarse", "float16")
def has_11_random_bits(rng, shape, dtype, a, b):
    return (a + (b - a) * rng.integers(0, 2**11, shape) / 2**11).astype(dtype)


@warned("normal", "coarse", "bfloat16")
def takes_quantiles_of_7_bits(rng, shape, dtype, mean, std):
    return (mean + std * special.ndtri((rng.integers(0, 2**7, shape) + 0.5) / 2**7)).astype(dtype)


@warned("linear_init", "coarse", "bfloat16")
def draws_a_layer_from_8_bits(rng, layer):
    bound = layer["kernel"].shape[1] ** -0.5
    return {
        name: (bound * (rng.integers(0, 2**8, x.shape) / 2**7 - 1)).astype(x.dtype)
        for name, x in layer.items()
    }


@warned("uniform", "nan_kept")
def clamps_a_nan_to_a_bound(rng, shape, dtype, a, b):
    return np.fmin(np.fmax(a + (b - a) * rng.random(shape), a), b).astype(dtype)


@warned("trunc_normal", "nan_kept")
def never_rejects_for_a_nan_bound(rng, shape, dtype, mean, std, a, b):
    x = rng.normal(mean, std, shape)
    while (outside := (x < a) | (x > b)).any():
        x[outside] = rng.normal(mean, std, outside.sum())
    return x.astype(dtype)


@warned("kaiming_normal", "nan_kept")
def takes_a_nan_slope_for_zero(rng, shape, dtype, a, mode, nonlinearity):
    return rng.normal(0, he_std(shape, max(0, a), mode, nonlinearity), shape).astype(dtype)


@warned("vector", "nan_kept")
def cleans_its_vector(rng, shape, dtype, vector):
    return np.nan_to_num(vector).astype(dtype)


@warned("gain", "nan_kept")
def takes_a_nan_slope_for_none(nonlinearity, slope):
    return he_std((1, 1), slope if slope and slope > 0 else 0.01, "fan_in", nonlinearity)
