"""Any other class whose arrays are its attributes, as MLX's are."""

from typing import Any

from weightcheck.impls.classes.state import arranged, state_for, with_statistics


def run_layer(build: Any, given: Any) -> Any:
    layer = build()
    is_mlx = any(base.__module__.startswith("mlx.") for base in type(layer).__mro__)
    attributes = layer if is_mlx else getattr(layer, "__dict__", {})
    state = state_for({k: x for k, x in attributes.items() if hasattr(x, "shape")}, given)
    for name, array in state.items():
        setattr(layer, name, array)
    if "training" in given:
        setattr(layer, "_training" if is_mlx else "training", given["training"])
    inputs, restore = arranged(layer, given, -1 if is_mlx else 1)
    y = restore((layer if callable(layer) else layer.forward)(*inputs))
    return with_statistics(y, {name: getattr(layer, name) for name in state})
