"""Carries out the calls of initializers, and of the functions that only compute a number."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightcheck.impls.adapters import Adapter
from weightcheck.impls.interface import Call, Framework, Reply, Returned, same_bits
from weightcheck.impls.layers import layers_for
from weightcheck.impls.layouts import lay_out


def draw(
    adapter: Adapter,
    framework: Framework,
    device: str,
    function: Callable[..., Any],
    read: Callable[[Any], Returned],
    call: Call,
) -> Reply:
    """One result that stacks the values of all draws, or else the first draw that is malformed."""
    (blank,), sampling = call.inputs, call.sampling
    assert sampling
    f = partial(function, **dict(call.parameters))
    if sampling.layer:
        f = layers_for(framework.name).on_layer(function, sampling.layer)
    initialize = adapter.initializer(f, sampling.seed, sampling.recording)
    storage = None if blank.layout == "contiguous" else lay_out(blank.values, blank.layout)
    tensor = adapter.put(blank.values, device)
    well_formed = Returned("array", blank.values.dtype.name, blank.values.shape, device)

    stack = np.empty((sampling.draws, *blank.values.shape), blank.values.dtype)
    changed, overrun = set(), set()
    for number in range(sampling.draws):
        trainable = number % 2 == 0 and not storage
        if storage:
            memory = adapter.put(storage.memory, device)
            tensor = adapter.view(memory, storage.shape, storage.strides, storage.offset)
        elif framework.fills:
            tensor = adapter.put(blank.values, device)
            adapter.set_trainable(tensor, trainable)
        result = read(initialize(tensor))
        if replace(result, values=None) != well_formed:
            return Reply((replace(result, values=None),))
        stack[number] = result.values
        if framework.fills and adapter.is_trainable(tensor) != trainable:
            changed.add("requires_grad")
        if storage:  # what counts is the memory behind the view
            after, gaps = adapter.read(memory), storage.gaps()
            stack[number] = storage.view(after)
            if not same_bits(after[gaps], storage.memory[gaps]):
                overrun.add(blank.name)
    return Reply((replace(well_formed, values=stack),), tuple(changed), tuple(overrun))


def query(adapter: Adapter, device: str, function: Callable[..., Any], call: Call) -> Reply:
    arrays = [adapter.put(x.values, device) for x in call.inputs]
    answer = function(*arrays, *(value for _, value in call.parameters))
    try:
        values = np.array(
            list(map(float, answer)) if isinstance(answer, tuple | list) else float(answer)
        )
    except (TypeError, ValueError):
        return Reply((Returned(type(answer).__name__),))
    return Reply((Returned("array", "float64", values.shape, "cpu", values),))
