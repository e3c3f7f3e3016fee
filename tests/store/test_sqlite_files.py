"""Where a SQLite file may be written, and what may happen to the file while it is in use."""

import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from helpers import COUNTS, PLAN, REASON, execute

import evallog
from benchmarks.durability.faults import obey_permissions
from benchmarks.durability.files import into_wal_mode
from benchmarks.durability.harness import Child, require_success, tell
from evallog.store.database import Database
from evallog.store.places import hazard, mount_of
from evallog.store.sqlite_file import file_uri


def test_a_new_sqlite_file_has_a_rollback_journal_and_commits_are_flushed(log):
    with Database().write() as writer:
        pragmas = ("journal_mode", "synchronous", "fullfsync")
        found = [writer.connection.exec_driver_sql(f"PRAGMA {each}").scalar() for each in pragmas]
    assert found == ["delete", 3, 1]


def test_writes_follow_a_file_that_was_deleted_or_replaced(log):
    for name in os.listdir():
        os.remove(name)
    log.record("faults", model="first", beta=2, rationale=REASON, **COUNTS)
    for name in os.listdir():
        os.remove(name)
    with evallog.connect() as new:
        new.plan("faults", beta=2, rationale=REASON)
        run = log.record("faults", model="second", **COUNTS)
        assert list(new.runs().id) == [run.id]


@pytest.mark.skipif(sys.platform != "linux", reason="gives up Linux capabilities")
def test_a_reader_without_write_rights_of_a_wal_file_is_told_to_retry(log, tmp_path):
    path = tmp_path / "evallog.db"
    into_wal_mode(path)

    def read():
        obey_permissions()
        path.chmod(0o444)
        restricted = Database(path)
        with pytest.raises(evallog.DatabaseError, match="changed while"), restricted.read():
            path.chmod(0o644)
            log.record("faults", model="a", **COUNTS)
            log.close()
        log.record("faults", model="b", **COUNTS)
        path.chmod(0o444)
        with restricted.read() as reader:
            tell(reader.models("faults"))

    child = Child(read).wait()
    require_success([child])
    assert child.told == [["a", "b"]]


def problem_on(mount):
    mount = mount.replace("POINT", r"/my\040home")
    Path("mounts").write_text(
        "/dev/sda1 / ext4 rw 0 0\n"
        "auto /my\\040home autofs rw 0 0\n"
        f"{mount} 0 0\n"
        "server:/ /my\\040home/a nfs rw,nolock 0 0\n"
    )
    path = "/my home/ann/evallog.db"
    return hazard(path, mount_of(path, "mounts"))


@pytest.mark.parametrize(
    ("mount", "words"),
    [
        ("server:/ POINT nfs rw,vers=3,nolock,local_lock=all", "nfs, mounted with nolock"),
        ("server:/ POINT nfs4 rw,local_lock=posix", "nfs4, mounted with local_lock=posix"),
        ("mds:/fs POINT lustre rw,localflock", "lustre, mounted with localflock"),
        ("mds:/fs POINT lustre rw,lazystatfs", "lustre, mounted without flock"),
        ("//server/share POINT cifs rw,nobrl", "cifs, mounted with nobrl"),
        ("server: POINT fuse.sshfs rw", "sshfs"),
        ("mountpoint-s3 POINT fuse rw", "mountpoint-s3"),
    ],
)
def test_a_disk_whose_locks_are_not_shared_is_named(mount, words, monkeypatch):
    error = problem_on(mount)
    assert error.code == "database-unsafe" and f"is on /my home ({words})" in error.message
    monkeypatch.setenv("EVALLOG_ONE_MACHINE", "1")
    assert problem_on(mount) is None


@pytest.mark.parametrize(
    "mount",
    [
        "server:/ POINT nfs4 rw,local_lock=none",
        "server:/ POINT nfs rw,local_lock=flock",
        "mds:/fs POINT lustre rw,flock",
        "overlay POINT overlay rw",
    ],
)
def test_a_disk_with_sound_locks_is_accepted(mount):
    assert problem_on(mount) is None and hazard("/a.db", mount_of("/a.db", "absent")) is None


def test_a_windows_share_has_no_host_in_its_uri(log, tmp_path):
    share = PureWindowsPath(r"\\nas\team a\log?.db")
    assert file_uri(share) == "file:////nas/team%20a/log%3F.db"
    assert file_uri(PureWindowsPath(r"C:\logs\é.db")) == "file:///C:/logs/%C3%A9.db"
    # Linux reads //tmp/x as /tmp/x, so SQLite itself can show that it accepts a share's URI.
    as_share = PureWindowsPath(f"/{tmp_path}/evallog.db")
    with closing(sqlite3.connect(f"{file_uri(as_share)}?mode=ro", uri=True)) as connection:
        assert connection.execute("SELECT experiment FROM plans").fetchall() == [("faults",)]


def test_a_wal_file_is_changed_only_by_a_write_to_a_log(log, cli):
    execute("theirs.db", "CREATE TABLE notes (text TEXT)")
    for name in ("evallog.db", "theirs.db"):
        into_wal_mode(name)
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    cli("verify")
    cli("retract", "abc", "--reason", REASON, "--db", "theirs.db", expect=4)
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_an_open_log_follows_a_backup_that_is_copied_over_it(log):
    shutil.copy("evallog.db", "other.db")
    log.record("faults", model="replaced", **COUNTS)
    evallog.connect("other.db").record("faults", model="restored", **COUNTS)
    shutil.copyfile("other.db", "evallog.db")
    log.record("faults", model="next", **COUNTS)
    assert sorted(log.runs().model) == ["next", "restored"] and log.verify().ok


def test_a_write_that_a_reader_held_up_leaves_nothing_behind(log, monkeypatch):
    monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "0.05")
    with evallog.connect() as impatient, closing(sqlite3.connect("evallog.db")) as other:
        other.executescript("BEGIN; SELECT * FROM runs")
        with pytest.raises(evallog.DatabaseError, match="locked by a reader"):
            impatient.record("faults", model="a", **COUNTS)
        other.rollback()
        assert os.listdir() == ["evallog.db"]
        impatient.record("faults", model="b", **COUNTS)
    assert list(log.runs().model) == ["b"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files")
def test_a_closed_log_leaves_no_open_file_and_no_thread(log, tmp_path):
    threads = set(threading.enumerate())
    with Database().read():
        log.record("faults", model="m", **COUNTS)
    log.close()
    files = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    assert not [each for each in files if each.startswith(str(tmp_path)) or "etilqs" in each]
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("command", [["export"], ["report", "faults", "--output"]])
def test_an_output_never_replaces_a_database_or_its_side_files(log, cli, command):
    cli(*PLAN, "--db", "other.db")
    execute("theirs", "CREATE TABLE notes (text TEXT)")
    os.symlink("other.db", "link.html")
    os.symlink("other.db-wal", "side.html")
    os.link("theirs", "hard.html")
    before = {name: Path(name).read_bytes() for name in ("evallog.db", "other.db", "theirs")}
    sides = [f"{name}{ending}" for name in before for ending in ("-wal", "-shm", "-journal")]
    for name in (*before, *sides, "link.html", "side.html", "hard.html"):
        assert "Name another file" in cli(*command, name, expect=2).err, name
    assert before == {name: Path(name).read_bytes() for name in before}
    for name in ("out", "out", "out-wal", "new.db", "new.db"):
        cli(*command, name)


def test_the_journal_follows_a_file_that_is_moved_and_linked_to(log):
    database = Database()
    with database.write():
        os.mkdir("moved")
    os.rename("evallog.db", "moved/evallog.db")
    os.symlink("moved/evallog.db", "evallog.db")
    with database.write() as writer:
        writer.keep({"0" * 64: b"rows"})
        assert list(Path().rglob("*-journal")) == [Path("moved/evallog.db-journal")]
