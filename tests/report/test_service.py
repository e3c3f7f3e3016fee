"""A champion's trouble in service, as the report, the pages, `show` and `status` tell it."""

import json
import shlex

import pytest
from helpers import REASON, WHY, record_counts, record_verified, simulated
from report_cases import prose
from ui_helpers import Client

WEEK = {"events": 350_000, "days": 7}
# Simulated counts: recall is 903 / 3,500 = 0.258, and 2,597 misses in a week are 371 a day.
BAD_WEEK = {**WEEK, "alerts": 1500, "confirmed": 903, "missed": 2597}
GOOD_WEEK = {**WEEK, "alerts": 5270, "confirmed": 3150, "missed": 350}


@pytest.fixture
def champion(log):
    """A clear winner with recall 0.9, forecast to miss 50 positives a day."""
    deployed = {"events_per_day": 50_000, "deploy_prevalence": 0.01}
    log.plan("live", beta=2, rationale=REASON, min_recall=0.7, **deployed)
    record_counts(log, "wary", 750, 300, experiment="live")
    run = record_counts(log, "keen", 900, 300, experiment="live")
    log.promote(run, reason=REASON)
    return run


def first_screen(log, experiment="live", form="html", **options):
    return prose(log.report(experiment, f"report.{form}", **options).file)["header"]


@pytest.mark.parametrize("form", ["html", "md"])
def test_trouble_in_service_comes_first_and_in_numbers(log, champion, form):
    log.observe(champion, **BAD_WEEK)
    top = first_screen(log, form=form)
    opening = top[: top.index("keen is clearly the better")]
    assert "The champion, keen, is in trouble in service" in opening
    assert "recall was 0.258" in opening and "against the plan's 0.7" in opening
    assert "misses a day" in opening and "371" in opening and "expected 0.900" in opening


def test_a_forecast_that_observations_contradict_is_marked_everywhere(log, cli, champion):
    log.observe(champion, **BAD_WEEK)
    log.waive(champion, "floor-breached", reason=WHY)
    log.waive(champion, "prior-shift", reason=WHY)
    report = prose(log.report("live", "report.html").file)
    shown = [report["header"], report["deployment"], cli("show", champion.id).prose]
    shown.append(cli("compare", "live").prose)
    for text in [*shown, Client()(f"/runs/{champion.id}").text]:
        assert "Observations contradict the forecast" in text and "371 misses a day" in text
        assert "in trouble" not in text
    assert "expect a precision" not in report["header"]


def test_a_forecast_stands_again_only_once_the_same_figure_is_seen_to_hold(log, champion):
    log.observe(champion, **BAD_WEEK)
    log.observe(champion, alerts=5270, **WEEK)
    assert "371 misses a day" in log.show(champion).forecast_warning
    assert "The latest observation" in first_screen(log)
    log.observe(champion, **GOOD_WEEK)
    assert log.show(champion).forecast_warning is None
    assert "expect a precision" in first_screen(log)


def test_a_healthy_champion_keeps_the_rankings_headline(log, champion):
    log.observe(champion, **GOOD_WEEK)
    top = first_screen(log)
    assert "trouble" not in top and "contradict" not in top and "50 misses a day" in top
    assert log.show(champion).troubles == []


def test_a_lowered_cap_that_the_champion_exceeds_heads_the_page(log, cli, champion):
    log.plan("live", max_alerts_per_day=500, amend=WHY)
    assert "keen, misses a floor of the current plan: alerts a day 753" in first_screen(log)
    assert "misses a floor of the current plan" in cli("show", champion.id).prose


def test_an_observation_on_a_rescoring_is_the_champions_in_every_view(log, cli):
    log.plan("live", beta=2, rationale=REASON, min_recall=0.6)
    run = record_verified(log, experiment="live")
    log.promote(run, reason=REASON)
    again = log.record("live", model="gbm", test=simulated(3), threshold_from="live@champion")
    log.observe(again, note="After the firmware update", **BAD_WEEK)
    get = Client()
    for text in (cli("show", run.id, "--full").prose, get(f"/runs/{run.id}").text):
        assert "This model is in trouble" in text and "Observed in service" in text
        assert "0.258" in text and "Breached min_recall. After the firmware update" in text
    assert "recall 0.258" in cli("status").prose and "recall 0.258" in get("/").text
    (row,) = log.status("live").experiments
    page = get("/experiments/live").text
    assert "is in trouble in service" in page and f"It has {row['warnings']} open warnings" in page


def test_the_report_of_an_earlier_time_has_no_later_trouble(log, champion):
    then = log.history_rows("live", kind="promotion")[0]["at"]
    log.observe(champion, **BAD_WEEK)
    assert "is in trouble" not in Client()("/experiments/live", as_of=then).text


def test_a_late_run_on_an_old_set_leaves_the_report_and_the_page_on_the_current_set(log, cli):
    record_counts(log, "old", 900, 300, test_set="september")
    record_counts(log, "new", 800, 300, support=1100, test_set="october")
    record_counts(log, "late", 700, 300, test_set="september")
    top = first_screen(log, "faults")
    assert "new is the only candidate" in top and "not on the current test set" not in top
    page = Client()("/experiments/faults")
    command = shlex.split(page.code[-1])[1:]
    assert json.loads(cli(*command, "--json").out)["leader"] == "new"
    assert Client()("/experiments/faults", format="json").response.json["leader"] == "new"
    cli("report", "faults", "-o", "old.html", "--test-set", "september")
    top = prose("old.html")["header"]
    assert "old is clearly the better" in top and "which is 'october'" in top
    assert "september" in cli("report", "faults", "-o", "x.md", "--test-set", "may", expect=2).err


@pytest.mark.parametrize("weak_models", [1, 2])
def test_better_candidates_under_earlier_terms_are_named_once(log, weak_models):
    record_counts(log, "strong", 900, 300)
    log.plan("faults", min_recall=0.3, amend=WHY)
    for number in range(weak_models):
        record_counts(log, f"weak{number}", 400 + 150 * number, 300)
    opening, _, _ = first_screen(log, "faults").partition(": one seed")
    assert opening.count("under earlier terms of the plan: strong has F2") == 1
