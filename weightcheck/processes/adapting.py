"""Gives a target the operation's signature: through the expression of --call, or as a layer."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from traceback import extract_tb
from typing import Any

from weightcheck.errors import UsageError, hint
from weightcheck.impls import calling, classes, matching
from weightcheck.impls.classes.state import on_a_layer
from weightcheck.impls.interface import MISCALLED, Signature, Target

HOW_TO_BUILD = (
    'Say how to build it, with the class as f. For instance: --call "f(x.shape[-1], eps=eps)"'
)


@dataclass(frozen=True)
class Adaptation:
    """How a target is called."""

    expression: str
    source: str  # the same as a lambda
    unused: tuple[str, ...]  # the operation's arguments that the expression does not mention
    library: str = ""  # of the layer that it gives, once it has given one
    notes: tuple[tuple[str, Any], ...] = ()  # what calls have found out about that layer


def names_in(expression: str) -> set[str]:
    """Those that it reads, and does not bind itself."""
    nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - bound


def adapt(target: Target, function: Any, names: Mapping[str, Any]) -> Callable[..., Any]:
    """`names` are those of its file. Raises UsageError for what can be seen without a call."""
    signature = target.signature
    is_layer = bool(signature and signature.on_tensors and classes.is_layer_class(function))
    if not signature or not (target.call or is_layer):
        return function  # type: ignore[no-any-return]
    if is_layer:
        _check_framework(target, classes.library_of(function))
    expression = target.call or matching.construction(function, signature)
    if not target.call and matching.GAP in expression:
        raise UsageError(
            f"cannot match the constructor of {target.name}: nothing of {target.op} fits the gap "
            f"in {expression}. {HOW_TO_BUILD}"
        )
    return Adapted(target, signature, function, expression, names)


def advice(target: Target, function: Any) -> str:
    """For a target that fails, where its parameters' names suggest another call."""
    if not (signature := target.signature) or isinstance(function, Adapted):
        return ""
    usual = f"{target.op} calls f({signature.head()})"
    if (proposal := matching.proposal(function, signature, target.framework)) is None:
        return f"{usual}. If it takes other arguments, say which with --call."
    if not proposal:
        return ""
    gap = f", and fill in each {matching.GAP}" * (matching.GAP in proposal)
    return f'{usual}, which does not suit its signature. Try --call "{proposal}"{gap}.'


def _check_framework(target: Target, library: str) -> None:
    if library != "plain" and (framework := classes.LIBRARIES[library][2]) != target.framework:
        raise UsageError(f"{target.name} is a layer of {library}: use --framework {framework}")


class Adapted:
    def __init__(
        self,
        target: Target,
        signature: Signature,
        function: Any,
        expression: str,
        names: Mapping[str, Any],
    ) -> None:
        expression = ast.unparse(ast.parse(expression.strip(), mode="eval"))  # on one line
        used = names_in(expression)
        arguments = [*signature.positional, *signature.keywords]
        scope = calling.scope_of(function, names, target.framework)
        for name in sorted(used.difference(scope, arguments, signature.if_named)):
            raise UsageError(
                f"--call has the unknown name {name!r}. "
                f"{hint(name, ['f', *arguments, *signature.if_named])}".strip()
            )
        if "f" not in used:
            raise UsageError(f"--call does not use f, which stands for {target.name}")
        source = f"lambda {signature.head(used)}: ({expression})"
        unused = tuple(name for name in arguments if name not in used)
        self.adaptation = Adaptation(expression, source, unused)
        self.signature, self.builds = signature, inspect.isclass(function)
        evaluate = calling.adapted(source, function, names, target.framework)
        self.__signature__ = inspect.signature(evaluate)
        self._call = on_a_layer(evaluate, self._run, unused) if signature.on_tensors else evaluate

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._call(*arguments, **keywords)
        except Exception as error:
            if self._is_miscalled(error):
                error.add_note(MISCALLED)
            raise

    def _run(self, build: Callable[[], Any], given: Mapping[str, Any]) -> Any:
        if classes.is_layer(result := build()):
            library = classes.library_of(type(result))
            try:
                return import_module(classes.module_for(library)).run_layer(build, given)
            finally:
                notes = tuple((dict(self.adaptation.notes) | given["notes"]).items())
                self.adaptation = replace(self.adaptation, library=library, notes=notes)
        dropped = (name for name in self.adaptation.unused if name in self.signature.optional)
        if lacking := [name for name in dropped if given[name] is not None]:
            raise NotImplementedError(f"--call passes no {' and no '.join(lacking)}")
        return result

    def _is_miscalled(self, error: Exception) -> bool:
        """Whether it is the expression that failed, or its way of calling f, and not f itself."""
        frames = extract_tb(error.__traceback__)
        ours = [frame for frame in frames if frame.filename == calling.FILE]
        if not ours:  # a layer was built, and wants further inputs
            return isinstance(error, TypeError) and bool(
                re.search("missing . required", str(error))
            )
        part = self.adaptation.source.encode()[ours[-1].colno : ours[-1].end_colno].decode()
        if not re.search(r"(?<![\w.])f\b", part):
            return True
        is_building = self.builds and frames[-1].name in ("__init__", "__post_init__")
        is_unentered = frames[-1] is ours[-1] or is_building
        return is_unentered and isinstance(error, TypeError | AttributeError)
