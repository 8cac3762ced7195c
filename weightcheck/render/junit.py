"""The report as JUnit XML: a suite for each target, and a test for each property and dtype."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from weightcheck.report import digest
from weightcheck.report.digest import Row, printable
from weightcheck.report.faults import distinct_faults, evidence, headline
from weightcheck.report.records import Finding
from weightcheck.report.verdict import Run

COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Run) -> str:
    root = Element("testsuites", name="weightcheck")
    findings: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in report.findings:
        findings[finding.target, finding.op].append(finding)
    failing = {finding.id for finding in report.failing}
    for row in digest.rows(report):
        suite = _child(root, "testsuite", name=row.name)
        suite.extend(_tests(row, findings[row.name, row.op], failing))
    _add_run(root, report)
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _tests(row: Row, findings: Sequence[Finding], failing: set[str]) -> Iterator[Element]:
    for dtype, summary in row.summaries.items():
        own = [finding for finding in findings if finding.dtype == dtype]
        outcomes = {r.property: (r.status, r.detail) for r in row.results[dtype]}
        outcomes = outcomes or {"audit": (summary.status, summary.detail)}
        for name in dict.fromkeys([*outcomes, *(finding.property for finding in own)]):
            test = Element(
                "testcase", classname=printable(row.name), name=printable(f"{name}[{dtype}]")
            )
            if found := [finding for finding in own if finding.property == name]:
                _add_findings(test, found, failing)
            elif (status := outcomes[name][0]) != "pass":
                tag = "failure" if status == "fail" else "skipped"
                _child(test, tag, message=f"{status}: {outcomes[name][1]}")
            yield test


def _add_findings(test: Element, findings: Sequence[Finding], failing: set[str]) -> None:
    """As under pytest, an accepted finding is an expected failure, which JUnit calls skipped."""
    text = "\n\n".join(map(_text, findings))
    if first := next((finding for finding in findings if finding.id in failing), None):
        _child(test, "failure", text, message=headline(first), type=first.severity)
        return
    if known := next((finding for finding in findings if finding.known), None):
        _child(test, "skipped", message=f"known: {known.reason or headline(known)}")
    _child(test, "system-out", text)


def _text(finding: Finding) -> str:
    lines = [(finding.severity, finding.message), *evidence(finding), ("cause", finding.cause)]
    lines += [("accepted", finding.reason), ("reproduce", finding.command or "")]
    return "\n".join(f"{label:11}{printable(text)}" for label, text in lines if text)


def _add_run(root: Element, report: Run) -> None:
    """The verdict is a test too, so that a run which checked nothing does not look green."""
    explained = report.verdict == "fail" and root.find(".//failure") is not None
    suite = _child(root, "testsuite", name="weightcheck")
    properties = _child(suite, "properties")
    for name, value in digest.about(report):
        _child(properties, "property", name=name, value=value)
    if not report.ok and not explained:
        test = _child(suite, "testcase", classname="weightcheck", name="verdict")
        words = digest.conclusion(report, distinct_faults(report.findings))
        tag = "failure" if report.verdict == "fail" else "error"
        _child(test, tag, "\n".join(report.notes), message=f"{report.verdict}: {words}")


def _child(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """XML cannot hold most control characters, even escaped."""
    child = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    child.text = printable(text, keep="\n") or None
    return child
