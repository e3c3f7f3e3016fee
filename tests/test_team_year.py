"""A fraud team's simulated year on Postgres: three logins, the documented grants, no workaround."""

from pathlib import Path

import pytest
from helpers import REASON, refused, simulated
from people import Person, on_server  # noqa: F401
from sklearn.metrics import fbeta_score

import evallog

pytestmark = pytest.mark.heavy

ROWS = {"rows": 3000, "prevalence": 0.06}
SKILL = {"v1": 1.9, "v2": 3.0, "idea": 2.2}


def scored(version, rows_seed):
    return simulated(rows_seed, sum(version.encode()), skill=SKILL[version], **ROWS)


def labels(rows_seed):
    return simulated(rows_seed, **ROWS)[["id", "label"]]


def submit(person, version, quarter, **threshold):
    """Submits a new model on a quarter's rows, or with `threshold_from` a model on record."""
    if not threshold:
        Path(version).write_text(f"the weights of {version}")
        validation = scored(version, 100 + quarter)
        threshold = {"validation": validation, "model_version": version, "artifact": version}
    test = scored(version, quarter).drop(columns="label")
    return person.submit("fraud", model="gbm", test_set=f"q{quarter}", test=test, **threshold)


def reveal(person, quarter):
    return person.reveal("fraud", test_set=f"q{quarter}", truth=labels(quarter)).runs


def status(person):
    (row,) = person.status("fraud").experiments
    return row


def open_rules(person, **asked):
    findings = person.audit("fraud", **asked).findings
    return {f["rule"] for f in findings if not f["waived"] and f["severity"] != "info"}


def test_a_year_of_corrections_and_approvals(on_server, postgres, cli):  # noqa: F811
    ann, bob, rita = on_server.ann, on_server.bob, on_server.rita
    capacity = {"max_alerts_per_day": 1600, "events_per_day": 10_000}
    rita.plan("fraud", beta=2, rationale=REASON, require_blind=True, reviewer="rita", **capacity)

    # Winter: the first champion. Calling herself rita gets ann nowhere.
    submit(ann, "v1", 1)
    with refused("not-a-reviewer"):
        reveal(Person("rita", ann.db), 1)
    (first,) = reveal(rita, 1)
    with refused("not-promotable"):
        ann.promote(first, reason="The first model.")
    assert status(rita)["awaiting_approval"] == [first.id]
    rita.approve(first, reason="Within capacity.")
    winter = ann.promote(first, reason="The first model.").at

    # Late chargebacks correct twelve labels. The champion keeps its alias and its approval.
    truth = labels(1)
    late = truth.index[truth.label == 0][:12]
    truth.loc[late, "label"] = 1
    with refused("not-a-reviewer"):
        ann.relabel("fraud", test_set="q1", truth=truth.loc[late], reason="Late chargebacks.")
    outcome = rita.relabel(
        "fraud", test_set="q1", truth=truth.loc[late], reason="Late chargebacks."
    )
    v1 = ann.show("fraud@champion")
    assert (outcome.changed, ann.show(first.id).superseded_by) == (12, v1.id)
    alerts = scored("v1", 1).score >= first.threshold
    assert v1.metrics["fbeta"] == pytest.approx(fbeta_score(truth.label, alerts, beta=2))
    assert v1.blind and v1.approvals[0]["by"] == "rita" and not status(ann)["awaiting_approval"]

    # A mistyped observation raises an alarm, which goes when its author withdraws it.
    typo = bob.observe("fraud@champion", events=70_000, alerts=60_000, days=7)
    assert "floor-breached" in open_rules(ann)
    with refused("not-a-reviewer"):
        ann.retract(typo.id, reason="Looks wrong.")
    bob.retract(typo.id, reason="A zero too many.")
    bob.observe("fraud@champion", events=70_000, alerts=6000, days=7)
    assert "floor-breached" not in open_rules(ann)

    # Spring: bob's challenger. Nobody heeds the advice to submit the champion, so it follows late.
    assert "The champion is missing" in submit(bob, "v2", 2).notes[-1]
    (v2,) = reveal(rita, 2)
    (advice,) = (line for line in status(bob)["attention"] if "champion is missing" in line)
    scored("v1", 2).to_csv("v1-on-q2.csv", index=False)
    rita.follows(cli, advice, SCORES_FILE="v1-on-q2.csv")
    rita.approve(v2, reason="Clearly better.")
    promoted = bob.promote(v2, reason="Clearly better.", require_better=True)
    assert [row["blind"] for row in promoted.comparison["models"]] == [True, False]

    # v2 misbehaves at night. The rollback waits for no reviewer, and nor does the way back.
    assert ann.promote(v1, reason="v2 times out.").rollback
    assert ann.check_artifact("fraud@champion", "v1").ok
    spring = bob.promote(v2, reason="The timeout is mended.").at

    # Summer: review capacity falls, and the champion's threshold must change today.
    halved = {"max_alerts_per_day": 400, "amend": "Two of the analysts have left."}
    with refused("not-a-reviewer"):
        bob.plan("fraud", **halved)
    rita.plan("fraud", **halved)
    retuned = bob.retune("fraud@champion", reason="Capacity fell.")
    assert retuned.threshold > v2.threshold and retuned.artifact == v2.artifact
    assert status(rita)["awaiting_approval"] == [retuned.id]
    with refused("not-promotable"):
        bob.promote(retuned, reason="Capacity fell.")
    rita.approve(retuned, reason="Fits the new capacity.")
    bob.promote(retuned, reason="Capacity fell.")
    assert ann.audit().ok and "retuned-untested" in open_rules(ann, run="champion")
    assert not [line for line in status(ann)["attention"] if "champion is missing" in line]

    # Autumn: fresh labels measure the new threshold.
    assert not submit(bob, "v2", 3, threshold_from="fraud@champion").notes
    (rescored,) = reveal(rita, 3)
    assert (rescored.rescores, rescored.threshold) == (retuned.id, retuned.threshold)
    assert "retuned-untested" not in open_rules(ann, run="champion")

    # Ann brings an idea from her laptop, and puts it up for the last quarter.
    with evallog.connect("laptop.db") as laptop:
        mine = {"beta": 1, "rationale": REASON}
        laptop.record("fraud", model="idea", validation=scored("idea", 104), **mine)
    (idea,) = ann.copy("fraud", source="laptop.db").runs
    assert (idea.login, idea.beta) == ("ann", 2)
    scores = scored("idea", 4).drop(columns="label")
    ann.submit("fraud", model="idea", test_set="q4", test=scores, threshold_from=idea)
    scored("v2", 4).drop(columns="label").to_csv("v2-on-q4.csv", index=False)
    (advice,) = (line for line in status(bob)["attention"] if "champion is missing" in line)
    bob.follows(cli, advice, SCORES_FILE="v2-on-q4.csv")
    assert [run.blind for run in reveal(rita, 4)] == [True, True]

    # The year's end: an auditor asks who was champion when, and restores a backup.
    assert [rita.show("fraud@champion", as_of=day).id for day in (winter, spring)] == [
        first.id,
        v2.id,
    ]
    assert rita.show(first.id, as_of=winter).superseded_by is None
    assert rita.show("fraud@champion").id == retuned.id
    history = rita.history_rows("fraud")
    assert {row["login"] for row in history} == {"ann", "bob", "rita"}
    assert not [row for row in history if row["kind"] == "waiver"]
    assert rita.audit().ok and not status(rita)["errors"]
    verified = rita.verify(recompute=True)
    assert verified.ok, verified.problems
    rita.report("fraud", "year.md")
    assert "Fits the new capacity" in Path("year.md").read_text(encoding="utf-8")
    bob.export("backup.jsonl.gz")
    with evallog.connect(postgres.new_database()) as restored:
        restored.import_log("backup.jsonl.gz")
        assert restored.verify().head == verified.head and restored.verify().ok
        assert restored.history_rows("fraud") == history
