"""Calls to the ResNet unit as a layer. They take the unit's values, and then one more switch."""

from typing import Any

from weightcheck.impls.glue.units import unit_results, unit_steps

LAYER_STATE = ("filter", "scale", "bias", "mean", "var")
# These are left out where they apply, so that the layer's own defaults are tried.
LAYER_DEFAULTS = {"stride": 1, "stride_z": 1, "momentum": 0.9, "eps": 1e-5, "layout": "NHWC"}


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


def layer_results(function: Any, kit: Any, *values: Any) -> list[Any]:
    return unit_results(layer_as_unit(function, values[-1]), kit, *values[:-1])


def layer_steps(function: Any, kit: Any, *values: Any) -> list[Any]:
    return unit_steps(layer_as_unit(function, values[-1]), kit, *values[:-1])


def layer_start(function: Any, kit: Any, like: Any, *values: Any) -> list[Any]:
    """The state of a new layer with a shortcut, in the dtype of `like`."""
    inputs, inputs_z, outputs, k, layout, seed = values
    options = {"has_shortcut": True, "inputs_z": inputs_z, "layout": layout}
    state = function(inputs, outputs, k, seed=seed, dtype=like.dtype, **options).state_dict()
    return [state[name + end] for end in ("", "_z") for name in LAYER_STATE]
