"""Helpers for the tests of the store."""

import os

import sqlalchemy
from helpers import COUNTS, REASON, record_verified, refused, simulated
from label_helpers import plan_tags, record_tags, wide

from evallog.entries.events import Approval
from evallog.store import schema

TABLES = schema.metadata.tables


def rows(log, query):
    return log.sql_rows(query)[1]


def kept_bytes(log):
    return rows(log, "SELECT coalesce(sum(length(data)), 0) AS size FROM predictions")[0]["size"]


def fill(log):
    """An entry of every kind, and so a row in every table."""
    best = record_verified(log, params={"depth": 6, "rate": 0.1}, tags={"team": "저장소"})
    other = record_verified(log, "forest", data={"skill": 1.5})
    log.record("faults", model="draft", validation=simulated(1, 7))
    with refused("tuned-on-test"):
        log.record("faults", model="cheat", **COUNTS | {"threshold_source": "test"})
    log.compare("faults", save="Before the release.", draws=200)
    log.promote(best, reason=REASON)
    log.promote(other, reason=REASON, alias="shadow")
    log.demote("faults@shadow", reason=REASON)
    log.observe(best, events=9000, alerts=900, confirmed=500)
    log.retract(other, reason=REASON)
    late = log.record("faults", model="cheat", **COUNTS)
    log.waive(late, "refused-earlier", reason=REASON)
    log.attach(best, artifact="s3://models/gbm", artifact_sha256="ab" * 32)
    scores = simulated(3).drop(columns="label")
    log.submit("faults", model="gbm", test=scores, test_set="q2", threshold_from=best)
    log.sample("faults", test_set="q2", data=scores, labels=100, output=os.devnull)
    log.wrong_rows(best, split="test", limit=1)
    log.retract(log.observe(best, events=9000, alerts=90), reason=REASON)
    log.retune(best, reason=REASON, validation=simulated(5))
    late_set = {"threshold_from": best, "test": simulated(4), "test_set": "q3"}
    log.record("faults", model="gbm", **late_set)
    corrected = simulated(4)[["id", "label"]][:9].assign(label=1)
    log.relabel("faults", test_set="q3", truth=corrected, reason=REASON)
    log.plan("faults", describe={"limits": "Disks only."})
    log.prune("faults", split="validation")
    plan_tags(log)
    record_tags(log, validation=wide(21, rows=100), test=wide(22, rows=100))
    # Written directly, since `approve` would need a second login on Postgres.
    facts = {"reason": REASON, "threshold": best.threshold, "artifact_sha256": "ab" * 32}
    with log._database.write() as writer:
        writer.append(Approval(experiment="faults", run_id=best.id, **facts))
    return best


def layout(db):
    """Each table's columns."""
    engine = sqlalchemy.create_engine(db if "://" in db else f"sqlite:///{db}")
    try:
        found = sqlalchemy.inspect(engine).get_multi_columns()
    finally:
        engine.dispose()
    return {table: [each["name"] for each in columns] for (_, table), columns in found.items()}


def failure(cli, db, *words):
    outcome = cli(*words, "--db", db, "--json", expect=4)
    assert outcome.json["error"]["message"] in outcome.err
    return outcome.json["error"]
