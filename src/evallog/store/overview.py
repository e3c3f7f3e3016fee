"""What `status` needs of every run, from the typed table. Decoding them all would be slow."""

from typing import NamedTuple

from sqlalchemy import exists, select

from evallog.store import schema
from evallog.store.reader import Reader
from evallog.store.schema import runs


class RunLine(NamedTuple):
    entry: int
    id: str
    model: str
    params: str
    model_version: str | None
    rescores: str | None
    split: str
    plan_version: int
    folds: int | None
    test_set: str | None
    test_set_name: str | None
    validation_set: str | None
    rows: float
    support: float
    floors_met: bool
    originally_at: str | None
    retracted: bool
    fbeta: float | None
    balanced_accuracy: float | None
    gmean: float | None
    mcc: float | None
    expected_cost: float | None


_RETRACTED = exists().where(schema.retractions.c.run_id == runs.c.id)
_LINES = select(*(runs.c.get(name, _RETRACTED) for name in RunLine._fields))


def run_lines(reader: Reader, experiment: str) -> list[RunLine]:
    """Oldest first."""
    query = _LINES.where(runs.c.experiment == experiment).order_by(runs.c.entry)
    return list(map(RunLine._make, reader.connection.execute(query)))
