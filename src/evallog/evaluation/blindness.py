"""Says whether a labelled set in the log has labels for a submission's rows.

See docs/reference/blind.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

from evallog.basics.wording import listed
from evallog.datasets.policies import holds_labels
from evallog.datasets.predictions import Rows
from evallog.datasets.relation import KnownSet, LoadRows, relate
from evallog.entries.events import DataSet


class LabelledSet(NamedTuple):
    """A set whose labels came into the log at one entry."""

    entry: int
    # As a message names it: "the test set 'march' of run 3f9a1c07d2e4".
    where: str
    data: DataSet
    # Set where it served as a test set, which can also be known by its name and size.
    tested: KnownSet | None = None
    # Whether the set's ids have no sketch, which is so for row numbers before schema 0003.
    has_unsampled_ids: bool = False


class Submitting(NamedTuple):
    """A submission's rows: without labels when it is made, and with them when it is revealed."""

    rows: Rows
    known: KnownSet
    # Digests of the labels' order in each file that had these rows.
    orders: frozenset[str] = frozenset()


def labels_held(submitting: Submitting, labelled: LabelledSet, kept: Rows | None) -> str | None:
    """Return a phrase for which submitted rows an earlier labelled set has labels for, or None.

    An example is "120 of these rows". `kept` holds the earlier set's stored ids and labels, or None
    if they were pruned.
    """
    submitted = submitting.known._replace(kept=submitting.rows, other_orders=submitting.orders)
    on_record = labelled.tested or KnownSet(labelled.data, None, rows=0, support=0)
    relation = relate(submitted, on_record._replace(kept=kept))
    if not holds_labels(relation):
        return None
    if relation.clue == "name":
        rows = "a set of this name and size"
    elif relation.clue == "size":
        rows = "a set of this size"
    elif relation.shared_rows is not None and relation.shared_rows < len(submitting.rows):
        rows = f"{relation.shared_rows:,} of these rows"
    elif relation.shared_rows is None and relation.clue in ("ids", "row numbers"):
        rows = "some or all of these rows"
    else:
        rows = "these rows"
    return f"{rows}, in {labelled.where}"


def unsearchable_notes(experiment: str, sets: Sequence[LabelledSet], load: LoadRows) -> list[str]:
    """Return notes on earlier labelled sets that could not be searched for a blind run's rows.

    A run is blind if its scores were submitted before the log held their labels. The search cannot
    cover the experiment's test sets that are known only as counts, or any set that was pruned
    without leaving a sample of its ids.
    """
    counted = [
        labelled.where
        for labelled in sets
        if labelled.tested and labelled.tested.experiment == experiment and labelled.data.summary
    ]
    unsampled = [
        labelled.where
        for labelled in sets
        if labelled.has_unsampled_ids and load(labelled.data) is None
    ]
    notes = []
    if counted:
        notes.append(
            f"The log has only counts of {listed(counted, 2)}. Counts can be matched by name and "
            "size alone, so evallog cannot tell whether they included these rows and their labels."
        )
    if unsampled:
        notes.append(
            f"The rows of {listed(unsampled, 2)} were pruned, and no sample of their row numbers "
            "was kept. So evallog cannot tell whether they included some of these rows and their "
            "labels."
        )
    return notes
