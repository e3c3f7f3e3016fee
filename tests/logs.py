"""A log that holds every kind of entry, and ways to change it behind evallog's back."""

import gc
import hashlib
import json
import tracemalloc

import numpy as np
from helpers import COUNTS, REASON, execute, record_verified, refused, simulated
from label_helpers import plan_tags, record_tags, wide

from evallog.store.schema import metadata

SMALL = {"rows": 400, "prevalence": 0.2}


def fill(log):
    """Returns the runs by name. The log has the plan `faults`."""
    validation, test = simulated(1, **SMALL), simulated(2, **SMALL)
    for frame in (validation, test):
        frame["site"] = np.where(frame.index % 3, "north", "süd")
        frame["weight"] = 1 + frame.index % 4 / 2
    three = {"label": list("aabbccab" * 10), "prediction": list("abbbcaab" * 10)}
    runs = {
        "gbm": record_verified(log, data=SMALL, params={"depth": 3}, tags={"team": "검증"}),
        "weighted": log.record(
            "faults",
            model="weighted",
            validation=validation,
            test=test,
            group_col="site",
            weight_col="weight",
        ),
        "daily": log.record("faults", model="daily", validation=simulated(3, **SMALL)),
        "classes": log.record("faults", model="classes", test=three, threshold_source="fixed"),
        "counts": log.record("faults", model="counts", note="two\nlines\u2028", **COUNTS),
    }
    runs["lent"] = log.record(
        "faults", model="daily", test=simulated(4, **SMALL), threshold_from=runs["daily"]
    )
    for name, rate in {"rates": "0.730", "no hits": "0"}.items():
        given = {"precision": rate, "recall": rate, "support": 100, "prevalence": 0.02}
        runs[name] = log.record("faults", model=name, threshold_source="fixed", **given)
    with refused("tuned-on-test"):
        log.record("faults", model="cheat", **COUNTS | {"threshold_source": "test"})
    blind = simulated(5, **SMALL)
    for name, rows in {"april": blind, "may": simulated(6, **SMALL)}.items():
        scores = {"validation": validation, "test": rows.drop(columns="label")}
        log.submit("faults", model="blind", model_version=name, test_set=name, **scores)
    (runs["blind"],) = log.reveal("faults", test_set="april", truth=blind[["id", "label"]]).runs
    log.attach(runs["blind"], artifact="s3://models/april", artifact_sha256="ab" * 32)
    plan_tags(log)
    runs["tags"] = record_tags(log, validation=wide(21, rows=100), test=wide(22, rows=100))
    log.compare("faults", runs["gbm"].id, save="First look.", draws=100)
    log.promote(runs["gbm"], reason=REASON)
    log.observe(runs["gbm"], events=1000, alerts=200, confirmed=120, missed=10)
    log.demote("faults@champion", reason=REASON)
    log.waive(runs["counts"], "threshold-unverified", reason=REASON)
    log.retract(runs["rates"], reason=REASON)
    log.plan("faults", min_recall=0.5, amend="The contract now requires this floor.")
    return runs


def tamper(db, *statements):
    """As the database's owner can, past the triggers and foreign keys."""
    if "://" in db:
        execute(db, "SET session_replication_role = replica", *statements)
        return
    actions = ("update", "delete", "insert")
    drops = [f"DROP TRIGGER IF EXISTS {t}_guard_{a}" for t in metadata.tables for a in actions]
    execute(db, *drops, *statements)


def records_of(path):
    """An export's lines, without the closing one."""
    return [json.loads(line) for line in path.read_bytes().splitlines()][:-1]


def write_export(path, records):
    """Links the entries again and closes the file, by the documented format alone."""
    end = {"entries": 0, "head": "0" * 64, "predictions": 0}
    lines = []
    for record in records:
        if "entry" in record:
            end["head"] = hashlib.sha256(f"{end['head']}\n{record['body']}".encode()).hexdigest()
            end["entries"] += 1
            record = record | {"entry": end["entries"], "digest": end["head"]}
        end["predictions"] += record.get("part") == 0
        lines.append(json.dumps(record).encode())
    closing = {"end": end, "sha256": hashlib.sha256(b"".join(lines)).hexdigest()}
    path.write_bytes(b"\n".join([*lines, json.dumps(closing).encode(), b""]))
    return path


def edited(records, run_id, change):
    """The records with `change` applied to the facts of one run."""
    for record in records:
        facts = json.loads(record.get("body", "{}"))
        if facts.get("id") == run_id:
            change(facts)
            record = record | {"body": json.dumps(facts)}
        yield record


def long_export(source, path, count):
    """An export with the plan of `source` and `count` copies of its first run."""
    header, plan, run, *_ = records_of(source)
    facts = json.loads(run["body"])
    copies = [run | {"body": json.dumps(facts | {"id": f"{at:012x}"})} for at in range(count)]
    return write_export(path, [header, plan, *copies])


def peak_memory(action):
    gc.collect()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
