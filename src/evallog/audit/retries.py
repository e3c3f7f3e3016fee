"""The rule `threshold-retried`: were the same test scores tried at more than one threshold?"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.audit.label_rules import with_same_scores
from evallog.basics.terms import DEFAULT_THRESHOLD
from evallog.basics.wording import exact, quoted
from evallog.datasets.profiles import SAME_SCORES, ScoreProfiles
from evallog.datasets.relation import scores_within
from evallog.datasets.seen import SeenSets, ranking_of
from evallog.datasets.sketches import PROFILE_KEY
from evallog.entries.events import RunRecord
from evallog.evaluation.refusals import (
    clusters_named_since,
    has_telling_scores,
    pool_changed,
    share_alike,
)
from evallog.store.label_scores import two_class_runs

# Distances between score profiles, as shares of the scores' range. They are judgements, checked by
# benchmarks/integrity.py.
# Within this distance, test scores may be a nearly identical model's, if validation is one set.
_JITTER = 2e-3
# Within this distance, two runs' validation scores count as nearly the same.
_VALIDATION_JITTER = 5 * _JITTER
# Bounds the work for each run of a sweep whose models are all but identical.
_MOST_COMPARED = 20


def is_default(run: RunRecord) -> bool:
    """Return whether a run is declared to use its model's default decision rule, such as 0.5."""
    if run.threshold is None:
        return run.threshold_source == "fixed" and not run.origin
    return run.threshold == DEFAULT_THRESHOLD and run.threshold_source == "fixed"


def threshold_retried(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report an earlier run that used this run's test scores at another threshold."""
    if not run.tested or not run.binary or not has_telling_scores(run):
        return
    if other_default := _another_default(context, run):
        yield Found(
            "error",
            f"Run {other_default.id} has these test scores with other predicted classes: "
            f"{other_default.totals.alerts} alerts against {run.totals.alerts} here. They "
            "cannot both come from a default threshold.",
        )
        return
    if run.threshold == DEFAULT_THRESHOLD:
        return
    if not run.tested.scores:
        yield from _totals_retried(context, run)
        return
    earlier_runs = _earlier_with_same_scores(context, run)
    if run.evidence == "declared" and any(
        earlier.evidence == "verified" and _same_choice(earlier, run) for earlier in earlier_runs
    ):
        # The verified run answers for this threshold.
        return
    findings = filter(None, (_retry_of(context, earlier, run) for earlier in earlier_runs))
    yield from sorted(findings, key=lambda found: found.severity != "error")[:1]


def _operating_point(run: RunRecord) -> Hashable:
    """Return a value for where a run's decisions cut its scores: the run's threshold.

    A run that has predicted classes and no threshold gives its number of alerts instead.
    """
    return ("alerts", run.totals.alerts) if run.threshold is None else run.threshold


def _earlier_with_same_scores(context: AuditContext, run: RunRecord) -> list[RunRecord]:
    """Return the earlier runs that have the same, or nearly the same, test scores as a given run.

    Among runs with identical scores, threshold, origin of the threshold and plan, only the first is
    returned.
    """
    assert run.tested and run.tested.scores
    digest = run.tested.scores

    def one_for_each_use() -> list[RunRecord]:
        firsts: dict[Hashable, RunRecord] = {}
        for other in sorted(with_same_scores(context, run), key=lambda other: other.decided):
            source = other.validation and other.validation.scores
            plan = other.experiment, other.plan_version
            firsts.setdefault((_operating_point(other), other.evidence, source, plan), other)
        return list(firsts.values())

    exact = context.once(("distinct", digest), one_for_each_use)
    # Dropping a row or rescaling changes the digest, but not most scores, or not their order.
    seen = _seen_by_label(context, run)
    near = seen.with_most_scores_of(run.tested)
    if run.evidence == "verified":
        near = [
            other
            for other in near
            if scores_within(run.tested, other.tested) and not _is_variant(other, run)
        ]
        near += _nearly_the_same(context, seen, run)
    near += [other for other in seen.ranking_alike(run) if not _recalibrated(other, run)]
    found = exact + [other for other in near if other.tested and other.tested.scores != digest]
    return [other for other in found if other.decided < run.decided]


def _seen_by_label(context: AuditContext, run: RunRecord) -> SeenSets:
    """Return the experiment's test sets, for a label with each label of each run as a set."""
    versions = [plan.version for plan in context.experiment.plans]
    if run.label is None:
        return context.seen_under(versions)

    def by_label() -> SeenSets:
        sightings = context.reader.sightings_under(context.experiment.name, versions)
        return SeenSets(two_class_runs(sightings))

    return context.once("seen by label", by_label)


def _nearly_the_same(context: AuditContext, seen: SeenSets, run: RunRecord) -> list[RunRecord]:
    """Return earlier runs with nearly this run's test scores, but other validation scores."""
    runs = seen.with_profiles(run)
    if len(runs) < 2:
        return []
    profiles, first_places = context.once(
        ("profiles", runs[0].id, runs[0].label),
        lambda: (
            ScoreProfiles([other.data for other in runs]),
            {other.data.scores: place for place, other in reversed(list(enumerate(runs)))},
        ),
    )
    place = first_places.get(run.data.scores)
    if not place or not profiles.is_distinctive(place):
        return []
    # Equal profiles of unequal scores only show that the scores are coarse.
    distances = profiles.distances_to_earlier(place, if_equal=np.inf, exact_up_to=_JITTER)
    return [
        runs[close]
        for close in np.flatnonzero(distances <= _JITTER)[:_MOST_COMPARED]
        if (distances[close] <= SAME_SCORES or not _one_validation_set(runs[close], run))
        and not _validated_alike(runs[close], run)
    ]


def _one_validation_set(first: RunRecord, second: RunRecord) -> bool:
    """Return whether two runs chose their thresholds on the same validation rows and weights.

    If the runs' validation scores differ, the answer is also True where one run has weights and the
    other run has none.
    """
    if not first.validation or not second.validation:
        return False
    if first.validation.fingerprint != second.validation.fingerprint:
        return False
    if first.validation.weights == second.validation.weights:
        return True
    return first.weighted != second.weighted and first.validation.scores != second.validation.scores


def _validated_alike(first: RunRecord, second: RunRecord) -> bool:
    """Return whether two runs' validation scores are nearly the same, in whatever order."""
    sets = [data for data in (first.validation, second.validation) if data]
    same_set = _one_validation_set(first, second)
    if sum(PROFILE_KEY in data.sketches for data in sets) < 2:
        return same_set
    if not same_set and any(data.weights for data in sets):
        return False
    return bool(ScoreProfiles(sets).distances_to_earlier(1)[0] <= _VALIDATION_JITTER)


def _is_variant(first: RunRecord, second: RunRecord) -> bool:
    """Return whether two runs have the same validation rows, with mostly the same scores on them.

    A model that overrides some of another model's scores, in both validation and test, rightly gets
    a separate threshold.
    """
    if not first.validation or not second.validation or not _one_validation_set(first, second):
        return False
    comparable = "scores" in first.validation.sketches and "scores" in second.validation.sketches
    return not comparable or scores_within(first.validation, second.validation)


def _recalibrated(first: RunRecord, second: RunRecord) -> bool:
    """Return whether one run's scores may be a recalibration of another run's scores.

    That is so if the runs seem to have the same validation rows but different scores on them. The
    answer is also True if either run has no threshold chosen on validation.
    """
    if not (first.choice and second.choice and first.validation and second.validation):
        return True
    # Shuffled rows without ids are known by the point that they give.
    points = {
        (choice["rows"], choice["support"], choice["precision"], choice["recall"])
        for choice in (first.choice, second.choice)
    }
    same_set = len(points) == 1 or _one_validation_set(first, second)
    return same_set and first.validation.scores != second.validation.scores


def _another_default(context: AuditContext, run: RunRecord) -> RunRecord | None:
    """Return an earlier run that has a given run's scores but other "default" predictions, or None.

    Both runs claim to use the model's default decision rule, such as a threshold of 0.5. One set of
    scores has only one default result, so differing predictions point to a hidden, tuned threshold.
    """

    def claims_default(claimant: RunRecord) -> bool:
        return claimant.basis in ("classes", "class_scores") and (
            claimant.threshold == DEFAULT_THRESHOLD or is_default(claimant)
        )

    if not run.data.scores or not claims_default(run):
        return None
    for other in with_same_scores(context, run):
        comparable = other.decided < run.decided and other.data.weights == run.data.weights
        if comparable and claims_default(other) and other.confusion != run.confusion:
            return other
    return None


def _retry_of(context: AuditContext, earlier: RunRecord, run: RunRecord) -> Found | None:
    """Judge two runs on the same test scores, and return a finding if the later is a retry."""
    if _same_choice(earlier, run) or earlier.confusion == run.confusion:
        return None
    if context.experiment.are_old_and_retuned(earlier, run):
        return None
    where = "" if earlier.experiment == run.experiment else f" in {quoted(earlier.experiment)}"
    same_form = earlier.data.scores == run.data.scores
    form = "" if same_form else ", in another form,"
    detail = (
        f"Run {earlier.id}{where} used these test scores{form} at {_point(earlier)}, and this "
        f"one at {_point(run)}"
    )
    if run.evidence == "declared":
        return None if run.threshold is None and is_default(run) else Found("error", f"{detail}.")
    if clusters_named_since(earlier, run):
        return None
    if share_alike(earlier, run):
        before, now = context.run(earlier.id), context.run(run.id)
        key = f"pool of {run.id} since {earlier.id}"
        if before and now and context.once(key, partial(pool_changed, before, now)):
            return None
    if earlier.evidence == "declared" or not (earlier.choice and run.choice):
        return None
    assert earlier.validation and run.validation
    other_rows = earlier.validation.scores != run.validation.scores
    detail += ", chosen on another validation set." if other_rows else "."
    reweighted = earlier.weighted != run.weighted and same_form and not other_rows
    if context.terms(earlier).tune_alike(context.terms(run)) and not reweighted:
        return Found("error", detail)
    return Found("warning", detail) if other_rows else None


def _same_choice(first: RunRecord, second: RunRecord) -> bool:
    """Return whether two runs have the same threshold, and it means the same in both runs.

    It does not mean the same if one run's scores are a rescaled version of the other run's scores.
    """
    rescaled = first.data.scores != second.data.scores and ranking_of(first) == ranking_of(second)
    return _operating_point(first) == _operating_point(second) and not rescaled


def _point(run: RunRecord) -> str:
    if run.threshold is None:
        return f"{run.totals.alerts} alerts"
    return f"threshold {exact(run.threshold)}"


def _totals_retried(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Warn of an earlier run with the same model, seed and set but another threshold.

    This is for runs without scores. Nothing shows that the model was the same, so it only warns.
    """

    def model_and_set(other: RunRecord) -> Hashable:
        return other.candidate, other.seed, other.split, other.data.fingerprint

    def first_at_each_threshold() -> dict[Hashable, dict[float, RunRecord]]:
        firsts: dict[Hashable, dict[float, RunRecord]] = defaultdict(dict)
        for other in context.runs_of_model(run.model):
            if other.threshold is not None:
                firsts[model_and_set(other)].setdefault(other.threshold, other)
        return firsts

    if run.threshold is None:
        return
    tried = context.once(("model", run.model), first_at_each_threshold)[model_and_set(run)]
    for other in tried.values():
        if other.entry < run.entry and other.threshold != run.threshold:
            yield Found(
                "warning",
                f"Run {other.id} has the same model, params, seed and test set at "
                f"{_point(other)}; this one has {_point(run)}.",
            )
            return
