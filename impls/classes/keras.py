"""Subclasses of keras.layers.Layer, on the JAX backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from weightcheck.impls.bindings.keras import keras_for
from weightcheck.impls.classes.state import arranged, role_of, state_for, with_statistics


@contextmanager
def policy_for(given: Any) -> Iterator[Any]:
    """The global one, which reaches a layer whatever its constructor takes."""
    x = next(iter(given.values()))
    is_mixed = any(role_of(k) and v is not None and v.dtype != x.dtype for k, v in given.items())
    with keras_for(x.dtype) as keras:
        usual = keras.config.dtype_policy()
        keras.config.set_dtype_policy("mixed_" * is_mixed + x.dtype.name)
        try:
            yield keras
        finally:
            keras.config.set_dtype_policy(usual)


def run_layer(build: Any, given: Any) -> Any:
    with policy_for(given) as keras:
        with jax.ensure_compile_time_eval():  # its variables must not be tracers
            layer = build()
        inputs, restore = arranged(layer, given, getattr(layer, "axis", -1))
        with jax.ensure_compile_time_eval():
            layer.build(inputs[0].shape)
        own = {variable.path: variable for variable in layer.weights}
        state = state_for(own, given)
        mode = {"training": given["training"]} if "training" in given else {}
        with keras.StatelessScope([(own[path], x) for path, x in state.items()]) as scope:
            y = restore(layer(*inputs, **mode))
        return with_statistics(y, {path: scope.get_current_value(own[path]) for path in state})
