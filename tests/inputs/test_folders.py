"""Folders of part files."""

import gzip
from pathlib import Path

import pytest
from input_helpers import as_csv, assert_is_sample, by_score, notes, rejection, sample

from evallog.basics import limits

WRITERS = {
    "csv": lambda rows: as_csv(rows).encode(),
    "csv.gz": lambda rows: gzip.compress(as_csv(rows).encode()),
    "json": lambda rows: rows.to_json(orient="records", lines=True).encode(),
    "snappy.parquet": lambda rows: rows.to_parquet(index=False),
}


def put(path, content=b""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def folder(kind="snappy.parquet", name="out", write=None):
    for at, (site, rows) in enumerate({"02139": sample()[:3], "a%2Fb": sample()[3:]}.items()):
        put(f"{name}/site={site}/part-0000{at}-4f2a.c000.{kind}", (write or WRITERS[kind])(rows))
    put(f"{name}/_SUCCESS"), put(f"{name}/._SUCCESS.crc", b"crc")
    return name


@pytest.mark.parametrize("kind", WRITERS)
def test_parts_are_one_table_and_partitions_stay_text(log, kind, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    if "parquet" not in kind:
        put(f"out/site=02139/part-00007-4f2a.c000.{kind}")
    run = by_score(log, f"~/{folder(kind)}", group_col="site")
    assert run.id == by_score(log, sample(site=["02139"] * 3 + ["a/b"] * 5), group_col="site").id
    assert not run.notes


def test_parts_without_a_header(log):
    name = folder("csv", write=lambda rows: as_csv(rows, header=False).encode())
    assert "`header`" in rejection(by_score, log, name)
    assert_is_sample(by_score(log, name, header="id,label,score"))
    put("out/site=x/part-00002-4f2a.c000.csv", b"1,1,0.5\n2,0,high\n")
    place = "site=x/part-00002-4f2a.c000.csv, line 2"
    assert place in rejection(by_score, log, name, header=["id", "label", "score"])


def test_parts_may_differ_in_types_and_in_the_order_of_columns(log):
    put("out/part-0.parquet", sample()[:3].astype(float).to_parquet(index=False))
    put("out/part-1.parquet", sample()[3:].iloc[:, ::-1].to_parquet(index=False))
    assert by_score(log, "out").id == by_score(log, sample()).id


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("_delta_log/00000000000000000000.json", "reader for Delta"),
        (".hoodie/hoodie.properties", "reader for Hudi"),
        ("metadata/v1.metadata.json", "reader for Iceberg"),
        ("_temporary/0/task/part-00002.parquet", "run the job again"),
        ("_started_17", "run the job again"),
    ],
)
@pytest.mark.parametrize("given", ["out", "out/site=02139"])
def test_a_folder_whose_files_are_not_its_rows_is_refused(log, extra, expected, given):
    put(f"{folder()}/{extra}", b"{}")
    assert expected in rejection(by_score, log, given)


def test_spark_s_parts_without_its_mark_of_success(log):
    Path(folder(), "_SUCCESS").unlink()
    assert "no _SUCCESS" in notes(by_score(log, "out"))
    Path("out/_temporary").mkdir()
    assert "unfinished" in rejection(by_score, log, "out")


def test_separate_tables_are_not_pooled_silently(log):
    for name, rows in {"val": sample()[:4], "test": sample()[4:]}.items():
        put(f"splits/{name}.csv", WRITERS["csv"](rows))
        put(f"models/model{len(name)}.csv", WRITERS["csv"](rows))
    assert "not parts of one table" in rejection(by_score, log, "splits")
    assert "2 files in models are read as one table" in notes(by_score(log, "models"))


@pytest.mark.parametrize("kind", ["csv", "snappy.parquet"])
def test_the_limit_on_rows_is_for_the_whole_folder(log, kind, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 7)
    assert "out is over the limit" in rejection(by_score, log, folder(kind))
