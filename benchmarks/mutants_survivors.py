"""Why each mutant that passes its audit does so."""

REASONS = {
    "The other operand is float64 already, so NumPy widens this one.": (
        "weight_norm: g.astype(np.float64) → g",
        "l2_decay: grad.astype(np.float64) → grad",
        "fold_batch_norm: conv_bias.astype(np.float64) → conv_bias",
        "fold_batch_norm: grouped.astype(np.float64) → grouped",
    ),
    "It computes in the dtype of its operands, which correct code may.": (
        "clip_values: x.astype(np.float64) → x",
        "l2_decay: param.astype(np.float64) → param",
        "fold_batch_norm: var.astype(np.float64) → var",
        "fold_batch_norm: mean.astype(np.float64) → mean",
        "_normalize: mean.astype(np.float64) → mean",
        "_normalize: var.astype(np.float64) → var",
    ),
    "NumPy's reshape infers any negative size.": (
        "fold_batch_norm: -1 → -2",
        "fold_batch_norm: -1 → -2 (2)",
        "fold_batch_norm: -1 → -2 (3)",
        "_convolve: -1 → -2",
        "_convolve: -1 → -2 (2)",
        "_moments: -1 → -2",
    ),
    "It changes only a zero slice's norm or scale, and that slice's result stays zero.": (
        "_factor: np.where(peak > 0, peak, 1) → np.where(peak > 0, peak, 2)",
        "_factor: initial=0 → initial=1 (2)",
        "_factor: peak > 0 → peak >= 0",
    ),
    "The invalid argument still raises, a line later.": (
        "renorm: p > 0 → p >= 0",
        "prior_bias: 0 < p < 1 → 0 < p < 2",
        "standard_bounds: std > 0 → std >= 0",
    ),
    "The values are the same.": (
        "constrain_l2_norm: x.copy() → x",
        "clip_global_norm: part.reshape(x.shape).astype(x.dtype) → part.reshape(x.shape)",
        "xavier_std: max(sum(fans(shape, layout)), 1) → max(sum(fans(shape, layout)), 2)",
    ),
    "The law is the same: a symmetric interval is mirrored, or a square matrix transposed.": (
        "standard_bounds: high > -low → high >= -low",
        "orthogonal: rows >= columns → rows > columns",
    ),
    "The law is the same: another exact proposal is chosen, or all are accepted less often.": (
        "_propose: high < -0.5 → high <= -0.5",
        "_propose: -0.5 → -1.5",
        "_propose: high - low > 2 → high - low >= 2",
        "_propose: high - low > 2 → high - low > 3",
        "_propose: min(high, 0) ** 2 → min(high, 0) * 2",
        "_propose: min(high, 0) ** 2 → min(high, 0) ** 3",
    ),
    "It differs only where a random float64 ties with a bound.": (
        "_propose: rng.random(n) * z >= high → rng.random(n) * z > high",
        "_propose: low <= z → low < z",
        "_propose: z <= high → z < high",
        "_propose: rng.random(n) <= np.exp((min(high, 0) ** 2 - z ** 2) / 2) → "
        "rng.random(n) < np.exp((min(high, 0) ** 2 - z ** 2) / 2)",
    ),
    "Rounding moves an edge by half an ulp, and two are allowed.": (
        "trunc_normal: np.clip(mean + scale * z.reshape(shape), "
        "*scales.numbers_within(dtype, a, b)) → mean + scale * z.reshape(shape)",
    ),
    "Not checked: eps = 0 and a = b lie outside the working range, and either answer is fair.": (
        "_normalize: eps >= 0 → eps > 0",
        "standard_bounds: a < b → a <= b",
    ),
    "Not checked: a target that names `padding` is always given it, so its default never runs.": (
        "_convolve: (k - 1) // 2 → (k - 1) * 2",
        "_convolve: (k - 1) // 2 → (k - 1) // 3",
        "_convolve: k - 1 → k + 1",
        "_convolve: k - 1 → k - 2",
    ),
}
EXPLAINED = {mutant: reason for reason, mutants in REASONS.items() for mutant in mutants}
