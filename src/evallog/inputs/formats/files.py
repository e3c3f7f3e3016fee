"""Defines `File`, which makes a path or standard input readable more than once."""

import codecs
import gzip
import io
import os
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from evallog.basics import limits, progress
from evallog.basics.messages import option
from evallog.errors import Error, InputError

# The bytes read at a time. A judgement: large enough for speed, and small beside a table.
BLOCK = 4 * 2**20
# Judgements: the first bytes, which show the format, and the last, which show a totals row.
GZIP = b"\x1f\x8b"
_START = 4096
_TAIL = 2**16
# Room for titles and blank lines, beyond the limit on rows: as many as are searched for a header.
_SPARE_LINES = 600


def _count_line_breaks(block: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return feeds or block.count(b"\r")


@contextmanager
def read_as(kind: str, source: str) -> Iterator[None]:
    """Turn any failure of a format's library into an error that names the file and the format."""
    try:
        with warnings.catch_warnings():
            # openpyxl remarks on styles and extensions, which hold no values.
            warnings.simplefilter("ignore")
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # A damaged file fails in whichever layer first meets the damage.
        raise InputError(
            f"{source} cannot be read as {kind}: {error}. If it is damaged, save it again."
        ) from None


class File:
    """A file, pipe or standard input that can be read repeatedly, and is unpacked if gzipped.

    `splits` is the number of splits that the file holds, which multiplies the limit on rows.
    """

    def __init__(self, path: str | os.PathLike[str], encoding: str, splits: int = 1) -> None:
        self.splits = splits
        self.name = "standard input" if path == "-" else os.fspath(path)
        self.path = Path(os.path.expanduser(path))
        try:
            "".encode(encoding)
            self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"{option('encoding', encoding)} is not known. Try utf-8, utf-16, cp949 or cp1252."
            ) from None
        if "\x00" in self.name:
            raise InputError(f"Cannot read {self.name!r}: a file's name cannot hold a NUL.")
        self._piped: bytes | None = None
        with self.reading():
            if path == "-":
                if sys.stdin is None or sys.stdin.isatty():
                    raise InputError(
                        "`-` reads standard input, but nothing is piped in. Pipe a file into the "
                        "command, or give its path."
                    )
                self._piped = self._drain(sys.stdin.buffer)
            elif not self.path.is_file():
                # A pipe can be read only once.
                with self.path.open("rb") as pipe:
                    self._piped = self._drain(pipe)
            with self._raw() as raw:
                self._gzipped = raw.read(2) == GZIP
            with self.open() as stream:
                self.start: bytes = stream.read(_START)

    def _drain(self, pipe: IO[bytes]) -> bytes:
        held, breaks = io.BytesIO(), 0
        progress.report(f"Reading {self.name}")
        while block := pipe.read(BLOCK):
            held.write(block)
            breaks += _count_line_breaks(block)
            progress.report(f"Reading {self.name}", held.tell())
            limits.check_rows(breaks - _SPARE_LINES, self.name, self.splits)
        return held.getvalue()

    def blocks(self) -> Iterator[bytes]:
        done, packed = 0, self.packed_size
        with self.open() as stream:
            while block := stream.read(BLOCK):
                done += len(block)
                progress.report(f"Reading {self.name}", done, None if self._gzipped else packed)
                limits.check_unpacked(done, packed, self.name)
                yield block

    def count_lines(self) -> tuple[int, list[bytes]]:
        """Return the number of lines without blank lines at the end, and the file's last lines.

        A file with more lines than the limit on rows is an error.
        """
        breaks, unbroken, tail = 0, 0, b""
        for block in self.blocks():
            found = _count_line_breaks(block)
            breaks, unbroken = breaks + found, 0 if found else unbroken + len(block)
            tail = (tail + block[-_TAIL:])[-_TAIL:]
            limits.check_rows(breaks - _SPARE_LINES, self.name, self.splits)
            limits.check_line(unbroken, self.name)
        filled = tail.rstrip(b"\r\n")
        return breaks - tail[len(filled) :].count(b"\n") + 1, filled.split(b"\n")[1:]

    def head(self, most: int) -> list[str]:
        """Return the first `most` lines of the file, or fewer if the lines are very long."""
        lines: list[str] = []
        size = 0
        with self.text() as text:
            while len(lines) < most and size <= limits.LINE:
                if not (line := text.readline(limits.LINE + 1)):
                    break
                limits.check_line(len(line), self.name)
                lines.append(line)
                size += len(line)
        return lines

    def check_size(self) -> None:
        """Raise an error if a gzipped file unpacks to more than the limit allows."""
        if self._gzipped:
            for _ in self.blocks():
                pass

    @property
    def packed_size(self) -> int:
        return self.path.stat().st_size if self._piped is None else len(self._piped)

    def _raw(self) -> IO[bytes]:
        return self.path.open("rb") if self._piped is None else io.BytesIO(self._piped)

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.reading(), self._raw() as raw:
            yield gzip.GzipFile(fileobj=raw) if self._gzipped else raw

    @contextmanager
    def open_for_arrow(self) -> Iterator[Any]:
        """Open the file as a stream of Arrow's own, which refers to no Python object.

        If one of Arrow's threads frees a Python object while Python exits, the process aborts.
        """
        with self.reading():
            if self._piped is None:
                raw = pa.OSFile(os.fsencode(self.path))
            else:
                copy = pa.BufferOutputStream()
                copy.write(self._piped)
                raw = pa.BufferReader(copy.getvalue())
            with raw:
                yield pa.CompressedInputStream(raw, "gzip") if self._gzipped else raw

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self.open() as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a failure to read or decode the file into an error that says what to do."""
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self.encoding} text ({getattr(error, 'reason', error)}). "
                f"Name its encoding with {option('encoding')}: Korean Excel writes cp949, Western "
                'Excel cp1252, and Excel\'s "Unicode Text" utf-16.'
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self.name}: {reason}.") from None
