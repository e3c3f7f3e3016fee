"""Finds an experiment's current set: the test set that came on record last.

A set comes on record with its first run or submission. A later run on an older set, or on a part
of a set, does not change which set is current.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from evallog.datasets.policies import is_part
from evallog.datasets.relation import KnownSet, LoadRows, relate
from evallog.entries.events import DataSet, RunRecord, Submission

if TYPE_CHECKING:
    from evallog.datasets.predictions import Rows
    from evallog.store.experiment import Experiment


class CurrentSet(NamedTuple):
    """An experiment's newest test set, with the latest run whose results are used to rank
    candidates.
    """

    # The latest run on the newest set that has results. Its set and terms give the ranking from
    # which the leader comes. It is a validation run while there is no test run.
    anchor: RunRecord | None
    # The submissions that wait for labels, on any set, oldest first.
    open_submissions: list[Submission]
    # The latest open submission on the current set, if that set has no results yet.
    awaited: Submission | None
    # The name, or else the fingerprint, of the newest test set that has results.
    results_title: str | None

    @property
    def event(self) -> RunRecord | Submission | None:
        """Return the latest run or submission on the newest test set, or None if there is no test
        set.
        """
        if self.awaited:
            return self.awaited
        return self.anchor if self.anchor and self.anchor.tested else None

    @property
    def title(self) -> str | None:
        """Return the current set's name, or its fingerprint if it has no name."""
        return self.awaited.test.name if self.awaited else self.results_title


class _Arrival(NamedTuple):
    """The time and the entry at which a run's or a submission's set was put on record."""

    at: str
    entry: int


class SetOnRecord(NamedTuple):
    """A test set that has results, with the time at which it first came on record."""

    arrival: _Arrival
    latest_run: RunRecord
    known: KnownSet
    # The latest name that a run gave the set, or else its fingerprint.
    title: str


def recency(run: RunRecord) -> tuple[bool, bool, str, int]:
    """Return a sort key that puts the latest run last, and test runs after validation runs."""
    return run.split == "test", run.cross_validated, run.made_at, run.first_entry


def usual_reading(
    experiment: "Experiment", latest: RunRecord, runs: Sequence[RunRecord]
) -> RunRecord:
    """Return the run on which to base a ranking, given the latest run on the ranking's set.

    That is the latest run itself, unless runs that were revealed with it give the same rows other
    amounts or incidents. The largest group of agreeing runs is then ranked, or of equal groups the
    first submitted, so that one odd submission cannot take the lead by coming last.
    """
    if not latest.submitted or not (latest.data.amounts or latest.measurement.by_incident):
        return latest
    rows, terms = experiment.sets.of(latest), experiment.terms_of(latest)
    agreeing = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.decided):
        if run.submitted and experiment.sets.of(run) == rows and experiment.terms_of(run) == terms:
            agreeing[experiment.ranking_key(run)].append(run)
    largest = max(agreeing.values(), key=len, default=[latest])
    return max(largest, key=recency)


def find_current_set(experiment: "Experiment") -> CurrentSet:
    """Work out which test set of an experiment is the current set."""
    revealed = {run.submitted.id for run in experiment.runs if run.submitted}
    waiting = [event for event in experiment.events(Submission) if event.id not in revealed]
    newest = newest_set(experiment, experiment.standing)
    anchor = newest.latest_run if newest else max(experiment.standing, key=recency, default=None)
    if anchor:
        anchor = usual_reading(experiment, anchor, experiment.standing)
    awaited, first_by_name = None, dict[str | None, _Arrival]()
    for submission in experiment.events(Submission):
        first_by_name.setdefault(submission.test.name, _Arrival(submission.at, submission.entry))
    if waiting:
        last = max(reversed(waiting), key=lambda event: first_by_name[event.test.name])
        if newest is None or first_by_name[last.test.name] > newest.arrival:
            awaited = last
    return CurrentSet(anchor, waiting, awaited, newest.title if newest else None)


def newest_set(experiment: "Experiment", runs: Sequence[RunRecord]) -> SetOnRecord | None:
    """Return the newest test set that these runs were measured on, skipping subsets of earlier
    sets.

    The result is None if none of the runs is a test run.
    """
    sets = _sets_on_record(experiment, runs)
    if not sets:
        return None
    load = lazy_loader(experiment)

    def adds_no_rows(later: SetOnRecord, earlier: SetOnRecord) -> bool:
        if later.known.rows > earlier.known.rows:
            return False
        return is_part(relate(later.known, earlier.known, load))

    place = len(sets) - 1
    while any(adds_no_rows(sets[place], earlier) for earlier in sets[:place]):
        place -= 1
    # The whole of the newest set in another form, as with corrected labels, takes its place.
    newest = sets[place]
    for later in reversed(sets[place + 1 :]):
        if later.known.rows == newest.known.rows and adds_no_rows(later, newest):
            return later
    return newest


def _sets_on_record(experiment: "Experiment", runs: Sequence[RunRecord]) -> list[SetOnRecord]:
    """Return the test sets of some runs, in the order in which the sets came on record."""
    # Cross-validated runs that stand for a test count only while there is no real test run.
    tested = [run for run in runs if run.test] or [run for run in runs if run.tested]
    # Runs that missed a correction of their labels must not make the old labels current again.
    tested = [run for run in tested if not experiment.correction_missed_by(run)] or tested
    by_set = defaultdict(list)
    for run in tested:
        fingerprint, _ = experiment.sets.of(run)
        by_set[fingerprint].append(run)
    arrivals: dict[str, _Arrival] = {}
    corrected_to = _corrected_sets(experiment)
    # A retracted run has put its set on record too, and so has a run on labels since corrected.
    for run in experiment.runs:
        fingerprint, _ = experiment.sets.of(run)
        if fingerprint not in by_set:
            fingerprint = corrected_to.get(fingerprint, fingerprint)
        if run.tested and fingerprint in by_set:
            arrival = _Arrival(run.submitted.at if run.submitted else run.made_at, run.decided)
            arrivals[fingerprint] = min(arrival, arrivals.get(fingerprint, arrival))
    sets = []
    for fingerprint, on_set in by_set.items():
        # A run with predictions says more about the set's rows than a run from counts does.
        best_known = max(on_set, key=lambda run: len(run.data.sketches))
        latest = max(on_set, key=recency)
        title = next((run.data.name for run in reversed(on_set) if run.data.name), fingerprint)
        sets.append(SetOnRecord(arrivals[fingerprint], latest, KnownSet.of(best_known), title))
    return sorted(sets, key=lambda on_record: on_record.arrival)


def _corrected_sets(experiment: "Experiment") -> dict[str, str]:
    """Map the fingerprint of each set whose labels were corrected to that of its latest labels."""
    corrected_to = {}
    for run in experiment.runs:
        latest = experiment.latest_version(run)
        if latest.id != run.id:
            old_labels, _ = experiment.sets.of(run)
            corrected_to[old_labels], _ = experiment.sets.of(latest)
    return corrected_to


def lazy_loader(experiment: "Experiment") -> LoadRows:
    """Return a function that reads a set's kept rows, and imports Arrow only when it is called."""

    def load(data: DataSet) -> "Rows | None":
        from evallog.store.prediction_files import Loader

        return Loader(experiment.reader).rows(data)

    return load
