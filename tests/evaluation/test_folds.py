"""Cross-validation from one out-of-fold file."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, refused, simulated
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, fbeta_score, roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import evallog

FOLDS = {"fold_col": "fold"}
REPEATS = {"fold_col": "fold", "repeat_col": "repeat"}


def out_of_fold(model=0, repeats=1, **more):
    """Simulated."""
    parts = []
    for repeat in range(repeats):
        rows = simulated(1, 10 * model + repeat, rows=600, **more)
        fold = np.random.default_rng(repeat).permutation(600) % 4
        parts.append(rows.assign(fold=fold, repeat=repeat))
    return pd.concat(parts, ignore_index=True)


def best_f2(rows):
    """The highest F2 of any threshold, by brute force."""
    alerts = rows["score"].to_numpy() >= rows["score"].to_numpy()[:, None]
    label = rows["label"].to_numpy()
    return (5 * (alerts @ label) / (4 * label.sum() + alerts.sum(1))).max()


def f2(rows, threshold):
    return fbeta_score(rows["label"], rows["score"] >= threshold, beta=2)


def rules(run):
    return {each["rule"] for each in run.findings}


def test_folds_differ_in_scale(log, cli):
    rows = out_of_fold()
    assert "folds-differ-in-scale" not in rules(
        log.record("faults", model="alike", validation=rows, **FOLDS)
    )
    rows["score"] += rows["fold"]
    run = log.record("faults", model="offset", validation=rows, **FOLDS)
    within = np.mean([roc_auc_score(f["label"], f["score"]) for _, f in rows.groupby("fold")])
    assert run.metrics["roc_auc"] == pytest.approx(roc_auc_score(rows["label"], rows["score"]))
    assert run.cross_validation["mean_of_folds"]["roc_auc"] == pytest.approx(within)
    shown = cli("show", run.id, "--full").prose
    assert "pooled ROC AUC" in shown and f"{within:.3f}" in shown
    assert "folds-differ-in-scale" in rules(run)


def test_leave_one_out_on_noise_is_not_called_inverted(log, cli):
    noise, labels = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 4 == 0
    scores = cross_val_predict(
        LogisticRegression(C=1e-3), noise, labels, cv=LeaveOneOut(), method="predict_proba"
    )
    rows = pd.DataFrame({"label": labels.astype(int), "score": scores[:, 1], "fold": range(40)})
    run = log.record("faults", model="noise", validation=rows, **FOLDS)
    assert run.metrics["roc_auc"] == 0
    assert "folds-differ-in-scale" in rules(run) and "scores-inverted" not in rules(run)
    shown = cli("show", run.id).prose
    assert "lower-is-positive" not in shown and "wrong way round" not in shown


def test_scores_that_are_inverted_within_the_folds_are_still_noticed(log):
    rows = out_of_fold().assign(score=lambda rows: 1 - rows["score"])
    assert "scores-inverted" in rules(log.record("faults", model="m", validation=rows, **FOLDS))


def test_each_fold_is_judged_at_the_threshold_of_the_others(any_log):
    rows = out_of_fold(repeats=3)
    run = any_log.record("faults", model="m", validation=rows, **REPEATS)
    found, by_repeat = run.cross_validation, np.zeros((3, 4))
    assert (found["folds"], found["repeats"], len(found["by_fold"])) == (4, 3, 12)
    for each in found["by_fold"]:
        repeat = rows[rows["repeat"] == int(each["repeat"])]
        held_out = repeat["fold"] == int(each["fold"])
        own, others = repeat[held_out], repeat[~held_out]
        assert f2(others, each["threshold"]) == pytest.approx(best_f2(others))
        assert each["metrics"]["fbeta"] == pytest.approx(f2(own, each["threshold"]))
        cells = confusion_matrix(own["label"], own["score"] >= each["threshold"])
        by_repeat[int(each["repeat"])] += cells.ravel()
    _, fp, fn, tp = by_repeat.T
    assert run.metrics["fbeta"] == pytest.approx(np.mean(5 * tp / (5 * tp + 4 * fn + fp)))
    assert (run.rows, run.support) == (600, rows["label"].sum() / 3)
    assert f2(rows, run.threshold) == pytest.approx(best_f2(rows))
    assert (run.split, run.evidence) == ("validation", "verified")
    assert any_log.verify(recompute=True).ok


def test_repeats_are_not_new_rows(log):
    once = out_of_fold()
    thrice = pd.concat(once.assign(repeat=each) for each in range(3))
    first = log.record("faults", model="a", validation=once, **FOLDS)
    second = log.record("faults", model="b", validation=thrice.sample(frac=1), **REPEATS)
    assert second.intervals["fbeta"] == pytest.approx(first.intervals["fbeta"])
    result = log.compare("faults")
    assert result.paired and result.pairs[0]["difference"] == pytest.approx(0)


def test_the_threshold_goes_to_test(log):
    rows, test = out_of_fold(), simulated(2)
    alone = log.record("faults", model="m", validation=rows, **FOLDS)
    run = log.record("faults", model="m", validation=rows, test=test, **FOLDS)
    assert (run.split, run.threshold) == ("test", alone.threshold)
    assert run.metrics["fbeta"] == pytest.approx(f2(test, run.threshold))
    assert run.cross_validation == alone.cross_validation
    lent = log.record("faults", model="m", test=simulated(3), threshold_from=alone)
    assert (lent.threshold, lent.evidence) == (alone.threshold, "verified")
    assert log.verify(recompute=True).ok


def test_plain_validation_runs_are_ranked_apart(log):
    log.record("faults", model="weak", validation=out_of_fold(1, skill=1), **FOLDS)
    log.record("faults", model="strong", validation=out_of_fold(2), **FOLDS)
    log.record("faults", model="tuned", validation=out_of_fold(3))
    result = log.compare("faults")
    assert (result.winner, result.cross_validated, result.paired) == ("strong", True, True)
    (left_out,) = result.left_out
    assert left_out["models"] == ["tuned"] and "optimistic" in left_out["reason"]


def test_promotion_needs_the_plan_to_say_so(log):
    run = log.record("faults", model="m", validation=out_of_fold(), **FOLDS)
    with pytest.raises(evallog.Refused, match="promote_on"):
        log.promote(run, reason="There is no test set.")
    log.plan("small", beta=2, rationale=REASON, promote_on="cross-validation")
    run = log.record("small", model="m", validation=out_of_fold(1), **FOLDS)
    assert log.promote(run, reason="There is no test set.").run == run.id
    with pytest.raises(evallog.Refused):
        log.promote(log.record("small", model="p", validation=out_of_fold(2)), reason="Its score.")


def test_rows_that_are_promoted_on_count_as_seen(log):
    log.plan("small", beta=2, rationale=REASON, promote_on="cross-validation")
    for name in ("faults", "small"):
        log.record(name, model=name, validation=out_of_fold(len(name)), **FOLDS)
        log.plan(name, beta=0.5, amend=WHY)
    assert "plan-after-test" in rules(
        log.record("small", model="b", validation=out_of_fold(1), **FOLDS)
    )
    log.plan("free", beta=2, rationale=REASON)
    other = simulated(9).assign(fold=np.arange(2000) % 5)
    log.record("free", model="a", validation=other, **FOLDS)
    log.plan("free", beta=0.5, amend=WHY)
    assert "plan-after-test" not in rules(log.record("free", model="a", validation=other, **FOLDS))


def test_out_of_fold_rows_in_the_test_set_are_refused(log):
    rows = out_of_fold(repeats=2)
    with refused("splits-overlap"):
        log.record("faults", model="m", validation=rows, test=rows[600:900], **REPEATS)


def test_a_cluster_in_two_folds_is_flagged(log):
    rows = out_of_fold().assign(loose=np.arange(600) // 5)
    rows["whole"] = rows["loose"] * 4 + rows["fold"]
    for column in ("loose", "whole"):
        run = log.record("faults", model=column, validation=rows, cluster_col=column, **FOLDS)
        assert ("splits-share-clusters" in rules(run)) == (column == "loose")
    assert log.verify(recompute=True).ok


def test_many_classes_and_weights(log):
    rng = np.random.default_rng(0)
    label = rng.choice(3, 300)
    scores = rng.normal(size=(300, 3)) + 2 * np.eye(3)[label]
    rows = pd.DataFrame(scores, columns=["a", "b", "c"])
    rows = rows.assign(label=rows.columns[label], fold=np.arange(300) % 3, w=rng.random(300))
    options = {"class_score": {name: name for name in "abc"}, "weight_col": "w", **FOLDS}
    run = log.record("faults", model="m", validation=rows, **options)
    expected = fbeta_score(label, scores.argmax(1), beta=2, average="macro", sample_weight=rows.w)
    assert run.metrics["fbeta"] == pytest.approx(expected)
    assert len(run.cross_validation["by_fold"]) == 3
    assert log.verify(recompute=True).ok


def changed(rows, at, **values):
    rows = rows.astype(object)
    rows.loc[at, list(values)] = list(values.values())
    return rows


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.assign(fold=1), "only one fold"),
        (lambda rows: changed(rows, 5, fold=None), "line 7.*'fold'"),
        (lambda rows: changed(rows, 5, repeat=None), "line 7.*'repeat'"),
        (lambda rows: changed(rows, 5, id=rows["id"][4]), "s1-1004"),
        (lambda rows: changed(rows, 605, label=1 - rows["label"][605]), "other labels"),
        (lambda rows: rows[:-1], "600 and 599"),
        (lambda rows: rows.assign(fold=rows["fold"] * (1 - rows["label"])), "all the positives"),
    ],
)
def test_bad_folds_get_one_message_and_write_nothing(log, spoil, message):
    spoil(out_of_fold(repeats=2)).to_csv("oof.csv", index=False)
    with pytest.raises(evallog.InputError, match=message):
        log.record("faults", model="m", validation="oof.csv", id_col="id", **REPEATS)
    assert log.verify().entries == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": out_of_fold(repeats=2), **FOLDS}, "repeat.col"),
        ({"validation": out_of_fold(repeats=2), "repeat_col": "repeat"}, "fold.col"),
        ({"test": out_of_fold(), "threshold": 0.5, "threshold_source": "fixed", **FOLDS}, "across"),
    ],
)
def test_options_that_do_not_fit_name_the_remedy(log, options, message):
    with pytest.raises(evallog.InputError, match=message):
        log.record("faults", model="m", **options)


def test_export_prune_and_report(log, db, cli):
    runs = [
        log.record("faults", model=f"m{at}", validation=out_of_fold(at, 2), **REPEATS)
        for at in (1, 2)
    ]
    log.export("all.jsonl")
    with evallog.connect(db) as copy:
        copy.import_log("all.jsonl")
        assert copy.verify(recompute=True).ok
        assert copy.compare("faults").to_dict() == log.compare("faults").to_dict()
    log.report("faults", "report.md")
    with open("report.md", encoding="utf-8") as file:
        text = file.read()
    assert "Fold by fold" in text and "optimistic" not in text
    assert "Cross-validation in 4 folds" in cli("show", runs[0].id).prose
    log.prune("faults")
    assert log.show(runs[0].id).intervals == runs[0].intervals
    assert log.verify(recompute=True).ok


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_threshold_tuned_on_the_folds_is_not_cross_validated(log, repeats):
    given = {"model": "m", "validation": out_of_fold(repeats=repeats), **REPEATS}
    tuned = log.record("faults", **given).threshold - 1e-9
    with pytest.raises(evallog.InputError, match="judged on them too"):
        log.record("faults", threshold=tuned, threshold_source="validation", **given)
    log.plan("small", beta=2, rationale=REASON, promote_on="cross-validation")
    with refused("threshold-is-test-optimum") as caught:
        log.record("small", threshold=tuned, threshold_source="fixed", **given)
    assert "TEST_FILE" not in caught.value.message
    assert log.record("small", threshold=0.5, threshold_source="fixed", **given).cross_validation
    assert log.verify(recompute=True).ok


@pytest.mark.parametrize("also", [None, "beta", "test"])
def test_a_plan_may_come_to_promote_on_folds_if_no_goal_moves(log, also):
    given = {"model": "m", "validation": out_of_fold(), **FOLDS}
    old = log.record("faults", **given)
    if also == "beta":
        log.plan("faults", beta=0.5, amend=WHY)
    if also == "test":
        log.record("faults", test=simulated(2), **given)
    log.plan("faults", promote_on="cross-validation", amend=WHY)
    with pytest.raises(evallog.Refused, match="record it again"):
        log.promote(old, reason="There is no test set.")
    assert ("plan-after-test" in rules(log.record("faults", **given))) == bool(also)


def test_folds_that_are_each_sorted_by_label_are_not_a_series(log):
    rows = out_of_fold(skill=1).assign(band=lambda rows: rows["score"] > rows["score"].median())
    rows = rows.sort_values(["fold", "label", "band"])
    assert "rows-dependent" in rules(log.record("faults", model="a", validation=rows))
    assert "rows-dependent" not in rules(log.record("faults", model="b", validation=rows, **FOLDS))


@pytest.mark.parametrize("without", [[], ["id"]])
def test_a_row_that_one_repeat_lacks_is_dropped_from_all(log, without):
    rows = out_of_fold(repeats=2).drop(columns=without)
    gaps = rows.assign(score=rows["score"].drop([3, 605]))
    run = log.record("faults", model="a", validation=gaps, drop_missing=True, **REPEATS)
    whole = log.record("faults", model="b", validation=rows.drop([3, 5, 603, 605]), **REPEATS)
    assert (run.rows, run.metrics) == (598, whole.metrics)


def test_folds_are_told_from_other_splits(log, cli):
    log.record("faults", model="m", validation=out_of_fold(), **FOLDS)
    assert "m takes the lead on cross-validation" in cli("history", "faults").prose
    run = log.record("faults", model="m", validation=out_of_fold(), test=simulated(2), **FOLDS)
    assert "folds are of the validation rows" in cli("show", run.id, "--full").prose
    with pytest.raises(evallog.InputError, match="no folds"):
        log.observe(run, batch=out_of_fold(repeats=2), **REPEATS)
