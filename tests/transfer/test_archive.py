import gzip
import hashlib
import json
import os
import random
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import pytest
from helpers import COUNTS, REASON, record_verified
from logs import (
    SMALL,
    edited,
    long_export,
    peak_memory,
    records_of,
    tamper,
    write_export,
)

import evallog


def exported(log, name="out.jsonl"):
    log.export(name)
    return Path(name).read_bytes()


def test_sqlite_to_postgres_and_back_is_the_same_file(full, postgres):
    path, ids = full
    with evallog.connect(postgres.new_database()) as server, evallog.connect() as back:
        head = server.import_log(path).head
        server.export("middle.jsonl.gz")
        assert back.import_log("middle.jsonl.gz").head == head
        assert gzip.decompress(Path("middle.jsonl.gz").read_bytes()) == path.read_bytes()
        assert exported(back) == path.read_bytes()
        assert server.verify(recompute=True, head=head).ok
        for run in ids.values():
            assert server.show(run).to_dict() == back.show(run).to_dict()


def test_a_continuing_import_follows_prunes_and_an_older_file_adds_nothing(log, db):
    with evallog.connect(db) as copy:
        record_verified(log, data=SMALL)
        log.export("old.jsonl")
        assert copy.import_log("old.jsonl").added == 2
        log.prune("faults")
        record_verified(log, "rf", data=SMALL)
        latest = log.export("new.jsonl")
        assert copy.import_log("new.jsonl").added == 2
        for name in ("new.jsonl", "old.jsonl"):
            assert copy.import_log(name).to_dict() == {
                "entries": 4,
                "added": 0,
                "head": latest.head,
            }
        assert copy.verify(recompute=True).ok
        assert exported(copy) == Path("new.jsonl").read_bytes()


@pytest.mark.parametrize("more_here", [1, 3])
def test_logs_that_went_separate_ways_are_not_merged(log, more_here):
    log.export("shared.jsonl")
    with evallog.connect("copy.db") as copy:
        copy.import_log("shared.jsonl")
        for seed in range(2):
            log.record("faults", model="there", seed=seed, **COUNTS)
        for seed in range(more_here):
            copy.record("faults", model="here", seed=seed, **COUNTS)
        log.export("theirs.jsonl")
        before = exported(copy)
        with pytest.raises(evallog.InputError, match="does not continue") as caught:
            copy.import_log("theirs.jsonl")
        assert caught.value.code == "logs-diverge" and exported(copy) == before


def test_predictions_of_several_parts_travel_whole(log, db, monkeypatch):
    monkeypatch.setattr("evallog.store.writer.PART_BYTES", 1_000)
    record_verified(log, data=SMALL)
    assert log.export("big.jsonl").predictions == 4
    records = records_of(Path("big.jsonl"))
    assert max(record.get("part", 0) for record in records) > 0
    with evallog.connect(db) as copy:
        first_parts = [record for record in records if not record.get("part")]
        with pytest.raises(evallog.InputError, match="missing or changed"):
            copy.import_log(write_export(Path("short.jsonl"), first_parts))
        copy.import_log("big.jsonl")
        assert copy.verify().ok


def mangled(data, rng):
    lines, at = data.splitlines(keepends=True), rng.randrange(len(data))
    line, other = rng.randrange(len(lines)), rng.randrange(len(lines))
    match rng.randrange(9):
        case 0:
            return data[:at] + bytes([rng.randrange(256)]) + data[at + 1 :]
        case 1:
            return data[:at]
        case 2:
            return data[:at] + data[at + rng.randrange(1, 2000) :]
        case 3:
            del lines[line]
        case 4:
            lines.insert(other, lines[line])
        case 5:
            lines[line], lines[other] = lines[other], lines[line]
        case 6:
            record = json.loads(lines[line])
            odd = [None, True, -1, 1e999, 10**30, "", "\ud800", "\0", [], {}, "2"]
            record[rng.choice(list(record))] = rng.choice(odd)
            lines[line] = json.dumps(record).encode() + b"\n"
        case 7:
            lines.insert(line, rng.choice([b"\r\n", b"null\n", b'"end"\n', b"[" * 9999 + b"\n"]))
        case 8:
            zipped = bytearray(gzip.compress(data, 1, mtime=0))
            zipped[rng.choice([4, at % len(zipped)])] ^= 1
            return bytes(zipped[: rng.choice([None, None, -3])])
    return b"".join(lines)


def test_a_mangled_file_gives_the_same_log_or_changes_nothing(full, db):
    path, rng, outcomes = full[0], random.Random(5), Counter()
    lines = path.read_bytes().splitlines(keepends=True)
    start = json.loads(lines[1])["digest"]
    end = {"entries": 1, "head": start, "predictions": 0}
    checksum = hashlib.sha256(lines[0].strip() + lines[1].strip()).hexdigest()
    Path("start").write_bytes(
        b"".join(lines[:2]) + json.dumps({"end": end, "sha256": checksum}).encode()
    )
    with evallog.connect(db) as log:
        log.import_log("start")
        harmless = []
        for _ in range(60):
            Path("mangled").write_bytes(data := mangled(path.read_bytes(), rng))
            if content_of(data) == content_of(path.read_bytes()):
                harmless.append(data)
                continue
            with pytest.raises(evallog.InputError) as caught:
                log.import_log("mangled")
            outcomes[caught.value.code] += 1
        assert outcomes.keys() == {"bad-export"} and harmless
        assert exported(log).splitlines()[:-1] == [line.strip() for line in lines[:2]]
        assert log.verify().ok
        for data in harmless:
            Path("mangled").write_bytes(data)
            log.import_log("mangled")
            assert exported(log) == path.read_bytes()


def content_of(data):
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error):
        return None
    return [line.strip() for line in data.split(b"\n") if line.strip()]


@pytest.mark.parametrize(
    "change",
    [
        lambda facts: facts.update(threshold_source="test"),
        lambda facts: facts.update(kind="wish"),
        lambda facts: facts.update(plan_version=9),
        lambda facts: facts.pop("measurement"),
        lambda facts: facts["test"].update(rows="f" * 64),
    ],
)
def test_a_well_linked_file_is_still_held_to_the_schema(full, log, change):
    log.export("start")
    forged = list(edited(records_of(full[0]), full[1]["gbm"], change))
    forged[1] = records_of(Path("start"))[1]
    with pytest.raises(evallog.InputError, match="Nothing was imported"):
        log.import_log(write_export(Path("forged"), forged))
    assert exported(log) == Path("start").read_bytes()


def test_a_bad_file_is_explained_and_creates_no_database(full, cli):
    data = full[0].read_bytes()
    cases = {
        "cut short": data[: data.rindex(b'{"end"')],
        "line 3 does not follow": data.replace(b"gbm", b"gbn", 1),
        "follows its closing line": data + data,
        "export version 2": data.replace(b'"version":1', b'"version":2', 1),
        "import-table": b"model,tp\n",
    }
    for words, content in cases.items():
        Path("bad").write_bytes(content)
        assert words in cli("import", "bad", expect=2).err
    assert "Cannot read" in cli("import", "nowhere", expect=2).err
    assert os.listdir() == ["bad"]
    Path("windows").write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    assert cli("import", "windows", "--json").json["added"] == 23


def test_an_export_can_be_piped_in(full):
    command = [sys.executable, "-m", "evallog", "import", "/dev/stdin", "--json"]
    done = subprocess.run(command, input=full[0].read_bytes(), capture_output=True, check=True)
    assert json.loads(done.stdout)["added"] == 23


@pytest.mark.parametrize(
    "damage", ["UPDATE entries SET body = body || ' '", "DELETE FROM predictions"]
)
def test_a_damaged_log_does_not_replace_a_good_backup(log, cli, damage):
    record_verified(log, data=SMALL)
    backup = exported(log, "backup")
    tamper("evallog.db", damage)
    assert cli("export", "backup", "--json", expect=4).json["error"]["code"] == "database-damaged"
    assert Path("backup").read_bytes() == backup and not list(Path().glob(".*"))


def test_a_backup_restores_removed_predictions(any_log, db):
    record_verified(any_log, data=SMALL)
    any_log.export("backup")
    tamper(db, "DELETE FROM predictions")
    assert any_log.import_log("backup").added == 0 and any_log.verify().ok


def test_where_an_export_may_go(log, cli):
    assert "the log itself" in cli("export", "evallog.db", expect=2).err
    assert "Cannot write" in cli("export", "nowhere/log.jsonl", expect=2).err
    assert "Cannot write" in cli("export", ".", expect=2).err
    Path("private").touch(0o600)
    Path("link").symlink_to("private")
    cli("export", "link")
    assert Path("link").is_symlink() and Path("private").stat().st_mode & 0o777 == 0o600
    assert REASON in Path("private").read_text()


@pytest.mark.heavy
def test_memory_does_not_grow_with_the_log(log):
    log.record("faults", model="m", **COUNTS)
    log.export("one")
    assert log.verify().ok
    peaks = []
    for count in (1_000, 2_000):
        with evallog.connect(f"{count}.db") as long:
            assert long.import_log(long_export(Path("one"), Path("long"), count)).added == count + 1
            peaks.append([peak_memory(long.verify), peak_memory(lambda: long.export("again"))])
    assert all(large < 1.2 * small for small, large in zip(*peaks, strict=True))
