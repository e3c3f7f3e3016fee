"""Finds the runs that have some test scores, where a label of a multi-label run counts as a run."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sqlalchemy import select, union

from evallog.entries.events import RunRecord
from evallog.store.reader import Reader, in_pages
from evallog.store.registry import events_at
from evallog.store.schema import run_labels, runs


def two_class_runs(found: Iterable[RunRecord]) -> list[RunRecord]:
    """Return some runs, with each multi-label run replaced by the parts of its labels."""
    return [part for run in found for part in run.parts.values() or [run]]


def with_scores_in(reader: Reader, experiment: str, digests: Collection[str]) -> list[RunRecord]:
    """Return the experiment's runs and labels whose test scores have one of these digests."""
    numbers: set[int] = set()
    for page in in_pages(sorted(digests)):
        of_runs = select(runs.c.entry).where(runs.c.experiment == experiment)
        of_labels = select(run_labels.c.entry).where(run_labels.c.scores_digest.in_(page))
        query = of_runs.where(runs.c.entry.in_(of_labels))
        numbers.update(reader.connection.execute(query).scalars())
        query = of_runs.where(runs.c.scores_digest.in_(page))
        numbers.update(reader.connection.execute(query).scalars())
    found = [
        run for page in in_pages(sorted(numbers)) for run in events_at(reader, page, RunRecord)
    ]
    return [run for run in two_class_runs(found) if run.tested and run.tested.scores in digests]


def shared_with_labels(reader: Reader, experiment: str) -> dict[str | None, list[RunRecord]]:
    """Return, by digest, the labels of any run that have the test scores of an experiment's runs.

    The experiment's own labels count among its runs.
    """
    if not reader.connection.execute(select(run_labels.c.entry).limit(1)).first():
        return {}
    own_runs, own_labels = runs.alias(), run_labels.alias()
    in_experiment = own_runs.c.experiment == experiment
    digests = union(
        select(own_runs.c.scores_digest).where(in_experiment),
        select(own_labels.c.scores_digest)
        .join(own_runs, own_runs.c.entry == own_labels.c.entry)
        .where(in_experiment),
    )
    sharing = select(run_labels.c.entry).where(run_labels.c.scores_digest.in_(digests))
    by_digest = defaultdict(list)
    for part in two_class_runs(events_at(reader, sharing, RunRecord)):
        by_digest[part.data.scores].append(part)
    return by_digest


def runs_with_scores_of_labels(
    reader: Reader, experiment: str
) -> dict[str | None, list[RunRecord]]:
    """Return, by digest, the two-class runs anywhere with the scores of an experiment's labels."""
    own_runs = runs.alias()
    digests = (
        select(run_labels.c.scores_digest)
        .join(own_runs, own_runs.c.entry == run_labels.c.entry)
        .where(own_runs.c.experiment == experiment)
    )
    sharing = select(runs.c.entry).where(runs.c.scores_digest.in_(digests))
    by_digest = defaultdict(list)
    for run in events_at(reader, sharing, RunRecord):
        by_digest[run.data.scores].append(run)
    return by_digest
