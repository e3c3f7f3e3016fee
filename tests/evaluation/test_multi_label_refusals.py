"""Every refusal holds for each label of a multi-label run, and for its rows as a whole."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, refused
from label_helpers import LABELS, best_fbeta, plan_tags, record_tags, wide

THIRTY = {f"tag{number:02}": 0.15 for number in range(30)}
SPAM = {"label_col": "spam", "score_col": "spam_score"}


@pytest.fixture
def tags(log):
    plan_tags(log)
    return log


def with_label_of(frame, other, label):
    return frame.assign(**{name: other[name] for name in (label, f"{label}_score")})


def renamed(frame):
    return frame.rename(columns=lambda name: name if name == "id" else f"new_{name}")


def without(frame, *labels):
    return frame.drop(columns=[name for label in labels for name in (label, f"{label}_score")])


def rules(run, severity):
    return {found["rule"] for found in run.findings if found["severity"] == severity}


def test_a_threshold_from_test_is_refused(tags):
    with refused("tuned-on-test"):
        record_tags(tags, validation=None, threshold=0.3, threshold_source="test")


def test_one_label_among_thirty_that_is_tuned_on_its_test_rows(tags):
    validation, test = (wide(seed, rows=300, labels=THIRTY) for seed in (1, 2))
    with refused("splits-overlap") as caught:
        record_tags(tags, validation=with_label_of(validation, test, "tag17"), test=test)
    assert "label 'tag17'" in caught.value.message
    stated = {"threshold": best_fbeta(test.tag17, test.tag17_score)[1], "threshold_source": "fixed"}
    with refused("threshold-is-test-optimum") as caught:
        record_tags(tags, validation=None, test=test, **stated)
    assert "label 'tag17'" in caught.value.message
    assert not rules(record_tags(tags, validation=validation, test=test), "error")


def test_the_best_threshold_for_the_pooled_test_rows_is_refused(tags):
    test = wide(2)
    cells = [
        test[[label + ending for label in LABELS]].to_numpy().ravel() for ending in ("", "_score")
    ]
    with refused("threshold-is-test-optimum"):
        record_tags(
            tags, validation=None, threshold=best_fbeta(*cells)[1], threshold_source="fixed"
        )


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("shared", [60, 600])
def test_rows_in_both_splits(tags, ids, shared):
    validation, test = pd.concat([wide(1)[shared:], wide(2)[:shared]]), wide(2)
    columns = [name for name in test if ids or name != "id"]
    with refused("splits-overlap"):
        record_tags(tags, validation=validation[columns], test=test[columns])


def test_the_same_rows_with_other_scores(tags):
    with refused("splits-overlap"):
        record_tags(tags, validation=wide(2, 9))


def test_customers_who_return_may_keep_one_tag(tags):
    validation = wide(1).assign(id=wide(2).id, spam=wide(2).spam, spam_score=wide(2, 9).spam_score)
    assert not rules(record_tags(tags, validation=validation), "error")


@pytest.mark.parametrize("score", [0, 0.01234567])
@pytest.mark.parametrize("same_ids", [True, False])
def test_a_label_that_the_model_never_saw_is_no_overlap(tags, score, same_ids):
    validation, test = (wide(seed).assign(threat=0, threat_score=score) for seed in (1, 2))
    validation = validation.assign(id=test.id) if same_ids else validation
    run = record_tags(tags, validation=validation, test=test)
    assert run.evidence == "verified" and not rules(run, "error")


def test_swapped_splits_are_found_as_with_one_label(tags):
    findings = {}
    for experiment, columns in (("tags", {}), ("faults", SPAM)):
        for model, seeds in (("gbm", (1, 2)), ("swapped", (2, 1))):
            validation, test = (wide(seed + 10 * bool(columns)) for seed in seeds)
            tags.record(experiment, model=model, validation=validation, test=test, **columns)
        findings[experiment] = {(f["rule"], f["severity"]) for f in tags.audit(experiment).findings}
    assert ("splits-share-rows", "warning") in findings["tags"]
    assert findings["tags"] == findings["faults"]


@pytest.mark.parametrize(
    "disguise", [lambda rows: rows, renamed, lambda rows: without(rows, "scam", "threat")]
)
def test_one_labels_scores_cannot_try_a_second_threshold(tags, disguise):
    record_tags(tags)
    validation = with_label_of(wide(1), wide(7), "spam")
    with refused("threshold-retried") as caught:
        record_tags(tags, "other", validation=disguise(validation), test=disguise(wide(2)))
    assert "scam" not in caught.value.message


def test_a_stated_threshold_cannot_follow_the_chosen_ones(tags):
    record_tags(tags)
    with refused("threshold-retried"):
        record_tags(tags, validation=None, threshold=0.31, threshold_source="external")


def test_improving_one_label_may_move_the_shared_threshold(tags):
    labels = LABELS | {"rare": 0.008}
    before = {split: wide(seed, labels=labels) for split, seed in (("validation", 1), ("test", 2))}
    after = {
        split: with_label_of(before[split], wide(seed, 5, skill=4), "spam")
        for split, seed in (("validation", 1), ("test", 2))
    }
    first, second = record_tags(tags, **before), record_tags(tags, "better", **after)
    assert first.by_label["rare"]["threshold"] != second.by_label["rare"]["threshold"]
    assert not rules(second, "error")


def test_a_label_retried_in_a_two_class_experiment_is_found(tags):
    record_tags(tags)
    run = tags.record("faults", model="gbm", validation=wide(7), test=wide(2), **SPAM)
    assert "threshold-retried" in rules(run, "error") | rules(run, "warning")


def test_a_label_cannot_be_retried_after_the_plan_goes_back_to_one_label(tags):
    record_tags(tags)
    tags.plan("tags", multi_label=False, amend=WHY)
    with refused("threshold-retried"):
        stated = {"threshold": 0.31, "threshold_source": "external"}
        tags.record("tags", model="gbm", test=wide(2), **stated, **SPAM)


def added(rows):
    seed = int(rows.id[0][1])
    extra = wide(seed, 3, labels={f"extra{number}": 0.3 for number in range(5)})
    return rows.merge(extra, on="id")


DISGUISES = {
    "dropped": lambda rows: without(rows, "spam"),
    "all but one dropped": lambda rows: without(rows, "spam", "scam"),
    "renamed": renamed,
    "added": added,
    "renamed and added": lambda rows: added(renamed(rows)),
    "names swapped": lambda rows: rows.rename(
        columns=lambda name: name.translate(str.maketrans("cp", "pc")).replace("spore", "score")
    ),
    "cells emptied": lambda rows: rows.assign(
        **{label: rows[label].where(np.arange(600) % 9 > 0) for label in LABELS}
    ),
    "renamed and fewer rows": lambda rows: added(renamed(rows))[:-30],
    "no ids": lambda rows: without(rows, "spam").drop(columns="id"),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_other_labels_make_no_new_test_set(log, disguise):
    plan_tags(log, max_test_looks=1)
    record_tags(log)
    validation, test, fresh = (DISGUISES[disguise](wide(seed, 1)) for seed in (1, 2, 3))
    with refused("test-budget-spent"):
        record_tags(log, "second", validation=validation, test=test)
    record_tags(log, "second", validation=validation, test=fresh)


@pytest.mark.parametrize("multi_label_first", [True, False])
def test_a_label_and_its_two_class_experiment_share_their_looks(log, multi_label_first):
    plan_tags(log, max_test_looks=1)
    log.plan("spam", beta=2, rationale=REASON, max_test_looks=1)
    steps = [
        lambda: record_tags(log),
        lambda: log.record("spam", model="one", validation=wide(1, 1), test=wide(2, 1), **SPAM),
    ]
    first, second = steps if multi_label_first else steps[::-1]
    first()
    with refused("test-budget-spent"):
        second()


def test_the_same_customers_in_a_later_month_are_a_new_test_set(log):
    plan_tags(log, max_test_looks=1)
    record_tags(log)
    later = with_label_of(wide(3, 1), wide(2, 1), "spam").assign(id=wide(2).id)
    assert record_tags(log, "second", 1, test=later).evidence == "verified"
