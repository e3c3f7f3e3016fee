"""`--as-of` for `show`, `aliases` and `status`, and the audit of a single run."""

import pytest
from helpers import REASON, WHY, record_counts

import evallog


def answers(log, **when):
    return {
        "show": log.show("faults@champion", **when).to_dict(),
        "aliases": log.alias_rows(**when),
        "status": log.status(**when).to_dict(),
    }


def test_as_of_gives_what_each_command_said_at_the_time(any_log, db, cli):
    log = any_log
    first = record_counts(log, "v1", 600, 400)
    said = {}
    steps = [
        lambda: log.promote(first, reason=REASON),
        lambda: log.attach(first, artifact="s3://models/v1", artifact_sha256="ab" * 32),
        lambda: log.observe(first, events=50_000, alerts=1000, confirmed=300, missed=700),
        lambda: log.plan("other", beta=1, rationale=REASON),
        lambda: log.promote(record_counts(log, "v2", 800, 400), reason=REASON),
        lambda: log.plan("faults", min_recall=0.9, amend=WHY),
        lambda: log.retract(first, reason=WHY),
        lambda: log.promote(record_counts(log, "v3", 950, 300, support=990), reason=REASON),
    ]
    for step in steps:
        step()
        said[log.history_rows()[-1]["at"]] = answers(log)
    log.demote("faults@champion", reason=WHY)
    for moment, answer in said.items():
        assert answers(log, as_of=moment) == answer
    moment, answer = next(iter(said.items()))
    for words in (["show", "faults@champion"], ["aliases"], ["status"]):
        assert cli(*words, "--as-of", moment, "--json", "--db", db).json == answer[words[0]]


def test_a_time_before_the_run_or_the_alias(log):
    run = record_counts(log, "v1", 600, 400)
    log.promote(run, reason=REASON)
    for reference, message in (("faults@champion", "No run held"), (run.id, "not on record yet")):
        with pytest.raises(evallog.InputError, match=message):
            log.show(reference, as_of="2001-01-01")
    assert log.aliases(as_of=run.recorded_at).empty
    assert log.status(as_of="2001-01-01").experiments == []


def test_last_springs_runs_do_not_fail_the_audit_of_one_run(log, cli):
    rates = {"precision": "0.613", "recall": "0.731", "support": 10, "prevalence": 0.01}
    spring = log.record("faults", model="old", threshold_source="external", **rates)
    champion = record_counts(log, "new", 800, 400)
    log.promote(champion, reason=REASON)
    cli("audit", "faults", expect=1)
    cli("audit", "--run", spring.id, expect=1)
    for words in (["--run", "faults@champion"], ["faults", "--run", "champion"]):
        assert cli("audit", *words, "--json").json["findings"] == log.show(champion.id).findings
    log.plan("other", beta=1, rationale=REASON)
    assert "belongs to the experiment" in cli("audit", "other", "--run", spring.id, expect=2).err
    log.retract(spring, reason=WHY)
    assert "cannot pass an audit" in cli("audit", "--run", spring.id, expect=2).err
