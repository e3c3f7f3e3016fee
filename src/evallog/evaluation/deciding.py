"""The first of a run's two steps: settle the model and its threshold, using no test label.

The second step is `evaluate.measure`. Neither step reads a file or the log.
"""

from dataclasses import replace

import numpy as np

from evallog.basics import progress
from evallog.entries.events import DataSet, Decision, PlanVersion, own_scale
from evallog.evaluation.requests import RunInfo
from evallog.evaluation.threshold_rules import (
    OperatingPoint,
    Splits,
    ThresholdRule,
    operating_point,
)


def decide(
    info: RunInfo,
    plan: PlanVersion,
    splits: Splits,
    rule: ThresholdRule,
    validation_set: DataSet | None,
) -> tuple[Decision, list[str]]:
    """Settle a model's threshold under a plan, and return the decision with notes for the user.

    The test rows may be missing or unlabelled. `validation_set` identifies the validation rows
    behind the threshold, which are the source run's where the threshold is taken from another run.
    """
    progress.report("Choosing the threshold")
    point, rows = operating_point(splits, rule, plan.terms), splits.measured
    decision = decision_at(info, plan, point, lower_is_positive=rows.lower_is_positive)
    if rows.unanswered is not None:
        share = float(np.average(rows.unanswered, weights=rows.mass))
        decision = replace(decision, no_answer=share)
    return replace(decision, validation=validation_set, columns=rows.columns or None), point.notes


def decision_at(
    info: RunInfo, plan: PlanVersion, point: OperatingPoint, *, lower_is_positive: bool = False
) -> Decision:
    """Combine the user's description of a model with its threshold into one decision."""
    return Decision(
        model=info.model,
        seed=info.seed,
        params=info.params,
        model_version=info.model_version,
        artifact=info.artifact,
        rescores=info.rescores,
        tags=info.tags,
        note=info.note,
        plan_version=plan.version,
        threshold=own_scale(point.threshold, lower_is_positive),
        threshold_source=point.source,
        evidence=point.evidence,
        doubt=point.doubt,
        threshold_from=point.source_run,
        choice=point.choice,
        folds=point.folds,
        lower_is_positive=lower_is_positive,
    )
