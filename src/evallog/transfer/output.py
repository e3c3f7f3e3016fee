"""Writes a file that the user named, without harm to a database or to the file's old content."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evallog.basics.values import PathLike
from evallog.errors import InputError
from evallog.store.database import Database
from evallog.store.places import SIDE_FILES, database_behind

_OTHER_FORMATS = (".csv", ".docx", ".parquet", ".pdf", ".png", ".pptx", ".tsv", ".xlsx", ".zip")


def output_path(file: PathLike, database: Database, written_as: str, suffix: str = "") -> Path:
    """Return the path to write to, or raise if writing there would harm a database or mislead.

    `written_as` is a sentence that says which format is written, for a name that suggests another.
    `suffix` is that format's ending, if it is a table's or a document's, such as ".csv".
    """
    path, log_path = Path(os.path.expanduser(file)), database.location.path
    if log_path:
        log_files = [f"{os.path.realpath(log_path)}{ending}" for ending in ("", *SIDE_FILES)]
        if os.path.realpath(path) in log_files:
            raise InputError(f"{path} is the log itself, and would be lost. Name another file.")
    try:
        other = database_behind(path)
    except OSError as error:
        raise InputError(
            f"Cannot tell whether {path} belongs to a database: {error.strerror}. "
            "Name another file."
        ) from None
    if other:
        raise InputError(
            f"Writing {path} would damage the SQLite database {other}. Name another file."
        )
    if path.suffix.lower() in set(_OTHER_FORMATS) - {suffix}:
        raise InputError(f"{path} would not be a {path.suffix} file: {written_as}")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """Open a temporary binary file that replaces the given path only once it is fully written."""
    # A device or a pipe is written to, never replaced.
    direct = os.path.exists(path) and not os.path.isfile(path)
    # A link stays a link.
    final = Path(os.path.realpath(path))
    target = path if direct else final.with_name(f".evallog-{uuid.uuid4().hex[:12]}.part")
    try:
        with target.open("wb") as file:
            if not direct and os.path.exists(final):
                shutil.copymode(final, target)
            yield file
            if not direct:
                file.flush()
                os.fsync(file.fileno())
        if not direct:
            target.replace(final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Mend that, or name another file."
        ) from None
    finally:
        if not direct and os.path.exists(target):
            target.unlink()
