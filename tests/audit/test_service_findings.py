"""When trouble in service clears, what a waiver of it covers, and when `status` sees an error."""

import pytest
from helpers import REASON, record_counts
from report_cases import prose

# Simulated counts. The champion was tested with recall 0.9 and 1,200 alerts in 50,000 rows.
GOOD = {"events": 50_000, "alerts": 1200, "confirmed": 900, "missed": 100}
BAD = {"events": 50_000, "alerts": 600, "confirmed": 300, "missed": 700}


@pytest.fixture
def champion(log):
    log.plan("live", beta=2, rationale=REASON, min_recall=0.7)
    run = record_counts(log, "keen", 900, 300, experiment="live")
    log.promote(run, reason=REASON)
    return run


def open_findings(log):
    return {
        finding["rule"]: finding["severity"]
        for finding in log.audit("live").findings
        if finding["rule"] in ("prior-shift", "floor-breached") and not finding["waived"]
    }


def in_trouble(log):
    """Return whether the champion is in trouble, after checking that every view says the same."""
    (row,) = log.status("live").experiments
    (answer,) = {
        "warning" in open_findings(log).values(),
        bool(log.show("live@champion").troubles),
        any("prior-shift" in line or "floor-breached" in line for line in row["attention"]),
        "is in trouble" in prose(log.report("live", "report.md").file)["header"],
    }
    return answer


def test_a_shift_clears_once_a_later_observation_shows_the_figures_to_be_back(log, champion):
    log.observe(champion, **BAD)
    # This quiet day is as expected, but its few rows would also fit the bad week's figures.
    log.observe(champion, events=100, alerts=2, confirmed=2, missed=0)
    assert in_trouble(log) and log.show(champion).forecast_warning
    log.observe(champion, **GOOD)
    assert not in_trouble(log) and log.show(champion).forecast_warning is None
    assert open_findings(log) == {"prior-shift": "info", "floor-breached": "info"}
    assert "roll back" not in str(log.show(champion).findings)
    log.observe(champion, note="Again", **BAD)
    assert in_trouble(log)


def test_only_the_figures_that_were_seen_again_are_cleared(log, champion):
    log.observe(champion, **BAD)
    log.observe(champion, events=50_000, alerts=1200)
    (shift,) = [found for found in log.show(champion).findings if found["rule"] == "prior-shift"]
    assert "recall was 0.300" in shift["detail"] and "alert rate" not in shift["detail"]


def test_the_report_does_not_open_with_a_floor_that_has_recovered(log, champion):
    log.observe(champion, **BAD)
    log.observe(champion, alerts=1200, confirmed=900, missed=100)
    top = prose(log.report("live", "report.md").file)["header"]
    assert "in trouble in service: the alert rate was 1.2%" in top
