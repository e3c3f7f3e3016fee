"""The pages of a real server, in Chromium and Firefox."""

import pytest
import report_cases as cases
from browsers import chromium_tab, firefox_tab
from ui_helpers import served

import evallog
from evallog.web.addresses import experiment_address

pytestmark = pytest.mark.heavy
PHONE, LAPTOP = 390, 1280
_CHARTS_DRAWN = "[...document.querySelectorAll('.chart')].every(c => c.querySelector('.main-svg'))"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Every name, reason and note in its log is markup."""
    db = tmp_path_factory.mktemp("site") / "log.db"
    with evallog.connect(db) as log, served("--db", db, "--no-browser") as server:
        server.experiment = cases.hostile(log)
        server.runs = log.run_rows(sort="fbeta")
        yield server


@pytest.fixture(scope="module", params=[chromium_tab, firefox_tab], ids=["chromium", "firefox"])
def browser(request):
    with request.param() as tab:
        yield tab


@pytest.fixture(params=[PHONE, LAPTOP], ids=["phone", "laptop"])
def tab(request, browser, site):
    browser.resize(request.param)
    browser.complaints.clear()
    browser.requests.clear()
    yield browser
    assert not browser.complaints
    outside = [url for url in browser.requests if not url.startswith((site.url, "data:", "blob:"))]
    assert browser.requests and not outside


def test_every_page_fits_and_users_text_stays_text(tab, site):
    first, *_, last = (run["id"] for run in site.runs)
    report = experiment_address(site.experiment)
    for address in ("/", "/runs", f"/runs/{last}", f"/diff/{first}/{last}", report):
        tab.goto(site.url.rstrip("/") + address)
        tab.wait_for(_CHARTS_DRAWN)
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), address
        assert tab.evaluate("document.title").endswith("evallog")
        assert tab.evaluate("document.querySelectorAll('img, a[href=x]').length") == 0
        assert "<img src=x onerror=" in tab.evaluate("document.body.innerText"), address
    assert tab.evaluate("document.querySelectorAll('.chart .point').length") > 10


def test_a_reviewer_filters_ticks_and_diffs_by_keyboard(tab, site):
    best, second = site.runs[:2]
    tab.goto(site.url)
    tab.tab_to(".experiment a[href^='/runs?']")
    tab.press("Enter")
    tab.wait_for("location.pathname == '/runs'")
    tab.tab_to("[name=where]")
    tab.type(f"fbeta>={second['metrics']['fbeta']!r}")
    tab.press("Enter")
    tab.wait_for("location.search.includes('where=fbeta')")
    ticks = tab.evaluate("[...document.querySelectorAll('[name=run]')].map(each => each.value)")
    assert {best["id"], second["id"]} <= set(ticks) < {run["id"] for run in site.runs}
    for _ in range(2):
        tab.tab_to("[name=run]")
        tab.press("Space")
    tab.tab_to(".pager button")
    tab.press("Enter")
    tab.wait_for("location.pathname.startsWith('/diff/')")
    assert tab.evaluate("location.pathname") == f"/diff/{ticks[1]}/{ticks[0]}"
    tab.tab_to(".facts a")
    tab.press("Enter")
    tab.wait_for(f"location.pathname == '/runs/{ticks[1]}'")
    assert f"evallog show {ticks[1]}" in tab.evaluate(
        "document.querySelector('#command').innerText"
    )


def test_the_policy_stops_a_script_that_got_into_a_page(browser, site):
    browser.goto(site.url)
    browser.complaints.clear()
    script = "Object.assign(document.createElement('script'), {text: 'document.title = 1'})"
    browser.evaluate(f"document.body.append({script})")
    assert browser.evaluate("document.title") != "1"
    browser.goto(site.url)
    assert browser.complaints
