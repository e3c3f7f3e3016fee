"""What each schema version stored must open, verify and take writes in every later one."""

import gzip
import json
from pathlib import Path

import pytest
from helpers import COUNTS, ROOT, execute, simulated
from sqlalchemy.exc import DBAPIError

import evallog
from evallog.entries.codec import KINDS
from evallog.store.schema import REVISIONS


def within(old, new):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    return old == new


def check(db, folder):
    facts = json.loads((folder / "facts.json").read_text())
    with evallog.connect(db) as log:
        verified = log.verify(recompute=True)
        assert (verified.problems, verified.head) == ([], facts["head"])
        assert all(within(run, log.show(run["id"]).to_dict()) for run in facts["runs"])
        assert all(map(within, facts["aliases"], log.alias_rows()))
        later = {"attachment", "submission"} if folder.name == "0001" else set()
        assert set(log.sql("SELECT kind FROM entries")["kind"]) == set(KINDS) - later
        if not later:
            labels = simulated(8, 0, 300, 0.15, 3)[["id", "label"]]
            assert log.reveal("payments", test_set="may", truth=labels).runs[0].blind
        assert log.compare("faults", "gbm", "forest").paired and log.audit().ok
        for experiment in ("faults", "parts"):
            log.report(experiment, "report.html")

        champion = log.show("faults@champion")
        files = {name: folder / f"simulated_{name}.csv" for name in ("validation", "test")}
        same = {"seed": 0, "params": champion.params, "group_col": "site", **files}
        assert log.record("faults", model="gbm", **same).id == champion.id
        assert log.record("faults", model="new", **files).test_set == champion.test_set
        log.record("faults", model="newer", **COUNTS)
        assert log.verify(head=facts["head"]).ok
    with pytest.raises(DBAPIError):
        execute(db, "DELETE FROM waivers")


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_frozen_database(revision):
    folder = ROOT / "tests" / "frozen" / revision
    Path("old.db").write_bytes(gzip.decompress((folder / "log.db.gz").read_bytes()))
    evallog.connect("old.db").upgrade()
    check("old.db", folder)


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_frozen_export(revision, db):
    folder = ROOT / "tests" / "frozen" / revision
    with evallog.connect(db) as log:
        log.import_log(folder / "export.jsonl.gz")
    check(db, folder)
