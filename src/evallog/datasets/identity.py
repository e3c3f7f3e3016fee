"""Groups an experiment's runs by dataset, so that only runs on the same rows rank together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from enum import IntEnum

from evallog.basics.wording import listed, quoted
from evallog.datasets.policies import ranks_together
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import DataSet, RunRecord

# A set's fingerprint, and what tells its weights from others.
SetKey = tuple[str, str | None]

_SETS_NAMED = 4


class _Detail(IntEnum):
    """How well a run identifies the rows of its dataset: not at all, by row numbers, or by ids.

    A run that identifies its rows less well may be ranked with runs that identify the same rows
    better.
    """

    NO_IDS = 0
    ROW_NUMBERS = 1
    IDS = 2


class RankedSets:
    """Decides which of an experiment's runs are on the same rows with the same weights.

    Runs whose datasets have the same hash are on one set. A run without ids is matched to the same
    rows with ids, and a run with only totals to the set with its name or size, but only if just one
    set fits. Give the retracted runs too, or a retraction could change which set fits.
    """

    def __init__(self, runs: Iterable[RunRecord]) -> None:
        with_rows = [run for run in runs if not run.data.summary]
        self._joined = _join_forms(with_rows)
        self._by_run_id: dict[str, SetKey] = {}
        # By name and by size, each set that is known row by row, and whether it is weighted.
        self._known: dict[Hashable, dict[SetKey, bool]] = defaultdict(dict)
        for run in with_rows:
            for key in (_name_or_size(run), _size(run)):
                self._known[key][self.of(run)] = run.weighted

    def of(self, run: RunRecord) -> SetKey:
        """Return a key that is equal for runs on the same rows with the same weights."""
        if run.id not in self._by_run_id:
            self._by_run_id[run.id] = self._find(run)
        return self._by_run_id[run.id]

    def _find(self, run: RunRecord) -> SetKey:
        fitting = self._fitting_totals(run)
        if len(fitting) == 1:
            return fitting[0]
        key = _key_as_recorded(run)
        return self._joined.get((run.split, key), key)

    def ambiguity(self, run: RunRecord) -> str | None:
        """Return a message if a run that reports only totals fits several datasets, or else None.

        Such a run cannot be ranked with the runs on any of those datasets.
        """
        fitting = self._fitting_totals(run)
        if len(fitting) < 2:
            return None
        name = run.data.name
        shared = f"the name {quoted(name)}" if name else "the same rows and support"
        names = listed(dict.fromkeys(fingerprint for fingerprint, _ in fitting), _SETS_NAMED)
        return (
            f"ambiguous between {len(fitting)} {run.split} sets with {shared} ({names}); totals "
            "join a set by a --test-set name that only it has"
        )

    def _fitting_totals(self, run: RunRecord) -> list[SetKey]:
        """Return the sets of rows that a run with only totals could have been measured on."""
        if not run.data.summary or not self._known:
            return []
        known = self._known.get(_name_or_size(run), {})
        # Counts do not say whether they are sums of weights, so their name alone must do.
        any_weights = run.basis in ("counts", "rates")
        return [key for key, weighted in known.items() if any_weights or weighted == run.weighted]


def _join_forms(runs: list[RunRecord]) -> dict[Hashable, SetKey]:
    """Map each dataset that was recorded without real ids to the same rows, better identified.

    Ids are preferred to row numbers. A dataset is left out unless exactly one best match exists.
    """
    forms: dict[Hashable, _Detail] = {}
    for run in runs:
        recorded = run.split, _key_as_recorded(run)
        forms[recorded] = max(_form(run), forms.get(recorded, _Detail.NO_IDS))
    if len(set(forms.values())) < 2:
        return {}
    # Only sets that have a trait in common are compared, each through one run.
    by_trait: dict[Hashable, dict[Hashable, RunRecord]] = defaultdict(dict)
    for run in runs:
        for trait in (run.data.sketches.get("order"), run.data.name, run.data.scores):
            if trait is not None:
                by_trait[_size(run), trait].setdefault((run.split, _key_as_recorded(run)), run)
    fitting: dict[Hashable, dict[SetKey, _Detail]] = defaultdict(dict)
    for alike in by_trait.values():
        for key, run in alike.items():
            for other_key, other in alike.items():
                closer = forms[other_key] > forms[key]
                if closer and ranks_together(relate(KnownSet.of(run), KnownSet.of(other))):
                    fitting[key][_key_as_recorded(other)] = forms[other_key]
    joined = {}
    for key, fits in fitting.items():
        closest = [fit for fit, form in fits.items() if form == max(fits.values())]
        if len(closest) == 1:
            joined[key] = closest[0]
    return joined


def _form(run: RunRecord) -> _Detail:
    if "ids" in run.data.sketches:
        return _Detail.IDS
    # Row numbers were not always sketched.
    numbered = "numbers" in run.data.sketches or "id" in (run.columns or {})
    return _Detail.ROW_NUMBERS if numbered else _Detail.NO_IDS


def _key_as_recorded(run: RunRecord) -> SetKey:
    return run.data.fingerprint, (run.data.weights or _total_weight(run)) if run.weighted else None


def _total_weight(run: RunRecord) -> str | None:
    """Return a run's total row weight as text, or None if the run has no weights.

    The total tells two weightings apart where no hash of the weights was stored.
    """
    return f"{run.measurement.total_weight:.9g}" if run.weighted else None


def _size(run: RunRecord) -> Hashable:
    return run.split, round(run.measurement.rows), round(run.totals.support), _total_weight(run)


def _name_or_size(run: RunRecord) -> Hashable:
    return (run.split, run.data.name) if run.data.name else _size(run)


def same_submitted_scores(first: DataSet, second: DataSet) -> bool:
    """Return whether two sets have the very same scores, where at least one set has no labels."""
    sketch = first.sketches.get("scores")
    return first.scores is not None and (
        (first.outputs, first.label) == (second.outputs, second.label)
        or (first.scores, first.fingerprint) == (second.scores, second.fingerprint)
        or (sketch is not None and sketch == second.sketches.get("scores"))
    )
