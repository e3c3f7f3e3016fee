"""The report and the pages of a multi-label experiment."""

import numpy as np
import pandas as pd
import pytest
import report_cases as cases
from label_helpers import LABELS, best_fbeta, plan_tags, record_tags, scores_of, thresholds, wide
from report_cases import HOSTILE, Page, prose
from sklearn import metrics
from ui_helpers import Client

import evallog

SECTIONS = ["card", "plan", "findings", "ranking", "labels", "beta"]


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """The folder with the log and the reports of `cases.tagged`, and its two runs."""
    folder = tmp_path_factory.mktemp("tagged")
    with evallog.connect(folder / "log.db") as log:
        experiment = cases.tagged(log)
        for name in ("report.html", "report.md"):
            log.report(experiment, folder / name)
        linear, gbm = (log.show(row["id"]) for row in log.run_rows(experiment))
        assert gbm.by_label and linear.by_label
    return folder, gbm, linear


def report_of(log):
    log.report("tags", "report.html")
    return Page("report.html")


def test_only_sections_that_mean_something_are_there(tagged):
    folder, *_ = tagged
    page = Page(folder / "report.html")
    rest = ["deployment", "observations", "history", "digest"]
    assert list(page.sections) == ["header", *SECTIONS, *rest]
    assert set(page.charts) == {"ranking", "labels", "every-label", "beta"}
    for name in ("header", "card"):
        assert "class" not in page.sections[name].replace("hides a class", "")


@pytest.mark.parametrize("file", ["report.html", "report.md"])
def test_the_table_has_each_labels_figures(tagged, file):
    folder, gbm, linear = tagged
    section, test = prose(folder / file)["labels"], cases.tagged_rows(2, "gbm")
    for label in ("spam", "tag 3", "threat"):
        true, alerts = test[label], test[f"{label}_score"] >= thresholds(gbm)[label]
        beta = 4 if label == "threat" else 2
        precision, recall, fbeta, support = (
            figure[1] for figure in metrics.precision_recall_fscore_support(true, alerts, beta=beta)
        )
        low, high = gbm.by_label[label]["intervals"]["fbeta"]
        assert (
            f"{label} {support} {fbeta:.3f} [{low:.3f}, {high:.3f}] {beta} {precision:.3f} "
            f"{recall:.3f} {alerts.sum()} {'met' if label == 'threat' else 'none'} "
            f"{linear.by_label[label]['metrics']['fbeta']:.3f} {thresholds(gbm)[label]!r}"
        ) in section
    assert "never 0 n/a" in section and "left out of the macro averages" in section
    reversed_on = section.partition("Where the order reverses")[2].partition("Every label of")[0]
    assert "spam linear" in reversed_on and "tag" not in reversed_on


def test_the_charts_show_the_labels_with_positives(tagged):
    folder, gbm, _ = tagged
    charts = Page(folder / "report.html").charts
    rows = [row for row in gbm.by_label.values() if row["support"]]
    (marks,) = charts["every-label"]["data"]
    expected = sorted((row["support"], row["metrics"]["fbeta"]) for row in rows)
    assert np.allclose(sorted(zip(marks["x"], marks["y"], strict=True)), expected, atol=1e-4)
    weakest = sorted(row["metrics"]["fbeta"] for row in rows)[:12]
    assert charts["labels"]["data"][1]["x"] == pytest.approx(weakest, abs=1e-4)


def test_the_first_screen_shows_the_label_in_trouble_and_the_plan_its_own_terms(tagged):
    folder, gbm, _ = tagged
    sections = Page(folder / "report.html").sections
    batch = cases.tagged_rows(3, "gbm in service")
    recall = metrics.recall_score(batch.threat, batch.threat_score >= thresholds(gbm)["threat"])
    assert f"the label 'threat' recall {recall:.3f} expected" in sections["header"]
    assert f"micro F2 {gbm.micro['fbeta']:.3f}" in sections["header"]
    assert "threat beta 4, min_recall 0.6 A missed threat may cost a life." in sections["plan"]


def test_a_labels_name_stays_text(tagged):
    folder, gbm, linear = tagged
    page = Page(folder / "report.html")
    assert HOSTILE.partition("\x1b")[0] in page.sections["labels"]
    assert not [tag for tag in page.tags if tag["tag"] == "img" or tag.get("href") == "x"]
    assert "<img" not in str(page.charts) and "<img" not in (folder / "report.md").read_text(
        "utf-8"
    )
    client = Client(folder / "log.db")
    for address in ("/experiments/tags", f"/runs/{gbm.id}", f"/diff/{linear.id}/{gbm.id}"):
        text = client(address).response.text
        assert "&lt;img" in text and "<img" not in text, address
        assert "sortable" in text and "/static/page.js" in text, address
    listing = client("/runs").response.text
    assert "sums over the labels" in listing and "rarest class" not in listing


def test_the_card_sets_the_mean_on_validation_beside_test(log):
    plan_tags(log)
    run, rows = record_tags(log), wide(1)
    best = np.mean([best_fbeta(rows[label], rows[f"{label}_score"])[0] for label in LABELS])
    card = report_of(log).sections["card"]
    assert f"macro F2 {best:.3f} {run.metrics['fbeta']:.3f} [" in card
    assert "prevalence" not in card and "NPV" not in card


def _decisions(frame):
    alerts = {f"{label}_pred": frame[f"{label}_score"] > 0.4 for label in LABELS}
    return pd.concat([frame[list(LABELS)], pd.DataFrame(alerts)], axis=1)


def _grouped(frame):
    rows = np.arange(len(frame))
    return frame.assign(lang=np.where(rows % 2, "de", "en"), who=rows // 3, fold=rows // 3 % 3, w=2)


KINDS = {
    "folds and test": ({}, {"validation": _grouped(wide(1)), "fold_col": "fold"}),
    "folds alone": ({}, {"validation": _grouped(wide(1)), "fold_col": "fold", "test": None}),
    "validation alone": ({"metric": "mcc"}, {"test": None}),
    "decisions": (
        {"metric": "expected_cost", "cost_fn": 9, "cost_fp": 1},
        {"validation": None, "test": _decisions(wide(2)), "threshold_source": "fixed"},
    ),
    "groups, clusters and weights": (
        {"metric": "savings", "cost_fn": 9, "cost_fp": 1, "events_per_day": 100},
        {"validation": _grouped(wide(1)), "test": _grouped(wide(2)).eval("who = who + 1000")}
        | {"group_col": "lang", "cluster_col": "who", "weight_col": "w"},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_is_reported_and_drawn(log, kind):
    terms, given = KINDS[kind]
    plan_tags(log, **terms)
    run = record_tags(log, **given)
    if run.split == "test" and kind != "decisions":
        log.observe(run, batch=scores_of(_grouped(wide(3))))
    page, metric = report_of(log), run.metric
    values = sorted(row["metrics"][metric] for row in run.by_label.values())
    assert sorted(page.charts["labels"]["data"][1]["x"]) == pytest.approx(values, rel=1e-4)
    assert f"{run.metrics[metric]:.3f}" in page.sections["card"]
    assert "nan" not in " ".join(page.sections.values()).split()
    assert "by label" in run.plot().layout.title.text
    assert run.worst_label in Client()(f"/runs/{run.id}").response.text


@pytest.mark.parametrize(("floor", "unchecked"), [("min_specificity", False), ("min_recall", True)])
def test_the_table_calls_a_floor_unchecked_just_where_show_does(log, floor, unchecked):
    plan_tags(log, **{floor: 0.1})
    run = record_tags(log, test=wide(2).assign(threat=0))
    log.report("tags", "report.html")
    assert ("unchecked" in run.to_text(full=True)) == unchecked
    assert ("unchecked" in prose("report.html")["labels"]) == unchecked
