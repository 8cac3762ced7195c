"""One small network in four frameworks, each with its own default initialization.

weightcheck model examples/networks.py:in_torch --against examples/networks.py:in_paddle
"""


def in_torch():
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(4, 32, 3, groups=2),
        nn.BatchNorm2d(32),
        nn.Flatten(),
        nn.Linear(128, 48),
        nn.Linear(48, 20),
    )


def in_paddle():
    from paddle import nn

    return nn.Sequential(
        nn.Conv2D(4, 32, 3, groups=2),
        nn.BatchNorm2D(32),
        nn.Flatten(),
        nn.Linear(128, 48),
        nn.Linear(48, 20),
    )


def in_flax():
    import jax.numpy as jnp
    from flax import linen as nn

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.BatchNorm(True)(nn.Conv(32, (3, 3), padding="VALID", feature_group_count=2)(x))
            x = nn.Dense(48)(x.reshape(len(x), -1))
            return nn.Dense(20)(x)

    return Network(), jnp.zeros((1, 4, 4, 4))


def in_keras():
    import keras
    from keras import layers

    return keras.Sequential(
        [
            keras.Input((4, 4, 4)),
            layers.Conv2D(32, 3, groups=2),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dense(48),
            layers.Dense(20),
        ]
    )
