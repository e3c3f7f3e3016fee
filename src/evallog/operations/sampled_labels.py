"""Takes the labels that `reveal` is given for a sampled set, and weighs the rows that have them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evallog.basics.messages import option
from evallog.basics.wording import counted, percent, quoted
from evallog.datasets.joins import shared_places
from evallog.datasets.predictions import Mask, Predictions, Rows
from evallog.entries.events import Sample, Submission
from evallog.errors import InputError
from evallog.evaluation.weighing import Weighed, drawn_by_stratum, weigh
from evallog.inputs.options import FileOptions
from evallog.operations.label_file import LabelFile
from evallog.results.shapes import SampleFacts


class SampledLabelFile(LabelFile):
    """A file of labels for a set from which `sample` drew rows. Only the drawn rows are used."""

    def __init__(
        self, options: FileOptions, submissions: Sequence[Submission], samples: Sequence[Sample]
    ) -> None:
        named = [(submission.named or {}).get("weight_col", ()) for submission in submissions]
        if options.weight_col and not all(options.weight_col in names for names in named):
            raise InputError(
                f"This set was sampled, so evallog weighs its rows itself, and "
                f"{option('weight_col')} would weigh them twice. Leave that option out."
            )
        super().__init__(options, submissions)
        self.truth = without_guards(self.truth, samples)
        self._samples, self._may_drop = samples, options.drop_missing
        self._weighed: Weighed | None = None
        self._not_drawn = self._not_submitted = 0

    def join(
        self, submission: Submission, scored: Predictions, validation: Rows | None
    ) -> tuple[Predictions, int]:
        """Return the rows of a submission that were drawn for labelling, with labels and weights.

        Also return how many rows of the labels file, or of the table that was sampled, the
        submission gave no score.
        """
        # All submissions on a set have the same ids, so the labels are weighed only once.
        weighed = self._weighed = self._weighed or self._weigh(scored)
        test, _ = super().join(submission, scored.take(weighed.places), validation)
        dropped = submission.test.dropped + weighed.missing + self._not_submitted
        withheld = max(self._not_submitted, *(known.withheld or 0 for known in self._samples))
        return replace(weighed.apply(test), dropped=dropped), withheld

    def facts(self, submission: Submission) -> SampleFacts:
        """Return the facts about the labelled sample that are stored with a submission's run.

        They include how many rows were drawn, and how many of them lack a label. Call `join` first.
        """
        assert self._weighed is not None
        return SampleFacts(
            rows=self._samples[-1].rows,
            alerts=submission.alerts,
            drawn=self._samples[-1].labels,
            missing=self._weighed.missing,
            ignored=self._not_drawn,
        )

    def _weigh(self, scored: Rows) -> Weighed:
        """Compute a sampling weight for each row that was drawn for labelling and has a label.

        The labels of rows that were not drawn are discarded.
        """
        assert scored.ids is not None and self.truth.ids is not None
        has_label = _has_label(scored, self.truth)
        drawn = np.concatenate(drawn_by_stratum(self._samples))
        missing, matched = int((~has_label[drawn]).sum()), int(has_label.sum())
        self._not_submitted = len(self.truth) - matched
        self._not_drawn = matched - (len(drawn) - missing)
        self._check_unmatched(missing, len(drawn))
        weighed = weigh(self._samples, has_label)
        self.truth = self.truth.take(shared_places(self.truth.ids, scored.ids[weighed.places])[0])
        if missing:
            self.notes.append(
                f"{missing:,} of the {len(drawn):,} drawn rows ({percent(missing / len(drawn))}) "
                "have no label. The other rows of their strata weigh more in their place. That "
                "assumes that the labels are missing at random within a stratum; if hard or "
                "positive rows were skipped, the figures are biased."
            )
        if self._not_drawn:
            self.notes.append(
                f"Ignored the labels of {counted(self._not_drawn, 'row')} that `sample` did not "
                "draw. Nothing says how they were chosen, so they could bias the figures."
            )
        if self._not_submitted:
            self.notes.append(
                f"Left out of every run: {counted(self._not_submitted, 'labelled row')} with no "
                "score."
            )
        return weighed

    def _check_unmatched(self, missing: int, drawn: int) -> None:
        """Raise an error for drawn rows without a label and for unknown ids, unless allowed."""
        if missing == drawn:
            raise InputError(
                f"None of the {counted(drawn, 'row')} that `sample` drew is among the "
                f"{len(self.truth):,} that have labels. Check the file and {option('id_col')}. "
                "Nothing was revealed."
            )
        if self._may_drop or not (missing or self._not_submitted):
            return
        problems = []
        if missing:
            problems.append(f"{missing:,} of the {drawn:,} drawn rows have no label.")
        if missing and len(self._samples) > 1:
            problems.append(f"The file must have the rows of all {len(self._samples)} draws.")
        if self._not_submitted:
            problems.append(
                f"The file has {counted(self._not_submitted, 'id')} never submitted; a spreadsheet "
                "may have changed long numbers or leading zeros."
            )
        raise InputError(
            f"{' '.join(problems)} Nothing was revealed, and a set is revealed only once. Complete "
            f"the labels, or pass {option('drop_missing', True)}, which assumes that the rows "
            "without a label are like the other rows of their strata."
        )


def _has_label(scored: Rows, truth: Rows) -> Mask:
    assert scored.ids is not None and truth.ids is not None
    has_label = np.zeros(len(scored), bool)
    has_label[shared_places(truth.ids, scored.ids)[1]] = True
    return has_label


def without_guards(truth: Predictions, samples: Sequence[Sample]) -> Predictions:
    """Restore the ids that `sample` wrote with a leading apostrophe to be safe in a spreadsheet.

    Return the labelled rows under their original ids.
    """
    assert truth.ids is not None
    guarded = {
        int(written, 16): int(original, 16)
        for known in samples
        for written, original in (known.guarded_ids or {}).items()
    }
    if not guarded:
        return truth
    ids = np.array([guarded.get(found, found) for found in truth.ids.tolist()], np.uint64)
    if len(np.unique(ids)) < len(ids):
        raise InputError(
            "The labels have an id twice: once with the apostrophe that `sample` put before it, "
            "and once without. Keep one line for each row. Nothing was changed."
        )
    return replace(truth, ids=ids).take(np.argsort(ids))


def refuse_other_sample(samples: Sequence[Sample], scored: Rows, truth: Rows) -> None:
    """Raise an error if a set that was not sampled is given the labels of another set's sample.

    `samples` are the draws on the same ids elsewhere in the log. Their rows are mostly alerts, so
    without their weights they would make any model look far better or worse than it is.
    """
    if not samples or len(truth) >= len(scored):
        return
    has_label, drawn = _has_label(scored, truth), np.zeros(len(scored), bool)
    for known in samples:
        drawn[np.concatenate(drawn_by_stratum([known]))] = True
    if 2 * np.count_nonzero(has_label & drawn) > np.count_nonzero(has_label) and not drawn.all():
        raise InputError(
            f"These labels are for the rows that were sampled as {quoted(samples[0].test_set)} in "
            f"{quoted(samples[0].experiment)}, and would be biased without their weights. Nothing "
            "was revealed. Run `evallog sample` on this set too: it draws the same rows as far as "
            "it can, so many of these labels will serve again."
        )
