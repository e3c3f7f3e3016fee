"""What a server takes from the report: a choice of what is shown, and the page in pieces."""

import re
from pathlib import Path

import pytest
from helpers import COUNTS, simulated
from report_cases import HOSTILE, Page

from evallog.basics.blocks import Grid, Text
from evallog.comparison.filters import RunFilter
from evallog.report.as_html import body_html, parts_html, style_sheet
from evallog.report.contents import build_page
from evallog.report.data import ReportData
from evallog.results.views import present
from evallog.store.experiment import Experiment


def parsed(markup):
    Path("piece.html").write_text(markup, encoding="utf-8")
    return Page("piece.html")


def body(log, asked=None, until=None, run_link=None):
    with log._database.read() as reader:
        page = build_page(ReportData(Experiment(reader, "faults", until), asked))
    return parsed(body_html(page, run_link))


def links(page):
    return [tag["href"] for tag in page.tags if tag["tag"] == "a" and tag["href"][0] != "#"]


@pytest.fixture
def two_months(log):
    return [
        log.record(
            "faults", model=model, test_set=name, validation=simulated(1), test=simulated(at)
        )
        for at, (model, name) in enumerate([("gbm", "january"), ("forest", "february")], 2)
    ]


def test_a_set_and_a_split_can_be_chosen(log, two_months):
    assert "forest is the only candidate" in body(log).sections["header"]
    chosen = body(log, RunFilter(test_sets=["january"]))
    assert "gbm is the only candidate" in chosen.sections["header"]
    assert "no run fits" in body(log, RunFilter(split="validation")).sections["header"]


def test_an_earlier_date_has_its_own_ranking_aliases_and_history_but_todays_findings(log):
    first = log.record("faults", model="gbm", **COUNTS)
    log.promote(first, reason="The only one so far.")
    then = log.verify().entries
    later = log.record("faults", model="late", **COUNTS)
    log.promote(later, reason="It is newer.")
    page = body(log, until=then)
    assert "findings are those of now" in page.sections["header"]
    assert f"run {first.id}" in page.sections["header"] and later.id not in page.sections["header"]
    assert later.id in page.sections["findings"] and later.id not in page.sections["history"]
    assert "those of now" not in body(log).sections["header"]


def test_the_body_links_its_runs_and_needs_no_inline_script_or_style(log, two_months):
    page = body(log, run_link="/runs/{}".format)
    assert set(links(page)) == {f"/runs/{run.id}" for run in two_months}
    assert not [tag for tag in page.tags if "style" in tag or tag["tag"] == "style"]
    assert {tag["type"] for tag in page.tags if tag["tag"] == "script"} == {"application/json"}
    assert not links(body(log))


def test_the_terminals_blocks_take_the_same_look_and_stay_text(log):
    run = log.record("faults", model=HOSTILE, **COUNTS)
    blocks = [*present.blocks(run), Grid(["id"], [[run.id[:8]]]), Text("0123456789ab")]
    page = parsed(parts_html(blocks, lambda each: f'/"{each}', [run.id]))
    assert set(links(page)) == {f'/"{run.id}'} and len(links(page)) >= 2
    assert HOSTILE[:60] in page.sections["header"] and "\x1b" not in page.sections["header"]
    assert not {"script", "img"} & {tag["tag"] for tag in page.tags}


def test_every_colour_has_a_value_in_both_schemes(log, two_months):
    light, dark = (set(re.findall(r"(--[\w-]+):", each)) for each in style_sheet().split("}")[:2])
    charts = str(body(log).charts)
    assert set(re.findall(r"var\((--[\w-]+)\)", charts)) <= light == dark
    assert not re.search(r"'(#|rgb)", charts)
