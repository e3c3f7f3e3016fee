"""Scores that are the confidence of the predicted class."""

import numpy as np
import pytest
from helpers import simulated
from input_helpers import (
    SCORES,
    assert_is_sample,
    by_class,
    by_score,
    from_two_tables,
    notes,
    sample,
    three_splits,
)


def with_confidences(frame):
    columns = {"prediction_label": (frame.score >= 0.5).astype(int)}
    columns["prediction_score"] = np.maximum(frame.score, 1 - frame.score)
    return frame.drop(columns="score").assign(**columns)


def test_the_score_of_the_predicted_class(log):
    splits = three_splits()
    assert_is_sample(by_class(log, with_confidences(sample()), score_is_confidence=True))
    validation, test = (with_confidences(splits[name]) for name in ("val", "Test"))
    run = log.record(
        "faults", model="c", validation=validation, test=test, score_is_confidence=True
    )
    plain = from_two_tables(log, splits)
    assert (run.threshold, run.confusion) == (pytest.approx(plain.threshold), plain.confusion)


@pytest.mark.parametrize("options", [{}, {"prediction_col": "prediction_label"}])
@pytest.mark.parametrize("frame", [sample(), simulated(0, rows=300)], ids=["few", "many"])
def test_confidences_without_the_flag_get_a_warning(log, frame, options):
    assert "score_is_confidence=True" in notes(by_score(log, with_confidences(frame), **options))
    honest = frame.assign(prediction_label=(frame.score >= 0.5).astype(int))
    assert not by_score(log, honest, **options).notes


def test_confidences_at_another_threshold_get_a_warning(log):
    """PyCaret's probability_threshold leaves confidences below 0.5."""
    scores = np.array(SCORES)
    predicted = (scores >= 0.28).astype(int)
    honest = sample(prediction_label=predicted)
    assert "--score-is-confidence" not in notes(by_score(log, honest))
    confident = honest.assign(score=np.where(predicted, scores, 1 - scores))
    assert "score_is_confidence=True" in notes(by_score(log, confident, model="c"))
    assert_is_sample(by_score(log, confident, score_is_confidence=True))
