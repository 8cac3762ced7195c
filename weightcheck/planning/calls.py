"""What a worker must know of an operation to call a target that has another signature."""

import ast
import re
from dataclasses import replace

from weightcheck.errors import UsageError
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Framework, Signature, Target
from weightcheck.properties.initializers.operation import Initializer
from weightcheck.properties.operation import Operation
from weightcheck.properties.spec.formula import Formula


def check_expression(call: object) -> None:
    """It is compiled here, but runs only in a worker."""
    if not isinstance(call, str) or not call.strip():
        raise UsageError(f'--call takes an expression such as "f(x, eps=eps)", not {call!r}')
    try:
        compile(ast.parse(call.strip(), mode="eval"), "--call", "eval")
    except SyntaxError as error:
        raise UsageError(f"--call is not a Python expression: {error.msg}, in {call!r}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"--call is not a Python expression: {error}") from None


def with_call(
    target: Target, operation: Operation, framework: Framework, call: str | None
) -> Target:
    if target.name in BUILT_IN:
        if call:
            raise UsageError(f"--call is for your own code, and {target.name} is a built-in target")
        return target
    signature = signature_of(operation, framework)
    if call and not signature:
        raise UsageError(f"--call does not apply to {operation.name}: {operation.signature}")
    return replace(target, call=call or "", signature=signature)


def signature_of(operation: Operation, framework: Framework) -> Signature | None:
    """None where the target is more than one function, as the class of `resnet_layer` is."""
    text = operation.signature
    if isinstance(operation, Initializer):
        source = "rng" if framework.name == "numpy" else "key"
        if "…" not in text:  # a function on layers
            return Signature((source,) * (not framework.fills) + (text[2:-1],))
        blank = ("tensor",) if framework.fills else (source, "shape", "dtype")
        return Signature(blank, operation.keywords)
    if "…" in text or not (listed := re.fullmatch(r"f\(([^()]*)\)", text)):
        return None
    if not isinstance(operation, Formula):
        positional, _, keywords = listed[1].partition("*")
        names, defaults = re.findall(r"\w+", positional), re.findall(r"(\w+)=([^,]+)", keywords)
        return Signature(tuple(names), (), tuple(dict(defaults)), tuple(defaults))
    if_named = tuple(name for name in operation.by_keyword if operation.options[name].if_named)
    return Signature(
        tuple(operation.positional),
        tuple(name for name in operation.by_keyword if name not in if_named),
        if_named,
        optional=tuple(name for name, tensor in operation.tensors.items() if tensor.optional),
        on_tensors=operation.takes_layers,
    )
