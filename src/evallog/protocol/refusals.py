"""What `record` says when it refuses: what was seen, and the command that does it properly.

No message here may hold a test metric or the test optimum.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from evallog.errors import Refused
from evallog.records import DEFAULT_THRESHOLD, PlanVersion, RunRecord, Terms
from evallog.wording import quoted


@dataclass(frozen=True)
class Attempt:
    experiment: str
    model: str
    # The user's own file and file options, for the command that is offered.
    test_file: str = "TEST_FILE"
    options: Sequence[str] = ()

    def refuse(self, code: str, seen: str, remedy: str) -> Refused:
        words = ["evallog", "record", self.experiment, "--model", self.model]
        words += ["--validation", "VALIDATION_FILE", "--test", self.test_file, *self.options]
        return Refused(f"{seen} {remedy}\n  {shlex.join(words)}", code)

    def tuned_on_test(self) -> Refused:
        return self.refuse(
            "tuned-on-test",
            "The threshold source is `test`. A threshold tuned on test makes the test score "
            "optimistic, so it cannot be recorded.",
            "Let evallog choose the threshold on validation:",
        )

    def splits_overlap(self, seen: str) -> Refused:
        return self.refuse(
            "splits-overlap",
            f"{seen} A threshold chosen on them is tuned on test.",
            "Split the data again so that no row is in both, then:",
        )

    def test_optimum(self) -> Refused:
        return self.refuse(
            "threshold-is-test-optimum",
            "The declared threshold matches an optimum of this test set to more digits than "
            "chance explains.",
            "If it did come from validation, passing --validation settles the matter:",
        )

    def check_retry(
        self, run: RunRecord, same_scores: Sequence[RunRecord], plans: Sequence[PlanVersion]
    ) -> None:
        """One set of test scores gets one tuned threshold. A verified one may follow a declared."""
        if run.threshold in (None, DEFAULT_THRESHOLD):
            return
        if run.evidence == "verified":
            terms = plans[run.plan_version - 1].terms
            same_scores = [
                each
                for each in same_scores
                if each.evidence == "verified"
                and each.threshold is not None
                and each.data.weights == run.data.weights
                and plans[each.plan_version - 1].terms.tune_alike(terms)
            ]
        if not same_scores or any(_same_threshold(each, run) for each in same_scores):
            return
        first = same_scores[0]
        raise self.refuse(
            "threshold-retried",
            f"These test scores are on record as run {first.id} (model {quoted(first.model)}) "
            "with another threshold. Trying thresholds on test is tuning on test.",
            f"If that run was a mistake, `evallog retract {first.id} --reason WHY`; the audit "
            "will still show the retry. Otherwise "
            + (
                "keep that run, or measure the new threshold on fresh test rows:"
                if first.evidence == "verified"
                else "choose the threshold on validation:"
            ),
        )

    def check_evidence(self, run: RunRecord, terms: Terms, doubt: str | None) -> None:
        if terms.require_verified and run.evidence != "verified":
            raise self.refuse(
                "unverified",
                "The plan has --require-verified, and this threshold would only be declared.",
                f"{doubt} Give this model's own scores on validation and test:"
                if doubt
                else "Give the validation predictions and leave out --threshold:",
            )


def _same_threshold(first: RunRecord, second: RunRecord) -> bool:
    """Or as near as a validation file that was saved again with fewer digits gives."""
    if first.threshold is None or second.threshold is None:
        return False
    near = math.isclose(first.threshold, second.threshold, rel_tol=1e-5)
    return first.threshold == second.threshold or (near and first.confusion == second.confusion)
