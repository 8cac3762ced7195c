"""A correct folding that rounds to the weight's dtype at each step."""

import numpy as np
from marks import correct


def per_weight(vector, weight, groups, transposed):
    """Each output channel's number, shaped to multiply the weight."""
    if transposed:
        vector = np.repeat(vector.reshape(groups, -1), len(weight) // groups, 0)
    return vector.reshape(vector.shape + (1,) * (weight.ndim - vector.ndim))


@correct("fold_batch_norm")
def stepwise(weight, conv_bias, scale, bias, mean, var, *, eps, groups, transposed):
    gain = (scale / np.sqrt(var + eps)).astype(weight.dtype)
    shift = bias.astype(weight.dtype) - mean.astype(weight.dtype) * gain
    shift = shift if conv_bias is None else shift + conv_bias * gain
    return weight * per_weight(gain, weight, groups, transposed), shift
