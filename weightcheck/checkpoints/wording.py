"""A checkpoint's report in words, the same for the terminal and for each kind of report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from weightcheck.checkpoints.records import Accuracy, Hazards, Layer, Measured
from weightcheck.render.sheets import Section, Sheet
from weightcheck.report.digest import count

LISTED = 6  # slices, up to which a line names them all

HAZARDS = {
    "zero": "zero, so that the weight is undefined without an eps",
    "not_finite": "stored with a NaN or an infinity",
    "overflow": "would overflow, if the sum of squares is held in the dtype",
    "underflow": "would underflow, if the squares are held in the dtype",
}
NAMES = "NAME_g with NAME_v, and parametrizations.NAME.original0 with original1"


class CheckpointReport(Measured):
    def sheet(self) -> Sheet:
        return _sheet(self)


def _sheet(report: Measured) -> Sheet:
    legend = ["Each figure is the largest relative L2 error of a slice."] * bool(report.layers)
    sections = [
        *map(_layer, report.layers),
        Section("Tensors that hold NaN", lines=report.with_nan),
        Section("Not checked", lines=list(_unchecked(report))),
        Section("Notes", lines=legend),
    ]
    return Sheet(report.file, report.verdict, _conclusion(report), sections)


def _layer(layer: Layer) -> Section:
    dim = "the whole tensor is one slice" if layer.dim is None else f"dim={layer.dim}"
    if layer.ambiguous:
        dim = f"dim is ambiguous ({' or '.join(map(str, layer.ambiguous))}); taking {dim}"
    form = f"v {layer.shape} and g {layer.g_shape} in {layer.stored}"
    sizes = f"{count(layer.slices, 'slice')} of {layer.length:,}"
    rows = [["rounding the weights", *(_figure(h.rounding_error) for h in layer.hazards)]]
    for target in dict.fromkeys(result.target for result in layer.results):
        rows.append([target, *(_cell(r) for r in layer.results if r.target == target)])
    return Section(
        layer.name,
        f"{form}; {dim}; {sizes}",
        headers=["", *(hazards.dtype for hazards in layer.hazards)],
        rows=rows,
        lines=[*_hazards(layer.hazards), *_troubles(layer.results)],
    )


def _figure(error: float | None) -> str:
    return "undefined" if error is None else f"{error:.1e}" if error else "0"


def _cell(result: Accuracy) -> str:
    words = [_figure(result.error)] * (result.error is not None)
    words += [result.status] * (result.status != "pass")
    return " ".join(words)


def _slices(indices: Sequence[int]) -> str:
    more = f" and {len(indices) - LISTED:,} more" * (len(indices) > LISTED)
    return f"slice{'s' * (len(indices) > 1)} {', '.join(map(str, indices[:LISTED]))}{more}"


def _hazards(each: Sequence[Hazards]) -> Iterator[str]:
    dtypes = defaultdict(list)
    for kind, words in HAZARDS.items():
        for hazards in each:
            if indices := getattr(hazards, kind):
                dtypes[f"{_slices(indices)}: {words}"].append(hazards.dtype)
    yield from (f"in {', '.join(names)}, {line}" for line, names in dtypes.items())
    if not dtypes:
        yield "no slice is zero, or would overflow or underflow"


def _troubles(results: Sequence[Accuracy]) -> Iterator[str]:
    dtypes = defaultdict(list)
    for r in results:
        lines = [f"{_slices(r.wrong)} outside the error budget"] * bool(r.wrong)
        if r.unjudged:
            undefined = sorted({*r.not_finite} & {*r.unjudged})
            gives = f"; NaN or inf in {_slices(undefined)}" * bool(undefined)
            lines.append(f"{_slices(r.unjudged)} not judged{gives}")
        for line in lines + [r.detail] * (r.status == "fail" and bool(r.detail)):
            dtypes[r.target, line].append(r.dtype)
    for (target, line), names in dtypes.items():
        yield f"{target} in {', '.join(names)}: {line}"


def _unchecked(report: Measured) -> Iterator[str]:
    yield from report.skipped
    if any("beside it" in line for line in report.skipped):
        yield "If this file is one shard of several, name their index or their folder."
    results = (r for layer in report.layers for r in layer.results if r.status != "fail")
    lines = (f"{r.target} in {r.dtype}: {r.detail.partition('. ')[0]}" for r in results if r.detail)
    yield from dict.fromkeys(lines)


def _conclusion(report: Measured) -> str:
    among = f"among the {count(report.tensors, 'tensor')} of {report.file}"
    if report.interrupted:
        return f"interrupted after {count(len(report.layers), 'layer')}"
    if not report.layers and report.with_nan:
        return f"NaN in {len(report.with_nan):,} {among}"
    if not report.layers:
        return f"no weight-normed layer to check {among}. The names looked for are {NAMES}."
    layers = len({layer.v for layer in report.layers})
    statuses = [result.status for layer in report.layers for result in layer.results]
    warnings = statuses.count("warn") + len(report.with_nan)
    faults = f"{count(statuses.count('fail'), 'error')}, {count(warnings, 'warning')}"
    return f"{faults} on {count(layers, 'weight-normed layer')} {among}"
