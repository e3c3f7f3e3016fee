"""What `record` says when it refuses. No message may hold a test metric or the test optimum."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence

from evallog.basics.wording import counted, listed, quoted
from evallog.entries.events import RunRecord, Submission
from evallog.entries.terms import DEFAULT_THRESHOLD, Terms
from evallog.errors import Refused
from evallog.results.shapes import Look

# Each of their messages leads up to the command that records the run properly.
TUNING_CODES = ("tuned-on-test", "threshold-is-test-optimum", "threshold-retried", "splits-overlap")
CODES = (*TUNING_CODES, "unverified")

Decided = RunRecord | Submission


def tuned_on_test() -> Refused:
    return Refused(
        "The threshold source is `test`. A threshold tuned on test makes the test score "
        "optimistic, so it cannot be recorded. Let evallog choose the threshold on validation:",
        "tuned-on-test",
    )


def splits_overlap(seen: str) -> Refused:
    return Refused(
        f"{seen} A threshold chosen on them is tuned on test. Split the data again so that no row "
        "is in both, then:",
        "splits-overlap",
    )


def test_optimum() -> Refused:
    return Refused(
        "The declared threshold matches an optimum of this test set to more digits than chance "
        "explains. If it did come from validation, passing --validation settles the matter:",
        "threshold-is-test-optimum",
    )


def folds_optimum() -> Refused:
    return Refused(
        "The declared threshold matches an optimum of these out-of-fold rows to more digits than "
        "chance explains, and the plan promotes on them. Let evallog choose each fold's:",
        "threshold-is-test-optimum",
    )


def check_retry(run: Decided, terms: Terms, same_scores: Sequence[tuple[Decided, Terms]]) -> None:
    """One set of test scores gets one tuned threshold. A verified one may follow a declared."""

    def binds(earlier: Decided, theirs: Terms) -> bool:
        chosen = earlier.evidence == "verified" and earlier.threshold is not None
        alike = _weighted_alike(earlier, run) and theirs.tune_alike(terms)
        return run.evidence == "declared" or (
            chosen and alike and not clusters_named_since(earlier, run)
        )

    earlier = [each for each, theirs in same_scores if binds(each, theirs)]
    if run.threshold in (None, DEFAULT_THRESHOLD) or not earlier:
        return
    if any(_same_threshold(each, run) for each in earlier):
        return
    first = earlier[0]
    way_on = "choose the threshold on validation"
    if first.evidence == "verified":
        way_on = "keep that run, or measure the new threshold on fresh test rows"
    kind, undo = (
        "run",
        (
            f"If that run was a mistake, `evallog retract {first.id} --reason WHY`; the audit will "
            f"still show the retry. Otherwise {way_on}"
        ),
    )
    if isinstance(first, Submission):
        kind, undo = "submission", "A submission stands. Give a new threshold fresh test rows"
    raise Refused(
        f"These test scores are on record as {kind} {first.id} (model {quoted(first.model)}) with "
        f"another threshold. Trying thresholds on test is tuning on test. {undo}:",
        "threshold-retried",
    )


def _weighted_alike(first: Decided, second: Decided) -> bool:
    if isinstance(first, RunRecord) and isinstance(second, RunRecord):
        return first.data.weights == second.data.weights
    # A submission's test weights may yet come with the labels, so validation's must tell.
    ours, theirs = (each.validation and each.validation.weights for each in (first, second))
    return (ours is None) == (theirs is None)


def clusters_named_since(earlier: Decided, run: Decided) -> bool:
    """Naming the clusters moves a threshold that has a recall confidence, and is no retry."""
    if isinstance(earlier, Submission) or isinstance(run, Submission):
        return False
    before, now = earlier.validation, run.validation
    same = before and now and before.scores == now.scores and before.weights == now.weights
    return bool(same and run.clusters and not earlier.clusters)


def _same_threshold(first: Decided, second: Decided) -> bool:
    """Or as near as a validation file that was saved again with fewer digits gives."""
    if first.threshold is None or second.threshold is None:
        return False
    near = math.isclose(first.threshold, second.threshold, rel_tol=1e-5)
    return first.threshold == second.threshold or (near and first.alerts == second.alerts)


def budget_spent(new: Decided, taken: Sequence[Look], most: int) -> Refused:
    people = listed((f"{by} {n}" for by, n in Counter(e["by"] for e in taken).most_common()), 5)
    again = " Other scores under a name and seed that are on record are a further look."
    again *= any(each["model"] == new.model for each in taken)
    command = ["evallog", "record", new.experiment, "--model", new.model]
    return Refused(
        f"The plan allows {counted(most, 'look')} at a test set, and this one has had "
        f"{len(taken)} ({people}), counted in every experiment and under any name.{again} Compare "
        "further candidates on validation, and keep the best for a fresh test set:\n"
        f"  {shlex.join(command)} --validation VALIDATION_FILE",
        "test-budget-spent",
    )


def not_blind(new: Decided, why: str, way_on: str) -> Refused:
    command = ["evallog", "submit", new.experiment, "--model", new.model]
    return Refused(
        f"{why} {way_on}:\n  {shlex.join(command)} "
        "--validation VALIDATION_FILE --test SCORES_FILE --test-set NAME",
        "not-blind",
    )


def check_evidence(run: Decided, terms: Terms, doubt: str | None) -> None:
    if terms.require_blind and isinstance(run, RunRecord) and run.tested:
        raise not_blind(
            run,
            "The plan has --require-blind, and this run comes with its labels.",
            "Submit scores first, and `reveal` them later",
        )
    if terms.require_verified and run.evidence != "verified":
        way_on = "Give the validation predictions and leave out --threshold"
        if doubt:
            way_on = f"{doubt} Give this model's own scores on validation and test"
        raise Refused(
            f"The plan has --require-verified, and this threshold would only be declared. "
            f"{way_on}:",
            "unverified",
        )
