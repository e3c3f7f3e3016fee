"""The report in headless Chromium."""

import re
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
import report_cases as cases
from browsers import chromium

import evallog

pytestmark = pytest.mark.heavy

PHONE, DESK = 360, 1280
# A4 less the page's margins, in CSS pixels.
PAPER = 672
CASES = {
    # This one has every section.
    "hostile": cases.hostile,
    "fifty-in-korean": cases.fifty_in_korean,
    "many-classes": lambda log: cases.many_classes(log, 12),
    "eight-classes": cases.eight_classes,
    "counts": cases.counts_alone,
    "tagged": cases.tagged,
}
_MEASURE_CHARTS = """charts => charts.map(chart => {
    const box = chart.getBoundingClientRect();
    const labels = [...chart.querySelectorAll('.main-svg text')].map(
        text => [text.textContent, text.getBoundingClientRect()]);
    return {
        id: chart.id,
        drawn: chart.querySelectorAll('.trace .point, .trace .js-line, .hm image').length,
        box: box.width,
        svg: chart.querySelector('.main-svg').getBoundingClientRect().width,
        plot: chart.querySelector('.nsewdrag').getBoundingClientRect().width,
        cut: labels.filter(([text, at]) => text && (at.left < box.left - 1
            || at.right > box.right + 1 || at.top < box.top - 1 || at.bottom > box.bottom + 1)
        ).map(([text]) => text),
        overlapping: [...chart.querySelectorAll('.annotation text')].flatMap(caption => {
            const a = caption.getBoundingClientRect();
            // A text's box is some pixels taller than its letters.
            return labels.filter(([text, b]) => text && text != caption.textContent
                && a.left < b.right && b.left < a.right
                && a.top + 3 < b.bottom && b.top + 3 < a.bottom
            ).map(([text]) => [caption.textContent, text]);
        }),
    };
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """Opens a case's report. On leaving, it must have logged nothing and fetched nothing."""
    folder = tmp_path_factory.mktemp("reports")

    @cache
    def load(case):
        file = folder / f"{case}.html"
        with evallog.connect(folder / f"{case}.db") as log:
            log.report(CASES[case](log), file)
        complaints, requests = [], []
        page = browser.new_page(viewport={"width": PHONE, "height": 900}, offline=True)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri(), timeout=120_000)
        return page, complaints, requests

    @contextmanager
    def visit(case, width=DESK):
        page, complaints, requests = load(case)
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        yield page
        assert not complaints
        assert [url for url in requests if not url.startswith("blob:")] == [page.url]

    return visit


def check_charts(page):
    charts = page.eval_on_selector_all(".chart", _MEASURE_CHARTS)
    assert len(charts) == page.locator("script[data-chart]").count() >= 3
    for chart in charts:
        assert chart["drawn"] and not chart["cut"] and not chart["overlapping"], chart
        assert chart["svg"] == pytest.approx(chart["box"], abs=1), chart
        assert chart["plot"] > 0.4 * chart["box"], chart
    return charts


@pytest.mark.parametrize("case", CASES)
def test_every_chart_is_drawn_on_a_phone_and_again_on_a_desk(opened, case):
    with opened(case, PHONE) as page:
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        check_charts(page)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = false)")
    with opened(case, DESK) as page:
        assert max(chart["svg"] for chart in check_charts(page)) > 2 * PHONE


def test_the_table_by_label_sorts_by_number_and_by_name(opened):
    with opened("tagged", PHONE) as page:
        table = page.locator("#labels .sortable").last

        def after_pressing(title, place):
            table.get_by_role("button", name=title, exact=True).press("Enter")
            return table.locator(f"td:nth-child({place})").all_text_contents()

        positives = list(map(int, after_pressing("positives", 2)))
        assert positives == sorted(positives) and len(positives) == len(cases.TAGS)
        assert list(map(int, after_pressing("positives", 2))) == positives[::-1]
        for backwards in (False, True):
            *scores, last = after_pressing("F-beta", 3)
            values = [float(score.split()[0]) for score in scores]
            assert values == sorted(values, reverse=backwards) and last == "n/a"
        names = after_pressing("label", 1)
        assert names[names.index("spam") + 1] == "tag 0"


def test_eight_classes_fit_a_laptop_with_no_table_to_scroll(opened):
    with opened("eight-classes") as page:
        spare = page.eval_on_selector_all(
            "#classes .scroll:has(.matrix)", "all => all.map(e => e.scrollWidth - e.clientWidth)"
        )
        assert spare == [0, 0, 0]
        assert page.evaluate("document.documentElement.scrollWidth") == DESK


@pytest.mark.parametrize("width", [PHONE, DESK])
def test_a_long_names_tooltip_is_whole_and_on_the_screen(opened, width):
    with opened("eight-classes", width) as page:
        for chart in ("ranking", "classes", "groups-1-precision"):
            point = page.locator(f"#chart-{chart} .point").first
            point.scroll_into_view_if_needed()
            point.hover(force=True)
            tip = page.locator(f"#chart-{chart} .hovertext")
            assert cases.KOREAN_MODELS[2].replace(" ", "") in tip.text_content().replace(" ", "")
            box, frame = tip.bounding_box(), page.locator(f"#chart-{chart}").bounding_box()
            assert frame["x"] - 1 <= box["x"] <= frame["x"] + frame["width"] - box["width"] + 1


def contrast(*colours):
    """WCAG's ratio, of two colours as CSS computes them."""
    shares = np.array([re.findall(r"[\d.]+", each)[:3] for each in colours], float) / 255
    linear = np.where(shares < 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    light = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    return light.max() / light.min()


def test_the_charts_labels_can_be_read_in_either_scheme(opened):
    with opened("hostile") as page:
        papers = []
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            papers.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            behind = page.locator(".main-svg").first.evaluate("svg => svg.style.backgroundColor")
            inks = page.eval_on_selector_all(
                ".main-svg text", "all => all.filter(t => t.textContent).map(t => t.style.fill)"
            )
            assert behind == papers[-1] and min(contrast(ink, behind) for ink in set(inks)) > 4.5
        assert contrast(*papers) > 15


def test_a_browser_that_darkens_the_page_by_force_leaves_the_labels_readable(opened):
    with opened("counts") as page:
        parts = page.locator("h1"), page.locator("#chart-ranking .ytick text")
        before = [each.screenshot() for each in parts]
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
        after = [each.screenshot() for each in parts]
        session.send("Emulation.setAutoDarkModeOverride")
        assert after[0] != before[0] and after[1] == before[1]


def test_print_opens_the_tables_and_fits_the_charts_to_the_paper(opened):
    with opened("hostile") as page:
        page.evaluate(
            """addEventListener('beforeprint', () => window.printed = {
                closed: document.querySelectorAll('details:not([open])').length,
                widths: [...document.querySelectorAll('.main-svg')].map(svg => svg.clientWidth),
            })"""
        )
        assert page.pdf(format="A4").startswith(b"%PDF")
        printed = page.evaluate("window.printed")
        assert printed["closed"] == 0 and max(printed["widths"]) <= PAPER
        assert page.locator("details[open]").count() == 0
        assert max(chart["svg"] for chart in check_charts(page)) > PAPER


def tip_over(page, chart, share=0.5):
    """What appears when the pointer rests on a chart's last line."""
    page.locator(f"#chart-{chart}").scroll_into_view_if_needed()
    line = page.locator(f"#chart-{chart} .js-line").last
    place = line.evaluate(
        """(line, share) => {
            const at = line.getPointAtLength(share * line.getTotalLength());
            const { x, y } = at.matrixTransform(line.getScreenCTM());
            return [x, y];
        }""",
        share,
    )
    page.mouse.move(*place)
    return page.locator(f"#chart-{chart} .hovertext").text_content()


def test_pointing_shows_a_threshold_on_validation_and_none_on_test(opened):
    with opened("hostile") as page:
        assert "threshold 0." in tip_over(page, "curves-validation")
        on_test = tip_over(page, "curves-test")
        assert "precision" in on_test and "threshold" not in on_test


def test_users_text_is_drawn_as_it_was_typed(opened):
    with opened("hostile") as page:
        typed = cases.HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
        assert page.locator("h1").text_content() == typed
        assert page.title().startswith(typed)
        assert page.locator("img, .chart a").count() == 0
        labels = page.locator("#chart-groups-1-recall .ytick").all_text_contents()
        assert labels[0].startswith(typed[:12]) and labels[1] == "2026-01-01"
        assert tip_over(page, "beta", 0.1).startswith(typed[:50])
