"""Reports in a real browser: on a desktop, on a phone and in print."""

import shutil

import pytest

import convexlearn as cl
from tests.conftest import SPECS
from tests.support.report_cases import NAMES, awkward

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]
# Text that reaches out of its drawing, and is cut off.
CLIPPED = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const a = text.getBoundingClientRect(), b = text.closest('svg').getBoundingClientRect();
    return Math.max(b.left - a.left, a.right - b.right, b.top - a.top, a.bottom - b.bottom) > 3;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if found is None:
        pytest.skip("there is no chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=FLAGS)
        yield browser
        browser.close()


def opened(browser, file):
    """The page, which must have asked for nothing and complained of nothing."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(file.as_uri())
    assert [event for event in events if not event.startswith("data:")] == [file.as_uri()]
    assert page.locator("script, img, link, iframe").count() == 0
    for width in (1200, 340):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED) == []
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => '#' + each.id)")
    links = page.eval_on_selector_all("a, use", "all => all.map(each => each.getAttribute('href'))")
    assert len(set(ids)) == len(ids) and set(links) <= set(ids)
    return page


def test_names_are_text_everywhere(browser, tmp_path):
    cl.solve(*awkward(), report=tmp_path / "r.html")
    page = opened(browser, tmp_path / "r.html")
    assert page.title() == "A model of </title><img src=x>"
    confusion = page.locator("svg[aria-label='Confusion matrix'] text").all_text_contents()
    for name in NAMES:
        assert confusion.count(name) == 2
        for place in (".legend", "#weights table", "#problem"):
            assert name in "".join(page.locator(place).all_inner_texts()), place
    assert "$x$" in page.locator("svg[aria-label='Fitted curve: $x$'] text").all_text_contents()


def test_the_formula_is_shown_and_the_page_prints(browser, tmp_path):
    cl.solve(SPECS / "diabetes_lasso.yaml", report=tmp_path / "r.html")
    page = opened(browser, tmp_path / "r.html")
    assert "‖w‖₁" in page.locator("#problem .formula").first.inner_text()
    dots = page.locator("svg[aria-label='Residuals'] g[clip-path] use")
    assert dots.count() == 110 and dots.first.bounding_box()["width"] > 1
    assert page.locator("nav").is_visible()
    page.emulate_media(media="print")
    assert not page.locator("nav").is_visible()
    assert 2 <= page.pdf(format="A4").count(b"/Type /Page\n") <= 6
