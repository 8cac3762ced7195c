"""Subclasses of torch.nn.Module."""

from typing import Any

from torch.func import functional_call

from weightcheck.impls.classes.state import arranged, state_for, with_statistics


def run_layer(build: Any, given: Any) -> Any:
    x = next(iter(given.values()))
    layer = build().to(x.device, x.dtype).train(given.get("training", True))
    state = state_for(layer.state_dict(), given)
    inputs, restore = arranged(layer, given, 1)
    return with_statistics(restore(functional_call(layer, state, tuple(inputs))), state)
