"""Missing values: when their rows may be dropped, and what is advised when they may not."""

import numpy as np
import pytest
from helpers import simulated
from input_helpers import (
    CONFUSION,
    as_csv,
    assert_is_sample,
    by_score,
    notes,
    rejection,
    sample,
    saved,
)

ROWS = simulated(5, rows=400)


def test_clusters_that_are_empty_outside_incidents(log):
    rows = ROWS.assign(incident=np.where(ROWS.label == 1, "i" + (ROWS.index % 9).astype(str), None))
    message = rejection(by_score, log, rows, cluster_col="incident")
    assert "all rows of the class '0'" in message and "drop_missing" not in message
    assert "a value of its own, such as its id" in message
    run = by_score(log, rows.assign(incident=rows.incident.fillna(rows.id)), cluster_col="incident")
    assert (run.rows, run.support) == (400, ROWS.label.sum())
    message = rejection(by_score, log, rows, cluster_col="incident", drop_missing=True)
    assert "removed all rows of the class '0'" in message


@pytest.mark.parametrize("gap", ["", "NA"])
def test_weights_that_only_the_sampled_class_has(log, gap):
    rows = ROWS.assign(w=np.where(ROWS.label == 1, gap, "10"))
    message = rejection(by_score, log, rows, weight_col="w")
    assert "Fill in the weight 1" in message and "drop_missing" not in message
    assert (
        by_score(log, rows.replace({"w": {gap: "1"}}), weight_col="w").support == ROWS.label.sum()
    )


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize(
    ("kept", "lost"),
    [(ROWS.score >= 0.5, "all rows that do not alert"), (ROWS.label == 1, "not of the class '1'")],
    ids=["alerts", "positives"],
)
def test_labels_that_only_one_side_has(log, gap, kept, lost):
    rows = ROWS.assign(label=ROWS.label.astype(str).where(kept, gap))
    message = rejection(by_score, log, rows, missing=[gap] if "class" in lost else [])
    assert lost in message and "drop_missing" not in message


def test_a_truth_file_that_lists_only_one_side(log):
    truth = ROWS.loc[ROWS.score >= 0.1, ["id", "label"]]
    message = rejection(by_score, log, ROWS[["id", "score"]], truth=truth)
    assert "every row with a score below 0.1" in message and "drop_missing" not in message


def test_dropping_a_whole_side_anyway_gets_a_note(log):
    run = by_score(log, ROWS.assign(label=ROWS.label.where(ROWS.score >= 0.5)), drop_missing=True)
    assert "removed all rows that do not alert" in notes(run)


def test_scattered_gaps_may_be_dropped(log):
    rows = ROWS.assign(label=ROWS.label.where(ROWS.index % 10 > 0))
    assert "leave such rows out with drop_missing=True" in rejection(by_score, log, rows)
    run = by_score(log, rows, drop_missing=True)
    assert run.rows == 360 and "removed" not in notes(run)


def test_missing_values_are_dropped_only_when_asked_and_are_counted(log, cli):
    path = saved(as_csv(sample()) + "1,NA,0.5\n2,1,\\N\n3,,0.5\n4,1,NaN\n5,1,-999.00\n")
    missing = ["NA", "\\N", -999]
    assert "drop_missing" in rejection(by_score, log, path, missing=missing)
    run = by_score(log, path, missing=missing, drop_missing=True)
    assert_is_sample(run)
    assert cli("show", run.id, "--json").json["dropped_rows"] == 5


def test_a_number_that_marks_missing_labels_spares_ids_and_weights(log):
    text = as_csv(sample(w=9).assign(id=range(2, 10))) + "77,9.00,0.5,1\n"
    run = by_score(log, saved(text), id_col="id", weight_col="w", missing=9, drop_missing=True)
    assert run.confusion == {name: 9 * count for name, count in CONFUSION.items()}
    assert run.dropped_rows == 1
