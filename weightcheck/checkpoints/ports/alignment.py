"""Two weights brought into one layout, where their values can be held together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np

from weightcheck.checkpoints.ports.layouts import Move
from weightcheck.checkpoints.ports.records import Difference
from weightcheck.checkpoints.ports.values import (
    BLOCK,
    PRECISIONS,
    Folded,
    Normed,
    Rounding,
    Stored,
    Summed,
)
from weightcheck.checkpoints.slices import relative_errors
from weightcheck.checkpoints.tensors import BFLOAT16
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.formats import FORMATS, Array, Format

BY_STEPS = (Stored, Summed, Normed, Folded)


@dataclass(frozen=True, eq=False)
class Alignment:
    """The side that takes more steps to compute is the reference, since the bound is its own."""

    port: Stored
    original: Stored
    move: Move
    model: Model = "blocked"  # if "fused", only the other side's last cast rounds
    through: Format | None = None  # that the port was rounded to, narrower than its dtype

    @property
    def is_reversed(self) -> bool:
        return BY_STEPS.index(type(self.port)) > BY_STEPS.index(type(self.original))

    @property
    def reference(self) -> Stored:
        return self.port if self.is_reversed else self.original

    @property
    def other(self) -> Stored:
        return self.original if self.is_reversed else self.port

    def bring(self, array: Array) -> Array:
        """From the other side's layout to the reference's."""
        return self.move.forth(array) if self.is_reversed else self.move.back(array)

    @cached_property
    def observed(self) -> Array:
        return self.bring(self.other.effective)

    @cached_property
    def rounding(self) -> Rounding:
        dtypes = self.other.dtypes | (set() if self.model == "fused" else self.reference.dtypes)
        dtypes |= {self.through.name} if self.through else set()
        rounding = Rounding.through(dtypes, self.model)
        return replace(rounding, slack=self.other.loss(rounding))

    @cached_property
    def is_cast(self) -> bool:
        """A shortcut, after which nothing is left to check."""
        a, b = self.reference, self.other
        if not (isinstance(a, Normed) and isinstance(b, Normed)):
            return type(a) is Stored and _is_cast(a.array, self.observed)
        if self.is_crossed or self.move.flipped or a.convention != b.convention:
            return False
        are_cast = _is_cast(a.g, b.g) and _is_cast(a.array, self.bring(b.array))
        return are_cast and bool(min(a, b, key=lambda x: x.array.itemsize).norms.all())

    @property
    def is_crossed(self) -> bool:
        """Both sides have a weight norm, and their slices do not correspond."""
        if not (isinstance(self.port, Normed) and isinstance(self.original, Normed)):
            return False
        ours, theirs = self.port.slicing.keepdims, self.original.slicing.keepdims
        return not self.move.is_exact or ours != tuple(theirs[axis] for axis in self.move.order)

    def agrees(self) -> bool:
        if self.is_cast:
            return True
        return self.reference.agrees(self.observed, self.rounding) and not self._stray_gains().any()

    def agrees_if_summed_in_turn(self) -> bool:
        """Such a sum may lose far more than a blocked one, but the same in all of its slice."""
        reference = self.reference
        if not isinstance(reference, Normed) or not replace(self, model="stepwise").agrees():
            return False
        return reference.fitted_to(self.observed).agrees(self.observed, self.rounding)

    def _stray_gains(self) -> Array:
        """If both sides keep the same v, and g is not its norm, then g was copied as well."""
        a, b = self.reference, self.other
        if isinstance(a, Normed) and isinstance(b, Normed):
            theirs = self.bring(np.broadcast_to(b.g.reshape(b.slicing.keepdims), b.shape))
            corner = tuple(map(slice, a.slicing.keepdims))
            first, copied = theirs[corner].reshape(-1), Rounding(self.rounding.formats)
            was_copied = (
                np.array_equal(theirs, np.broadcast_to(first.reshape(a.slicing.keepdims), a.shape))
                and not any(x.has_norms_for_g(self.rounding) for x in (a, b))
                and Stored(a.array, a.slicing).agrees(self.bring(b.array), copied)
            )
            if was_copied:
                slack = a.loss(Rounding(tuple(f.accumulator for f in copied.formats)))
                gains = Stored.of(a.g, 0)
                return gains.wrong(slice(None), first[:, None], replace(copied, slack=slack))[:, 0]
        return np.zeros(a.slicing.count, bool)

    def difference(self) -> Difference:
        """Where the two are farthest apart."""
        reference, stray = self.reference, self._stray_gains()
        errors, counts = [], []
        for block, observed in reference.beside(self.observed):
            wrong = reference.wrong(block, observed, self.rounding) | stray[block, None]
            real = np.abs if np.iscomplexobj(observed) else np.real
            error = relative_errors(real(observed), real(reference.right(block)))
            errors.append(np.where(wrong.any(1), error, -1))
            counts.append(wrong.any(1).sum())
        worst = int(np.concatenate(errors).argmax())
        block = slice(worst, worst + 1)
        right = reference.right(block)
        observed = reference.by_slice(self.observed)[block].reshape(1, -1)
        wrong = reference.wrong(block, observed, self.rounding) | stray[worst]
        distance = np.nan_to_num(np.abs(observed.astype(right.dtype) - right), nan=np.inf)
        at = np.where(wrong, distance, -1).argmax()
        values = [float(x.flat[at].real) for x in (observed, right)]
        return Difference(
            "port" if self.is_reversed else "original",
            reference.dim,
            reference.slicing.count,
            int(sum(counts)),
            worst,
            float(np.concatenate(errors)[worst]),
            *(values[::-1] if self.is_reversed else values),
        )


def _is_cast(a: Array, b: Array) -> bool:
    """Of float32 to a nearest bfloat16, which has the upper half of its bits, and is finite."""
    wide, narrow = (a, b) if b.dtype == BFLOAT16 else (b, a)
    if wide.dtype != np.float32 or narrow.dtype != BFLOAT16 or not wide.size:
        return False
    sides = wide.view(np.uint32), narrow.view(np.uint16)
    for x, y in np.nditer(sides, ["external_loop", "buffered"], buffersize=BLOCK):
        gap = y.astype(np.uint32)
        gap <<= 16
        gap -= x
        gap += 2**15
        if gap.max() > 2**16 or (y & 0x7FFF).max() >= 0x7F80:  # an infinity or a NaN
            return False
    return True


def alignments(
    ports: Sequence[Stored], originals: Sequence[Stored], moves: Iterable[Move]
) -> Iterator[Alignment]:
    """Each as it is stored, and then in a narrower format if the port's values all fit one."""
    narrowed = cache(narrowed_to)
    for move, a, b in product(moves, ports, originals):
        yield Alignment(a, b, move)
        if format := narrowed(a, b):
            yield Alignment(a, b, move, through=format)


def narrowed_to(ours: Stored, theirs: Stored) -> Format | None:
    """The narrowest format that holds all of our values, and not all of theirs."""
    if not ours.dtypes | theirs.dtypes <= FORMATS.keys():
        return None
    precision = min(PRECISIONS[name].precision for name in ours.dtypes)
    for format in sorted(FORMATS.values(), key=lambda format: format.precision):
        is_held = format.precision < precision and all(_holds(format, x) for x in ours.inputs)
        if is_held and not _holds(format, theirs.effective):
            return format
    return None


def _holds(format: Format, array: Array) -> bool:
    """A few values mostly tell."""
    return all(
        np.array_equal(x.astype(format.dtype).astype(x.dtype), x, equal_nan=True)
        for x in (array.flat[:16], array)
    )
