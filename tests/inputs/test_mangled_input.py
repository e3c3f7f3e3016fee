"""Seeded mangling of small tables: the right rows or an error of ours, and nothing else."""

import csv
import gzip
import io
import json
import random
from collections import Counter

import pandas as pd
import pytest
from input_helpers import saved

import evallog
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import read_splits

HEADER = ["id", "label", "score", "site", "remark"]
SITES = ["north", "São Paulo", "a,b", "c;d", 'the "old" one', "서울", "two\nlines", ""]
OPTIONS = FileOptions.of({"group_col": "site"})


def read(content):
    splits, _ = read_splits({"test": saved(content, "mangled")}, OPTIONS, Purpose(True))
    split = splits["test"]
    sites = split.groups["site"]
    names = [sites.values[code] for code in sites.codes]
    return Counter(zip(split.labels.tolist(), split.scores.tolist(), names, strict=True))


def some_rows(rng):
    sites = rng.sample(SITES, 2)
    labels = [0, 1, *rng.choices([0, 1], k=rng.randrange(12))]
    return [
        [f"r{at}", label, rng.uniform(-1, 1) ** 9, rng.choice(sites), rng.choice(sites)]
        for at, label in enumerate(labels)
    ]


def expected(rows):
    return Counter(tuple(row[1:4]) for row in rows)


def resaved(rows, rng):
    """Some of the ordinary ways of saving a table, together."""

    def sometimes():
        return rng.random() < 0.3

    separator, ending = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    mark, spelled = rng.choice(".,"), rng.choice([("0", "1"), ("0.0", "1.0"), ("FALSE", "TRUE")])
    header = [rng.choice([name, name.upper(), f" {name} "]) for name in HEADER]
    table = [[i, spelled[y], repr(s).replace(".", mark), *rest] for i, y, s, *rest in rows]
    for extra in (header, [], [""] * 5):
        if sometimes():
            table.insert(rng.randrange(len(table) + 1), extra)
    order, padding = rng.sample(range(5), 5), [""] * sometimes()
    table = [row and [row[at] for at in order] + padding for row in [header, *table]]
    titles = [["Scores for March"], ["Exported", "1 April"], []] if sometimes() else []
    quoting = csv.QUOTE_ALL if sometimes() or ending == "\r" else csv.QUOTE_MINIMAL
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(
        titles + table
    )
    content = text.getvalue().removesuffix(ending * sometimes())
    raw = content.encode("utf-8-sig" if sometimes() else "utf-8")
    return gzip.compress(raw, mtime=0) if sometimes() else raw


def damaged(content, rng):
    raw = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(raw) + 1)
        junk = rng.choice([b"", b'"', b",", b"\n", b"\r", b"\x00", b"\xff", b" ", b"{", b"e9"])
        raw[at : at + rng.choice([0, 0, 1, 5, 10**6])] = junk
    return bytes(raw)


def test_ordinary_ways_of_saving_never_change_the_rows():
    for seed in range(250):
        rng = random.Random(seed)
        rows = some_rows(rng)
        assert read(resaved(rows, rng)) == expected(rows), seed


def test_damaged_csv_is_read_as_pythons_csv_reads_it_or_rejected():
    outcomes = Counter()
    for seed in range(400):
        rng = random.Random(seed)
        text = io.StringIO()
        csv.writer(text).writerows(some_rows(rng))
        body = damaged(text.getvalue().encode(), rng)
        try:
            found = read(",".join(HEADER).encode() + b"\n" + body)
        except evallog.InputError:
            outcomes["rejected"] += 1
            continue
        lines = io.StringIO(body.decode(errors="replace"), newline="")
        rows = [row for row in csv.reader(lines, skipinitialspace=True) if "".join(row).strip()]
        plain = Counter((int(row[1].strip("\x00")), float(row[2])) for row in rows)
        assert Counter(row[:2] for row in found.elements()) == plain, seed
        outcomes["read"] += 1
    assert min(outcomes["read"], outcomes["rejected"]) > 50


@pytest.mark.parametrize("kind", ["text", "jsonl", "parquet", "xlsx"])
def test_damage_to_any_format_raises_only_our_errors(kind):
    rows = some_rows(random.Random(0))
    frame, workbook = pd.DataFrame(rows, columns=HEADER), io.BytesIO()
    frame.to_excel(workbook)
    whole = {
        "jsonl": "\n".join(map(json.dumps, frame.to_dict("records"))).encode(),
        "parquet": frame.to_parquet(),
        "xlsx": workbook.getvalue(),
    }
    rejected, intact = 0, read(whole["xlsx"])
    for seed in range(60 if kind == "xlsx" else 150):
        rng = random.Random(seed)
        try:
            found = read(damaged(whole.get(kind) or resaved(rows, rng), rng))
        except evallog.InputError:
            rejected += 1
            continue
        # A workbook has checksums; elsewhere damage can leave another valid table.
        assert found.total() <= len(rows) and (kind != "xlsx" or found == intact), seed
    assert rejected > 20
