"""Moves a case into the declared domain, and keeps as much as it can of what the case is for."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, prod
from typing import Any

from weightcheck.properties.case import Setting
from weightcheck.properties.domain import Domain
from weightcheck.properties.generation import shapes
from weightcheck.properties.generation.patterns import MAX_LENGTH, MAX_SIZE
from weightcheck.properties.generation.recipes import Recipe
from weightcheck.properties.spec.arguments import Given
from weightcheck.properties.spec.geometry import Dimension, Geometry, Sizes, with_length
from weightcheck.properties.spec.specification import Specification

ROOMY = 2**17  # elements, up to which a case keeps all its slices when they get longer
MANY = 2**7  # slices, beyond which their number is what a case is for


def recipe(operation: Specification, recipe: Recipe, setting: Setting) -> Recipe:
    """All but its sizes."""
    if not (domain := setting.domain):
        return recipe
    turn, parameters = _turn(recipe, setting), dict(recipe.parameters)
    for name, option in operation.options.items():
        if name in domain and name in operation.pattern.axes:
            parameters.pop(name, None)  # it follows from the sizes
        elif name in domain:
            parameters[name] = domain.fit(
                name, parameters.get(name, option.in_turn(recipe.turn)), turn
            )

    def can_be(state: str, name: str) -> bool:
        return all(domain.allows(k, state) for k, x in operation.omissible.items() if x == name)

    def is_absent(name: str) -> bool:
        return can_be("none", name) if name in recipe.absent else not can_be("given", name)

    extras = [name for name, tensor in operation.tensors.items() if tensor.extra]
    forms = [
        frozenset(form)
        for form in (recipe.extra, *operation.extra_forms)
        if all(can_be("given" if name in form else "none", name) for name in extras)
    ] or [recipe.extra]
    return replace(
        recipe,
        parameters=parameters,
        absent=frozenset(k for k, x in operation.tensors.items() if x.optional and is_absent(k)),
        extra=recipe.extra if recipe.extra in forms else forms[turn % len(forms)],
        mixed=recipe.mixed if domain.allows("mixed_dtypes", "yes") else frozenset(),
        layouts=recipe.layouts if domain.allows("views", "yes") else Recipe.layouts,
    )


def sizes(
    operation: Specification, recipe: Recipe, given: Given, setting: Setting, whole: bool = False
) -> tuple[Sizes, dict[str, Any]]:
    """The recipe's sizes, and what is given with them. Raises ValueError if none fit.

    Unless the case must stay whole, it loses slices where it would grow too large.
    """
    if not setting.domain:
        return recipe.sizes, dict(given)
    before, rank = operation.lay_out(recipe.sizes, given), shapes.rank_of(operation, recipe.sizes)
    turn, domain = _turn(recipe, setting), setting.domain
    for other in sorted(operation.ranks(setting), key=lambda other: abs(other - rank)):
        found = recipe.sizes if other == rank else shapes.at_rank(operation, recipe.sizes, other)
        found, dim = _placed(operation, found, given.get("dim"), domain, turn)
        found = _with_options(operation, found, before, domain, turn)
        moved = {**given, **operation.from_sizes(found, dim)}
        if lengthened := _lengthened(operation, found, moved, domain, whole):
            if not whole:
                lengthened = _thinned(operation, lengthened, moved, domain, before)
            return lengthened, {**given, **operation.from_sizes(lengthened, dim)}
    raise ValueError("no slice can have such a length")


def _turn(recipe: Recipe, setting: Setting) -> int:
    """Where parameters are compiled in, the fillings of one shape share them."""
    return recipe.turn + (0 if setting.framework.compiles else recipe.seed)


def _placed(
    operation: Specification, sizes: Sizes, dim: int | None, domain: Domain, turn: int
) -> tuple[Sizes, int | None]:
    """With the axis `dim` at a declared place."""
    if "dim" not in domain or "dim" not in operation.pattern.axes:
        return sizes, dim
    rank, others = shapes.rank_of(operation, sizes), sizes["before"] + sizes["after"]
    dims = [x for x in domain["dim"] if x is None or -rank <= x < rank]
    if dim not in dims:
        same = [x for x in dims if x is not None and x % rank == len(sizes["before"])]
        dim = same[0] if same else dims[turn % len(dims)]
    if dim is None:
        return sizes, dim
    return {**sizes, "before": others[: dim % rank], "after": others[dim % rank :]}, dim


def _with_options(
    operation: Specification, sizes: Sizes, before: Geometry, domain: Domain, turn: int
) -> Sizes:
    """An axis whose length is an argument gets a declared one. Another makes up for the count."""
    for axis in _pinned(operation, domain):
        (old,), new = sizes[axis], domain.fit(axis, sizes[axis][0], turn)
        sizes = {**sizes, axis: (new,)}
        if axis in before.slices and (across := _free(operation, sizes, domain, before.slices)):
            longest = next(iter(across))
            sizes = with_length(sizes, longest, -(-across[longest] * old // new))
    return sizes


def _lengthened(
    operation: Specification, sizes: Sizes, given: Given, domain: Domain, whole: bool
) -> Sizes | None:
    """The longest dimension of a slice takes up the change. The others give way if it cannot."""
    while True:
        geometry = operation.striped(operation.lay_out(sizes, given))
        fewest = prod(sizes[k][0] for k in _pinned(operation, domain) if k in geometry.slices)
        room = (
            inf
            if whole or fewest == 1
            else max(MAX_SIZE // fewest, domain.shortest + domain.multiple)
        )
        inside = domain.but(max_length=(min(domain.longest, room),))
        if not geometry.length or inside.allows("length", geometry.length):
            return sizes
        if not (within := _free(operation, sizes, domain, geometry.within)):
            return None
        longest = axis, place = next(iter(within))
        n = geometry.sizes[axis][place]
        if length := inside.length_like(n, geometry.length // n, max(n, MAX_LENGTH)):
            return with_length(sizes, longest, length)
        others = _free(operation, sizes, domain, tuple(sizes.keys() - {*geometry.slices}))
        if not (other := next((k for k, n in others.items() if k != longest and n > 1), None)):
            return None
        sizes = with_length(sizes, other, _less(others[other]))


def _thinned(
    operation: Specification, sizes: Sizes, given: Given, domain: Domain, before: Geometry
) -> Sizes:
    while True:
        geometry = operation.lay_out(sizes, given)
        room = MAX_SIZE if before.count > MANY else min(max(ROOMY, 4 * geometry.length), MAX_SIZE)
        most = max(before.count * before.length, room)
        across = _free(operation, sizes, domain, geometry.slices)
        if geometry.count * geometry.length <= most or max(across.values(), default=1) == 1:
            return sizes
        longest = next(iter(across))
        sizes = with_length(sizes, longest, _less(across[longest]))


def _less(length: int) -> int:
    return length // 2 | 1 if length > 8 else length - 1


def _pinned(operation: Specification, domain: Domain) -> list[str]:
    return [
        k for k in operation.pattern.axes if k in domain and k in operation.options.keys() - {"dim"}
    ]


def _free(
    operation: Specification, sizes: Sizes, domain: Domain, axes: tuple[str, ...]
) -> Mapping[Dimension, int]:
    """The lengths that may change along these axes, the longest first."""
    fixed = {*operation.derived, *operation.longest, *_pinned(operation, domain)}
    lengths = {
        (axis, place): length
        for axis in sizes
        if axis in axes and axis not in fixed
        for place, length in enumerate(sizes[axis])
    }
    return dict(sorted(lengths.items(), key=lambda item: -item[1]))
