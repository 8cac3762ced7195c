"""torch implementations whose results are right and whose derivatives are not."""

import torch
from marks import faulty


def norm(v, dim, p=2):
    axes = [axis for axis in range(v.ndim) if dim is None or axis != dim % v.ndim]
    return torch.linalg.vector_norm(v, p, axes, keepdim=True) if axes else v.abs()


def with_backward(change):
    """Weight norm whose hand-written backward pass is changed in one step."""

    class WeightNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, v, g, dim):
            ctx.save_for_backward(v, g)
            ctx.dim, WeightNorm.latest = dim, norm(v, dim)
            return g * (v / norm(v, dim))

        @staticmethod
        def backward(ctx, c):
            v, g = ctx.saved_tensors
            n = norm(v, ctx.dim)
            step = {"c": c, "n": n, "g": g, "terms": lambda c, unit: c * unit}
            step |= change(**step, latest=WeightNorm.latest, needs=ctx.needs_input_grad)
            c, n, g = step["c"], step["n"], step["g"]
            dg = step["terms"](c, v / n).sum_to_size(g.shape)
            return g / n * (c - dg * v / n), dg, None

    return lambda v, g, dim: WeightNorm.apply(v, g, dim)


def _row_major(c):
    return c.as_strided(c.shape, torch.empty(c.shape).stride()) if all(c.stride()) else c


def _without_the_last(c, unit):
    terms = c * unit
    if terms.ndim == 2 and terms.shape[1] > 2**16:
        terms[:, -1] = 0
    return terms


@faulty("weight_norm", "orthogonality", elements=1)
def norm_is_detached(v, g, dim):
    return g * v / norm(v, dim).detach()


@faulty("weight_norm", "gradient", elements=1)
def g_is_detached(v, g, dim):
    return g.detach() * v / norm(v, dim)


@faulty("renorm", "gradient", elements=1)
def zero_slice_has_a_nan_gradient(x, p, dim, maxnorm):
    n = norm(x, dim, p)
    return torch.where(n > maxnorm, x * maxnorm / n, x)


backward_loses_the_sign_of_g = faulty("weight_norm", "gradient", elements=2)(
    with_backward(lambda g, **_: {"g": g.abs()})
)
backward_clips_the_cotangent = faulty("weight_norm", "gradient", elements=1)(
    with_backward(lambda c, **_: {"c": c.clamp(-15, 15)})
)
backward_has_an_eps = faulty("weight_norm", "gradient", elements=1)(
    with_backward(lambda n, **_: {"n": n + 1e-7})
)
backward_drops_a_long_tail = faulty("weight_norm", "gradient", elements=2**17)(
    with_backward(lambda **_: {"terms": _without_the_last})
)
backward_assumes_a_dense_cotangent = faulty("weight_norm", "views")(
    with_backward(lambda c, **_: {"c": _row_major(c)})
)
backward_overwrites_the_cotangent = faulty("weight_norm", "inputs_unchanged", elements=1)(
    with_backward(lambda c, **_: {"c": (c.clone(), c.zero_())[0]})
)
backward_differs_with_a_graph = faulty("weight_norm", "gradient_with_graph", elements=1)(
    with_backward(lambda n, **_: {"n": n.half().to(n.dtype) if torch.is_grad_enabled() else n})
)
backward_uses_the_latest_norm = faulty("weight_norm", "gradient_in_a_model", elements=2)(
    with_backward(lambda latest, **_: {"n": latest})
)
backward_needs_a_trainable_g = faulty("weight_norm", "gradient_in_a_model", elements=1)(
    with_backward(lambda needs, **_: {} if needs[1] else {"terms": lambda c, unit: 0 * c})
)
backward_takes_any_broadcast_for_a_scalar = faulty("weight_norm", "views")(
    with_backward(lambda c, **_: {"c": c if all(c.stride()) else c.flatten()[0].expand_as(c)})
)
backward_saves_a_constant_norm = faulty("weight_norm", "second_derivative", elements=1, order=2)(
    with_backward(lambda n, **_: {"n": n.detach()})
)
