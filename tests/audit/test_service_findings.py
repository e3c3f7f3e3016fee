"""When trouble in service clears, what a waiver of it covers, and when `status` sees an error."""

from dataclasses import replace

import pytest
from helpers import REASON, WHY, record_counts, simulated
from report_cases import prose

from evallog.audit.context import Found
from evallog.audit.rules import RULES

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


def test_a_waiver_does_not_cover_trouble_that_is_observed_later(log, champion):
    log.observe(champion, **BAD)
    for rule in open_findings(log):
        log.waive(champion, rule, reason=WHY)
    assert not in_trouble(log)
    log.observe(champion, events=50_000, alerts=100, confirmed=20, missed=980)
    assert in_trouble(log)
    for rule in open_findings(log):
        log.waive(champion, rule, reason=WHY)
    assert not in_trouble(log)


def test_status_sees_the_error_of_a_tiny_validation_set_that_hits_the_test_optimum(log):
    test = simulated(2, rows=20_000, ids=False)
    by_score = test.sort_values("score", ascending=False)
    hits = by_score.label.cumsum()
    f2 = 5 * hits / (4 * test.label.sum() + by_score.label.expanding().count())
    best = test.score[f2.idxmax()]
    validation = {"label": [0, 0, 1, 1], "score": [0.001, best - 2e-9, best + 1e-9, 0.999]}
    log.record("faults", model="m", validation=validation, test=test)
    errors = [found["rule"] for found in log.audit().findings if found["severity"] == "error"]
    assert errors == ["validation-too-small"]
    assert not log.status().experiments[0]["audit_ok"]


def test_a_rule_that_status_skips_cannot_give_an_error(log, monkeypatch):
    def gives_an_error(run, terms):
        yield Found("error", "Too few.")

    record_counts(log, "declared", 900, 300)
    rule = "low-support"
    monkeypatch.setitem(RULES, rule, replace(RULES[rule], of_numbers=gives_an_error))
    with pytest.raises(AssertionError, match="needs can_fail=True"):
        log.audit("faults")
