"""`relabel` and `retune` under the plans that measure more than plain rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, simulated

import evallog

BY_AMOUNT = {"metric": "savings", "cost_fn_col": "amount", "cost_fp": 5}
SERIES = {"time_col": "hour", "cluster_col": "machine"}
PLANS = {"costs by row": (BY_AMOUNT, {}), "incidents": ({"unit": "incident"}, SERIES)}


def table(rows_seed, model_seed=0):
    """Simulated rows with an amount, in ten series whose positives come in stretches."""
    rows, rng = np.arange(2000), np.random.default_rng(rows_seed)
    label = np.repeat(rng.random(400) < 0.12, 5).astype(int)
    amount = rng.lognormal(4, 1, 2000).round(2)
    noise = np.random.default_rng([rows_seed, model_seed]).normal(size=2000)
    return simulated(rows_seed).assign(
        label=label,
        score=1 / (1 + np.exp(3 - 3 * label - noise)),
        amount=amount,
        machine=[f"m{rows_seed}-{row // 200}" for row in rows],
        hour=pd.Timestamp("2026-01-01") + pd.to_timedelta(rows % 200, unit="h"),
    )


def figures(run):
    shown = run.to_dict()
    return [shown.get(key) for key in ("threshold", "metrics", "intervals", "incidents")]


@pytest.mark.parametrize(("terms", "reading"), PLANS.values(), ids=PLANS)
@pytest.mark.heavy
def test_both_give_what_recording_afresh_gives(log, terms, reading):
    log.plan("faults", **terms, amend=WHY)
    for seed, model in enumerate(("gbm", "forest")):
        files = {"validation": table(1, seed), "test": table(2, seed), **reading}
        run = log.record("faults", model=model, test_set="q1", **files)
    log.promote(run, reason=REASON)
    corrected = table(2, 1)
    corrected.loc[100:104, "label"] ^= 1
    corrections = corrected.loc[100:104, ["id", "label"]]
    relabelled = log.relabel("faults", test_set="q1", truth=corrections, reason=WHY).runs[1]
    with evallog.connect("fresh.db") as fresh:
        fresh.plan("faults", beta=2, rationale=REASON, **terms)
        afresh = fresh.record("faults", model="forest", **files | {"test": corrected})
        assert figures(relabelled) == figures(afresh) != figures(run)
        for amended in (log, fresh):
            amended.plan("faults", min_precision=0.9, amend=WHY)
        for rows_seed, validation in ((1, None), (5, table(5, 1))):
            retuned = log.retune("faults@champion", reason=WHY, validation=validation)
            afresh = fresh.record("faults", model="f", validation=table(rows_seed, 1), **reading)
            assert figures(retuned) == figures(afresh)
    log.promote(retuned, reason=WHY)
    for source, rows_seed in ((retuned, 3), (relabelled, 4)):
        later = log.record(
            "faults", model="forest", test=table(rows_seed, 1), threshold_from=source
        )
        assert (later.threshold, bool(later.rescores)) == (source.threshold, True)
    assert log.verify(recompute=True).ok and log.audit("faults").ok


@pytest.mark.parametrize(("terms", "reading"), PLANS.values(), ids=PLANS)
def test_kept_rows_that_lack_what_the_plan_now_needs_ask_for_a_file(log, terms, reading):
    run = log.record("faults", model="gbm", validation=table(1), test=table(2))
    log.plan("faults", **terms, amend=WHY)
    with pytest.raises(evallog.InputError, match="validation="):
        log.retune(run, reason=WHY)
    assert log.retune(run, reason=WHY, validation=table(1), **reading).plan_version == 2
    assert log.verify(recompute=True).ok


def retuned_champion(log):
    """Promote a model, retune it on newer rows, and return the runs from before and after."""
    old = log.record("faults", model="gbm", validation=table(1), test=table(2), test_set="q1")
    log.promote(old, reason=REASON)
    new = log.retune(old, validation=table(3), reason=WHY)
    assert new.threshold != old.threshold
    return old, new


def rescore(log, source, rows_seed=4):
    return log.record("faults", model="gbm", test=table(rows_seed), threshold_from=source)


@pytest.mark.parametrize("order", [1, -1])
def test_the_old_and_the_retuned_threshold_share_a_fresh_set_but_no_third(log, order):
    old, new = retuned_champion(log)
    third = log.retune(old, validation=table(5), reason=WHY)
    for source in [old, new][::order]:
        assert rescore(log, source).threshold == source.threshold
    assert log.audit("faults").ok and len(log.compare("faults").models) == 2
    with pytest.raises(evallog.Refused, match=f"--threshold-from {third.id} --test FRESH"):
        rescore(log, third)
    assert rescore(log, third, rows_seed=6).threshold == third.threshold


def test_the_old_and_the_retuned_threshold_can_both_be_submitted(log):
    scores = table(4).drop(columns="label")
    for source in retuned_champion(log):
        log.submit("faults", model="gbm", test=scores, test_set="q2", threshold_from=source)
    runs = log.reveal("faults", test_set="q2", truth=table(4)[["id", "label"]]).runs
    assert len({run.threshold for run in runs}) == 2 and log.audit("faults").ok


def test_a_retuning_after_the_set_was_seen_is_a_retry(log):
    old, _ = retuned_champion(log)
    rescore(log, old)
    with pytest.raises(evallog.Refused, match="tuning on test"):
        rescore(log, log.retune(old, validation=table(5), reason=WHY))


def test_a_return_to_a_relabelled_run_is_a_rollback(log):
    _, new = retuned_champion(log)
    log.promote(new, reason=WHY)
    fixed = table(2).query("label == 0").head(3).assign(label=1)[["id", "label"]]
    (corrected,) = log.relabel("faults", test_set="q1", truth=fixed, reason=WHY).runs
    assert log.promote(corrected, reason=WHY).rollback


def test_the_audit_of_an_alias_has_the_errors_of_its_rescorings(log):
    old, _ = retuned_champion(log)
    log.record("faults", model="other", validation=table(1, 9), test=table(4, 9))
    log.plan("faults", min_recall=0.1, amend=WHY)
    rescore(log, old)
    errors = [
        found["rule"]
        for found in log.audit(run="faults@champion").findings
        if found["severity"] == "error"
    ]
    assert errors == ["plan-after-test"]


def test_relabel_knows_the_ids_as_sample_wrote_them(log):
    rows = table(2).assign(id=lambda frame: [f"@row{row}" for row in range(len(frame))])
    scores = rows[["id", "score"]]
    log.submit("faults", model="gbm", validation=table(1), test=scores, test_set="q1")
    log.sample("faults", test_set="q1", data=rows[["id"]], labels=600, output="drawn.csv")
    drawn = pd.read_csv("drawn.csv")[["id"]]
    assert drawn.id.str.startswith("'@").all()
    drawn["label"] = drawn.id.str[1:].map(rows.set_index("id").label)
    log.reveal("faults", test_set="q1", truth=drawn)
    fixed = drawn.query("label == 0").head(3).assign(label=1)
    assert log.relabel("faults", test_set="q1", truth=fixed, reason=WHY).changed == 3
