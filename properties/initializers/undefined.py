"""What becomes of a parameter that is NaN."""

from collections.abc import Callable, Iterable

from weightcheck.impls.interface import Reply
from weightcheck.oracles.formats import Array
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks import basic
from weightcheck.properties.operation import Property
from weightcheck.properties.trial import Trial


def nan_kept(usual: Callable[[Setting], Case], names: Iterable[str]) -> Property:
    """Makes each of these parameters NaN in turn."""
    return basic.nan_kept(lambda s: (basic.with_nan(usual(s), name) for name in names), _result)


def _result(trial: Trial, reply: Reply, _: str) -> tuple[Array | None, str]:
    return reply.results[0].values, "float(result)" if trial.call().plain else "x"
