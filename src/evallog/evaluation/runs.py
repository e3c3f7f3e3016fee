"""An evaluation as a run that is ready to be written, and what makes two runs the same."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evallog.basics import values
from evallog.basics.values import mean
from evallog.datasets.fingerprints import summary_set
from evallog.entries.events import (
    Basis,
    Fold,
    Measurement,
    PlanVersion,
    RunRecord,
    Totals,
    own_scale,
)
from evallog.entries.terms import Terms
from evallog.evaluation.evaluate import Evaluation
from evallog.evaluation.requests import Counts, Rates, RunInfo, required_source
from evallog.evaluation.threshold_rules import OperatingPoint
from evallog.metrics.measure import pooled
from evallog.metrics.tally import COUNT_METRICS, summarize
from evallog.results.shapes import Metrics


class Draft(NamedTuple):
    run: RunRecord
    # The predictions to keep, as Parquet files by digest.
    files: dict[str, bytes]
    doubt: str | None = None


def summarize_run(
    measurement: Measurement, classes: list[str], folds: Sequence[Fold] | None, terms: Terms
) -> tuple[Totals, Metrics, bool]:
    """A cross-validation pools each repeat's counts, and takes each metric's mean over repeats."""
    totals, metrics, floors_met = summarize(measurement, classes, terms)
    names = {fold.repeat for fold in folds or ()} if measurement.out_of_fold else set()
    if len(names) > 1:
        counts = (
            pooled([f.measurement for f in folds or () if f.repeat == n]) for n in sorted(names)
        )
        repeats = [summarize(each, classes, terms)[1] for each in counts]
        metrics |= {name: mean(each[name] for each in repeats) for name in COUNT_METRICS}
    return totals, metrics, floors_met


def run_record(info: RunInfo, plan: PlanVersion, evaluation: Evaluation) -> RunRecord:
    """All but its data sets and id."""
    point = evaluation.point
    totals, metrics, floors_met = summarize_run(
        evaluation.measurement, evaluation.classes, point.folds, plan.terms
    )
    return RunRecord(
        experiment=plan.experiment,
        model=info.model,
        seed=info.seed,
        params=info.params,
        tags=info.tags,
        note=info.note,
        origin=info.origin,
        model_version=info.model_version,
        artifact=info.artifact,
        rescores=info.rescores,
        plan_version=plan.version,
        beta=plan.terms.beta,
        beta_rationale=plan.rationale,
        threshold=own_scale(point.threshold, evaluation.lower_is_positive),
        lower_is_positive=evaluation.lower_is_positive,
        threshold_source=point.source,
        evidence=point.evidence,
        threshold_from=point.lender,
        choice=point.choice,
        split=evaluation.split,
        basis=evaluation.basis,
        classes=evaluation.classes,
        measurement=evaluation.measurement,
        groups=evaluation.groups,
        overlap=evaluation.overlap,
        optimum=evaluation.optimum,
        notes=evaluation.notes,
        clusters=evaluation.clusters,
        shared_clusters=evaluation.shared_clusters or None,
        split_clusters=evaluation.split_clusters or None,
        dependence=evaluation.dependence,
        score_quality=evaluation.score_quality,
        folds=point.folds,
        stands_for_test=evaluation.measurement.out_of_fold and plan.terms.promote_on_folds,
        totals=totals,
        metrics=metrics,
        floors_met=floors_met,
    )


def reported_run(info: RunInfo, plan: PlanVersion, numbers: Counts | Rates) -> RunRecord:
    basis: Basis = "counts" if isinstance(numbers, Counts) else "rates"
    point = OperatingPoint(info.threshold, required_source(info.source))
    evaluation = Evaluation(info.split or "test", basis, ["0", "1"], point, numbers.measurement())
    run = run_record(info, plan, evaluation)
    if isinstance(numbers, Rates):
        # Kept as given, not as they come back from the cells.
        run = replace(
            run,
            reported=numbers.typed,
            metrics={**run.metrics, "precision": numbers.precision, "recall": numbers.recall},
            totals=run.totals._replace(support=numbers.support, prevalence=numbers.prevalence),
        )
    data = summary_set(
        info.test_set, run.measurement.rows, run.totals.support, run.totals.prevalence
    )
    return replace(run, test=data) if run.split == "test" else replace(run, validation=data)


def identity_of(run: RunRecord, plan_key: int | str) -> str:
    """Equal for a run and its retry. `plan_key` is the plan's version, or an import's own key.

    A retry must add nothing in any later version. So this list never changes, and a new fact may
    be appended to it only for the runs that have that fact.
    """
    sets = [each and [each.fingerprint, each.kept] for each in (run.validation, run.test)]
    cells = run.measurement.cells if run.basis in ("counts", "rates") else None
    facts = [run.experiment, plan_key, run.candidate[:2], run.seed, sets, cells, run.threshold]
    later = [{"model_version": run.model_version}] if run.model_version else []
    return values.digest([*facts, *later])[:32]


def run_id_of(identity: str, twins: int = 0) -> str:
    """`twins` counts the retracted runs with this identity, whose ids are taken."""
    return values.digest([identity, twins])[:12]
