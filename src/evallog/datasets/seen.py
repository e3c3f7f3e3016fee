"""Finds the earlier runs that have seen a test set, without comparing every pair of runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from evallog.datasets.policies import was_seen
from evallog.datasets.relation import KnownSet, LoadRows, could_hide_a_part, relate
from evallog.datasets.sketches import PROFILE_KEY, SketchIndex, mostly_within
from evallog.entries.events import DataSet, RunRecord

# A judgement: models that misorder fewer (positive, negative) pairs may tie in ROC AUC by chance.
_LEAST_MISORDERED_PAIRS = 100
# Sums of the same terms in another order agree to so many decimals.
_AREA_DECIMALS = 12
# The index of sketches can miss a part that is under a tenth of its whole. Half of that ratio of
# sizes leaves room for the chance of the sample.
_MUCH_LARGER = 5


def ranking_of(run: RunRecord) -> Hashable:
    """Return a key that is equal for runs whose scores put one set's rows in the same order.

    A run without scores, or with nearly perfect ones, gets a key of its own.
    """
    area, precision = run.measurement.roc_auc, run.measurement.average_precision
    pairs = run.measurement.rows**2 * run.totals.prevalence * (1 - run.totals.prevalence)
    if area is None or precision is None or (1 - area) * pairs < _LEAST_MISORDERED_PAIRS:
        return run.id
    return _size(run), round(area, _AREA_DECIMALS), round(precision, _AREA_DECIMALS)


def _size(run: RunRecord) -> tuple[int, int]:
    return round(run.measurement.rows), round(run.totals.support)


class _RunsBySketch:
    """An index of runs by one kind of sketch, searched by the hashes in the sketch."""

    def __init__(self) -> None:
        self._index = SketchIndex()
        self._runs: dict[str, list[RunRecord]] = {}

    def add(self, sketch: str | None, run: RunRecord) -> None:
        if not sketch:
            return
        if sketch not in self._runs:
            self._index.add(sketch)
        self._runs.setdefault(sketch, []).append(run)

    def near(self, sketch: str | None) -> dict[str, list[RunRecord]]:
        """Return the sketches that may hold most of the given sketch's set, with their runs."""
        if not sketch or not self._runs:
            return {}
        return {found: self._runs[found] for found in self._index.near(sketch)}


class SeenSets:
    """An index of the test sets and test scores of some runs, which must be given oldest first.

    The index only proposes sets that may match. `relate` and the policy `was_seen` decide.
    """

    def __init__(self, runs: Iterable[RunRecord]) -> None:
        self._sets: set[Hashable] = set()
        self._by_key: dict[Hashable, list[RunRecord]] = defaultdict(list)
        self._by_ids = _RunsBySketch()
        # All numbered sets share their numbers, so only their rare rows can point to a match.
        self._by_rare_ids = _RunsBySketch()
        self._by_scores = _RunsBySketch()
        self._by_digest: dict[str | None, RunRecord] = {}
        self._by_ranking: dict[Hashable, list[RunRecord]] = defaultdict(list)
        self._with_profile: dict[Hashable, list[RunRecord]] = defaultdict(list)
        self._first_runs: list[RunRecord] = []
        self._first_by_set: dict[Hashable, RunRecord | None] = {}
        for run in runs:
            if run.tested:
                self._add_test(run, run.tested)
            # Ids recur between splits and sorted labels coincide; only scores give such rows away.
            if run.validation:
                self._by_scores.add(run.validation.sketches.get("scores"), run)

    def _add_test(self, run: RunRecord, tested: DataSet) -> None:
        self._by_ranking[ranking_of(run)].append(run)
        self._by_scores.add(tested.sketches.get("scores"), run)
        self._by_digest.setdefault(tested.scores, run)
        if run.evidence == "verified" and run.choice and PROFILE_KEY in tested.sketches:
            self._with_profile[_size(run)].append(run)
        if _set_key(run) in self._sets:
            return
        self._sets.add(_set_key(run))
        self._first_runs.append(run)
        for key in (*_shared_keys(run), ("totals" if tested.summary else "rows", _size(run))):
            self._by_key[key].append(run)
        self._by_ids.add(tested.sketches.get("ids"), run)
        self._by_rare_ids.add(_rare_sketch(tested), run)

    def with_most_scores_of(self, data: DataSet) -> list[RunRecord]:
        """Return the first run for each set of scores that includes most of this set's scores."""
        sketch = data.sketches.get("scores")
        near = self._by_scores.near(sketch)
        found = [runs[0] for whole, runs in near.items() if mostly_within(sketch, whole)]
        return sorted(found, key=_entry)

    def ranking_alike(self, run: RunRecord) -> list[RunRecord]:
        """Return the runs whose scores put the given run's test set in the same order."""
        return self._by_ranking.get(ranking_of(run), [])

    def with_profiles(self, run: RunRecord) -> list[RunRecord]:
        """Return the verified runs that have a score profile of a test set of this run's size."""
        return self._with_profile.get(_size(run), [])

    def first(self, run: RunRecord) -> RunRecord | None:
        """Return the earliest run that saw this run's test set, under any name or in any form."""
        if _set_key(run) not in self._first_by_set:
            self._first_by_set[_set_key(run)] = _first_to_see(run, self._proposed_for(run))
        found = [self._first_by_set[_set_key(run)], *self.with_most_scores_of(run.data)]
        if run.data.scores and (same_digest := self._by_digest.get(run.data.scores)):
            found.append(_first_to_see(run, [same_digest]))
        return min(filter(None, found), key=_entry, default=None)

    def first_whole(self, run: RunRecord, load: LoadRows) -> RunRecord | None:
        """Return the earliest run on a much larger set whose kept rows hold this run's test set.

        `first` goes by sketches, which miss so small a part.
        """
        return _first_to_see(run, self._much_larger(run), load)

    def unsearchable_whole(self, run: RunRecord, load: LoadRows) -> RunRecord | None:
        """Return a run on a much larger set that may hold this run's test set, but was pruned."""
        tested = KnownSet.of(run)
        for larger in self._much_larger(run):
            if could_hide_a_part(tested, KnownSet.of(larger), load):
                return larger
        return None

    def _much_larger(self, run: RunRecord) -> list[RunRecord]:
        """Return the first run on each set whose sketch is too sparse to find a run's set."""
        least = _MUCH_LARGER * run.measurement.rows
        return [other for other in self._first_runs if other.measurement.rows >= least]

    def _proposed_for(self, run: RunRecord) -> Iterator[RunRecord]:
        """Yield the first run on each set that could match this run's set, scores aside."""
        keys = [*_shared_keys(run), ("totals", _size(run))]
        if run.data.summary:
            keys.append(("rows", _size(run)))
        for key in keys:
            yield from self._by_key.get(key, ())
        by_ids = self._by_ids.near(run.data.sketches.get("ids"))
        for runs in (by_ids | self._by_rare_ids.near(_rare_sketch(run.data))).values():
            yield from runs


def _first_to_see(
    run: RunRecord, proposed: Iterable[RunRecord], load: LoadRows | None = None
) -> RunRecord | None:
    """Return the earliest of the proposed runs whose test set had shown this run's test set."""
    tested = KnownSet.of(run)
    for earlier in sorted(proposed, key=_entry):
        if was_seen(relate(tested, KnownSet.of(earlier), load)):
            return earlier
    return None


def _rare_sketch(data: DataSet) -> str | None:
    return data.sketches.get("rare_ids") or data.sketches.get("rare_numbers")


def _entry(run: RunRecord) -> int:
    return run.entry


def _set_key(run: RunRecord) -> Hashable:
    """Return a key that is equal for runs whose sets differ in nothing but their scores."""
    data = run.data
    return run.experiment, data.fingerprint, data.name, data.sketches.get("order"), _size(run)


def _shared_keys(run: RunRecord) -> list[Hashable]:
    """Return the fingerprint, name and order of labels of a run's set, where it has them."""
    data = run.data
    keys = {"fingerprint": data.fingerprint, "name": data.name, "order": data.sketches.get("order")}
    return [(kind, value) for kind, value in keys.items() if value is not None]
