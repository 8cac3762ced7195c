"""From the names of a target's parameters to the expression that calls it, or builds it."""

import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

from weightcheck.impls.classes import is_autograd_function, library_of
from weightcheck.impls.classes.state import ROLES, role_of
from weightcheck.impls.interface import Signature

GAP = "..."  # in place of an argument that nothing fits
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

# What else each of the operations' arguments is called.
SYNONYMS: dict[str, Sequence[str]] = {
    **ROLES,
    "scale": ROLES["weight"],
    "x": ("input", "inputs", "hidden_states", "tensor", "data"),
    "tensor": ("x", "t", "w", "weight", "param"),
    "w": ("weight",),
    "g": ("gain", "scale", "weight_g"),
    "residual": ("res", "skip"),
    "eps": ("epsilon", "variance_epsilon", "norm_eps", "layer_norm_eps", "rms_norm_eps"),
    "groups": ("num_groups", "n_groups", "ngroups"),
    "dim": ("axis",),
    "maxnorm": ("max_norm",),
    "steps": ("n_steps", "n_power_iterations", "power_iters"),
    "training": ("train", "is_training"),
    "layout": ("data_format",),
}
SIZES = (
    *("normalized_shape", "shape", "hidden_size", "size", "dim", "dims", "d", "d_model", "width"),
    *("num_features", "features", "num_channels", "channels", "n_embd", "ndim", "n", "n_cols"),
)
# A constructor's switches, by the parameter that each gives the layer.
SWITCHES = {
    "weight": (
        *("affine", "elementwise_affine", "channelwise_affine"),
        *("scale", "use_scale", "with_scale", "use_weight"),
    ),
    "bias": ("bias", "use_bias", "center"),
}


def proposal(function: Any, signature: Signature, framework: str) -> str | None:
    """The expression that the function's names suggest.

    It is empty if the operation's own call suits them, and None if it has no names to read.
    """
    is_applied = is_autograd_function(function)
    parameters = _parameters(function.forward if is_applied else function)
    if parameters is None:
        return None
    parameters = [p for p in parameters if not (is_applied and p.name == "ctx")]
    names = [*signature.positional, *signature.keywords]
    names += [p.name for p in parameters if p.name in signature.if_named]
    matched = _by_name(parameters, names)
    if not is_applied and _suits(parameters, signature, matched):
        return ""

    x, size = signature.positional[0], _size(signature)
    derived = dict.fromkeys(SIZES, size) | dict.fromkeys(ROLES["weight"] + ROLES["bias"], "None")
    derived |= {"normalized_shape": f"{x}.shape[-1:]", "shape": f"{x}.shape[-1:]"}
    derived |= {"dim": "-1", "axis": "-1"}
    out = next((p.name for p in parameters if p.name in ("out", "output", "result")), "")
    derived = (
        {**derived, out: f"out := {framework}.empty_like({x})"} if signature.on_tensors else {}
    )
    left = (name for name in signature.positional if name not in matched.values())
    for p in parameters:
        if p.name not in matched and p.kind not in VARIADIC and p.default is p.empty:
            matched[p.name] = derived.get(p.name.lower()) or next(left, GAP)
    call = f"f{'.apply' * is_applied}({_arguments(parameters, matched, by_position=is_applied)})"
    return f"({call}, out)[1]" if "out :=" in call else call


def construction(kind: type, signature: Signature) -> str:
    """The expression that builds a layer for a case. It has a GAP where nothing fits."""
    parameters, x = _of_constructor(kind), signature.positional[0]
    names = [*signature.positional[1:], *signature.keywords]
    arrays = {role_of(name): name for name in names}
    matched = _by_name(parameters, [name for name in names if not role_of(name)])
    matched = {k: v for k, v in matched.items() if v != "layout"}  # the input is moved instead

    derived = dict.fromkeys(SIZES, _size(signature))
    if library_of(kind) in ("linen", "nnx"):
        derived |= {"dtype": f"{x}.dtype", "rngs": "nnx.Rngs(0)"}
        if "training" in names and "mean" in arrays:
            derived |= {"use_running_average": "not training"}
            derived |= {"param_dtype": f"{arrays['mean']}.dtype"}
    switches = {"pytorch_compatible": "True"}  # or MLX deals the channels out to the groups
    for role, spellings in SWITCHES.items():
        has = f"{arrays[role]} is not None" if role in arrays else "False"
        switches |= dict.fromkeys(spellings, has)
        derived[f"{role}_attr"] = f"None if {has} else False"  # Paddle's switch
    for p in parameters:
        known = switches if isinstance(p.default, bool) else derived
        if p.name not in matched and p.name in known:
            matched[p.name] = known[p.name]
    for p in parameters:
        if p.name not in matched and p.default is p.empty:
            is_size = _size(signature) not in matched.values() and "config" not in p.name
            matched[p.name] = _size(signature) if is_size else GAP
    return f"f({_arguments(parameters, matched)})"


def _size(signature: Signature) -> str:
    """Of a layer's parameters."""
    x, names = signature.positional[0], signature.positional
    return "len(mean)" if "mean" in names else f"{x}.shape[{1 if 'groups' in names else -1}]"


def _by_name(parameters: Sequence[Parameter], names: Sequence[str]) -> dict[str, str]:
    """For each parameter that has one, the argument of its name, or else of a synonym."""
    own = [p.name for p in parameters if p.kind not in VARIADIC]
    matched = {name: name for name in own if name in names}
    for name in (name for name in names if name not in matched):
        spellings = (name, *SYNONYMS.get(name, ()))
        if found := next((k for k in own if k not in matched and k.lower() in spellings), None):
            matched[found] = name
    return matched


def _suits(
    parameters: Sequence[Parameter], signature: Signature, matched: Mapping[str, str]
) -> bool:
    keywords = [*signature.keywords, *(name for name in matched if name in signature.if_named)]
    try:
        bound = inspect.Signature(parameters).bind(
            *signature.positional, **{name: name for name in keywords}
        )
    except TypeError:
        return False
    return all(bound.arguments.get(own) == name for own, name in matched.items())


def _arguments(
    parameters: Sequence[Parameter], values: Mapping[str, str], by_position: bool = False
) -> str:
    """Those with a default go by keyword, where they may."""
    last = max((k for k, p in enumerate(parameters) if p.name in values), default=-1)
    words = []
    for p in parameters[: last + 1]:
        is_required = p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty
        if by_position or is_required or p.kind is p.POSITIONAL_ONLY:
            words.append(values.get(p.name, repr(p.default)))
        elif p.name in values:
            words.append(f"{p.name}={values[p.name]}")
    return ", ".join(words)


def _of_constructor(kind: type) -> list[Parameter]:
    """Its own parameters, and through **kwargs the optional ones of its base classes."""
    found: dict[str, Parameter] = {}
    constructors = (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base))
    for depth, constructor in enumerate(constructors):
        parameters = (_parameters(constructor) or [])[1:]
        for p in parameters:
            if p.kind not in VARIADIC and not (depth and p.default is p.empty):
                found.setdefault(p.name, p.replace(kind=p.KEYWORD_ONLY) if depth else p)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return [*found.values()]


def _parameters(function: Any) -> list[Parameter] | None:
    """Compiled code has no signature, but may have a schema in torch or one in its docstring."""
    if library_of(type(function)) in ("torch", "paddle"):
        function = function.forward
    owner = getattr(function, "__module__", None) or ""
    if owner.partition(".")[0] == "torch" and not inspect.isfunction(function):
        with suppress(AttributeError):
            aten = sys.modules["torch"].ops.aten
            operator = getattr(aten, function.__name__) if inspect.isbuiltin(function) else function
            schema = getattr(operator, "default", operator)._schema
            return [
                _parameter(x.name, x.has_default_value(), x.kwarg_only) for x in schema.arguments
            ]
    with suppress(TypeError, ValueError):
        return [*inspect.signature(function).parameters.values()]
    if listed := re.match(r"\s*[\w.]+\((.*?)\)\s*(->|$)", function.__doc__ or "", re.MULTILINE):
        parts = re.sub(r"\[.*?\]|\(.*?\)", "", listed[1]).split(",")
        with suppress(ValueError):
            found = [_parameter(re.split("[:=]", x)[0].strip(), "=" in x, False) for x in parts]
            return [*inspect.Signature(found).parameters.values()]
    return None


def _parameter(name: str, has_default: bool, by_keyword: bool) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if by_keyword else Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(name, kind, default=None if has_default else Parameter.empty)
