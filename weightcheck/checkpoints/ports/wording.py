"""A comparison in words, the same for the terminal and for each kind of report."""

from collections.abc import Iterator, Sequence

from weightcheck.checkpoints.ports.records import Comparison, Difference, Match, Side, Step
from weightcheck.render.sheets import Section, Sheet, as_text
from weightcheck.report.digest import count

ON_SCREEN = 12  # weights of a section; the files have all
ALONE = ("in the", "tensor", "shape", "dtype")
TOGETHER = ("port", "original", "paired by", "how")
TO_PAIR = "Pair them with --pair 'PORT=ORIGINAL', or set them aside with --ignore PATTERN."
TO_SETTLE = "If that is so, give --accept PATTERN. --framework says whose layout a file has."
STEPS: dict[Step, str] = {
    "layout": "in another layout",
    "weight norm": "with a weight norm",
    "batch norm": "with a batch norm folded on one side",
    "regrouping": "cut from a fused tensor, or summed",
    "dtype": "in another dtype",
    "precision": "rounded to a narrower dtype than the port stores",
}
OUTCOMES = {
    "agrees": "weights that agree within rounding",
    "differs": "different",
    "unpaired": "without a partner",
    "broken": "with NaN",
    "ambiguous": "ambiguous",
    "unread": "not compared",
    "set aside": "set aside",
}


class ComparisonReport(Comparison):
    def sheet(self) -> Sheet:
        return _sheet(self)

    def __repr__(self) -> str:
        """So that `assert report.ok, report` shows the differences."""
        return as_text(self)


def _sheet(report: Comparison) -> Sheet:
    def having(status: str) -> list[Match]:
        return [match for match in report.weights if match.status == status]

    def entries(status: str, title: str, advice: str = "") -> Section:
        each = list(map(_entry, having(status)))
        return Section(title, entries=each, advice=advice, on_screen=ON_SCREEN)

    agreeing, unpaired, set_aside = map(having, ("agrees", "unpaired", "set aside"))
    rows = [[_name(m.port), _name(m.original), m.paired_by, _how(m)] for m in agreeing]
    sections = [
        entries("differs", "Differences"),
        Section(
            "No partner", headers=ALONE, rows=_alone(unpaired), advice=TO_PAIR, on_screen=ON_SCREEN
        ),
        entries("broken", "Broken on both sides"),
        entries("ambiguous", "Ambiguous", TO_SETTLE),
        entries("unread", "Not compared"),
        Section("Warnings", lines=report.warnings, on_screen=ON_SCREEN),
        Section("Seen through", lines=list(_summary(agreeing))),
        Section("Set aside", lines=list(_set_aside(set_aside)), on_screen=ON_SCREEN),
        Section("Notes", lines=report.notes),
        Section("Weights that agree", headers=TOGETHER, rows=rows, on_screen=0),
        Section("Tensors set aside", headers=ALONE, rows=_alone(set_aside), on_screen=0),
    ]
    subject = f"{report.port} against {report.original}"
    return Sheet(subject, report.verdict, _conclusion(report), sections)


def _entry(match: Match) -> tuple[str, list[str]]:
    port, original = _name(match.port), _name(match.original)
    lines = [match.detail, match.cause and f"cause: {match.cause}"]
    lines += _where(match.difference) if match.difference else ()
    if match.paired_by == "content" and match.status == "differs" and match.difference:
        lines.append("paired as the nearest of its size; --pair names another")
    title = " against ".join(dict.fromkeys(filter(None, (port, original))))
    return title, list(filter(None, lines))


def _where(d: Difference) -> Iterator[str]:
    if d.dim is None:
        yield f"relative error {d.error:.2g}"
    else:
        yield (
            f"{d.wrong:,} of {count(d.slices, 'slice')} along dim {d.dim} of the {d.side} out of "
            f"bounds; the worst is slice {d.worst_slice}, with relative error {d.error:.2g}"
        )
    yield f"its farthest value is {d.port:.9g} in the port and {d.original:.9g} in the original"


def _alone(matches: Sequence[Match]) -> list[list[str]]:
    return [
        [where, side.name, str(side.shape), side.dtype]
        for match in matches
        for where, side in (("port", match.port), ("original", match.original))
        if side
    ]


def _summary(matches: Sequence[Match]) -> Iterator[str]:
    for step, words in STEPS.items():
        if n := sum(step in match.steps for match in matches):
            yield f"{count(n, 'weight')} {words}"
    if n := sum(match.paired_by == "content" for match in matches):
        yield f"{count(n, 'weight')} under another name, paired by content; --html lists the pairs"
    if noted := [match for match in matches if match.detail]:
        more = f"; likewise {len(noted) - 1:,} more" * (len(noted) > 1)
        yield f"{_name(noted[0].port)}: {noted[0].detail}{more}"


def _set_aside(matches: Sequence[Match]) -> Iterator[str]:
    for reason in dict.fromkeys(match.detail for match in matches):
        names = [_name(m.port or m.original) for m in matches if m.detail == reason]
        yield f"{names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {reason}"


def _how(match: Match) -> str:
    return "; ".join(filter(None, [*match.steps.values(), match.detail]))


def _name(side: Side | None) -> str:
    return side.name if side else ""


def _conclusion(report: Comparison) -> str:
    counts = report.counts
    if report.interrupted:
        return f"interrupted after {count(counts.total(), 'weight')}"
    if counts.total() == counts["set aside"]:
        return "no tensor was compared"
    parts = [f"{words}: {counts[status]:,}" for status, words in OUTCOMES.items() if counts[status]]
    parts += [f"warnings: {len(report.warnings):,}"] * bool(report.warnings)
    return "; ".join(parts)
