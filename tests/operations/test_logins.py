"""On Postgres the server says who acted, and what went round the gate can be seen."""

import pytest
from helpers import REASON, WHY, execute, record_counts, refused, simulated
from old_logs import thaw
from people import Person, documented_grants, on_server, writers_of  # noqa: F401

import evallog
from evallog.operations import (
    approve,
    audit,
    plan,
    promote,
    registry,
    relabel,
    retract_observation,
    reveal,
    sample,
)
from evallog.store.database import Database


@pytest.fixture
def people(on_server):  # noqa: F811
    on_server.rita.plan("faults", beta=2, rationale=REASON, reviewer="rita")
    return on_server


@pytest.fixture
def no_checks(monkeypatch):
    """Takes the checks out of this client, as any writer could in a copy of evallog."""
    for module in (audit, plan, registry, relabel, retract_observation, reveal):
        monkeypatch.setattr(module, "require_reviewer", lambda *_, **__: None)
    monkeypatch.setattr(promote, "check_approval", lambda *_: None)
    monkeypatch.setattr(approve, "_check_approver", lambda *_: None)


def unapproved(person):
    findings = person.audit().findings
    return [f["detail"] for f in findings if f["rule"] == "unapproved" and not f["waived"]]


def test_the_login_counts_whatever_the_user_says(people, cli):
    ann_as_rita, rita_as_bot = Person("rita", people.ann.db), Person("bot", people.rita.db)
    run = record_counts(ann_as_rita, "a", 700, 400)
    assert (run.login, run.recorded_by) == ("ann", "rita")
    with refused("not-a-reviewer") as caught:
        ann_as_rita.approve(run, reason=WHY)
    assert "logged in to Postgres as ann" in caught.value.message
    approved = rita_as_bot.approve(run, reason=WHY)
    assert (approved.by, approved.login, approved.notes) == ("rita", "rita", [])
    assert ann_as_rita.promote(run, reason=REASON).by == "ann"
    assert "by rita (login ann)" in people.bob.types(cli, "show", run.id, "--full").prose
    assert people.bob.show(run.id).approval_note is None and people.bob.verify().notes == []


def test_a_reviewer_without_a_login_is_pointed_out(people):
    amended = people.rita.plan("faults", reviewer=["rita", "ritta"], amend=WHY)
    assert "no login role named ritta" in amended.notes[0]


def test_a_writer_cannot_choose_the_login_of_an_entry(people):
    columns = "number, kind, experiment, recorded_at, digest, body, login"
    insert = f"INSERT INTO entries ({columns}) VALUES (%d, 'plan', 'x', now(), '', '{{}}', 'rita')"
    execute(people.ann.db, insert % 2, "SET evallog.importing = on", insert % 3)
    execute(people.ann.db, f"SET ROLE {writers_of(people.owner)}", insert % 4)
    logins = people.bob.sql("SELECT login FROM entries ORDER BY number").login
    assert list(logins) == ["rita", "ann", "ann", "ann"]


def test_unapproved(people, no_checks):
    """What was inserted round the gate is shown, and gives no reviewer, approval or waiver."""
    ann, rita = Person("rita", people.ann.db), people.rita
    run, bobs = record_counts(ann, "a", 700, 400), record_counts(people.bob, "b", 800, 400)
    seen = people.bob.observe(run, events=9000, alerts=200)
    rows = simulated(2, rows=600)
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    ann.submit("faults", model="m", test_set="q1", test=rows.drop(columns="label"), **fixed)
    ann.reveal("faults", test_set="q1", truth=rows[["id", "label"]])
    ann.relabel("faults", test_set="q1", truth=rows[["id"]].head(9).assign(label=1), reason=WHY)
    ann.retract(bobs, reason=WHY)
    ann.retract(seen.id, reason=WHY)
    ann.plan("faults", reviewer="ann", amend=WHY)
    ann.approve(run, reason=WHY)
    ann.promote(run, reason=REASON)
    ann.waive("faults", "unapproved", reason=WHY)
    assert rita.plan("faults").reviewers == ["rita"]
    assert rita.show(run.id).approvals == []
    acts = ["revealed", "corrected", "retracted", "retracted", "amended", "approved"]
    acts += ["promoted", "waived"]
    problems = [problem["message"] for problem in rita.verify().problems]
    assert len(problems) == len(acts)
    for act, message in zip(acts, problems, strict=True):
        assert f" {act} " in message and ", ann " in message
    assert len(unapproved(rita)) == len(acts) and not rita.audit(run=run).ok
    # A waiver accepts the past. The alias still needs its approval.
    rita.waive("faults", "unapproved", reason=WHY)
    assert rita.verify().ok and "bypassing the approval" in "".join(unapproved(rita))
    rita.approve(run, reason=WHY)
    assert not unapproved(rita)
    ann.plan("faults", reviewer="bob", amend=WHY)
    assert unapproved(rita) and not rita.verify().ok


def test_only_the_owner_can_import_entries_under_their_logins(people, postgres, cli):
    run = record_counts(Person("rita", people.ann.db), "a", 700, 400)
    people.bob.export("before.jsonl")
    with evallog.connect("laptop.db") as laptop:
        laptop.import_log("before.jsonl")
        assert laptop.show(run.id).login == "ann"
        Person("rita", "laptop.db").approve(run, reason=WHY)
        laptop.export("after.jsonl")
    head = people.bob.verify().head
    with refused("not-a-reviewer"):
        people.ann.import_log("after.jsonl")
    assert people.bob.verify().head == head
    people.rita.approve(run, reason=WHY)
    people.bob.export("backup.jsonl")
    with evallog.connect(postgres.new_database()) as restored:
        restored.import_log("backup.jsonl")
        assert restored.show(run.id).to_dict() == people.bob.show(run.id).to_dict()
        assert record_counts(restored, "b", 600, 400).login == "postgres"


def test_an_export_does_not_launder_a_false_approval(people, postgres, monkeypatch):
    run = record_counts(people.bob, "a", 700, 400)
    monkeypatch.setattr(approve, "acting_user", lambda _: "rita")
    people.ann.approve(run, reason=WHY)
    people.bob.export("backup.jsonl")
    for db in (postgres.new_database(), "copy.db"):
        with evallog.connect(db) as restored:
            restored.import_log("backup.jsonl")
            assert restored.show(run.id).approvals == []
            assert "ann (under the name rita) approved" in restored.verify().problems[0]["message"]


def test_a_writer_still_imports_a_log_without_reviewers(on_server, full):  # noqa: F811
    on_server.ann.import_log(full[0])
    assert on_server.bob.verify().ok
    assert set(on_server.bob.sql("SELECT login FROM entries").login) == {"ann"}


def test_logins_and_grants_after_an_upgrade_from_0002(people, postgres):
    execute(people.owner, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    execute(people.owner, "GRANT USAGE ON SCHEMA public TO PUBLIC")
    thaw("0002", people.owner)
    execute(people.owner, documented_grants(people.owner))
    Database(people.owner).upgrade()
    ann, rita = Person("rita", people.ann.db), Person("rita", people.rita.db)
    assert ann.show(ann.run_rows()[0]["id"]).login is None
    rita.plan("new", beta=2, rationale=REASON, reviewer="rita")
    run = record_counts(ann, "a", 700, 400, experiment="new")
    with refused("not-a-reviewer"):
        ann.approve(run, reason=WHY)
    rita.approve(run, reason=WHY)
    ann.promote(run, reason=REASON)
    ann.retract(ann.observe(run, events=9000, alerts=200).id, reason=WHY)
    assert run.login == "ann" and ann.verify().ok


def test_verify_says_when_the_server_no_longer_vouches(people):
    execute(people.owner, "ALTER TABLE entries DISABLE TRIGGER entries_login")
    assert "no longer vouches" in people.rita.verify().notes[0]


def test_a_sample_that_no_reviewer_drew_is_shown(people, monkeypatch):
    monkeypatch.setattr(sample, "require_reviewer", lambda *_: None)
    scores = simulated(2, rows=600).drop(columns="label")
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    people.ann.submit("faults", model="m", test_set="q1", test=scores, **fixed)
    people.ann.sample("faults", test_set="q1", data=scores, labels=200, output="to-label.csv")
    (finding,) = unapproved(people.rita)
    assert "ann drew the rows to label of 'q1'" in finding
