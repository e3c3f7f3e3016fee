"""What `record` says when it refuses: what was seen, and the command that does it properly.

No message here may hold a test metric or the test optimum.
"""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from evallog.errors import Refused
from evallog.records import DEFAULT_THRESHOLD, RunRecord, Terms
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
        self, run: RunRecord, same_scores: Sequence[RunRecord], retracted: Collection[str]
    ) -> None:
        if run.evidence != "declared" or run.threshold in (None, DEFAULT_THRESHOLD):
            return
        standing = [
            each
            for each in same_scores
            if each.experiment == run.experiment and each.id not in retracted
        ]
        thresholds = {each.threshold for each in standing}
        if standing and run.threshold not in thresholds:
            raise self.refuse(
                "threshold-retried",
                f"These test scores are on record as run {standing[0].id} (model "
                f"{quoted(standing[0].model)}) with another threshold. Trying thresholds on test "
                "is tuning on test.",
                f"If that run was a mistake, `evallog retract {standing[0].id} --reason WHY`; the "
                "audit will still show the retry. Otherwise choose the threshold on validation:",
            )

    def check_evidence(self, run: RunRecord, terms: Terms) -> None:
        if terms.require_verified and run.evidence != "verified":
            raise self.refuse(
                "unverified",
                "The plan has --require-verified, and this threshold would only be declared.",
                "Give the validation predictions and leave out --threshold:",
            )
