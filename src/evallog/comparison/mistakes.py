"""Finds the stored rows that a run gets wrong, and those on which only one of two runs is right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import ABSTAINED, NO_ANSWER
from evallog.comparison.incident_mistakes import incident_changes, missed_and_false
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.series import Timeline
from evallog.entries.events import RunRecord
from evallog.metrics.measure import decided

Places = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class DecidedRows:
    """The stored rows of a validation or test set, with the class that a run predicts for each.

    Each array has one line for each repeat of a cross-validation, and otherwise a single line.
    """

    run: RunRecord
    rows: Predictions

    @cached_property
    def repeats(self) -> list[Predictions]:
        """Return the rows with their predicted classes, once for each repeat."""
        rows = self.rows
        if rows.repeats and not self.run.folds:
            # These are a source run's folds, of which this run has only the one threshold.
            parts = map(rows.with_outputs, rows.repeats.values())
            return [replace(part, predicted=part.decide(self.run.cut)) for part in parts]
        return decided(rows, self.run.cut, self.run.folds)

    @cached_property
    def predicted(self) -> NDArray[Any]:
        """Return the code of each row's predicted class."""
        return np.array([repeat.predicted for repeat in self.repeats])

    @cached_property
    def wrong(self) -> Mask:
        """Return whether each row's predicted class differs from its label, if it has one."""
        differs: Mask = self.predicted != self.rows.labels
        return differs if self.rows.has_label is None else differs & self.rows.has_label

    @cached_property
    def _kept_scores(self) -> Floats | None:
        """Return each row's score as the log stores it, or None if the run has no scores.

        With many classes, that is the score of the predicted class.
        """
        if self.rows.row_scores is None:
            return None
        if self.rows.class_scores is None:
            return np.array([repeat.scores for repeat in self.repeats])
        every_row = np.arange(len(self.rows))
        lines = []
        for repeat, predicted in zip(self.repeats, self.predicted, strict=True):
            assert repeat.class_scores is not None
            scores = repeat.class_scores[every_row, predicted]
            lines.append(np.where(predicted == ABSTAINED, np.nan, scores))
        return np.array(lines)

    @cached_property
    def scores(self) -> Floats:
        """Return each row's score as the user gave it, or NaN where the run has no scores."""
        if self._kept_scores is None:
            return np.full(self.predicted.shape, np.nan)
        return 0.0 - self._kept_scores if self.run.lower_is_positive else self._kept_scores

    @cached_property
    def confidence(self) -> Floats:
        """Return how sure the model is of each decision, as a number that serves for sorting.

        With two classes that is the score's distance from the threshold, in log-odds where the
        scores are probabilities. With many classes it is the score of the predicted class.
        """
        scores = self._kept_scores
        if scores is None:
            return np.zeros(self.predicted.shape)
        if not self.rows.binary:
            return np.nan_to_num(scores, nan=-np.inf)
        thresholds = np.array(list(map(self._thresholds, range(len(scores)))))
        if self._peak_scores is not None:
            from_peak: Floats = np.abs(_margins(self._peak_scores, thresholds))
            return from_peak
        above = _margins(scores, thresholds)
        distance: Floats = np.where(self.predicted == 1, above, -above)
        return distance

    @cached_property
    def _peak_scores(self) -> Floats | None:
        """Return the rows' scores, with the first row of each incident or alarm given its peak
        score.

        An incident is a stretch of positive rows, an alarm is a stretch of alerts, and the peak is
        the highest score in the stretch. Return None unless the run has scores and is judged by
        incidents.
        """
        if self._kept_scores is None or not self.run.measurement.by_incident:
            return None
        timeline, peaks = Timeline(self.rows), self._kept_scores.copy()
        for line, predicted in zip(peaks, self.predicted, strict=True):
            # The extra item lets a stretch end at the last row.
            in_order = np.append(line[timeline.order], -np.inf)
            for stretches in (
                timeline.stretches(predicted[timeline.order] == 1),
                timeline.incidents,
            ):
                bounds = np.column_stack(stretches).ravel()
                line[timeline.order[stretches.starts]] = np.maximum.reduceat(in_order, bounds)[::2]
        return peaks

    def _thresholds(self, line: int) -> Floats:
        """Return the decision threshold of each row, in one repeat of any cross-validation.

        The thresholds are on the scale of the stored scores, where higher always means positive.
        """
        repeat = self.repeats[line]
        assert repeat.scores is not None
        if repeat.folds and self.run.folds and self.run.basis == "scores":
            name = list(self.rows.repeats)[line]
            by_fold = {fold.name: fold.threshold for fold in self.run.folds if fold.repeat == name}
            thresholds = np.array([by_fold[fold] for fold in repeat.folds.values], float)
            return thresholds.take(repeat.folds.codes)
        cut = self.run.cut
        if cut is None:
            # The run goes by predicted classes. The lowest score that alerts is as good as a cut.
            cut = repeat.scores[repeat.predicted == 1].min(initial=repeat.scores.max())
        return np.full(len(repeat), cut)

    def peaks(self, lines: Places, rows: Places) -> dict[str, Floats]:
        """Return a column `peak_score` with the strongest score in each given incident or alarm.

        Each incident or alarm is given by its first row. The result is empty unless the run has
        scores and is judged by incidents.
        """
        if self._peak_scores is None:
            return {}
        peaks = self._peak_scores[lines, rows]
        return {"peak_score": 0.0 - peaks if self.run.lower_is_positive else peaks}

    def class_names(self, codes: NDArray[Any]) -> NDArray[Any]:
        """Return the names of the classes with the given codes."""
        # The code ABSTAINED is -1, and so picks the last name.
        return np.array([*self.rows.classes, NO_ANSWER], object).take(codes)

    def columns(self, lines: Places, rows: Places) -> dict[str, NDArray[Any]]:
        """Return the label, prediction, score and other stored values of some rows, as named
        columns.

        `lines` says from which repeat of a cross-validation each row's prediction is taken.
        """
        kept = self.rows
        columns = {
            "label": self.class_names(kept.labels[rows]),
            "predicted": self.class_names(self.predicted[lines, rows]),
            "score": self.scores[lines, rows],
        }
        if kept.has_label is not None:
            columns["label"][~kept.has_label[rows]] = None
        if self.run.label is not None:
            columns = {"for_label": np.full(len(rows), self.run.label, object), **columns}
        for name, amounts in (("weight", kept.weights), ("count", kept.counts)):
            if amounts is not None:
                columns[name] = amounts[rows]
        if kept.times is not None:
            times = np.datetime_as_string(kept.times[rows].astype("M8[us]"), "auto")
            columns["time"] = times.astype(object)
        for name, amounts in kept.amounts.items():
            columns.setdefault(name, amounts[rows])
        if kept.repeats:
            folds = [outputs.folds for outputs in kept.repeats.values() if outputs.folds]
            names = np.array([np.array(fold.values, object)[fold.codes] for fold in folds])
            columns["fold"] = names[lines, rows]
        if len(kept.repeats) > 1:
            columns["repeat"] = np.array(list(kept.repeats), object)[lines]
        return columns


def _margins(scores: Floats, thresholds: Floats) -> Floats:
    """Return how far each score lies above its threshold, in log-odds for probabilities.

    With rare positives the threshold is often near 0. By plain distance, even a miss with a score
    of 0 would then come after nearly every false alarm.
    """
    # Where low scores are positive, probabilities are kept with a minus sign.
    for sign in (1, -1):
        chances, cuts = sign * scores, sign * thresholds
        if ((chances >= 0) & (chances <= 1) & (cuts > 0) & (cuts < 1)).all():
            margins: Floats = sign * (_log_odds(chances) - _log_odds(cuts))
            return margins
    return scores - thresholds


def _log_odds(chances: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        log_odds: Floats = np.nan_to_num(np.log(chances) - np.log1p(-chances))
    return log_odds


class Listed(NamedTuple):
    """The rows that the `errors` command lists, such as misses, the model's most
    confident first.
    """

    rows: Places
    # The repeat of a cross-validation in which each row is shown, as a line of `DecidedRows`.
    lines: Places
    kinds: NDArray[Any]
    # In how many repeats each row is of its kind.
    times: NDArray[Any]


def kinds_of(judged: DecidedRows, other: DecidedRows | None) -> dict[str, Mask]:
    """Return a mask of rows for each kind of mistake: missed, false alarm, or simply wrong.

    If another run is given, the kinds are instead the rows that this run fixed and that it broke.
    """
    if judged.run.measurement.by_incident:
        return _kinds_by_incident(judged, other)
    if other:
        return {"fixed": other.wrong & ~judged.wrong, "broken": judged.wrong & ~other.wrong}
    if not judged.rows.binary:
        return {"wrong": judged.wrong}
    positive = judged.rows.labels == 1
    return {"missed": judged.wrong & positive, "false-alarm": judged.wrong & ~positive}


def _kinds_by_incident(judged: DecidedRows, other: DecidedRows | None) -> dict[str, Mask]:
    """Mark the first row of each incident and of each false alarm that `errors` lists."""
    alerts = judged.predicted == 1
    if other is None:
        missed, false_alarms = missed_and_false(judged.rows, alerts)
        return {"missed": missed, "false-alarm": false_alarms}
    changes = incident_changes(judged.rows, other.predicted == 1, alerts)
    return {
        "fixed": changes.newly_caught | changes.cleared_false_alarms,
        "broken": changes.newly_missed | changes.new_false_alarms,
    }


def most_confident_first(judged: DecidedRows, kinds: dict[str, Mask]) -> Listed:
    """List the rows with the given kinds of mistake, those the model is most sure of first.

    In a repeated cross-validation, a row is listed once for each kind, from the repeat in which the
    model was most sure.
    """
    parts: list[Sequence[NDArray[Any]]] = []
    for kind, chosen in kinds.items():
        rows = np.flatnonzero(chosen.any(axis=0))
        confidence = np.nan_to_num(judged.confidence[:, rows])
        lines = np.where(chosen[:, rows], confidence, -np.inf).argmax(axis=0)
        parts.append((rows, lines, np.full(len(rows), kind, object), chosen[:, rows].sum(axis=0)))
    listed = Listed(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((listed.rows, -judged.confidence[listed.lines, listed.rows]))
    return Listed(*(column[order] for column in listed))
