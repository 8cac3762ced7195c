"""Faulty ResNet layers, each made from the reference."""

from functools import partial

import numpy as np
from marks import faulty

from weightcheck.impls.references.units_numpy import ResNetUnit

layer = partial(faulty, "resnet_layer")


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
