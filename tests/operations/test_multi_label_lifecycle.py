"""What happens to a multi-label run after it is recorded."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, refused
from label_helpers import (
    LABELS,
    assert_equals_sklearn,
    best_fbeta,
    plan_tags,
    record_tags,
    scores_of,
    thresholds,
    truth_of,
    wide,
)

import evallog
from evallog import InputError


@pytest.fixture
def tags(log):
    plan_tags(log)
    return log


def with_flips(frame, label, rows):
    flipped = frame.copy()
    flipped.loc[rows, label] = 1 - flipped.loc[rows, label]
    return flipped


def with_folds(frame):
    return frame.assign(fold=np.arange(len(frame)) % 3)


def errors_of(run):
    return [found["rule"] for found in run.findings if found["severity"] == "error"]


def test_a_champion_is_rescored_at_its_own_thresholds(tags):
    champion = record_tags(tags)
    tags.promote(champion, reason=WHY)
    tags.plan("tags", for_label="spam", beta=1, rationale=REASON, amend=WHY)
    run = tags.record("tags", model="gbm", test=wide(3), threshold_from="tags@champion")
    assert (run.rescores, run.evidence) == (champion.id, "verified")
    assert_equals_sklearn(run, wide(3), thresholds(champion), betas={"spam": 1})
    assert tags.verify(recompute=True).ok
    with pytest.raises(InputError, match="no scores for 'spam'"):
        fewer = wide(4).drop(columns=["spam", "spam_score"])
        tags.record("tags", model="gbm", test=fewer, threshold_from="tags@champion")


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("copied", [list(LABELS), ["threat"]])
def test_borrowed_thresholds_cannot_be_tested_on_their_validation_rows(tags, pruned, copied):
    source = tags.record("tags", model="gbm", validation=wide(1))
    if pruned:
        tags.prune("tags")
    test = wide(2).assign(**{name: wide(1)[name] for n in copied for name in (n, f"{n}_score")})
    with refused("splits-overlap"):
        tags.record("tags", model="gbm", test=test, threshold_from=source.id)
    run = tags.record("tags", model="gbm", test=wide(2), threshold_from=source.id)
    assert_equals_sklearn(run, wide(2), thresholds(source))
    assert tags.verify(recompute=True).ok


def test_relabel_measures_every_run_again_at_its_thresholds(any_log):
    plan_tags(any_log)
    first = record_tags(any_log, test_set="march")
    second = record_tags(any_log, "linear", 1, test_set="march")
    any_log.promote(first, reason=WHY)

    def corrected(seed):
        return with_flips(with_flips(wide(2, seed), "spam", range(5)), "threat", range(3, 7))

    result = any_log.relabel("tags", test_set="march", truth=truth_of(corrected(0)), reason=WHY)
    assert result.changed == 9 and result.favour is None
    for seed, (old, new) in enumerate(zip((first, second), result.runs, strict=True)):
        assert_equals_sklearn(new, corrected(seed), thresholds(old))
        assert not errors_of(new)
    assert any_log.show("tags@champion").id == result.runs[0].id
    again = any_log.relabel("tags", test_set="march", truth=truth_of(corrected(0)), reason=WHY)
    assert not again.runs
    assert any_log.verify(recompute=True).ok
    assert record_tags(any_log, test=corrected(0), test_set="march").id == result.runs[0].id


def test_corrections_may_be_a_few_cells(tags):
    test = wide(2)
    test.loc[:49, "scam"] = np.nan
    run = record_tags(tags, test=test, test_set="march")
    flipped = with_flips(with_flips(test, "spam", [60]), "scam", [61])
    few = flipped.loc[[60, 61], ["id", "spam", "scam"]].astype({"spam": float})
    few.loc[60, "scam"] = few.loc[61, "spam"] = np.nan
    result = tags.relabel("tags", test_set="march", truth=few, reason=WHY)
    assert result.changed == 2
    assert_equals_sklearn(result.runs[0], flipped, thresholds(run))

    fuller = with_flips(flipped, "scam", [70]).fillna(1)[["id", "scam"]]
    with pytest.raises(InputError, match="cannot add rows to a label"):
        tags.relabel("tags", test_set="march", truth=fuller, reason=WHY)
    result = tags.relabel("tags", test_set="march", truth=fuller, reason=WHY, drop_missing=True)
    assert_equals_sklearn(result.runs[0], with_flips(flipped, "scam", [70]), thresholds(run))
    assert tags.verify(recompute=True).ok


def test_a_list_of_labels_corrects_the_whole_row(tags):
    run, test = record_tags(tags, test_set="march"), wide(2)
    test.loc[0, list(LABELS)], test.loc[1, list(LABELS)] = [0, 0, 1], [0, 0, 0]
    few = pd.DataFrame({"id": test.id[:2], "labels": [["threat"], []]})
    result = tags.relabel("tags", test_set="march", truth=few, reason=WHY)
    assert_equals_sklearn(result.runs[0], test, thresholds(run))


def test_rows_without_ids_are_corrected_by_line(tags):
    files = {"validation": wide(1).drop(columns="id"), "test": wide(2).drop(columns="id")}
    run, corrected = record_tags(tags, test_set="march", **files), with_flips(wide(2), "spam", [0])
    asked = {"test_set": "march", "reason": WHY, "by_line": True}
    with pytest.raises(InputError, match="another order"):
        tags.relabel("tags", truth=corrected[list(LABELS)][::-1], **asked)
    (new,) = tags.relabel("tags", truth=corrected[list(LABELS)], **asked).runs
    assert_equals_sklearn(new, corrected, thresholds(run))


def test_corrections_that_side_with_one_model_on_one_label_are_noticed(tags):
    def test(seed):
        return wide(2, seed, rows=2000)

    runs = [
        record_tags(tags, f"m{seed}", seed, test=test(seed), test_set="march") for seed in (0, 1)
    ]
    alerts = [test(seed).spam_score >= thresholds(run)["spam"] for seed, run in enumerate(runs)]
    truth = truth_of(test(0)).copy()
    truth.loc[alerts[0] != alerts[1], "spam"] = alerts[1].astype(int)
    assert (
        tags.relabel("tags", test_set="march", truth=truth, reason=WHY).favour["candidate"] == "m1"
    )


def test_relabel_keeps_the_thresholds_of_folds(tags):
    rows = with_folds(wide(1))
    run = tags.record("tags", model="gbm", validation=rows, fold_col="fold", test_set="all")
    corrected = with_flips(rows, "spam", range(4))
    (new,) = tags.relabel("tags", test_set="all", truth=truth_of(corrected), reason=WHY).runs
    assert thresholds(new) == thresholds(run)
    assert new.by_label["spam"]["support"] == corrected.spam.sum()
    assert new.by_label["spam"]["alerts"] == run.by_label["spam"]["alerts"]
    assert new.by_label["scam"]["metrics"] == run.by_label["scam"]["metrics"]
    assert tags.verify(recompute=True).ok


def test_retune_moves_only_the_label_whose_terms_changed(any_log):
    plan_tags(any_log)
    run = record_tags(any_log)
    any_log.promote(run, reason=WHY)
    any_log.plan("tags", for_label="spam", beta=0.3, rationale=REASON, amend=WHY)
    retuned, validation = any_log.retune(run, reason=WHY), wide(1)
    assert (retuned.retuned_from, retuned.split) == (run.id, "validation")
    moved = {label for label, cut in thresholds(retuned).items() if cut != thresholds(run)[label]}
    assert moved == {"spam"}
    assert retuned.by_label["spam"]["metrics"]["fbeta"] == pytest.approx(
        best_fbeta(validation.spam, validation.spam_score, 0.3)[0]
    )
    assert any_log.retune(run, reason=WHY).id == retuned.id
    any_log.promote(retuned, reason=WHY)
    assert thresholds(any_log.show("tags@champion")) == thresholds(retuned)
    # The old and the new thresholds may then meet on one fresh set.
    for source in (run, retuned):
        tested = any_log.record("tags", model="gbm", test=wide(3), threshold_from=source.id)
        assert thresholds(tested) == thresholds(source) and not errors_of(tested)
    assert any_log.verify(recompute=True).ok


def test_retune_takes_newer_rows_but_no_test_rows(tags):
    run = record_tags(tags)
    retuned = tags.retune(run, reason=WHY, validation=wide(5))
    assert thresholds(retuned) != thresholds(run)
    assert_equals_sklearn(retuned, wide(5), thresholds(retuned))
    one_label = wide(6).assign(threat=wide(2).threat, threat_score=wide(2).threat_score)
    for rows in (wide(2), one_label):
        with refused("splits-overlap"):
            tags.retune(run, reason=WHY, validation=rows)
    with pytest.raises(InputError, match="another model"):
        tags.retune(run, reason=WHY, validation=wide(1).assign(spam_score=wide(1, 4).spam_score))
    with pytest.raises(InputError, match="'spam'"):
        tags.retune(run, reason=WHY, validation=wide(7).drop(columns=["spam", "spam_score"]))


def test_a_reviewer_approves_the_run_as_one(log, cli, monkeypatch):
    plan_tags(log, reviewer="rita")
    run = record_tags(log)
    with pytest.raises(evallog.Refused):
        log.promote(run, reason=WHY)
    monkeypatch.setenv("EVALLOG_USER", "rita")
    assert "with each label's threshold" in cli("approve", run.id, "--reason", WHY).prose
    assert log.approve(run, reason=WHY).thresholds == thresholds(run)
    log.promote(run, reason=WHY)
    assert log.show("tags@champion").id == run.id and log.verify().ok


def test_copy_measures_every_kind_of_run_again(any_log):
    with evallog.connect("other.db") as other:
        plan_tags(other)
        gaps = wide(2, 2).mask(
            lambda frame: (frame.index < 40)[:, None] & (frame.columns == "spam")
        )
        originals = [
            record_tags(other),
            record_tags(
                other, "fixed", 1, validation=None, threshold=0.4, threshold_source="fixed"
            ),
            record_tags(other, "gaps", 2, test=gaps),
            other.record("tags", model="folds", validation=with_folds(wide(1)), fold_col="fold"),
        ]
        source = record_tags(other, "tuned", 3, params={"depth": 1})
        doubted = {"params": {"depth": 2}, "test": wide(3, 3), "threshold_from": source.id}
        originals += [source, other.record("tags", model="tuned", **doubted)]
    plan_tags(any_log)
    copied = any_log.copy("tags", source="other.db")
    assert not copied.refused
    for old, new in zip(originals, copied.runs, strict=True):
        assert (new.by_label, new.evidence) == (old.by_label, old.evidence)
    assert any_log.verify(recompute=True).ok
    refusals = any_log.copy("faults", source="other.db").refused
    assert len(refusals) == 6 and "plan has multi_label" in refusals[0]["message"]


def test_a_retracted_run_frees_its_scores_but_the_audit_remembers(tags):
    first = record_tags(tags)
    tags.retract(first, reason=WHY)
    again = record_tags(tags, validation=wide(7))
    assert thresholds(again) != thresholds(first)
    assert any("retr" in found["rule"] for found in again.findings)


def test_a_pruned_run_keeps_its_figures(any_log):
    plan_tags(any_log)
    run = record_tags(any_log, test_set="march")
    assert any_log.prune("tags").bytes > 0
    after = any_log.show(run.id)
    assert (after.by_label, after.intervals) == (run.by_label, run.intervals)
    assert any_log.verify(recompute=True).ok
    with pytest.raises(InputError, match="pruned"):
        any_log.predictions(run)
    with pytest.raises(InputError, match="pruned"):
        any_log.retune(run, reason=WHY)
    with refused("threshold-retried"):
        record_tags(any_log, validation=wide(7))


def test_an_export_restores_runs_and_open_submissions(tags, db):
    run = record_tags(tags, test_rows=3)
    tags.submit("tags", model="gbm", validation=wide(1), test=scores_of(wide(2)), test_set="march")
    tags.export("all.jsonl")
    with evallog.connect(db) as restored:
        restored.import_log("all.jsonl")
        assert restored.verify(recompute=True).head == tags.verify().head
        assert restored.show(run.id).by_label == run.by_label
        (revealed,) = restored.reveal("tags", test_set="march", truth=truth_of(wide(2))).runs
        assert_equals_sklearn(revealed, wide(2), thresholds(run))
        assert restored.verify(recompute=True).ok


def test_the_kept_predictions_give_each_labels_counts(tags):
    run = record_tags(tags)
    kept = tags.predictions(run, "test")
    for label, own in kept.groupby("for_label"):
        assert sorted(own.score) == sorted(wide(2)[f"{label}_score"])
        hits = ((own.label == "1") & (own.predicted == "1")).sum()
        assert hits == run.by_label[label]["confusion"]["tp"]
