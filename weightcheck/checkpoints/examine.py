"""Reads a checkpoint, and keeps a worker for each target while its layers are measured."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from math import prod
from pathlib import Path

import numpy as np

from weightcheck.checkpoints.accuracy import accuracies
from weightcheck.checkpoints.files import Reader
from weightcheck.checkpoints.hazards import hazards
from weightcheck.checkpoints.pairs import Pair, find_pairs
from weightcheck.checkpoints.progress import watched
from weightcheck.checkpoints.records import Layer
from weightcheck.checkpoints.slices import split
from weightcheck.checkpoints.tensors import Tensor, Unreadable, holds_nan
from weightcheck.checkpoints.wording import CheckpointReport
from weightcheck.errors import UsageError
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.impls.interface import Target
from weightcheck.oracles.conventions import Convention, named
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.slicing import Slicing
from weightcheck.planning import tasks
from weightcheck.planning.options import Options
from weightcheck.processes.worker_pool import Pool
from weightcheck.properties.case import Case
from weightcheck.properties.operation import Bench
from weightcheck.properties.ops.weight_norm import WeightNorm
from weightcheck.running.runner import environment

OP = WeightNorm.name

Benches = dict[str, dict[str, Bench]]  # by dtype, then by target


def examine(
    path: Path, names: Sequence[str], options: Options, outputs: Iterable[Path] = ()
) -> CheckpointReport:
    """Ctrl-C gives a partial report. `outputs` is where it will be written."""
    targets = _named(names, options) if names else _installed()
    layers: list[Layer] = []
    with_nan: list[str] = []
    interrupted = False

    def read(tensor: Tensor) -> Array:
        if holds_nan(array := tensor.read()):
            with_nan.append(tensor.name)
        return array

    with closing(Pool(len(targets), options.timeout)) as pool, ExitStack() as stack:
        reader = stack.enter_context(Reader())
        tensors = reader.tensors(path)
        reader.protect(outputs)
        pairs, skipped = find_pairs(tensors)
        empty = [pair for pair in pairs if not prod(pair.v.shape)]
        skipped += (f"{pair.name}: v has shape {pair.v.shape}, and so no slices" for pair in empty)
        pairs = [pair for pair in pairs if pair not in empty]
        benches: Benches = {dtype: {} for dtype in options.dtypes}
        for target in targets if pairs else ():
            try:
                session = stack.enter_context(pool.session(target, "cpu"))
            except UsageError as error:  # one broken installation should not hide the others
                skipped.append(str(error))
                continue
            for dtype, bench in benches.items():
                setting = tasks.setting_for(target, dtype, options)
                bench[target.name] = Bench(WeightNorm(), setting, session.run)
        halves = {half.name: half for pair in pairs for half in (pair.v, pair.g)}
        try:
            with watched(tensors if options.strict else halves) as [due]:
                for pair in pairs:
                    v, g = read(due[pair.v.name]), read(due[pair.g.name])
                    layers += _measure(pair, v, g, benches)
                for tensor in (due[name] for name in due if name not in halves):
                    try:
                        read(tensor)
                    except Unreadable as reason:
                        skipped.append(str(reason))
        except KeyboardInterrupt:
            interrupted = True
    return CheckpointReport(
        str(path),
        len(tensors),
        options.strict,
        environment(targets),
        layers,
        skipped,
        with_nan,
        interrupted,
    )


def _measure(pair: Pair, v: Array, g: Array, benches: Benches) -> Iterator[Layer]:
    """Once for each dim that the shapes allow."""
    for dim in pair.dims:
        slicing = Slicing.of(v.shape, dim, Convention())
        parts = split(Case({"v": v, "g": g.reshape(slicing.keepdims)}, {"dim": dim}), slicing)
        with np.errstate(all="ignore"):
            risks = [hazards(parts, FORMATS[dtype]) for dtype in benches]
            results = [r for d in benches for r in accuracies(parts, FORMATS[d], benches[d])]
        yield Layer(
            *(pair.name, pair.v.name, pair.g.name, pair.v.shape, pair.g.shape, pair.v.dtype, dim),
            pair.dims if len(pair.dims) > 1 else [],
            slicing.count,
            slicing.length,
            risks,
            results,
        )


def _named(names: Sequence[str], options: Options) -> list[Target]:
    if own := next((name for name in names if ":" in name or name.endswith(".py")), None):
        raise UsageError(f"--target takes the name of a built-in target, which {own!r} is not")
    found = {t.name: t for name in names for t in tasks.built_ins(name, options)}
    if not (targets := list(filter(_fits, found.values()))):
        raise UsageError(f"{', '.join(names)}: its norms run along dim, unlike a layer's")
    return targets


def _installed() -> list[Target]:
    """Each library's first weight norm, and our reference for a framework that has none."""
    found = [t for t in BUILT_IN.values() if t.op == OP and _fits(t) and tasks.is_installed(t)]
    chosen: dict[str, Target] = {}
    for target in found:
        if not target.name.startswith("ref-"):
            chosen.setdefault(target.library or target.framework, target)
    bare = {target.framework for target in found} - {t.framework for t in chosen.values()}
    return [*chosen.values(), *(BUILT_IN[f"ref-{name}/{OP}"] for name in sorted(bare))]


def _fits(target: Target) -> bool:
    return named(target.convention, OP).axis == "kept"
