"""What sets a fault off. Each claim rests on a case that differs in that alone, and is right."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import floor, log2
from typing import Any

import numpy as np

from weightcheck.properties.case import Case
from weightcheck.properties.domain import word
from weightcheck.properties.experiments import Failure, Lab
from weightcheck.properties.generation import shapes
from weightcheck.properties.spec.arguments import FORMS
from weightcheck.properties.spec.geometry import Dimension
from weightcheck.properties.variations import Variations

BLOCKS = [2**k for k in range(1, 11)]
ORDINARY = 8  # within this factor of 1, a magnitude is nothing to speak of
FAR = 4  # the |mean|/std from which a slice is worth centring


@dataclass(frozen=True)
class Trigger:
    wrong: str
    right: str
    is_a_value: bool = False
    # Cases like the smallest that show the trigger, where that hides it.
    clearer: Callable[[Case], Iterable[Case]] = lambda _: ()


def in_words(triggers: list[Trigger]) -> str:
    wrong = " and ".join(dict.fromkeys(x.wrong for x in triggers))
    right = " or ".join(x.right for x in triggers)
    return f"{wrong}; {right} is right" if triggers else ""


class Triggers:
    def __init__(self, lab: Lab, vary: Variations, failure: Failure) -> None:
        self.lab, self.vary, self.failure, self.case = lab, vary, failure, failure.case
        self.operation, self.setting = vary.operation, vary.setting
        self.geometry = self.operation.striped(vary.geometry(self.case))

    def __iter__(self) -> Iterator[Trigger]:
        """The cheapest experiments come first, since the effort may run out."""
        for x in self.failure.violation.call.operands:
            if x.layout != "contiguous":  # only what is right without views is tried on them
                yield Trigger(f"{x.name} as a view ({x.layout})", f"a contiguous {x.name}")
        values = [(replace(trigger, is_a_value=True), cases) for trigger, cases in self._values()]
        for trigger, cases in (*values, *self._arrays(), *self._options()):
            if self._is_wrong(cases) is False:
                yield trigger
        yield from self._ranks()
        for dimension in self._dimensions():
            yield from self._lengths(dimension)

    def _is_wrong(self, cases: Iterable[Case], clearly: bool = True) -> bool | None:
        return self.lab.is_wrong(cases, self.failure, clearly)

    def _values(self) -> Iterator[tuple[Trigger, Iterable[Case]]]:
        rows, case, with_rows = self.vary.rows(self.case), self.case, self.vary.with_rows
        peak, mean, std = (
            np.abs(rows).max(),
            rows.mean(1, keepdims=True),
            rows.std(1, keepdims=True),
        )
        is_centred = self.vary.is_centred
        is_flat = np.asarray(std == 0 if is_centred else ~rows.any(1, keepdims=True))
        if is_flat.any() and self.geometry.length > is_centred:
            what = "a constant slice" if rows[is_flat[:, 0]].any() else "a slice of zeros"
            other = np.where(is_flat, np.resize([3.0, -4.0], rows.shape), rows)
            yield Trigger(what, "another slice in its place"), [with_rows(case, other)]
        elif is_centred and std.all() and (ratio := np.abs(mean / std).max()) > FAR:
            far = f"a mean that is {ratio:,.0f} times the standard deviation"
            yield Trigger(far, "the same slice around zero"), [with_rows(case, rows - mean)]
        elif peak and not 1 / ORDINARY <= peak <= ORDINARY:
            size = f"values as {'large' if peak > 1 else 'small'} as {peak:.3g}"
            scaled = with_rows(case, rows / (unit := 2 ** floor(log2(peak))))
            limits = {
                k: x / unit for k, x in case.parameters.items() if k == self.operation.sets_norm
            }
            scaled = scaled.with_parameters(**limits)  # so that they still bind
            yield Trigger(size, "the same slice scaled to about 1"), [scaled]
        for name in self.operation.inputs(case):
            if (array := case.arrays[name]).min() < 0 and self.operation.sets_norm:
                positive = case.with_arrays(**{name: np.abs(array)})
                yield Trigger(f"a negative {name}", f"a positive {name}"), [positive]
            # All zeros are merely the plainest bias. And a weight of 1 would hide that it is lost.
            elif array is not case.first and array.any() and not array.all():
                twos = np.full_like(array, 2)
                full = case.with_arrays(**{name: np.where(array == 0, twos, array)})
                yield Trigger(f"a zero in {name}", f"a {name} without one"), [full]

    def _arrays(self) -> Iterator[tuple[Trigger, Iterable[Case]]]:
        operation, case = self.operation, self.case
        plainer = list(self.vary.passes.plainer_arrays(case, self.failure.violation))
        plainer = [x for x in plainer if operation.is_valid(x, self.setting)]
        for name, array in operation.omissible.items():
            others = [x for x in plainer if (array in x.arrays) != (array in case.arrays)]
            others = sorted(others, key=lambda x: len(x.arrays.keys() ^ case.arrays.keys()))[:1]
            others += [
                y for x in others for y in self.vary.refilled(x, self.vary.geometry(x).sizes)
            ]
            if array in case.arrays:
                yield Trigger(f"a {name}", f"{name}=None"), others
            else:
                yield Trigger(f"{name}=None", f"a call with a {name}"), others
        if len(operation.output_dtypes(case)) > 1:
            yield Trigger(FORMS["mixed_dtypes"], "one dtype for all"), plainer[-1:]

    def _options(self) -> Iterator[tuple[Trigger, Iterable[Case]]]:
        case, sizes, passes = self.case, self.vary.geometry(self.case).sizes, self.vary.passes
        for name, option in self.operation.options.items():
            value = case.parameters[name]
            if name == "dim":
                others = [0] if value is None else [value + case.first.ndim] * (value < 0)
            elif name in sizes or (option.derived and value != 0):
                others = []
            elif value != option.usual:
                others = [option.usual]
            else:  # a usual word or switch may be the trigger too
                is_named = not option.if_named or name in self.setting.keywords
                is_choice = isinstance(value, str | bool) and not option.hidden
                others = list(option.choices[1:2]) * (is_choice and is_named)
            for other in others:
                change: dict[str, Any] = {name: other}
                same = [case.with_parameters(**change)]
                if not isinstance(value, float):
                    same = list(passes.reshaped(case, sizes, **change))
                trigger = Trigger(
                    f"{name}={word(value)}", f"{name}={word(other)}", isinstance(value, float)
                )
                yield trigger, same and [*same, *self.vary.refilled(case, sizes, **change)]
        dim = case.parameters.get("dim")
        if "dim" in sizes and dim is not None and case.first.ndim > 1:
            inner = (*sizes["before"], *sizes["after"])
            place = 0 if sizes["before"] else len(inner)
            moved = {**sizes, "before": inner[:place], "after": inner[place:]}
            trigger = Trigger(f"dim={dim}", f"dim={dim + place - len(sizes['before'])}")
            yield trigger, [*passes.reshaped(case, moved), *self.vary.refilled(case, moved)]

    def _ranks(self) -> Iterator[Trigger]:
        own, ranks = self.case.first.ndim, self.operation.ranks(self.setting)
        usual = self.operation.nearest_rank(2, self.setting)
        found: dict[int, bool | None] = {own: True}
        for rank in sorted(set(ranks) - {own}, key=lambda rank: abs(rank - usual - 0.1)):
            found[rank] = self._is_wrong(self.vary.of_rank(self.case, rank))
            if len(found) > 2 and False not in found.values():
                return
        wrong = sorted(rank for rank in found if found[rank])
        if not (right := sorted(rank for rank in found if found[rank] is False)):
            return
        is_inner = self.case.parameters.get("dim") not in (None, 0, -1)
        if right == [1] and (self.geometry.count > 1 or self.case.layouts or is_inner):
            return  # these need two axes anyway
        if len(wrong) > 1 and wrong == [rank for rank in ranks if rank >= wrong[0]]:
            words, right = f"rank {wrong[0]} and up", right[-1:]
        elif len(right) == 1 and len(wrong) == len(ranks) - 1 > 1:
            words = f"every rank but {right[0]}"
        else:
            words = f"rank {' or '.join(map(str, wrong))}"
        trigger = Trigger(words, f"rank {' or '.join(map(str, right))}")
        if own == 1 and len(wrong) > 1:  # a vector looks too plain to blame its rank
            trigger = replace(trigger, clearer=partial(self.vary.of_rank, rank=wrong[1]))
        yield trigger

    def _dimensions(self) -> list[Dimension]:
        """Those longer than 1. Without one inside a slice, the innermost there too."""
        lengths = self.vary.dimensions(self.case)
        found = sorted((x for x in lengths if lengths[x] > 1), key=lambda x: -lengths[x])
        within = [x for x in lengths if x[0] in self.geometry.within]
        return found + within[-1:] * (self.geometry.length == 1)

    def _lengths(self, dimension: Dimension) -> Iterator[Trigger]:
        """The wrong lengths are those that fit a rule, from some length up."""
        own = self.vary.dimensions(self.case)[dimension]
        found: dict[int, bool | None] = {own: True}

        def is_wrong(n: int) -> bool | None:
            if n not in found:
                found[n] = self._is_wrong(self.vary.of_length(self.case, dimension, n), n > own)
            return found[n]

        if not (rule := _rule(own, is_wrong, found)):
            if own == 1 and [is_wrong(n) for n in (2, 3, 5)] == [False] * 3:
                yield Trigger(FORMS["single_values"], "a longer one")
            return
        low, high = 0, own  # the last that is known to be right, and the first that is wrong
        between = [n for n in range(1, own) if rule.fits(n)]
        while between:
            # Shrinking has most often ended just above the last right length.
            n = between[-1] if high == own and not low else between[len(between) // 2]
            if is_wrong(n) is None:
                break
            low, high = (low, n) if found[n] else (n, high)
            between = [n for n in between if low < n < high]
        if low and not between and is_wrong(high - 1) is False:
            low = high - 1
        unit, is_within = self._unit(dimension), dimension[0] in self.geometry.within
        if low > 1:
            more = f"more than {low:,}" if high == low + 1 else f"{high:,} or more"
            yield Trigger(unit.format(more), f"a count of {low:,}")
        elif low and not (is_within or self.case.layouts):  # a view needs several anyway
            yield Trigger(unit.format(f"{high} or more"), "a single one")
        if rule.block:
            trigger = rule.trigger(
                "{} length" if "elements" in unit else unit.format("{} count of")
            )
            if own == 1 and rule.block <= ORDINARY:  # one element hides that it is a remainder
                longer = partial(self.vary.of_length, dimension=dimension, length=rule.block + 1)
                trigger = replace(trigger, clearer=longer)
            yield trigger

    def _unit(self, dimension: Dimension) -> str:
        """With {} for a count."""
        operation, geometry, (axis, k) = self.operation, self.geometry, dimension
        length = geometry.sizes[axis][k]
        if axis in operation.axis_words:
            return operation.axis_words[axis]
        if axis in operation.options.keys() - {"dim"}:
            return f"{{}} {axis}"
        if axis in geometry.within and length == geometry.length:
            return "{} elements in a slice" if geometry.slices else "{} elements"
        if (
            axis in shapes.slice_axes(operation, self.setting.convention)
            and length == geometry.count
        ):
            return "{} rows" if axis == "rows" else "{} slices"
        for name in operation.inputs(self.case):
            pattern, place = geometry.patterns[name], 0
            for group in pattern.dimensions:
                if axis in group:
                    part = " in each group" * (len(group) > 1)
                    return f"{{}} entries along axis {place + k} of {name}{part}"
                place += len(geometry.sizes[group[0]]) if group[0] in pattern.runs else 1
        return f"{{}} entries along {axis}"


@dataclass(frozen=True)
class Rule:
    """The lengths that are a multiple of a block, or those that are not. Without one, all."""

    block: int = 0
    is_multiple: bool = False

    def fits(self, n: int) -> bool:
        return not self.block or (n % self.block == 0) == self.is_multiple

    def trigger(self, noun: str) -> Trigger:
        """The noun has {} for its article."""
        if self.block == 2:
            odd, even = noun.format("an odd"), noun.format("an even")
            return Trigger(even, odd) if self.is_multiple else Trigger(odd, even)
        if self.is_multiple:
            return Trigger(f"{noun.format('a')} that is a multiple of {self.block}", "any other")
        multiple = f"multiple of {self.block}"
        return Trigger(f"{noun.format('a')} that is no {multiple}", f"a {multiple}")


def _rule(
    own: int, is_wrong: Callable[[int], bool | None], found: dict[int, bool | None]
) -> Rule | None:
    """The only one that fits the lengths from its own up. Each length that is tried halves them."""
    rules = [Rule(), *(Rule(block, own % block == 0) for block in BLOCKS)]
    # For each block, the next length that it divides and no larger block does.
    lengths = [(own // block + 1 | 1) * block for block in (1, *BLOCKS)]
    lengths = [lengths[-1], *lengths[:-1]]

    def agreement(n: int) -> int:
        return abs(sum(1 if rule.fits(n) else -1 for rule in rules))

    while len(rules) > 1:
        telling = [n for n in lengths if n not in found and agreement(n) < len(rules)]
        if not telling:
            break
        # Most faults have no rule, which the largest block shows at once.
        n = telling[0] if len(found) == 1 else min(telling, key=agreement)
        if (wrong := is_wrong(n)) is not None:
            rules = [rule for rule in rules if rule.fits(n) == wrong]
    if len(rules) > 1 or not rules[0].block:
        return Rule() if False not in found.values() else None
    (rule,) = rules
    further = (own // rule.block + 2) * rule.block  # two lengths that did not go into choosing it
    holds = all(is_wrong(n) == rule.fits(n) for n in (further, further + rule.block // 2))
    return rule if holds else None
