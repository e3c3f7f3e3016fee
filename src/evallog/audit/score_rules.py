"""Audit rules about a run's scores: their direction, their scale, and their calibration."""

import math
from collections.abc import Callable, Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.tails import Z, normal_chance
from evallog.basics.terms import Terms
from evallog.basics.wording import estimate, rate
from evallog.comparison.details import lacks_score_quality, score_quality
from evallog.entries.events import RunRecord, ScoreQuality
from evallog.metrics.fold_areas import mean_of_folds
from evallog.metrics.tally import effective_support
from evallog.results.shapes import Estimate

# A judgement: a calibration figure within this factor of 1 changes few decisions, however sure.
_MATTERS = 1.25
# A judgement, for speed: the audit reads the kept rows of this many runs that lack calibration.
_MOST_LOADED = 50
# A judgement: scores look inverted under this ROC AUC, if chance explains it under 1% of the time.
_INVERTED_BELOW, _ONE_PERCENT_TAIL = 0.4, 2.33
# Without signal, folds err together, since each trains on the others' test rows. This factor on
# the standard error was chosen on `benchmarks/fold_scales.py`.
_FOLD_ERROR_FACTOR = 1.5
# Pooling must cost this much ROC AUC, and this many standard errors. Both are judgements, and
# `benchmarks/fold_scales.py` measures how often they flag folds that share one scale.
_NOTABLE_LOSS, _STANDARD_ERRORS = 0.02, 1.5


def quality_of(context: AuditContext, run: RunRecord) -> ScoreQuality | None:
    """Return a run's calibration and area intervals, from its kept rows if none are stored."""
    if not lacks_score_quality(run):
        return run.score_quality
    return context.once(("quality", run.id), lambda: score_quality(run, context.load))


def spare_older_runs(context: AuditContext) -> None:
    """Exempt older runs from the audit's calibration check if their calibration is not stored.

    The check would have to load those runs' predictions, which is slow. The most recent such runs
    are still checked, and so is every run that has an alias.
    """
    older = list(filter(lacks_score_quality, context.experiment.standing))[:-_MOST_LOADED]
    spared = context.once("spared", set[str])
    spared.update({run.id for run in older} - context.experiment.alias_holders)
    wanted = filter(lacks_score_quality, context.experiment.standing)
    if sets := [run.data for run in wanted if run.id not in spared]:
        context.load.expect(sets)


def miscalibrated(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Note scores that, read as probabilities, are clearly too high, low, timid or extreme."""
    quality = None if run.id in context.once("spared", set[str]) else quality_of(context, run)
    if not quality or not (calibration := quality.calibration):
        return
    ratio, slope, faults = calibration["observed_expected"], calibration["slope"], []
    lucks = []
    if side := _side_of_one(ratio):
        lucks.append(_luck(ratio, math.sqrt))
        faults.append(
            f"too {'low' if side > 0 else 'high'} (observed over expected positives is "
            f"{estimate(ratio['value'], ratio['interval'])})"
        )
    backwards = (slope["value"] or 0) < 0
    # Pooled out-of-fold scores can slope backwards although no single model's scores do.
    misleading = backwards and run.cross_validated and not _looks_inverted(run)
    if (side := _side_of_one(slope)) and not misleading:
        lucks.append(_luck(slope, float))
        fault = "too timid" if side > 0 else "too extreme"
        if backwards:
            fault = "the wrong way round"
        faults.append(f"{fault} (the slope is {estimate(slope['value'], slope['interval'])})")
    if faults:
        yield Found(
            "info",
            f"As probabilities, the scores are {' and '.join(faults)}; 1 is ideal. A threshold "
            "chosen on validation does not depend on this.",
            luck=min(lucks),
        )


def _luck(figure: Estimate, scale: Callable[[float], float]) -> float:
    """Return the chance of an estimate this far from 1, as a share of what its interval leaves out.

    The interval must exclude 1. On the given scale the estimate is taken to be normal, as the
    square root of a count is.
    """
    value, ends = figure["value"], figure["interval"]
    assert value is not None and ends is not None
    reach = scale(value) - scale(ends[0] if value > 1 else ends[1])
    return normal_chance(Z * (scale(value) - 1) / reach) / normal_chance(Z) if reach else 0.0


def _side_of_one(figure: Estimate) -> int:
    """Return 1 if an estimate is well above 1, -1 if it is well below 1, and otherwise 0.

    The estimate must differ from 1 by a factor that matters, and its interval must exclude 1.
    """
    value, ends = figure["value"], figure["interval"]
    if value is None or ends is None:
        return 0
    low, high = ends
    if value >= _MATTERS and low > 1:
        return 1
    if value <= 1 / _MATTERS and high < 1:
        return -1
    return 0


def scores_inverted(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Warn where positives clearly score lower than negatives, as if the scores were reversed."""
    if _looks_inverted(run):
        where = " within the folds" if run.cross_validated else ""
        flag = " under --lower-is-positive" if run.lower_is_positive else ""
        yield Found(
            "warning",
            f"ROC AUC{where} is {rate(_auc_of_one_model(run))}, well under 0.5: the scores look "
            f"inverted{flag}.",
        )


def _auc_of_one_model(run: RunRecord) -> float | None:
    """Return the run's ROC AUC or, for a cross-validation, the mean of its folds' own AUCs."""
    return (mean_of_folds(run) if run.cross_validated else run.metrics)["roc_auc"]


def _looks_inverted(run: RunRecord) -> bool:
    area = _auc_of_one_model(run)
    if area is None or area >= _INVERTED_BELOW:
        return False
    if run.cross_validated:
        return 0.5 - area > _ONE_PERCENT_TAIL * _FOLD_ERROR_FACTOR * _auc_error(run, 0.5)
    return area == 0 or 0.5 - area > _ONE_PERCENT_TAIL * _auc_error(run, 0.5)


def _auc_error(run: RunRecord, area: float) -> float:
    """Return roughly the standard error of a ROC AUC of this size on the run's rows.

    At 0.5 this is the exact error of the Mann-Whitney statistic. Elsewhere it is scaled as the
    error of a share would be.
    """
    positives = max(effective_support(run.measurement, len(run.classes), run.focus), 1)
    rows = run.measurement.rows
    return math.sqrt(area * (1 - area) * (rows + 1) / (3 * positives * max(rows - positives, 1)))


def folds_differ_in_scale(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Warn where ranking the scores of all folds together gives a misleadingly low ROC AUC."""
    pooled = run.metrics["roc_auc"]
    if not run.cross_validated or pooled is None:
        return
    within = mean_of_folds(run)["roc_auc"]
    if within is None:
        yield Found(
            "warning" if pooled < 0.5 else "info",
            f"No fold holds more than one class, so the ROC AUC of {rate(pooled)} ranks scores "
            "from different models against each other. Leaving a row out moves the model away "
            "from that row's class, so a weak model can come out far under 0.5. These folds "
            "cannot show whether the scores point the right way.",
        )
    elif within - pooled > max(_NOTABLE_LOSS, _STANDARD_ERRORS * _auc_error(run, pooled)):
        yield Found(
            "warning",
            f"ROC AUC is {rate(within)} within the folds, but {rate(pooled)} with all folds' "
            "scores pooled, so the same score means different things in different folds. The "
            "pooled areas are too low for any one model, and one threshold will not suit them all.",
        )
