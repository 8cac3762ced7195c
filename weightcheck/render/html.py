"""The report as one HTML page that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from importlib.resources import files
from itertools import count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from weightcheck.render import plots
from weightcheck.render.packing import Pack
from weightcheck.report import digest, faults
from weightcheck.report.digest import Row, printable
from weightcheck.report.faults import libraries, library_order, unique
from weightcheck.report.gaps import Audit, gaps
from weightcheck.report.ranking import rankings
from weightcheck.report.records import Finding, Result, Summary
from weightcheck.report.verdict import Run

SEVERITIES = {"error": "errors", "warning": "warnings", "unchecked": "not checked", "pass": "clean"}
SEVERITY_OF = {"fail": "error", "warn": "warning", "pass": "pass"}


@dataclass(frozen=True)
class Cell:
    """One target in one dtype."""

    anchor: str
    summary: Summary
    results: list[Result]
    findings: list[Finding]

    @property
    def audit(self) -> Audit:
        return self.summary.target, self.summary.dtype

    @property
    def severities(self) -> list[str]:
        own = SEVERITY_OF.get(self.summary.status, "unchecked")
        return unique([own, *(finding.severity for finding in self.findings)])

    @property
    def remarks(self) -> list[str]:
        """What the status alone would leave unsaid."""
        known = bool(self.findings) and all(finding.known for finding in self.findings)
        return ["known"] * known + unique(r.executed for r in self.results if r.executed != "cpu")

    @property
    def charts(self) -> dict[str, Any]:
        return dict(self.summary.measured.get("charts", {}))

    @cached_property
    def shows_a_fault(self) -> bool:
        """In its plots, whose inputs are not those of its findings."""
        if "histogram" in self.charts:
            return self.summary.status == "fail" and plots.departs(self.charts["histogram"])
        points = (*self.charts.get("length", ()), *self.charts.get("magnitude", ()))
        return any(float(error) > budget for _, error, budget in points)


class Page:
    """What the template asks for.

    The filters choose among the cells of the matrix. All else names the cells that it is about
    in `data-of`, and is shown if one of them is.
    """

    def __init__(self, report: Run) -> None:
        self.report, self.rows, self.gaps = report, digest.ranked(report), gaps(report)
        self.dtypes, self.pack = digest.dtypes(report), Pack()
        self.findings = {f.id: f for f in faults.outliers_first(report.findings)}
        self.cells = {
            row.name: {dtype: self._cell(f"t{n}-{dtype}", row, dtype) for dtype in row.summaries}
            for n, row in enumerate(self.rows)
        }
        self.absent = unique(name for gap in self.gaps for name in gap.libraries)
        places = [(row.name, dtype) for row in self.rows for dtype in self.dtypes]
        self._keys = dict(zip([*places, *self.absent], map(str, count()), strict=False))
        present = {name for row in self.rows for name in libraries(row.name)}
        self.libraries = sorted({*present, *self.absent}, key=library_order)
        self._frameworks = {target["name"]: target.get("framework") for target in report.targets}

    def _cell(self, anchor: str, row: Row, dtype: str) -> Cell:
        findings = [self.findings[finding.id] for finding in row.findings[dtype]]
        findings.sort(key=lambda f: (f.severity, bool(f.same_fault_as)))
        return Cell(anchor, row.summaries[dtype], row.results[dtype], findings)

    def key(self, what: Audit | Finding | str) -> str:
        """Of a cell, of a severity within one, or of an absent library."""
        if isinstance(what, Finding):
            return f"{self._keys[what.target, what.dtype]}:{what.severity}"
        return self._keys.get(what, "")

    def of(self, *whats: Audit | Finding | str) -> Markup:
        return Markup('data-of="{}"').format(" ".join(unique(map(self.key, whats))))

    def audits(self, targets: Iterable[str], dtype: str | None = None) -> list[Audit]:
        return [(t, d) for t in targets for d in self.cells.get(t, ()) if dtype in (None, d)]

    def charted(self, chart: str) -> list[Cell]:
        """Those with most to show first."""
        cells = [c for row in self.cells.values() for c in row.values() if chart in c.charts]
        return sorted(cells, key=lambda c: (not c.shows_a_fault, c.summary.status != "fail"))

    def versions(self, target: str) -> str:
        """Without those that only other targets, or only our oracles, depend on."""
        own = {"numpy", self._frameworks.get(target), *libraries(target)}
        others = {"mpmath", "hypothesis", *self._frameworks.values(), *self.libraries} - own
        return ", ".join(f"{k} {v}" for k, v in self.report.environment.items() if k not in others)


def templates() -> Environment:
    return Environment(
        loader=PackageLoader("weightcheck.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )


def asset(name: str) -> Markup:
    return Markup((files("weightcheck.render") / "templates" / name).read_text("utf-8"))


def render(report: Run) -> str:
    environment = templates()
    environment.globals |= {
        "report": report,
        "page": Page(report),
        "digest": digest,
        "faults": faults,
        "plots": plots,
        "rankings": rankings,
        "zip": zip,
        "SEVERITIES": SEVERITIES,
    }
    code = asset("page.js")
    return environment.get_template("page.html").render(
        style=asset("page.css"),
        code=code,
        code_hash=b64encode(sha256(code.encode()).digest()).decode(),
    )
