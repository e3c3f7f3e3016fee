"""`verify --recompute`: a run's threshold and numbers, worked out again from what is kept."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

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
from evallog.evaluation.folds import cross_fit, measure_folds
from evallog.evaluation.requests import Rates, RunInfo
from evallog.evaluation.runs import reported_run, summarize_run
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.curves import Curve
from evallog.metrics.measure import decided, measure_decided, measure_groups
from evallog.metrics.quality import score_quality
from evallog.metrics.tally import SCORE_METRICS

Load = Callable[[DataSet | None], Predictions | None]


def replay(run: RunRecord, plan: PlanVersion, load: Load) -> Iterator[tuple[str, Any, Any]]:
    """Each field that comes out differently, with its recorded and its recomputed value."""
    try:
        again = _from_rates(run, plan) if run.reported else _from_rows(run, plan, load)
        recorded, recomputed = _numbers(run), _numbers(again)
    except (InputError, ArithmeticError, AssertionError, LookupError, TypeError, ValueError):
        # Only an entry that evallog did not write can fail to be worked out at all.
        yield "confusion", plain(run.measurement.cells), "nothing that is possible"
        return
    for name in recomputed | recorded:
        # The slope is fitted, and another processor may stop a step sooner.
        tolerance = 1e-5 if name == "calibration" else 1e-9
        if not _close(recorded.get(name), recomputed.get(name), tolerance):
            yield name, recorded.get(name), recomputed.get(name)


def _from_rates(run: RunRecord, plan: PlanVersion) -> RunRecord:
    info = RunInfo(run.experiment, run.model, source=run.threshold_source)
    again = reported_run(info, plan, Rates.of(run.reported or {}))
    # An import may state these beside the rates, which cannot give them.
    areas = {name: getattr(run.measurement, name) for name in SCORE_METRICS}
    return replace(again.with_decision(threshold=run.threshold), metrics=again.metrics | areas)


def _from_rows(run: RunRecord, plan: PlanVersion, load: Load) -> RunRecord:
    """From the kept predictions; where there are none, from the run's own counts."""
    threshold, measurement, groups, folds = run.cut, run.measurement, run.groups, run.folds
    chosen = run.evidence == "verified" and run.basis == "scores"
    if validation := load(run.validation) if chosen or folds else None:
        # Before schema 0003, no choice allowed for labels that were sampled by score.
        sampled = bool(run.choice and run.choice.get("sampled"))
        if chosen:
            threshold = choose_threshold(
                validation, Curve.of(validation), plan.terms, notice_sampling=sampled
            ).threshold
        if folds and accepted_choice(run.choice):
            folds = cross_fit(validation, plan.terms, notice_sampling=sampled)
        elif folds:
            folds = measure_folds(validation, lambda *_: threshold)
    clusters, quality = run.clusters, run.score_quality
    if rows := load(run.data):
        repeats = decided(rows, threshold, folds)
        measurement, groups = (
            measure_decided(repeats, plan.terms),
            measure_groups(repeats, plan.terms),
        )
        clusters = describe_clusters(repeats[0], [each.predicted for each in repeats], run.focus)
        # The first release did not store it.
        quality = quality and score_quality(rows, sampled=run.measurement.sampled)
        if quality and run.lower_is_positive:
            quality = quality._replace(calibration=None)
    # Scores with no validation set on record, or bare counts, verify nothing.
    verifiable = run.basis == "class_scores" or (run.basis == "scores" and run.validation)
    totals, metrics, floors_met = summarize_run(measurement, run.classes, folds, plan.terms)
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
    groups = {
        f"groups.{column}.{value}": [plain(each.cells), _spread(each)]
        for column, by_value in run.groups.items()
        for value, each in by_value.items()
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
        "folds": [[each.threshold, plain(each.measurement.cells)] for each in run.folds or ()],
        **_of_scores(run.score_quality),
    }


def _of_scores(quality: ScoreQuality | None) -> dict[str, Any]:
    if quality is None:
        return {}
    figures: list[tuple[str, Any]] = sorted((quality.calibration or {}).items())
    return {
        "intervals": [ends for _, ends in sorted(quality.intervals.items())],
        "calibration": [[each["value"], each["interval"]] for _, each in figures],
    }


def _spread(measurement: Measurement) -> list[Any] | None:
    spread = measurement.spread
    return spread and [[error for _, (error, _) in sorted(spread.errors.items())], *spread[1:]]


def _close(first: Any, second: Any, tolerance: float) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(_close(*pair, tolerance) for pair in pairs)
    if isinstance(first, int | float) and isinstance(second, int | float):
        return math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance / 1000)
    return bool(first == second)
