"""What every part of `Log` shares."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from evallog import values
from evallog.api.results import Run
from evallog.errors import InputError
from evallog.records import Json, RunRecord
from evallog.store.database import Database
from evallog.store.location import Target
from evallog.store.places import SIDE_FILES, database_behind
from evallog.store.reader import Reader

_OTHER_FORMATS = (".csv", ".docx", ".parquet", ".pdf", ".png", ".pptx", ".tsv", ".xlsx", ".zip")

if TYPE_CHECKING:
    import pandas as pd

messages = logging.getLogger("evallog")

PathLike = str | os.PathLike[str]


class Base:
    def __init__(self, db: Target = None) -> None:
        self._database = Database(db)

    def __repr__(self) -> str:
        return f"<evallog.Log at {self._database.location}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of open connections. The log can still be used afterwards."""
        self._database.close()

    def _output_path(self, file: PathLike, written_as: str) -> Path:
        path, own = Path(os.path.expanduser(file)), self._database.location.path
        ours = [f"{os.path.realpath(own)}{ending}" for ending in ("", *SIDE_FILES)] if own else []
        if os.path.realpath(path) in ours:
            raise InputError(f"{path} is the log itself. Name another file.")
        try:
            database = database_behind(path)
        except OSError as error:
            raise InputError(
                f"Cannot tell whether {path} belongs to a database: {error.strerror}. "
                "Name another file."
            ) from None
        if database:
            raise InputError(
                f"Writing {path} would damage the SQLite database {database}. Name another file."
            )
        if path.suffix.lower() in _OTHER_FORMATS:
            raise InputError(f"{path} would not be a {path.suffix} file: {written_as}")
        return path

    def _run(self, reader: Reader, record: RunRecord) -> Run:
        return Run(self._database, record, record.id in reader.retractions(record.experiment))


def experiment_name(experiment: str) -> str:
    return values.name(experiment, "The experiment's name")


def reference(run: Run | str) -> str:
    return run.id if isinstance(run, Run) else values.filled(run, "The run")


def last_entry(reader: Reader, as_of: values.Moment | None) -> int | None:
    if as_of is None:
        return None
    return reader.last_entry_at(values.moment(as_of, "--as-of", end_of_day=True))


def frame(rows: Sequence[Json], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns))
