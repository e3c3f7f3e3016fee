"""Questions about artifacts, submissions and looks, answered from the typed tables."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Select, exists, func, or_, select

from evallog.entries.codec import Entry
from evallog.entries.events import ObservedCounts, RunRecord, Submission
from evallog.results.shapes import Artifact
from evallog.store import schema
from evallog.store.reader import E, Reader, _decoded
from evallog.store.schema import runs, submissions

# Only runs whose rows count as test have a digest of their scores without being test runs.
_TESTED = or_(runs.c.split == "test", runs.c.scores_digest.is_not(None))
_SET = func.coalesce(runs.c.test_set, runs.c.validation_set)
_HAS_ROWS = exists().where(schema.prediction_uses.c.entry == runs.c.entry)
_OPEN = ~exists().where(runs.c.submission == submissions.c.id)


def events_at(reader: Reader, numbers: Select[Any] | Collection[int], kind: type[E]) -> list[E]:
    """The events of these entries, oldest first."""
    table = schema.entries
    query = select(*table.c["number", "body", "digest"]).where(table.c.number.in_(numbers))
    found = reader.connection.execute(query.order_by(table.c.number))
    return [_decoded(Entry(*row), kind) for row in found]


def runs_by_id(reader: Reader, ids: Collection[str]) -> dict[str, RunRecord]:
    found = events_at(reader, select(runs.c.entry).where(runs.c.id.in_(ids)), RunRecord)
    return {run.id: run for run in found}


def artifacts(reader: Reader, run_ids: Collection[str]) -> dict[str, Artifact]:
    """Given with the run or attached since. Runs without one are left out."""
    table = schema.artifacts
    query = select(*table.c["run_id", "uri", "sha256"]).where(table.c.run_id.in_(run_ids))
    found = reader.connection.execute(query)
    return {run_id: Artifact(uri=uri, sha256=sha256) for run_id, uri, sha256 in found}


def open_submissions(reader: Reader, experiment: str | None = None) -> list[Submission]:
    """Oldest first."""
    query = select(submissions.c.entry).where(_OPEN)
    if experiment is not None:
        query = query.where(submissions.c.experiment == experiment)
    return events_at(reader, query, Submission)


def all_submissions(reader: Reader) -> list[Submission]:
    """In any experiment, open or revealed."""
    return events_at(reader, select(submissions.c.entry), Submission)


def submitted_files(reader: Reader) -> list[tuple[str | None, str]]:
    """The predictions that came with each submission, by its run's id, or None while it is open."""
    uses = schema.prediction_uses
    query = (
        select(runs.c.id, uses.c.digest)
        .join_from(submissions, uses, uses.c.entry == submissions.c.entry)
        .outerjoin(runs, runs.c.submission == submissions.c.id)
    )
    return [(run_id, digest) for run_id, digest in reader.connection.execute(query)]


def observations(reader: Reader) -> list[ObservedCounts]:
    return events_at(reader, select(schema.observations.c.entry), ObservedCounts)


def revealed_runs(reader: Reader, experiment: str, test_set: str | None = None) -> list[RunRecord]:
    ours = select(submissions.c.id).where(submissions.c.experiment == experiment)
    if test_set is not None:
        ours = ours.where(submissions.c.test_set_name == test_set)
    return events_at(reader, select(runs.c.entry).where(runs.c.submission.in_(ours)), RunRecord)


def first_runs_with_rows(reader: Reader, after: int = 0) -> list[RunRecord]:
    """A run for each pair of sets that came with predictions, be they kept or pruned."""
    firsts = select(func.min(runs.c.entry)).where(_HAS_ROWS, runs.c.entry > after)
    return events_at(reader, firsts.group_by(runs.c.test_set, runs.c.validation_set), RunRecord)


def first_runs_on_sets(reader: Reader) -> list[RunRecord]:
    """The same, and those from counts and rates too."""
    firsts = select(func.min(runs.c.entry)).group_by(
        runs.c.test_set, runs.c.validation_set, runs.c.scores_digest.is_(None)
    )
    return events_at(reader, firsts, RunRecord)


class TestedSet(NamedTuple):
    fingerprint: str
    name: str | None
    rows: float
    support: float


def tested_sets(reader: Reader) -> list[TestedSet]:
    query = select(_SET, *runs.c["test_set_name", "rows", "support"]).where(_TESTED).distinct()
    return [TestedSet(*row) for row in reader.connection.execute(query)]


class Trial(NamedTuple):
    """A run on a test set, as far as counting looks needs it."""

    entry: int
    experiment: str
    model: str
    params: str
    version: str | None
    rescores: str | None
    seed: int | None
    by: str
    at: str
    # Equal for runs with the same scores or, without scores, the same counts.
    outputs: object


def trials_on(reader: Reader, fingerprints: Collection[str]) -> list[Trial]:
    """In any experiment, retracted ones included."""
    on_set = runs.c.test_set.in_(fingerprints) | (
        runs.c.test_set.is_(None) & runs.c.validation_set.in_(fingerprints) & _TESTED
    )
    # A revealed run's look was taken by whoever submitted it.
    entry, by, at = (
        func.coalesce(submissions.c[name], runs.c[name])
        for name in ("entry", "recorded_by", "recorded_at")
    )
    query = select(
        entry,
        *runs.c["experiment", "model", "params", "model_version", "rescores", "seed"],
        by,
        at,
        *runs.c["scores_digest", "recall", "precision"],
    ).outerjoin_from(runs, submissions, runs.c.submission == submissions.c.id)
    found = reader.connection.execute(query.where(on_set))
    return [Trial._make((*row[:9], row[9] or row[10:])) for row in found]
