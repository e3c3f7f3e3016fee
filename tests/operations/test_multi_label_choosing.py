"""From several multi-label runs to a champion: diff, size, promote, lists, charts and the audit."""

import numpy as np
import pytest
from label_helpers import LABELS, plan_tags, record_tags, thresholds, wide
from sklearn import metrics

from evallog.errors import InputError, Refused


def stated(log, model, rows, threshold=0.4, **more):
    how = {"threshold": threshold, "threshold_source": "external"}
    return log.record("tags", model=model, test=rows, **how, **more)


def words(outcome):
    return " ".join(outcome.out.split())


@pytest.fixture
def tags(log):
    plan_tags(log)
    return log


def test_diff_counts_changed_decisions_over_all_labels(tags, cli):
    a, b = record_tags(tags, "a", 0), record_tags(tags, "b", 1)
    diff = tags.diff(a, b)
    true = wide(2)[list(LABELS)].to_numpy() == 1
    before, after = (
        np.column_stack([wide(2, seed)[f"{label}_score"] >= cut for label, cut in cuts.items()])
        for seed, cuts in enumerate(map(thresholds, (a, b)))
    )
    assert diff.rows == {
        "newly_caught": (true & after & ~before).sum(),
        "newly_missed": (true & before & ~after).sum(),
        "new_false_alarms": (~true & after & ~before).sum(),
        "cleared_false_alarms": (~true & before & ~after).sum(),
    }
    by_run = [metrics.fbeta_score(true, alerts, beta=2, average=None) for alerts in (before, after)]
    expected = sorted(zip(LABELS, *by_run, strict=True), key=lambda row: row[2] - row[1])
    assert [(row["label"], *row["metrics"]["fbeta"]) for row in diff.by_label] == [
        (label, pytest.approx(first), pytest.approx(second)) for label, first, second in expected
    ]
    assert diff.changed["threshold.spam"] == [thresholds(run)["spam"] for run in (a, b)]
    [pair] = tags.compare("tags").pairs
    ends = np.multiply(pair["interval"], 1 if pair["a"] == "b" else -1)
    assert diff.differences["fbeta"]["interval"] == pytest.approx(sorted(ends))
    assert "threat" in cli("diff", a.id, b.id).out


def test_diff_says_when_two_means_cannot_be_compared(tags):
    rows = wide(2)
    whole = stated(tags, "a", rows)
    fewer = stated(tags, "b", wide(2, 1).drop(columns=["threat", "threat_score"]))
    assert any("Only one run has label 'threat'" in note for note in tags.diff(whole, fewer).notes)
    columns = {"spam": "label", "spam_score": "score"}
    alone = wide(7)[list(columns)].rename(columns=columns)
    single = tags.record("faults", model="a", test=alone, threshold=0.4, threshold_source="fixed")
    for pair in ((whole, single), (single, whole)):
        assert any("Only one run is multi-label" in note for note in tags.diff(*pair).notes)
    reason = "A missed threat may cost a life."
    tags.plan("tags", for_label="threat", beta=4, rationale=reason, amend=reason)
    diff = tags.diff(whole, stated(tags, "c", wide(2, 2)))
    assert diff.differences["fbeta"] is None and diff.changed["plan.beta of threat"] == [None, 4]
    assert any("β differs for label 'threat'" in note for note in diff.notes)


def test_diff_after_prune_keeps_each_labels_figures(tags):
    runs = [stated(tags, f"m{seed}", wide(2, seed)) for seed in (0, 1)]
    before = tags.diff(*runs)
    tags.prune("tags")
    after = tags.diff(*runs)
    assert after.rows is None and after.by_label == before.by_label


def test_a_set_of_the_advised_size_gives_the_wanted_width(tags, cli):
    stated(tags, "a", wide(2))
    size = tags.size("tags", width=0.05)
    assert size.labels == 3 and "of macro F2" in words(cli("size", "tags", "--width", 0.05))
    low, high = stated(tags, "a", wide(3, rows=size.rows)).intervals["fbeta"]
    assert high - low == pytest.approx(0.05, rel=0.2)


def test_size_for_a_gap_falls_with_the_square_of_the_gap(tags):
    runs = [stated(tags, f"m{seed}", wide(2, seed, 2000)) for seed in (0, 1)]
    low, high = tags.compare("tags").pairs[0]["interval"]
    size = tags.size("tags", difference=0.02)
    expected = 2000 * (2.8 * (high - low) / 3.92 / 0.02) ** 2
    assert size.rows == pytest.approx(expected, rel=0.25)
    assert set(size.runs) == {run.id for run in runs}


def test_promotion_needs_every_labels_floor(tags):
    tags.plan("tags", for_label="threat", min_recall=0.9)
    weak = stated(tags, "weak", wide(2, skill=2))
    with pytest.raises(Refused, match="misses a floor of the plan for label 'threat'"):
        tags.promote(weak, reason="It is the first.")
    strong = stated(tags, "strong", wide(2, 1, skill=4))
    assert tags.promote(strong, reason="It meets the floor.").run == strong.id


def test_a_challenger_must_beat_the_champion_on_the_macro_score(tags, cli):
    holder, equal = (stated(tags, f"m{seed}", wide(2, seed, skill=2)) for seed in (0, 1))
    better = stated(tags, "better", wide(2, 2, skill=3.5))
    tags.promote(holder, reason="It is the first.")
    with pytest.raises(Refused, match="too close to call"):
        tags.promote(equal, reason="It is new.", require_better=True)
    promoted = tags.promote(better, reason="It is better.", require_better=True)
    assert promoted.comparison["winner"] == "better" and promoted.comparison["labels"] == 3
    assert "the new holder has macro F-beta" in words(
        cli("promote", holder.id, "--reason", "Back.")
    )
    assert "one a label" in words(cli("aliases"))


def test_a_champion_that_misses_a_new_floor_of_one_label_is_reported(tags, cli):
    tags.promote(stated(tags, "a", wide(2, skill=2)), reason="It is the first.")
    tags.plan("tags", for_label="threat", min_recall=0.95, amend="Threats must all be caught now.")
    assert "threat" in words(cli("audit", "tags", expect=None))
    assert "floor" in words(cli("status", expect=None))


def test_lists_history_and_saved_comparisons_name_the_macro_average(tags, cli):
    for seed in (0, 1):
        stated(tags, f"m{seed}", wide(2, seed))
    saved = tags.compare("tags", save="Before the launch.")
    assert "macro F-beta" in cli("list", "tags").out
    history = words(cli("history", "tags"))
    assert "takes the lead on test, with macro F2" in history and "Before the launch." in history
    assert saved.labels == 3 and tags.verify(recompute=True).ok


def test_a_curve_is_given_for_each_label(tags):
    run, rows = record_tags(tags), wide(1)
    curves = run.curve("validation")
    assert list(curves["label"].unique()) == list(LABELS)
    for label in LABELS:
        precision, recall, cuts = metrics.precision_recall_curve(
            rows[label], rows[f"{label}_score"]
        )
        expected = np.column_stack([recall[:-1], precision[:-1], cuts])[::-1]
        for own in (curves[curves["label"] == label], run.curve("validation", for_label=label)):
            assert own[["recall", "precision", "threshold"]].to_numpy() == pytest.approx(expected)
    assert "threshold" not in run.curve()
    with pytest.raises(InputError, match="has no label 'spma'"):
        run.curve(for_label="spma")


def test_a_run_and_a_comparison_plot(tags):
    run, _ = record_tags(tags, "a", 0), record_tags(tags, "b", 1)
    assert run.plot().data
    result = tags.compare("tags")
    for plotted in (run, result):
        with pytest.raises(InputError, match='ask for the chart "labels"'):
            plotted.plot("curves-test")
        assert plotted.plot("labels").data
    drawn = [x for trace in result.plot().data for x in trace.x]
    assert all(pytest.approx(model["value"], abs=1e-3) in drawn for model in result.models)


def test_the_audit_corrects_the_macro_score_of_the_best_of_many(tags):
    labels = {"scam": 0.15, "spam": 0.2}
    for seed in range(10):
        stated(tags, f"m{seed}", wide(2, seed, 200, labels))
    corrected = tags.compare("tags").selection["corrected"]
    [found] = [found for found in tags.audit("tags").findings if found["rule"] == "test-reuse"]
    assert "the macro F2 of" in found["detail"] and f"is {corrected:.3f}" in found["detail"]


def test_a_rival_with_far_better_curves_disputes_the_lead(tags):
    stated(tags, "tuned", wide(2, 0, 1000, skill=1.5))
    stated(tags, "untuned", wide(2, 1, 1000, skill=3), threshold=0.97)
    assert tags.compare("tags").leader == "tuned"
    details = [found["detail"] for found in tags.audit("tags").findings]
    [dispute] = [detail for detail in details if "tuned leads on macro F2" in detail]
    assert "untuned on average precision" in dispute
