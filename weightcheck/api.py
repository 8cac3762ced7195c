"""`weightcheck.audit`."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from os import PathLike
from types import EllipsisType
from typing import Any

from weightcheck.errors import InternalError, UsageError
from weightcheck.impls.interface import Target
from weightcheck.planning import job
from weightcheck.planning.options import Options
from weightcheck.planning.tasks import own_target
from weightcheck.processes.adapting import names_in
from weightcheck.processes.sending import is_importable, module_of, pickled
from weightcheck.properties.operation import Operation
from weightcheck.report.destinations import Destinations
from weightcheck.report.report import Report

File = str | PathLike[str] | None


def audit(
    target: Callable[..., Any] | str | EllipsisType = ...,
    op: str | Operation | None = None,
    framework: str | None = None,
    *,
    reference: Callable[..., Any] | str | None = None,
    inputs: Any = None,
    call: str | None = None,
    dtypes: Iterable[str] | str | None = None,
    device: str | None = None,
    order: int | None = None,
    convention: str | None = None,
    set: Mapping[str, Any] | None = None,
    domain: Mapping[str, Any] | None = None,
    shapes: Iterable[str | Iterable[int]] | str | None = None,
    in_place: bool | None = None,
    profile: str | None = None,
    seed: int | str | None = None,
    strict: bool | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    baseline: File = None,
    update_baseline: bool = False,
    prune: bool = False,
    json: File = None,
    html: File = None,
    markdown: File = None,
    junit: File = None,
) -> Report:
    """Audit a function, a layer class, or whatever the command line takes as a target.

    The keywords are the options of `weightcheck audit`, with its defaults. The function runs in
    another process, so it must survive pickling; lambdas and closures do. Raises UsageError for a
    wrong argument, and InternalError if weightcheck itself fails.
    """
    chosen = job.given(
        op=op,
        framework=framework,
        reference=reference,
        inputs=inputs,
        call=call,
        dtypes=dtypes,
        device=device,
        order=order,
        convention=convention,
        set=set,
        domain=domain,
        shapes=shapes,
        in_place=in_place,
        profile=profile,
        seed=seed,
        strict=strict,
        timeout=timeout,
        jobs=jobs,
        shard=shard,
        baseline=baseline,
        update_baseline=update_baseline,
        prune=prune,
        charts=bool(json or html),
    )
    if target is ... or isinstance(target, str):
        work = job.of_names([] if target is ... else [target], chosen)
    else:
        options = Options.of(chosen)
        work = job.of_function(wrap(target, options), options)
    paths = {"json": json, "html": html, "markdown": markdown, "junit": junit}
    destinations = Destinations(paths, [work.options.baseline])
    report = work.run(rescue=destinations.write)
    destinations.write(report)
    if report.interrupted:
        raise KeyboardInterrupt
    if report.internal_errors:
        raise InternalError(f"weightcheck itself failed {'; '.join(report.internal_errors)}")
    return report


def wrap(function: Callable[..., Any], options: Options) -> Target:
    if not callable(function):
        raise UsageError(f"the target must be a function or a name, not {function!r}")
    module = module_of(function)
    name = getattr(function, "__qualname__", type(function).__name__)
    importable, source = module is not None and is_importable(module), None
    # A built-in function's qualified name may lead nowhere while its plain name does.
    for path in (name, name.rpartition(".")[2]):
        with suppress(AttributeError):
            found: object = reduce(getattr, path.split("."), module)
            if module and importable and found is function:
                source = f"{module.__name__}:{path}"
    target = own_target(
        source or (f"{module.__name__}:{name}" if module else name), source, options
    )
    if options.call and not source:  # a worker cannot import the names of its file
        names = getattr(module, "__dict__", {})
        used = {k: names[k] for k in names_in(options.call).intersection(names) - {"f"}}
        target = replace(target, pickled_names=pickled(used, name, module))
    return replace(target, pickled=pickled(function, name))
