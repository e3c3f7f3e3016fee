"""`verify --recompute` for a multi-label run: each label as a two-class run, and then the whole."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from evallog.basics.values import plain
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet, PlanVersion, RunRecord
from evallog.evaluation.label_runs import join_runs
from evallog.evaluation.label_thresholds import LabelThreshold, PooledThresholds
from evallog.evaluation.replay import IMPOSSIBLE, differences, replay
from evallog.evaluation.runs import summarize_run
from evallog.metrics.measure import joined

LoadLabels = Callable[[DataSet | None], LabelPredictions | None]


def replay_labels(
    run: RunRecord, plans: Mapping[int, PlanVersion], load: LoadLabels
) -> Iterator[tuple[str, Any, Any]]:
    """Recompute a multi-label run, and yield (name, recorded, recomputed) where figures differ.

    `plans` holds the experiment's plans by version.
    """
    plan, validation, test = plans[run.plan_version], load(run.validation), load(run.test)
    rule = LabelThreshold(PooledThresholds(validation)) if validation else None

    def load_part(data: DataSet | None) -> Predictions | None:
        is_test = data and run.test and data.kept == run.test.kept
        rows = test if is_test else validation
        return rows.part(data.label) if data and data.label and rows else None

    try:
        for label, part in run.parts.items():
            version = part.choice.get("plan_version") if part.choice else None
            chosen_under = plans[version].of_label(label) if version else None
            for name, *figures in replay(part, plan.of_label(label), load_part, chosen_under, rule):
                yield f"by_label.{label}.{name}", figures[0], figures[1]
        yield from differences(run, _whole(run, plan, test if run.test else validation))
    except IMPOSSIBLE:
        yield "confusion", plain(run.measurement.cells), "nothing that is possible"


def _whole(run: RunRecord, plan: PlanVersion, rows: LabelPredictions | None) -> RunRecord:
    """Work a run's sums and averages out again from the figures of its labels."""
    verified = all(part.evidence == "verified" for part in run.parts.values())
    decision = replace(run.decision, evidence="verified" if verified else "declared")
    if rows:
        return join_runs(decision, plan.terms, run.parts, rows)
    by_label = {label: part.measurement for label, part in run.parts.items()}
    measurement = joined(by_label, run.measurement.rows)
    totals, metrics, floors_met = summarize_run(measurement, run.classes, run.folds, plan.terms)
    return replace(
        run,
        decision=decision,
        beta=plan.terms.beta,
        measurement=measurement._replace(average_spread=run.measurement.average_spread),
        totals=totals,
        metrics=metrics,
        floors_met=floors_met,
    )
