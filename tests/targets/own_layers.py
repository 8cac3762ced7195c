"""Norm layers and functions as models write them, each with a signature of its own."""

import numpy as np

SCALE = 1.0


def normalized(x, eps, centre=False):
    wide = x.astype(np.float64)
    wide = wide - wide.mean(-1, keepdims=True) if centre else wide
    return wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps)


def rms(hidden_states, variance_epsilon, gamma):
    return (normalized(hidden_states, variance_epsilon) * gamma).astype(hidden_states.dtype)


def rms_with_eps_outside(x, *, epsilon, w):
    wide = x.astype(np.float64)
    return (wide / (np.sqrt((wide * wide).mean(-1, keepdims=True)) + epsilon) * w).astype(x.dtype)


class RMSNorm:
    def __init__(self, hidden_size, eps=1e-6):
        self.weight, self.variance_epsilon = np.ones(hidden_size), eps

    def forward(self, x):
        return rms(x, self.variance_epsilon, self.weight)


class OffsetRMSNorm:
    def __init__(self, dim, eps=1e-6):
        self.weight, self.eps = np.zeros(dim), eps

    def __call__(self, x):
        return rms(x, self.eps, 1 + self.weight.astype(np.float64))


class UnbiasedLayerNorm:
    """It has no bias, and its gain has an unusual name."""

    def __init__(self, c_in, epsilon):
        self.alpha, self.epsilon = np.ones((1, c_in)), epsilon

    def __call__(self, x):
        return (normalized(x, self.epsilon, centre=True) * self.alpha[0]).astype(x.dtype)


class BareLayerNorm:
    """It has no parameters, and its eps is fixed."""

    def __call__(self, x):
        return normalized(x, 1e-6, centre=True).astype(x.dtype)


class InstanceNorm1d:
    def __init__(self, num_features, eps):
        self.eps = eps

    def __call__(self, x):
        assert x.ndim == 3
        return normalized(x, self.eps, centre=True).astype(x.dtype)


class ConfiguredRMSNorm(RMSNorm):
    def __init__(self, config):
        super().__init__(config["width"], config["eps"])


class GatedRMSNorm(RMSNorm):
    def forward(self, x, gate):
        return super().forward(x * gate)
