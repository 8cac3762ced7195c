"""The report as one HTML page that needs no other file and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from weightcheck.records import Report
from weightcheck.render import digest, faults


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("weightcheck.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else digest.printable(value),
    )
    found = faults.distinct_faults(report.findings)
    page = environment.get_template("page.html")
    return page.render(report=report, digest=digest, faults=faults, found=found)
