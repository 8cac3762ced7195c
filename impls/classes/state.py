"""Which of a layer's arrays each of the case's replaces, and how the input reaches the layer."""

import inspect
import re
from functools import partial, wraps
from math import prod
from typing import Any

ROLES = {
    "weight": ("weight", "w", "scale", "gamma", "g", "gain"),
    "bias": ("bias", "b", "beta", "shift", "offset"),
    "mean": ("mean", "running_mean", "moving_mean"),
    "var": ("var", "variance", "running_var", "moving_variance"),
}


def on_a_layer(build: Any, run_layer: Any, unused: Any, notes: Any = ()) -> Any:
    """`build` makes a layer from the operation's arguments, apart from the `unused` ones.

    A call notes what it finds out about the layer. A script that has such notes need not look.
    """

    @wraps(build)
    def function(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(build).bind(*arguments, **keywords).arguments
        return run_layer(partial(build, **given), {**given, "unused": unused, "notes": dict(notes)})

    return function


def role_of(path: str) -> str | None:
    name = re.split(r"[./]", path)[-1].strip("_").lower()
    return next((role for role, names in ROLES.items() if name in names), None)


def state_for(own: Any, given: Any) -> dict[str, Any]:
    """The case's arrays under the layer's names."""
    names, notes = [name for name in list(given)[1:] if role_of(name)], given["notes"]
    if not notes.get("is_complete"):
        notes |= places_of(names, own, given)
    state = {}
    for name in names:
        if given[name] is not None:
            path, is_reshaped = notes[name]
            array = given[name].reshape(tuple(own[path].shape)) if is_reshaped else given[name]
            # A layer writes to its statistics, so it gets copies.
            state[path] = array * 1 if role_of(name) in ("mean", "var") else array
    return state


def places_of(names: list[str], own: Any, given: Any) -> dict[str, tuple[str, bool]]:
    """Each array's path, and whether it has another shape there. Unusual names go in order."""
    unusual = (path for path, array in own.items() if array.shape and not role_of(path))
    by_role = {role_of(path): path for path in reversed(own)}
    paths = {name: by_role.get(role_of(name)) or next(unusual, None) for name in names}
    if lacking := [name for name in names if given[name] is not None and not paths[name]]:
        raise NotImplementedError(f"it has no {' and no '.join(lacking)}")
    if needed := [name for name in names if given[name] is None and paths[name]]:
        raise NotImplementedError(f"it cannot do without its {' or without its '.join(needed)}")
    places = {}
    for name, path in paths.items():
        if path:
            ours, shape = tuple(given[name].shape), tuple(own[path].shape)
            if prod(ours) != prod(shape):
                raise NotImplementedError(f"its {name} has shape {shape}, not {ours}")
            places[name] = path, ours != shape
    return places


def with_statistics(y: Any, state: Any) -> Any:
    """As batch norm returns them."""
    by_role = {role_of(path): array for path, array in state.items()}
    if "mean" not in by_role:
        return y
    return y, (by_role["mean"].reshape((-1,)), by_role["var"].reshape((-1,)))


def arranged(layer: Any, given: Any, channels: int) -> tuple[list[Any], Any]:
    """The inputs as this layer takes them, and the way back for its result.

    Group and batch norm's input gets its channels on the layer's axis, and the rank of its name.
    """
    x, *rest = given.values()
    if "groups" not in given and "layout" not in given:
        pairs = zip(list(given)[1:], rest, strict=True)
        return [x, *(v for k, v in pairs if hasattr(v, "shape") and not role_of(k))], lambda y: y
    if not (notes := given["notes"]).get("is_complete"):
        notes |= {"class": type(layer).__name__, "channels": channels}
    ours, channels = -1 if given.get("layout") == "NHWC" else 1, notes["channels"]
    shape = list(x.shape)
    shape.insert(1, shape.pop(ours))
    groups = getattr(layer, "num_groups", None)
    if "groups" in given["unused"] and given["groups"] != (groups or shape[1]):
        raise NotImplementedError(f"its count of groups is {groups or 'that of the channels'}")
    named, fitted = re.search(r"([123])[dD]$", notes["class"]), shape
    if named and len(shape) != 2 + int(named[1]):
        fitted = [*shape[:2], *[1] * (int(named[1]) - 1), prod(shape[2:])]

    def restore(y: Any) -> Any:
        if fitted == shape:
            return moved(y, len(shape), channels, ours)
        return moved(moved(y, len(fitted), channels, 1).reshape(shape), len(shape), 1, ours)

    if fitted == shape:
        return [moved(x, len(shape), ours, channels)], restore
    return [moved(moved(x, len(shape), ours, 1).reshape(fitted), len(fitted), 1, channels)], restore


def moved(x: Any, rank: int, axis: int, place: int) -> Any:
    """`moveaxis`, by a method that the arrays of every framework have."""
    axis, place = axis % rank, place % rank
    step = 1 if place > axis else -1
    for k in range(axis, place, step):
        x = x.swapaxes(k, k + step)
    return x
