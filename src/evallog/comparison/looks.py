"""How often a test set was looked at, in any experiment and under any name."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from functools import cached_property

from evallog.basics.values import one_spelling
from evallog.datasets.identity import SizedSet, one_test_set
from evallog.entries.events import DataSet, RunRecord, Submission
from evallog.results.shapes import Look
from evallog.store import registry
from evallog.store.reader import Reader
from evallog.store.registry import Trial


class Looks:
    """Reads the log's test sets once, for any number of questions."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @cached_property
    def open_submissions(self) -> list[Submission]:
        return registry.open_submissions(self._reader)

    @cached_property
    def _sets(self) -> list[SizedSet]:
        tested = (run.tested for run in registry.first_runs_with_rows(self._reader))
        by_rows = {each.fingerprint: each for each in tested if each}
        return [
            SizedSet(
                by_rows.get(key, DataSet(key, summary=True)), name, round(rows), round(support)
            )
            for key, name, rows, support in registry.tested_sets(self._reader)
        ]

    def trials(self, ours: SizedSet) -> list[Trial]:
        same = {each.data.fingerprint for each in self._sets if one_test_set(ours, each)}
        waiting = [each for each in self.open_submissions if one_test_set(ours, SizedSet.of(each))]
        found = registry.trials_on(self._reader, same) + list(map(trial_of, waiting))
        return sorted(found, key=lambda each: each.entry)

    def grow_with(self, ours: SizedSet, fingerprints: Collection[str]) -> bool:
        """Whether a run on one of these sets counts as a look at ours, under any of its names."""
        alike = [ours, *(e for e in self._sets if e.data.fingerprint == ours.data.fingerprint)]
        theirs = (each for each in self._sets if each.data.fingerprint in fingerprints)
        return any(one_test_set(own, each) for each in theirs for own in alike)

    def at(self, tested: RunRecord | Submission) -> list[Look]:
        return count_looks(self.trials(SizedSet.of(tested)))


def looks_at(reader: Reader, data: DataSet) -> list[Look]:
    """At a set that is on record."""
    looks = Looks(reader)
    on_record = (each for each in looks._sets if each.data.fingerprint == data.fingerprint)
    return (
        count_looks(looks.trials(ours._replace(data=data)))
        if (ours := next(on_record, None))
        else []
    )


def trial_of(event: RunRecord | Submission) -> Trial:
    if isinstance(event, Submission):
        outputs: object = [event.test.scores or event.test.outputs]
    else:
        outputs = event.data.scores or (event.metrics["recall"], event.metrics["precision"])
    who = event.seed, event.by, event.at
    return Trial._make((event.entry, event.experiment, *event.candidate, *who, outputs))


def count_looks(trials: Iterable[Trial]) -> list[Look]:
    """A candidate is one look, and each other model under its name and seed one more.

    A holder's first rescoring is none.
    """
    outputs: dict[Hashable, set[str]] = defaultdict(set)
    taken: dict[Hashable, int] = defaultdict(int)
    looks = []
    for each in trials:
        candidate = each.model, one_spelling(each.params), each.version
        candidate = (each.model, "", each.rescores) if each.rescores else candidate
        # A submission's digest lacks the labels, so it cannot be compared with a run's.
        seen = outputs[candidate, each.seed, type(each.outputs) is list]
        seen.add(str(each.outputs))
        if len(seen) - bool(each.rescores) > taken[candidate]:
            taken[candidate] += 1
            looks.append(Look(experiment=each.experiment, model=each.model, by=each.by, at=each.at))
    return looks
