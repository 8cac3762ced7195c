"""The Hypothesis strategies of an audit, for tests of your own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from weightcheck.errors import UsageError, one_of
from weightcheck.impls.execution import bound, place
from weightcheck.oracles.expected import MUCH
from weightcheck.oracles.formats import FORMATS
from weightcheck.planning.options import Options, declare
from weightcheck.planning.plugins import adapter_here, framework_for, operation_for
from weightcheck.properties.case import Setting
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.strategies import form, of_forms
from weightcheck.properties.operation import Operation

__all__ = ["Arguments", "arguments"]


class Arguments(tuple[Any, ...]):
    """The arguments that go by position. The others are in `keywords`."""

    keywords: dict[str, Any]

    def __repr__(self) -> str:
        return super().__repr__() + f" and {self.keywords!r}" * bool(self.keywords)


def arguments(
    op: str | Operation,
    framework: str = "numpy",
    dtypes: Iterable[str] | str | None = None,
    *,
    keywords: Iterable[str] = (),
    views: bool = True,
    optional: bool = False,
    device: str = "cpu",
    convention: str = "textbook",
    set: Mapping[str, Any] | None = None,
) -> st.SearchStrategy[Arguments]:
    """Arguments of an operation from its working range, on which `assert_accurate` can judge.

    Keyword arguments keep their usual values, but for those named in `keywords`. `optional` adds
    the optional forms: None for an optional array, mixed dtypes, and a channel of one value.
    """
    operation = operation_for(op)
    if (
        not isinstance(operation, TensorOperation)
        or operation.search_space(Setting.plain()) is None
    ):
        raise UsageError(f"one result of {operation.name} cannot be judged; use weightcheck.audit")
    dtypes = FORMATS if dtypes is None else dtypes
    options = Options.of({"framework": framework, "device": device, "dtypes": dtypes})
    varied = frozenset([keywords] if isinstance(keywords, str) else keywords)
    for name in varied:
        one_of("keyword", name, operation.by_keyword)
    usual = [name for name in operation.by_keyword if name not in varied]
    declared, adapter = declare(convention, operation, set or {}), adapter_here(framework)
    common = Setting(framework_for(framework), FORMATS["float32"], declared, keywords=varied)

    @st.composite
    def drawn(draw: st.DrawFn) -> Arguments:
        setting = replace(common, format=FORMATS[draw(st.sampled_from(options.dtypes))])
        recipes = of_forms(lambda random: form(random, operation, setting, optional, usual))
        case = operation.build(draw(recipes), setting)
        assume(case is not None)
        assert case
        assume(
            optional or {*operation.optional_forms(case, setting)} <= {*operation.ordinary_forms}
        )
        assume(operation.answer(case, setting, "value", "capped")["value"][0].vague.mean() <= MUCH)

        call = operation.call(case, setting, "value", views and setting.framework.mutable)
        with adapter.precision(setting.format.name):
            arrays = [place(adapter, operand, device).array for operand in call.inputs]
            try:
                names = [operand.name for operand in call.inputs]
                bound(_caught, adapter, call.expression, names, call.parameters)(*arrays)
            except _Caught as caught:
                return caught.arguments
        raise AssertionError("the expression calls no function")

    return drawn()


class _Caught(Exception):
    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments


def _caught(*positional: Any, padding: int | None = None, **keywords: Any) -> None:
    """Stands in for the target, and hands back what a target would get."""
    found = Arguments(positional)
    found.keywords = keywords | ({} if padding is None else {"padding": padding})
    raise _Caught(found)
