"""Says whether two runs' sets share rows, in which case `compare --across` must not pool them."""

from evallog.datasets.label_sets import any_label
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet, relate
from evallog.datasets.sketches import sketches_meet
from evallog.entries.events import RunRecord
from evallog.evaluation.overlap import REFUSED_SHARE, OverlapCheck
from evallog.store.prediction_files import Loader


def share_rows(load: Loader, first: RunRecord, second: RunRecord) -> tuple[bool, str | None]:
    """Return whether two runs' sets share too many rows to be pooled, and a note on that if any."""
    relation = relate(KnownSet.of(first), KnownSet.of(second))
    if first.data.fingerprint == second.data.fingerprint:
        return True, None
    if relation.match != "same" and not sketches_meet(first.data, second.data):
        return False, None
    first_rows, second_rows = _rows_of(load, first), _rows_of(load, second)
    if not first_rows or not second_rows:
        # Without the rows, a small overlap cannot be ruled out, so what looks shared counts.
        return True, "pruned predictions cannot show whether only their ids recur"
    overlap = OverlapCheck(first_rows, second_rows).run()
    if overlap and overlap.evidence == "recurring":
        return False, "The same ids recur in several sets, so the intervals say nothing of others."
    if overlap and overlap.share < REFUSED_SHARE:
        return False, "Some sets share a few rows, under 5%."
    return overlap is not None or relation.match == "same", None


def _rows_of(load: Loader, run: RunRecord) -> Predictions | None:
    if not run.multi_label:
        return load(run.data)
    rows = load.labels(run.data)
    return any_label(rows) if rows else None
