"""A layer norm with a common fault, and its mended form. docs/walkthrough.md audits both."""

import torch


def layer_norm(x, eps, gamma, beta):
    wide = x.float()
    mean = wide.mean(-1, keepdim=True)
    var = (wide * wide).mean(-1, keepdim=True) - mean * mean
    return ((wide - mean) * torch.rsqrt(var + eps) * gamma + beta).to(x.dtype)


def mended(x, eps, gamma, beta):
    wide = x.float()
    mean = wide.mean(-1, keepdim=True)
    var = (wide - mean).square().mean(-1, keepdim=True)
    return ((wide - mean) * torch.rsqrt(var + eps) * gamma + beta).to(x.dtype)
