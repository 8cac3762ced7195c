"""From targets and options to the tasks of work: one target in one dtype."""

import os
import shlex
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any

from weightcheck.defaults import DEFAULT_TIMEOUT
from weightcheck.errors import UsageError, hint
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.frameworks import MLX, framework_names
from weightcheck.impls.interface import FRAMEWORKS, Target
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FORMATS
from weightcheck.planning import claims
from weightcheck.planning.calls import with_call
from weightcheck.planning.options import Options, declare
from weightcheck.planning.plugins import framework_for, operation_for, source_of
from weightcheck.properties.case import PROFILES, Setting
from weightcheck.properties.diagnosis import changes
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.operation import Operation
from weightcheck.properties.registry import OPERATIONS
from weightcheck.report.records import Status, Summary


@dataclass(frozen=True)
class Task:
    target: Target
    setting: Setting
    timeout: float
    operation: Operation
    given: frozenset[str] = frozenset()  # the options that were given for it
    declared: frozenset[str] = frozenset()  # the convention keys that were set for it

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process, which has the same built-in operations."""
        assert self.is_of_a_built_in_operation
        chosen = self.given, self.declared
        return _of_a_built_in_operation, (self.target, self.setting, self.timeout, *chosen)

    @property
    def is_of_a_built_in_operation(self) -> bool:
        return OPERATIONS.get(self.target.op) is self.operation

    @property
    def label(self) -> dict[str, Any]:
        return {"target": self.target.name, "op": self.target.op, "dtype": self.setting.format.name}

    @property
    def peers(self) -> tuple[Operation, str]:
        """Shared by the tasks whose answers are compared with each other."""
        return self.operation, self.setting.format.name

    def summary(self, status: Status, detail: str, **more: Any) -> Summary:
        order = self.setting.order if "order" in self.given else 0
        named = ["dtype"] * ("dtypes" in self.given) + ["gradient", "second_derivative"][:order]
        own = self.target.name not in BUILT_IN
        return Summary(**self.label, status=status, detail=detail, own=own, named=named, **more)

    def named(self, convention: str) -> Convention:
        return declare(convention, self.operation, {})

    def command(self) -> str | None:
        """The command line that audits this task alone."""
        target, setting = self.target, self.setting
        sources = self.operation.sources or {"op": source_of(self.operation) or ""}
        if target.source is None or not all(sources.values()):
            return None
        built_in = BUILT_IN.get(target.name)
        words = ["weightcheck", "audit", target.name if built_in else target.source]
        if not built_in:
            words += [word for key, source in sources.items() for word in (f"--{key}", source)]
            words += ["--framework", target.framework]
            words += ["--call", target.call] * bool(target.call)
            words += ["--in-place"] * target.in_place
        words += ["--dtype", setting.format.name]
        for option, value, default in (
            ("--convention", target.convention, built_in.convention if built_in else "textbook"),
            ("--order", setting.order, default_order(target, self.operation)),
            ("--device", setting.device, "cpu"),
            ("--profile", setting.profile.name, "standard"),
            ("--seed", setting.seed, 0),
            ("--timeout", f"{self.timeout:g}", f"{DEFAULT_TIMEOUT:g}"),
        ):
            words += [option, str(value)] * (value != default)
        keys = changes(self.named(target.convention), setting.convention)
        if "matmul" in self.declared.intersection(self.operation.keys):  # a GPU has its own default
            keys["matmul"] = setting.convention.matmul
        for key, value in keys.items():
            words += ["--set", f"{key}={value}"]
        return shlex.join(words + claims.flags(setting.domain.values, setting.shapes))

    def declaration(self) -> dict[str, Any]:
        """What a report keeps of the target, so that `replay` can find it again."""
        target, keys = self.target, asdict(self.setting.convention)
        declared: dict[str, Any] = {
            "name": target.name,
            "op": target.op,
            "framework": target.framework,
            "source": target.source,
            "absolute_source": absolute(target.source) if target.source else None,
            "in_place": target.in_place,
            "order": self.setting.order,
            "convention": target.convention,
            "keys": {key: keys[key] for key in self.operation.keys},
        }
        declared |= claims.as_data(self.setting)
        if target.call:
            declared["call"] = target.call
        for key, source in (self.operation.sources or {}).items():
            declared |= {key: source, f"absolute_{key}": absolute(source)}
        if not (self.is_of_a_built_in_operation or self.operation.sources):
            op = source_of(self.operation)
            declared |= {"op_source": op, "absolute_op_source": op and absolute(op)}
        return declared


@dataclass(frozen=True)
class Roster:
    """All the targets that are configured in one place, whichever of them a run has."""

    targets: Sequence[Target]
    scope: str = ""  # a test file's prefix in its tests' names; or none, for the configuration

    def covers(self, name: str) -> bool:
        return name.rpartition("::")[0] == self.scope


def _of_a_built_in_operation(
    target: Target, setting: Setting, timeout: float, *chosen: frozenset[str]
) -> Task:
    return Task(target, setting, timeout, OPERATIONS[target.op], *chosen)


def absolute(source: str) -> str:
    place, _, name = source.rpartition(":")
    return f"{os.path.abspath(place)}:{name}" if place.endswith(".py") else source


def default_order(target: Target, operation: Operation) -> int:
    """In-place code is mostly written for no_grad, so its derivatives are checked on request."""
    if not (isinstance(operation, TensorOperation) and target.has_gradient):
        return 0
    return int("reverse" in framework_for(target.framework).modes and not target.in_place)


def is_installed(target: Target) -> bool:
    is_known = target.framework in FRAMEWORKS or target.framework in framework_names()
    return is_known and all(map(find_spec, filter(None, (target.framework, target.library))))


def extra_for(target: Target) -> str:
    library = target.library or target.framework
    return library if library in (*FRAMEWORKS, MLX.name, "triton") else "libraries"


def of_targets(targets: Sequence[Target], options: Options) -> list[Task]:
    options = options.traced
    dtypes = dict.fromkeys(options.dtypes)
    return [task_for(target, dtype, options) for target in targets for dtype in dtypes]


def task_for(target: Target, dtype: str, options: Options) -> Task:
    setting = setting_for(target, dtype, options)
    operation = _operation_of(target, options)
    target = with_call(target, operation, setting.framework, options.call)
    return Task(target, setting, options.timeout, operation, options.given, frozenset(options.keys))


def _operation_of(target: Target, options: Options) -> Operation:
    """A user's operation may have a built-in's name, but never has its targets."""
    if target.name in BUILT_IN:
        return OPERATIONS[target.op]
    return operation_for(options.op or target.op)


def setting_for(target: Target, dtype: str, options: Options) -> Setting:
    operation = _operation_of(target, options)
    setting = Setting(
        framework_for(target.framework),
        FORMATS[dtype],
        declare(target.convention, operation, options.keys),
        default_order(target, operation) if options.order is None else options.order,
        target.in_place,
        target.twin is not None,
        options.device,
        PROFILES[options.profile],
        options.seed,
        charts=options.charts,
        shapes=tuple(options.shapes),
    )
    try:
        operation.check(setting)
    except ValueError as error:
        raise UsageError(str(error)) from None
    declared = {**claims.parse_domain(dict(target.domain)), **options.domain}
    setting = replace(setting, domain=claims.domain_for(operation, setting, declared))
    claims.check_shapes(operation, setting, at_once=min(options.workers, len(options.dtypes)))
    return setting


def own_target(name: str, source: str | None, options: Options) -> Target:
    if source is not None and not all(source.rpartition(":")):
        raise UsageError(f"{source!r} must have the form file.py:function or module:function")
    options = options.traced
    if (op := options.op_name) is None:
        raise UsageError(
            f"say what {name} computes with --op or --reference. "
            "`weightcheck list` shows the operations."
        )
    if options.framework is None:
        choices = ", ".join(framework_names())
        raise UsageError(f"say whose arrays {name} takes with --framework: {choices}")
    if options.in_place and not framework_for(options.framework).mutable:
        raise UsageError(f"{options.framework} arrays cannot be written in place")
    convention = options.convention or "textbook"
    target = Target(name, op, options.framework, source, convention, options.in_place)
    if not is_installed(target):
        raise not_installed(name, target)
    return target


def built_ins(pattern: str, options: Options, others: Collection[str] = ()) -> list[Target]:
    """Those that match the name or glob and pass the filters, installed or not.

    It is no error if it matches only some of the other names.
    """
    if options.reference is not None:
        raise UsageError(f"--reference is for a file.py:function, not {pattern}")
    matches = [target for name, target in BUILT_IN.items() if fnmatchcase(name, pattern)]
    if not matches and not any(fnmatchcase(name, pattern) for name in others):
        if pattern.endswith(".py"):
            raise UsageError(f"name a function in the file, as in {pattern}:function")
        globs = dict.fromkeys(f"{name.partition('/')[0]}/*" for name in BUILT_IN)
        advice = hint(pattern, [*BUILT_IN, *others, *globs]) or "`weightcheck list` shows them."
        raise UsageError(f"no built-in target matches {pattern!r}. {advice}")
    return [
        replace(target, convention=options.convention or target.convention)
        for target in matches
        if (options.op is None or operation_for(options.op) is OPERATIONS[target.op])
        and options.framework in (None, target.framework)
        and (target.in_place or not options.in_place)
    ]


def not_installed(name: str, target: Target) -> UsageError:
    if target.framework not in (*FRAMEWORKS, MLX.name):  # none of our extras brings it
        return UsageError(f"{name} needs {target.framework}, which is not installed")
    command = f"pip install 'weightcheck[{extra_for(target)}]'"
    return UsageError(f"{name} needs {target.library or target.framework}. Install it: {command}")
