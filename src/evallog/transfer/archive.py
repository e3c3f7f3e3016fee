"""The export file: JSON Lines with a header, the entries, kept predictions and a closing line."""

import base64
import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from evallog import progress
from evallog.errors import DatabaseError, InputError
from evallog.records import Entry, Json
from evallog.store.reader import Reader
from evallog.store.writer import GENESIS, Writer, link
from evallog.values import canonical

FORMAT = "evallog-export"
VERSION = 1
_BATCH = 500


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A binary file that takes the path's place only once it is whole."""
    # A device or a pipe is written to, never replaced.
    direct = path.exists() and not path.is_file()
    target = path if direct else path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with target.open("wb") as file:
            yield file
            if not direct:
                file.flush()
                os.fsync(file.fileno())
        if not direct:
            target.replace(path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if not direct and os.path.exists(target):
            target.unlink()


def _records(reader: Reader, summary: Json) -> Iterator[Json]:
    yield {"format": FORMAT, "version": VERSION}
    last = reader.head()
    for page in reader.pages():
        progress.report("Exporting", page[0].number, last.number if last else None)
        for entry in page:
            if (entry.number, entry.digest) != (
                summary["entries"] + 1,
                link(summary["head"], entry.body),
            ):
                raise DatabaseError(
                    f"The chain is broken at entry {entry.number}, so the export could not be "
                    "imported. Run `evallog verify`.",
                    "database-damaged",
                )
            summary.update(entries=entry.number, head=entry.digest)
            yield {"entry": entry.number, "digest": entry.digest, "body": entry.body}
    for digest in progress.tracked(sorted(reader.needed_digests()), "Exporting predictions"):
        summary["predictions"] += 1
        for part, data in enumerate(reader.parts(digest)):
            yield {"predictions": digest, "part": part, "data": base64.b64encode(data).decode()}


def export(reader: Reader, path: Path) -> Json:
    summary: Json = {"entries": 0, "head": GENESIS, "predictions": 0}
    checksum = hashlib.sha256()
    with replacing(path) as file:
        zipped = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 3, file, mtime=0) if zipped else nullcontext(file) as out:
            for record in _records(reader, summary):
                line = canonical(record).encode()
                checksum.update(line)
                out.write(line + b"\n")
            out.write(canonical({"end": summary, "sha256": checksum.hexdigest()}).encode() + b"\n")
    return summary


class Archive:
    """An export file. Iterating it checks every line, the chain and the closing line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _damaged(self, problem: str) -> InputError:
        return InputError(f"{self.path} is damaged: {problem}. Nothing was imported.", "bad-export")

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        try:
            with self.path.open("rb") as raw:
                zipped = raw.peek(2)[:2] == b"\x1f\x8b"
                for number, line in enumerate(gzip.GzipFile(fileobj=raw) if zipped else raw, 1):
                    if number % 200 == 0:
                        progress.report("Importing", raw.tell(), self.path.stat().st_size)
                    # An editor or git may have added a BOM or changed the line ends.
                    if content := line.removeprefix(b"\xef\xbb\xbf").strip():
                        yield number, content
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self.path}: {reason}. Nothing was imported.") from None

    def _check_header(self, line: bytes) -> None:
        try:
            header = json.loads(line)
            ours, version = header["format"] == FORMAT, header["version"]
        except (ValueError, LookupError, TypeError, RecursionError):
            ours, version = False, None
        if not ours:
            raise InputError(
                f"{self.path} is not a file that `evallog export` wrote. For a spreadsheet "
                "of runs, "
                "use `evallog import-table`.",
                "bad-export",
            )
        if version != VERSION:
            raise InputError(
                f"{self.path} has export version {version}, and this evallog reads version "
                f"{VERSION}. Upgrade evallog.",
                "bad-export",
            )

    def __iter__(self) -> Iterator[Entry | tuple[str, int, bytes]]:
        lines = self._lines()
        first = next(lines, (0, b""))[1]
        self._check_header(first)
        checksum, count, head = hashlib.sha256(first), 0, GENESIS
        for number, line in lines:
            try:
                record = json.loads(line)
                if "end" in record:
                    whole = (
                        record["sha256"] == checksum.hexdigest() and record["end"]["head"] == head
                    )
                    if not whole or record["end"]["entries"] != count or next(lines, None):
                        raise self._damaged("its content does not match its closing line")
                    return
                item = self._item(record)
                if isinstance(item, Entry):
                    if (item.number, item.digest) != (count + 1, link(head, item.body)):
                        raise self._damaged(f"the chain breaks at line {number}")
                    count, head = item.number, item.digest
            except (ValueError, LookupError, TypeError, RecursionError):
                raise self._damaged(f"line {number} cannot be read") from None
            checksum.update(line)
            yield item
        raise self._damaged("it is cut short, with no closing line")

    @staticmethod
    def _item(record: Json) -> Entry | tuple[str, int, bytes]:
        if "entry" in record:
            return Entry(int(record["entry"]), str(record["body"]), record["digest"])
        data = base64.b64decode(record["data"], validate=True)
        return str(record["predictions"]), int(record["part"]), data


def import_archive(writer: Writer, archive: Archive) -> Json:
    last = writer.head()
    known, count, head = last.number if last else 0, 0, GENESIS
    batch: list[Entry] = []
    already = set(writer.kept_sizes())
    arrived: set[str] = set()
    needed: set[str] | None = None

    def flush() -> None:
        if batch:
            writer.adopt(batch)
            batch.clear()

    for item in archive:
        if isinstance(item, Entry):
            count, head = item.number, item.digest
            if last and count == known and head != last.digest:
                raise _diverged(archive)
            if count > known:
                batch.append(item)
            if len(batch) >= _BATCH:
                flush()
            continue
        if needed is None:
            flush()
            # A prune among the new entries may have dropped some that are needed again later.
            already &= set(writer.kept_sizes())
            needed = writer.needed_digests() - already
        if item[0] in needed and count >= known:
            writer.keep_part(*item)
            arrived.add(item[0])
    flush()
    if count < known and (ours := writer.entry(count)) and ours.digest != head:
        raise _diverged(archive)
    _check_predictions(writer, archive, arrived)
    return {
        "entries": max(count, known),
        "added": max(count - known, 0),
        "head": last.digest if last and count < known else head,
    }


def _diverged(archive: Archive) -> InputError:
    return InputError(
        f"{archive.path} does not continue this log: their entries differ. Import it into an empty "
        "database with --db. Nothing was imported.",
        "logs-diverge",
    )


def _check_predictions(writer: Writer, archive: Archive, arrived: set[str]) -> None:
    from evallog.store.kept import is_whole

    lacking = writer.needed_digests() - set(writer.kept_sizes())
    for digest in progress.tracked(sorted(lacking | arrived), "Checking predictions"):
        if not is_whole(writer, digest):
            raise InputError(
                f"{archive.path} is damaged: the kept predictions {digest[:12]} are missing or "
                "changed. Nothing was imported.",
                "bad-export",
            )
