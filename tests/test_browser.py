"""The HTML report in headless Chromium."""

import pytest
from browser import CHROMIUM, Browser
from sample_reports import SHOWN, finding, report_of, survey, unruly

from weightcheck.render import html

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(chromium, tmp_path):
    def show(report, suffix="", **size):
        (path := tmp_path / "report.html").write_text(html.render(report), "utf-8")
        chromium.open(path.as_uri() + suffix, **size)
        return chromium

    yield show
    assert not chromium.seen("Runtime.exceptionThrown")
    assert not chromium.seen("Log.entryAdded")
    requests = chromium.seen("Network.requestWillBeSent")
    assert [each["request"]["url"].partition(":")[0] for each in requests] == ["file"]


def test_each_framework_has_a_fault_on_the_first_screen(show):
    crowd = [finding(f"torch/op{k}") for k in range(20)]
    page = show(report_of(*crowd, finding("jax/normal", "bfloat16")))
    on_screen = "e.getBoundingClientRect().bottom < innerHeight && e.querySelector('b').textContent"
    assert page.visible("#faults article", on_screen)[:2] == ["torch/op0", "jax/normal"]
    assert len(page.visible("#faults article")) == 8
    page.click("#faults .more")
    assert len(page.visible("#faults article")) == 21


def test_filters_apply_to_faults_verdicts_and_plots(show):
    page = show(survey())
    assert (len(page.visible(".matrix tbody")), len(page.visible("svg"))) == (4, 4)
    page.choose("library", "jax")
    assert page.visible("#faults .where b") == ["jax/normal", "jax/renorm"]
    assert len(page.visible("svg")) == 1
    page.choose("severity", "warning")
    assert page.visible("#faults .where b") == ["jax/renorm"]
    assert page.value("location.search") == "?library=jax&severity=warning"
    page = show(survey(), "?op=renorm&library=gone")
    assert page.visible(".matrix tbody th", "e.innerText") == ["jax/renorm", "ref-numpy/renorm"]


def test_a_cell_opens_into_its_findings_and_plots(show):
    page = show(survey())
    assert not page.visible(".panel")
    page.click(".matrix td > a")
    assert page.visible(".panel h3") == ["torch/weight_norm in float32"]
    assert len(page.visible(".panel svg")) == 3
    page.click(".panel summary")
    assert page.visible(".panel pre") == [survey().findings[0].script]
    page.click(".matrix td > a")
    assert not page.visible(".panel")


def test_a_script_is_whole_although_its_passages_are_stored_once(show, monkeypatch):
    monkeypatch.setattr(html, "PLAIN_SCRIPTS", 0)
    assert html.render(survey()).count("def shared") == 1
    page = show(survey(), "?library=jax")
    page.click("#faults footer a")
    assert page.visible(".panel pre") == [survey().findings[1].script]
    page = show(survey(), f"#f-{survey().findings[2].id}")
    assert page.visible(".panel pre") == [survey().findings[2].script]


@pytest.mark.parametrize("width", [360, 768, 1280])
@pytest.mark.parametrize("report", [survey, unruly])
def test_nothing_sticks_out_of_the_window(show, report, width):
    page = show(report(), width=width)
    page.click("#faults footer a")
    assert page.value("document.documentElement.scrollWidth") <= width


def test_text_from_a_target_stays_text(show):
    page = show(unruly())
    page.click("#faults footer a")
    page.choose("op", SHOWN)
    assert page.visible("#faults .where b") == [SHOWN]
    assert page.value("[document.images.length, 'ran' in window]") == [0, False]
