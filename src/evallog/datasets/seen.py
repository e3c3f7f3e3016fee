"""Finds the earlier runs that have seen a test set, without comparing every pair of runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from evallog.datasets.policies import was_seen
from evallog.datasets.relation import KnownSet, LoadRows, could_hide_a_part, relate
from evallog.datasets.sketch_index import SketchIndex
from evallog.datasets.sketches import PROFILE_KEY, mostly_within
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

    A run without scores, or with nearly perfect scores, gets a unique key that matches no other
    run.
    """
    area, precision = run.measurement.roc_auc, run.measurement.average_precision
    pairs = run.measurement.rows**2 * run.totals.prevalence * (1 - run.totals.prevalence)
    if area is None or precision is None or (1 - area) * pairs < _LEAST_MISORDERED_PAIRS:
        return run.id
    return _size(run), round(area, _AREA_DECIMALS), round(precision, _AREA_DECIMALS)


def _size(run: RunRecord) -> tuple[int, int]:
    return round(run.measurement.rows), round(run.totals.support)


class _RunsBySketch:
    """An index that finds runs by the stored samples of their hashed ids or hashed scores."""

    def __init__(self) -> None:
        # Made at the first search, when all the runs have been added.
        self._index: SketchIndex | None = None
        self._runs: dict[str, list[RunRecord]] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, sketch: str | None, run: RunRecord) -> None:
        if sketch:
            self._runs.setdefault(sketch, []).append(run)
            self._index = None

    def near(self, sketch: str | None) -> dict[str, list[RunRecord]]:
        """Return the runs whose sets may contain most of a given set, going by samples of hashes.

        The runs are grouped by their stored sample.
        """
        if not sketch or not self._runs:
            return {}
        self._index = self._index or SketchIndex(self._runs)
        return {found: self._runs[found] for found in self._index.near(sketch)}


class SeenSets:
    """An index that finds the earlier runs which used the same test rows or scores as a given run.

    Give the runs oldest first. The index narrows the search to sets that may match, which are then
    compared one by one.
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
        """Return the runs whose scores include most of the given set's scores, oldest first.

        Of several runs with the same scores, only the earliest is returned.
        """
        sketch = data.sketches.get("scores")
        near = self._by_scores.near(sketch)
        found = [runs[0] for whole, runs in near.items() if mostly_within(sketch, whole)]
        return sorted(found, key=_entry)

    def ranking_alike(self, run: RunRecord) -> list[RunRecord]:
        """Return the runs whose scores put the given run's test set in the same order."""
        return self._by_ranking.get(ranking_of(run), [])

    def with_profiles(self, run: RunRecord) -> list[RunRecord]:
        """Return the runs whose stored samples of test scores can be compared with this run's.

        Those are the runs with a verified threshold whose test set has as many rows and positives.
        """
        return self._with_profile.get(_size(run), [])

    def first(self, run: RunRecord) -> RunRecord | None:
        """Return the earliest run that saw this run's test set, under any name or in any form."""
        if not self._first_runs and not self._by_scores:
            return None
        if _set_key(run) not in self._first_by_set:
            self._first_by_set[_set_key(run)] = _first_to_see(run, self._proposed_for(run))
        found = [self._first_by_set[_set_key(run)], *self.with_most_scores_of(run.data)]
        if run.data.scores and (same_digest := self._by_digest.get(run.data.scores)):
            found.append(_first_to_see(run, [same_digest]))
        return min(filter(None, found), key=_entry, default=None)

    def first_whole(self, run: RunRecord, load: LoadRows) -> RunRecord | None:
        """Return the earliest run on a much larger test set that contains this run's test set, or
        None.

        This reads the stored rows, because the samples of ids that `first` uses miss so small a
        part.
        """
        return _first_to_see(run, self._much_larger(run), load)

    def unsearchable_whole(self, run: RunRecord, load: LoadRows) -> RunRecord | None:
        """Return a run whose much larger test set may contain this run's test set, or None.

        Only cases that cannot be checked, because stored rows were deleted, are returned.
        """
        tested = KnownSet.of(run)
        for larger in self._much_larger(run):
            if could_hide_a_part(tested, KnownSet.of(larger), load):
                return larger
        return None

    def _much_larger(self, run: RunRecord) -> list[RunRecord]:
        """Return the first run on each test set that is many times larger than the given
        run's set.
        """
        least = _MUCH_LARGER * run.measurement.rows
        return [other for other in self._first_runs if other.measurement.rows >= least]

    def _proposed_for(self, run: RunRecord) -> Iterator[RunRecord]:
        """Yield the first run on each test set that may be the same rows as the given run's set.

        The sets are found by their hashes, names, sizes, ids and order of labels, but not by
        scores.
        """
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
    """Return the earliest of the proposed runs that was tested on most of this run's test rows."""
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
    found: list[Hashable] = [(kind, value) for kind, value in keys.items() if value is not None]
    for own in (data.by_label or {}).values():
        # A label's set may have been seen in a two-class run, or beside other labels.
        found += [("fingerprint", own.fingerprint)] if own.prevalence else []
        found += [("order", own.sketches["order"])] if "order" in own.sketches else []
    return found
