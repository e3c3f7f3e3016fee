"""Whether labels that the log holds are those of a submission's rows. docs/blind.md says why."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.identity import SizedSet, one_test_set, sketch_items
from evallog.datasets.predictions import Codes, Rows
from evallog.entries.events import DataSet

# Correlations of two sets' labels over the ids that they share.
_RELATED, _ALL_BUT_EQUAL = 0.5, 0.9
# Fewer labels than this may differ because they were corrected.
_DISAGREEMENTS = 3


class LabelledSet(NamedTuple):
    """Labels that came into the log at one entry."""

    entry: int
    # As a message names it: "the test set of run 3f9a1c07d2e4".
    where: str
    data: DataSet
    # Set where it served as a test set.
    tested: SizedSet | None = None


class Submitting(NamedTuple):
    """A submission's rows: without labels when it is made, and with them when it is revealed."""

    rows: Rows
    sized: SizedSet
    # Digests of the labels' order in each file that had these rows.
    orders: frozenset[str] = frozenset()


def labels_held(ours: Submitting, known: LabelledSet, theirs: Rows | None) -> str | None:
    """Which of our rows it has labels for, as a phrase. `theirs` are its rows, unless pruned."""
    data = known.data
    if data.sketches.get("order") in ours.orders:
        return f"these rows, in {known.where}"
    if theirs is not None and theirs.ids is not None:
        shared = _shared_with(ours.rows, theirs, bool(known.tested))
        whole = shared == len(ours.rows)
        some = "" if whole else f"{shared:,} of "
        return f"{some}these rows, in {known.where}" if shared else None
    if "ids" in data.sketches and not ours.rows.positional:
        found = _sampled_in(ours.rows, data)
    else:
        same = data.fingerprint == ours.sized.data.fingerprint
        found = same or bool(known.tested and one_test_set(ours.sized, known.tested))
        if found and not same and data.name and data.name == ours.sized.name:
            return f"a set of this name and size, in {known.where}"
    return f"some or all of these rows, in {known.where}" if found else None


def shared_places(
    ours: NDArray[np.uint64], theirs: NDArray[np.uint64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Of the ids that two sorted sets have in common, in each."""
    places = np.minimum(np.searchsorted(theirs, ours), len(theirs) - 1)
    here = np.flatnonzero(theirs[places] == ours)
    return here, places[here]


def _shared_with(ours: Rows, theirs: Rows, tested: bool) -> int:
    assert ours.ids is not None and theirs.ids is not None
    here, there = shared_places(ours.ids, theirs.ids)
    if not len(here):
        return 0
    numbered = ours.positional or theirs.positional
    if not ours.labelled:
        # Row numbers meet by accident, so they count only if they are just those of a test set.
        return (
            len(here) if not numbered or (tested and len(here) == len(ours) == len(theirs)) else 0
        )
    related, differing = _agreement(ours.labels[here], theirs.labels[there])
    if numbered:
        return len(here) if related >= _ALL_BUT_EQUAL else 0
    return len(here) if related >= _RELATED or differing < _DISAGREEMENTS else 0


def _agreement(ours: Codes, theirs: Codes) -> tuple[float, int]:
    """The labels' correlation, however each set codes its classes, and how many differ."""
    usual = ours == np.bincount(ours).argmax()
    alike = theirs == np.bincount(theirs[usual]).argmax()
    differing = int(np.count_nonzero(usual != alike))
    if usual.all() or alike.all():
        return 0.0, differing
    return float(np.corrcoef(usual, alike)[0, 1]), differing


def _sampled_in(ours: Rows, theirs: DataSet) -> bool:
    """By the samples of ids that outlast `prune`."""
    assert ours.ids is not None
    starts = ours.ids >> np.uint64(16)

    def places(kind: str) -> NDArray[np.intp]:
        sample = [int.from_bytes(each) for each in sketch_items(theirs.sketches.get(kind, ""))]
        return shared_places(np.array(sample, np.uint64), starts)[1]

    rare = places("rare_ids")
    if ours.labelled and len(rare) >= _DISAGREEMENTS:
        ours_too = ours.labels[rare] != np.bincount(ours.labels).argmax()
        return bool(ours_too.mean() >= _RELATED)
    return bool(len(rare) or len(places("ids")))
