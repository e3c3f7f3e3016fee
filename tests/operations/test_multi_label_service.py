"""`observe`, `errors`, the audit and `show` for multi-label runs, against scikit-learn."""

import pandas as pd
import pytest
from label_helpers import LABELS, plan_tags, record_tags, scores_of, thresholds, wide
from sklearn import metrics

from evallog import InputError

WHY = "It is the best that we have."


@pytest.fixture
def run(log):
    plan_tags(log)
    return record_tags(log)


def alerts_of(run, frame):
    cuts = thresholds(run)
    return pd.DataFrame({label: frame[f"{label}_score"] >= cuts[label] for label in LABELS})


def test_a_labelled_batch_gives_each_label_and_their_mean(log, run):
    batch = wide(3)
    true, alerts = batch[list(LABELS)], alerts_of(run, batch)
    seen = log.observe(run, batch=batch, days=2)
    by_label = metrics.precision_recall_fscore_support(true, alerts, beta=2)
    for name, values in zip(("precision", "recall", "fbeta"), by_label, strict=False):
        own = [seen.by_label[label].observed[name] for label in LABELS]
        assert own == pytest.approx(values)
        assert seen.observed[name] == pytest.approx(values.mean())
        assert seen.expected[name] == pytest.approx(run.metrics[name])
    assert (seen.events, seen.alerts) == (len(batch), alerts.to_numpy().sum())
    assert seen.observed["alerts_per_day"] == seen.alerts / 2
    assert "raise no warning" in seen.to_text()
    assert log.observe(run, batch=batch.iloc[::-1], days=2).id == seen.id


def test_a_batch_without_labels_gives_only_alerts(log, run):
    batch = wide(3)
    batch["spam_score"] = batch.spam_score**3
    seen = log.observe(run, batch=scores_of(batch))
    counts = {label: part.alerts for label, part in seen.by_label.items()}
    assert counts == alerts_of(run, batch).sum().to_dict()
    assert seen.observed["recall"] is seen.observed["precision"] is None
    assert [label for label, part in seen.by_label.items() if part.alert_rate_left] == ["spam"]
    assert "spam: The alert rate" in seen.to_text() and "n/a" not in seen.to_text()


def test_each_label_of_a_batch_is_measured_as_far_as_it_was_assessed(log, run, caplog):
    batch = wide(3)
    alerts = alerts_of(run, batch)
    given = batch.drop(columns="threat").assign(
        scam=batch.scam.where(alerts.scam), spam=batch.spam.where(batch.index % 2 == 0)
    )
    scam, spam, threat = (part.observed for part in log.observe(run, batch=given).by_label.values())
    # Only the alerts of scam were reviewed, which would make its recall look perfect.
    assert scam["precision"] == pytest.approx(metrics.precision_score(batch.scam, alerts.scam))
    assert scam["recall"] is threat["recall"] is threat["precision"] is None
    assert spam["recall"] == pytest.approx(metrics.recall_score(batch.spam[::2], alerts.spam[::2]))
    assert [part["alerts"] for part in (scam, spam, threat)] == alerts.sum().tolist()
    assert "overstate recall" in caplog.text


def test_counts_are_of_one_label_and_say_so_everywhere(log, run, cli):
    log.promote(run, reason=WHY)
    counts = ("observe", run.id, "--events", 1000, "--alerts", 300, "--confirmed", 150)
    assert "--for-label NAME" in cli(*counts, expect=2).err
    assert "'spam'?" in cli(*counts, "--for-label", "spamm", expect=2).err
    assert "For the label 'spam' alone" in cli(*counts, "--for-label", "spam").prose
    (row,) = log.show(run).observations
    assert (row["for_label"], row["precision"]) == ("spam", 0.5)
    assert "'spam'" in cli("status", "tags").prose
    assert "Only 'spam'" in cli("show", run.id, "--full").prose


def test_one_failing_label_is_not_hidden_by_the_mean(log):
    plan_tags(log, min_recall=0.5)
    run = record_tags(log)
    batch = wide(3, rows=2000)
    batch["scam_score"] = wide(3, rows=2000, skill=0.5).scam_score
    seen = log.observe(run, batch=batch)
    assert seen.observed["recall"] > 0.5
    assert [(one["label"], one["clear"]) for one in seen.floors_breached] == [("scam", True)]
    details = {found["rule"]: found["detail"] for found in log.show(run).findings}
    assert "'scam'" in details["floor-breached"] and "'spam'" not in details["prior-shift"]
    log.observe(run, batch=batch, note="And so it stays.")
    (shift,) = (found for found in log.show(run).findings if found["rule"] == "prior-shift")
    assert shift["detail"].count("for 'scam', recall was") == 1


def wrong_cells(run, frame):
    wrong = (alerts_of(run, frame) != frame[list(LABELS)]) & frame[list(LABELS)].notna()
    return {(frame.id[row], label) for label in LABELS for row in frame.index[wrong[label]]}


def test_errors_lists_each_wrong_cell_and_none_that_was_not_assessed(log):
    plan_tags(log)
    rows = wide(1)
    rows["spam"] = rows.spam.where(rows.index % 3 > 0)
    run = record_tags(log, validation=rows)
    found = log.errors(run, data=rows.sample(frac=1, random_state=0))
    assert sorted(zip(found.id, found.for_label, strict=True)) == sorted(wrong_cells(run, rows))
    by_id = rows.set_index("id")
    for row in found.itertuples():
        assert row.score == by_id.loc[row.id, f"{row.for_label}_score"]
        assert (row.kind == "missed") == by_id.loc[row.id, row.for_label]
    assert log.errors(run, data=rows, limit=5).id.tolist() == found.id[:5].tolist()
    of_scam = log.errors(run, data=rows, for_label="scam")
    assert of_scam.id.tolist() == found.id[found.for_label == "scam"].tolist()


def test_errors_against_another_run(log, run, cli):
    other, rows = record_tags(log, "linear", 1), wide(1)
    now, before = wrong_cells(run, rows), wrong_cells(other, wide(1, 1))
    found = log.errors(run, against=other, data=rows)
    for kind, cells in (("fixed", before - now), ("broken", now - before)):
        listed = found[found.kind == kind]
        assert set(zip(listed.id, listed.for_label, strict=True)) == cells
    assert "A row counts once for each label." in cli("errors", run.id, "--against", other.id).prose
    assert "rows, for label 'spam'." in cli("errors", run.id, "--for-label", "spam").prose


def test_errors_by_a_column_goes_by_each_labels_own_beta(log):
    plan_tags(log)
    log.plan("tags", for_label="threat", beta=4, rationale="A missed threat may cost a life.")
    run, rows = record_tags(log), wide(1).assign(lang=["de", "en"] * 300)
    found, alerts = log.errors(run, data=rows, by="lang"), alerts_of(run, rows)
    assert len(found) == 6
    for row in found.itertuples():
        label, chosen = row.for_label, rows.lang == row.value
        beta = 4 if label == "threat" else 2
        expected = metrics.fbeta_score(rows[label][chosen], alerts[label][chosen], beta=beta)
        assert row.fbeta == pytest.approx(expected)


def test_errors_rejects_the_table_of_other_rows(log, run):
    with pytest.raises(InputError):
        log.errors(run, data=wide(5).assign(id=wide(1).id))


MANY = {f"tag number {number}": 0.03 for number in range(12)} | {"spam": 0.3}


def test_a_finding_that_many_labels_share_is_one_finding(log, cli):
    plan_tags(log, min_precision=0.5)
    test = wide(2, labels=MANY).assign(**{"tag number 0": 0})
    run = record_tags(log, validation=wide(1, labels=MANY), test=test)
    kinds = [(found["rule"], found["severity"]) for found in run.findings]
    assert len(kinds) == len(set(kinds))
    few = run.findings[kinds.index(("low-support", "warning"))]
    assert few["labels"] == sorted(label for label in MANY if 0 < test[label].sum() < 30)
    assert f"For {len(few['labels'])} labels" in few["detail"]
    assert run.findings[kinds.index(("low-support", "info"))]["labels"] == ["tag number 0"]

    assert len(cli("show", run.id).out.splitlines()) <= 24
    whole, shown = cli("show", run.id, "--full").prose, cli("show", run.id, "--json").json
    assert thresholds(run) == {label: row["threshold"] for label, row in shown["by_label"].items()}
    for label, threshold in thresholds(run).items():
        assert f"{label} {threshold!r}" in whole
    assert shown["threshold"] is None and shown["labels"] == len(MANY)


def test_a_run_with_long_names_fits_a_screen(log, cli):
    plan_tags(log)
    names = {f"{'a very long name ' * 9}{number}": 0.1 for number in range(3)}
    run = record_tags(log, validation=wide(1, labels=names), test=wide(2, labels=names))
    assert len(cli("show", run.id).out.splitlines()) <= 24


def test_a_long_observation_is_cut_until_asked_for(log):
    plan_tags(log)
    names = {f"t{number}": 0.2 for number in range(40)}
    frames = [wide(seed, rows=100, labels=names) for seed in (1, 2, 3)]
    seen = log.observe(record_tags(log, validation=frames[0], test=frames[1]), batch=frames[2])
    short, whole = (set(seen.to_text(full=full).split()) for full in (False, True))
    assert names.keys() <= whole and 0 < len(names.keys() & short) < len(names)
