"""A ranking says how often each candidate gave no answer."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON

READING = {"abstain": "?", "threshold_source": "fixed"}


def answers(every, classes=2, first_id=0):
    """Simulated answers, of which one in `every` is missing."""
    place = np.arange(200)
    label = np.random.default_rng(first_id).integers(classes, size=200)
    said = np.where(place % 7 == 0, (label + 1) % classes, label).astype(str)
    said = np.where(place % every == every - 1, "?", said)
    return pd.DataFrame({"id": place + first_id + 1000, "label": label, "prediction": said})


def shares(log, **asked):
    return {model["model"]: model["no_answer"] for model in log.compare("faults", **asked).models}


@pytest.mark.parametrize("classes", [2, 3])
def test_the_share_is_that_of_the_ranked_split_and_a_mean_over_seeds(log, cli, classes):
    validation = answers(2, classes, first_id=500)
    for seed, every in enumerate([4, 10]):
        test = answers(every, classes)
        log.record("faults", model="shy", seed=seed, validation=validation, test=test, **READING)
    log.record("faults", model="bold", test=answers(999, classes), **READING)
    log.record("faults", model="unsaid", test=answers(999, classes), threshold_source="fixed")
    assert shares(log) == {"shy": pytest.approx((0.25 + 0.1) / 2), "bold": 0, "unsaid": None}
    shown = cli("compare", "faults").out
    assert "no answer" in shown and "17.5%" in shown


def test_counted_rows_count_as_many(log):
    counted = answers(4).drop(columns="id").value_counts().reset_index(name="n")
    log.record("faults", model="m", test=counted, count_col="n", **READING)
    assert shares(log) == {"m": 0.25}


def test_the_share_is_known_where_evallog_chooses_the_threshold(log):
    def scored(frame):
        score = pd.Series(np.random.default_rng(frame.id[0]).uniform(0.5, 1, 200))
        return frame.assign(score=score.where(frame.prediction != "?"))

    splits = {"validation": scored(answers(2, first_id=500)), "test": scored(answers(4))}
    run = log.record("faults", model="m", abstain="?", score_is_confidence=True, **splits)
    assert run.evidence == "verified" and shares(log) == {"m": 0.25}


def test_the_share_outlasts_a_reveal_and_a_correction(log):
    rows = answers(4)
    log.submit("faults", model="m", test_set="q", test=rows.drop(columns="label"), **READING)
    truth = rows[["id", "label"]]
    log.reveal("faults", test_set="q", truth=truth)
    assert shares(log) == {"m": 0.25}
    log.relabel(
        "faults", test_set="q", truth=truth[:5].assign(label=1 - truth.label), reason=REASON
    )
    assert shares(log) == {"m": 0.25} and log.verify(recompute=True).ok
