"""The steps by which a failing case of batch norm or the unit gets simpler."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.oracles.unit import BRANCH, INPUTS, is_wide, stem
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Move
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.units.arguments import OPTIONAL, STRIDES, USUAL, in_layout, unit_of
from weightcheck.properties.units.values import FEW, mess, plainer_values

SIZES = sorted({1, 2, 3, *(2**k + more for k in range(2, 18) for more in (0, 1))})

Step = Callable[[Case, Setting], Iterable[Case]]
Picks = Callable[[int], Iterable[Array]]  # a length → choices of fewer indices


def complexity(case: Case) -> tuple[float, ...]:
    usual = STRIDES | OPTIONAL | USUAL
    unusual = [value for key, value in case.parameters.items() if value != usual[key]]
    return (
        max(case.arrays[name].size for name in ("x", "z") if name in case.arrays),
        sum(array.size for array in case.arrays.values()),
        len(case.layouts),
        len(unusual),
        sum(value for value in unusual if isinstance(value, int)),
        sum(side > 1 for side in case.first.shape),
        *mess(case),
    )


def moves(setting: Setting) -> list[Move]:
    def in_own_layout(step: Step) -> Move:
        def move(case: Case, _: Violation) -> Iterator[Case]:
            for simpler in step(in_layout(case, "NHWC"), setting):
                yield in_layout(simpler, case.parameters["layout"])

        return move

    return [
        without_views,
        in_own_layout(_fewer_parts),
        in_own_layout(lambda case, setting: _shorter(case, setting, cuts)),
        in_own_layout(_flatter),
        lambda case, _: [in_layout(case, "NHWC")],
        plainer_values,
        in_own_layout(lambda case, setting: _shorter(case, setting, trims)),
    ]


def without_views(case: Case, _: Violation) -> Iterator[Case]:
    yield replace(case, layouts={})
    for name in case.layouts:
        yield replace(case, layouts={k: v for k, v in case.layouts.items() if k != name})


def _base(name: str) -> str:
    """The input that a tangent belongs to."""
    return name.removeprefix("d")


def _without(case: Case, names: Iterable[str]) -> Case:
    arrays = {k: x for k, x in case.arrays.items() if _base(k) not in names}
    return Case(arrays, case.parameters, {k: v for k, v in case.layouts.items() if k in arrays})


def _taken(case: Case, axes: Mapping[str, int], chosen: Array) -> Case:
    cut = {k: x.take(chosen, axes[_base(k)]) for k, x in case.arrays.items() if _base(k) in axes}
    return case.with_arrays(**cut)


def _fewer_parts(case: Case, setting: Setting) -> Iterator[Case]:
    if "z" in case.arrays:
        yield _without(case, INPUTS[6:]).with_parameters(stride_z=1)
    if "filter_z" in case.arrays:  # the shortcut alone, as the main branch
        moved = {"x": "z", **{name: f"{name}_z" for name in BRANCH}}
        moved |= {f"d{new}": f"d{old}" for new, old in moved.items()}
        arrays = {new: case.arrays[old] for new, old in moved.items() if old in case.arrays}
        alone = _without(case, INPUTS[6:]).with_arrays(**arrays)
        yield alone.with_parameters(stride=case.parameters["stride_z"], stride_z=1)
    if (groups := case.parameters.get("groups", 1)) > 1:
        for kept in (1, 2):
            fewer = _taken(case, _output_axes(case), np.arange(len(_filter(case)) // groups * kept))
            fewer = _taken(fewer, {"x": 3}, np.arange(_filter(case).shape[3] * kept))
            yield _with(fewer, "groups", kept)
    for key, value in case.parameters.items():
        if key not in ("layout", "groups"):
            lower = [value - 1] if type(value) is int and value > 1 else []
            for other in [(STRIDES | OPTIONAL | USUAL)[key], *lower]:
                yield from _rewired(case, _with(case, key, other), setting)
    for name in ("filter", "filter_z"):
        k = case.arrays[name].shape[1] if name in case.arrays else 0
        for size in range(1, k):
            taps = np.arange(size) + (k - 1) // 2 - (size - 1) // 2
            smaller = _taken(_taken(case, {name: 1}, taps), {name: 2}, taps)
            yield from _rewired(case, smaller, setting)


def _filter(case: Case) -> Array:
    return case.arrays["filter"]


def _with(case: Case, key: str, value: Any) -> Case:
    given = {**case.parameters, key: value}
    kept = {k: v for k, v in given.items() if k not in OPTIONAL or v != OPTIONAL[k]}
    return replace(case, parameters=kept)


def _rewired(before: Case, after: Case, setting: Setting) -> Iterator[Case]:
    """Another geometry: on the same x, or on as much of it as gives the same output."""
    yield from _refitted(after, setting)
    old, new = unit_of(before, setting), unit_of(after, setting)
    if new.shape != old.shape:
        main = new.convolutions[""]
        for axis in (1, 2):
            side = max((old.shape[axis] - 1) * main.stride + 1 + main.reach, 1)
            after = _taken(after, {"x": axis}, np.arange(side) % main.image[axis])
        yield from _refitted(after, setting)


def _refitted(case: Case, setting: Setting, tail: bool = False) -> Iterator[Case]:
    """With z and the cotangent cut, or repeated, to the sides of the output."""
    unit = unit_of(case, setting)
    if min(unit.shape) < 1:
        return
    for axis in (1, 2):
        side = unit.shape[axis]
        sides = {"cotangent": side, "z": side}
        if shortcut := unit.convolutions.get("_z"):
            sides["z"] = shortcut.image[axis]
            if shortcut.output[axis] != side:
                sides["z"] = (side - 1) * shortcut.stride + 1 + shortcut.reach
        for name in sides.keys() & case.arrays:
            length = case.arrays[name].shape[axis]
            places = (np.arange(sides[name]) + tail * (length - sides[name])) % length
            case = _taken(case, {name: axis}, places)
    yield case


def _output_axes(case: Case) -> dict[str, int]:
    """Where each array has the channels of the result."""
    axes = {name: 0 for name in INPUTS if is_wide(name) or stem(name) == "filter"}
    images = ["cotangent"] + ["x"] * ("filter" not in case.arrays)
    return axes | dict.fromkeys(images + ["z"] * ("filter_z" not in case.arrays), 3)


def cuts(length: int) -> Iterator[Array]:
    for size in SIZES:
        if size < length:
            yield from (np.arange(size), np.arange(length - size, length))
        if size == 1 and length <= FEW:
            yield from np.arange(1, length - 1)[:, None]


def trims(length: int) -> Iterator[Array]:
    """For faults that begin at some length between two powers of two."""
    for k in range(1, length.bit_length()):
        yield from (np.arange(length - (length >> k)), np.arange(length >> k, length))


def _shorter(case: Case, setting: Setting, picks: Picks) -> Iterator[Case]:
    groups = case.parameters.get("groups", 1)

    def in_each_group(chosen: Array, length: int) -> Array:
        return np.ravel(np.add.outer(np.arange(groups) * length, chosen))

    count = len(case.arrays["scale"]) // groups
    for chosen in picks(count):
        yield _taken(case, _output_axes(case), in_each_group(chosen, count))
    for chosen in picks(len(case.first)):
        yield _taken(case, {"x": 0, "z": 0, "cotangent": 0}, chosen)
    for image, filter in (("x", "filter"), ("z", "filter_z")):
        depth = case.arrays[filter].shape[3] if filter in case.arrays else 0
        for chosen in picks(depth):
            thinner = _taken(case, {filter: 3}, chosen)
            yield _taken(thinner, {image: 3}, in_each_group(chosen, depth))
    for axis in (1, 2):
        for chosen in picks(case.first.shape[axis]):
            yield from _refitted(_taken(case, {"x": axis}, chosen), setting, tail=chosen[0] > 0)


def _flatter(case: Case, setting: Setting) -> Iterator[Case]:
    """Where no filter reaches across pixels, they can all stand in one line."""
    images = {k: x for k, x in case.arrays.items() if _base(k) in ("x", "z", "cotangent")}
    if {x.shape[:3] for x in images.values()} == {unit_of(case, setting).shape[:3]}:
        for line in ((1, 1, -1), (-1, 1, 1)):
            yield case.with_arrays(**{k: x.reshape(*line, x.shape[3]) for k, x in images.items()})
