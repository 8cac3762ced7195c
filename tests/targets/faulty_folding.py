"""Faulty foldings."""

from functools import partial

import correct_folding
import numpy as np
from marks import faulty

fold = partial(faulty, "fold_batch_norm")


@fold(cause="a conv_bias")
def drops_the_old_bias(weight, conv_bias, *vectors, **keywords):
    return correct_folding.stepwise(weight, None, *vectors, **keywords)


@fold(explained_by={"eps_position": "outside"})
def eps_outside(*arrays, eps, **keywords):
    return correct_folding.stepwise(
        *arrays[:-1], (np.sqrt(arrays[-1]) + eps) ** 2, eps=0, **keywords
    )


@fold(cause="transposed=True and 2 or more")
def interleaves_groups(weight, conv_bias, scale, bias, mean, var, *, groups, **keywords):
    vectors = (scale, bias, mean, var)
    mixed = (
        [v.reshape(-1, groups).T.ravel() for v in vectors] if keywords["transposed"] else vectors
    )
    folded, _ = correct_folding.stepwise(weight, None, *mixed, groups=groups, **keywords)
    return folded, correct_folding.stepwise(weight, conv_bias, *vectors, groups=groups, **keywords)[
        1
    ]


@fold("inputs_unchanged")
def overwrites_the_weight(weight, *vectors, **keywords):
    weight[...], bias = correct_folding.stepwise(weight, *vectors, **keywords)
    return weight, bias
