"""The rule `threshold-retried`: were the same test scores tried at more than one threshold?"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.basics.wording import quoted
from evallog.datasets.identity import SeenSets, ranking_of, shares_most
from evallog.datasets.outlines import Outlines
from evallog.entries.events import RunRecord
from evallog.entries.terms import DEFAULT_THRESHOLD
from evallog.evaluation.refusals import clusters_named_since

# Shares of the scores' range. Within the first, scores are the same. Within the second they may be
# a nearly identical model's, which is held to the same validation set.
_SAME, _JITTER = 1e-5, 2e-3
_MOST_COMPARED = 20


def is_default(run: RunRecord) -> bool:
    if run.threshold is None:
        return run.threshold_source == "fixed" and not run.origin
    return run.threshold == DEFAULT_THRESHOLD and run.threshold_source == "fixed"


def _operating_point(run: RunRecord) -> Hashable:
    """Predicted classes have no threshold, but on the same scores their alerts stand for it."""
    return ("alerts", run.totals.alerts) if run.threshold is None else run.threshold


def _same_scores(context: AuditContext, run: RunRecord) -> list[RunRecord]:
    """The earlier runs on these test scores, one for each way they were used."""
    assert run.tested and run.tested.scores
    digest = run.tested.scores

    def distinct() -> list[RunRecord]:
        firsts: dict[Hashable, RunRecord] = {}
        for each in sorted(context.runs_with_scores(digest), key=lambda run: run.decided):
            source = each.validation and each.validation.scores
            plan = each.experiment, each.plan_version
            firsts.setdefault((_operating_point(each), each.evidence, source, plan), each)
        return list(firsts.values())

    found = context.once(("distinct", digest), distinct)
    # Dropping a row or rescaling changes the digest, but not most scores, or not their order.
    everything = context.seen_under(plan.version for plan in context.experiment.plans)
    near = everything.sharing(run.tested, "scores")
    if run.evidence == "verified":
        near = [
            each
            for each in near
            if shares_most(run.tested, each.tested, "scores") and not _variant(each, run)
        ]
        near += _nearly_the_same(context, everything, run)
    near += [each for each in everything.ranking_alike(run) if not _recalibrated(each, run)]
    found = found + [each for each in near if each.tested and each.tested.scores != digest]
    return [each for each in found if each.decided < run.decided]


def _nearly_the_same(context: AuditContext, seen: SeenSets, run: RunRecord) -> list[RunRecord]:
    """Earlier runs whose test scores are these, rounded or jittered, while validation's are not."""
    runs = seen.outlined(run)
    if len(runs) < 2:
        return []
    outlines, places = context.once(
        ("outlines", runs[0].id),
        lambda: (
            Outlines([each.data for each in runs]),
            {each.data.scores: at for at, each in reversed(list(enumerate(runs)))},
        ),
    )
    at = places.get(run.data.scores)
    if not at or not outlines.telling(at):
        return []
    # Equal outlines of unequal scores only show that the scores are coarse.
    apart = outlines.apart(at, equal=np.inf)
    return [
        runs[each]
        for each in np.flatnonzero(apart <= _JITTER)[:_MOST_COMPARED]
        if (apart[each] <= _SAME or not _one_validation_set(runs[each], run))
        and not _validated_alike(runs[each], run)
    ]


def _one_validation_set(first: RunRecord, second: RunRecord) -> bool:
    """The same rows and weights, but for one model being measured with weights and one without."""
    ours, theirs = first.validation, second.validation
    if not ours or not theirs or ours.fingerprint != theirs.fingerprint:
        return False
    excused = first.weighted != second.weighted and ours.scores != theirs.scores
    return ours.weights == theirs.weights or excused


def _validated_alike(first: RunRecord, second: RunRecord) -> bool:
    """Whether validation's scores are nearly the same too, in whatever order."""
    sets = [each for each in (first.validation, second.validation) if each]
    same_set = _one_validation_set(first, second)
    if sum("outline" in each.sketches for each in sets) < 2:
        return same_set
    comparable = same_set or not any(each.weights for each in sets)
    return comparable and bool(Outlines(sets).apart(1)[0] <= 5 * _JITTER)


def _variant(first: RunRecord, second: RunRecord) -> bool:
    """A model that rescores some rows of another, in both splits, has a threshold of its own."""
    ours, theirs = first.validation, second.validation
    if not ours or not theirs or not _one_validation_set(first, second):
        return False
    comparable = "scores" in ours.sketches and "scores" in theirs.sketches
    return not comparable or shares_most(ours, theirs, "scores")


def _recalibrated(first: RunRecord, second: RunRecord) -> bool:
    """Whether both splits may have been rescaled: validation is one set with other scores."""
    if not (first.choice and second.choice and first.validation and second.validation):
        return True
    # Shuffled rows without ids are known by the point that they give.
    points = {
        (each["rows"], each["support"], each["precision"], each["recall"])
        for each in (first.choice, second.choice)
    }
    same_set = len(points) == 1 or _one_validation_set(first, second)
    return same_set and first.validation.scores != second.validation.scores


def _another_default(context: AuditContext, run: RunRecord) -> RunRecord | None:
    """Predicted classes can hide any threshold, but one set of scores has only one default."""

    def claims_default(each: RunRecord) -> bool:
        return each.basis in ("classes", "class_scores") and (
            each.threshold == DEFAULT_THRESHOLD or is_default(each)
        )

    if not run.data.scores or not claims_default(run):
        return None
    for each in context.runs_with_scores(run.data.scores):
        alike = each.decided < run.decided and each.data.weights == run.data.weights
        if alike and claims_default(each) and each.confusion != run.confusion:
            return each
    return None


def threshold_retried(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if not run.tested or not run.binary:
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
    earlier = _same_scores(context, run)
    if run.evidence == "declared" and any(
        each.evidence == "verified" and _same_choice(each, run) for each in earlier
    ):
        # That run answers for the threshold.
        return
    found = filter(None, (_retry_of(context, each, run) for each in earlier))
    yield from sorted(found, key=lambda each: each.severity != "error")[:1]


def _retry_of(context: AuditContext, earlier: RunRecord, run: RunRecord) -> Found | None:
    if _same_choice(earlier, run) or earlier.confusion == run.confusion:
        return None
    where = "" if earlier.experiment == run.experiment else f" in {quoted(earlier.experiment)}"
    form = "" if earlier.data.scores == run.data.scores else ", in another form,"
    seen = (
        f"Run {earlier.id}{where} used these test scores{form} at {_point(earlier)}, and this "
        f"one at {_point(run)}"
    )
    if run.evidence == "declared":
        return None if run.threshold is None and is_default(run) else Found("error", f"{seen}.")
    if clusters_named_since(earlier, run):
        return None
    if earlier.evidence == "declared" or not (earlier.choice and run.choice):
        return None
    assert earlier.validation and run.validation
    other_rows = earlier.validation.scores != run.validation.scores
    seen += ", chosen on another validation set." if other_rows else "."
    theirs = context.terms(earlier)
    reweighted = earlier.weighted != run.weighted and form == "" and not other_rows
    if theirs.tune_alike(context.terms(run)) and not reweighted:
        return Found("error", seen)
    return Found("warning", seen) if other_rows else None


def _same_choice(first: RunRecord, second: RunRecord) -> bool:
    """One threshold is another on scores that were rescaled under it."""
    rescaled = first.data.scores != second.data.scores and ranking_of(first) == ranking_of(second)
    return _operating_point(first) == _operating_point(second) and not rescaled


def _point(run: RunRecord) -> str:
    return (
        f"{run.totals.alerts} alerts" if run.threshold is None else f"threshold {run.threshold:.6g}"
    )


def _totals_retried(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Without scores it cannot be shown that the model was the same, so this only warns."""

    def key(each: RunRecord) -> Hashable:
        return each.candidate, each.seed, each.split, each.data.fingerprint

    def by_key() -> dict[Hashable, dict[float, RunRecord]]:
        firsts: dict[Hashable, dict[float, RunRecord]] = defaultdict(dict)
        for each in context.runs_of_model(run.model):
            if each.threshold is not None:
                firsts[key(each)].setdefault(each.threshold, each)
        return firsts

    if run.threshold is None:
        return
    for each in context.once(("model", run.model), by_key)[key(run)].values():
        if each.entry < run.entry and each.threshold != run.threshold:
            yield Found(
                "warning",
                f"Run {each.id} has the same model, params, seed and test set at {_point(each)}; "
                f"this one has {_point(run)}.",
            )
            return
