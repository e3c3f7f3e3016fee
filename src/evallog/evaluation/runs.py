"""Builds the record of a run from its measurement, and says when two runs are the same run."""

from collections.abc import Sequence
from dataclasses import replace

from evallog.basics import values
from evallog.basics.features import require_combination
from evallog.basics.terms import Split, Terms
from evallog.basics.values import mean
from evallog.datasets.fingerprints import summary_set
from evallog.entries.events import (
    Basis,
    Decision,
    Fold,
    Measurement,
    PlanVersion,
    RunRecord,
    Totals,
)
from evallog.evaluation.deciding import decision_at
from evallog.evaluation.requests import Rates, ReportedCounts, RunInfo, required_source
from evallog.evaluation.threshold_rules import OperatingPoint
from evallog.metrics.measure import pooled
from evallog.metrics.tally import COUNT_METRICS, stored_metrics, summarize
from evallog.results.shapes import Metrics


def summarize_run(
    measurement: Measurement, classes: list[str], folds: Sequence[Fold] | None, terms: Terms
) -> tuple[Totals, Metrics, bool]:
    """Return a run's totals, its metrics, and whether it meets the plan's floors.

    In a repeated cross-validation, each repeat's folds are pooled, and each metric is the mean
    over the repeats.
    """
    totals, metrics, floors_met = summarize(measurement, classes, terms)
    repeats = sorted({fold.repeat for fold in folds or ()}) if measurement.out_of_fold else []
    if folds and len(repeats) > 1:
        by_repeat = []
        for repeat in repeats:
            counts = pooled([fold.measurement for fold in folds if fold.repeat == repeat])
            _, repeat_metrics, _ = summarize(counts, classes, terms)
            by_repeat.append(repeat_metrics)
        for name in COUNT_METRICS if terms.multi_label else stored_metrics(terms):
            metrics[name] = mean(found[name] for found in by_repeat)
    if not terms.counts_money and not terms.multi_label:
        # Such a run is stored as it always was. Its savings are worked out when it is shown.
        metrics["savings"] = None
    return totals, metrics, floors_met


def run_record(
    decision: Decision,
    plan: PlanVersion,
    measurement: Measurement,
    split: Split,
    basis: Basis,
    classes: list[str],
) -> RunRecord:
    """Return a run with the metrics that follow from a measurement, but no test set or id yet."""
    totals, metrics, floors_met = summarize_run(measurement, classes, decision.folds, plan.terms)
    return RunRecord(
        experiment=plan.experiment,
        decision=decision,
        beta=plan.terms.beta,
        beta_rationale=plan.rationale,
        split=split,
        basis=basis,
        classes=classes,
        measurement=measurement,
        stands_for_test=measurement.out_of_fold and plan.terms.promote_on_folds,
        totals=totals,
        metrics=metrics,
        floors_met=floors_met,
    )


def reported_run(info: RunInfo, plan: PlanVersion, numbers: ReportedCounts | Rates) -> RunRecord:
    """Return the run for counts or rates that were measured elsewhere, without its id."""
    require_combination(plan.terms, "counts")
    basis: Basis = "counts" if isinstance(numbers, ReportedCounts) else "rates"
    decision = decision_at(info, plan, OperatingPoint(info.threshold, required_source(info.source)))
    run = run_record(decision, plan, numbers.measurement(), info.split or "test", basis, ["0", "1"])
    if isinstance(numbers, Rates):
        # The rates are kept as they were given, not as they come back from the cells.
        run = replace(
            run,
            reported=numbers.typed,
            metrics={**run.metrics, "precision": numbers.precision, "recall": numbers.recall},
            totals=run.totals._replace(support=numbers.support, prevalence=numbers.prevalence),
        )
    data = summary_set(
        info.test_set, run.measurement.rows, run.totals.support, run.totals.prevalence
    )
    if run.split == "test":
        return replace(run, origin=info.origin, test=data)
    return replace(run, origin=info.origin, decision=replace(decision, validation=data))


def identity_of(run: RunRecord, plan_key: int | str) -> str:
    """Return a digest that is equal for a run and for a repeat of the command that recorded it.

    `plan_key` is the plan's version, or an imported run's own key. A repeat must add nothing in
    any later version of evallog. So the list of facts below never changes, and a new fact may be
    appended only for the runs that have that fact.
    """
    sets = [data and [data.fingerprint, data.kept] for data in (run.validation, run.test)]
    cells = run.measurement.cells if run.basis in ("counts", "rates") else None
    model = [run.candidate.model, run.candidate.params]
    facts = [run.experiment, plan_key, model, run.seed, sets, cells, run.threshold]
    later = [{"model_version": run.model_version}] if run.model_version else []
    if run.retuned_from:
        later.append({"retuned_from": run.retuned_from})
    if run.by_label:
        later.append({"thresholds": repr([own.threshold for own in run.by_label.values()])})
    return values.digest([*facts, *later])[:32]


def run_id_of(identity: str, twins: int = 0) -> str:
    """Return a new run's id, which is a hash of the digest that identifies the run's content.

    `twins` is the number of earlier runs with the same digest. It goes into the hash, so that the
    new id differs from theirs.
    """
    return values.digest([identity, twins])[:12]
