"""Sizes for an operation's axes, from a plain shape or from a rank."""

from collections.abc import Collection
from math import prod

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Setting
from weightcheck.properties.generation.patterns import MAX_COUNT
from weightcheck.properties.spec.arguments import text_of
from weightcheck.properties.spec.geometry import PER_SLICE, Pattern, Sizes, regrouped
from weightcheck.properties.spec.specification import Specification

FEW_CHANNELS = 8  # in a group; what a slice has beyond these goes to the run, as an image does


def free_axes(operation: Specification, extra: Collection[str] = ()) -> list[str]:
    """Those whose sizes can be chosen, with these extra arrays."""
    present = [k for k, tensor in operation.tensors.items() if not tensor.extra or k in extra]
    given = operation.given(present, operation.usual, Convention())
    texts = (text_of(operation.tensors[name].shape, given) for name in present)
    axes = (axis for text in texts if text != PER_SLICE for axis in Pattern.of(text).axes)
    return [axis for axis in dict.fromkeys(axes) if axis not in operation.derived]


def slice_axes(operation: Specification, convention: Convention) -> list[str]:
    """Those that a filling's lists are dealt along. Each element of a slice is one only in name."""
    given = operation.given(operation.tensors, operation.usual, convention)
    return text_of(operation.stripes or operation.slices, given).split()


def ones(operation: Specification, rank: int, dim: int = 0, extra: Collection[str] = ()) -> Sizes:
    """With the first array at this rank, and any `dim` at this place."""
    runs, spare = operation.pattern.runs, rank - operation.pattern.lowest_rank
    spans = {"before": dim, "after": spare - dim} if len(runs) > 1 else dict.fromkeys(runs, spare)
    return {axis: (1,) * spans.get(axis, 1) for axis in free_axes(operation, extra)}


def from_shape(
    operation: Specification, shape: Shape, dim: int | None, spread: bool = True
) -> Sizes:
    """Sizes with the slices that `dim` tells apart in this shape."""
    pattern, place = operation.pattern, (dim or 0) % len(shape)
    if "dim" in pattern.axes:
        return {"before": shape[:place], "dim": (shape[place],), "after": shape[place + 1 :]}
    axes = [axis for axis in free_axes(operation) if spread or axis not in operation.options]
    across = [axis for axis in axes if axis in slice_axes(operation, Convention())]
    within = [axis for axis in axes if axis not in across]
    count, rest = shape[place : place + 1], shape[:place] + shape[place + 1 :]
    is_small = len(shape) != 2 and max(prod(shape[:-1]), shape[-1]) <= MAX_COUNT
    if is_small and pattern.runs.intersection(across):  # so that such a run has any length too
        count, rest = shape[:-1], shape[-1:]
    return {**_dealt(count, across, pattern, spread), **_dealt(rest, within, pattern, spread)}


def _dealt(lengths: Shape, axes: list[str], pattern: Pattern, spread: bool) -> Sizes:
    fixed = sum(axis not in pattern.runs for axis in axes)
    count = max(len(lengths), fixed) if fixed < len(axes) else fixed
    is_factor = any(axes[:1] == [*group[-1:]] for group in pattern.dimensions if len(group) > 1)
    if is_factor and count == fixed < len(axes) and prod(lengths) > FEW_CHANNELS:
        lengths, count = regrouped(lengths, count + 1, spread)[::-1], count + 1
    lengths, sizes = regrouped(lengths, count, spread), {}
    for axis in axes:
        span = count - fixed if axis in pattern.runs else 1
        sizes[axis], lengths = lengths[:span], lengths[span:]
    return sizes


def matrix(
    operation: Specification, setting: Setting, count: int, length: int, across: bool
) -> tuple[Shape, int]:
    """A shape and a dim with slices that are rows, or columns if across."""
    kept = "dim" not in operation.pattern.axes or "dim" in slice_axes(operation, setting.convention)
    return ((length, count) if across else (count, length)), int(across == kept)


def rank_of(operation: Specification, sizes: Sizes) -> int:
    return operation.pattern.lowest_rank + sum(len(sizes[run]) for run in operation.pattern.runs)


def at_rank(operation: Specification, sizes: Sizes, rank: int, spread: bool = True) -> Sizes:
    """Runs are merged or split, the last first. What an emptied run held joins a like axis."""
    pattern, sizes = operation.pattern, dict(sizes)
    across = slice_axes(operation, Convention())
    for run in (axis for axis in reversed(pattern.axes) if axis in pattern.runs):
        span = max(len(sizes[run]) + rank - rank_of(operation, sizes), 0)
        like = (
            k for k in pattern.axes if k not in pattern.runs and (k in across) == (run in across)
        )
        if not span and (other := next(like, None)):
            sizes[other] = (sizes[other][0] * prod(sizes[run]),)
        sizes[run] = regrouped(sizes[run], span, spread)
    return sizes
