import json

import numpy as np
import pytest
from helpers import COUNTS, execute, simulated
from logs import edited, records_of, tamper, write_export

import evallog
from evallog.store.schema import DERIVED


@pytest.fixture
def ids(full):
    return full[1]


@pytest.fixture
def filled(db, full):
    with evallog.connect(db) as log:
        log.import_log(full[0])
        yield log


def found(log, **options):
    result = log.verify(**options)
    assert result.ok == (not result.problems)
    return {(p["table"], p["change"], p["run"], p["field"]) for p in result.problems}


def test_an_untouched_log_is_whole_and_recomputes(filled, db, cli):
    for table in DERIVED:
        assert len(filled.sql(f"SELECT 1 FROM {table}")), f"{table} is not exercised"
    result = cli("verify", "--recompute", "--json", "--db", db).json
    assert (result["ok"], result["problems"], result["entries"]) == (True, [], 23)
    assert result["notes"] == [
        "Recomputed 7 runs from kept predictions, and 3 from their counts alone."
    ]


def test_changed_fields_are_named_with_table_and_run(filled, db, ids, cli):
    gbm, counts = ids["gbm"], ids["counts"]
    tamper(
        db,
        f"UPDATE runs SET fbeta = fbeta + 1e-15, floors_met = NOT floors_met WHERE id = '{gbm}'",
        f"UPDATE runs SET note = NULL, recorded_at = '2020-01-01 00:00Z' WHERE id = '{counts}'",
        "UPDATE plans SET beta = 1 WHERE version = 1",
        "UPDATE run_params SET value = '4'",
        "UPDATE retractions SET reason = 'tidying'",
        "UPDATE refusals SET threshold_source = 'validation'",
        "UPDATE observations SET missed = 0",
        "UPDATE entries SET experiment = 'other' WHERE number = 2",
    )
    assert found(filled) == {
        ("runs", "changed", gbm, "fbeta"),
        ("runs", "changed", gbm, "floors_met"),
        ("runs", "changed", counts, "note"),
        ("runs", "changed", counts, "recorded_at"),
        ("plans", "changed", None, "beta"),
        ("run_params", "changed", gbm, "value"),
        ("retractions", "changed", ids["rates"], "reason"),
        ("refusals", "changed", None, "threshold_source"),
        ("observations", "changed", gbm, "missed"),
        ("entries", "changed", gbm, "experiment"),
    }
    printed = cli("verify", "--db", db, expect=1).prose
    assert f"run_params.value of entry 2 (run {gbm}) for 'depth' was changed: it is '4'" in printed


def test_rows_removed_from_any_table_are_seen(filled, db, ids):
    tamper(db, *(f"DELETE FROM {table}" for table in DERIVED))
    problems = found(filled)
    assert {p[0] for p in problems if p[1] == "removed"} == {table.name for table in DERIVED}
    assert {p[2] for p in problems if p[0] == "runs"} == set(ids.values())
    assert ("run_tags", "removed", ids["gbm"], "team") in problems


def test_rows_added_with_the_triggers_in_place_are_seen(filled, db, ids):
    execute(
        db,
        "INSERT INTO run_tags (entry, key, value) VALUES (2, 'approved', 'yes')",
        "INSERT INTO promotions (entry, experiment, alias, run_id, reason, recorded_at, "
        f"recorded_by) VALUES (1, 'faults', 'champion', '{ids['counts']}', 'x', '2026-01-01', 'x')",
        "INSERT INTO predictions (digest, part, data) VALUES ('stray', 0, 'x')",
    )
    assert found(filled) == {
        ("run_tags", "added", ids["gbm"], "approved"),
        ("promotions", "added", ids["counts"], None),
        ("predictions", "added", None, "data"),
    }


def test_an_entry_edited_together_with_its_row_breaks_the_chain(filled, db, ids):
    tamper(
        db,
        "UPDATE entries SET body = replace(body, 'gbm', 'rf') WHERE number = 2",
        "UPDATE runs SET model = 'rf' WHERE entry = 2",
    )
    assert found(filled, recompute=True) == {("entries", "changed", ids["gbm"], "body")}


def test_a_refusal_removed_with_its_entry_leaves_a_gap(filled, db):
    tamper(db, "DELETE FROM refusals", "DELETE FROM entries WHERE kind = 'refusal'")
    assert [p["message"] for p in filled.verify().problems] == ["entries: entry 10 was removed."]


def test_unreadable_entries_are_problems_and_not_crashes(filled, db):
    bodies = ["", "[]", "null", '{"kind":"run","at":1,"by":2}', "[" * 5000, '{"id":[1]}']
    tamper(
        db,
        *(f"UPDATE entries SET body = '{b}' WHERE number = {n}" for n, b in enumerate(bodies, 1)),
    )
    problems = filled.verify(recompute=True).problems
    assert {p["entry"] for p in problems} == {1, 2, 3, 4, 5, 6}


def test_values_of_another_type_in_sqlite(full, ids, cli):
    cli("import", full[0])
    tamper(
        "evallog.db",
        "UPDATE runs SET floors_met = 2, threshold = 'high', id = x'00ff' WHERE entry = 2",
        "INSERT INTO run_tags (entry, key, value) VALUES (x'01', x'02', x'03')",
        "INSERT INTO predictions VALUES (x'01', 0, 7)",
    )
    problems = cli("verify", "--json", expect=1).json["problems"]
    assert {p["field"] for p in problems if p["table"] == "runs"} == {
        "floors_met",
        "threshold",
        "id",
    }
    assert {p["table"] for p in problems if p["change"] == "added"} == {"run_tags", "predictions"}


def test_kept_predictions_that_are_changed_or_removed(filled, db, ids):
    own = "SELECT min(digest) FROM prediction_uses WHERE entry = {}"
    tamper(
        db,
        f"UPDATE predictions SET data = substr(data, 2) WHERE digest = ({own.format(2)})",
        f"DELETE FROM predictions WHERE digest = ({own.format(5)})",
    )
    assert found(filled, recompute=True) == {
        ("predictions", "changed", ids["gbm"], "data"),
        ("predictions", "removed", ids["classes"], "data"),
    }


def test_a_dropped_table_or_column_is_named(filled, db):
    tamper(db, "DROP TABLE refusals", "ALTER TABLE runs DROP COLUMN note")
    assert found(filled) == {("refusals", "removed", None, None), ("runs", "removed", None, "note")}


def test_a_missing_trigger_is_noted(filled, db):
    off = "ALTER TABLE runs DISABLE TRIGGER runs_guard"
    execute(db, off if "://" in db else "DROP TRIGGER runs_guard_delete")
    result = filled.verify()
    (note,) = result.notes
    assert result.ok and note.startswith("The append-only triggers are gone from runs, so")
    filled.export("all.jsonl")
    with evallog.connect("new.db") as new:
        new.import_log("all.jsonl")
        assert new.verify().notes == []


def test_only_a_noted_head_shows_a_shortened_log(filled, db, cli):
    earlier = filled.verify().head
    filled.record("faults", model="late", **COUNTS)
    latest = filled.verify(head=earlier.upper()[:12])
    assert latest.ok and latest.head != earlier
    tamper(db, "DELETE FROM runs WHERE entry = 24", "DELETE FROM entries WHERE number = 24")
    assert filled.verify().ok and filled.verify(head=earlier).ok
    assert "not in the chain" in cli("verify", "--head", latest.head, "--db", db, expect=1).prose
    assert "not a digest" in cli("verify", "--head", "abc", "--db", db, expect=2).err


def swap_sites(facts):
    sites = facts["groups"]["site"]
    sites["north"], sites["süd"] = sites["süd"], sites["north"]


@pytest.mark.parametrize(
    ("run", "change", "field"),
    [
        ("gbm", lambda f: f["metrics"].update(fbeta=0.99), "fbeta"),
        ("gbm", lambda f: f["metrics"].update(roc_auc=0.999), "roc_auc"),
        ("lent", lambda f: f.update(threshold=0.123), "threshold"),
        ("weighted", swap_sites, "groups.site.north"),
        ("classes", lambda f: f["measurement"]["cells"].pop(), "confusion"),
        ("counts", lambda f: f["metrics"].update(recall=0.9), "recall"),
        ("counts", lambda f: f.update(evidence="verified"), "evidence"),
        ("counts", lambda f: f["measurement"].update(cells=[[7, 7, 1, 1]]), "confusion"),
        ("tags", lambda f: f["metrics"].update(fbeta=0.99), "fbeta"),
        (
            "tags",
            lambda f: f["label_results"]["spam"]["metrics"].update(recall=0.123),
            "by_label.spam.recall",
        ),
        ("tags", lambda f: f["by_label"]["scam"].update(threshold=0.12), "by_label.scam.threshold"),
        ("rates", lambda f: f["totals"].update(prevalence=0.5), "prevalence"),
    ],
)
def test_a_rewritten_chain_fails_recompute_and_head(full, ids, tmp_path, run, change, field):
    head = json.loads(full[0].read_bytes().splitlines()[-1])["end"]["head"]
    forged = write_export(tmp_path / "forged", edited(records_of(full[0]), ids[run], change))
    with evallog.connect() as log:
        log.import_log(forged)
        assert log.verify().ok
        assert not log.verify(head=head).ok
        problems = found(log, recompute=True)
    assert ("runs", "changed", ids[run], field) in problems
    assert {problem[2] for problem in problems} == {ids[run]}


def test_no_file_is_missed_between_pages(full, monkeypatch):
    monkeypatch.setattr("evallog.store.integrity._PAGE", 2)
    with evallog.connect("paged.db") as paged:
        paged.import_log(full[0])
        files = len(paged.sql("SELECT DISTINCT digest FROM predictions"))
        tamper("paged.db", "UPDATE predictions SET digest = digest || 'x'")
        changes = [problem["change"] for problem in paged.verify().problems]
    assert changes == ["removed"] * files + ["added"] * files and files > 10


def test_class_scores_and_counted_rows_recompute(log):
    rng = np.random.default_rng(0)
    scores = {name: rng.random(300) for name in "abc"}
    three = {"label": rng.choice(list("abc"), 300), **scores}
    log.record("faults", model="three", test=three, class_score={name: name for name in "abc"})
    splits = {
        name: simulated(seed, ids=False).round(2).value_counts().reset_index()
        for seed, name in enumerate(("validation", "test"))
    }
    log.record("faults", model="counted", count_col="count", test_set="spring", **splits)
    result = log.verify(recompute=True)
    assert result.ok and result.notes[0].startswith("Recomputed 2 runs")


def test_export_and_import_derive_changed_rows_again(full, cli):
    cli("import", full[0])
    tamper("evallog.db", "UPDATE runs SET fbeta = 1")
    cli("verify", expect=1)
    cli("export", "mended.jsonl")
    cli("import", "mended.jsonl", "--db", "mended.db")
    assert cli("verify", "--db", "mended.db", "--json").json["entries"] == 23
