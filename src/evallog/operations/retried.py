"""Refuses a run or submission that tries a new threshold on test scores which are on record."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from evallog.basics.terms import Terms
from evallog.entries.events import RunRecord, Submission
from evallog.evaluation import refusals
from evallog.evaluation.label_refusals import check_each_label
from evallog.store.experiment import Experiment


def check_one_threshold(
    experiment: Experiment,
    new: refusals.Decided,
    terms: Terms,
    same_scores: Iterable[refusals.Decided],
) -> None:
    """Refuse a new threshold for test scores that are on record with another threshold."""
    # A superseded run's threshold still binds its scores, for as long as its successor stands.
    latest = [
        _latest_version(experiment, other) if isinstance(other, RunRecord) else other
        for other in same_scores
    ]
    standing = [
        other
        for other in latest
        if other.id not in experiment.retractions and not experiment.are_old_and_retuned(other, new)
    ]
    refusals.check_retry(new, terms, [(other, experiment.terms_of(other)) for other in standing])


def _latest_version(experiment: Experiment, run: RunRecord) -> RunRecord:
    latest = experiment.latest_version(run)
    return latest.parts[run.label] if run.label is not None and latest.multi_label else latest


def check_label_thresholds(
    experiment: Experiment,
    new: refusals.Decided,
    terms: Terms,
    earlier: Iterable[refusals.Decided],
    revealed: Mapping[str, RunRecord] | None = None,
) -> None:
    """Refuse a multi-label run or submission that has a new threshold for any label's test scores.

    `earlier` holds the runs, submissions and parts that may have those scores, under any name.
    `revealed` gives, by the id of a submission, the run that now speaks for it.
    """
    wholes: dict[str, refusals.Decided] = {}
    by_scores: dict[str, list[refusals.Decided]] = defaultdict(list)
    for other in earlier:
        if other.label is None:
            wholes[other.id] = other
        parts: list[refusals.Decided] = [*other.parts.values()] or [other]
        run = (revealed or {}).get(other.id)
        for part in parts:
            speaking = run.parts.get(str(part.label), run) if run else part
            for key in refusals.score_keys(part):
                by_scores[key].append(speaking)

    @cache
    def pool_changed_since(earlier_id: str) -> bool:
        whole = wholes.get(earlier_id) or experiment.reader.run(earlier_id)
        return whole is not None and refusals.pool_changed(whole, new)

    def moved_with_pool(other: refusals.Decided, part: refusals.Decided) -> bool:
        return refusals.share_alike(other, part) and pool_changed_since(other.id)

    def check_label(label: str) -> None:
        part = new.parts[label]
        alike = [other for key in refusals.score_keys(part) for other in by_scores[key]]
        if isinstance(part, RunRecord):
            # Between two runs, the labels must be the same too.
            alike = [
                other
                for other in alike
                if isinstance(other, Submission) or other.data.scores == part.data.scores
            ]
        alike = [other for other in alike if not moved_with_pool(other, part)]
        if alike and refusals.has_telling_scores(part):
            check_one_threshold(experiment, part, terms.of_label(label), alike)

    check_each_label(new.parts, check_label)
