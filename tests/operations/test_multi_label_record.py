"""`plan` and `record` with several labels to a row, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from helpers import REASON, WHY, counted
from label_helpers import (
    LABELS,
    assert_equals_sklearn,
    best_fbeta,
    plan_tags,
    record_tags,
    thresholds,
    wide,
)
from sklearn import metrics

import evallog
from evallog import InputError
from evallog.basics import limits

RARE = LABELS | {"rare": 0.008}


@pytest.fixture
def tags(log):
    plan_tags(log)
    return log


def fbeta_at(true, scores, cut, beta=2, weights=None):
    return metrics.fbeta_score(true, scores >= cut, beta=beta, sample_weight=weights)


def pooled(frame, labels):
    return frame[list(labels)].to_numpy().ravel(), frame[
        [f"{label}_score" for label in labels]
    ].to_numpy().ravel()


def test_a_run_equals_sklearn(any_log):
    plan_tags(any_log)
    run, validation, test = record_tags(any_log), wide(1), wide(2)
    cuts = thresholds(run)
    for label, cut in cuts.items():
        true, scores = validation[label], validation[f"{label}_score"]
        assert fbeta_at(true, scores, cut) == pytest.approx(best_fbeta(true, scores)[0])
    assert_equals_sklearn(run, test, cuts)
    true, scores = test[list(LABELS)], test[[f"{label}_score" for label in LABELS]]
    alerts = scores.to_numpy() >= [cuts[label] for label in LABELS]
    assert run.metrics["fbeta"] == pytest.approx(
        metrics.fbeta_score(true, alerts, beta=2, average="macro")
    )
    assert run.metrics["roc_auc"] == pytest.approx(metrics.roc_auc_score(true, scores))
    assert (
        run.worst_label
        == list(LABELS)[metrics.fbeta_score(true, alerts, beta=2, average=None).argmin()]
    )
    assert (run.labels, run.threshold, run.evidence) == (3, None, "verified")
    assert record_tags(any_log, test=test.sample(frac=1, random_state=0)).id == run.id
    assert any_log.show(run.id).by_label == run.by_label
    assert any_log.verify(recompute=True).ok


def test_sql_has_a_row_for_each_label(any_log, db):
    plan_tags(any_log)
    run = record_tags(any_log)
    engine = sqlalchemy.create_engine(db if "://" in db else f"sqlite:///{db}")
    with engine.connect() as connection:
        stored = connection.exec_driver_sql("SELECT label, threshold FROM run_labels").all()
    engine.dispose()
    assert dict(stored) == thresholds(run)


def test_a_label_has_the_figures_of_its_two_class_run(tags):
    run = record_tags(tags)
    columns = {"label_col": "spam", "score_col": "spam_score"}
    alone = tags.record("faults", model="gbm", validation=wide(1), test=wide(2), **columns)
    assert run.by_label["spam"]["threshold"] == alone.threshold
    assert run.by_label["spam"]["confusion"] == alone.confusion


def test_empty_cells_weights_and_groups(any_log):
    def messy(seed):
        frame = wide(seed).assign(w=np.arange(600) % 5 + 0.5, site=np.arange(600) % 2)
        frame.loc[::3, "scam"] = np.nan
        return frame

    plan_tags(any_log)
    validation, test = messy(1), messy(2)
    run = record_tags(any_log, validation=validation, test=test, weight_col="w", group_col="site")
    cuts = thresholds(run)
    assert_equals_sklearn(run, test, cuts, "w")
    assert [row["rows"] for row in run.by_label.values()] == [400, 600, 600]
    for site, rows in test.groupby("site"):
        assessed = {label: rows[rows[label].notna()] for label in LABELS}
        own = [
            fbeta_at(part[label], part[f"{label}_score"], cuts[label], weights=part.w)
            for label, part in assessed.items()
        ]
        assert run.groups["site"][str(site)]["metrics"]["fbeta"] == pytest.approx(np.mean(own))
    assert any_log.verify(recompute=True).ok


def test_counted_rows_equal_the_rows_written_out(tags):
    validation, test = (wide(seed).drop(columns="id").round(1) for seed in (1, 2))
    run = record_tags(tags, validation=counted(validation), test=counted(test), count_col="n")
    assert_equals_sklearn(run, test, thresholds(run))
    assert run.rows == 600 and tags.verify(recompute=True).ok


def test_a_label_that_is_assessed_only_where_it_alerts_is_pointed_out(tags):
    test = wide(2)
    test.loc[test.spam_score < thresholds(record_tags(tags, test_rows=3))["spam"], "spam"] = np.nan
    (note,) = [note for note in record_tags(tags, test=test).notes if "do not alert" in note]
    assert "'spam'" in note


def test_copies_of_a_row_in_one_cluster_do_not_narrow_the_interval(tags):
    copies = pd.concat([wide(2)] * 6).rename(columns={"id": "user"})
    files = {"validation": wide(1).rename(columns={"id": "user"}), "test": copies}
    plain, clustered = record_tags(tags), record_tags(tags, "again", cluster_col="user", **files)
    assert clustered.metrics["fbeta"] == pytest.approx(plain.metrics["fbeta"])
    widths = [np.ptp(run.intervals["fbeta"]) for run in (plain, clustered)]
    assert widths[1] == pytest.approx(widths[0], rel=0.35)
    assert tags.verify(recompute=True).ok


def test_each_fold_is_judged_at_the_other_folds_thresholds(any_log):
    plan_tags(any_log)
    rows = wide(1, labels=RARE).assign(fold=np.arange(600) % 3)
    run = any_log.record("tags", model="gbm", validation=rows, fold_col="fold")
    alerts = pd.DataFrame(False, rows.index, list(RARE))
    for fold, held_out in rows.groupby("fold"):
        others = rows[rows.fold != fold]
        cuts = thresholds(any_log.record("tags", model=f"without {fold}", validation=others))
        for label, cut in cuts.items():
            alerts.loc[held_out.index, label] = held_out[f"{label}_score"] >= cut
    for average, figures in (("macro", run.metrics), ("micro", run.micro)):
        expected = metrics.fbeta_score(rows[list(RARE)], alerts, beta=2, average=average)
        assert figures["fbeta"] == pytest.approx(expected)
    assert any_log.verify(recompute=True).ok


@pytest.mark.parametrize("positives", [0, 9, 10])
def test_a_label_with_under_ten_positives_takes_the_shared_threshold(tags, positives):
    validation = wide(1)
    validation.loc[validation.threat.cumsum() > positives, "threat"] = 0
    run = record_tags(tags, validation=validation)
    shared = [label for label, row in run.by_label.items() if row["shared_threshold"]]
    assert shared == (["threat"] if positives < 10 else [])
    assert any("shared threshold" in note for note in run.notes) == bool(shared)
    true, scores = pooled(validation, LABELS if shared else ["threat"])
    cut = thresholds(run)["threat"]
    assert fbeta_at(true, scores, cut) == pytest.approx(best_fbeta(true, scores)[0])
    assert run.evidence == "verified" and tags.verify(recompute=True).ok


def test_a_label_without_positives_is_named_and_left_out_of_the_mean(tags):
    test = wide(2).assign(threat=0)
    run = record_tags(tags, test=test)
    assert_equals_sklearn(run, test, thresholds(run))
    assert any("No row is positive for label 'threat'" in note for note in run.notes)
    assert run.worst_label != "threat" and tags.verify(recompute=True).ok
    data = run._source.run.data
    assert data.by_label["threat"].prevalence == 0
    assert data.prevalence == pytest.approx(test[list(LABELS)].to_numpy().mean())
    with pytest.raises(InputError, match="nothing to measure"):
        record_tags(tags, test=wide(3).assign(**dict.fromkeys(LABELS, 0)))


def test_a_label_has_its_own_beta_and_floor(any_log):
    plan_tags(any_log)
    any_log.plan("tags", for_label="spam", beta=0.5, rationale=REASON)
    any_log.plan("tags", for_label="threat", min_recall=0.99)
    run, validation = record_tags(any_log), wide(1)
    cuts = thresholds(run)
    assert_equals_sklearn(run, wide(2), cuts, betas={"spam": 0.5})
    assert fbeta_at(validation.spam, validation.spam_score, cuts["spam"], 0.5) == pytest.approx(
        best_fbeta(validation.spam, validation.spam_score, 0.5)[0]
    )
    assert metrics.recall_score(validation.threat, validation.threat_score >= cuts["threat"]) == 1
    assert [bool(row["floors"]) for row in run.by_label.values()] == [False, False, True]
    with pytest.raises(evallog.Refused, match="amend"):
        any_log.plan("tags", for_label="scam", beta=4, rationale=REASON)
    any_log.plan("tags", for_label="spam", unset="beta", amend=WHY)
    assert record_tags(any_log, test_rows=3).by_label["spam"]["beta"] == 2
    assert any_log.verify(recompute=True).ok


def test_a_floor_must_hold_for_each_label(log):
    plan_tags(log, min_recall=0.6)
    test = wide(2)
    test["threat_score"] = test.threat_score.where(np.arange(600) % 2 == 0, test.threat_score / 99)
    run = record_tags(log, test=test)
    assert run.metrics["recall"] > 0.6 and not run.floors_met
    assert [label for label, row in run.by_label.items() if not row["floors_met"]] == ["threat"]
    with pytest.raises(evallog.Refused, match="threat"):
        log.promote(run, reason=WHY)


def test_terms_for_a_label_need_a_multi_label_plan_and_that_label(tags):
    with pytest.raises(InputError, match="changes a multi-label plan"):
        tags.plan("faults", for_label="spam", min_recall=0.5)
    with pytest.raises(InputError, match="holds for every label"):
        tags.plan("tags", for_label="spam", max_test_looks=3)
    tags.plan("tags", for_label="spma", min_recall=0.5)
    with pytest.raises(InputError, match="terms for label 'spma'"):
        record_tags(tags)
    tags.plan("tags", for_label="spma", unset="min_recall", amend=WHY)
    assert record_tags(tags).floors_met


def matrices(seed, labels, rows=40):
    rng = np.random.default_rng(seed)
    true = (rng.random((rows, labels)) < 0.4).astype(int)
    return true, 1 / (1 + np.exp(1 - 2 * true - rng.normal(size=true.shape)))


@pytest.mark.heavy
def test_a_thousand_labels_work(any_log):
    plan_tags(any_log)
    true, scores = matrices(2, 1000)
    run = any_log.record("tags", model="gbm", validation=matrices(1, 1000), test=(true, scores))
    alerts = scores >= [thresholds(run)[str(label)] for label in range(1000)]
    expected = metrics.fbeta_score(true, alerts, beta=2, average="macro")
    assert run.metrics["fbeta"] == pytest.approx(expected)


def test_more_labels_are_refused(tags):
    with pytest.raises(InputError, match="1,001"):
        tags.record("tags", model="gbm", validation=matrices(1, 1001))


@pytest.mark.parametrize("form", ["columns", "matrices", "lists"])
def test_under_another_plan_such_input_points_here(log, form):
    lists = pd.DataFrame({"label": [["a", "b"], [], ["a"]], "score": [0.9, 0.2, 0.4]})
    given = {"columns": wide(1), "matrices": matrices(1, 4), "lists": lists}[form]
    with pytest.raises(InputError, match="multi_label"):
        log.record("faults", model="gbm", validation=given)


def test_counts_and_tables_past_the_row_limit_are_ruled_out(tags, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    with pytest.raises(InputError, match="bare counts or rates do not go with"):
        tags.record("tags", model="gbm", tp=1, fp=2, fn=3, tn=4, threshold_source="fixed")
    table = duckdb.from_df(wide(1))
    assert tags.record("tags", model="gbm", validation=table).labels == 3
    monkeypatch.setattr(limits, "ROWS", 100)
    with pytest.raises(InputError, match="past the row limit do not go with"):
        tags.record("tags", model="gbm", validation=table)
