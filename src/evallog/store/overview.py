"""What `status` and `ui` need of many runs, from typed tables. Decoding them would be slow."""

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


class Changes(NamedTuple):
    """What some entries are about."""

    experiments: set[str]
    # The fingerprints of the sets that their runs were measured on.
    sets: set[str]
    # Whether one is a submission, a reveal or a prune, which may bear on any experiment.
    far_reaching: bool


def changes_after(reader: Reader, number: int) -> Changes:
    entries = schema.entries
    query = (
        select(
            *entries.c["experiment", "kind"],
            *runs.c["test_set", "validation_set"],
            runs.c.submission.is_not(None),
        )
        .outerjoin_from(entries, runs, runs.c.entry == entries.c.number)
        .where(entries.c.number > number)
    )
    rows = set(map(tuple, reader.connection.execute(query)))
    return Changes(
        {experiment for experiment, *_ in rows},
        {test or validation for _, _, test, validation, _ in rows if test or validation},
        any(kind in ("submission", "prune") or revealed for _, kind, _, _, revealed in rows),
    )
