"""Finds how a tested model had done in development, and whether it then fell on test."""

from typing import Literal, NamedTuple

import numpy as np

from evallog.basics.terms import Terms, direction
from evallog.basics.values import defined, mean
from evallog.entries.events import Measurement, RunRecord, accepted_choice
from evallog.metrics.cells import Cells
from evallog.metrics.draws import SEED
from evallog.metrics.intervals import Uncertainty, interval
from evallog.metrics.measure import pooled
from evallog.metrics.tally import Tally
from evallog.results.shapes import Interval
from evallog.store.experiment import Experiment


class ValidationSummary(NamedTuple):
    """The few figures that a tested run keeps of the rows on which its threshold was chosen."""

    rows: float
    support: float
    # The plan's metric. With several labels to a row, the three rates are macro averages.
    value: float | None
    recall: float | None
    precision: float | None
    weighted: bool = False
    # The confusion matrix, where the figures above determine it.
    cells: Cells | None = None


class Development(NamedTuple):
    """A model's result on the rows that it was developed on, in the metric of its plan."""

    stage: Literal["cross-validation", "validation"]
    value: float | None
    # The run that holds the result. That is the tested run itself if it brought its own validation.
    run: RunRecord
    # Exactly one of these is set. Of plain validation rows, a tested run keeps only a summary.
    measurement: Measurement | None = None
    summary: ValidationSummary | None = None


class Change(NamedTuple):
    """How much better a model did on test than in development. A fall is negative."""

    gain: float
    # None where too little is known of the development rows.
    interval: Interval | None

    @property
    def is_clear_fall(self) -> bool:
        """Return whether the result fell by more than the chance of the rows explains."""
        return self.interval is not None and self.interval[1] < 0


class Developments:
    """Looks up the development results of an experiment's tested runs."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._drafts = [run for run in experiment.standing if run.split == "validation"]

    def of(self, run: RunRecord) -> Development | None:
        """Return the best evidence of how a tested run's model did in development, or None.

        A cross-validation is preferred, since it is not measured on the rows that chose its
        thresholds. It may be the run's own, or another run of the same model and params.
        """
        if run.split != "test":
            return None
        terms = self._experiment.terms_of(run)
        alike = (draft for draft in self._drafts if self._is_draft_of(draft, run))
        if drafts := [draft for draft in alike if self._experiment.terms_of(draft) == terms]:
            best = max(drafts, key=lambda draft: _relevance(draft, run))
            return _measured(best, best.measurement, terms)
        if run.folds:
            repeats = len({fold.repeat for fold in run.folds})
            whole = pooled([fold.measurement for fold in run.folds], repeats)
            return _measured(run, whole._replace(out_of_fold=True), terms)
        summary = _summary_of_labels(run) if run.multi_label else _summary(run)
        return Development("validation", summary.value, run, summary=summary) if summary else None

    def _is_draft_of(self, draft: RunRecord, run: RunRecord) -> bool:
        """Return whether a validation run measured a tested run's model, under whatever terms."""
        if draft.classes != run.classes or draft.model != run.model:
            return False
        if run.threshold_from in draft.ids:
            return not draft.other_params(run.params)
        if draft.candidate.params != run.candidate.params:
            return False
        if draft.model_version not in (None, run.model_version):
            return False
        if draft.seed == run.seed and run.validation in (None, draft.validation):
            return True
        # A cross-validation trains its own models, so it speaks for any seed.
        return draft.cross_validated and not run.folds


def _summary(run: RunRecord) -> ValidationSummary | None:
    choice = accepted_choice(run.choice)
    # A choice under other terms has its value in another metric, or with another β.
    if choice is None or "plan_version" in choice:
        return None
    rows, support, weighted = choice["rows"], choice["support"], run.chosen_by_weight
    recall, precision, cells = choice["recall"], choice["precision"], None
    has_weights = weighted or (run.validation is not None and run.validation.weights is not None)
    counts_rows = run.binary and not has_weights and not run.measurement.by_incident
    if counts_rows and recall and precision:
        hits = round(recall * support)
        false_alarms = round(hits / precision) - hits
        cells = Cells(hits, false_alarms, support - hits, rows - support - false_alarms)
    return ValidationSummary(rows, support, choice["value"], recall, precision, weighted, cells)


def _summary_of_labels(run: RunRecord) -> ValidationSummary | None:
    """Return the means of the labels' figures on validation, taken as for a run's own metrics.

    The rows are those of the label that was assessed most often.
    """
    summaries = [summary for part in run.parts.values() if (summary := _summary(part))]
    with_positives = [summary for summary in summaries if summary.support]
    if len(summaries) < len(run.parts) or not with_positives:
        return None
    return ValidationSummary(
        rows=max(summary.rows for summary in summaries),
        support=sum(summary.support for summary in summaries),
        value=mean(summary.value or 0 for summary in with_positives),
        recall=mean(summary.recall for summary in with_positives),
        precision=mean(summary.precision or 0 for summary in with_positives),
        weighted=any(summary.weighted for summary in summaries),
    )


def _relevance(draft: RunRecord, run: RunRecord) -> tuple[bool, bool, bool, int]:
    """Return a key by which the validation run that best shows a model's development is largest."""
    is_source = run.threshold_from in draft.ids
    return draft.cross_validated, is_source, draft.seed == run.seed, draft.entry


def _measured(run: RunRecord, measurement: Measurement, terms: Terms) -> Development:
    value = defined(Tally.of(measurement, len(run.classes)).metric(terms.metric, terms))
    if measurement.out_of_fold:
        return Development("cross-validation", value, run, measurement)
    return Development("validation", value, run, measurement)


def change_on_test(development: Development, run: RunRecord, terms: Terms) -> Change | None:
    """Return how a model's result on test differs from that in development, or None if unknown.

    The two sets have different rows, so their bootstrap draws are independent.
    """
    tested, sign = run.metrics[terms.metric], direction(terms.metric)
    if tested is None or development.value is None:
        return None
    gain = sign * (tested - development.value)
    measurement = development.measurement
    # A run's own folds keep no spread between clusters, and would give too narrow an interval.
    if measurement is None or (run.measurement.spread and not measurement.spread):
        return Change(gain, None)
    rng = np.random.default_rng(SEED)
    before, after = (
        Uncertainty(part, len(run.classes), rng=rng).draws(terms.metric, terms)
        for part in (measurement, run.measurement)
    )
    return Change(gain, interval(sign * (after - before), gain))
