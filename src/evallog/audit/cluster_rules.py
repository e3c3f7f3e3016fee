"""Rules about rows that share their luck."""

from collections.abc import Iterator

from evallog.audit.context import Found
from evallog.basics.wording import counted, quoted
from evallog.entries.events import RunRecord
from evallog.entries.terms import Terms

_ENOUGH_CLUSTERS = 10


def rows_dependent(run: RunRecord, terms: Terms) -> Iterator[Found]:
    if run.dependence:
        column, length = run.dependence
        seen = f"Labels and mistakes come in stretches, of {length:g} positives on average"
        if column is not None:
            seen = f"The values of {quoted(column)} recur, {length:g} times on average"
        yield Found(
            "warning", f"{seen}. The intervals take rows as independent, and are too narrow."
        )


def few_clusters(run: RunRecord, terms: Terms) -> Iterator[Found]:
    if run.clusters and run.clusters["effective"] < _ENOUGH_CLUSTERS:
        yield Found(
            "warning",
            f"The positives lie in {counted(run.clusters['with_positives'], 'cluster')}, worth "
            f"{run.clusters['effective']:.1f} of equal size.",
        )


def splits_share_clusters(run: RunRecord, terms: Terms) -> Iterator[Found]:
    where = {
        "in both validation and test": run.shared_clusters,
        "in more than one fold": run.split_clusters,
    }
    told = [
        f"{counted(n, 'cluster has', 'clusters have')} rows {text}."
        for text, n in where.items()
        if n
    ]
    if told:
        yield Found("warning", f"{' '.join(told)} The result says little about new clusters.")
