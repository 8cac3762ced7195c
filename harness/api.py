"""`weightcheck.audit`."""

import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from types import ModuleType
from typing import Any

import cloudpickle

from weightcheck.errors import UsageError
from weightcheck.impls.interface import Target
from weightcheck.options import DEFAULT_TIMEOUT, Options, parse_seed
from weightcheck.oracles.formats import FORMATS
from weightcheck.plan import own_target, select, units
from weightcheck.records import Report
from weightcheck.runner import Runner


def audit(
    target: Callable[..., Any] | str,
    op: str | None = None,
    framework: str | None = None,
    *,
    dtypes: Iterable[str] | str | None = None,
    device: str = "cpu",
    order: int | None = None,
    convention: str | None = None,
    set: Mapping[str, Any] | None = None,
    in_place: bool = False,
    profile: str = "standard",
    seed: int | str = 0,
    strict: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
) -> Report:
    """Audit a function, or whatever the command line takes as a target.

    The keywords are the options of `weightcheck audit`. The function runs in another process, so
    it must survive pickling; lambdas and closures do. Raises UsageError for a wrong argument.
    """
    if not isinstance(set, Mapping | None):
        raise UsageError(f"set must be a dict, such as {{'eps': 1e-6}}, not {set!r}")
    one_dtype = isinstance(dtypes, str) or not isinstance(dtypes, Iterable)
    options = Options(
        op=op,
        framework=framework,
        dtypes=list(FORMATS if dtypes is None else [dtypes] if one_dtype else dtypes),  # type: ignore[list-item]
        device=device,
        order=order,
        convention=convention,
        keys=set or {},
        in_place=in_place,
        profile=profile,
        seed=parse_seed(seed),
        strict=strict,
        timeout=timeout,
        jobs=jobs,
    )
    targets = select([target], options) if isinstance(target, str) else [_wrap(target, options)]
    report = Runner(options).audit(units(targets, options))
    if report.interrupted:
        raise KeyboardInterrupt
    return report


def _wrap(function: Callable[..., Any], options: Options) -> Target:
    if not callable(function):
        raise UsageError(f"the target must be a function or a name, not {function!r}")
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    name = getattr(function, "__qualname__", type(function).__name__)
    importable, source = module is not None and _is_importable(module), None
    # A built-in function's qualified name may lead nowhere while its plain name does.
    for path in (name, name.rpartition(".")[2]):
        with suppress(AttributeError):
            found: object = reduce(getattr, path.split("."), module)
            if module and importable and found is function:
                source = f"{module.__name__}:{path}"
    target = own_target(
        source or (f"{module.__name__}:{name}" if module else name), source, options
    )
    by_value = module is not None and not importable
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return replace(target, pickled=cloudpickle.dumps(function))
    except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
        raise UsageError(f"cannot send {name} to a worker process: {error}") from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)


def _is_importable(module: ModuleType) -> bool:
    """Whether a worker would find this very module by its name."""
    top = sys.modules.get(module.__name__.partition(".")[0])
    spec = getattr(top, "__spec__", None)
    if spec is None or module.__name__ == "__main__":
        return False
    found = (finder.find_spec(spec.name, None) for finder in sys.meta_path)
    return any(other and other.origin == spec.origin for other in found)
