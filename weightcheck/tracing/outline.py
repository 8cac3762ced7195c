"""All that an operation must know of a reference, apart from its graphs."""

from collections.abc import Sequence
from contextlib import suppress
from math import log2
from typing import Any

import numpy as np

from weightcheck.errors import UsageError
from weightcheck.oracles.formats import FORMATS
from weightcheck.oracles.graph import Graph
from weightcheck.properties.traced.outline import Input, Lengths, Outline
from weightcheck.tracing.axes import Experiments
from weightcheck.tracing.symbols import Untraceable
from weightcheck.tracing.tracer import Tracer, is_literal, untraceable

LONG = 2**12 + 3  # an axis's length at which an audit's slices are compared


def outline_of(tracer: Tracer, init: Sequence[Any] = (), for_audit: bool = True) -> Outline:
    """`init` is what a module was built with. Raises UsageError if the reference will not do."""
    pinned = [n for part in init for n in (part if isinstance(part, list | tuple) else [part])]
    experiments = Experiments(tracer, [n for n in pinned if type(n) is int and n > 1])
    axes = {f"axis{k}": axis for k, axis in enumerate(experiments.axes())}
    _try_out(tracer, experiments)
    names = {place: name for name, axis in axes.items() for place in axis.places}
    in_outputs = {place: name for name, axis in axes.items() for place in axis.outputs.items()}
    narrowest = min(
        (tracer.dtypes[name] for name in tracer.shapes), key=lambda k: FORMATS[k].precision
    )

    def described(name: str) -> Input:
        own = tuple(names[name, k] for k in range(len(tracer.shapes[name])))
        path = tracer.state[name][0] if name in tracer.state else ""
        numbers = tracer.numbers(name) if for_audit or name in tracer.buffers else None
        if numbers is None:
            return Input(own, tracer.dtypes[name], path)
        size = float(np.sqrt(np.mean(numbers.ravel()[: 2**16].astype(float) ** 2)))
        scale = max(round(log2(size)), -8) if 0 < size < 1 else 0
        fixed = numbers.astype(float) if name in tracer.buffers else None
        return Input(own, tracer.dtypes[name], path, scale, bool((numbers >= 0).all()), fixed)

    outputs = tuple(
        tuple(in_outputs.get((number, k), f"result{number}_{k}") for k in range(len(y.shape)))
        for number, y in enumerate(tracer.outputs(experiments.base))
    )
    takes_views = False
    with suppress(ValueError):
        takes_views = bool(tracer.outputs(experiments.base, as_views=True))
    others = [name for name in tracer.arguments if name not in tracer.shapes]
    return Outline(
        tracer.name,
        tracer.framework,
        narrowest,
        tuple(tracer.arguments),
        {name: described(name) for name in tracer.shapes},
        {name: _source(tracer, name) if for_audit else name for name in others},
        {
            name: Lengths(x.length, x.multiple, x.least, experiments.separates(x, LONG * for_audit))
            for name, x in axes.items()
        },
        dict(experiments.base),
        outputs,
        tracer.returns_several,
        tracer.differentiated,
        tuple(name for name in tracer.written if name in tracer.arguments),
        takes_views,
        for_audit and all(tracer.keeps_nan(experiments.base, name) for name in tracer.shapes),
        _literal("what the module is built with", tuple(init)) if tracer.is_module else "",
        bool(getattr(tracer.function, "training", False)),
    )


def _try_out(tracer: Tracer, experiments: Experiments) -> None:
    try:
        tracer.differentiated = tracer.front.is_differentiable(tracer.outputs(experiments.base))
        graphs = [tracer.graph(experiments.base, tracer.dtypes, seed) for seed in (0, 1)]
    except Untraceable as step:
        raise UsageError(untraceable(tracer.name, step)) from None
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"the reference {tracer.name} cannot be traced: {error}") from None
    if _fingerprint(graphs[0]) != _fingerprint(graphs[1]):
        raise UsageError(
            f"the reference {tracer.name} has a step that cannot be traced: two runs differ, "
            "as when it draws random numbers, keeps a state or calls a compiled kernel"
        )


def _fingerprint(graph: Graph) -> list[Any]:
    def plain(setting: Any) -> Any:
        return (
            setting.tobytes() if isinstance(setting, np.ndarray) else callable(setting) or setting
        )

    return [(x.primitive, x.operands, *map(plain, x.settings.values())) for x in graph.steps]


def _source(tracer: Tracer, name: str) -> str:
    """In Python, of an argument that is no array of floats."""
    if name not in tracer.integers:
        return _literal(name, tracer.example[name])
    numbers = tracer.numbers(name)
    assert numbers is not None
    return f"KIT.beside({next(iter(tracer.shapes))}, {numbers.tolist()}, {tracer.dtypes[name]!r})"


def _literal(name: str, value: Any) -> str:
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    if not is_literal(value):
        raise UsageError(f"{name} must be an array, a number, text or None, not {value!r}")
    return repr(value)
