"""Writes the whole log to an export file, and reads such a file back.

The file is JSON Lines: a header, the entries, the kept predictions and a closing line.
"""

import base64
import gzip
import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple, cast

from evallog.basics import progress
from evallog.basics.messages import option
from evallog.basics.values import canonical
from evallog.entries.codec import Entry
from evallog.errors import DatabaseError, InputError
from evallog.results import Exported, ImportedLog
from evallog.store.integrity import file_problem, needed_among, needed_files, needed_parts
from evallog.store.reader import Reader, in_pages
from evallog.store.writer import GENESIS, Writer, by_size, link
from evallog.transfer.output import replacing

FORMAT = "evallog-export"
VERSION = 1
# Judgements: few statements without much memory, a smooth progress bar, and quick compression.
_ENTRIES_PER_BATCH = 500
_LINES_PER_PROGRESS_REPORT = 200
_GZIP_LEVEL = 3
_DIGEST = re.compile("[0-9a-f]{64}")


class Part(NamedTuple):
    """One numbered piece of a file of kept predictions, as a line of an export holds it."""

    digest: str
    number: int
    data: bytes


@dataclass
class _Totals:
    """Running totals of an export's lines, which its closing line must match."""

    entries: int = 0
    head: str = GENESIS
    predictions: int = 0

    def extend_chain(self, entry: Entry) -> bool:
        """Add an entry to the totals, and return whether its number and hash continue the chain."""
        self.entries, self.head = self.entries + 1, link(self.head, entry.body)
        return (entry.number, entry.digest) == (self.entries, self.head)


def _records(reader: Reader, totals: _Totals) -> Iterator[dict[str, str | int]]:
    yield {"format": FORMAT, "version": VERSION}
    last = reader.head()
    for page in reader.pages():
        progress.report("Exporting", page[0].number, last.number if last else None)
        for entry in page:
            if not totals.extend_chain(entry):
                raise DatabaseError(
                    f"The log's hash chain is broken at entry {entry.number}, so an export of it "
                    "could not be imported again. Run `evallog verify` to see what was changed.",
                    "database-damaged",
                )
            login = {"login": entry.login} if entry.login else {}
            yield {"entry": entry.number, "digest": entry.digest, "body": entry.body, **login}
    for digest, parts in needed_parts(reader, "Exporting predictions"):
        if problem := file_problem(reader, digest, parts):
            raise DatabaseError(
                f"An export of this log could not be imported again. {problem['message']} Restore "
                "those predictions from a backup, or give them up with `evallog prune`.",
                "database-damaged",
            )
        totals.predictions += 1
        for part, data in enumerate(parts):
            yield {"predictions": digest, "part": part, "data": base64.b64encode(data).decode()}


def export(reader: Reader, path: Path) -> Exported:
    totals, checksum = _Totals(), hashlib.sha256()
    with replacing(path) as file:
        zipped = path.suffix.lower() == ".gz"
        stream = gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if zipped else None
        with stream or nullcontext(file) as out:
            for record in _records(reader, totals):
                line = canonical(record).encode()
                checksum.update(line)
                out.write(line + b"\n")
            closing = {"end": vars(totals), "sha256": checksum.hexdigest()}
            out.write(canonical(closing).encode() + b"\n")
    return Exported(**vars(totals), file=str(path))


class Archive:
    """An export file. Iterating it checks every line, the chain and the closing line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # A pipe can be read only once.
        self.is_pipe = os.path.exists(path) and not (path.is_file() or path.is_dir())

    def damaged(self, problem: str) -> InputError:
        return InputError(
            f"{self.path} is damaged: {problem}. Nothing was imported. Export the log again.",
            "bad-export",
        )

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        try:
            with self.path.open("rb") as raw:
                zipped = raw.peek(2)[:2] == b"\x1f\x8b"
                for number, line in enumerate(gzip.GzipFile(fileobj=raw) if zipped else raw, 1):
                    if number % _LINES_PER_PROGRESS_REPORT == 0 and raw.seekable():
                        progress.report("Importing", raw.tell(), self.path.stat().st_size)
                    # An editor or git may have added a BOM or changed the line ends.
                    if content := line.removeprefix(b"\xef\xbb\xbf").strip():
                        yield number, content
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.damaged(f"it cannot be unzipped ({error})") from None
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"Cannot read {self.path}: {reason}. Nothing was imported.") from None

    def _check_header(self, line: bytes) -> None:
        try:
            header = json.loads(line)
            is_export, version = header["format"] == FORMAT, header["version"]
        except (ValueError, LookupError, TypeError, RecursionError):
            is_export, version = False, None
        if not is_export or not isinstance(version, int):
            raise InputError(
                f"{self.path} is not a file that `evallog export` wrote. For a spreadsheet "
                "of runs, use `evallog import-table`.",
                "bad-export",
            )
        if version != VERSION:
            raise InputError(
                f"{self.path} has export version {version}, and this evallog reads version "
                f"{VERSION}. Upgrade evallog.",
                "bad-export",
            )

    def __iter__(self) -> Iterator[Entry | Part]:
        lines = self._lines()
        first = next(lines, (0, b""))[1]
        self._check_header(first)
        checksum, totals = hashlib.sha256(first), _Totals()
        next_part: tuple[str, int] | None = None
        for number, line in lines:
            try:
                record = json.loads(line)
                if "end" in record:
                    if record != {"end": vars(totals), "sha256": checksum.hexdigest()}:
                        raise self.damaged("its content does not match its closing line")
                    if extra := next(lines, None):
                        raise self.damaged(f"line {extra[0]} follows its closing line")
                    return
                item = _entry_or_part(record)
                # First comes the chain, then each file of predictions part by part.
                if isinstance(item, Entry):
                    in_order = totals.extend_chain(item) and next_part is None
                else:
                    in_order = item.number == 0 or (item.digest, item.number) == next_part
                    next_part = item.digest, item.number + 1
                    if item.number == 0:
                        totals.predictions += 1
                if not in_order:
                    raise self.damaged(f"line {number} does not follow from the lines before it")
            except (ValueError, LookupError, TypeError, RecursionError):
                raise self.damaged(f"line {number} cannot be read") from None
            checksum.update(line)
            yield item
        raise self.damaged("it is cut short, with no closing line")


def _entry_or_part(record: object) -> Entry | Part:
    match record:
        case {"entry": int(number), "digest": str(digest), "body": str(body), **others}:
            if isinstance(login := others.get("login"), str | None):
                return Entry(int(number), body, digest, login)
        case {"predictions": str(digest), "part": int(number), "data": str(data)}:
            if _DIGEST.fullmatch(digest):
                return Part(digest, int(number), base64.b64decode(data, validate=True))
    raise ValueError("neither an entry nor predictions")


def import_archive(writer: Writer, archive: Archive) -> ImportedLog:
    """Add an export's new entries and predictions to the log, in the caller's transaction."""
    last = writer.head()
    known, count, head = last.number if last else 0, 0, GENESIS
    for are_entries, items in groupby(archive, lambda item: isinstance(item, Entry)):
        if not are_entries:
            _keep_needed(writer, archive, cast(Iterator[Part], items))
            continue
        while batch := list(islice(cast(Iterator[Entry], items), _ENTRIES_PER_BATCH)):
            count, head = batch[-1].number, batch[-1].digest
            shared = [entry for entry in batch if entry.number <= known]
            # A digest covers all that came before it, so the last one speaks for the rest.
            if shared and not _is_on_record(writer, shared[-1]):
                raise InputError(
                    f"{archive.path} does not continue this log: their entries differ. Import it "
                    f"into an empty database with {option('db')}. Nothing was imported.",
                    "logs-diverge",
                )
            if new := batch[len(shared) :]:
                writer.adopt(new)
    if count > known:
        for page in in_pages(needed_files(writer)):
            if missing := set(page) - writer.kept_among(page):
                raise _bad_predictions(archive, min(missing))
    head = last.digest if last and count < known else head
    return ImportedLog(entries=max(count, known), added=max(count - known, 0), head=head)


def _is_on_record(reader: Reader, entry: Entry) -> bool:
    """Return whether the log has an exported entry, even if it was inserted by another login."""
    known = reader.entry(entry.number)
    return known is not None and (known.body, known.digest) == (entry.body, entry.digest)


def _keep_needed(writer: Writer, archive: Archive, parts: Iterator[Part]) -> None:
    """Store an export's kept predictions, except those that the log has since pruned."""
    files = ((digest, list(pieces)) for digest, pieces in groupby(parts, lambda part: part.digest))
    for batch in by_size(files, lambda file: sum(len(part.data) for part in file[1])):
        digests = [digest for digest, _ in batch]
        wanted, new = needed_among(writer, digests) - writer.kept_among(digests), []
        for digest, pieces in batch:
            if digest not in wanted:
                continue
            in_order = [part.number for part in pieces] == list(range(len(pieces)))
            if not in_order or file_problem(writer, digest, [part.data for part in pieces]):
                raise _bad_predictions(archive, digest)
            wanted.remove(digest)
            new += pieces
        writer.keep_parts(new)


def _bad_predictions(archive: Archive, digest: str) -> InputError:
    return archive.damaged(f"the kept predictions {digest[:12]} are missing or changed")
