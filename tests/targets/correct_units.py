"""Correct batch norms and units, each of which takes some of the liberties that code has."""

import numpy as np
from marks import correct
from plain_units import Parts, built, convolved, taps, to_nhwc, total, two_pass, widened

NORM, UNIT = correct("batch_norm"), correct("resnet_unit")


def _welford(x):
    """In up to 64 chunks one after another, and value by value where that is affordable."""
    x, seen = widened(x), 0
    mean, squares = np.zeros_like(x[0]), np.zeros_like(x[0])
    for chunk in np.array_split(x, len(x) if len(x) <= 1024 else 64):
        centre, spread = two_pass(chunk)
        gap, share = centre - mean, len(chunk) / (seen + len(chunk))
        mean = mean + gap * share
        squares = squares + spread * len(chunk) + gap * gap * (seen * share)
        seen += len(chunk)
    return mean, squares / seen


def _folded(x, mean, var, scale, bias, eps):
    gain = scale * (1 / np.sqrt(var + eps))
    return widened(x) * gain + (bias - mean * gain)


def _stepwise_moments(x):
    def rounded(values):
        return widened(values.astype(x.dtype))

    mean = rounded(total(widened(x)[::-1]) * (1 / len(x)))
    return mean, total(rounded(widened(x) - mean) ** 2) / len(x)


def _stepwise_folded(x, mean, var, scale, bias, eps):
    gain = (scale / np.sqrt(var + eps)).astype(x.dtype)
    return x * gain + (bias.astype(x.dtype) - mean.astype(x.dtype) * gain)


def _stepwise_centred(x, mean, var, scale, bias, eps):
    mean, invstd, scale, bias = (
        v.astype(x.dtype) for v in (mean, (var + eps) ** -0.5, scale, bias)
    )
    return (x - mean) * invstd * scale + bias


def _flushed(x):
    tiny = 2.0**-14 if x.dtype == np.float16 else 2.0**-126
    return np.where(np.abs(widened(x)) < tiny, np.zeros_like(x), x)


def _rounded_taps(x, filter, stride):
    products = (widened(pixels) @ widened(matrix) for pixels, matrix in taps(x, filter, stride))
    return sum(widened(product.astype(x.dtype)) for product in products).astype(x.dtype)


def _interpolated(old, batch, momentum):
    return old + (1 - old.dtype.type(momentum)) * (batch - old)


sequential = built(NORM)
welford = built(NORM, moments=_welford, blend=_interpolated)
folded = built(NORM, affine=_folded, blend=lambda old, batch, m: batch + m * (old - batch))
stepwise = built(NORM, moments=_stepwise_moments, affine=_stepwise_centred)
stepwise_folded = built(NORM, moments=_stepwise_moments, affine=_stepwise_folded)
like_keras = built(correct("batch_norm", convention="keras"), unbiased=lambda var, n: var)

fused = built(UNIT, moments=_welford, affine=_folded)
unfused = built(
    UNIT,
    convolve=_rounded_taps,
    moments=_stepwise_moments,
    affine=_stepwise_folded,
    finish=lambda y, r: np.maximum(y + np.asarray(r).astype(y.dtype), 0),
)
flushing = built(
    UNIT,
    convolve=lambda x, w, s: _flushed(convolved(_flushed(x), _flushed(w), s).astype(x.dtype)),
)


def truncated(x):
    """To TF32, as a tensor core reads it."""
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


tensor_cores = built(
    correct("resnet_unit", ("float32",), set={"matmul": "tf32"}),
    convolve=lambda x, w, s: convolved(truncated(x.copy()), truncated(w.copy()), s),
)


@UNIT
def folds_into_the_filter(x, main, z, shortcut, *, eps, training, **keywords):
    def fold(filter, scale, bias, mean, var):
        gain = scale / np.sqrt(var + eps)
        # Kept wide, as a filter in float16 could underflow.
        return widened(filter) * gain[:, None, None, None], scale, bias - mean * gain, mean, var

    parts = Parts()
    if not training:
        parts = Parts(affine=lambda x, mean, var, scale, bias, eps: x + bias)
        main, shortcut = fold(*main), shortcut and fold(*shortcut)
    return parts.resnet_unit(x, main, z, shortcut, eps=eps, training=training, **keywords)


@UNIT
def with_intermediates(x, main, z, shortcut, **keywords):
    y, *statistics = Parts().resnet_unit(x, main, z, shortcut, **keywords)
    layout = keywords["layout"]
    sums = convolved(to_nhwc(x, layout), to_nhwc(main[0], layout), keywords["stride"])
    mean, var = two_pass(sums.reshape(-1, sums.shape[3]))
    conv = (sums if layout == "NHWC" else sums.transpose(0, 3, 1, 2)).astype(x.dtype)
    invstd = (var + keywords["eps"]) ** -0.5
    # A result that is rounded to zero was above it all the same.
    wide = [widened(array) for array in (x, *main)]
    mask = Parts().resnet_unit(wide[0], wide[1:], z, shortcut, **keywords)[0] > 0
    return y, *statistics, {"conv": conv, "saved_mean": mean, "saved_invstd": invstd, "mask": mask}
