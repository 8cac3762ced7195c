"""Applies a constraint that has state, or that changes a model, and records what became of it."""

from typing import Any

import numpy as np

from weightcheck.impls.scenarios.placing import Backend

BYSTANDER = 7.0  # what biases and statistics hold: above the default limits
WEIGHTLESS = ("relu", "bare_norm")


def constrain(models: Any, backend: Backend, function: Any, *arguments: Any) -> dict[str, Any]:
    """On a model of these children, with keywords; or on one child alone, by position."""
    *weights, kinds, named_arguments, alone, layouts = arguments
    placed = [backend.place(*pair) for pair in zip(weights, layouts, strict=True)]
    arrays = iter(array for array, _ in placed)

    def filled(shape: Any) -> Any:
        return backend.put(np.full(shape, BYSTANDER, weights[0].dtype))

    def stored(children: Any) -> dict[str, Any]:
        named = (models.arrays(child).items() for child in children)
        return {f"{k}.{key}": x for k, items in enumerate(named) for key, x in items}

    def state(found: Any) -> dict[str, Any]:
        return {
            "arrays": {key: backend.read(x, key) for key, x in found.items()},
            "objects": {key: id(x) for key, x in found.items()},
            "frozen": [key for key, x in found.items() if models.is_frozen(x)],
        }

    children = [
        models.child(kind, None if kind in WEIGHTLESS else next(arrays), filled, frozen=k % 3 == 2)
        for k, kind in enumerate(kinds)
    ]
    before = state(held := stored(children))
    if alone:
        result = function(subject := children[0], *named_arguments.values())
    else:
        result = function(subject := models.assemble(children), **named_arguments)
    if backend.as_view is None:
        if not isinstance(result, type(subject)):
            wanted, got = type(subject).__name__, type(result).__name__
            raise TypeError(f"it must return a new {wanted}, not {got}")
        subject = result
    after = state(stored([subject] if alone else models.children(subject)))
    del held  # alive until here, so that no id was used twice
    return {"before": before, "after": after, "overran": not all(ok() for _, ok in placed)}


def look_up(backend: Backend, function: Any, *arguments: Any) -> dict[str, Any]:
    values, chosen, p, maxnorm, layout = arguments
    table, untouched = backend.place(values, layout)
    indices = backend.put(np.array(chosen, np.int64))
    rows = function(table, indices, p, maxnorm)
    if backend.as_view is None:
        if not (isinstance(rows, tuple | list) and len(rows) == 2):
            raise TypeError("it must return the rows and the new table")
        rows, table = rows
    return {
        "rows": backend.read(rows, "the result"),
        "table": backend.read(table, "the table"),
        "indices": backend.read(indices, "the indices").tolist(),
        "overran": not untouched(),
    }


def later_inputs(x: Any) -> tuple[Any, Any]:
    trained, strange = x.astype(float) * 1.5 + 1, np.resize([np.nan, np.inf, 0], x.shape)
    return trained.astype(x.dtype), strange.astype(x.dtype)


def hold_still(backend: Backend, function: Any, *arguments: Any) -> dict[str, Any]:
    """Three calls of one modifier: on x, on the same array after training, and on a new array."""
    x, *given, in_place, layout = arguments
    weights = [backend.put(values) for values in given]
    facts: dict[str, Any] = {"results": [], "wrote": False}

    def apply(modifier: Any, array: Any) -> Any:
        before = backend.read(array, "x").tobytes()
        result = modifier(array)
        facts["wrote"] |= not in_place and backend.read(array, "x").tobytes() != before
        return array if in_place else result

    trained, strange = later_inputs(x)
    apply(function(), backend.put(trained))  # another modifier, whose memory must be its own
    modifier = function(*weights)
    array, untouched = backend.place(x, layout)
    for values in (trained, strange, None):
        result = apply(modifier, array)
        facts["results"].append(backend.read(result, "the result"))
        if values is trained and backend.as_view:  # as an optimizer writes to what it holds
            array[...] = result[...] = backend.put(values)
        elif values is not None:
            array = backend.put(values)
    return facts | {
        "weights": [backend.read(array, "weights") for array in weights],
        "overran": not untouched(),
    }
