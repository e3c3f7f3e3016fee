"""Small files that would grow to gigabytes."""

import gzip
import io
import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from input_helpers import as_csv, assert_is_sample, by_score, rejection, sample, saved

import evallog

MILLION = 10**6


def workbook(more_rows):
    plain, changed = io.BytesIO(), io.BytesIO()
    sample().to_excel(plain, index=False)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b"</sheetData>", more_rows.encode() + b"</sheetData>")
            )
    return changed.getvalue()


def repeated(opening, piece, times, ending=b""):
    return gzip.compress(opening) + gzip.compress(piece, 6) * times + gzip.compress(ending)


def long_labels():
    codes = np.arange(MILLION, dtype=np.int8) % 2
    labels = pa.DictionaryArray.from_arrays(codes, ["a" * 100_000, "b" * 100_000])
    sink = io.BytesIO()
    pq.write_table(pa.table({"label": labels, "score": codes}), sink, store_schema=False)
    return sink.getvalue()


def far_cells(cell):
    return workbook(
        "".join(f'<row r="{at}"><c r="XFD{at}"{cell}</row>' for at in range(10, 50_000))
    )


ROW = b'{"y":1,"prob":1}'
FILES = {
    "a far row": lambda: workbook('<row r="2000000000"><c r="A2000000000"><v>1</v></c></row>'),
    "empty cells in the last column": lambda: far_cells("/>"),
    "numbers in the last column": lambda: far_cells("><v>1</v></c>"),
    "endless rows of a sheet": lambda: workbook("<row><c><v>1</v></c></row>" * MILLION),
    "a cell of 3 GB": lambda: repeated(b"y,score\n1,", b"1" * MILLION, 3000),
    "a cell of 3 GB further down": lambda: repeated(
        b"y,score\n" + b"1,1\n" * 999, b"1" * MILLION, 3000
    ),
    "a cell of many lines": lambda: repeated(b'y,score\n1,"', (b"1" * 9999 + b"\n") * 100, 3000),
    "a JSON cell of 3 GB": lambda: repeated(b'[{"y":"', b"1" * MILLION, 3000),
    "a JSON array": lambda: repeated(b"[", (ROW + b",") * 100_000, 250, ROW + b"]"),
    "JSON rows on one line": lambda: repeated(b"", ROW * 100_000, 250),
    "JSON rows with CR": lambda: repeated(b"", (ROW + b"\r") * 100_000, 250),
    "CSV rows with CR": lambda: repeated(b"y,score\r", b"1,1\r" * MILLION, 25),
    "a million columns": lambda: repeated(b"y,score", b"," * MILLION, 1),
    "a gzipped archive": lambda: repeated(b"PK\x03\x04", bytes(MILLION), 3000),
    "a dictionary of long labels": long_labels,
}


@pytest.mark.heavy
@pytest.mark.parametrize("kind", FILES)
def test_it_is_over_a_limit(log, kind):
    content = FILES[kind]()
    assert len(content) < 8 * MILLION
    with pytest.raises(evallog.InputError) as caught:
        by_score(log, saved(content))
    assert caught.value.code == "limit-exceeded", caught.value.message


def test_ordinary_files_of_those_kinds_are_read(log):
    assert_is_sample(by_score(log, saved(workbook('<row r="5000"><c r="XFD5000"/></row>'))))
    assert_is_sample(by_score(log, saved(as_csv(sample(text="x" * 200_000)).replace("\n", "\r"))))
    rows = json.dumps(sample(text="}{," * 30_000).to_dict("records"), indent=1)
    assert_is_sample(by_score(log, saved(rows)))
    for broken in (rows[:-1], rows[:-9], rows + rows, rows.replace("},\n", "}\n", 1)):
        assert "is not a JSON object" in rejection(by_score, log, saved(broken))
