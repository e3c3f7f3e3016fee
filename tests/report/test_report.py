import os
from pathlib import Path

import numpy as np
import pytest
import report_cases as cases
from helpers import COUNTS, REASON, record_verified, simulated
from report_cases import Page
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import precision_recall_curve

import evallog
from evallog.audit.rules import RULES
from evallog.basics.wording import rate, span

EVERY_SECTION = [
    *("card", "plan", "findings", "ranking", "beta", "curves", "calibration", "decisions"),
    *("accuracy", "classes"),
    *("groups", "deployment", "observations", "history", "digest"),
]


def page_of(log, experiment="faults"):
    log.report(experiment, "report.html")
    return Page("report.html")


def traces(chart, mode):
    return [each for each in chart["data"] if each["mode"] == mode and "fill" not in each]


def rules(chart, along="x"):
    lines = [each for each in chart["layout"]["shapes"] if each["type"] == "line"]
    return [each[f"{along}0"] for each in lines if f"{along}ref" not in each]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A log that tests only read, and its page."""
    folder = tmp_path_factory.mktemp("full")
    with evallog.connect(folder / "log.db") as log:
        log.report(cases.full(log), folder / "report.html")
        yield log, Page(folder / "report.html")


def test_the_sections_come_in_order_beneath_the_verdict(full):
    log, page = full
    assert list(page.sections) == ["header", *EVERY_SECTION]
    assert log.compare("full").verdict in page.sections["header"]
    assert f"champion is gbm, run {log.show('full@champion').id}" in page.sections["header"]
    assert REASON in page.sections["plan"]
    assert "recall of at least 0.6 and at most 800 alerts a day" in page.sections["plan"]
    assert "Promoted gbm" in page.sections["history"]
    assert f"evallog verify --head {log.verify().head}" in page.sections["digest"]


def test_the_ranking_is_that_of_compare(full):
    log, page = full
    drawn = page.charts["ranking"]["data"]
    for at, model in enumerate(log.compare("full").models):
        interval, seeds, mean = drawn[3 * at : 3 * at + 3]
        assert interval["x"][:2] == pytest.approx(model["interval"], rel=1e-4)
        assert seeds["x"] == pytest.approx(model["seed_values"], rel=1e-4)
        assert mean["x"] == pytest.approx([model["value"]], rel=1e-4)
        name = model["candidate"] + " @champion" * bool(model["aliases"])
        row = f"{at + 1} {name} {rate(model['value'])} {span(model['interval'])} 3"
        assert row in page.sections["ranking"]


def test_every_open_rule_of_the_audit_is_shown(full):
    log, page = full
    audit = log.audit("full")
    assert "group-collapse" in {each["rule"] for each in audit.findings}
    for each in audit.findings:
        rule, title = each["rule"], RULES[each["rule"]].title
        assert f"{each['severity']} {title}. {rule}" in page.sections["findings"]
    assert f"{audit.counts['warning']} open warnings" in page.sections["header"]
    assert "much worse in one group (group-collapse)." in page.sections["header"]
    targets = {tag["href"][1:] for tag in page.tags if tag.get("href", "").startswith("#")}
    ids = [tag["id"] for tag in page.tags if "id" in tag]
    assert {"findings", "finding-group-collapse"} <= targets <= set(ids)
    assert len(ids) == len(set(ids))


def test_the_plans_beta_and_the_crossover_are_marked(log):
    log.record("faults", model="keen", tp=90, fp=110, fn=10, tn=4790, threshold_source="fixed")
    log.record("faults", model="wary", tp=60, fp=10, fn=40, tn=4890, threshold_source="fixed")
    page, crossover = page_of(log), log.compare("faults").pairs[0]["crossover_beta"]
    chart = page.charts["beta"]
    assert rules(chart) == [2]
    assert chart["data"][-1]["x"] == pytest.approx([crossover], rel=1e-4)
    assert f"keen changes places with wary at β = {crossover:.3g}" in page.sections["beta"]
    keen = traces(chart, "lines")[-1]
    squares = np.square(keen["x"])
    expected = (1 + squares) * 90 / ((1 + squares) * 90 + squares * 10 + 110)
    assert keen["y"] == pytest.approx(expected, rel=1e-3)


def test_curves_agree_with_scikit_learn_and_mark_the_chosen_point(log):
    data = cases.splits(0)
    run = log.record("faults", model="gbm", **data)
    page = page_of(log)
    for split in ("validation", "test"):
        precision, recall, _ = precision_recall_curve(data[split].label, data[split].score)
        (curve,) = traces(page.charts[f"curves-{split}"], "lines")
        assert len(curve["x"]) == data[split].label.sum()
        for x, y in zip(curve["x"], curve["y"], strict=True):
            assert np.hypot(recall - x, precision - y).min() < 1e-4
        (point,) = traces(page.charts[f"curves-{split}"], "markers")
        chosen = run.metrics if split == "test" else run.threshold_choice
        expected = [chosen["recall"], chosen["precision"]]
        assert point["x"] + point["y"] == pytest.approx(expected, rel=1e-4)


def test_only_validation_curves_carry_thresholds(log):
    data = cases.splits(0)
    run = log.record("faults", model="gbm", **data)
    (curve,) = traces(page_of(log).charts["curves-validation"], "lines")
    positives = data["validation"].query("label == 1").score
    assert curve["customdata"] == pytest.approx(sorted(positives), rel=1e-5)
    before = Page("report.html").charts

    # Other test scores, in the same order and on the same side of the threshold: were any of
    # them in a chart, in whatever form, that chart would change.
    data["test"]["score"] = run.threshold + (data["test"].score - run.threshold) / 3
    with evallog.connect("other.db") as other:
        other.plan("faults", beta=2, rationale=REASON)
        twin = other.record("faults", model="gbm", **data)
        after = page_of(other).charts
    assert "curves-test" in before and "threshold" not in str(before["curves-test"])
    assert str(after).replace(twin.id, run.id) == str(before)


def test_calibration_has_the_figures_of_test_and_the_curve_of_validation(log):
    data = cases.splits(0)
    run = log.record("faults", model="gbm", **data)
    page, test, validation = page_of(log), data["test"], data["validation"]
    ends = span(run.calibration["observed_expected"]["interval"])
    assert f"{rate(test.label.sum() / test.score.sum())} {ends}" in page.sections["calibration"]
    curve = traces(page.charts["reliability"], "lines")[-1]
    fitted = IsotonicRegression().fit(validation.score, validation.label)
    nearest = [validation.score[(validation.score - x).abs().idxmin()] for x in curve["x"]]
    assert curve["y"] == pytest.approx(fitted.predict(nearest), abs=1e-4)

    log.prune("faults")
    pruned = page_of(log)
    assert ends in pruned.sections["calibration"] and "reliability" not in pruned.charts


def test_the_shaded_region_is_what_the_floors_allow_in_deployment(full):
    log, page = full
    region = page.charts["curves-test"]["data"][0]
    recall, precision = np.array(region["x"][:-3]), np.array(region["y"][:-3])
    assert (recall[0], recall[-1]) == (0.6, 1)
    share = log.compare("full").prevalence
    false_alarm_rate = share * recall * (1 / precision - 1) / (1 - share)
    alerts = 10_000 * (0.03 * recall + 0.97 * false_alarm_rate)
    assert alerts == pytest.approx(800, rel=1e-3)


def test_the_champion_stands_for_its_candidate_and_otherwise_the_median_seed(full):
    log, page = full
    champion = log.show("full@champion")
    counts = champion.confusion
    matrix = (
        f"positive {counts['tp']} {counts['fn']} {rate(champion.metrics['recall'])} "
        f"negative {counts['fp']} {counts['tn']:,}"
    )
    assert matrix in page.sections["classes"]
    assert log.runs("full", model="forest", sort="fbeta").id[1] in page.sections["classes"]
    south = champion.groups["site"]["south"]
    told = f"{rate(south['metrics']['fbeta'])} {span(south['intervals']['fbeta'])}"
    assert f"south gbm {south['support']} {told}" in page.sections["groups"]
    assert page.charts["groups-1-recall"]["layout"]["yaxis"]["ticktext"] == ["south", "north"]


def test_accuracy_stands_beside_its_baseline(full):
    log, page = full
    comparison, chart = log.compare("full"), page.charts["accuracy"]
    assert rules(chart) == pytest.approx([1 - comparison.prevalence, 0.5])
    for drawn, name in zip(
        traces(chart, "markers"), ("accuracy", "balanced_accuracy"), strict=True
    ):
        assert drawn["x"] == pytest.approx([m[name] for m in comparison.models], rel=1e-4)


@pytest.mark.parametrize("chart", ["alerts", "cost"])
def test_projections_pass_through_the_deployment_figures_of_compare(full, chart):
    log, page = full
    expected = [m["deployment"][f"{chart}_per_day"] for m in log.compare("full").models]
    marked = [each["y"][0] for each in traces(page.charts[chart], "markers")]
    along = [np.interp(0.03, each["x"], each["y"]) for each in traces(page.charts[chart], "lines")]
    assert sorted(marked) == pytest.approx(sorted(expected), rel=1e-4)
    assert along == pytest.approx(marked, rel=1e-3)
    assert rules(page.charts["alerts"], "y") == [800]


def test_sections_without_data_are_left_out(log):
    page = page_of(log)
    assert list(page.sections)[1:] == ["card", "plan", "findings", "history", "digest"]
    assert "No verdict yet" in page.sections["header"] and not page.charts
    run = log.record("faults", model="vendor", **COUNTS)
    absent = {"curves", "calibration", "decisions", "groups", "deployment", "observations"}
    assert set(EVERY_SECTION) - set(page_of(log).sections) == absent
    log.retract(run, reason="These were last year's counts.")
    assert "every run has been retracted" in page_of(log).sections["header"]


def test_pruned_predictions_take_only_the_curves_with_them(log):
    record_verified(log)
    before = set(page_of(log).charts)
    log.prune("faults")
    assert before - set(page_of(log).charts) == {
        "curves-validation",
        "curves-test",
        "reliability",
        "decision",
    }


def test_a_ranking_on_validation_says_that_it_is_optimistic(log):
    log.record("faults", model="gbm", validation=simulated(1))
    page = page_of(log)
    assert "optimistic" in page.sections["header"]
    assert "curves-validation" in page.charts and "curves-test" not in page.charts


def test_an_audit_error_stands_under_the_verdict_until_it_is_waived(log):
    record_verified(log)
    log.plan("faults", beta=0.5, amend="Reviews turned out to cost far more than we had thought.")
    page = page_of(log)
    assert "The audit fails" in page.sections["header"]
    assert "Version 2 has other terms" in page.sections["plan"]
    log.waive("faults", "plan-after-test", reason="A fresh test set is on its way.")
    page = page_of(log)
    assert "The audit fails" not in page.sections["header"]
    assert "1 waived finding" in page.sections["findings"]
    assert "A fresh test set is on its way." in page.sections["findings"]


@pytest.mark.parametrize(
    "terms",
    [
        {"beta": 1e-4, "metric": "mcc", "deploy_prevalence": 0.95, "min_precision": 1},
        {"beta": 500, "metric": "expected_cost", "cost_fn": 10, "cost_fp": 1},
        {"beta": 1, "events_per_day": 100, "max_alerts_per_day": 0.01, "min_recall": 0},
    ],
)
@pytest.mark.parametrize(
    "given",
    [
        {"precision": 0, "recall": 0, "support": 100, "prevalence": 0.02},
        {"tp": 0, "fp": 0, "fn": 10, "tn": 500},
        {"test": simulated(2, rows=300).assign(w=1.7), "threshold": 0.5, "weight_col": "w"},
    ],
    ids=["rates", "no-alerts", "weights"],
)
def test_extreme_terms_and_undefined_metrics_are_shown_as_such(log, terms, given):
    log.plan("odd", rationale=REASON, **terms)
    log.record("odd", model="m", threshold_source="fixed", **given)
    log.report("odd", "odd.md")
    text = Path("odd.md").read_text(encoding="utf-8")
    assert log.compare("odd").verdict in text
    assert not {"nan", "inf", "None"} & set(text.split())


def test_among_many_candidates_the_leader_and_the_champion_are_never_cut(log):
    log.plan("many", beta=2, rationale=REASON, min_precision=0.8)
    for at in range(50):
        tp, fp = (99 - at // 2, 30 + at) if at < 48 else (at - 10, 1)
        counts = {"tp": tp, "fp": fp, "fn": 100 - tp, "tn": 4900 - fp}
        run = log.record("many", model=f"m{at}", threshold_source="fixed", **counts)
        if at == 48:
            log.promote(run, reason="It was the first within the floor.")
    page = page_of(log, "many")
    labels = page.charts["ranking"]["layout"]["yaxis"]["ticktext"]
    assert len(labels) == 12 and labels[-2:] == ["49. m49", "50. m48"]
    assert all(f" m{at} " in page.sections["ranking"] for at in range(50))
    assert "m49, run" in page.sections["findings"] and "m48, run" in page.sections["findings"]
    assert "Shown: 12 of 50 candidates" in page.sections["ranking"]
    lines = [each["line"] for each in traces(page.charts["beta"], "lines")]
    assert len(lines) == 50
    assert len({each["color"] for each in lines[-6:]}) == len({e["dash"] for e in lines[-6:]}) == 6


@pytest.mark.parametrize(("classes", "heatmap"), [(4, False), (12, True), (45, False)])
def test_many_classes_show_the_weakest_first(log, classes, heatmap):
    experiment = cases.many_classes(log, classes, models=["cnn"])
    page, run = page_of(log, experiment), log.show(log.runs(experiment).id[0])
    assert ("confusion" in page.charts) == heatmap
    assert ("The commonest mistakes" in page.sections["classes"]) == (classes > 8)
    recalls = [each["recall"] for each in run.classes.values()]
    (drawn,) = traces(page.charts["classes"], "markers")
    assert drawn["x"] == pytest.approx(sorted(recalls)[:12], rel=1e-4)
    assert run.minority_class in page.sections["curves"]


def test_a_long_history_keeps_its_decisions(log):
    run = log.record("faults", model="gbm", **COUNTS)
    log.promote(run, reason="The only model so far.")
    for day in range(110):
        log.observe(run, events=5000 + day, alerts=114)
    page = page_of(log)
    assert "The only model so far." in page.sections["history"]
    assert "Not shown: 14 older events" in page.sections["history"]
    assert "5,109 events" in page.sections["observations"]
    assert "98 earlier observations, of 108" in page.sections["observations"]


def test_a_million_rows_stay_under_eight_megabytes(log):
    rng = np.random.default_rng(0)

    def split():
        labels = rng.random(1_000_000) < 0.2
        return labels, rng.normal(2.0 * labels)

    log.record("faults", model="gbm", validation=split(), test=split())
    written = log.report("faults", "report.html")
    assert "curves" in written.sections
    assert written.bytes == os.path.getsize("report.html") < 8_000_000


def test_the_same_log_gives_the_same_file_on_either_database(any_log):
    record_verified(any_log)
    head = any_log.verify().head
    assert any_log.report("faults", "first.html").head == head
    any_log.report("faults", "second.html")
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    assert any_log.verify().head == head


def test_markdown_has_every_section_and_the_tables_of_the_page(full):
    log, page = full
    written = log.report("full", "card.MD")
    text = Path("card.MD").read_text(encoding="utf-8")
    assert (written.format, written.sections) == ("markdown", EVERY_SECTION)
    assert text.startswith(f"# full\n\n**{log.compare('full').verdict}**")
    assert text.count("\n## ") == len(EVERY_SECTION) and "<" not in text
    tables = sum(each["tag"] == "table" for each in page.tags)
    # The leader's figures and the history become tables too.
    assert text.count("\n| :--") + text.count("\n| --:") == tables + 2


def test_the_command_says_what_it_wrote(log, cli):
    assert "report.html" in cli("report", "faults", "-o", "report.html").out
    told = cli("report", "faults", "--output", "report.md", "--json").json
    assert (told["file"], told["bytes"]) == ("report.md", os.path.getsize("report.md"))


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["fualts", "-o", "old.html"], 2, "Did you mean 'faults'?"),
        (["faults"], 2, "--output"),
        (["faults", "-o", "evallog.db"], 2, "the log itself"),
        (["faults", "-o", "absent/report.html"], 2, "Cannot write"),
        (["faults", "-o", "."], 2, "Cannot write"),
        (["faults", "-o", "old.html", "--db", "absent.db"], 4, "absent.db"),
    ],
)
def test_a_failure_leaves_every_file_as_it_was(log, cli, words, code, message):
    Path("old.html").write_text("last week's")
    before = sorted(os.listdir())
    assert message in cli("report", *words, expect=code).err
    assert sorted(os.listdir()) == before and Path("old.html").read_text() == "last week's"
    assert log.verify().ok


def cell_of(html):
    Path("cell.html").write_text(html, encoding="utf-8")
    cell = Page("cell.html")
    return cell.sections["header"], [each["tag"] for each in cell.tags]


def test_runs_and_comparisons_render_as_tables_in_a_notebook(full):
    log, _ = full
    run, comparison = log.show("full@champion"), log.compare("full")
    for result, expected in [
        (run, f"{rate(run.metrics['fbeta'])} {span(run.intervals['fbeta'])}"),
        (comparison, comparison.verdict),
        (log.runs("full"), run.id),
    ]:
        text, tags = cell_of(result._repr_html_())
        assert expected in text and {"table", "thead", "tbody"} <= set(tags)


def test_an_audit_in_a_notebook_has_a_row_for_each_finding(full):
    audit = full[0].audit("full")
    text, tags = cell_of(audit._repr_html_())
    assert tags.count("tr") == 1 + len(audit.findings) and "The audit passes" in text
    assert all(each["detail"] in text for each in audit.findings)
