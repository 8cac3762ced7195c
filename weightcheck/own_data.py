"""Reads what a caller hands to `assert_accurate`: arguments, results and gradients."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from threading import Lock
from typing import Any

import numpy as np

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.adapters import Adapter, adapter_for
from weightcheck.impls.wrappers import flattened
from weightcheck.oracles.boxes import Box
from weightcheck.oracles.deferred import SMALL, STORED, Deferred, reshaped
from weightcheck.oracles.formats import FORMATS, Array, Format
from weightcheck.planning.plugins import framework_of, operation_for
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.spec.formula import like

Given = tuple[TensorOperation, dict[str, Any], Format]  # with the arguments by name
_READING = Lock()  # a framework need not expect several threads


def of_an_operation(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Given:
    if not isinstance(operation := operation_for(op), TensorOperation):
        raise UsageError(f"one result of {operation.name} cannot be judged; use weightcheck.audit")
    given = _arguments(operation, arguments, keywords)
    return operation, given, _narrowest(given[operation.first])


def of_a_reference(reference: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Given:
    from weightcheck.properties.traced.operation import Traced  # few calls need the tracer
    from weightcheck.tracing.outline import outline_of
    from weightcheck.tracing.tracer import Tracer

    tracer = Tracer(reference, arguments, keywords)
    given = {k: reshaped(_read(tracer.example[k], k), shape) for k, shape in tracer.shapes.items()}
    operation = Traced(outline_of(tracer, for_audit=False), tracer.graph)
    return operation, given, FORMATS[operation.outline.dtype]


def with_cotangent(
    operation: TensorOperation, case: Case, setting: Setting, cotangent: Any
) -> Case:
    """With several outputs it is a tuple, in which None stands for zeros."""
    if cotangent is None:
        return case
    if not operation.differentiable:
        raise ValueError("it has no gradients")
    parts = list(cotangent) if isinstance(cotangent, list | tuple) else [cotangent]
    if len(parts) != len(operation.outputs):
        raise ValueError(f"it takes a cotangent for each of {', '.join(operation.outputs)}")
    geometry = operation.geometry(case, setting.convention)
    for name, part in zip(operation.cotangents, parts, strict=True):
        zeros = np.broadcast_to(np.zeros((), setting.format.dtype), shape := geometry.shape(name))
        array = zeros if part is None else _read(part, name)
        case = case.with_arrays(**{name: like(array, shape, list(FORMATS), "the cotangent")})
    return case


def claimed_gradients(
    operation: TensorOperation, case: Case, gradients: Any, has_cotangent: bool
) -> dict[str, Any]:
    """Those that are to be judged, by their array's name."""
    if (gradients is None) == has_cotangent:
        raise ValueError("cotangent and gradients go together")
    arrays = (part for name in operation.positional for part in operation.groups.get(name, [name]))
    names = [
        name for name in arrays if name in operation.tensors and operation.tensors[name].learned
    ]
    if not isinstance(gradients, Mapping | None):
        parts = list(gradients) if isinstance(gradients, list | tuple) else [gradients]
        present = [name for name in names if name in case.arrays]
        if len(parts) not in (len(names), len(present)):
            raise ValueError(f"gradients must be those for {', '.join(names)}. None skips one.")
        gradients = dict(zip(names if len(parts) == len(names) else present, parts, strict=True))
    found = {one_of("array", k, names): x for k, x in (gradients or {}).items() if x is not None}
    for name in found.keys() - case.arrays.keys():
        raise ValueError(f"{name} is None, so it has no gradient")
    if has_cotangent and not found:
        raise ValueError("every gradient is None, so none would be checked")
    return found


def checked_gradients(
    operation: TensorOperation, case: Case, setting: Setting, claimed: Mapping[str, Any]
) -> dict[str, Array | None]:
    """By their words, for every input."""
    passed, found = operation.passed(case, setting).arrays, dict[str, Array | None]()
    for name in operation.inputs(case):
        words, x = f"the gradient for {name}", passed[name]
        found[words] = None
        if name in claimed:
            found[words] = like(_read(claimed[name], words), x.shape, [x.dtype.name], words)
    return found


def _arguments(
    operation: TensorOperation, arguments: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    """By name, with NumPy arrays in place of the caller's."""
    positional = operation.positional
    for name in keywords:
        one_of("keyword", name, [*positional, *operation.by_keyword, "convention", "set"])
    given = dict(zip(positional, arguments, strict=False))
    usage = f"{operation.name} is {operation.signature}, but got"
    for name in given.keys() & keywords:
        raise UsageError(f"{usage} {name} twice")
    given |= keywords
    missing = [name for name in positional if name not in given]
    if missing or len(arguments) > len(positional):
        lacking = f", and no {', '.join(missing)}" * bool(missing)
        raise UsageError(f"{usage} {len(arguments) + len(keywords)} arguments{lacking}")

    def read(name: str, value: Any) -> Any:
        if name in operation.options:
            return value
        return _read_all(list(value) if isinstance(value, Iterator) else value, name)

    return {name: read(name, value) for name, value in given.items()}


def _narrowest(first: Any) -> Format:
    arrays = first if isinstance(first, list) else [first]
    if not arrays or not all(isinstance(array, STORED) for array in arrays):
        raise UsageError(f"the first argument holds no array: its type is {type(first).__name__}")
    formats = [FORMATS[one_of("dtype", array.dtype.name, FORMATS)] for array in arrays]
    return min(formats, key=lambda format: format.precision)


def checked_results(
    operation: TensorOperation, result: Any, case: Case, setting: Setting
) -> dict[str, Array | None]:
    """By their words. What was not handed back is None: statistics may all be left out."""
    result = _read_all(result, "the result")
    names, (form, intermediates) = operation.results_of(case), operation.result_form(case)
    parts = [operation.collected(result, case)]
    has_statistics = any(operation.results[name].role == "statistic" for name in names)
    if form and (isinstance(result, list) or not has_statistics):
        if form[-1] is None and isinstance(result, list):  # the last None may be left out too
            form, result = form[:-1], [part for part in result if part is not None]
        parts = flattened(result, form, intermediates)

    def checked(name: str, part: Any) -> Any:
        spec = operation.results[name]
        if part is None and (spec.optional or spec.role == "intermediate"):
            return None
        shape = operation.geometry(case, setting.convention).result_view(name).shape
        return like(part, shape, operation.result_dtypes(name, case, setting), spec.words)

    found = {name: checked(name, part) for name, part in zip(names, parts, strict=False)}
    return {operation.results[name].words: found.get(name) for name in names}


def _read_all(tree: Any, name: str) -> Any:
    """Sequences become lists, and what is no array stays as it is."""
    if isinstance(tree, list | tuple):
        return [_read_all(part, name) for part in tree]
    if isinstance(tree, dict):
        return {key: _read_all(part, name) for key, part in tree.items()}
    return _read(tree, name, ("bool", *FORMATS)) if _adapter_of(tree) else tree


def _read(array: Any, name: str, dtypes: Collection[str] = FORMATS) -> Any:
    """A large array that NumPy cannot share, such as one on a GPU, is read as it is needed."""
    if not (adapter := _adapter_of(array)):
        raise UsageError(f"{name} is not an array: its type is {type(array).__name__}")
    dtype, device = adapter.describe(array)
    if device == "meta":
        raise UsageError(f"{name} is on the meta device, so it holds no values")
    if dtype not in dtypes:
        raise UsageError(f"{name} is {dtype}, not one of {', '.join(FORMATS)}")
    frozen = adapter.KIT.frozen(array)
    if device == "cpu":
        with suppress(Exception):  # NumPy can share the memory of most arrays
            if (shared := getattr(adapter, "share", np.asarray)(frozen)).dtype.name == dtype:
                return np.atleast_1d(shared)
    elif prod(shape := tuple(map(int, array.shape))) > SMALL:

        def read(box: Box) -> Array:
            with _READING:
                return adapter.read(frozen[box])

        return Deferred(shape, FORMATS[dtype].dtype if dtype in FORMATS else np.dtype(dtype), read)
    return np.atleast_1d(adapter.read(array))


def _adapter_of(array: Any) -> Adapter | None:
    return adapter_for(framework) if (framework := framework_of(array)) else None
