"""Answers questions about artifacts, submissions and observations from the typed tables."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Select, exists, func, select

from evallog.entries.codec import Entry
from evallog.entries.events import Inspection, ObservedCounts, RunRecord, Sample, Submission
from evallog.results.shapes import Artifact
from evallog.store import schema
from evallog.store.reader import E, Reader, _decoded
from evallog.store.schema import runs, submissions

_OPEN = ~exists().where(runs.c.submission == submissions.c.id)


def events_at(reader: Reader, numbers: Select[Any] | Collection[int], kind: type[E]) -> list[E]:
    """Return the events that the entries with these numbers hold, oldest first."""
    table = schema.entries
    query = select(*table.c["number", "body", "digest", "login"]).where(table.c.number.in_(numbers))
    found = reader.connection.execute(query.order_by(table.c.number))
    return [_decoded(Entry(*row), kind) for row in found]


def runs_by_id(reader: Reader, ids: Collection[str]) -> dict[str, RunRecord]:
    if not ids:
        return {}
    found = events_at(reader, select(runs.c.entry).where(runs.c.id.in_(ids)), RunRecord)
    return {run.id: run for run in found}


def artifacts(
    reader: Reader, run_ids: Collection[str], until: int | None = None
) -> dict[str, Artifact]:
    """Return the artifacts of these runs by run id, except any attached after the entry `until`."""
    table = schema.artifacts
    query = select(*table.c["run_id", "uri", "sha256"]).where(table.c.run_id.in_(run_ids))
    if until is not None:
        query = query.where(table.c.entry <= until)
    found = reader.connection.execute(query)
    return {run_id: Artifact(uri=uri, sha256=sha256) for run_id, uri, sha256 in found}


def open_submissions(reader: Reader, experiment: str | None = None) -> list[Submission]:
    """Return the submissions that still wait for their labels, oldest first."""
    query = select(submissions.c.entry).where(_OPEN)
    if experiment is not None:
        query = query.where(submissions.c.experiment == experiment)
    return events_at(reader, query, Submission)


def all_submissions(reader: Reader) -> list[Submission]:
    """Return every submission in the log, whether it is open or revealed."""
    return events_at(reader, select(submissions.c.entry), Submission)


def submitted_files(reader: Reader) -> list[tuple[str | None, str]]:
    """Return (run id, digest) for every submitted file. An open submission's run id is None."""
    uses = schema.prediction_uses
    query = (
        select(runs.c.id, uses.c.digest)
        .join_from(submissions, uses, uses.c.entry == submissions.c.entry)
        .outerjoin(runs, runs.c.submission == submissions.c.id)
    )
    return [(run_id, digest) for run_id, digest in reader.connection.execute(query)]


def observations(reader: Reader) -> list[ObservedCounts]:
    return events_at(reader, select(schema.observations.c.entry), ObservedCounts)


def inspections(reader: Reader) -> list[Inspection]:
    """Return each record that a user viewed a test set's rows, in any experiment, oldest first."""
    table = schema.entries
    # Naming the experiments lets the database use its index, which begins with the experiment.
    in_any = table.c.experiment.in_(select(schema.plans.c.experiment))
    numbers = select(table.c.number).where(in_any, table.c.kind == "inspection")
    return events_at(reader, numbers, Inspection)


def observations_starting(reader: Reader, prefix: str) -> list[ObservedCounts]:
    """Return the records of models in service whose ids begin with the given hex digits."""
    table = schema.observations
    return events_at(
        reader, select(table.c.entry).where(table.c.id.startswith(prefix)), ObservedCounts
    )


def run_ids_starting(reader: Reader, prefix: str) -> list[str]:
    """Return the ids of the runs that begin with some hex digits."""
    return list(
        reader.connection.execute(select(runs.c.id).where(runs.c.id.startswith(prefix))).scalars()
    )


def samples(
    reader: Reader, experiment: str | None = None, test_set: str | None = None
) -> list[Sample]:
    """Return the samples of rows that were chosen for labelling, oldest first.

    They can be limited to one experiment or one test set.
    """
    table = schema.entries
    experiments = select(schema.plans.c.experiment) if experiment is None else [experiment]
    wanted = table.c.experiment.in_(experiments), table.c.kind == "sample"
    found = events_at(reader, select(table.c.number).where(*wanted), Sample)
    return [sample for sample in found if test_set in (None, sample.test_set)]


def revealed_runs(reader: Reader, experiment: str, test_set: str | None = None) -> list[RunRecord]:
    submission_ids = select(submissions.c.id).where(submissions.c.experiment == experiment)
    if test_set is not None:
        submission_ids = submission_ids.where(submissions.c.test_set_name == test_set)
    return events_at(
        reader, select(runs.c.entry).where(runs.c.submission.in_(submission_ids)), RunRecord
    )


def first_runs_on_sets(reader: Reader) -> list[RunRecord]:
    """Return the first run on each pair of a test set and a validation set, in any experiment."""
    firsts = select(func.min(runs.c.entry)).group_by(
        runs.c.test_set, runs.c.validation_set, runs.c.scores_digest.is_(None)
    )
    return events_at(reader, firsts, RunRecord)
