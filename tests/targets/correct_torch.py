"""Correct torch implementations, differentiated by autograd or by hand."""

import torch
from marks import correct


def _widen(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rows(x, dim):
    return (
        _widen(x).reshape(1, -1)
        if dim is None
        else _widen(x).movedim(dim, 0).reshape(x.shape[dim], -1)
    )


def _like(rows, x, dim):
    rows = rows.to(x.dtype)
    return (
        rows.reshape(x.shape)
        if dim is None
        else rows.reshape(x.movedim(dim, 0).shape).movedim(0, dim)
    )


@correct("weight_norm", order=2)
def reciprocal_root(v, g, dim):
    r = _rows(v, dim)
    return _like(r * r.square().sum(1, keepdim=True).rsqrt() * _widen(g).reshape(-1, 1), v, dim)


@correct("weight_norm", order=2)
def through_the_maximum(v, g, dim):
    r = _rows(v, dim)
    r = r / r.abs().amax(1, keepdim=True)
    return _like(_widen(g).reshape(-1, 1) / r.norm(dim=1, keepdim=True) * r, v, dim)


class _ByHand(torch.autograd.Function):
    @staticmethod
    def forward(ctx, r, g):
        n = r.square().cumsum(1)[:, -1:].sqrt()
        ctx.save_for_backward(r, g, n)
        return g / n * r

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, c):
        r, g, n = ctx.saved_tensors
        dot = (c * r).sum(1, keepdim=True)
        return g / n * c - g * dot / n**3 * r, dot / n


@correct("weight_norm")
def backward_by_hand(v, g, dim):
    return _like(_ByHand.apply(_rows(v, dim), _widen(g).reshape(-1, 1)), v, dim)


@correct("renorm", order=2)
def clamped_norm(x, p, dim, maxnorm):
    if maxnorm == 0:
        return x * 0
    r = _rows(x, dim)
    above = torch.linalg.vector_norm(r.detach(), p, 1, keepdim=True) > maxnorm
    n = torch.linalg.vector_norm(r.where(above, 1), p, 1, keepdim=True)
    return _like(r * (maxnorm / n).where(above, 1), x, dim)


@correct("renorm")
def powers_written_out(x, p, dim, maxnorm):
    def norm(r):
        if p == float("inf"):
            return r.abs().max(1, keepdim=True).values
        return r.abs().pow(p).sum(1, keepdim=True).pow(1 / p)

    r = _rows(x, dim)
    above = (norm(r) > maxnorm) | (maxnorm == 0)
    safe = r.where(above & r.any(1, keepdim=True), 1)
    return _like((r * maxnorm / norm(safe)).where(above, r), x, dim)
