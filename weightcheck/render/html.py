"""The report as one HTML page that needs no other file and no network."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from weightcheck.render import plots
from weightcheck.report import digest, faults
from weightcheck.report.digest import printable
from weightcheck.report.faults import library, library_order, unique
from weightcheck.report.records import Finding, Result, Summary
from weightcheck.report.verdict import Run

PLAIN_SCRIPTS = 200_000  # characters of script, after which a repeated passage is stored once
LONGEST_SCRIPT = 50_000  # characters; a longer one is mostly packed arrays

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

    @property
    def over_budget(self) -> bool:
        points = (*self.charts.get("length", ()), *self.charts.get("magnitude", ()))
        return any(float(error) > budget for _, error, budget in points)


class Page:
    """What the template asks for."""

    def __init__(self, report: Run) -> None:
        findings = defaultdict(list)
        for finding in sorted(report.findings, key=lambda f: (f.severity, bool(f.same_fault_as))):
            findings[finding.target, finding.dtype].append(finding)
        self.rows = digest.ranked(report)
        self.ops = {row.name: row.op for row in self.rows}
        self.cells = {
            row.name: {
                dtype: Cell(f"t{n}-{dtype}", s, row.results[dtype], findings[row.name, dtype])
                for dtype, s in row.summaries.items()
            }
            for n, row in enumerate(self.rows)
        }
        self.libraries = sorted({library(row.name) for row in self.rows}, key=library_order)
        self.findings = {finding.id: finding for finding in report.findings}
        self._passages: dict[str, int] = {}
        self._written = 0

    def charted(self, chart: str) -> list[Cell]:
        """Those with most to show first."""
        cells = [c for row in self.cells.values() for c in row.values() if chart in c.charts]
        return sorted(cells, key=lambda cell: (not cell.over_budget, cell.summary.status != "fail"))

    def tags(self, targets: Iterable[str], severities: Iterable[str] = ()) -> Markup:
        """What the filters look at. Several values are set apart by tabs."""
        names = [name for name in targets if name in self.cells]
        cells = (cell for name in names for cell in self.cells[name].values())
        values = {
            "library": map(library, names),
            "op": (self.ops[name] for name in names),
            "severity": severities or (word for cell in cells for word in cell.severities),
        }
        return Markup(" ").join(
            Markup('data-{}="{}"').format(key, "\t".join(map(printable, unique(words))))
            for key, words in values.items()
        )

    def script(self, source: str) -> Markup:
        """Scripts share most of their text, so a large report points back to what it has shown."""
        parts = []
        for passage in re.split(r"(?<=\n\n)(?=\S)", printable(source, keep="\n\t")):
            if passage not in self._passages:
                number = self._passages[passage] = len(self._passages)
                parts.append(Markup("<span id=p{}>{}</span>").format(number, passage))
            elif self._written > PLAIN_SCRIPTS:
                parts.append(Markup("<span data-p={}></span>").format(self._passages[passage]))
            else:
                parts.append(escape(passage))
        self._written += len(source)
        return Markup().join(parts)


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
        "dtypes": digest.dtypes(report),
        "digest": digest,
        "faults": faults,
        "plots": plots,
        "zip": zip,
        "SEVERITIES": SEVERITIES,
        "LONGEST_SCRIPT": LONGEST_SCRIPT,
    }
    code = asset("page.js")
    return environment.get_template("page.html").render(
        style=asset("page.css"),
        code=code,
        code_hash=b64encode(sha256(code.encode()).digest()).decode(),
    )
