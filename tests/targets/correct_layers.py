"""Correct wrappers and constraints, each written another way."""

import numpy as np
import wrappers
from marks import correct
from wrappers import limit_all, limited, with_weights

LAYER = "weight_norm_layer"


@correct(LAYER)
class ChangesTheDict(wrappers.Plain):
    pass


@correct(LAYER, set={"eps": 1e-6, "eps_mode": "sqrt"})
class MakesUpForItsEps(wrappers.Plain):
    def norm(self, v, dim):
        return np.sqrt(super().norm(v, dim) ** 2 + 1e-6)


@correct("max_norm_model")
def takes_its_limits(model, maxnorm=2, last_maxnorm=0.5):
    limit_all(with_weights(model), maxnorm, last_maxnorm)


@correct("max_norm_module")
def writes_into_the_weight(module, maxnorm, dim):
    np.copyto(module["weight"], limited(module["weight"], maxnorm, dim))


@correct("embedding_max_norm")
def limits_one_index_at_a_time(table, indices, p, maxnorm):
    for row in indices.flat:
        table[row] = limited(table[row], maxnorm, None, p)
    return table[indices]


@correct("freeze")
def returns_copies(weights=None):
    kept = [] if weights is None else [weights]

    def restore(x):
        kept.append(x.copy())
        return kept[0].copy()

    return restore
