"""Faulty foldings and layers."""

from functools import partial

import numpy as np
from correct_folding import stepwise
from marks import faulty

from weightcheck.impls.references.units_numpy import ResNetUnit

fold, layer = partial(faulty, "fold_batch_norm"), partial(faulty, "resnet_layer")


@fold(cause="a conv_bias")
def drops_the_old_bias(weight, conv_bias, *vectors, **keywords):
    return stepwise(weight, None, *vectors, **keywords)


@fold(explained_by={"eps_position": "outside"})
def eps_outside(*arrays, eps, **keywords):
    return stepwise(*arrays[:-1], (np.sqrt(arrays[-1]) + eps) ** 2, eps=0, **keywords)


@fold(cause="groups=2 and transposed=True")
def interleaves_groups(weight, conv_bias, scale, bias, mean, var, *, groups, **keywords):
    vectors = (scale, bias, mean, var)
    mixed = (
        [v.reshape(-1, groups).T.ravel() for v in vectors] if keywords["transposed"] else vectors
    )
    folded, _ = stepwise(weight, None, *mixed, groups=groups, **keywords)
    return folded, stepwise(weight, conv_bias, *vectors, groups=groups, **keywords)[1]


@fold("inputs_unchanged")
def overwrites_the_weight(weight, *vectors, **keywords):
    weight[...], bias = stepwise(weight, *vectors, **keywords)
    return weight, bias


@layer("running_statistics", cause="takes momentum to be 0.1")
def other_default_momentum(*sizes, momentum=0.1, **options):
    return ResNetUnit(*sizes, momentum=momentum, **options)


@layer(cause="takes eps to be 0.001")
def other_default_eps(*sizes, eps=1e-3, **options):
    return ResNetUnit(*sizes, eps=eps, **options)


@layer("global_statistics")
def ignores_global_statistics(*sizes, use_global_stats=False, **options):
    return ResNetUnit(*sizes, **options)


def _starting_with(name, change):
    def build(*sizes, **options):
        built = ResNetUnit(*sizes, **options)
        if name in built.state:
            built.state[name] = change(built.state[name]).astype(built.state[name].dtype)
        return built

    return layer("initial_state")(build)


def _uniform(filter):
    return np.random.default_rng(0).uniform(-1, 1, filter.shape) * (6 / filter[0].size) ** 0.5


narrow_filter = _starting_with("filter", lambda filter: filter * 0.99)
uniform_shortcut = _starting_with("filter_z", _uniform)
zero_variance = _starting_with("var", np.zeros_like)
