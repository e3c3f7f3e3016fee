"""Multi-label runs whose labels, terms or positives change, and audits of many labels."""

import re

import numpy as np
import pytest
from helpers import REASON, WHY
from label_helpers import LABELS, plan_tags, record_tags, wide

from evallog import InputError, Refused

MORE = {**LABELS, "phishing": 0.1}


def test_a_label_without_positives_in_its_test_does_not_lower_the_forecast(log):
    plan_tags(log)
    run = record_tags(log, test=wide(2).assign(threat=0))
    seen = log.observe(run, batch=wide(3))
    for name in ("fbeta", "precision", "recall"):
        assert seen.expected[name] == pytest.approx(run.metrics[name])
        assert seen.by_label["threat"].expected[name] is None
    assert "The expected means leave out 'threat'" in seen.to_text(full=True)


def test_status_leads_to_retune_when_a_labels_floor_is_raised(log):
    plan_tags(log)
    run = record_tags(log)
    log.promote(run, reason=WHY)
    log.plan("tags", for_label="spam", min_recall=0.99, rationale=REASON, amend=WHY)
    assert "`evallog retune`" in " ".join(log.status().experiments[0]["attention"])
    log.promote(log.retune(run, reason=WHY), reason=WHY)
    assert "misses a current floor" not in " ".join(log.status().experiments[0]["attention"])


def test_a_model_with_a_new_label_is_told_how_to_replace_the_champion(log, cli):
    plan_tags(log)
    old = record_tags(log)
    log.promote(old, reason=WHY)
    rescored = log.record("tags", model="gbm", threshold_from=old, test=wide(3, labels=MORE))
    assert "Not among the run's labels, and so left out: 'phishing'." in rescored.notes
    splits = {"validation": wide(1, 1, labels=MORE), "test": wide(3, 1, labels=MORE)}
    new = log.record("tags", model="net", **splits)
    with pytest.raises(Refused, match="differ in their labels") as refusal:
        log.promote(new, reason=WHY, require_better=True)
    assert "phishing" in cli(*refusal.value.message.splitlines()[-1].split()[1:]).out
    assert log.promote(new, reason=WHY).run == new.id


def calibrated(rng, labels, prevalence=0.1, rows=300):
    true = rng.random((rows, labels)) < prevalence
    odds = 1.5 * (rng.normal(size=true.shape) + 1.5 * true) - 1.125 + np.log(1 / 9)
    return true.astype(int), 1 / (1 + np.exp(-odds))


def named_by(run, rule):
    return [label for found in run.findings if found["rule"] == rule for label in found["labels"]]


def test_among_many_labels_only_the_miscalibrated_one_is_named(log):
    plan_tags(log)
    true, scores = calibrated(np.random.default_rng(0), 50)
    scores[:, 7] = np.sqrt(scores[:, 7])
    run = log.record("tags", model="m", validation=(true, scores))
    by_luck = [
        label
        for label, row in run.by_label.items()
        if label != "7" and row["calibration"]["slope"]["interval"][1] < 1
    ]
    assert by_luck
    assert named_by(run, "miscalibrated") == ["7"]


@pytest.mark.parametrize(("labels", "named"), [(2, ["0"]), (40, [])])
def test_a_change_of_prevalence_must_allow_for_the_number_of_labels(log, labels, named):
    plan_tags(log)
    splits = {}
    for seed, (split, positives) in enumerate({"validation": 60, "test": 29}.items()):
        rng = np.random.default_rng(seed)
        true = np.tile(np.arange(300)[:, None] < 45, labels)
        true[:, 0] = np.arange(300) < positives
        true = rng.permuted(true, axis=0)
        splits[split] = true.astype(int), rng.normal(size=true.shape) + 1.5 * true
    assert named_by(log.record("tags", model="m", **splits), "prevalence-mismatch") == named


def test_a_mean_over_several_betas_is_never_named_after_one(log, cli):
    plan_tags(log, beta=3)
    log.plan("tags", for_label="spam", beta=0.5, rationale=REASON)
    folded = wide(1).assign(fold=np.arange(600) % 3)
    test = wide(2).assign(site=np.arange(600) % 2)
    run = record_tags(log, validation=folded, test=test, fold_col="fold")
    record_tags(
        log,
        "net",
        1,
        validation=wide(1, 1).assign(site=0),
        test=wide(2, 1).assign(site=test["site"]),
        group_col="site",
    )
    assert log.compare("tags").own_betas == {"spam": 0.5}
    said = [repr(run), log.size("tags", width=0.05).to_text()]
    said += [cli(command, "tags").out for command in ("compare", "list", "history")]
    for text in said:
        assert "macro F-beta" in " ".join(text.split()) and "F3" not in text
    for row in log.run_rows("tags"):
        # Only the micro score and single labels are at the plan's β.
        assert not re.search(
            r"F3 +precision", log.show(row["id"]).to_text(full=True).replace("micro F3", "")
        )


def test_shared_rows_says_that_other_cells_were_assessed(log):
    plan_tags(log)
    record_tags(log)
    part = wide(2, 1).iloc[:400]
    record_tags(log, "net", 1, test=part.assign(spam=part["spam"].mask(part.index < 50)))
    with pytest.raises(InputError, match="which shared rows were assessed for the label 'spam'"):
        log.compare("tags", shared_rows=True)


@pytest.mark.parametrize(("label", "unchecked"), [("threat", True), ("spam", False)])
def test_a_floor_that_no_positive_tested_is_not_called_met(log, cli, label, unchecked):
    plan_tags(log)
    log.plan("tags", for_label=label, min_recall=0.5, rationale=REASON)
    run = record_tags(log, test=wide(2).assign(threat=0))
    assert ("unchecked for label 'threat'" in run.to_text(full=True)) == unchecked
    assert "none missed" in log.compare("tags").to_text(full=True)
    promoted = cli("promote", run.id, "--reason", WHY)
    assert ("no positives for label 'threat'" in promoted.out + promoted.err) == unchecked


def test_a_run_lends_no_threshold_for_a_label_that_the_plan_has_gained(log):
    plan_tags(log)
    old = record_tags(log)
    log.promote(old, reason=WHY)
    log.plan("tags", for_label="phishing", min_recall=0.5, rationale=REASON, amend=WHY)
    test = wide(3, labels=MORE)
    with pytest.raises(InputError, match=f"'phishing', for which run {old.id} has no threshold"):
        log.record("tags", model="gbm", threshold_from=old, test=test)
    assert log.record("tags", model="gbm", validation=wide(1, labels=MORE), test=test).labels == 4
