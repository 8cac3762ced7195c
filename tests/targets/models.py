"""Model factories for `weightcheck model`."""

import copy
import runpy
from pathlib import Path

NETWORKS = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "networks.py"))


def torch_after_reset():
    from weightcheck.impls.references.init_torch import reset

    reset(model := NETWORKS["in_torch"]())
    return model


def paddle_after_reset():
    from paddle import nn

    model = NETWORKS["in_paddle"]()
    for layer in model:
        if isinstance(layer, nn.Linear | nn.Conv2D):
            shape = layer.weight.shape
            fan_in = shape[0] if isinstance(layer, nn.Linear) else shape[1] * shape[2] * shape[3]
            for parameter in layer.parameters():
                nn.initializer.Uniform(-(fan_in**-0.5), fan_in**-0.5)(parameter)
    return model


def flax_after_reset(key):
    from weightcheck.impls.references.init_jax import reset

    module, x = NETWORKS["in_flax"]()
    return reset(key, module.init(key, x))


def torch_zoo():
    from torch import nn

    layers = [nn.Embedding(50, 16, padding_idx=0), nn.ConvTranspose2d(12, 32, 3, groups=2)]
    return nn.ModuleList([*layers, nn.Conv1d(3, 32, 5), nn.LayerNorm(4), nn.GRU(4, 4)])


def paddle_zoo():
    from paddle import nn

    layers = [nn.Embedding(50, 16, padding_idx=0), nn.Conv2DTranspose(12, 32, 3, groups=2)]
    return nn.LayerList([*layers, nn.Conv2D(4, 32, 3, groups=2), nn.Linear(9, 7), nn.LayerNorm(4)])


def flax_zoo(rngs):
    from flax import nnx

    layers = [nnx.Embed(50, 16, rngs=rngs), nnx.Conv(4, 32, (3, 3), rngs=rngs)]
    return nnx.Sequential(*layers, nnx.Linear(9, 27, rngs=rngs), nnx.LayerNorm(4, rngs=rngs))


def keras_zoo():
    import keras
    from keras import layers

    first = [keras.Input((4, 4), dtype="int32"), layers.Embedding(50, 16)]
    convolutions = [layers.Conv2DTranspose(6, 3), layers.Conv2D(8, 3, groups=2)]
    return keras.Sequential([*first, *convolutions, layers.Dense(9), layers.LayerNormalization()])


def troubled():
    import torch
    from torch import nn

    model = nn.Module()
    model.first, model.tiny, model.turned = nn.Linear(32, 48), nn.Linear(2, 1), nn.Linear(48, 32)
    model.cloned, model.tied = copy.deepcopy(model.first), model.first
    model.turned.weight.data = model.first.weight.data.T.clone()
    model.halved = nn.Parameter(model.first.weight.data / 2)
    model.forgotten = nn.Parameter(torch.empty(5, 5))
    model.lazy = nn.LazyLinear(3, bias=False)
    model.he = nn.Linear(64, 32, bias=False)
    nn.init.kaiming_normal_(model.he.weight)
    model.haar = nn.Parameter(nn.init.orthogonal_(torch.empty(16, 24)))
    model.skewed = nn.Parameter(torch.empty(64, 64).exponential_())
    model.half_precision = nn.Linear(64, 64, bias=False, dtype=torch.bfloat16)
    return model


def one_percent_wide():
    from torch import nn

    layer = nn.Linear(128, 48, bias=False)
    layer.weight.data *= 1.01
    return layer


def ignores_the_seed():
    import numpy as np

    return {"dense": {"kernel": np.random.default_rng(0).normal(0, 1, (3, 2))}}


def fails():
    raise ValueError("no such backbone")


def is_no_model():
    return 3
