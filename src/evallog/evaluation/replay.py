"""`verify --recompute`: computes a run's threshold and metrics again from its kept rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from evallog.basics.terms import Terms
from evallog.basics.values import plain
from evallog.datasets.predictions import Predictions
from evallog.entries.events import (
    DataSet,
    Measurement,
    PlanVersion,
    RunRecord,
    ScoreQuality,
    accepted_choice,
    own_scale,
)
from evallog.errors import InputError
from evallog.evaluation.folds import cross_fit, measure_folds, measure_folds_again
from evallog.evaluation.requests import Rates, RunInfo
from evallog.evaluation.runs import reported_run, summarize_run
from evallog.evaluation.threshold_rules import Splits, ThresholdRule
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.curves import Curve
from evallog.metrics.measure import decided, measure_decided, measure_groups
from evallog.metrics.quality import score_quality
from evallog.metrics.tally import SCORE_METRICS, Tally

Load = Callable[[DataSet | None], Predictions | None]

# A judgement: another processor or library version may differ by this much in rounding.
_ROUNDING_ERROR = 1e-9
# The calibration slope is fitted by iteration, which another processor may stop a step sooner.
_FITTING_ERROR = 1e-5
# Only an entry that evallog did not write can fail to be worked out at all, with one of these.
IMPOSSIBLE = (InputError, ArithmeticError, AssertionError, LookupError, TypeError, ValueError)


def replay(
    run: RunRecord,
    plan: PlanVersion,
    load: Load,
    chosen_under: PlanVersion | None = None,
    rule: ThresholdRule | None = None,
) -> Iterator[tuple[str, Any, Any]]:
    """Recompute a run, and yield (name, recorded, recomputed) for each figure that differs.

    `chosen_under` is the plan that the threshold was chosen under, if that is not the run's own.
    `rule` is how it was chosen, where the run is one label of a multi-label run.
    """
    tuning_terms = (chosen_under or plan).terms
    try:
        if run.reported:
            again = _from_rates(run, plan)
        else:
            again = _from_rows(run, plan, load, tuning_terms, rule)
        yield from differences(run, again)
    except IMPOSSIBLE:
        yield "confusion", plain(run.measurement.cells), "nothing that is possible"


def differences(run: RunRecord, again: RunRecord) -> Iterator[tuple[str, Any, Any]]:
    """Yield (name, recorded, recomputed) for each figure in which two versions of a run differ."""
    recorded, recomputed = _numbers(run), _numbers(again)
    for name in recomputed | recorded:
        tolerance = _FITTING_ERROR if name == "calibration" else _ROUNDING_ERROR
        if not _close(recorded.get(name), recomputed.get(name), tolerance):
            yield name, recorded.get(name), recomputed.get(name)


def _from_rates(run: RunRecord, plan: PlanVersion) -> RunRecord:
    """Recompute a run that was reported as rates, from those rates as they were typed."""
    info = RunInfo(run.experiment, run.model, source=run.threshold_source)
    again = reported_run(info, plan, Rates.of(run.reported or {}))
    # An import may state average precision and ROC AUC, which the rates cannot give.
    areas = {name: getattr(run.measurement, name) for name in SCORE_METRICS}
    return replace(again.with_decision(threshold=run.threshold), metrics=again.metrics | areas)


def _from_rows(
    run: RunRecord, plan: PlanVersion, load: Load, tuning_terms: Terms, rule: ThresholdRule | None
) -> RunRecord:
    """Recompute a run from its kept predictions or, if none are kept, from its stored counts."""
    threshold, measurement, groups, folds = run.cut, run.measurement, run.groups, run.folds
    chosen = run.evidence == "verified" and run.basis == "scores"
    if validation := load(run.validation) if chosen or folds else None:
        # Before schema 0003, no choice allowed for labels that were sampled by score.
        sampled = bool(run.choice and run.choice.get("sampled"))
        # A threshold stays frozen when the labels that it was chosen on are corrected.
        frozen = bool(run.choice and run.choice.get("labels_corrected"))
        point = None
        if rule and accepted_choice(run.choice) and not frozen:
            point = rule.apply(Splits(validation), tuning_terms)
            threshold = point.threshold
        elif chosen and not frozen:
            threshold = choose_threshold(
                validation, Curve.of(validation), tuning_terms, notice_sampling=sampled
            ).threshold
        if folds and frozen:
            folds = measure_folds_again(validation, folds, plan.terms)
        elif folds and point:
            folds = point.folds
        elif folds and accepted_choice(run.choice):
            folds = cross_fit(validation, plan.terms, notice_sampling=sampled)
        elif folds:
            folds = measure_folds(validation, lambda *_: threshold, plan.terms)
    clusters, quality = run.clusters, run.score_quality
    if rows := load(run.data):
        repeats = decided(rows, threshold, folds)
        measurement, groups = (
            measure_decided(repeats, plan.terms),
            measure_groups(repeats, plan.terms),
        )
        clusters = describe_clusters(repeats[0], [part.predicted for part in repeats], run.focus)
        # The first release stored no figures of score quality, so its runs have none to compare.
        quality = quality and score_quality(rows, sampled=run.measurement.sampled)
        if quality and run.lower_is_positive:
            quality = quality._replace(calibration=None)
    # Scores with no validation set on record, or bare counts, verify nothing.
    verifiable = run.basis == "class_scores" or (run.basis == "scores" and run.validation)
    totals, metrics, floors_met = summarize_run(measurement, run.classes, folds, plan.terms)
    if run.label is not None:
        floors_met = not Tally.of(measurement, 2).missed_floors(plan.terms)
    decision = replace(
        run.decision,
        threshold=own_scale(threshold, run.lower_is_positive),
        evidence=run.evidence if verifiable else "declared",
        folds=folds,
    )
    return replace(
        run,
        decision=decision,
        beta=plan.terms.beta,
        measurement=measurement,
        groups=groups,
        clusters=clusters,
        score_quality=quality,
        totals=totals,
        metrics=metrics,
        floors_met=floors_met,
    )


def _numbers(run: RunRecord) -> dict[Any, Any]:
    """Return every figure of a run that can be recomputed, by the name that `verify` reports."""
    groups = {
        f"groups.{column}.{value}": [
            plain(group.cells),
            _spread(group),
            *_costs(group),
            *(group.incidents or ()),
        ]
        for column, by_value in run.groups.items()
        for value, group in by_value.items()
    }
    return {
        "threshold": run.threshold,
        "evidence": run.evidence,
        "beta": run.beta,
        "rows": run.measurement.rows,
        "confusion": plain(run.measurement.cells),
        "floors_met": run.floors_met,
        **run.totals._asdict(),
        **run.metrics,
        **groups,
        "clusters": run.clusters and [value for _, value in sorted(run.clusters.items())],
        "spread": _spread(run.measurement),
        "average_spread": [
            sorted(map(list, errors.items())) for errors in run.measurement.average_spread or ()
        ],
        "costs": _costs(run.measurement),
        "incidents": list(run.measurement.incidents or ()),
        "folds": [[fold.threshold, plain(fold.measurement.cells)] for fold in run.folds or ()],
        **_of_scores(run.score_quality),
    }


def _of_scores(quality: ScoreQuality | None) -> dict[str, Any]:
    if quality is None:
        return {}
    figures: list[tuple[str, Any]] = sorted((quality.calibration or {}).items())
    return {
        "intervals": [ends for _, ends in sorted(quality.intervals.items())],
        "calibration": [[figure["value"], figure["interval"]] for _, figure in figures],
    }


def _costs(measurement: Measurement) -> list[Any]:
    costs = measurement.costs
    return [plain(costs.cells), costs.squared_costs, costs.rows_for_most] if costs else []


def _spread(measurement: Measurement) -> list[Any] | None:
    spread = measurement.spread
    if spread is None:
        return None
    errors = [error for _, (error, _) in sorted(spread.errors.items())]
    return [errors, spread.size, spread.recall_effects, spread.precision_effects]


def _close(first: Any, second: Any, tolerance: float) -> bool:
    """Return whether two numbers, or two nested lists of them, agree to a relative tolerance."""
    if isinstance(first, list) and isinstance(second, list):
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(_close(*pair, tolerance) for pair in pairs)
    if isinstance(first, int | float) and isinstance(second, int | float):
        return math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance / 1000)
    return bool(first == second)
