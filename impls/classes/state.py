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


def on_a_layer(build: Any, run_layer: Any, unused: Any) -> Any:
    """`build` makes a layer from the operation's arguments, apart from the `unused` ones."""

    @wraps(build)
    def function(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(build).bind(*arguments, **keywords).arguments
        return run_layer(partial(build, **given), {**given, "unused": unused})

    return function


def role_of(path: str) -> str | None:
    name = re.split(r"[./]", path)[-1].strip("_").lower()
    return next((role for role, names in ROLES.items() if name in names), None)


def state_for(own: Any, given: Any) -> dict[str, Any]:
    """The case's arrays under the layer's names. Those with unusual names go in their order."""
    unusual = (path for path, array in own.items() if array.shape and not role_of(path))
    by_role = {role_of(path): path for path in reversed(own)}
    names = [name for name in list(given)[1:] if role_of(name)]
    paths = {name: by_role.get(role_of(name)) or next(unusual, None) for name in names}
    if lacking := [name for name in names if given[name] is not None and not paths[name]]:
        raise NotImplementedError(f"it has no {' and no '.join(lacking)}")
    if needed := [name for name in names if given[name] is None and paths[name]]:
        raise NotImplementedError(f"it cannot do without its {' or without its '.join(needed)}")
    state = {}
    for name, path in paths.items():
        if not path:
            continue
        array, shape = given[name], tuple(own[path].shape)
        if prod(array.shape) != prod(shape):
            raise NotImplementedError(f"its {name} has shape {shape}, not {tuple(array.shape)}")
        array = array if tuple(array.shape) == shape else array.reshape(shape)
        # A layer writes to its statistics, so it gets copies.
        state[path] = array * 1 if role_of(name) in ("mean", "var") else array
    return state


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
    ours = -1 if given.get("layout") == "NHWC" else 1
    x = moved(x, ours, 1)
    shape = tuple(x.shape)
    groups = getattr(layer, "num_groups", None)
    if "groups" in given["unused"] and given["groups"] != (groups or shape[1]):
        raise NotImplementedError(f"its count of groups is {groups or 'that of the channels'}")
    named = re.search(r"([123])[dD]$", type(layer).__name__)
    if named and len(shape) != 2 + int(named[1]):
        x = x.reshape((*shape[:2], *[1] * (int(named[1]) - 1), prod(shape[2:])))

    def restore(y: Any) -> Any:
        y = moved(y, channels, 1)
        return moved(y if tuple(x.shape) == shape else y.reshape(shape), 1, ours)

    return [moved(x, 1, channels)], restore


def moved(x: Any, axis: int, place: int) -> Any:
    """`moveaxis`, by a method that the arrays of every framework have."""
    axis, place = axis % x.ndim, place % x.ndim
    step = 1 if place > axis else -1
    for k in range(axis, place, step):
        x = x.swapaxes(k, k + step)
    return x
