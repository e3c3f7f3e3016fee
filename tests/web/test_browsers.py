"""The pages of a real server, in Chromium and Firefox, from SQLite and from Postgres."""

import json
from contextlib import ExitStack
from functools import cache

import pytest
import report_cases as cases
from browsers import HEIGHT, chromium_tab, firefox_tab
from helpers import REASON, record_counts
from ui_helpers import served

import evallog
from evallog.web.addresses import address, experiment_address
from evallog.web.runs import PAGE_SIZE

pytestmark = pytest.mark.heavy
PHONE, LAPTOP = 360, 1280
BROWSERS = {"chromium": chromium_tab, "firefox": firefox_tab}
# Between them, two such lists let each browser meet each database, and each test meet both.
VIEW = ("browser", "database")
ONE_WAY = [("chromium", "sqlite"), ("firefox", "postgres")]
OTHER_WAY = [("chromium", "postgres"), ("firefox", "sqlite")]
# A form would drop or rewrite the line breaks in these names.
SWEEP, MODEL = "a\nsweep", "two\nlines"
_CHARTS_DRAWN = "[...document.querySelectorAll('.chart')].every(c => c.querySelector('.main-svg'))"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Opens each browser and each server once. All servers show the same log."""
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        log = stack.enter_context(evallog.connect(folder / "log.db"))
        log.plan(SWEEP, beta=2, rationale=REASON)
        for at in range(PAGE_SIZE + 1):
            record_counts(log, MODEL, 700 + at, 100, experiment=SWEEP, params={"depth": at})
        # Every name, reason and note in this experiment is markup.
        experiment = cases.hostile(log)

        def serve(postgres):
            db = folder / "log.db"
            if postgres:
                db = postgres.new_database()
                log.export(folder / "log.jsonl")
                with evallog.connect(db) as copy:
                    copy.import_log(folder / "log.jsonl")
            server = stack.enter_context(served("--db", db, "--no-browser"))
            server.experiment, server.runs = experiment, log.run_rows(experiment, sort="fbeta")
            return server

        yield cache(lambda opener: stack.enter_context(opener())), cache(serve)


@pytest.fixture
def site(request, shared, database):
    _, serve = shared
    return serve(request.getfixturevalue("postgres") if database == "postgres" else None)


@pytest.fixture
def tab(shared, browser, site):
    open_tab, _ = shared
    opened = open_tab(BROWSERS[browser])
    opened.resize(PHONE)
    opened.complaints.clear()
    opened.requests.clear()
    yield opened
    # After Back, Firefox forgets the page's own icon, and the policy stops its search for another.
    assert not [text for text in opened.complaints if "/favicon.ico" not in text]
    outside = [url for url in opened.requests if not url.startswith((site.url, "data:", "blob:"))]
    assert opened.requests and not outside


def of_all(tab, selector, what):
    return tab.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {what})")


@pytest.mark.parametrize(VIEW, ONE_WAY)
def test_every_page_fits_and_users_text_stays_text(tab, site):
    first, *_, last = (run["id"] for run in site.runs)
    report = experiment_address(site.experiment)
    for page in ("/", "/runs", f"/runs/{last}", f"/diff/{first}/{last}", report):
        tab.goto(site.url.rstrip("/") + page)
        tab.wait_for(_CHARTS_DRAWN)
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), page
        assert tab.evaluate("document.title").endswith("evallog")
        assert tab.evaluate("document.querySelectorAll('img, a[href=x]').length") == 0
        assert "<img src=x onerror=" in tab.evaluate("document.body.innerText"), page
    assert tab.evaluate("document.querySelectorAll('.chart .point').length") > 10
    tab.resize(LAPTOP)
    tab.wait_for(f"innerWidth == {LAPTOP}")
    (audit_ends,) = of_all(tab, "header .passed", "e.getBoundingClientRect().bottom")
    assert audit_ends < HEIGHT and tab.evaluate(
        "document.documentElement.scrollWidth <= innerWidth"
    )


@pytest.mark.parametrize(VIEW, OTHER_WAY)
def test_a_reviewer_sorts_ticks_on_two_pages_and_diffs_by_keyboard(tab, site):
    tab.goto(site.url + address("runs", {"experiment": SWEEP, "model": MODEL}))
    tab.tab_to("[name=sort]", most=15)
    tab.type("prevalence")
    tab.press("Enter")
    tab.wait_for("location.search.includes('sort=prevalence')")
    in_view = "(({left, right}) => left >= 0 && right <= innerWidth)(e.getBoundingClientRect())"
    for place in (0, 1000):
        of_all(tab, ".scroll", f"e.scrollLeft = {place}")
        assert of_all(tab, ".sorted, [name=run]", in_view) == [True] * (2 * PAGE_SIZE + 1)
    (newest,) = of_all(tab, "tbody tr:first-child [name=run]", "e.click() || e.value")

    tab.tab_to("[href='#pager']", most=2)
    tab.press("Enter")
    tab.tab_to("[rel=next]", most=1)
    tab.press("Enter")
    tab.wait_for("location.search.includes('page=2')")
    tab.tab_to("[rel=prev]", most=1)
    (oldest,) = of_all(tab, "tbody [name=run]", "e.click() || e.value")
    tab.tab_to(".pager button", most=1)
    tab.press("Enter")
    tab.wait_for(f"location.pathname == '/diff/{oldest}/{newest}'")

    tab.back(1, "location.search.includes('page=2')")
    assert of_all(tab, "[name=run]:checked", "e.value") == [newest, oldest]
    # The step to the pager is in the history too.
    tab.back(3, "!location.search.includes('sort=')")
    tab.wait_for("document.querySelector('[name=sort]').value == ''")


@pytest.mark.parametrize(VIEW, ONE_WAY)
def test_the_policy_stops_a_script_that_got_into_a_page(tab, site):
    tab.goto(site.url)
    tab.complaints.clear()
    script = "Object.assign(document.createElement('script'), {text: 'document.title = 1'})"
    tab.evaluate(f"document.body.append({script})")
    assert tab.evaluate("document.title") != "1"
    tab.wait_for_complaint()
    tab.goto(site.url)
    tab.complaints.clear()
