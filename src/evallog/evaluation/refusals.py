"""The refusals of `record` and `submit`, and the checks for them that need no rows.

No message may hold a test metric or the best threshold on test, since a refused attempt would then
reveal a test result that the log does not count.
"""

import math
from collections import Counter
from collections.abc import Sequence

from evallog.basics.messages import option
from evallog.basics.shell import shell_command
from evallog.basics.terms import DEFAULT_THRESHOLD, Terms
from evallog.basics.wording import counted, listed, quoted
from evallog.entries.events import RunRecord, Submission
from evallog.errors import Refused
from evallog.results.shapes import Look

# The message of each of these refusals ends in a colon. The command to run instead is added to it.
TUNING_CODES = ("tuned-on-test", "threshold-is-test-optimum", "threshold-retried", "splits-overlap")
CODES = (*TUNING_CODES, "unverified")
# Where a message ends in these words, its command must not name the refused test file again.
ON_FRESH_ROWS = "on fresh test rows"

Decided = RunRecord | Submission

# How far a threshold moves when the validation file is saved again with six digits.
_RESAVED_THRESHOLD = 1e-5


def tuned_on_test() -> Refused:
    """Return the refusal of a threshold whose stated source is the test set."""
    return Refused(
        "The threshold source is `test`. A threshold tuned on test makes the test score "
        "optimistic, so it cannot be recorded. Let evallog choose the threshold on validation:",
        "tuned-on-test",
    )


def splits_overlap(seen: str) -> Refused:
    """Return the refusal of splits that share rows. `seen` says in a sentence which rows."""
    return Refused(
        f"{seen} A threshold chosen on test rows makes the test score optimistic. Split the data "
        "again so that no row is in both splits, then:",
        "splits-overlap",
    )


def test_optimum() -> Refused:
    """Return the refusal of a declared threshold that has the digits of a test optimum."""
    return Refused(
        "The declared threshold matches an optimum of this test set to more digits than chance "
        "explains, so it seems to have been tuned on test. If it did come from validation, passing "
        f"{option('validation')} settles the matter:",
        "threshold-is-test-optimum",
    )


def folds_optimum() -> Refused:
    """Return the refusal of a declared threshold that is an optimum of its out-of-fold rows."""
    return Refused(
        "The declared threshold matches an optimum of these out-of-fold rows to more digits than "
        "chance explains, and the plan lets these rows stand for a test set. Leave out the "
        "threshold, so that evallog chooses one for each fold on the other folds:",
        "threshold-is-test-optimum",
    )


def check_retry(run: Decided, terms: Terms, same_scores: Sequence[tuple[Decided, Terms]]) -> None:
    """Raise `Refused` if a run's test scores are on record with another tuned threshold.

    A threshold that evallog chose on validation may still follow a declared threshold.
    """

    def binds(earlier: Decided, earlier_terms: Terms) -> bool:
        chosen = earlier.evidence == "verified" and earlier.threshold is not None
        alike = _weighted_alike(earlier, run) and earlier_terms.tune_alike(terms)
        return run.evidence == "declared" or (
            chosen and alike and not clusters_named_since(earlier, run)
        )

    binding = [earlier for earlier, earlier_terms in same_scores if binds(earlier, earlier_terms)]
    if run.threshold in (None, DEFAULT_THRESHOLD) or not binding:
        return
    if any(_same_threshold(earlier, run) for earlier in binding):
        return
    first = binding[0]
    way_on = "choose the threshold on validation"
    if first.evidence == "verified":
        way_on = f"keep that run, or measure the new threshold {ON_FRESH_ROWS}"
    kind = "run"
    undo = (
        f"If that run was a mistake, `evallog retract {first.id} --reason WHY`; the audit will "
        f"still show the retry. Otherwise {way_on}"
    )
    if isinstance(first, Submission):
        kind = "submission"
        undo = f"A submission cannot be withdrawn. Measure the new threshold {ON_FRESH_ROWS}"
    raise Refused(
        f"These test scores are on record as {kind} {first.id} (model {quoted(first.model)}) with "
        f"another threshold. Trying thresholds on test is tuning on test. {undo}:",
        "threshold-retried",
    )


def has_telling_scores(run: Decided) -> bool:
    """Return False for a label whose scores other models may have too, or whose result is void.

    A model gives one score to every row for a label that it never saw, and no threshold is better
    than another where a label has no positives.
    """
    if run.label is None:
        return True
    if isinstance(run, Submission):
        return "scores" in run.test.sketches or 0 < (run.alerts or 0) < run.rows
    return bool(run.totals.support) and run.metrics["roc_auc"] != 0.5


def share_alike(earlier: Decided, later: Decided) -> bool:
    """Return whether a label took the shared threshold twice, with the same validation scores."""
    if not (earlier.shared_threshold and later.shared_threshold):
        return False
    if not earlier.validation or not later.validation:
        return False
    return earlier.validation.scores == later.validation.scores


def pool_changed(before: Decided, now: Decided) -> bool:
    """Return whether a multi-label model has new scores for some label, on validation and on test.

    A shared threshold is chosen on all labels, so a model that improves one label moves it for the
    others.
    """
    known = {part.validation.scores for part in before.parts.values() if part.validation}
    in_pool = {part.validation.scores for part in now.parts.values() if part.validation}
    tested = {key for part in before.parts.values() for key in score_keys(part)}
    new_model = any(tested.isdisjoint(score_keys(part)) for part in now.parts.values())
    return in_pool != known and new_model


def score_keys(part: Decided) -> list[str]:
    """Return the hashes by which a label's test scores are known, with labels or without."""
    data = part.data
    if data.scores is None or (isinstance(part, RunRecord) and not part.tested):
        return []
    keys = [data.scores, data.sketches.get("scores"), f"{data.outputs} {data.label}"]
    return [key for key in keys if key]


def _weighted_alike(first: Decided, second: Decided) -> bool:
    if isinstance(first, RunRecord) and isinstance(second, RunRecord):
        return first.data.weights == second.data.weights
    # A submission's test weights may yet come with the labels, so validation's must tell.
    return _has_validation_weights(first) == _has_validation_weights(second)


def _has_validation_weights(decided: Decided) -> bool:
    return decided.validation is not None and decided.validation.weights is not None


def clusters_named_since(earlier: Decided, run: Decided) -> bool:
    """Return whether a run has an earlier run's validation scores, but newly names clusters of
    rows.

    Naming clusters, such as patients, moves a threshold that must meet a least recall with some
    confidence. The new threshold therefore does not count as a second try on the test set.
    """
    if isinstance(earlier, Submission) or isinstance(run, Submission):
        return False
    before, now = earlier.validation, run.validation
    same = before and now and before.scores == now.scores and before.weights == now.weights
    return bool(same and run.clusters and not earlier.clusters)


def _same_threshold(first: Decided, second: Decided) -> bool:
    """Return whether two thresholds are equal, or differ only by rounding and alert alike."""
    if first.threshold is None or second.threshold is None:
        return False
    near = math.isclose(first.threshold, second.threshold, rel_tol=_RESAVED_THRESHOLD)
    return first.threshold == second.threshold or (near and first.alerts == second.alerts)


def budget_spent(new: Decided, taken: Sequence[Look], most: int) -> Refused:
    """Return the refusal of a model that would exceed the plan's limit of candidates on a
    test set.
    """
    looks_by = Counter(look["by"] for look in taken)
    people = listed((f"{looks} by {person}" for person, looks in looks_by.most_common()), 5)
    again = ""
    if any(look["model"] == new.model for look in taken):
        again = (
            f" Model {quoted(new.model)} is already on record, but other params, or other scores "
            "under the same seed, count as a new look."
        )
    flags = ["--model", new.model, "--validation", "VALIDATION_FILE"]
    return Refused(
        f"The plan allows {counted(most, 'look')} at a test set, and this one has had "
        f"{len(taken)} ({people}), counted in every experiment and under any name.{again} Compare "
        "further candidates on validation, and keep the best for a fresh test set:\n"
        f"  {shell_command('record', [new.experiment], *flags)}",
        "test-budget-spent",
    )


def not_blind(new: Decided, why: str, way_on: str) -> Refused:
    """Return the refusal of a run or submission whose test labels came before its scores."""
    flags = ["--model", new.model, "--validation", "VALIDATION_FILE"]
    flags += ["--test", "SCORES_FILE", "--test-set", "NAME"]
    return Refused(
        f"{why} {way_on}:\n  {shell_command('submit', [new.experiment], *flags)}",
        "not-blind",
    )


def check_evidence(
    run: Decided, terms: Terms, doubt: str | None, *, late_rescoring: bool = False
) -> None:
    """Raise `Refused` if the plan requires a blind run or a verified threshold, and a run lacks
    that.

    A blind run's scores were submitted before their labels were known, and a verified threshold was
    chosen by evallog on validation. `late_rescoring` says that the run measures a promoted model on
    a set whose labels are already revealed. Such a run need not be blind, since otherwise no new
    model on that set could ever be compared with the promoted model.
    """
    if terms.require_blind and isinstance(run, RunRecord) and run.tested and not late_rescoring:
        raise not_blind(
            run,
            f"The plan accepts only blind test runs ({option('require_blind')}), and this run "
            "comes with its labels.",
            "Submit scores first, and `reveal` them later",
        )
    if terms.require_verified and run.evidence != "verified":
        way_on = f"Give the validation predictions and leave out {option('threshold')}"
        if isinstance(run, RunRecord) and run.basis == "classes":
            way_on = "Give the model's scores on validation and test, in place of its classes"
        if doubt:
            way_on = f"{doubt} Give this model's own scores on validation and test"
        raise Refused(
            "The plan accepts only thresholds that evallog chose on validation "
            f"({option('require_verified')}), and this threshold would only be declared. "
            f"{way_on}:",
            "unverified",
        )
