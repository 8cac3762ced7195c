"""The grouping of findings, the data for plots, and the Markdown, JUnit and HTML text."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sample_reports import (
    SHOWN,
    at,
    clipped_normal,
    finding,
    mapped,
    measured,
    report_of,
    sequential,
    stored,
    survey,
    unruly,
)
from support import weightcheck

from weightcheck.impls.references import init_numpy
from weightcheck.impls.references.numpy import renorm, weight_norm
from weightcheck.oracles.formats import FORMATS
from weightcheck.render import html, junit, markdown, packing
from weightcheck.report.faults import causes, distinct_faults, headline, remarks
from weightcheck.report.ranges import safe_ranges
from weightcheck.report.records import Summary


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def causes_of(*findings):
    return [(cause.targets, cause.dtypes) for cause in causes(distinct_faults(findings))]


def suites(report):
    return ElementTree.fromstring(junit.render(report).encode())


def test_one_cause_covers_dtypes_followers_and_operations():
    view = {"property": "views", "message": "on a view, nothing is written", "mismatch": None}
    first = finding("torch/renorm", "float32", "gradient")
    assert causes_of(
        first,
        finding("torch/renorm", "float16", "gradient", message="the gradient is not finite"),
        finding("torch/renorm", "float32", "gradient_with_graph", same_fault_as=first.id),
        finding("paddle/normal", **view),
        finding("paddle/uniform", input="a=0", **view),
    ) == [
        (["torch/renorm"], ["float16", "float32"]),
        (["paddle/uniform", "paddle/normal"], ["float32"]),
    ]


def test_reasons_overrule_likeness():
    coarse, other = "It draws too few bits.", "It clips."
    found = [
        finding("jax/normal", reason=coarse, cause="A guess."),
        finding("jax/xavier_normal", "float16", input="gain=1", reason=coarse),
        finding("jax/normal", "float64", reason=other, cause="A guess."),
    ]
    assert sorted(causes_of(*found)) == [
        (["jax/normal"], ["float64"]),
        (["jax/normal", "jax/xavier_normal"], ["float16", "float32"]),
    ]
    assert remarks(found[0]) == [coarse]
    assert remarks(replace(found[0], known=True)) == ["A guess.", f"Accepted: {coarse}"]


def test_one_overflow_is_one_cause_for_every_property():
    cause = "An intermediate may overflow float16."
    faults = (finding("torch/renorm", "float16", name, cause=cause) for name in ("a", "b"))
    assert len(causes_of(*faults)) == 1


@pytest.mark.parametrize(
    "other",
    [
        finding("jax/renorm"),
        finding("torch/weight_norm"),  # "outside its budget" is no sign of a common cause
        finding("torch/renorm", "float64", corner="a zero slice"),
        finding("torch/renorm", "float16", input="x=[[300]]", cause="A sum overflows."),
        finding("torch/renorm", "float64", known=True),
    ],
)
def test_different_causes_stay_apart(other):
    assert len(causes_of(finding("torch/renorm"), other)) == 2


def test_new_errors_come_first_and_libraries_take_turns():
    found = causes_of(
        finding("torch/a", known=True),
        finding("torch/b", severity="warning"),
        finding("torch/c", "float16"),
        finding("torch/d"),
        finding("jax/e", "bfloat16"),
    )
    assert [targets[0][-1] for targets, _ in found] == list("decba")


def test_the_leading_faults_are_varied_and_not_degenerate():
    overflow = {"cause": "This is the answer of code that lets a sum overflow."}
    found = causes_of(
        finding("jax/a", corner="a zero slice, maxnorm=0"),
        finding("flax/b", **overflow),
        finding("keras/c", **overflow),
        finding("timm/d"),
        finding("torch/e"),
        finding("torch/f"),
    )
    assert [targets[0][-1] for targets, _ in found] == list("ebdfca")


def test_a_note_on_the_whole_run_is_not_buried_under_those_on_targets():
    notes = [*(f"torch/a has note {k}." for k in range(3)), "Shard 2 is missing."]
    opening, rest = markdown.render(report_of(finding("torch/a"), notes=notes)).split("## ", 1)
    assert notes[-1] in opening and all(note in rest for note in notes[:-1])


@pytest.mark.parametrize(("cause", "first"), [("", "outliers"), ("The fan is wrong.", "shape")])
def test_a_far_value_leads_a_wrong_law_that_has_no_cause(cause, first):
    root = finding("jax/normal", property="shape", cause=cause)
    others = [
        finding("jax/normal", property=p, same_fault_as=root.id) for p in ("mean", "outliers")
    ]
    (fault,) = distinct_faults([root, *others])
    assert fault.lead.property == first
    assert {first, *fault.also_fails} == {"shape", "mean", "outliers"}
    page = html.render(report_of(root, *others))
    assert set(re.findall(r"follows from (\w+)", page)) == {first}


def test_a_new_finding_is_not_hidden_behind_a_known_one():
    old = finding("torch/renorm", known=True)
    new = finding("torch/renorm", property="gradient", same_fault_as=old.id)
    assert [fault.lead for fault in distinct_faults([old, new])] == [new, old]


@pytest.mark.parametrize(
    ("observed", "right", "words"),
    [
        (0.11111111, 0.0, "0.1111 where it should be 0"),
        (0.9999999666, 1.0, "0.99999997 where it should be 1"),
        ("nan", 0.6, "NaN where it should be 0.6"),
    ],
)
def test_a_headline_has_the_digits_that_tell_wrong_from_right(observed, right, words):
    fault = finding("torch/renorm", mismatch={"observed": observed, "right": right})
    assert headline(fault) == f"the result is {words}"


@pytest.mark.parametrize("renderer", [html, markdown, junit])
def test_an_earlier_report_and_an_empty_one_render(renderer):
    assert "0.5714 where it should be 0.7163" in renderer.render(stored())
    assert "nothing to check" in renderer.render(report_of())


@pytest.mark.parametrize("renderer", [html, markdown])
def test_known_faults_are_shown_apart_from_new_ones(renderer):
    known = finding("torch/a", known=True, reason="reported upstream")
    text = renderer.render(report_of(known))
    assert "1 error and 0 warnings, all of which the baseline accepts" in text
    assert "Accepted: reported upstream" in text
    both = renderer.render(report_of(known, finding("torch/b", severity="warning")))
    assert "0 errors and 1 warning that are new" in both


def test_text_stays_text_in_html():
    page, plain = Parsed(html.render(unruly()).encode().decode()), Parsed(html.render(stored()))
    assert "img" not in page.tags
    assert page.tags.count("script") == plain.tags.count("script") == 1
    assert page.text.count(SHOWN) > 20


def test_text_stays_text_in_markdown():
    text = markdown.render(unruly()).encode().decode()
    page = Parsed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))
    assert not {"img", "script", "a", "em"} & set(page.tags)
    assert (page.tags.count("h1"), page.tags.count("pre"), page.tags.count("strong")) == (1, 1, 1)
    assert page.text.count(SHOWN) == text.count("onerror") > 20


def test_text_stays_text_in_junit():
    failure = suites(unruly()).find(".//failure")
    assert failure.get("message") == SHOWN
    assert f"cause      {SHOWN}" in failure.text


@pytest.mark.parametrize(("strict", "failures"), [(False, 1), (True, 2)])
def test_junit_fails_what_fails_the_run(strict, failures):
    report = report_of(
        finding("torch/a"),
        finding("torch/b", severity="warning"),
        finding("torch/c", known=True, reason="reported upstream"),
        clean=["torch/d"],
        strict=strict,
    )
    report.summaries.append(Summary("torch/e", "e", "float32", "inconclusive", "no such device"))
    root = suites(report)
    assert [int(root.get(key)) for key in ("tests", "failures", "errors")] == [5, failures, 0]
    assert [skipped.get("message") for skipped in root.iter("skipped")] == [
        "known: reported upstream",
        "inconclusive: no such device",
    ]


def test_junit_is_not_green_when_the_run_is_inconclusive():
    assert suites(report_of(clean=["torch/a"])).get("errors") == "0"
    assert suites(report_of(clean=["torch/a"], interrupted=True)).get("errors") == "1"


@pytest.mark.parametrize("renderer", [html, markdown])
def test_an_interpreted_pass_says_so(renderer):
    report = report_of(clean=["ref-triton/renorm"])
    assert "interpreted" not in renderer.render(report)
    report.results = [replace(result, executed="interpreted") for result in report.results]
    assert "interpreted" in renderer.render(report)


def test_plots_are_measured_only_on_request():
    assert "charts" not in measured(sequential, "weight_norm", charts=False)
    assert not measured(clipped_normal, "normal", charts=False)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("function", [weight_norm, renorm])
def test_correct_code_is_plotted_under_its_budget(function, dtype):
    charts = measured(function, function.__name__, dtype)["charts"]
    assert len(charts["length"]) == 5 and len(charts["magnitude"]) > 20
    assert all(error <= budget for _, error, budget in charts["length"] + charts["magnitude"])
    assert sum(charts["ulps"]["counts"][:4]) == 2**12


def test_plots_show_a_running_sum_and_an_overflow():
    charts = survey().summaries[0].measured["charts"]
    assert charts["length"][0][1] < 4 and charts["length"][-1][1] > 1000
    wrong = [size for size, error, budget in charts["magnitude"] if error > budget]
    assert 1e19 < min(size for size in wrong if size > 1) < 1e22


def test_a_target_that_raises_has_no_plots():
    def raises(*arguments, **keywords):
        raise RuntimeError

    assert not measured(raises, "weight_norm")["charts"]
    assert not measured(raises, "normal")


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("op", ["uniform", "normal", "kaiming_uniform"])
def test_the_exact_law_is_plotted_as_it_is_rounded(op, dtype):
    data = measured(getattr(init_numpy, op), op, dtype)["charts"]["histogram"]
    counts, expected = np.array(data["counts"]), np.array(data["expected"])
    assert counts.sum() > 10**5
    assert np.abs(np.sqrt(counts) - np.sqrt(expected)).max() < 2.5  # 5σ


def test_a_histogram_shows_missing_tails():
    data = survey().summaries[1].measured["charts"]["histogram"]
    assert sum(data["counts"][:10]) == 0 and sum(data["expected"][:10]) > 500


def test_a_histogram_is_marked_only_for_what_it_shows():
    assert "off the law" in html.render(survey())
    report = report_of(finding("jax/normal", input="mean=0  std=1e-06"))
    report.summaries[0].measured.update(measured(init_numpy.normal, "normal"))
    gallery = html.render(report).partition("<section id=histograms>")[2].partition("</section>")[0]
    assert "fail" not in gallery and "mean=0  std=1e-06" in gallery


def test_the_ranking_sees_a_running_sum():
    right = dict(measured(weight_norm, "weight_norm")["charts"]["rms"])
    drifting = dict(survey().summaries[0].measured["charts"]["rms"])
    assert len(right) == 5 and max(right.values()) < 1 and drifting[2] < 2 < 100 < drifting[2**17]


WHOLE = "1e-30 to 1e+30"


@pytest.mark.parametrize(
    ("name", "severity", "fields", "value", "gradient"),
    [
        ("gradient", "error", at(0.003, "the gradient for v"), WHOLE, "none: wrong at 0.003"),
        ("accuracy", "error", at(3), "none: wrong at 3", WHOLE),
        ("accuracy", "error", {}, "none", WHOLE),
        ("accuracy", "error", at(1e31), WHOLE, WHOLE),
        ("large_values", "warning", at(1024), "1e-30 to 5.1e+02", WHOLE),
        ("extreme_gradients", "warning", at(0.25, "the gradient for v"), WHOLE, "0.5 to 1e+30"),
        ("second_derivative", "error", at(3, "the second derivative for v"), WHOLE, WHOLE),
        ("summation", "warning", at(3), WHOLE, WHOLE),
    ],
)
def test_a_safe_range_holds_no_finding(name, severity, fields, value, gradient):
    summary = Summary("torch/renorm", "renorm", "float32", "fail", measured=mapped(1e-30, 1e30))
    fault = finding("torch/renorm", property=name, severity=severity, **fields)
    assert list(map(str, safe_ranges(summary, [fault]).values())) == [value, gradient]


def test_scripts_cannot_make_the_page_large(monkeypatch):
    monkeypatch.setattr(packing, "IN_ALL", 100_000)
    rng, shared = np.random.default_rng(0), "def shared():\n    pass\n\n" * 3000
    scripts = [shared + rng.bytes(9000).hex() for _ in range(40)]
    text = html.render(report_of(*(finding(f"a/{k}", script=x) for k, x in enumerate(scripts))))
    assert len(text) < 500_000 and 0 < text.count("too long for this page") < 32


def test_the_command_line_writes_each_format(tmp_path):
    options = ("--html", "r.html", "--markdown", "r.md", "--junit", "r.xml", "--profile", "quick")
    run = weightcheck("audit", "ref-numpy/renorm", "--dtype", "float32", *options, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert Parsed((tmp_path / "r.html").read_text()).tags.count("svg") == 3
    assert "| `ref-numpy/renorm` | renorm | pass |" in (tmp_path / "r.md").read_text()
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "0"
