"""Recognises disks where writing a SQLite file is unsafe, and files that belong to a database."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evallog.basics.messages import option
from evallog.errors import DatabaseError
from evallog.store.file_handle import MAGIC, FileHandle

SIDE_FILES = ("-journal", "-wal", "-shm")
# Network file systems, by whether a lock taken on one machine can hold on the others.
_SHARED_LOCKS = "nfs nfs4 cifs smb3 lustre gpfs ceph glusterfs ceph-fuse gfs2 ocfs2 panfs wekafs"
_LOCAL_LOCKS = "afs beegfs sshfs s3fs gcsfuse rclone goofys blobfuse blobfuse2 mountpoint-s3"
_LOCKS_OFF = ("nolock", "local_lock=all", "local_lock=posix", "nobrl", "localflock", "noflock")


@dataclass(frozen=True)
class Mount:
    """A mounted file system: where it is mounted, its type, and its mount options."""

    point: str = "/"
    kind: str = ""
    options: tuple[str, ...] = ()

    @property
    def network(self) -> bool:
        return self.kind in f"{_SHARED_LOCKS} {_LOCAL_LOCKS}".split()

    @property
    def unshared_locks(self) -> str | None:
        """Describe the file system if other machines cannot see its locks, or else return None."""
        if not self.network or os.environ.get("EVALLOG_ONE_MACHINE") == "1":
            return None
        if off := [name for name in self.options if name in _LOCKS_OFF]:
            return f"{self.kind}, mounted with {off[0]}"
        if self.kind == "lustre" and "flock" not in self.options:
            return "lustre, mounted without flock"
        return self.kind if self.kind in _LOCAL_LOCKS.split() else None


def mount_of(path: str, table: str = "/proc/self/mounts") -> Mount:
    """Return the file system that holds a path. Except on Linux, every disk passes for local."""
    found = Mount()
    with suppress(OSError, ValueError):
        for line in os.fsdecode(Path(table).read_bytes()).split("\n")[:-1]:
            source, point, kind, options = line.split(" ")[:4]
            point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)
            if len(point) >= len(found.point) and f"{path}/".startswith(f"{point.rstrip('/')}/"):
                kind = source if kind == "fuse" else kind.removeprefix("fuse.")
                found = Mount(point, kind, tuple(options.split(",")))
    return found


def hazard(path: str, mount: Mount, *, recovering: bool = False) -> DatabaseError | None:
    """Return an error that says why a SQLite file is unsafe to write, or None if it is safe.

    `recovering` is for undoing a write that was cut off, which needs only working locks.
    """
    if system := mount.unshared_locks:
        problem = (
            f"is on {mount.point} ({system}), where one machine does not see another's locks, so "
            "runs could be lost. If no other machine uses it, set EVALLOG_ONE_MACHINE=1."
        )
    elif recovering:
        return None
    elif mount.point == path:
        problem = (
            "is mounted alone, so the journal that repairs it after a crash would not be seen "
            "from outside. Mount the folder that holds it instead."
        )
    elif os.path.exists(path) and (names := os.stat(path).st_nlink) > 1:
        problem = (
            f"has {names} names (hard links), and the journal that repairs it after a crash would "
            "be seen from only one. Replace the others with symbolic links or copies; "
            "`find FOLDER -samefile FILE` lists them."
        )
    else:
        return None
    return unsafe_error(path, problem)


def unsafe_error(path: str, problem: str) -> DatabaseError:
    return DatabaseError(
        f"{path} {problem} Or set {option('db')} to another local path or a Postgres URL; "
        "`evallog export` and `evallog import` move a log. Nothing was written, and reading still "
        "works.",
        "database-unsafe",
    )


def database_behind(path: Path) -> str | None:
    """Return the SQLite database that a path names or is a side file of, or else None."""
    real = os.path.realpath(path)
    owners = [real.removesuffix(ending) for ending in SIDE_FILES if real.endswith(ending)]
    for name in (real, *owners):
        if os.path.isfile(name):
            with FileHandle(name) as file:
                if file.header().startswith(MAGIC):
                    return name
    return None
