"""Call wrappers, for operations whose arguments or results are more than single arrays.

A call's expression may use these beside `function`, the target, and `KIT`, which has the
framework's `array` type, `frozen(x)` without a gradient, `join(arrays, axis=0)` and
`cast(x, dtype)`. They are differentiated with the target.
Standalone scripts quote them, so they may use only the standard library.
"""

import inspect
from typing import Any

LAYER_STATE = ("filter", "scale", "bias", "mean", "var")
# These are left out where they apply, so that the layer's own defaults are tried.
LAYER_DEFAULTS = {"stride": 1, "stride_z": 1, "momentum": 0.9, "eps": 1e-5, "layout": "NHWC"}


class WrongResult(TypeError):
    """The target answered, so unlike its own exceptions this is no refusal."""


def flattened(result: Any, form: tuple[Any, ...], intermediates: tuple[str, ...]) -> list[Any]:
    """The results that `form` names, then each intermediate from a last dict, or None."""
    parts = list(result) if isinstance(result, tuple | list) else []
    saved = parts.pop() if intermediates and parts and isinstance(parts[-1], dict) else {}
    complaint = "the result must be " + repr(form)[1:-1].replace("'", "")
    if len(parts) != len(form):
        raise WrongResult(complaint)
    flat = []
    for part, names in zip(parts, form, strict=True):
        if isinstance(names, str):
            flat.append(part)
        elif names and isinstance(part, tuple | list) and len(part) == len(names):
            flat += part
        elif names or part is not None:
            raise WrongResult(complaint)
    if unknown := [key for key in saved if key not in intermediates and saved[key] is not None]:
        raise WrongResult(
            f"the intermediates here are {', '.join(intermediates)}, not {unknown[0]!r}"
        )
    if saved.get("mask") is not None:  # it may be boolean
        saved = saved | {"mask": saved["mask"] * 1.0}
    return [*flat, *map(saved.get, intermediates)]


def spread(results: list[Any], *derivatives: Any) -> list[Any]:
    """The first result, each derivative, and then the other results."""
    flat = [x for part in derivatives for x in (part if isinstance(part, list) else [part])]
    return [results[0], *flat, *results[1:]]


def spans(length: int, split: str) -> list[Any]:
    """Indices along the first axis: each row, or else a row and then runs of growing length."""
    if split == "rows":
        return list(range(length))
    return [slice(2**k - 1, 2 ** (k + 1) - 1) if k else 0 for k in range(length.bit_length())]


def on_parts(function: Any, kit: Any, split: str, widened: str | None, in_place: bool) -> Any:
    """A function of a list as one of a tensor. Every other part may be passed in a wider dtype."""

    def of_a_tensor(x: Any, *arguments: Any, **keywords: Any) -> Any:
        dtype, places = str(x.dtype).rpartition(".")[2], spans(x.shape[0], split)
        parts = [x[span] for span in places]
        wider = range(widened == "second", len(parts) if widened else 0, 2)
        for k in wider:
            parts[k] = kit.cast(parts[k], "float64" if dtype == "float32" else "float32")
        results = function(list(parts), *arguments, **keywords)
        if in_place:
            for k in wider:
                x[places[k]] = kit.cast(parts[k], dtype)
            return None
        check_parts(results, parts, kit)
        results = [kit.cast(y, dtype) if k in wider else y for k, y in enumerate(results)]
        return kit.join([y if y.ndim == x.ndim else y[None] for y in results]) if parts else x

    return of_a_tensor


def check_parts(results: Any, parts: list[Any], kit: Any) -> None:
    if not isinstance(results, list | tuple):
        raise WrongResult(f"the result is not a list: its type is {type(results).__name__}")
    if len(results) != len(parts):
        raise WrongResult(f"the result has {len(results)} arrays, not {len(parts)}")
    for number, (part, result) in enumerate(zip(parts, results, strict=True)):
        if not isinstance(result, kit.array):
            raise WrongResult(
                f"result {number} is not an array: its type is {type(result).__name__}"
            )
        got, wanted = (f"{a.dtype} of shape {tuple(a.shape)}" for a in (result, part))
        if got != wanted:
            raise WrongResult(f"result {number} is {got}, not {wanted}")


def repeated(x: Any, axis: int, count: int) -> Any:
    """Along an axis of length 1, in contiguous memory."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if hasattr(x, "broadcast_to"):
        return x.broadcast_to(shape).reshape((-1,)).reshape(shape)
    return x.__array_namespace__().broadcast_to(x, shape).reshape((-1,)).reshape(shape)


def with_copies(x: Any, kit: Any, plan: list[Any]) -> Any:
    """Along each axis of the plan, x fills some runs of a longer array. Its start fills the rest.

    So no other slice has an equal, on which a wrapped offset could land unnoticed.
    """
    for axis, length, runs in plan:
        before, pieces, taken, reached = (slice(None),) * axis, [], 0, 0
        # It is used many times, and so costs little memory.
        block = repeated(kit.frozen(x)[(*before, slice(1))], axis, length // 16 + 1)
        for start, stop in [*runs, (length, length)]:
            whole, rest = divmod(start - reached, block.shape[axis])
            pieces += [block] * whole + [block[(*before, slice(rest))]]
            pieces += [x[(*before, slice(taken, taken + stop - start))]]
            taken, reached = taken + stop - start, stop
        x = kit.join([piece for piece in pieces if piece.shape[axis]], axis)
    return x


def sampled(y: Any, kit: Any, shape: tuple[int, ...], plan: list[Any]) -> Any:
    """The inverse of `with_copies`. What is no array is left for the checks to speak of."""
    if not isinstance(y, kit.array):
        return y
    if tuple(y.shape) != shape:
        raise WrongResult(f"a result has shape {tuple(y.shape)}, not {shape}")
    for axis, length, runs in reversed(plan):
        before = (slice(None),) * axis
        if length < 2**31:  # one step, whose gradient is one large array and not one for each run
            y = y[(*before, [k for run in runs for k in range(*run)])]
        else:  # JAX would hold such indices in 32 bits
            y = kit.join([y[(*before, slice(*run))] for run in runs], axis)
    return y


def at_full_size(f: Any, kit: Any, inputs: list[Any], outputs: list[Any], in_place: bool) -> Any:
    """Calls f on huge arrays that hold the given slices, and gives back those of its results."""
    try:
        arrays = [with_copies(x, kit, plan) for x, plan in inputs]
    except MemoryError:
        raise
    except Exception as error:  # a limit of the framework is no fault of the target
        raise NotImplementedError(f"its arrays cannot be made: {error}") from error
    results = f(*arrays)
    if in_place:
        x, plan = inputs[0]
        x[...] = sampled(arrays[0], kit, tuple(arrays[0].shape), plan)
    if len(outputs) == 1:
        return sampled(results, kit, *outputs[0])
    return [sampled(y, kit, *output) for y, output in zip(results, outputs, strict=True)]


def padding_for(function: Any, padding: int | None, k: int, dilation: int) -> int | None:
    """A number, unless the padding is the usual one and the target works that out itself."""
    usual = (k - 1) // 2
    if padding not in (None, usual):
        return padding
    knows = inspect.signature(function).parameters["padding"].default is None
    return None if knows and dilation == 1 else usual


def three_steps(step: Any, callee: Any, images: list[Any], statistics: list[Any]) -> list[Any]:
    """The statistics after steps on x, −x and x. Each step gets what the last one gave."""
    history = []
    for _ in range(3):
        statistics = step(callee, *images, *statistics)[1 : 1 + len(statistics)]
        images = [-image for image in images]
        history += statistics
    return history


def loaded_layer(factory: Any, main: Any, shortcut: Any, layout: str, options: Any) -> Any:
    filter, depth = main[0], 1 if layout == "NCHW" else 3
    state = dict(zip(LAYER_STATE, main, strict=True))
    options = {k: v for k, v in {**options, "layout": layout}.items() if LAYER_DEFAULTS.get(k) != v}
    if shortcut:
        options |= {"has_shortcut": True, "inputs_z": shortcut[0].shape[depth]}
        state |= {f"{name}_z": array for name, array in zip(LAYER_STATE, shortcut, strict=True)}
    sizes = filter.shape[depth], filter.shape[0], filter.shape[2]
    layer = factory(*sizes, seed=0, dtype=filter.dtype, **options)
    if hasattr(layer, "to") and hasattr(filter, "device"):
        layer.to(filter.device)
    layer.load_state_dict({name: array * 1 for name, array in state.items()})
    return layer


def layer_as_unit(factory: Any, switch: str) -> Any:
    """One layer, loaded at the first call. The switch turns training off, or asks for a z."""
    layers: list[Any] = []

    def unit(x: Any, main: Any, z: Any, shortcut: Any, *, layout: str, **options: Any) -> Any:
        if not options.pop("training") or switch in ("fuse_add", "has_shortcut"):
            options[switch] = True
        if z is not None and not shortcut:
            options["fuse_add"] = True
        if not layers:
            layers.append(loaded_layer(factory, main, shortcut, layout, options))
        y, state = layers[0](x) if z is None else layers[0](x, z), layers[0].state_dict()
        # Copies, since a layer may update its statistics in place.
        kept = {name: array * 1 for name, array in state.items()}
        statistics_z = (kept["mean_z"], kept["var_z"]) if shortcut else None
        return y, (kept["mean"], kept["var"]), statistics_z

    return unit


def layer_state(layer: Any) -> list[Any]:
    state = layer.state_dict()
    return [state[name + end] for end in ("", "_z") for name in LAYER_STATE]
