"""Why two weights differ. A cause is named only if it reproduces the values within rounding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np

from weightcheck.checkpoints.ports.alignment import Alignment, narrowed_to
from weightcheck.checkpoints.ports.layouts import Move, output_axes
from weightcheck.checkpoints.ports.values import CAST, Folded, Normed, Scaled, Stored
from weightcheck.checkpoints.ports.weights import Weight
from weightcheck.checkpoints.tensors import holds_nan, widened
from weightcheck.oracles.bands import ALPHA
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.schemes import Place, named_laws
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.initializers.evidence import Evidence

SAMPLE = 2**18  # elements, from which a number is estimated
ENOUGH = 256  # values, which do not fit a law by chance
COMMON_EPS = (1e-3, 1e-4, 1e-5, 1e-6)


def rearranged(found: Move, expected: Move) -> str:
    """What is odd about the layout in which the values agree."""
    flips = sorted({*found.flipped} ^ {*expected.flipped})
    words = []
    if found.order != expected.order:
        due = tuple(map(expected.order.index, found.order))
        words.append(f"transposed: its axes are in the order {due}")
    if flips:
        axes = sorted(found.order.index(axis) for axis in flips)
        words.append(f"flipped along its {_axes(axes)}")
    return f"the kernel is {', and '.join(words) or 'reshaped in another way'}"


def causes(pair: Alignment, port: Weight, kernel: Weight) -> Iterator[str]:
    """`kernel` is the main weight of the port's layer."""
    for side in ("port", "original"):
        if holds_nan(getattr(pair, side).effective):
            yield f"the {side} holds NaN"
    if not pair.rounding.formats or any(
        map(np.iscomplexobj, (pair.observed, pair.reference.array))
    ):
        return
    yield from _constant(pair)
    if isinstance(reference := pair.reference, Normed):
        yield from _of_weight_norm(pair, reference)
    if isinstance(reference, Folded):
        yield from _of_folding(pair, reference)
    yield from _narrowed(pair)
    yield from _of_any_tensor(pair)
    yield from _freshly_drawn(pair, port, kernel)


def slight_causes(pair: Alignment) -> Iterator[str]:
    """Those that may change a weight by less than half precision can lose."""
    if isinstance(reference := pair.reference, Normed):
        yield from _reversed(pair, reference)
        yield from _eps_of_weight_norm(pair, reference)
    if isinstance(reference, Folded):
        yield from _eps_of_folding(pair, reference)


def _explains(pair: Alignment, model: Stored, observed: Array | None = None) -> bool:
    """Whatever the reference may lose, a model of the fault may lose too."""
    slack = pair.rounding.slack + (
        0 if isinstance(model, Scaled) else pair.reference.loss(pair.rounding)
    )
    observed = pair.observed if observed is None else observed
    return model.agrees(observed, replace(pair.rounding, slack=slack))


def _constant(pair: Alignment) -> Iterator[str]:
    port = pair.port
    for what, values in [
        ("it", port.array),
        *([("g", port.g)] if isinstance(port, Normed) else ()),
    ]:
        value = float(values.flat[0])
        if value not in (0, 1) or not (values == value).all():
            continue
        if what == "it" or _differs_in_gains_alone(pair):
            yield f"{what} is all {value:g} in the port, as if left at its initial value"


def _differs_in_gains_alone(pair: Alignment) -> bool:
    reference = pair.reference
    return isinstance(reference, Normed) and _explains(pair, reference.fitted_to(pair.observed))


def _of_weight_norm(pair: Alignment, normed: Normed) -> Iterator[str]:
    v, g, slicing = normed.array, normed.g, normed.slicing
    ours = isinstance(pair.port, Normed) and pair.is_reversed
    if _explains(pair, Stored(v, slicing)):
        yield "g is left at ‖v‖, its initial value" if ours else "v is used as it is, without g"
    if _explains(pair, replace(normed, g=g.astype(float) * normed.divisors)):
        yield "g·v is not divided by the norm"
    if _explains(pair, replace(normed, g=np.ones_like(g))):
        yield "v/‖v‖ is not multiplied by g"

    yield from _reversed(pair, normed)
    fitted = normed.fitted_to(pair.observed).g
    permuted = np.sort(g.astype(float))[np.argsort(np.argsort(fitted))]
    if (permuted != g).any() and _explains(pair, replace(normed, g=permuted)):
        yield "g is permuted: it has the right values in another order"

    # g may have moved to the new dim, or stayed where it was.
    unscaled = pair.observed / widened(g).reshape(slicing.keepdims)
    axes = range(v.ndim)
    for reduced in (some for n in axes for some in combinations(axes, v.ndim - n)):
        if (other := Slicing(v.shape, reduced)).keepdims == slicing.keepdims:
            continue
        unit = replace(normed, slicing=other, g=np.ones(other.count, g.dtype))
        has_moved = other.count == len(g) and _explains(pair, replace(unit, g=g))
        if has_moved or _explains(pair, unit, unscaled):
            side = "port" if pair.is_reversed else "original"
            yield (
                f"the norm is taken along another dim: over {_axes(reduced)} of the {side}'s v on "
                f"one side, and over {_axes(slicing.reduced)} on the other"
            )
    yield from _eps_of_weight_norm(pair, normed)


def _reversed(pair: Alignment, normed: Normed) -> Iterator[str]:
    if len(normed.g) > 1 and _explains(pair, replace(normed, g=normed.g[::-1])):
        yield "g is permuted: it is in reverse order"


def _eps_of_weight_norm(pair: Alignment, normed: Normed) -> Iterator[str]:
    n, divisors = normed.norms, normed.g.astype(float) / normed.factors_in(pair.observed)
    least = np.argmin(np.where(n > 0, n, np.inf))  # where an eps shows most
    n, divisor = n[least], divisors[least]
    forms = {"add": "‖v‖ + {}", "sqrt": "√(‖v‖² + {})", "max": "max(‖v‖, {})"}
    estimates = {"add": divisor - n, "sqrt": divisor**2 - n**2, "max": divisor}
    for digits in (1, 2, 3):
        for mode, estimate in estimates.items():
            eps = _rounded(estimate, digits)
            if eps > 0 and _explains(
                pair, replace(normed, convention=Convention(eps=eps, eps_mode=mode))
            ):
                yield f"another eps: v is divided by {forms[mode].format(f'{eps:g}')}"


def _of_folding(pair: Alignment, folded: Folded) -> Iterator[str]:
    if _explains(pair, Stored(folded.array, folded.slicing)):
        yield "the batch norm is not folded into it"
    yield from _eps_of_folding(pair, folded)
    var = folded.vector("var")
    untrained = {**folded.vectors, "mean": np.zeros_like(var), "var": np.ones_like(var)}
    if _explains(pair, replace(folded, vectors=untrained)):
        yield "the batch norm is folded with its statistics left at their initial values"
    for role, name in {"weight": "scale", "bias": "bias", "mean": "mean"}.items():
        rest = {other: x for other, x in folded.vectors.items() if other != role}
        if _explains(pair, replace(folded, vectors=rest)):
            yield f"the batch norm is folded without its {name}"
    if folded.is_bias and _explains(pair, replace(folded, array=np.zeros_like(folded.array))):
        yield "the batch norm is folded without the layer's own bias"
    for axis, size in enumerate(folded.shape):
        other = replace(folded, slicing=Slicing.of(folded.shape, axis, Convention()))
        if size == len(var) and axis != folded.dim and _explains(pair, other):
            yield f"the batch norm is folded along another dim: {axis}, and not {folded.dim}"


def _eps_of_folding(pair: Alignment, folded: Folded) -> Iterator[str]:
    if _explains(pair, replace(folded, eps_position="outside")):
        yield "another eps: it is added to √var, and not to var"
    scale, var, mean, bias = map(folded.vector, ("weight", "var", "mean", "bias"))
    if folded.is_bias:
        gains = (pair.observed.astype(float) - bias) / (folded.array.astype(float) - mean)
    else:
        gains = folded.factors_in(pair.observed)
    # An eps shows most where the variance is least.
    estimates = ((scale / gains) ** 2 - var)[np.argsort(var)]
    estimates = estimates[np.isfinite(estimates)]
    middle = np.median(estimates[: 1 + len(var) // 8]) if len(estimates) else 0
    for eps in (0.0, _rounded(middle, 1), *COMMON_EPS, *(_rounded(middle, n) for n in (2, 3))):
        if eps >= 0 and _explains(pair, replace(folded, eps=eps)):
            advice = f". If that is the model's own, give --eps {eps:g}"
            yield (
                f"another eps: the batch norm is folded with {eps:g}, and not {folded.eps:g}"
                + advice * (not folded.is_eps_stated)
            )


def _narrowed(pair: Alignment) -> Iterator[str]:
    """A port may have less precision than its original, but cannot have made more."""
    format = narrowed_to(pair.original, pair.port)
    if format and replace(pair, through=format).agrees():
        yield f"the original holds only {format.name} values, and the port has more precision"


def _of_any_tensor(pair: Alignment) -> Iterator[str]:
    ours, theirs = pair.move.back(pair.port.effective), pair.original.effective
    copy = replace(pair.rounding, slack=pair.rounding.slack + pair.reference.loss(pair.rounding))
    # In memory's order, as the original lies there.
    if Stored.of(theirs, 0).agrees(pair.port.effective.reshape(theirs.shape), copy):
        yield "the port is reshaped where it had to be transposed"
    x, y = (widened(side.flat[:SAMPLE]).astype(float) for side in (theirs, ours))
    if theirs.size < 4:
        return
    for offset in (1, -1):
        shifted = widened(theirs) + offset
        if copy.admits(widened(ours), shifted, CAST * copy.roundoff).all():
            yield f"the port is the original {offset:+}, as when one side's gain is 1 + weight"
    factor = float(x @ y / (x @ x))
    looser = replace(copy, slack=2 * copy.slack + 2 * copy.roundoff)
    if abs(factor - 1) > 2 * looser.slack and Stored.of(widened(theirs) * factor, 0).agrees(
        ours, looser
    ):
        yield f"the port is {factor:.4g} times the original"
    in_order = [np.sort(widened(side), None) for side in (theirs, ours)]
    # Two draws from one law are close once sorted, but far from equal.
    is_telling = copy.slack + copy.roundoff < 1e-4 or np.array_equal(
        in_order[0].astype(ours.dtype), in_order[1].astype(ours.dtype)
    )
    if is_telling and Stored.of(in_order[0], 0).agrees(in_order[1], copy):
        yield "the port has the original's values in another order"


def _freshly_drawn(pair: Alignment, port: Weight, kernel: Weight) -> Iterator[str]:
    """The values are unrelated to the original's, and follow an initializer's law."""
    values = pair.port.array
    if len(kernel.shape) < 2 or values.size < ENOUGH or isinstance(pair.port, Folded):
        return
    if values.dtype.name not in FORMATS:
        return
    sides = pair.original.effective, pair.move.back(pair.port.effective)
    x, y = (widened(side.flat[:SAMPLE]).astype(float) for side in sides)
    if not abs(np.corrcoef(x, y)[0, 1]) < np.sqrt(-2 * np.log(ALPHA) / len(x)):
        return
    evidence = Evidence.of(values, FORMATS[values.dtype.name])
    role = "weight" if kernel is port else "bias"
    for place in _places(kernel, role):
        for name, law in reversed(named_laws(place).items()):
            if not evidence.contradiction(law):
                yield (
                    "it is as if left at its initial value: unrelated to the original, and "
                    f"consistent with {name}, {law}"
                )


def _places(kernel: Weight, role: str) -> Iterator[Place]:
    shape = kernel.shape
    for axis in output_axes(kernel):
        rest = [size for other, size in enumerate(shape) if other != axis]
        for inputs in dict.fromkeys((rest[0], rest[-1])):
            kind, taps = "conv" if len(shape) > 2 else "linear", prod(rest) // inputs
            yield Place(kind, role, inputs, shape[axis], (taps,))
    if len(shape) == 2:
        yield Place("embedding", role, shape[0], shape[1])


def _rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}") if np.isfinite(number) else -1


def _axes(axes: Sequence[int]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {tuple(axes)}"
