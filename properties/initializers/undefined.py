"""What becomes of a parameter that is NaN."""

from collections.abc import Callable, Iterable, Iterator
from math import nan

import numpy as np

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import survives
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, NotJudged, Violation
from weightcheck.properties.trial import Trial


def nan_kept(usual: Callable[[Setting], Case], names: Iterable[str]) -> Property:
    """Makes each of these parameters NaN in turn, or the last entry of one that is a list."""

    def cases(setting: Setting) -> Iterator[Case]:
        case = usual(setting)
        for name in names:
            value = case.parameters[name]
            yield case.with_parameters(
                **{name: [*value[:-1], nan] if isinstance(value, list) else nan}
            )

    meaning = "a NaN parameter raises or reaches the result"
    return Property(
        "nan_kept", meaning, _keeps_nan, "warning", cases=cases, needs=("runs",), shrinks=False
    )


def _keeps_nan(trial: Trial) -> Judged:
    call = trial.call()
    names = (name for name, value in call.parameters if _has_nan(value))
    what = f"a NaN in {' and '.join(names)}"
    if reply := survives(trial, what):
        if (values := reply.results[0].values) is None:
            raise NotJudged
        if not np.isnan(values).any():
            assertion = f"assert np.isnan({'float(result)' if call.plain else 'x'}).any()"
            message = f"{what} is lost: the result has none, and there is no error"
            raise Violation("swallowed", message, call, assertion, may_raise=True)
    return Judged()


def _has_nan(value: object) -> bool:
    return isinstance(value, float | list) and bool(np.isnan(value).any())
