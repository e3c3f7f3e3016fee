"""evallog's own handle on a SQLite file, with locks that stay when SQLite's are lost.

SQLite's are POSIX locks: a process loses them all when any thread closes the file, as a copy does.
These belong to the open file instead (OFD locks). Where there are none, SQLite's are the only ones.
"""

import errno
import os
import sqlite3
import struct
import sys
from contextlib import suppress
from io import FileIO
from typing import Self

from evallog.store.forks import process

if sys.platform != "win32":
    import fcntl

# A start and a length. PENDING, READING and, in the -shm file, WAL_OPEN are SQLite's own. The
# next two are free bytes of the page that it keeps for locks.
Span = tuple[int, int]
PENDING, READING, WAL_OPEN = (2**30, 1), (2**30 + 2, 510), (128, 1)
WRITING, COMMITTING, EVERYTHING = (2**30 + 512, 1), (2**30 + 513, 1), (0, 0)
MAGIC = b"SQLite format 3\0"
# A Python built against an old C library lacks these names.
_ON_LINUX = {"F_OFD_GETLK": 36, "F_OFD_SETLK": 37}

_in_use: set[FileIO] = set()
_spare: set[FileIO] = set()


def busy() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorname = "SQLITE_BUSY"
    return error


def _conflicts(file: FileIO, command: str, kind: str, span: Span) -> bool:
    """Sets a lock or asks about one. True if someone else's is in the way."""
    if sys.platform == "win32":
        return False
    linux, wanted = sys.platform == "linux", getattr(fcntl, kind)
    if (number := _ON_LINUX[command] if linux else getattr(fcntl, command, None)) is None:
        return False
    # The fields of struct flock come in another order on macOS.
    layout = struct.Struct("hhqqi0q" if linux else "qqihh")
    fields = (wanted, 0, *span, 0) if linux else (*span, 0, wanted, 0)
    try:
        answer = layout.unpack(fcntl.fcntl(file, number, layout.pack(*fields)))
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return command == "F_OFD_GETLK" and answer[0 if linux else 3] != fcntl.F_UNLCK


class FileHandle:
    def __init__(self, path: str, *, write: bool = False) -> None:
        self.path, mode = path, "rb+" if write else "rb"
        opener = _create if write else None
        with process.mutex:
            self._file = _reused(path, mode) or FileIO(path, mode, opener=opener)
            _spare.discard(self._file)
            _in_use.add(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with process.mutex:
            if self._file in _in_use:
                self.unlock()
                _in_use.remove(self._file)
                _spare.add(self._file)
            _close_spare()

    def lock(self, span: Span) -> None:
        if _conflicts(self._file, "F_OFD_SETLK", "F_RDLCK" if span == READING else "F_WRLCK", span):
            raise busy()

    def unlock(self, span: Span = EVERYTHING) -> None:
        if not self._file.closed:
            _conflicts(self._file, "F_OFD_SETLK", "F_UNLCK", span)

    def writer_waits(self) -> bool:
        spans = (PENDING, COMMITTING)
        return any(_conflicts(self._file, "F_OFD_GETLK", "F_RDLCK", each) for each in spans)

    def header(self) -> bytes:
        self._file.seek(0)
        return self._file.read(100)

    def state(self) -> tuple[bytes, int, int]:
        """Changes with every commit. The header counts them, except in WAL mode."""
        found = os.fstat(self._file.fileno())
        return self.header(), found.st_size, found.st_mtime_ns if self.in_wal_mode() else 0

    def has(self, ending: str) -> bool:
        return os.path.exists(self.path + ending)

    def in_wal_mode(self) -> bool:
        header = self.header()
        return header.startswith(MAGIC) and (header[18:19] == b"\2" or self.has("-wal"))

    def wal_is_open(self) -> bool:
        """True also of a program that has lost its lock on the main file."""
        with suppress(OSError), FileHandle(f"{self.path}-shm") as index:
            return _conflicts(index._file, "F_OFD_GETLK", "F_WRLCK", WAL_OPEN)
        return False


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o644)


def _reused(path: str, mode: str) -> FileIO | None:
    for file in list(_spare):
        with suppress(OSError):
            if file.mode == mode and os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return file
    return None


def _close_spare() -> None:
    """Closing a file would cost this process its POSIX locks, so that waits until it has none."""
    with process.mutex:
        for file in [] if _in_use else list(_spare):
            if not _conflicts(file, "F_OFD_GETLK", "F_WRLCK", EVERYTHING):
                _spare.discard(file)
                file.close()


def _close_inherited() -> None:
    """A child's copy of a handle would keep the locks of a parent that was killed."""
    for files in (_in_use, _spare):
        while files:
            files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
