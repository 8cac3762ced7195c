"""Batch norm and the unit in NumPy, from parts that the faulty and the correct sets replace."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np


def widened(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def total(rows):
    """Of each column, one term after another."""
    return np.cumsum(rows, 0)[-1]


def two_pass(x):
    x = widened(x)
    mean = total(x) / len(x)
    return mean, total((x - mean) ** 2) / len(x)


def centred(x, mean, var, scale, bias, eps):
    return (widened(x) - mean) / np.sqrt(var + eps) * scale + bias


def blended(old, batch, momentum):
    return momentum * old + (1 - momentum) * batch


def taps(x, filter, stride, edge=None):
    """For each tap, the pixels that it meets and its matrix."""
    k = filter.shape[1]
    before, after = ((k - 1) // 2,) * 2 if edge is None else edge
    rows, columns = ((side + (k - 1) // 2 * 2 - k) // stride + 1 for side in x.shape[1:3])
    padded = np.pad(x, [(0, 0), (before, after), (before, after), (0, 0)])
    for i, j in product(range(k), repeat=2):
        yield padded[:, i::stride, j::stride][:, :rows, :columns], filter[:, i, j].T


def convolved(x, filter, stride, edge=None):
    return sum(
        pixels @ matrix for pixels, matrix in taps(widened(x), widened(filter), stride, edge)
    )


def to_nhwc(x, layout):
    return x if layout == "NHWC" else x.transpose(0, 2, 3, 1)


@dataclass(frozen=True)
class Parts:
    moments: object = two_pass
    affine: object = centred
    blend: object = blended
    unbiased: object = lambda var, n: var * (n / (n - 1))
    convolve: object = convolved
    read_filter: object = to_nhwc
    finish: object = lambda y, r: np.maximum(y + r, 0)

    def normalize(self, x, scale, bias, mean, var, momentum, eps, training):
        if not training:
            return self.affine(x, mean, var, scale, bias, eps), (mean, var)
        rows = x.reshape(-1, x.shape[3])
        centre, spread = self.moments(rows)
        news = (centre, self.unbiased(spread, len(rows)))
        kept = [self.blend(*pair, momentum) for pair in zip((mean, var), news, strict=True)]
        y = self.affine(x, centre, spread, scale, bias, eps)
        return y, tuple(vector.astype(mean.dtype) for vector in kept)

    def batch_norm(self, x, *vectors, momentum, eps, layout, training):
        y, statistics = self.normalize(to_nhwc(x, layout), *vectors, momentum, eps, training)
        return _written(y, x, layout), statistics

    def resnet_unit(self, x, main, z, shortcut, *, stride, stride_z, layout, **keywords):
        def branch(image, arrays, step):
            filter = self.read_filter(arrays[0], layout)
            sums = self.convolve(to_nhwc(image, layout), filter, step)
            return self.normalize(sums, *arrays[1:], **keywords)

        y, statistics = branch(x, main, stride)
        r, others = (0 if z is None else widened(to_nhwc(z, layout))), None
        if shortcut:
            r, others = branch(z, shortcut, stride_z)
        return _written(self.finish(y, r), x, layout), statistics, others


def _written(y, x, layout):
    return (y if layout == "NHWC" else y.transpose(0, 3, 1, 2)).astype(x.dtype)


batch_norm, resnet_unit = Parts().batch_norm, Parts().resnet_unit


def built(mark, **parts):
    """The marked operation, with these parts replaced."""

    def function(*arguments, **keywords):
        return getattr(replace(Parts(), **parts), function.mark.op)(*arguments, **keywords)

    return mark(function)
