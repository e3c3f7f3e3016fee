"""`copy` records another log's runs again, and gives what `record` would have given."""

import numpy as np
import pytest
from helpers import COUNTS, REASON, record_verified, simulated
from sklearn.metrics import fbeta_score

import evallog


@pytest.fixture
def laptop():
    with evallog.connect("laptop.db") as opened:
        opened.plan("faults", beta=0.5, rationale="Only a first try.")
        yield opened


def test_a_copy_is_the_run_that_record_gives_under_the_teams_plan(any_log, laptop):
    about = {"params": {"depth": 6}, "model_version": "march", "tags": {"by": "hand"}}
    original = record_verified(laptop, **about)
    head = laptop.verify().head
    (copied,) = any_log.copy("faults", source="laptop.db").runs
    test = simulated(2, model_seed=100 * sum(b"gbm"))
    expected = fbeta_score(test.label, test.score >= copied.threshold, beta=2)
    assert copied.metrics["fbeta"] == pytest.approx(expected)
    assert copied.threshold < original.threshold and copied.evidence == "verified"
    assert (copied.origin["source"], copied.origin["id"]) == ("laptop.db", original.id)
    assert "other plan terms" in copied.notes[0]
    assert record_verified(any_log, **about).id == copied.id
    assert any_log.verify(recompute=True).ok and laptop.verify().head == head


def three_classes(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 600, p=[0.7, 0.2, 0.1])
    scores = np.exp(rng.normal(size=(600, 3)) + 2 * np.eye(3)[labels])
    return labels, scores / scores.sum(1, keepdims=True)


def with_columns(seed):
    frame = simulated(seed)
    rows = np.arange(len(frame))
    return frame.assign(
        site=rows % 3, patient=seed * 10_000 + rows // 4, w=1 + rows % 2, f=rows % 5
    )


def negated(seed):
    return simulated(seed).assign(score=lambda frame: -frame.score)


KINDS = {
    "counts": lambda: COUNTS,
    "rates": lambda: (
        {"precision": "0.640", "recall": "0.73", "support": 100, "prevalence": "0.02"}
        | {"threshold_source": "external"}
    ),
    "declared": lambda: {"test": simulated(2), "threshold": 0.4, "threshold_source": "external"},
    "validation only": lambda: {"validation": simulated(1)},
    "no ids": lambda: {"validation": simulated(1, ids=False), "test": simulated(2, ids=False)},
    "many classes": lambda: {"test": three_classes(1)},
    "low scores": lambda: {"validation": negated(1), "test": negated(2), "lower_is_positive": True},
    "columns": lambda: (
        {"validation": with_columns(1), "test": with_columns(2)}
        | {"group_col": "site", "cluster_col": "patient", "weight_col": "w"}
    ),
    "folds": lambda: {"validation": with_columns(1), "fold_col": "f"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_is_the_same_under_the_same_plan(log, kind):
    with evallog.connect("laptop.db") as laptop:
        laptop.plan("faults", beta=2, rationale=REASON)
        original = laptop.record("faults", model="gbm", **KINDS[kind]()).to_dict()
    (copied,) = log.copy("faults", source="laptop.db").to_dict()["runs"]
    differing = {key for key in original if original[key] != copied[key]}
    assert differing <= {"origin", "originally_at", "recorded_at", "notes"}
    assert log.verify(recompute=True).ok


def test_repeating_it_adds_nothing_even_from_an_export_or_after_an_amendment(log, laptop, cli):
    for model in ("gbm", "forest"):
        record_verified(laptop, model)
    laptop.export("laptop.jsonl.gz")
    first = cli("copy", "faults", "--source", "laptop.jsonl.gz", "--json")
    assert first.json["added"] == 2 and "Created" not in first.err
    log.retract(first.json["runs"][0]["id"], reason="It leaked.")
    log.plan("faults", min_recall=0.9, amend="Misses cost more now.")
    entries = log.verify().entries
    again = log.copy("faults", source="laptop.db")
    assert [run.id for run in again.runs] == [run["id"] for run in first.json["runs"]]
    assert (again.added, again.runs[0].retracted, log.verify().entries) == (0, True, entries)


def test_copies_take_looks_and_a_refusal_is_kept_once(log, laptop, cli):
    log.plan("faults", max_test_looks=1, amend="The test set may be looked at only once.")
    runs = [record_verified(laptop, model) for model in ("gbm", "forest")]
    for _ in range(2):
        result = cli("copy", "faults", "--source", "laptop.db", "--json", expect=3).json
        assert [(r["run"], r["code"]) for r in result["refused"]] == [
            (runs[1].id, "test-budget-spent")
        ]
    assert len(log.history_rows("faults", kind="refusal")) == 1
    assert log.status("faults").experiments[0]["looks"] == 1


def test_the_pick_of_a_sweep_says_how_many_looks_stayed_behind(log, laptop):
    runs = [record_verified(laptop, model) for model in ("a", "b", "c")]
    (copied,) = log.copy("faults", source="laptop.db", run=runs[1].id[:8]).runs
    assert copied.model == "b" and "2 more looks" in " ".join(copied.notes)


def test_a_blind_run_is_not_blind_in_the_teams_log(log, laptop):
    test = simulated(2)
    scores, labels = test.drop(columns="label"), test.drop(columns="score")
    laptop.submit("faults", model="gbm", test_set="q1", validation=simulated(1), test=scores)
    assert laptop.reveal("faults", test_set="q1", truth=labels).runs[0].blind
    (copied,) = log.copy("faults", source="laptop.db").runs
    assert not copied.blind and copied.test_set_name == "q1"
    log.plan("strict", beta=2, rationale=REASON, require_blind=True)
    assert not log.copy("strict", source="laptop.db").runs


def test_a_threshold_that_was_doubted_stays_declared(log, laptop):
    source = laptop.record("faults", model="gbm", params={"depth": 2}, validation=simulated(1))
    borrowed = laptop.record(
        "faults", model="gbm", params={"depth": 9}, test=simulated(2), threshold_from=source
    )
    log.plan("same", beta=0.5, rationale=REASON)
    (copied,) = log.copy("same", source="laptop.db", run=borrowed).runs
    assert (copied.evidence, copied.threshold) == ("declared", borrowed.threshold)


def test_a_pruned_run_is_listed_and_its_files_can_be_recorded(log, laptop):
    record_verified(laptop)
    laptop.prune("faults")
    result = log.copy("faults", source="laptop.db")
    assert [refusal["code"] for refusal in result.refused] == ["predictions-pruned"]
    assert "evallog record" in result.to_markdown() and record_verified(log).evidence == "verified"


@pytest.mark.parametrize(
    ("source", "words"),
    [("evallog.db", "being copied into"), ("none.db", "no file"), ("notes.txt", "evallog export")],
)
def test_a_wrong_source_is_a_clear_error(log, tmp_path, source, words):
    (tmp_path / "notes.txt").write_text("model,tp\n")
    with pytest.raises(evallog.InputError, match=words):
        log.copy("faults", source=source)
    assert not (tmp_path / "none.db").exists()


def test_a_correction_after_the_copy_adds_no_run_and_asks_for_relabel(log, laptop):
    record_verified(laptop, test_set="q1")
    log.copy("faults", source="laptop.db")
    fixed = simulated(2).query("label == 0").head(3).assign(label=1)[["id", "label"]]
    laptop.relabel("faults", test_set="q1", truth=fixed, reason=REASON)
    again = log.copy("faults", source="laptop.db")
    assert again.added == 0 and "evallog relabel faults --test-set q1" in again.notes[0]
    (corrected,) = log.relabel("faults", test_set="q1", truth=fixed, reason=REASON).runs
    again = log.copy("faults", source="laptop.db")
    assert ([run.id for run in again.runs], again.notes) == ([corrected.id], [])
    log.plan("later", beta=0.5, rationale=REASON)
    assert "labels were corrected" in log.copy("later", source="laptop.db").notes[0]


def test_a_copied_rescoring_has_the_params_and_seed_of_its_model(log, laptop):
    champion = record_verified(laptop, params={"depth": 6}, seed=0)
    laptop.promote(champion, reason=REASON)
    laptop.record("faults", model="gbm", test=simulated(3), threshold_from=champion)
    runs = log.copy("faults", source="laptop.db").runs
    assert [(run.params, run.seed) for run in runs] == [({"depth": 6}, 0)] * 2


def test_nobody_approves_their_own_run_by_way_of_a_third_log(log, laptop, monkeypatch):
    monkeypatch.setenv("EVALLOG_USER", "rita")
    record_verified(laptop)
    log.plan("reviewed", beta=2, rationale=REASON, reviewer=["rita", "omar"])
    monkeypatch.setenv("EVALLOG_USER", "ann")
    with evallog.connect("between.db") as between:
        between.plan("faults", beta=2, rationale=REASON)
        between.copy("faults", source="laptop.db")
    (copied,) = log.copy("reviewed", source="between.db").runs
    monkeypatch.setenv("EVALLOG_USER", "rita")
    with pytest.raises(evallog.Refused, match="other than rita"):
        log.approve(copied, reason=REASON)
