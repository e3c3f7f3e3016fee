"""`compare --shared-rows`, for a model that scored only a part of a test set."""

import pytest
from helpers import simulated
from sklearn.metrics import fbeta_score

import evallog


@pytest.fixture
def runs(log):
    whole = log.record("faults", model="cheap", validation=simulated(1), test=simulated(2))
    part = simulated(2, 7, skill=3.5).sample(300, random_state=0)
    costly = log.record("faults", model="costly", validation=simulated(1, 7, skill=3.5), test=part)
    return whole, costly, part


def test_both_models_are_measured_on_the_part_and_paired(log, cli, runs):
    whole, costly, part = runs
    cheap = simulated(2).loc[part.index]
    expected = fbeta_score(cheap.label, cheap.score >= whole.threshold, beta=2)
    assert "--shared-rows" in " ".join(log.compare("faults").notes)
    comparison = cli("compare", "faults", "--shared-rows", "--json").json
    values = {model["model"]: model["value"] for model in comparison["models"]}
    assert values == pytest.approx({"cheap": expected, "costly": costly.metrics["fbeta"]})
    assert (comparison["rows"], comparison["paired"]) == (300, True)
    assert log.compare("faults", whole, costly, shared_rows=True).rows == 300


def test_the_part_does_not_become_the_current_set(log, runs):
    (row,) = log.status().experiments
    assert (row["test_set"], row["leader"]) == (runs[0].test_set, "cheap")


def test_a_run_on_other_rows_is_an_error(log, runs):
    other = log.record("faults", model="other", validation=simulated(1, 9), test=simulated(3))
    with pytest.raises(evallog.InputError, match="do not show shared rows"):
        log.compare("faults", runs[1], other, shared_rows=True)
