"""Weights, and counted rows."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, ROOT, counted, refused, simulated
from input_helpers import CONFUSION, as_csv, by_class, by_score, sample, saved
from sklearn import metrics as sk

SAME = ("threshold", "rows", "support", "confusion", "metrics", "intervals", "classes", "groups")


def outcome(run):
    return {key: run.to_dict()[key] for key in SAME}


def down_sampled(seed):
    """One negative in ten is kept, and stands for ten."""
    frame = simulated(seed, rows=6000)
    kept = frame[(frame.label == 1) | (frame.index % 10 == 0)]
    return kept.assign(w=np.where(kept.label == 1, 1, 10))


def coarse(seed):
    frame = simulated(seed, ids=False).round(2)
    return frame.assign(site=np.where(frame.index % 3, "a", "b"), w=1.0 + frame.index % 2)


def test_weights_choose_the_threshold_and_make_the_metrics(log):
    validation, test = down_sampled(1), down_sampled(2)
    run = log.record("faults", model="m", validation=validation, test=test, weight_col="w")
    precision, recall, scores = sk.precision_recall_curve(
        validation.label, validation.score, sample_weight=validation.w
    )
    best = np.argmax((5 * precision * recall / (4 * precision + recall))[:-1])
    assert run.threshold == pytest.approx(scores[best - 1 : best + 1].mean())
    alerts, weights = test.score >= run.threshold, {"sample_weight": test.w}
    expected = {
        "fbeta": sk.fbeta_score(test.label, alerts, beta=2, **weights),
        "precision": sk.precision_score(test.label, alerts, **weights),
        "mcc": sk.matthews_corrcoef(test.label, alerts, **weights),
        "average_precision": sk.average_precision_score(test.label, test.score, **weights),
        "roc_auc": sk.roc_auc_score(test.label, test.score, **weights),
    }
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected)
    assert run.rows == len(test)
    assert run.prevalence == pytest.approx(np.average(test.label, weights=test.w))
    assert log.record("faults", model="m", validation=validation).threshold < run.threshold


def test_weights_add_no_certainty_but_counts_do(log):
    frame = down_sampled(1)

    def width(rows, **option):
        return np.ptp(by_score(log, rows, **option).intervals["precision"])

    weighted = width(frame, weight_col="w")
    assert width(frame.assign(w=1000 * frame.w), weight_col="w") == pytest.approx(weighted, rel=0.1)
    assert width(frame, count_col="w") < 0.6 * weighted


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"metric": "mcc"},
        {"metric": "expected_cost", "cost_fn": 20, "cost_fp": 1},
        {"min_recall": 0.9, "recall_confidence": 0.95},
        {"min_precision": 0.8},
    ],
    ids=str,
)
@pytest.mark.parametrize("weight", [None, "w"])
def test_counted_rows_are_exactly_the_rows_written_out(log, terms, weight):
    log.plan("x", beta=2, rationale=REASON, **terms)
    splits = {"validation": coarse(1), "test": coarse(2)}
    options = {"model": "m", "group_col": "site", "weight_col": weight}
    short = {name: counted(frame) for name, frame in splits.items()}
    assert outcome(log.record("x", **short, count_col="n", **options)) == outcome(
        log.record("x", **splits, **options)
    )


def test_a_count_of_zero_brings_no_class_or_group(log):
    short = pd.DataFrame(
        {"label": [*"abccd"], "pred": [*"abcae"], "site": [*"xxyyz"], "n": [5, 3, 2, 4, 0]}
    )
    written = short.loc[short.index.repeat(short.n)]
    assert outcome(by_class(log, short, count_col="n", group_col="site")) == outcome(
        by_class(log, written, group_col="site")
    )


def test_billions_of_rows_in_any_order(any_log):
    frame = sample(n=3 * 10**9).drop(columns="id")
    run = by_score(any_log, saved(as_csv(frame)), count_col="n")
    assert run.confusion == {name: 3 * 10**9 * count for name, count in CONFUSION.items()}
    assert by_score(any_log, frame[::-1], count_col="n").id == run.id


def test_a_dropped_line_counts_as_its_rows(log):
    path = saved("label,score,n\n1,.9,4\n0,.1,70\n,.5,25\n1,,5\n")
    run = by_score(log, path, count_col="n", drop_missing=True)
    assert (run.rows, run.dropped_rows) == (74, 30)


def test_the_weighted_test_optimum_is_refused(log):
    test = down_sampled(2)
    log.plan("peek", beta=2, rationale=REASON)
    optimum = log.record("peek", model="m", validation=test, weight_col="w").threshold
    declared = {"threshold": optimum, "threshold_source": "validation"}
    with refused("threshold-is-test-optimum"):
        by_score(log, test, weight_col="w", **declared)
    # Without the weights the optimum lies elsewhere, so this threshold is no copy of it.
    assert by_score(log, test, **declared).evidence == "declared"


def test_one_counted_table_as_both_splits_is_refused(log):
    rows = counted(coarse(1))
    with refused("splits-overlap"):
        log.record("faults", model="m", validation=rows, test=rows[::-1], count_col="n")


def test_the_manuals_group_by_on_postgres(log, cli, postgres):
    import psycopg

    manual = (ROOT / "docs" / "reference" / "inputs.md").read_text(encoding="utf-8")
    query, command = re.search(r"```sql\n(.*?)```\s+```sh\n(.*?)```", manual, re.S).groups()
    splits = {"validation": simulated(1, rows=20_000), "test": simulated(2, rows=20_000)}
    with psycopg.connect(postgres.new_database()) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE predictions (id text, label int, score float8, split text)")
        for (split, frame), name in zip(splits.items(), ("val.csv", "test.csv"), strict=True):
            with cursor.copy("COPY predictions FROM STDIN CSV HEADER") as copy:
                copy.write(as_csv(frame.assign(split=split)))
            ours = query.replace("'test'", f"'{split}'")
            with cursor.copy(f"COPY ({ours}) TO STDOUT CSV HEADER") as copy:
                saved(b"".join(copy), name)
    assert len(pd.read_csv("test.csv")) < 10_000
    log.plan("fraud", beta=2, rationale=REASON)
    run = cli(*shlex.split(command.replace("\\\n", ""))[1:], "--json").json
    rounded = log.record("faults", model="m", **{k: each.round(4) for k, each in splits.items()})
    assert {key: run[key] for key in SAME} == outcome(rounded)
    test = splits["test"]
    near = (abs(test.score - run["threshold"]) <= 0.00005).sum()
    assert abs(run["alerts"] - (test.score >= run["threshold"]).sum()) <= near
    area = sk.roc_auc_score(test.label, test.score)
    assert run["metrics"]["roc_auc"] == pytest.approx(area, abs=1e-4)
