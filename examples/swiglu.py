"""A fused SwiGLU with a backward pass of its own, and the eager code that it replaces."""

import torch


def eager(gate, up):
    return torch.nn.functional.silu(gate) * up


def example():
    return torch.randn(4, 96), torch.randn(4, 96)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return gate * up * torch.sigmoid(gate)

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        s = torch.sigmoid(gate)
        return dy * up * s * (1 + gate * (1 - s)), dy * gate * s


def fused(gate, up):
    return Fused.apply(gate, up)
