"""Says whether a labelled set in the log has labels for a submission's rows. See docs/blind.md."""

from typing import NamedTuple

from evallog.datasets.joins import shared_places as shared_places
from evallog.datasets.policies import holds_labels
from evallog.datasets.predictions import Rows
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import DataSet


class LabelledSet(NamedTuple):
    """A set whose labels came into the log at one entry."""

    entry: int
    # As a message names it: "the test set 'march' of run 3f9a1c07d2e4".
    where: str
    data: DataSet
    # Set where it served as a test set, which can also be known by its name and size.
    tested: KnownSet | None = None


class Submitting(NamedTuple):
    """A submission's rows: without labels when it is made, and with them when it is revealed."""

    rows: Rows
    known: KnownSet
    # Digests of the labels' order in each file that had these rows.
    orders: frozenset[str] = frozenset()


def labels_held(submitting: Submitting, labelled: LabelledSet, kept: Rows | None) -> str | None:
    """Return a phrase for the submitted rows that a labelled set has labels for, or None.

    `kept` holds the labelled set's ids and labels, unless they were pruned.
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
