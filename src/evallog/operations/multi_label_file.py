"""Reads the file of labels that `reveal` is given for multi-label submissions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evallog.basics.label_notes import labels_text
from evallog.datasets.joins import shared_places
from evallog.datasets.label_sets import any_label, fingerprint_of_labels
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Submission
from evallog.errors import InputError
from evallog.evaluation.label_decisions import unassessed_labels
from evallog.evaluation.revealing import with_labels
from evallog.inputs.multilabel.truth import read_label_truth
from evallog.inputs.options import FileOptions
from evallog.operations.label_file import LabelFile, with_submitted_columns


class MultiLabelFile(LabelFile):
    """A file of ids with several labels each. Its `truth` is positive where a row has any."""

    def __init__(self, options: FileOptions, submissions: Sequence[Submission]) -> None:
        self._asked, self._options = options, with_submitted_columns(options, submissions)
        labels = sorted({label for submission in submissions for label in submission.parts})
        first = max(submissions, key=lambda submission: submission.classes_known)
        self._labels, self.notes = read_label_truth(self._options, labels, first.classes[1])
        self.truth = any_label(self._labels)
        self.digest = fingerprint_of_labels(self._labels)

    def join_labels(
        self, submission: Submission, scored: LabelPredictions
    ) -> tuple[LabelPredictions, int]:
        """Return a submission's rows with labels, and how many labelled rows it did not score."""
        self._scored = scored
        unlabelled, withheld = self._unmatched(submission, scored.shared)
        truth = self._truth_for(submission, scored.shared)
        shared = replace(
            with_labels(scored.shared, truth, truth.classes),
            classes=tuple(submission.classes) if submission.classes_known else truth.classes,
            dropped=submission.test.dropped + truth.dropped + unlabelled + withheld,
            lower_is_positive=submission.lower_is_positive,
        )
        assert scored.shared.ids is not None and truth.ids is not None
        in_scores, in_truth = shared_places(scored.shared.ids, truth.ids)
        by_label = {}
        for label, own in scored.by_label.items():
            true = self._labels.by_label[label]
            assessed = None if true.has_label is None else true.has_label[in_truth]
            by_label[label] = replace(
                shared,
                labels=true.labels[in_truth],
                has_label=None if assessed is None or assessed.all() else assessed,
                scores=None if own.scores is None else own.scores[in_scores],
                predicted=None if own.predicted is None else own.predicted[in_scores],
            )
        test = LabelPredictions(by_label)
        if empty := unassessed_labels(test):
            raise InputError(
                f"No submitted row has a yes or a no for {labels_text(empty)}, so that cannot be "
                "measured. Complete the labels. Nothing was revealed."
            )
        return test, withheld

    def _lost_side(self, submission: Submission, scored: Predictions, matched: Any) -> str | None:
        """Describe the first label's alerts, or non-alerts, of which nearly all lack a label."""
        for label, part in submission.parts.items():
            if loss := super()._lost_side(part, self._scored.by_label[label], matched):
                return f"{loss} for {labels_text([label])}"
        return None
