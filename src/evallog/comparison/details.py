"""Works out the parts of a run's JSON that are not stored, such as its intervals."""

from collections import Counter
from collections.abc import Sequence

from evallog.basics.terms import Metric, Terms, direction
from evallog.basics.values import Json, defined, plain
from evallog.comparison.deployment import deployment
from evallog.comparison.incident_figures import incident_figures, row_figures
from evallog.comparison.pairing import Load
from evallog.entries.events import RunRecord, ScoreQuality, own_scale, was_declined
from evallog.metrics import quality
from evallog.metrics.fold_areas import mean_of_folds
from evallog.metrics.intervals import Uncertainty, interval
from evallog.metrics.sampling import is_sampled
from evallog.metrics.tally import IncidentTally, LabelTally, Tally, all_metrics, totals
from evallog.results.shapes import (
    ClassRow,
    CrossValidation,
    FoldRow,
    Interval,
    LabelRow,
    ThresholdChoice,
)
from evallog.store.savings import metrics_under


def lacks_score_quality(run: RunRecord) -> bool:
    """Return whether a run's calibration and its intervals of ROC AUC must be computed afresh.

    They are then computed from the stored scores, as is the interval of average precision. Schema
    0001 did not store these figures, and schema 0002 did not allow for labels sampled by score.
    """
    measurement = run.measurement
    if run.multi_label:
        return False
    if measurement.roc_auc is None or run.data.rows is None or measurement.by_incident:
        return False
    outdated = not measurement.sampled and is_sampled(measurement, len(run.classes))
    return run.score_quality is None or outdated


def score_quality(run: RunRecord, load: Load) -> ScoreQuality | None:
    """Return a run's calibration, and the intervals of its average precision and ROC AUC.

    Where the log lacks up-to-date figures, they are computed from the run's stored scores.
    """
    rows = load(run.data) if lacks_score_quality(run) else None
    return quality.score_quality(rows) if rows else run.score_quality


def run_details(
    run: RunRecord, terms: Terms, scores: ScoreQuality | None, intervals: Sequence[Metric]
) -> Json:
    """Return the attributes of a `Run` that are worked out on demand, by their names.

    `intervals` names the metrics of the whole run whose intervals are drawn.
    """
    whole, submitted = Uncertainty(run.measurement, len(run.classes)), run.submitted
    details = {
        "intervals": whole.metrics(terms, intervals) | (scores.intervals if scores else {}),
        "calibration": scores and scores.calibration,
        "columns": run.columns,
        "submission": submitted and {"id": submitted.id, "by": submitted.by, "at": submitted.at},
        "classes": {} if run.multi_label else class_rows(run, whole),
        "deployment": None if run.multi_label else deployment(run, terms),
        "git": run.git,
        "metric": terms.metric,
        "floors": terms.floors,
        "class_order": run.classes,
        "majority_baseline": majority_baseline(whole),
        "weighted": run.weighted,
        "threshold_choice": _choice(run),
        "origin": run.origin,
        "notes": run.notes,
        "clusters": run.clusters,
        "incidents": incident_figures(run.measurement, terms),
        "by_row": row_figures(run.measurement, run.classes, terms),
        "cross_validation": cross_validation(run, terms),
    }
    return details | _label_details(run, terms, whole)


def _label_details(run: RunRecord, terms: Terms, whole: Uncertainty) -> Json:
    """Return what only a multi-label run has: each label's figures, and the micro averages."""
    if not run.multi_label:
        return dict.fromkeys(("by_label", "micro", "micro_intervals", "worst_label"))
    summed = run.measurement._replace(by_label=None, average_precision=None, roc_auc=None)
    micro = all_metrics(Tally.of(summed, 2), summed, terms)
    return {
        "by_label": {
            label: label_row(part, terms.of_label(label)) for label, part in run.parts.items()
        },
        "micro": micro,
        "micro_intervals": {
            name: None if value is None else whole.micro(name, terms)
            for name, value in micro.items()
        },
        "worst_label": worst_label(run, terms),
    }


def worst_label(run: RunRecord, terms: Terms) -> str:
    """Return the label with the worst value of the plan's metric, among those with positives."""
    merits = {
        label: direction(terms.metric) * (part.metrics[terms.metric] or 0)
        for label, part in run.parts.items()
        if part.totals.support
    }
    return min(merits, key=merits.__getitem__)


def label_row(part: RunRecord, terms: Terms) -> LabelRow:
    """Return one label's figures, which are those of a two-class run on that label alone."""
    scores = part.score_quality
    intervals = Uncertainty(part.measurement, 2).metrics(terms)
    return LabelRow(
        threshold=part.threshold,
        shared_threshold=part.shared_threshold,
        beta=part.beta,
        rows=part.measurement.rows,
        support=part.totals.support,
        prevalence=part.totals.prevalence,
        alerts=part.alerts,
        confusion=part.measurement.confusion(part.classes),
        metrics=metrics_under(part, terms),
        intervals=intervals | (scores.intervals if scores else {}),
        floors=terms.floors,
        floors_met=part.floors_met,
        threshold_choice=_choice(part),
        calibration=scores.calibration if scores else None,
        deployment=deployment(part, terms) if 0 < part.totals.prevalence < 1 else None,
    )


def label_estimate(part: RunRecord, terms: Terms) -> tuple[float | None, Interval | None]:
    """Return one label's value of the plan's metric and its interval, if it has positives."""
    if not part.totals.support:
        return None, None
    value = metrics_under(part, terms)[terms.metric]
    return value, Uncertainty(part.measurement, 2).metric(terms.metric, terms)


def cross_validation(run: RunRecord, terms: Terms) -> CrossValidation | None:
    """Return a run's figures for each fold, or None if the run has no folds."""
    if not run.folds:
        return None
    rows = []
    for repeat, fold, threshold, measurement in run.folds:
        tally = Tally.of(measurement, len(run.classes))
        support, _, alerts, _ = totals(tally, run.focus)
        rows.append(
            FoldRow(
                repeat=repeat,
                fold=fold,
                threshold=own_scale(threshold, run.lower_is_positive),
                rows=measurement.rows,
                support=support,
                alerts=alerts,
                confusion=measurement.confusion(run.classes),
                metrics=all_metrics(tally, measurement, terms),
            )
        )
    sizes = Counter(fold.repeat for fold in run.folds)
    return CrossValidation(
        folds=sizes[run.folds[0].repeat],
        repeats=len(sizes),
        by_fold=rows,
        mean_of_folds=mean_of_folds(run),
    )


def majority_baseline(whole: Uncertainty) -> float | None:
    """Return the accuracy of always predicting the commonest class."""
    if isinstance(whole.point, IncidentTally | LabelTally):
        return None
    return defined(max(whole.point.support / whole.point.support.sum()))


def _choice(run: RunRecord) -> ThresholdChoice | None:
    """Return the details of how a run's decision threshold was chosen.

    Scores for which lower means positive are stored negated, so their thresholds are negated back.
    """
    if not run.choice:
        return None
    choice: ThresholdChoice = {**run.choice, "weighted": run.chosen_by_weight}
    if run.lower_is_positive and (ends := choice["feasible_range"]):
        choice["feasible_range"] = {**ends, "low": 0.0 - ends["high"], "high": 0.0 - ends["low"]}
    verified = run.evidence == "verified"
    if verified and run.threshold is not None and (ends := choice["feasible_range"]):
        # The stored range runs from score to score, but a threshold lies midway between two scores.
        # It may thus be just outside that range, with the same decisions as the range's end.
        low, high = min(ends["low"], run.threshold), max(ends["high"], run.threshold)
        choice["feasible_range"] = {**ends, "low": low, "high": high}
    if run.lower_is_positive and was_declined(choice):
        choice["declined"] = 0.0 - choice["declined"]
    return choice


def class_rows(run: RunRecord, whole: Uncertainty) -> dict[str, ClassRow]:
    """Return each class's support, recall, precision and recall interval, worst recall first.

    With two classes the positive class comes first. The figures always count rows. A run that is
    judged by incidents gets no intervals here, because its rows are not independent.
    """
    tally, drawn = whole.point, whole.drawn_recalls
    if run.measurement.by_incident:
        tally, drawn = Tally.of(run.measurement.by_row, 2), drawn[:0]
    recalls, precisions = tally.recalls, tally.precisions
    used = [
        at for at in range(len(run.classes)) if tally.support[at] != 0 or tally.predicted[at] != 0
    ]
    used.sort(
        key=lambda at: -at if run.binary else (not tally.support[at], defined(recalls[at]) or 0)
    )
    return {
        run.classes[at]: {
            "support": plain(defined(tally.support[at])),
            "recall": defined(recalls[at]),
            "precision": defined(precisions[at]),
            "recall_interval": interval(drawn[:, at], recalls[at]),
        }
        for at in used
    }
