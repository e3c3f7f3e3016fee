"""Every format and container gives the same run."""

import gzip
import io
import os
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from input_helpers import (
    AT_HALF,
    CONFUSION,
    LABELS,
    SCORES,
    as_csv,
    assert_is_sample,
    by_score,
    rejection,
    sample,
    saved,
)

from evallog.inputs.columns.ids import hash_ids
from evallog.inputs.table import Column

WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t"),
    "t.parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "t.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "parquet.csv": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_the_same_run_as_its_dataframe(log, name):
    frame = sample(site=list("ab") * 4)
    WRITERS[name](frame.iloc[::-1], name)
    run = by_score(log, Path(name), group_col="site")
    assert_is_sample(run)
    assert run.id == by_score(log, frame, group_col="site").id


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.jsonl", "t.xlsx"])
def test_standard_input(log, cli, monkeypatch, name):
    WRITERS[name](sample(), name)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
    run = cli("record", "faults", "--model", "m", "--test", "-", *AT_HALF, "--json").json
    assert run["confusion"] == CONFUSION


def test_a_pipe_that_can_be_read_only_once(log):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(as_csv(sample()))
    with open(reading):
        assert_is_sample(by_score(log, f"/dev/fd/{reading}"))


def test_a_folder_of_parquet_parts(log):
    frame = sample(site=list("ab") * 4)
    pq.write_to_dataset(pa.Table.from_pandas(frame), "out", partition_cols=["site"])
    Path("out/_SUCCESS").touch()
    assert by_score(log, "out", group_col="site").id == by_score(log, frame, group_col="site").id


def test_scores_keep_every_bit_through_text(log):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"label": rng.integers(2, size=500), "score": rng.random(500) ** 9})
    first = by_score(log, frame).id
    assert by_score(log, saved(as_csv(frame))).id == first
    assert by_score(log, saved(as_csv(frame, sep=";", decimal=","))).id == first


def test_a_workbook_with_several_sheets(log):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"about": ["Scores of March"]}).to_excel(book, sheet_name="Notes")
        sample().to_excel(book, sheet_name="March")
    assert_is_sample(by_score(log, "t.xlsx"))
    with pd.ExcelWriter("t.xlsx", mode="a") as book:
        sample().head(4).to_excel(book, sheet_name="April")
    assert "'March' and 'April'. Choose one with `sheet`" in rejection(by_score, log, "t.xlsx")
    assert by_score(log, "t.xlsx", sheet="April").rows == 4


def test_a_formula_without_a_saved_value_is_missing_and_not_zero(log):
    book = openpyxl.Workbook()
    for row in (["label", "score"], [1, 0.9], [0, "=1-B2"]):
        book.active.append(row)
    book.save("t.xlsx")
    assert "row 3, column 'score': the score is empty" in rejection(by_score, log, "t.xlsx")


# Arrow has a type for these from version 18.
UUID = pa.uuid() if hasattr(pa, "uuid") else pa.binary(16)


def test_warehouse_types_in_parquet(log):
    ids = [uuid.UUID(int=2**127 + each) for each in range(8)]
    typed = {
        "LABEL": [Decimal(each) for each in LABELS],
        "SCORE": [Decimal(f"{each:.6f}") for each in SCORES],
    }
    as_text = by_score(log, sample().assign(id=list(map(str, ids))))
    for kind in (UUID, pa.binary(16)):
        column = pa.array([each.bytes for each in ids], kind)
        pq.write_table(pa.table({"ID": column, **typed}), "t.parquet")
        assert by_score(log, "t.parquet").id == as_text.id
    assert_is_sample(by_score(log, {"id": [b"\xff" + bytes([at]) for at in range(8)], **typed}))


def test_ids_that_are_objects(log):
    sample().assign(id=[{"$oid": each} for each in "abcdefgh"]).to_json("t.json", orient="records")
    assert_is_sample(by_score(log, "t.json", id_col="id"))


CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "nested list": lambda values: [[each] for each in values],
    "numpy": np.array,
    "float32": lambda values: np.array(values, np.float32),
    "float16": lambda values: np.array(values, np.float16),
    "big-endian": lambda values: np.array(values, ">f8"),
    "strided": lambda values: np.repeat(values, 2)[::2],
    "column vector": lambda values: np.array(values)[:, None],
    "objects": lambda values: np.array(values, object),
    "text": lambda values: np.array(values).astype(str),
    "series": lambda values: pd.Series(values, index=list("hgfedcba")),
    "one-column frame": lambda values: pd.DataFrame({"x": values}, pd.RangeIndex(8, name="row")),
    "index": pd.Index,
    "categorical": lambda values: pd.Categorical(values, [7, *sorted(set(values))[::-1]]),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "arrow-backed": lambda values: pd.Series(values).convert_dtypes(dtype_backend="pyarrow"),
    "sparse": lambda values: pd.Series(pd.arrays.SparseArray(values)),
    "polars": pl.Series,
    "polars frame": lambda values: pl.DataFrame({"x": values}),
    "polars categorical": lambda values: pl.Series(map(str, values), dtype=pl.Categorical),
    "arrow": pa.array,
    "arrow slice": lambda values: pa.array(values[-1:] + values)[1:],
    "arrow chunks": lambda values: pa.chunked_array([values[:3], [], values[3:]]),
    "arrow dictionary": lambda values: pa.array(values).dictionary_encode(),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_pair_of_arrays(log, kind):
    assert_is_sample(by_score(log, (CONTAINERS[kind](LABELS), CONTAINERS[kind](SCORES))))


TABLES = {
    "index": lambda frame: frame.set_index("id"),
    "nullable": lambda frame: frame.convert_dtypes(),
    "categorical": lambda frame: frame.astype("category"),
    "floats": lambda frame: frame.astype(float),
    "text": lambda frame: frame.astype(str),
    "polars": pl.from_pandas,
    "polars int128": lambda frame: pl.from_pandas(frame).cast({"id": pl.Int128}),
    "polars text": lambda frame: pl.from_pandas(frame.astype(str)),
    "arrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "dict": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.to_dict("records"),
    "structured": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_memory(log, kind):
    assert by_score(log, TABLES[kind](sample())).id == by_score(log, sample()).id


@pytest.mark.parametrize(
    "gap",
    [
        lambda values: [*values, None],
        lambda values: np.array([*values, np.nan]),
        lambda values: np.ma.array([*values, 1], mask=[False] * 8 + [True]),
        lambda values: pd.Series([*values, None]).convert_dtypes(),
        lambda values: pd.Series([*values, None], dtype="category"),
        lambda values: pd.Series([*map(str, values), pd.NA], dtype=object),
        lambda values: pl.Series([*values, None]),
        lambda values: pa.array([*values, float("nan")]),
    ],
)
def test_every_kind_of_null_is_missing(log, gap):
    for pair in ((gap(LABELS), [*SCORES, 0.9]), ([*LABELS, 1], gap(SCORES))):
        assert "row 9" in rejection(by_score, log, pair)
        run = by_score(log, pair, drop_missing=True)
        assert_is_sample(run)
        assert run.dropped_rows == 1


def test_series_with_one_index_in_two_orders_are_not_paired_silently(log):
    frame = sample()
    labels, scores = frame.label, frame.score.sort_values()
    for given in ((labels, scores), {"label": labels, "score": scores}):
        assert "same index in different orders" in rejection(by_score, log, given)
    assert_is_sample(by_score(log, (labels, scores.sort_index())))


def test_labels_that_kept_their_index_from_a_split_pair_by_position(log):
    for index in ([40, 3, 17, 5, 99, 0, 21, 8], pd.MultiIndex.from_product([[1, 2], range(4)])):
        assert_is_sample(by_score(log, (pd.Series(LABELS, index), pd.Series(SCORES))))


def test_scores_that_open_with_many_zeros_are_still_scores(log):
    run = by_score(log, ([0] * 3000 + LABELS, [0.0] * 3000 + SCORES))
    assert run.confusion == CONFUSION | {"tn": 3004}


def test_id_hashes_never_change():
    """Logs hold fingerprints made from them. The reference is plain Python."""

    def mix(word):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            word = (word ^ word >> shift) * factor % 2**64
        return word ^ word >> 31

    def reference(raw):
        word = mix(len(raw) + 0x9E3779B97F4A7C15)
        for start in range(0, len(raw), 8):
            word = mix(word ^ int.from_bytes(raw[start : start + 8], "little"))
        return word

    for lengths in (range(1, 40), range(17, 40), [16, 16]):
        ids = [("abcdefghij" * 4)[-size:] for size in lengths]
        column = Column("id", "rows", pa.chunked_array([ids[:1], ids[1:]]), str)
        assert hash_ids([column])[0].tolist() == [reference(each.encode()) for each in ids]


def test_recording_files_never_imports_pandas(log):
    frame = sample(site=["a", None] * 4, w=[1.5, 2] * 4)
    gaps = as_csv(frame, sep=";", decimal=",") + "\n1e+05;NA;NA;é;1\n"
    names = [saved(gzip.compress(gaps.encode()), "gaps.csv.gz")]
    for name in ("t.csv", "t.parquet", "t.jsonl", "t.xlsx"):
        WRITERS[name](frame.astype({"id": float}), name)
        names.append(name)
    script = (
        "import sys, evallog\n"
        "for name in sys.argv[1:]:\n"
        "    run = evallog.connect().record('faults', model='m', validation=name, id_col='id',\n"
        "        group_col='site', weight_col='w', missing='NA', drop_missing=True)\n"
        "    print(run.rows, 'pandas' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, *names], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["8 False"] * 5, done.stderr
