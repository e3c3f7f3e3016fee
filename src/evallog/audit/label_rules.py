"""Applies the audit's two-class rules to each label of a multi-label run."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from evallog.audit.context import AuditContext, Found
from evallog.basics.label_notes import said_once
from evallog.basics.tails import among_many
from evallog.basics.terms import Severity, Terms
from evallog.entries.events import RunRecord
from evallog.store import label_scores

OfNumbers = Callable[[RunRecord, Terms], Iterator[Found]]
OfRun = Callable[[AuditContext, RunRecord], Iterator[Found]]


def numbers_by_label(check: OfNumbers, *, needs_both_classes: bool = True) -> OfNumbers:
    """Return a rule about a run's numbers that checks a multi-label run label by label."""

    def checked(run: RunRecord, terms: Terms) -> Iterator[Found]:
        if not run.multi_label:
            return check(run, terms)
        return _merged(
            run,
            {
                label: list(check(part, terms.of_label(label)))
                for label, part in run.parts.items()
                if 0 < part.totals.prevalence < 1 or not needs_both_classes
            },
        )

    return checked


def run_by_label(check: OfRun, *, whole_first: bool = False) -> OfRun:
    """Return a rule that needs the log, and checks a multi-label run label by label.

    With `whole_first`, the labels are checked only if the rows as a whole give no error.
    """

    def checked(context: AuditContext, run: RunRecord) -> Iterator[Found]:
        if not run.multi_label:
            return check(context, run)
        of_whole = list(check(context, run)) if whole_first else []
        if any(found.severity == "error" for found in of_whole):
            return iter(of_whole)
        by_label = {label: list(check(context, part)) for label, part in run.parts.items()}
        of_labels = list(_merged(run, by_label))
        said = {found.severity for found in of_labels}
        return iter(of_labels + [found for found in of_whole if found.severity not in said])

    return checked


def _merged(run: RunRecord, by_label: dict[str, list[Found]]) -> Iterator[Found]:
    """Yield one finding of each severity for all the labels in which a rule found something.

    Many labels give luck many tries, so a finding that luck could explain must allow for that.
    """
    by_severity: dict[Severity, dict[str, Found]] = defaultdict(dict)
    for label, own in by_label.items():
        for found in own:
            by_severity[found.severity].setdefault(label, found)
    for seen in by_severity.values():
        luck = among_many({label: found.luck for label, found in seen.items()}, len(run.parts))
        if not (alike := {label: found for label, found in seen.items() if luck[label] < 1}):
            continue
        first, *_ = alike.values()
        details = {label: found.detail for label, found in alike.items()}
        since = max(found.since for found in alike.values())
        detail = said_once(details, len(run.parts))
        yield first._replace(detail=detail, since=since, labels=tuple(alike))


def with_same_scores(context: AuditContext, run: RunRecord) -> list[RunRecord]:
    """Return the runs and labels, in any experiment, that have a run's or a label's test scores."""
    assert run.tested and run.tested.scores
    digest, arguments = run.tested.scores, (context.reader, context.experiment.name)
    labels = context.once("labels by scores", partial(label_scores.shared_with_labels, *arguments))
    if run.label is None:
        return context.runs_with_scores(digest) + labels.get(digest, [])
    runs = context.once(
        "runs by labels' scores", partial(label_scores.runs_with_scores_of_labels, *arguments)
    )
    return runs.get(digest, []) + labels.get(digest, [])
