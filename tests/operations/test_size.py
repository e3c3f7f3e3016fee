"""`size`, and the number of positives that would decide a comparison."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, record_counts, record_verified, simulated

import evallog

FIXED = {"threshold": 0.4, "threshold_source": "fixed"}
RATES = {"recall": 0.8, "precision": 0.5, "prevalence": 0.02}


@pytest.fixture
def log():
    with evallog.connect() as opened:
        opened.plan("faults", beta=2, rationale=REASON)
        yield opened


def width_of(run):
    low, high = run.intervals["fbeta"]
    return high - low


def test_a_set_of_the_size_named_for_assumed_rates_has_that_width(log, cli):
    size = log.size("faults", width=0.08, **RATES)
    assert size.rows == pytest.approx(size.positives / 0.02, rel=0.01)
    hits = round(0.8 * size.positives)
    run = record_counts(log, "gbm", hits, hits, size.positives, size.rows)
    assert width_of(run) == pytest.approx(0.08, rel=0.02)
    halved = cli("size", "faults", "--width", 0.04, "--json").json
    assert halved["positives"] == pytest.approx(4 * size.positives, rel=0.03)
    assert halved["runs"] == [run.id]
    assert f"{halved['positives']:,} positives" in cli("size", "faults", "--width", 0.04).out


def test_a_large_validation_set_does_not_make_the_test_set_large_enough(log, cli):
    log.record("faults", model="tested", test=simulated(2, rows=200), **FIXED)
    log.record("faults", model="tried", validation=simulated(1, rows=4000))
    shown = " ".join(cli("size", "faults", "--width", 0.3).out.split())
    assert "times the validation set" in shown and "large enough" not in shown


def test_clusters_and_weights_are_carried_over(log):
    rows = simulated(2, rows=1000, ids=False)
    log.record("faults", model="plain", test=rows, **FIXED)
    plain = log.size("faults", width=0.03)
    copies = pd.concat([rows.assign(patient=rows.index)] * 4)
    log.record("faults", model="copies", test=copies, cluster_col="patient", **FIXED)
    clustered = log.size("faults", width=0.03)
    # Four copies of each row tell no more than one, and intervals of clusters are a little wider.
    assert 4 < clustered.positives / plain.positives < 5.5
    assert clustered.clusters == pytest.approx(clustered.rows / 4, rel=0.02)
    log.record("faults", model="heavy", test=rows.assign(w=7), weight_col="w", **FIXED)
    assert log.size("faults", width=0.03).rows == pytest.approx(plain.rows, rel=0.1)


def test_costs_by_row_are_carried_over(log):
    log.plan("fraud", beta=2, rationale=REASON, metric="savings", cost_fn_col="amount", cost_fp=5)

    def record(model, rows_seed, rows):
        amounts = np.random.default_rng(rows_seed).lognormal(4, 0.5, rows)
        test = simulated(rows_seed, len(model), rows, ids=False).assign(amount=amounts)
        return log.record("fraud", model=model, test=test, **FIXED)

    record("a", 2, 4000), record("bb", 2, 4000)
    small, large = (log.size("fraud", difference=gap).positives for gap in (0.04, 0.02))
    assert 3 < large / small < 4.1
    low, high = record("a", 3, log.size("fraud", width=0.05).rows).intervals["savings"]
    assert high - low == pytest.approx(0.05, rel=0.15)


def test_a_difference_rests_on_the_rows_where_the_leaders_disagree(log):
    tables = [simulated(2, seed, rows=6000) for seed in range(2)]
    log.record("faults", model="a", test=tables[0], **FIXED)
    alone = log.size("faults", difference=0.02)
    log.record("faults", model="b", test=tables[1], **FIXED)
    paired = log.size("faults", difference=0.02)
    assert paired.positives < alone.positives / 2 and "independent" in alone.notes[1]
    weights = np.random.default_rng(0).poisson(1, (1000, 6000)).astype(np.float32)
    label = tables[0].label.to_numpy()

    def f2(alerts):
        return 5 * (weights @ (alerts * label)) / (weights @ (4 * label + alerts))

    first, second = (f2((table.score >= 0.4).to_numpy(int)) for table in tables)
    by_bootstrap = label.sum() * (2.8 * (first - second).std() / 0.02) ** 2
    assert paired.positives == pytest.approx(by_bootstrap, rel=0.15)


def test_too_close_to_call_ends_with_the_positives_that_would_decide(log):
    for model in ("gbm", "forest"):
        record_verified(log, model)
    close = log.compare("faults")
    assert close.winner is None and close.positives_needed > close.support
    assert close.verdict.endswith(f"about {close.positives_needed:,} positives.")
    size = log.size("faults", difference=close.pairs[0]["difference"])
    assert size.positives == close.positives_needed
    record_verified(log, "strong", data={"skill": 5})
    assert log.compare("faults").positives_needed is None


def test_no_size_is_named_for_a_tie_or_where_seed_noise_is_the_limit(log):
    for model in "ab":
        record_counts(log, model, 700, 300)
    assert log.compare("faults").positives_needed is None
    log.plan("noisy", beta=2, rationale=REASON)
    for model, hits in {"a": (600, 750, 900), "b": (550, 650, 800)}.items():
        for seed, tp in enumerate(hits):
            record_counts(log, model, tp, 300, experiment="noisy", seed=seed)
    close, size = log.compare("noisy"), log.size("noisy", difference=0.02)
    assert close.positives_needed is None and "Seed noise is the limit" in close.verdict
    assert size.positives is None and "Seed noise is the limit" in size.notes[0]
    assert "Seed noise is the limit" in log.size("noisy", width=0.05).to_markdown()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "Give either"),
        ({"width": 0.1, "difference": 0.1}, "Give either"),
        ({"width": 0.1}, "no run to work from"),
        ({"width": 0} | RATES, "above 0"),
        ({"width": 5} | RATES, "between 0 and 1"),
        ({"width": 1e-7} | RATES, "Give a larger"),
        (RATES | {"width": 0.1, "recall": 80}, "at most 1"),
        (RATES | {"width": 0.1, "precision": 0.001}, "more false alarms than there are"),
    ],
)
def test_a_question_without_an_answer_is_an_error(log, asked, message):
    with pytest.raises(evallog.InputError, match=message):
        log.size("faults", **asked)
