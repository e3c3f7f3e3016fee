"""Audit rules about rows that are not independent of each other, such as one patient's rows."""

from collections.abc import Iterator

from evallog.audit.context import Found
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, quoted
from evallog.entries.events import RunRecord

# A judgement: under this many, `benchmarks/dependence.py` finds intervals a fifth or more too wide.
_ENOUGH_CLUSTERS = 10


def rows_dependent(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Warn where the rows seem to depend on each other, but the run names no clusters."""
    if run.dependence:
        column, length = run.dependence
        seen = f"Labels and mistakes come in stretches, of {length:g} positives on average"
        if column is not None:
            seen = f"The values of {quoted(column)} recur, {length:g} times on average"
        yield Found(
            "warning", f"{seen}. The intervals take rows as independent, and are too narrow."
        )


def few_clusters(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Warn where the positives come from too few clusters for the result to be precise."""
    if run.clusters and run.clusters["effective"] < _ENOUGH_CLUSTERS:
        yield Found(
            "warning",
            f"The positives lie in {counted(run.clusters['with_positives'], 'cluster')}, which "
            f"tell as much as {run.clusters['effective']:.1f} with equal shares of them. With so "
            "few, the result on other clusters may be quite different.",
        )


def splits_share_clusters(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Warn where a cluster has rows in both validation and test, or in several folds."""
    counts = {
        "in both validation and test": run.shared_clusters,
        "in more than one fold": run.split_clusters,
    }
    sentences = [
        f"{counted(count, 'cluster has', 'clusters have')} rows {where}."
        for where, count in counts.items()
        if count
    ]
    if sentences:
        yield Found("warning", f"{' '.join(sentences)} The result says little about new clusters.")
