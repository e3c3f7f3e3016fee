"""What a notebook gets from a run or a comparison: curves, charts, and a table by class."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, record_verified, simulated
from plotly.graph_objects import Figure
from sklearn.metrics import precision_recall_curve, precision_recall_fscore_support

import evallog


@pytest.fixture
def log():
    with evallog.connect() as opened:
        opened.plan("faults", beta=2, rationale=REASON, min_recall=0.5)
        yield opened


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_is_scikit_learns_and_has_thresholds_only_on_validation(log, sign):
    given = {
        split: simulated(seed, rows=600).round(3).assign(w=lambda rows: 3 - 2 * rows.label)
        for seed, split in enumerate(["validation", "test"])
    }
    tables = {split: table.assign(score=sign * table.score) for split, table in given.items()}
    run = log.record("faults", model="m", **tables, weight_col="w", lower_is_positive=sign < 0)
    log.close()
    for split, table in given.items():
        precision, recall, cuts = precision_recall_curve(
            table.label, table.score, sample_weight=table.w
        )
        points = run.curve(split)[::-1]
        assert points.precision.tolist() == pytest.approx(precision[:-1])
        assert points.recall.tolist() == pytest.approx(recall[:-1])
        if split == "validation":
            assert points.threshold.tolist() == (sign * cuts).tolist()
    assert list(run.curve()) == ["recall", "precision", "alerts"]
    assert log.history(kind="inspection").empty


def test_plots_are_the_reports_charts_with_real_colours(log):
    run, name = record_verified(log), "<b>forest</b>"
    record_verified(log, name)
    figure, comparison = run.plot(), log.compare("faults")
    assert isinstance(figure, Figure) and "threshold" not in figure.to_json()
    assert figure.data[-1].x[0] == pytest.approx(run.metrics["recall"], abs=1e-4)
    assert figure.data[-1].marker.color == "#0072b2"
    assert "threshold" in run.plot("curves-validation").to_json()
    bars = [list(trace.x[:2]) for trace in comparison.plot().data if trace.mode == "lines"]
    assert np.allclose(bars, [model["interval"] for model in comparison.models], atol=1e-4)
    curves = comparison.plot("curves-test")
    assert {"gbm", "&#60;b&#62;forest&#60;/b&#62;"} < {trace.name for trace in curves.data}
    with pytest.raises(evallog.InputError, match="The charts are 'ranking', 'accuracy'"):
        comparison.plot("pie")


def test_results_without_scores_or_a_log_say_what_to_do(log):
    run = log.record("faults", model="old", **COUNTS)
    assert isinstance(run.plot(), Figure)
    with pytest.raises(evallog.InputError, match="no curve"):
        run.curve()
    for result in (run, log.compare("faults")):
        with pytest.raises(evallog.InputError, match="not tied to its log"):
            pickle.loads(pickle.dumps(result)).plot()


def test_a_run_shows_its_score_and_its_classes(log):
    rng = np.random.default_rng(0)
    labels = rng.choice(list("abc"), 400, p=[0.6, 0.3, 0.1])
    predicted = np.where(rng.random(400) < 0.7, labels, rng.choice(list("abc"), 400))
    frame = pd.DataFrame({"label": labels, "prediction": predicted})
    run = log.record("faults", model="net", test=frame, threshold_source="fixed")
    assert repr(run).endswith(f"F2 {run.metrics['fbeta']:.3f}>")
    precision, recall, _, support = precision_recall_fscore_support(labels, predicted)
    table = run.by_class().sort_values("class")
    assert np.allclose(table[["precision", "recall", "support"]].T, [precision, recall, support])
    assert "class, worst first" in run._repr_html_()
