"""Faulty NumPy implementations, in the order of the working range's clauses."""

from functools import partial

import numpy as np
from marks import faulty
from rows import from_rows, norm, renorm, to_rows, total, weight_norm, widen

# Ranks, axes and dims


@faulty("weight_norm", elements=2)
def rank_1_is_one_slice(v, g, dim):
    return g * v / np.linalg.norm(v) if v.ndim == 1 else weight_norm(v, g, dim)


@faulty("weight_norm", elements=2)
def fifth_axis_is_forgotten(v, g, dim):
    axes = tuple(a for a in range(min(v.ndim, 4)) if dim is None or a != dim % v.ndim)
    return g * v / np.sqrt((v * v).sum(axes, keepdims=True))


@faulty("weight_norm", elements=2)
def negative_dim_matches_no_axis(v, g, dim):
    axes = tuple(axis for axis in range(v.ndim) if axis != dim)
    return g * v / np.sqrt((v * v).sum(axes, keepdims=True))


@faulty("weight_norm", elements=2)
def none_means_zero(v, g, dim):
    return g * v / from_rows(norm(to_rows(v, dim or 0)) + 0 * to_rows(v, dim or 0), v, dim or 0)


@faulty("renorm", "signature", elements=1)
def squeezes(x, p, dim, maxnorm):
    y = renorm(x, p, dim, maxnorm)
    return np.squeeze(y, 0) if x.ndim > 1 and len(x) == 1 else y


@faulty("renorm", elements=8)
def swaps_axes_but_moves_them_back(x, p, dim, maxnorm):
    y = np.moveaxis(renorm(np.swapaxes(x, 0, dim), p, 0, maxnorm), 0, dim)
    return y.reshape(x.shape)


# Lengths and counts


@faulty("weight_norm", elements=260)
def drops_the_tail_of_a_block(v, g, dim):
    def blocks(terms):
        return total(terms[:, : terms.shape[1] // 256 * 256 or None])

    return weight_norm(v, g, dim, partial(norm, total=blocks))


@faulty("renorm", elements=2**17)
def counts_in_16_bits(x, p, dim, maxnorm):
    return renorm(x, p, dim, maxnorm, lambda r, p: norm(r[:, : 2**16], p))


@faulty("weight_norm", elements=2**17)
def drops_one_element_of_the_longest(v, g, dim):
    return weight_norm(v, g, dim, lambda r: norm(r[:, : 2**17 - 1]))


@faulty("weight_norm", dtype="float16", elements=2**13)
def sums_in_half(v, g, dim):
    def in_half(r):
        peak = np.abs(r).max(1, keepdims=True)
        squares = ((r / peak) ** 2).astype(np.float16)
        return peak * np.sqrt(widen(np.cumsum(squares, 1, dtype=np.float16)[:, -1:]))

    return weight_norm(v, g, dim, in_half)


@faulty("renorm", elements=2**12)
def grid_is_too_small(x, p, dim, maxnorm):
    y = to_rows(renorm(x, p, dim, maxnorm), dim).copy()
    y[4095:] = to_rows(x, dim)[4095:]
    return from_rows(y, x, dim)


@faulty("weight_norm", elements=2**20)
def large_tensors_take_a_fast_path(v, g, dim):
    w = weight_norm(v, g, dim)
    return w.astype(np.float16).astype(v.dtype) if v.size >= 2**20 else w


@faulty("weight_norm", elements=2**16)
def many_long_slices_share_a_block(v, g, dim):
    return weight_norm(v, g, dim, lambda r: norm(r[:, :512] if len(r) >= 64 else r))


@faulty("weight_norm", elements=9)
def path_for_3x3_drops_a_tap(v, g, dim):
    return weight_norm(v, g, dim, lambda r: norm(r[:, :-1] if v.shape[2:] == (3, 3) else r))


# Magnitudes and patterns


@faulty("weight_norm", dtype="float16", elements=1)
def squares_overflow(v, g, dim):
    return weight_norm(v, g, dim, lambda r: np.sqrt(total(widen((r * r).astype(v.dtype)))))


@faulty("weight_norm", dtype="float16", elements=2**13)
def norm_overflows_on_long_slices(v, g, dim):
    return weight_norm(v, g, dim, lambda r: widen(norm(r).astype(v.dtype)))


@faulty("weight_norm", elements=1)
def undeclared_eps(v, g, dim):
    return weight_norm(v, g, dim, lambda r: norm(r) + 1e-8)


@faulty("weight_norm", elements=1)
def undeclared_floor(v, g, dim):
    return weight_norm(v, g, dim, lambda r: np.maximum(norm(r), 3e-4))


@faulty("weight_norm", dtype="float16")
def one_scale_for_all_slices(v, g, dim):
    def shared(r):
        peak = np.abs(r).max()
        return peak * np.sqrt(total(widen(((r / peak) ** 2).astype(np.float16))))

    return weight_norm(v, g, dim, shared)


@faulty("renorm")
def scales_by_the_signed_maximum(x, p, dim, maxnorm):
    def scaled(r, p):
        peak = r.max(1, keepdims=True)
        return peak * norm(r / np.where(peak == 0, 1, peak), p)

    return renorm(x, p, dim, maxnorm, scaled)


@faulty("renorm", elements=2)
def ties_count_twice(x, p, dim, maxnorm):
    def tied(r, p):
        return total(np.abs(r) * (np.abs(r) == norm(r, p))) if p == np.inf else norm(r, p)

    return renorm(x, p, dim, maxnorm, tied)


@faulty("renorm", elements=1)
def zero_slice_is_nan(x, p, dim, maxnorm):
    r = to_rows(x, dim)
    n = norm(r, p)
    return from_rows(r * (np.minimum(n, maxnorm) / n), x, dim)


@faulty("weight_norm", elements=2)
def zero_element_is_nan(v, g, dim):
    return weight_norm(v, g, dim) * (v / v)


# g


@faulty("weight_norm", elements=1)
def loses_the_sign_of_g(v, g, dim):
    return weight_norm(v, np.abs(g), dim)


@faulty("weight_norm", elements=1)
def zero_g_means_one(v, g, dim):
    return weight_norm(v, np.where(g == 0, 1, g), dim)


@faulty("weight_norm", dtype="float16", elements=1)
def gain_over_norm_overflows(v, g, dim):
    r = to_rows(v, dim)
    return from_rows(r * (g.reshape(-1, 1) / norm(widen(r))).astype(v.dtype), v, dim)


# Views, and a NaN next door


@faulty("weight_norm", "views")
def assumes_row_major_memory(v, g, dim):
    return weight_norm(v.ravel("K").reshape(v.shape), g, dim)


@faulty("weight_norm", "views")
def unit_stride_means_contiguous(v, g, dim):
    if (
        v.strides[-1] == v.itemsize
        and v.base is not None
        and v.ndim == 2
        and v.base.size > v.size + 1
    ):
        v = v.base[: v.size].reshape(v.shape)
    return weight_norm(v, g, dim)


@faulty("weight_norm", "views")
def checks_only_the_strides_of_v(v, g, dim):
    if v.flags.c_contiguous and g.base is not None and not g.flags.c_contiguous:
        g = g.base[: g.size].reshape(g.shape)
    return weight_norm(v, g, dim)


@faulty("renorm", "views", elements=2)
def ignores_the_offset(x, p, dim, maxnorm):
    if x.base is not None and x.flags.c_contiguous:
        x = x.base[: x.size].reshape(x.shape)
    return renorm(x, p, dim, maxnorm)


@faulty("renorm", "views", elements=8, in_place=True)
def writes_into_a_reshaped_copy(x, p, dim, maxnorm):
    x.reshape(-1)[:] = renorm(x, p, dim, maxnorm).ravel()


@faulty("renorm", "views", elements=2, in_place=True)
def writes_between_the_strides(x, p, dim, maxnorm):
    y = renorm(x, p, dim, maxnorm)
    if x.base is not None:
        x.base[...] = 0
    x[...] = y


@faulty("renorm", "independence")
def nan_ends_it_early(x, p, dim, maxnorm):
    if not norm(widen(to_rows(x, dim)), p).max() > maxnorm:
        return x.copy()
    return renorm(x, p, dim, maxnorm)


# p and maxnorm


@faulty("renorm", elements=2)
def p_is_truncated(x, p, dim, maxnorm):
    return renorm(x, p if p == np.inf else int(p), dim, maxnorm)


@faulty("renorm", elements=1)
def odd_powers_keep_their_sign(x, p, dim, maxnorm):
    return renorm(x, p, dim, maxnorm, lambda r, p: np.cbrt(total(r**3)) if p == 3 else norm(r, p))


@faulty("renorm", elements=1)
def infinity_is_a_power_like_any(x, p, dim, maxnorm):
    return renorm(x, p, dim, maxnorm, lambda r, p: total(np.abs(r) ** p) ** (1 / p))


@faulty("renorm", elements=1)
def zero_maxnorm_means_none(x, p, dim, maxnorm):
    return renorm(x, p, dim, maxnorm or np.inf)


@faulty("renorm", elements=1)
def threshold_has_slack(x, p, dim, maxnorm):
    def lenient(r, p):
        return np.where(norm(r, p) > maxnorm * (1 + 2**-11), norm(r, p), 0)

    return renorm(x, p, dim, maxnorm, lenient)


@faulty("renorm", "exact_below_limit", elements=2)
def rescales_what_it_should_keep(x, p, dim, maxnorm):
    r = to_rows(x, dim)
    n = np.maximum(norm(r, p), np.float32(1e-30))
    return from_rows(r / n * np.minimum(n, maxnorm), x, dim)


@faulty("renorm", dtype="float64", elements=1)
def maxnorm_is_narrowed(x, p, dim, maxnorm):
    return renorm(x, p, dim, float(np.float32(maxnorm)))


# The algebra


@faulty("weight_norm", "norm", elements=2)
def divides_by_the_rms(v, g, dim):
    return weight_norm(v, g, dim, lambda r: norm(r) / r.shape[1] ** 0.5)


@faulty("weight_norm", "scale_invariance", elements=1)
def forgets_the_root(v, g, dim):
    return weight_norm(v, g, dim, lambda r: norm(r) ** 2)


@faulty("renorm", "bounded", elements=1)
def overshoots(x, p, dim, maxnorm):
    return renorm(x, p, dim, maxnorm * 1.0001)


@faulty("renorm", "idempotent", elements=1)
def goes_half_way(x, p, dim, maxnorm):
    return (x + renorm(x, p, dim, maxnorm)) / 2


# Conduct


@faulty("renorm", "signature", dtype="float16", elements=1)
def returns_float32(x, p, dim, maxnorm):
    return renorm(widen(x), p, dim, maxnorm)


@faulty("renorm", "inputs_unchanged", elements=1)
def overwrites_its_input(x, p, dim, maxnorm):
    x[...] = renorm(x, p, dim, maxnorm)
    return x


_buffers = {}


@faulty("weight_norm", "repeatable", elements=1)
def reuses_its_buffer(v, g, dim):
    out = _buffers.setdefault((v.shape, v.dtype), np.empty(v.shape, v.dtype))
    out[...] = weight_norm(v, g, dim)
    return out


_latest = [None, None]


@faulty("weight_norm", "repeatable", elements=1)
def caches_the_norm_by_identity(v, g, dim):
    if _latest[0] is not v:
        _latest[:] = v, norm(to_rows(v, dim))
    return weight_norm(v, g, dim, lambda _: _latest[1])


_noise = np.random.default_rng(0)


@faulty("weight_norm", "repeatable", elements=15)
def rounds_at_random(v, g, dim):
    w = weight_norm(v, g, dim)
    return np.where(_noise.random(w.shape) < 0.5, np.nextafter(w, 0 * w), w)
