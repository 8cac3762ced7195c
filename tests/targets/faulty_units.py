"""Faulty batch norms and units in NumPy."""

from functools import partial

import correct_units
import numpy as np
from correct_units import truncated
from marks import faulty
from plain_units import (
    batch_norm,
    blended,
    built,
    centred,
    convolved,
    resnet_unit,
    taps,
    to_nhwc,
    total,
    two_pass,
    widened,
)

norm, unit = partial(faulty, "batch_norm"), partial(faulty, "resnet_unit")
STATISTICS = "running_statistics"


def _one_pass(x):
    x = widened(x)
    mean = x.mean(0)
    return mean, np.maximum((x * x).mean(0) - mean * mean, 0)


def _narrow_sums(x):
    mean = widened(total(x / len(x)))
    return mean, two_pass(x)[1]


def _narrow_squares(x):
    mean = two_pass(x)[0]
    return mean, widened((x - mean.astype(x.dtype)) ** 2).mean(0)


def _averaged_blocks(x):
    means, variances = zip(*map(two_pass, np.split(x, range(256, len(x), 256))), strict=True)
    weights = np.diff([*range(0, len(x), 256), len(x)]).astype(means[0].dtype)
    return np.average(means, 0, weights), np.average(variances, 0, weights)


def _with_std(std):
    return lambda x, mean, var, scale, bias, eps: (x - mean) / std(var, eps) * scale + bias


one_pass = built(norm(cause="one pass"), moments=_one_pass)
one_pass_in_double = built(norm(dtype="float64", cause="one pass"), moments=_one_pass)
single_for_double = built(norm(dtype="float64"), moments=lambda x: two_pass(x.astype("float32")))
sums_in_half = built(norm(STATISTICS, "float16", 1024), moments=_narrow_sums)
sums_in_bfloat16 = built(norm(STATISTICS, "bfloat16", 1024), moments=_narrow_sums)
squares_overflow = built(norm(dtype="float16"), moments=_narrow_squares)
drops_a_tail = built(
    norm(elements=1030), moments=lambda x: two_pass(x[: len(x) // 1024 * 1024 or None])
)
counts_in_16_bits = built(norm(elements=70000), moments=lambda x: two_pass(x[: 2**16]))
averages_variances = built(norm(elements=260), moments=_averaged_blocks)
normalizes_unbiased = built(
    norm(), moments=lambda x: (x.mean(0), x.var(0, ddof=1)), unbiased=lambda var, n: var
)
eps_outside = built(
    norm(explained_by={"eps_position": "outside"}), affine=_with_std(lambda v, eps: v**0.5 + eps)
)
eps_as_floor = built(norm(), affine=_with_std(lambda v, eps: np.maximum(v, eps) ** 0.5))
eps_fixed = built(norm(cause="takes eps to be"), affine=_with_std(lambda v, _: (v + 1e-5) ** 0.5))
coarse_root = built(norm(), affine=_with_std(lambda v, eps: truncated(np.sqrt(v + eps))))
absolute_scale = built(norm(), affine=lambda x, m, v, s, b, eps: centred(x, m, v, abs(s), b, eps))
biased = built(
    norm(STATISTICS, explained_by={"running_variance": "biased"}), unbiased=lambda var, n: var
)
momentum_reversed = built(
    norm(STATISTICS, explained_by={"momentum_weights": "new"}),
    blend=lambda old, batch, m: blended(old, batch, 1 - m),
)
zero_momentum_is_default = built(
    norm(STATISTICS, cause="momentum=0"), blend=lambda old, batch, m: blended(old, batch, m or 0.9)
)
statistics_in_half = built(
    norm(STATISTICS, "float16"), blend=lambda *given: blended(*given).astype("float16")
)

biased_when_long = built(
    norm("long_batches", elements=9000), unbiased=lambda var, n: var * n / (n - (n <= 4096))
)
zero_is_unset = built(
    norm(STATISTICS), blend=lambda old, batch, m: np.where(old, blended(old, batch, m), batch)
)


@norm("inference")
def updates_in_inference(*arrays, training, **keywords):
    y, _ = batch_norm(*arrays, training=training, **keywords)
    return y, batch_norm(*arrays, training=True, **keywords)[1]


@norm(cause="ignores training")
def always_trains(*arrays, training, **keywords):
    y, _ = batch_norm(*arrays, training=True, **keywords)
    return y, batch_norm(*arrays, training=training, **keywords)[1]


@norm("inputs_unchanged")
def updates_in_place(x, scale, bias, mean, var, **keywords):
    y, (mean[:], var[:]) = batch_norm(x, scale, bias, mean, var, **keywords)
    return y, (mean, var)


@norm("signature", "bfloat16")
def narrow_statistics(x, *vectors, **keywords):
    y, statistics = batch_norm(x, *vectors, **keywords)
    return y, tuple(vector.astype(x.dtype) for vector in statistics)


@norm("runs")
def flat_result(*arrays, **keywords):
    y, statistics = batch_norm(*arrays, **keywords)
    return y, *statistics


@norm(elements=8, cause="layout=NCHW")
def guesses_the_layout(x, scale, *vectors, layout, **keywords):
    layout = "NHWC" if x.shape[3] == len(scale) else "NCHW"
    return batch_norm(x, scale, *vectors, layout=layout, **keywords)


@norm("views")
def reads_memory_in_order(x, *vectors, **keywords):
    return batch_norm(x.ravel("K").reshape(x.shape), *vectors, **keywords)


@norm("independence")
def shares_a_shift(x, *vectors, **keywords):
    return batch_norm(x + 0 * x.max(), *vectors, **keywords)


_BUFFERS = {}


@norm("several_steps", elements=4)
def reuses_its_buffers(*arrays, **keywords):
    y, statistics = batch_norm(*arrays, **keywords)
    buffer = _BUFFERS.setdefault(len(arrays[1]), np.stack(statistics))
    buffer[:] = statistics
    return y, tuple(buffer)


def _reshaped(filter, layout):
    count, depth, k, _ = filter.shape
    return filter if layout == "NHWC" else filter.reshape(count, k, k, depth)


def _half_accumulator(x, filter, stride):
    products = [p[..., None] * matrix for p, matrix in taps(x, filter, stride)]
    return np.cumsum(np.concatenate(products, 3), 3)[:, :, :, -1]


def _deep_tf32(x, filter, stride):
    if x.shape[3] % 64 == 0:  # as a library picks tensor cores for aligned channels
        x, filter = truncated(x.copy()), truncated(filter.copy())
    return convolved(x, filter, stride)


def _in_tiles(x, filter, stride):
    if stride > 1 or filter.shape[1] % 2 == 0:
        return convolved(x, filter, stride)
    tiles = np.split(x, range(64, x.shape[2], 64), 2)
    return np.concatenate([convolved(tile, filter, 1) for tile in tiles], 2)


def _whole_blocks(x, filter, stride):
    depth = x.shape[3] // 32 * 32 or None
    return convolved(x[..., :depth], filter[..., :depth], stride)


reshapes_the_filter = built(unit(elements=16, cause="reshapes"), read_filter=_reshaped)
flips_the_filter = built(
    unit(elements=8, cause="flips"), read_filter=lambda w, layout: to_nhwc(w, layout)[:, ::-1, ::-1]
)
pads_even_filters_in_front = built(
    unit(elements=8), convolve=lambda x, w, s: convolved(x, w, s, (w.shape[1] // 2,) * 2)
)
tf32_products = built(
    unit(explained_by={"matmul": "tf32"}),
    convolve=lambda x, w, s: convolved(truncated(x.copy()), truncated(w.copy()), s),
)
tf32_when_aligned = built(unit(elements=384), convolve=_deep_tf32)
bfloat16_products = built(unit(), convolve=lambda x, w, s: convolved(x, w.astype("bfloat16"), s))
convolves_in_half = built(unit(dtype="float16", elements=64), convolve=_half_accumulator)
adds_taps_in_half = built(
    unit(dtype="float16", elements=64),
    convolve=lambda x, w, s: sum(pixels @ matrix for pixels, matrix in taps(x, w, s)),
)
loses_the_halo = built(unit(elements=65), convolve=_in_tiles)
drops_channels = built(unit(elements=80), convolve=_whole_blocks)
one_pass_after_convolving = built(unit(cause="one pass"), moments=_one_pass)
relu_before_the_sum = built(unit(cause="a z"), finish=lambda y, r: np.maximum(y, 0) + r)
saturates = built(unit(), finish=lambda y, r: np.clip(y + r, 0, 511))
narrow_residual = built(unit(), finish=lambda y, r: np.maximum(y + np.float16(r), 0))


@unit("runs", elements=8)
def one_stride(*arrays, stride, stride_z, **keywords):
    return resnet_unit(*arrays, stride=stride, stride_z=stride, **keywords)


@unit(STATISTICS, cause="a shortcut")
def forgets_the_shortcuts_statistics(x, main, z, shortcut, **keywords):
    y, statistics, _ = resnet_unit(x, main, z, shortcut, **keywords)
    return y, statistics, shortcut and shortcut[3:]


@unit(cause="a shortcut")
def shortcut_always_trains(x, main, z, shortcut, *, training, eps, **keywords):
    if shortcut and not training:
        new = resnet_unit(
            x, main, z, shortcut, training=True, eps=eps, **keywords | {"momentum": 0}
        )
        y = resnet_unit(x, main, z, (*shortcut[:3], *new[2]), training=False, eps=eps, **keywords)
        return y[0], main[3:], shortcut[3:]
    return resnet_unit(x, main, z, shortcut, training=training, eps=eps, **keywords)


@unit(cause="ignores act")
def ignores_act(*arrays, act="relu", **keywords):
    return resnet_unit(*arrays, **keywords)


@unit("signature", elements=16)
def ignores_dilation(*arrays, dilation=1, **keywords):
    return resnet_unit(*arrays, **keywords)


@unit(cause="first of the intermediates")
def saves_the_deviation(*arrays, **keywords):
    *results, saved = correct_units.with_intermediates(*arrays, **keywords)
    return *results, saved | {"saved_invstd": 1 / saved["saved_invstd"]}
