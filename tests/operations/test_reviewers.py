"""What a plan's reviewers alone may do, and what an approval holds for."""

from pathlib import Path

import pytest
from helpers import REASON, WHY, record_counts, record_verified, refused, simulated
from people import on_file, on_server  # noqa: F401

import evallog
from evallog.web.app import create_app

OWN_WORD = "own word"
SMALL = {"rows": 600}


@pytest.fixture
def people(on_file):  # noqa: F811
    on_file.ann.plan("faults", beta=2, rationale=REASON, reviewer=["rita"])
    return on_file


def unapproved(person, **asked):
    findings = person.audit(**asked).findings
    return [found for found in findings if found["rule"] == "unapproved"]


def test_naming_reviewers_changes_neither_a_ranking_nor_the_objective(on_file):  # noqa: F811
    ann = on_file.ann
    ann.plan("faults", beta=2, rationale=REASON)
    first = record_verified(ann, data=SMALL)
    ann.promote(first, reason=REASON)
    with refused("plan-conflict"):
        ann.plan("faults", reviewer="rita")
    plan = ann.plan("faults", reviewer="rita", protect="canary", amend=WHY)
    assert (plan.reviewers, plan.protected_aliases) == (["rita"], ["canary", "champion"])
    assert plan.rationale == REASON and OWN_WORD in plan.notes[0]
    assert record_verified(ann, data=SMALL).id == first.id
    record_verified(ann, "forest", data=SMALL)
    assert len(ann.compare("faults", draws=200).models) == 2
    assert ann.audit().ok and ann.verify().ok
    assert [found["severity"] for found in unapproved(ann)] == ["info"]
    assert first.id in ann.status().experiments[0]["awaiting_approval"]
    assert "reviewers none → rita" in ann.history_rows(kind="plan")[-1]["summary"]


def test_only_a_reviewer_amends_the_plan_and_reviewers_stay_until_changed(people):
    ann, rita = people.ann, people.rita
    for attempt in ({"min_recall": 0.5}, {"reviewer": "ann"}, {"unset": "reviewer"}):
        with refused("not-a-reviewer"):
            ann.plan("faults", amend=WHY, **attempt)
    # A script that repeats the plan changes nothing, so anyone may run it.
    assert ann.plan("faults", beta=2, rationale=REASON, reviewer="rita").version == 1
    assert [row["by"] for row in ann.history_rows(kind="refusal")] == ["ann"] * 3
    assert rita.plan("faults", min_recall=0.5, amend=WHY).reviewers == ["rita"]
    freed = rita.plan("faults", unset="reviewer", amend=WHY)
    assert freed.reviewers == freed.protected_aliases == []
    assert ann.plan("faults", min_recall=0.6, amend=WHY).version == 4
    assert ann.verify().ok


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"protect": "canary"}, "needs `reviewer` too"),
        ({"reviewer": "rita", "protect": "faults@canary"}, "cannot hold an @"),
        ({"reviewer": "rita,omar"}, "several names in one"),
        ({"reviewer": "rita", "unset": "reviewer"}, "both set and unset"),
    ],
)
def test_names_that_cannot_be_meant(given, message):
    with pytest.raises(evallog.InputError, match=message):
        evallog.connect().plan("faults", beta=2, rationale=REASON, **given)
    assert not Path("evallog.db").exists()


def test_anyone_retracts_their_own_entries_and_a_reviewer_any(people):
    ann, bob, rita = people.ann, people.bob, people.rita
    runs = [record_counts(ann, model, 700, 400) for model in "ab"]
    seen = [ann.observe(runs[0], events=9000, alerts=alerts) for alerts in (200, 300)]
    for entry in (runs[0].id, seen[0].id):
        with refused("not-a-reviewer"):
            bob.retract(entry, reason=WHY)
    for person, entry in zip([ann, rita] * 2, [*seen, *runs], strict=True):
        assert person.retract(entry.id, reason=WHY).retraction["by"] == person.name
    assert rita.verify().ok


def test_a_protected_alias_needs_another_persons_approval(people):
    ann, rita = people.ann, people.rita
    anns, ritas = record_counts(ann, "a", 700, 400), record_counts(rita, "r", 600, 400)
    ann.promote(anns, alias="shadow", reason=REASON)
    for person in (ann, rita):
        with refused("not-promotable"):
            person.promote(ritas, reason=REASON)
    assert ann.status().experiments[0]["awaiting_approval"] == [anns.id, ritas.id]
    for person, run in ((ann, anns), (ann, ritas), (rita, ritas)):
        with refused("not-a-reviewer"):
            person.approve(run, reason=WHY)
    approved = rita.approve(anns, reason=WHY)
    assert rita.approve(anns, reason=REASON).at == approved.at
    assert ann.show(anns.id).approvals == [{"by": "rita", "at": approved.at, "reason": WHY}]
    promoted = ann.promote(anns, reason=REASON)
    assert all(OWN_WORD in result.notes[-1] for result in (approved, promoted, ann.verify()))
    assert ann.status().experiments[0]["awaiting_approval"] == []
    assert ann.show(anns.id).login is None and not unapproved(ann)


def test_who_revealed_may_approve_but_not_who_submitted(people):
    rita, rows = people.rita, simulated(2, **SMALL)
    rita.plan("faults", reviewer=["rita", "ann"], amend=WHY)
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    people.ann.submit("faults", model="m", test_set="q1", test=rows.drop(columns="label"), **fixed)
    with refused("not-a-reviewer"):
        people.bob.reveal("faults", test_set="q1", truth="never-read.csv")
    (run,) = rita.reveal("faults", test_set="q1", truth=rows[["id", "label"]]).runs
    with refused("not-a-reviewer"):
        people.ann.approve(run, reason=WHY)
    assert rita.approve(run, reason=WHY).by == "rita"


def test_who_made_a_run_on_a_laptop_cannot_approve_its_copy(people, monkeypatch):
    monkeypatch.setenv("EVALLOG_USER", "rita")
    with evallog.connect("laptop.db") as laptop:
        record_counts(laptop, "m", 700, 400, beta=2, rationale=REASON)
    (copy,) = people.ann.copy("faults", source="laptop.db").runs
    with refused("not-a-reviewer"):
        people.rita.approve(copy, reason=WHY)


def test_an_approval_lapses_when_an_artifact_is_attached(people):
    ann, rita = people.ann, people.rita
    run = record_counts(ann, "a", 700, 400)
    rita.approve(run, reason=WHY)
    ann.promote(run, reason=REASON)
    ann.attach(run, artifact="s3://models/other", artifact_sha256="ab" * 32)
    shown = ann.show(run.id)
    assert shown.approvals == [] and "before its artifact was attached" in shown.approval_note
    assert not ann.audit(run="faults@champion").ok
    with pytest.raises(evallog.InputError, match="cannot stand in for an approval"):
        rita.waive(run, "unapproved", reason=WHY)
    ann.demote("faults@champion", reason=WHY)
    with refused("not-promotable"):
        ann.promote(run, reason=REASON)
    assert rita.approve(run, reason=WHY).artifact["sha256"] == "ab" * 32
    ann.promote(run, reason=REASON)
    assert ann.audit().ok and ann.verify().ok


def test_a_rollback_needs_no_new_approval_and_names_no_winner(people, cli):
    ann, rita = people.ann, people.rita
    old, new = record_counts(ann, "v3", 600, 400), record_counts(ann, "v4", 800, 400)
    for run in (old, new):
        rita.approve(run, reason=WHY)
        printed = ann.types(cli, "promote", run.id, "--reason", REASON).prose
    assert "v4 wins" in printed
    # Rita's approvals were hers to give, and outlast her place in the plan.
    rita.plan("faults", reviewer="bob", amend=WHY)
    printed = ann.types(cli, "promote", old.id, "--reason", REASON).prose
    assert f"Run {old.id} holds faults@champion again. This rolls back from run {new.id}" in printed
    assert "the new holder has F2 0.600, and the run that it replaces has 0.769" in printed
    assert "wins" not in printed


def test_approvals_are_shown_where_a_reviewer_looks(people, cli):
    ann, why = people.ann, "Checked <b>every</b> site."
    run = record_counts(ann, "a", 700, 400)
    assert f"approval (`evallog approve RUN`): a ({run.id})" in ann.types(cli, "status").prose
    people.rita.approve(run, reason=why)
    ann.promote(run, reason=REASON)
    for words in (["show", run.id], ["history", "--kind", "approval"]):
        printed = ann.types(cli, *words).prose
        assert why in printed and "rita" in printed
    ann.report("faults", "report.html")
    client = create_app(ann.log._database).test_client()
    for html in (Path("report.html").read_text("utf-8"), client.get(f"/runs/{run.id}").text):
        assert "By rita on" in html and "Checked &lt;b&gt;every" in html and OWN_WORD in html


def test_approving_says_what_else_the_gate_would_refuse(people):
    people.rita.plan("faults", min_recall=0.9, amend=WHY)
    run = record_counts(people.ann, "a", 700, 400)
    assert "misses a floor" in people.rita.approve(run, reason=WHY).notes[0]


def test_without_reviewers_there_is_nothing_to_approve(log):
    with pytest.raises(evallog.InputError, match="names no reviewers"):
        log.approve(record_counts(log, "a", 700, 400), reason=WHY)
