"""The HTML report in headless Chromium."""

from dataclasses import replace

import pytest
from browser import CHROMIUM, Browser
from sample_reports import SHOWN, finding, libraries, report_of, survey, unruly

from weightcheck.render import html, packing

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
    assert len(page.visible("#faults article")) == 10
    page.press_enter("#faults .more")
    assert page.visible("#faults article", "e === document.activeElement").index(True) == 10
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


def test_what_is_packed_comes_out_whole(show, monkeypatch):
    monkeypatch.setattr(packing, "PLAIN", 0)
    assert not any(word in html.render(survey()) for word in ("def shared", "<svg"))
    for each, plots in zip(survey().findings, (3, 1, 0), strict=True):
        page = show(survey(), f"#f-{each.id}")
        page.value("pack.then(() => new Promise(setTimeout))")
        assert page.visible(".panel pre") == [each.script]
        assert (len(page.visible(".panel svg")), len(page.visible("svg"))) == (plots, plots + 4)


def test_the_headline_counts_and_conventions_describe_what_is_shown(show):
    page = show(libraries())
    (whole,) = page.visible("#headline")
    assert "found 5 errors and 2 warnings. They come down to 6 causes." in whole
    assert sorted(page.visible("#faults summary")) == [
        *["1 error"] * 3,
        *["1 warning"] * 2,
        "2 errors",
    ]
    page.choose("library", "jax")
    assert page.visible("#conventions .name") == ["jax/renorm", "jax/normal"]
    page.choose("severity", "error")
    assert page.visible("#headline") == [
        "Showing jax, errors: 18 checks of 1 target found 1 error."
    ]
    assert page.visible("#faults summary") == ["1 error"]
    assert page.visible("#conventions .name") == page.visible(".matrix .name") == ["jax/normal"]
    assert page.visible("#unchecked .extent") == ["1 audit"] * 3
    page.click(".matrix td > a")
    assert page.visible(".panel .pill") == ["error"]
    page.click("#filtered button")
    assert page.visible("#headline") == [whole]


@pytest.mark.parametrize(
    ("query", "targets"),
    [
        ("library=torch", ["torch/weight_norm", "torch/renorm", "compiled/torch.renorm"]),
        ("severity=pass", ["fine/weight_norm", "rough/weight_norm", "ref-numpy/renorm"]),
        ("severity=pass&dtype=float32", ["jax/renorm", "ref-numpy/renorm"]),
        ("severity=warning&dtype=float16", ["jax/renorm"]),
        ("library=flax", ["flax/*"]),
    ],
)
def test_a_filter_means_what_it_says(show, query, targets):
    assert show(libraries(), f"?{query}").visible(".matrix th .name") == targets


@pytest.mark.parametrize("query", ["op=renorm", "dtype=float16"])
def test_a_card_leads_with_a_finding_that_passes_the_filters(show, query):
    page = show(libraries(), f"?library=torch&severity=error&{query}")
    cards = page.visible("#faults article", "e.innerText")
    (card,) = (text for text in cards if "A view" in text)
    assert "torch/renorm float16" in card and "x=[[5, 12]]" in card and "1 error" in card
    assert "weight_norm" not in card and "float32" not in card
    page.click("#filtered button")
    cards = page.visible("#faults article", "e.innerText")
    (card,) = (text for text in cards if "A view" in text)
    assert "float16, float32" in card and "2 errors" in card


def test_the_address_is_what_is_on_screen(show):
    def state():
        opened = page.visible(".panel.shown", "e.firstChild.textContent")
        return page.value("location.search + location.hash"), page.value("filters[0].value"), opened

    page = show(libraries(), "?token=1")
    page.click("#faults footer a[href*=jax]")
    states = [state()]
    assert states[0] == ("?token=1#f-jax-normal-float32-accuracy", "", ["jax/normal in float32"])
    page.choose("library", "jax")
    states.append(state())
    assert states[1] == ("?token=1&library=jax#f-jax-normal-float32-accuracy", "jax", states[0][2])
    assert 0 < page.visible("article.shown", "e.getBoundingClientRect().top")[0] < 700
    page.choose("library", "torch")
    states.append(state())
    assert states[2] == ("?token=1&library=torch#verdicts", "torch", [])
    page.click(".matrix td > a")
    last = state()
    assert last == ("?token=1&library=torch#t0-float16", "torch", ["torch/weight_norm in float16"])
    for earlier in [*reversed(states), ("?token=1", "", [])]:
        page.back()
        assert state() == earlier
    page = show(libraries(), last[0])
    assert state() == last
    page = show(libraries(), "?library=torch&dtype=float32&op=gone#f-jax-normal-float32-accuracy")
    assert state() == ("?dtype=float32#f-jax-normal-float32-accuracy", "", states[0][2])


def test_the_most_accurate_target_and_its_safe_range(show):
    page = show(libraries(), "?op=weight_norm&dtype=float16")
    rows = page.visible("#ranges tbody tr", "[...e.cells].map(cell => cell.textContent.trim())")
    whole = "6.1e-05 to 5.6e+04"
    assert rows == [
        ["1 fine/weight_norm", "pass", "0.4", "75.0%", whole, whole],
        ["2 rough/weight_norm", "pass", "2", "75.0%", whole, whole],
        ["– torch/weight_norm", "fail", "0.3", "75.0%", whole, "none: wrong at 0.003"],
    ]
    page.click("#ranges td:last-child a")
    assert page.visible("article.shown b") == ["gradient"]


def test_the_largest_gaps_come_first(show):
    page = show(libraries())
    assert page.visible("#unchecked tbody th") == [
        "no GPU ran",
        "2 built-ins of flax, keras",
        "the rest of the working range",
        "bfloat16, float64",
        "some dtypes of some targets",
        "second derivatives",
    ]
    assert len(page.visible(".matrix td > small")) == 6
    assert page.visible("#unchecked .extent")[-2:] == ["6 audits", "1 audit"]


def test_a_finding_is_offered_as_a_bug_report(show):
    fault = libraries().findings[4]
    page = show(libraries(), f"#f-{fault.id}")
    page.click(".shown .bug-report summary")
    (text,) = page.visible(".bug-report pre")
    assert "jax/normal in float32: The result is 0 where it should be 0.8" in text
    assert "input      x=[[3, 4]]" in text and f"```python\n{fault.script}```" in text
    assert "python 3.11.7, jax 0.10.2" in text and "torch" not in text


def test_names_stay_whole_on_a_phone(show):
    name = "paddle/clip_grad_norm_of_iterator_"
    report = report_of(finding(name), clean=["ref-numpy/spectral_norm_layer"])
    report.summaries[0] = replace(report.summaries[0], measured=libraries().summaries[3].measured)
    page = show(report, width=360)
    page.click("#faults footer a")
    lines = "(r => (r.selectNodeContents(e), r.getClientRects().length))(new Range())"
    counts = page.visible(".name", lines)
    assert len(counts) >= 6 and set(counts) == {1}


@pytest.mark.parametrize("width", [360, 768, 1280])
@pytest.mark.parametrize("report", [survey, libraries, unruly])
def test_nothing_sticks_out_of_the_window(show, report, width):
    page = show(report(), width=width)
    page.click("#faults footer a")
    assert page.value("document.documentElement.scrollWidth") <= width


def test_text_from_a_target_stays_text(show):
    page = show(unruly())
    page.click("#faults footer a")
    page.click(".bug-report summary")
    assert f"````python\n{SHOWN.partition('&lt;')[0]}" in page.visible(".bug-report pre")[0]
    page.choose("op", SHOWN)
    assert page.visible("#faults .where b") == [SHOWN]
    assert page.value("[document.images.length, 'ran' in window]") == [0, False]
