"""How predictions are stored, and how much space they take."""

import io
import os

import numpy as np
import pyarrow.parquet as pq
from helpers import record_verified, simulated
from store_helpers import kept_bytes

from evallog.entries.events import Prune
from evallog.store.database import Database
from evallog.store.prediction_files import Loader
from evallog.store.writer import PART_BYTES


def test_only_the_needed_columns_are_kept_and_scores_exactly(any_log, db):
    test = simulated(2).assign(site=["north", "south"] * 1000, email="private@example.org")
    validation = simulated(1).assign(site="north")
    run = any_log.record("faults", model="m", validation=validation, test=test, group_col="site")
    with Database(db).read() as reader:
        data = reader.run(run.id).test
        kept = Loader(reader)(data)
        files = [pq.read_table(io.BytesIO(b"".join(reader.parts(each)))) for each in data.kept]
    assert [file.column_names for file in files] == [["label", "id", "group:site"], ["score"]]
    assert files[0]["id"].type == "uint64"
    sites = [kept.groups["site"].values[code] for code in kept.groups["site"].codes]
    assert sorted(zip(kept.scores, kept.labels, sites, strict=True)) == sorted(
        zip(test.score, test.label, test.site, strict=True)
    )


def test_a_further_run_adds_about_8_bytes_a_row_and_prune_frees_them(any_log):
    record_verified(any_log, data={"rows": 20_000})
    first = kept_bytes(any_log)
    record_verified(any_log, seed=1, data={"rows": 20_000})
    assert 6 < (kept_bytes(any_log) - first) / 40_000 < 8.3
    assert first / 40_000 < 17
    total = kept_bytes(any_log)
    assert (any_log.prune("faults").bytes, kept_bytes(any_log)) == (total, 0)
    assert any_log.verify(recompute=True).ok


def test_prune_shrinks_a_sqlite_file(log, tmp_path):
    record_verified(log, data={"rows": 50_000})
    log.close()
    before = (tmp_path / "evallog.db").stat().st_size
    freed = log.prune("faults").bytes
    log.close()
    assert before - (tmp_path / "evallog.db").stat().st_size > 0.9 * freed > 10**6


def test_a_large_file_is_kept_in_parts_and_once(any_log, db):
    data, database = np.random.default_rng(0).bytes(2 * PART_BYTES + 1), Database(db)
    for _ in range(2):
        with database.write() as writer:
            writer.keep({"a" * 64: data})
    with database.read() as reader:
        parts = list(reader.parts("a" * 64))
    assert len(parts) == 3 and b"".join(parts) == data


def test_shrinking_a_file_waits_for_a_reader(log):
    record_verified(log, data={"rows": 20_000})
    database = Database()
    with database.write() as writer:
        digests = sorted(writer.needed_digests())
        writer.append(Prune(experiment="faults", runs=[], digests=digests, bytes=0))
    before = os.path.getsize("evallog.db")
    with database.read():
        database.give_back_space()
    assert os.path.getsize("evallog.db") < before
