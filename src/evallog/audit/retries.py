"""The rule `threshold-retried`: were the same test scores tried at more than one threshold?"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from evallog.audit.case import Case, Found
from evallog.records import DEFAULT_THRESHOLD, RunRecord
from evallog.wording import quoted


def is_default(run: RunRecord) -> bool:
    if run.threshold is None:
        return run.threshold_source == "fixed" and not run.origin
    return run.threshold == DEFAULT_THRESHOLD and run.threshold_source == "fixed"


def _operating_point(run: RunRecord) -> Hashable:
    """Predicted classes have no threshold, but on the same scores their alerts stand for it."""
    return ("alerts", run.totals["alerts"]) if run.threshold is None else run.threshold


def _same_scores(case: Case, run: RunRecord) -> list[RunRecord]:
    """The earlier runs on these test scores, one for each way they were used."""
    assert run.test and run.test.scores
    digest = run.test.scores

    def distinct() -> list[RunRecord]:
        firsts: dict[Hashable, RunRecord] = {}
        for each in case.runs_with_scores(digest):
            source = each.validation and each.validation.scores
            firsts.setdefault((_operating_point(each), each.evidence, source), each)
        return list(firsts.values())

    found = case.once(("distinct", digest), distinct)
    if run.evidence == "declared" and "scores" in run.test.sketches:
        # Dropping a row changes the digest, but not most of the scores.
        everything = case.seen_under(plan.version for plan in case.plans)
        near = everything.sharing(run.test, "scores")
        found = found + [each for each in near if each.test and each.test.scores != digest]
    return [each for each in found if each.entry < run.entry]


def _another_default(case: Case, run: RunRecord) -> RunRecord | None:
    """Predicted classes can hide any threshold, but one set of scores has only one default."""

    def claims_default(each: RunRecord) -> bool:
        return each.basis == "classes" and (each.threshold == DEFAULT_THRESHOLD or is_default(each))

    if not run.data.scores or not claims_default(run):
        return None
    for each in case.runs_with_scores(run.data.scores):
        alike = each.entry < run.entry and each.data.weights == run.data.weights
        if alike and claims_default(each) and each.confusion != run.confusion:
            return each
    return None


def threshold_retried(case: Case, run: RunRecord) -> Iterator[Found]:
    if not run.test or not run.binary:
        return
    if other_default := _another_default(case, run):
        yield Found(
            "error",
            f"Run {other_default.id} has these test scores with other predicted classes: "
            f"{other_default.totals['alerts']} alerts against {run.totals['alerts']} here. They "
            "cannot both come from a default threshold.",
        )
        return
    if run.threshold == DEFAULT_THRESHOLD:
        return
    if not run.test.scores:
        yield from _totals_retried(case, run)
        return
    earlier = _same_scores(case, run)
    if any(e.evidence == "verified" and e.threshold == run.threshold for e in earlier):
        return
    for each in earlier:
        if _operating_point(each) == _operating_point(run) or each.confusion == run.confusion:
            continue
        where = "" if each.experiment == run.experiment else f" in {quoted(each.experiment)}"
        seen = (
            f"Run {each.id}{where} used these test scores at {_point(each)}, and this one at "
            f"{_point(run)}"
        )
        if run.evidence == "declared" and not (run.threshold is None and is_default(run)):
            yield Found("error", f"{seen}.")
            return
        other = (
            each.validation and run.validation and each.validation.scores != run.validation.scores
        )
        if other and run.evidence == each.evidence == "verified":
            yield Found("warning", f"{seen}, chosen on another validation set.")
            return


def _point(run: RunRecord) -> str:
    return (
        f"{run.totals['alerts']} alerts"
        if run.threshold is None
        else f"threshold {run.threshold:.6g}"
    )


def _totals_retried(case: Case, run: RunRecord) -> Iterator[Found]:
    """Without scores it cannot be shown that the model was the same, so this only warns."""

    def key(each: RunRecord) -> Hashable:
        return each.candidate, each.seed, each.split, each.data.fingerprint

    def by_key() -> dict[Hashable, dict[float, RunRecord]]:
        firsts: dict[Hashable, dict[float, RunRecord]] = defaultdict(dict)
        for each in case.reader.runs_of_model(run.experiment, run.model):
            if each.threshold is not None:
                firsts[key(each)].setdefault(each.threshold, each)
        return firsts

    if run.threshold is None:
        return
    for each in case.once(("model", run.model), by_key)[key(run)].values():
        if each.entry < run.entry and each.threshold != run.threshold:
            yield Found(
                "warning",
                f"Run {each.id} has the same model, params, seed and test set at {_point(each)}; "
                f"this one has {_point(run)}.",
            )
            return
