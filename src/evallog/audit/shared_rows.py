"""Whether two sets may be pooled as independent."""

from evallog.datasets.identity import may_share_rows, same_rows
from evallog.entries.events import RunRecord
from evallog.evaluation.overlap import REFUSED_SHARE, OverlapCheck
from evallog.store.prediction_files import Loader


def share_rows(load: Loader, first: RunRecord, second: RunRecord) -> tuple[bool, str | None]:
    """Whether the runs' sets share rows, and anything to say of them."""
    ours, theirs = first.data, second.data
    if not may_share_rows(ours, theirs):
        return False, None
    rows, other = load(ours), load(theirs)
    if ours.fingerprint == theirs.fingerprint:
        return True, None
    if not rows or not other:
        # Without the rows, what looks shared must be taken to be.
        return True, "pruned predictions cannot show whether only their ids recur"
    overlap = OverlapCheck(rows, other).run()
    if overlap and overlap.evidence == "recurring":
        return False, "The same ids recur in several sets, so the intervals say nothing of others."
    if overlap and overlap.share < REFUSED_SHARE:
        return False, "Some sets share a few rows, under 5%."
    return overlap is not None or same_rows(ours, theirs), None
