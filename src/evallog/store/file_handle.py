"""Opens a SQLite file a second time, to take locks that stay when SQLite's own are lost.

SQLite uses POSIX locks, which a process loses as soon as any of its threads closes the file, as
a copy does. The locks here are open file description (OFD) locks, which belong to one handle. On
systems that lack those, SQLite's locks are the only ones.
"""

import errno
import os
import sqlite3
import struct
import sys
from contextlib import suppress
from io import FileIO
from typing import NamedTuple, Self

from evallog.store.forks import process

if sys.platform != "win32":
    import fcntl


class Span(NamedTuple):
    """A range of bytes in a file, on which a lock can be taken. A length of 0 has no end."""

    start: int
    length: int


# SQLite's own locks (https://sqlite.org/fileformat.html, "The Lock-Byte Page"). WAL_OPEN is in the
# -shm file.
PENDING, READING, WAL_OPEN = Span(2**30, 1), Span(2**30 + 2, 510), Span(128, 1)
# evallog's locks, on two free bytes of the page that SQLite keeps for locks.
WRITING, COMMITTING = Span(2**30 + 512, 1), Span(2**30 + 513, 1)
EVERYTHING = Span(0, 0)
# From SQLite's file format: the header's first bytes, its size, and the byte that is 2 in WAL mode.
MAGIC = b"SQLite format 3\0"
_HEADER_BYTES, _WRITE_VERSION = 100, slice(18, 19)
# From Linux's fcntl.h. A Python that was built against an old C library lacks these names.
_ON_LINUX = {"F_OFD_GETLK": 36, "F_OFD_SETLK": 37}

_in_use: set["FileHandle"] = set()
# Open files that no handle uses, but that cannot be closed yet.
_spare: set[FileIO] = set()


def busy_error() -> sqlite3.OperationalError:
    """Return the error that SQLite itself raises when someone else holds a lock."""
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorname = "SQLITE_BUSY"
    return error


def _conflicts(file: FileIO, command: str, kind: str, span: Span) -> bool:
    """Set a file lock or ask about one, and return whether someone else's lock is in the way."""
    if sys.platform == "win32":
        return False
    linux, wanted = sys.platform == "linux", getattr(fcntl, kind)
    if (number := _ON_LINUX[command] if linux else getattr(fcntl, command, None)) is None:
        return False
    # The fields of struct flock come in another order on macOS.
    if linux:
        layout, fields, kind_field = "hhqqi0q", (wanted, 0, *span, 0), 0
    else:
        layout, fields, kind_field = "qqihh", (*span, 0, wanted, 0), 3
    try:
        answer = struct.unpack(layout, fcntl.fcntl(file, number, struct.pack(layout, *fields)))
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return command == "F_OFD_GETLK" and answer[kind_field] != fcntl.F_UNLCK


class FileHandle:
    """An open SQLite file, through which evallog reads the header and takes its own locks."""

    _file: FileIO

    def __init__(self, path: str, *, write: bool = False) -> None:
        self.path, self._write = path, write

    def open(self) -> Self:
        mode, opener = ("rb+", _create) if self._write else ("rb", None)
        with process.mutex:
            self._file = _find_spare(self.path, mode) or FileIO(self.path, mode, opener=opener)
            _spare.discard(self._file)
            _in_use.add(self)
        return self

    def close(self) -> None:
        """Release this handle's locks and give up its file. Closing twice does no harm."""
        with process.mutex:
            if self in _in_use:
                self.unlock()
                _in_use.remove(self)
                _spare.add(self._file)
            _close_spare()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    def lock(self, span: Span) -> None:
        """Lock a range of the file, or raise SQLite's "busy" error if someone else has it."""
        if _conflicts(self._file, "F_OFD_SETLK", "F_RDLCK" if span == READING else "F_WRLCK", span):
            raise busy_error()

    def unlock(self, span: Span = EVERYTHING) -> None:
        if not self._file.closed:
            _conflicts(self._file, "F_OFD_SETLK", "F_UNLCK", span)

    def writer_waits(self) -> bool:
        """Return whether a writer is waiting for the file's readers to finish, so it can commit."""
        spans = (PENDING, COMMITTING)
        return any(_conflicts(self._file, "F_OFD_GETLK", "F_RDLCK", span) for span in spans)

    def header(self) -> bytes:
        self._file.seek(0)
        return self._file.read(_HEADER_BYTES)

    def state(self) -> tuple[bytes, int, int]:
        """Return a value that changes whenever a write to the SQLite file is committed."""
        status = os.fstat(self._file.fileno())
        # The header counts commits, except in WAL mode.
        return self.header(), status.st_size, status.st_mtime_ns if self.in_wal_mode() else 0

    def has(self, ending: str) -> bool:
        """Return whether a side file, such as the one ending in -journal, lies beside the file."""
        return os.path.exists(self.path + ending)

    def in_wal_mode(self) -> bool:
        header = self.header()
        return header.startswith(MAGIC) and (header[_WRITE_VERSION] == b"\2" or self.has("-wal"))

    def wal_is_open(self) -> bool:
        """Return whether any program has the file open in WAL mode, even one that lost its lock."""
        with suppress(OSError), FileHandle(f"{self.path}-shm") as index:
            return _conflicts(index._file, "F_OFD_GETLK", "F_WRLCK", WAL_OPEN)
        return False


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o644)


def _find_spare(path: str, mode: str) -> FileIO | None:
    for file in list(_spare):
        with suppress(OSError):
            if file.mode == mode and os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return file
    return None


def _close_spare() -> None:
    """Close the unused files on which nobody has a lock. Closing a file drops its POSIX locks."""
    with process.mutex:
        if _in_use:
            return
        for file in list(_spare):
            if not _conflicts(file, "F_OFD_GETLK", "F_WRLCK", EVERYTHING):
                _spare.discard(file)
                file.close()


def _close_inherited() -> None:
    """Close the parent's files in a forked child, or its locks would outlive a killed parent."""
    while _in_use:
        _in_use.pop()._file.close()
    while _spare:
        _spare.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
