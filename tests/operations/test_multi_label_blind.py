"""`submit` and `reveal` under a multi-label plan."""

import numpy as np
import pandas as pd
import pytest
from helpers import WHY, refused
from label_helpers import (
    LABELS,
    assert_equals_sklearn,
    plan_tags,
    record_tags,
    scores_of,
    thresholds,
    truth_of,
    wide,
)

from evallog import InputError


@pytest.fixture
def tags(log):
    plan_tags(log)
    return log


def submit(log, model="gbm", model_seed=0, test_set="march", **more):
    files = {"validation": wide(1, model_seed), "test": scores_of(wide(2, model_seed))}
    return log.submit("tags", model=model, test_set=test_set, **files | more)


def reveal(log, truth=None, **more):
    truth = truth_of(wide(2)) if truth is None else truth
    return log.reveal("tags", test_set="march", truth=truth, **more).runs


def test_a_revealed_run_is_blind_and_equals_sklearn(any_log):
    plan_tags(any_log)
    submitted, test = submit(any_log), wide(2)
    submit(any_log, "linear", 1)
    cuts = thresholds(submitted)
    for label, row in submitted.by_label.items():
        assert row["alerts"] == (test[f"{label}_score"] >= cuts[label]).sum()
    assert submit(any_log).id == submitted.id

    run, other = reveal(any_log, truth_of(test).sample(frac=1, random_state=0))
    assert run.blind and other.blind and run.evidence == "verified"
    assert thresholds(run) == cuts
    assert_equals_sklearn(run, test, cuts)
    assert [again.id for again in reveal(any_log)] == [run.id, other.id]
    assert any_log.verify(recompute=True).ok
    assert not [found for found in run.findings if found["severity"] == "error"]


def test_the_commands_say_what_was_submitted(tags, cli):
    wide(1).to_csv("validation.csv", index=False)
    scores_of(wide(2)).to_csv("scores.csv", index=False)
    truth_of(wide(2)).to_csv("truth.csv", index=False)
    files = ["--validation", "validation.csv", "--test", "scores.csv", "--test-set", "march"]
    said = cli("submit", "tags", "--model", "gbm", *files).prose
    assert "alerts over 3 labels" in said and "one for each label, chosen on validation" in said
    assert "gbm" in cli("reveal", "tags", "--test-set", "march", "--truth", "truth.csv").out


def test_labels_may_come_as_lists(tags):
    submit(tags)
    test = wide(2)
    lists = [[label for label in LABELS if row[label]] for _, row in test.iterrows()]
    (run,) = reveal(tags, pd.DataFrame({"id": test.id, "labels": lists}))
    assert_equals_sklearn(run, test, thresholds(run))


def test_the_labels_may_bring_gaps_weights_and_groups(tags):
    submit(tags)
    test = wide(2).assign(w=np.arange(600) % 3 + 1.0, site=np.arange(600) % 2)
    test.loc[::4, "scam"] = np.nan
    truth = test[["id", *LABELS, "w", "site"]]
    (run,) = reveal(tags, truth, weight_col="w", group_col="site")
    assert_equals_sklearn(run, test, thresholds(run), "w")
    assert run.by_label["scam"]["rows"] == 450 and len(run.groups["site"]) == 2
    assert tags.verify(recompute=True).ok


def test_low_scores_may_mean_positive(tags):
    def negated(frame):
        return frame.assign(**{name: -frame[name] for name in frame if name.endswith("_score")})

    files = {"validation": negated(wide(1)), "test": scores_of(negated(wide(2)))}
    submit(tags, lower_is_positive=True, **files)
    (run,) = reveal(tags)
    assert_equals_sklearn(run, wide(2), {label: -cut for label, cut in thresholds(run).items()})
    assert tags.verify(recompute=True).ok


def test_scores_alone_take_a_stated_threshold(tags):
    submit(tags, validation=None, threshold=0.4, threshold_source="external")
    (run,) = reveal(tags)
    assert run.evidence == "declared"
    assert_equals_sklearn(run, wide(2), dict.fromkeys(LABELS, 0.4))


def test_incomplete_labels_reveal_nothing(tags):
    submit(tags)
    truth = truth_of(wide(2))
    with pytest.raises(InputError, match="no column for label 'spam'"):
        reveal(tags, truth.drop(columns="spam"))
    with pytest.raises(InputError, match=r"'spam' is empty in every row"):
        reveal(tags, truth.assign(spam=np.nan))
    with pytest.raises(InputError, match="10 submitted ids with no label"):
        reveal(tags, truth[10:])
    (run,) = reveal(tags, truth[10:], drop_missing=True)
    assert_equals_sklearn(run, wide(2)[10:], thresholds(run))
    with pytest.raises(InputError, match="with other labels"):
        reveal(tags, truth.assign(threat=truth.spam)[10:])


def test_a_submission_with_labels_is_an_error(tags):
    with pytest.raises(InputError, match="label"):
        submit(tags, test=wide(2))


def test_rows_whose_labels_the_log_has_are_not_blind(tags):
    record_tags(tags, "earlier", 5)
    assert not submit(tags).blind
    assert not reveal(tags)[0].blind


def test_a_few_known_rows_are_not_blind_either(tags):
    record_tags(tags, "earlier", 5, test=pd.concat([wide(3, 5), wide(2, 5)[:4]]))
    assert not submit(tags).blind
    assert not reveal(tags)[0].blind


def test_one_label_known_to_a_two_class_experiment_is_not_blind(tags):
    validation, test = (wide(seed, 5)[["id", "spam", "spam_score"]] for seed in (1, 2))
    columns = {"label_col": "spam", "score_col": "spam_score"}
    tags.record("faults", model="one", validation=validation, test=test, **columns)
    assert not submit(tags).blind
    assert not reveal(tags)[0].blind


def test_validation_rows_cannot_be_submitted(tags):
    with refused("splits-overlap"):
        submit(tags, test=scores_of(wide(1)))
    one_label = scores_of(wide(2)).assign(spam_score=wide(1).spam_score)
    with refused("splits-overlap") as caught:
        submit(tags, test=one_label)
    assert "'spam'" in caught.value.message


def test_recurring_ids_with_an_unseen_label_may_be_submitted(tags):
    validation = wide(1).assign(threat=0, threat_score=0.01234567)
    test = scores_of(wide(2)).assign(id=validation.id, threat_score=0.01234567)
    assert submit(tags, validation=validation, test=test).evidence == "verified"


def test_submitted_scores_keep_their_thresholds(tags):
    submit(tags)
    with refused("threshold-retried"):
        submit(tags, validation=wide(7))
    with refused("threshold-retried"):
        record_tags(tags, validation=wide(7))
    reveal(tags)
    with refused("threshold-retried"):
        renamed = scores_of(wide(2)).assign(id=wide(9).id)
        submit(tags, validation=wide(7), test=renamed, test_set="april")


def test_a_blind_plan_and_the_look_budget_hold(log):
    plan_tags(log, require_blind=True, max_test_looks=1)
    with refused("not-blind"):
        record_tags(log)
    submit(log)
    with refused("test-budget-spent"):
        submit(log, "linear", 1)


def test_the_champion_is_submitted_with_its_own_thresholds(tags):
    champion = record_tags(tags, test_rows=3)
    tags.promote(champion, reason=WHY)
    submit(tags, validation=None, threshold_from="tags@champion")
    (run,) = reveal(tags)
    assert run.rescores == champion.id and run.blind
    assert_equals_sklearn(run, wide(2), thresholds(champion))
    assert tags.verify(recompute=True).ok


def test_sampling_is_ruled_out(tags):
    submit(tags)
    with pytest.raises(InputError, match="Samples of rows to label do not go with"):
        tags.sample(
            "tags", test_set="march", labels=100, data=scores_of(wide(2)), output="rows.csv"
        )
