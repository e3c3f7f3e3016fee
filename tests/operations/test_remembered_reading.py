"""Later files of a model are read as its run's files were, also where only alerts have labels."""

import pytest
from helpers import simulated
from sklearn.metrics import confusion_matrix

import evallog


def two_scores(rows_seed):
    """A table with a raw score under a usual name, and the calibrated one that the run uses."""
    frame = simulated(rows_seed, rows=600, prevalence=0.15).rename(columns={"score": "prob"})
    return frame.assign(prob_cal=frame.prob**3, bad=frame.label, label=1 - frame.label)


@pytest.fixture
def run(log):
    files = {"validation": two_scores(1), "test": two_scores(2)}
    return log.record("faults", model="m", score_col="prob_cal", label_col="bad", **files)


def cells(frame, threshold, score="prob_cal"):
    tn, fp, fn, tp = confusion_matrix(frame.bad, frame[score] >= threshold).ravel()
    return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}


def counts(log):
    (row,) = log.sql_rows("SELECT events, alerts, confirmed, missed FROM observations")[1]
    return tuple(row.values())


def test_observe_record_and_submit_use_the_runs_columns(log, run):
    batch = two_scores(3)
    right = cells(batch, run.threshold)
    alerts = right["tp"] + right["fp"]
    unlabelled = batch.drop(columns=["bad", "label"])
    submitted = log.submit("faults", model="m", threshold_from=run, test=unlabelled, test_set="q")
    assert submitted.alerts == alerts
    assert log.record("faults", model="m", threshold_from=run, test=batch).confusion == right
    log.observe(run, batch=batch)
    assert counts(log) == (600, alerts, right["tp"], right["fn"])


def test_a_column_that_the_user_names_comes_first(log, run, caplog):
    batch = two_scores(3)
    again = log.record("faults", model="m", threshold_from=run, test=batch, score_col="prob")
    assert again.confusion == cells(batch, run.threshold, "prob") and "prob_cal" not in caplog.text


def test_a_table_without_the_runs_score_column_gets_a_warning(log, run, caplog):
    log.observe(run, batch=two_scores(3).drop(columns="prob_cal"))
    assert "read its scores from 'prob_cal'" in caplog.text and 'score_col="prob"' in caplog.text


def test_the_meaning_of_a_models_answers_is_remembered(log):
    def answers(seed):
        frame = simulated(seed, rows=600)
        return frame.assign(said=(frame.score > 0.4).map({True: "alarm", False: "calm"}))

    meaning = {"prediction_col": "said", "map_class": {"alarm": 1, "calm": 0}}
    run = log.record("faults", model="m", test=answers(2), threshold_source="fixed", **meaning)
    log.observe(run, batch=(batch := answers(3)))
    assert counts(log)[1] == (batch.said == "alarm").sum()


@pytest.mark.parametrize("drop_missing", [False, True])
def test_labels_on_the_alerts_alone_give_precision_and_no_recall(log, run, drop_missing):
    batch = two_scores(3)
    right = cells(batch, run.threshold)
    reviewed = batch.assign(bad=batch.bad.where(batch.prob_cal >= run.threshold))
    observed = log.observe(run, batch=reviewed, drop_missing=drop_missing).observed
    assert counts(log) == (600, right["tp"] + right["fp"], right["tp"], None)
    assert observed["precision"] == pytest.approx(right["tp"] / (right["tp"] + right["fp"]))
    assert observed["recall"] is None


def test_labels_on_only_some_alerts_are_never_dropped_into_a_perfect_recall(log, run):
    batch = two_scores(3)
    some = (batch.prob_cal >= run.threshold) & (batch.index % 4 > 0)
    with pytest.raises(evallog.InputError, match="would hide the misses") as caught:
        log.observe(run, batch=batch.assign(bad=batch.bad.where(some)), drop_missing=True)
    assert "drop_missing" not in caught.value.message


def test_labels_missing_on_both_sides_can_be_dropped(log, run):
    batch = two_scores(3)
    gaps = batch.assign(bad=batch.bad.where(batch.index % 10 > 0))
    with pytest.raises(evallog.InputError, match="drop_missing=True"):
        log.observe(run, batch=gaps)
    log.observe(run, batch=gaps, drop_missing=True)
    right = cells(gaps.dropna(), run.threshold)
    assert counts(log) == (540, right["tp"] + right["fp"], right["tp"], right["fn"])


def test_an_observation_of_absurd_size_leaves_the_log_usable(log, run):
    log.promote(run, reason="It is the only model so far.")
    log.observe(run, events=9 * 10**15, alerts=10**15, confirmed=10**14, missed=10**14, days=1)
    assert log.status().experiments and log.audit().findings and log.report("faults", "r.md")
