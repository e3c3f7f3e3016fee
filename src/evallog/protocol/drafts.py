"""A run before it is written: its numbers, worked out under a plan."""

from dataclasses import dataclass, field, replace
from typing import Any

from evallog import values
from evallog.metrics.tally import Tally, all_metrics, totals
from evallog.protocol import reported
from evallog.protocol.identity import summary_set
from evallog.protocol.submission import Submission
from evallog.records import Measurement, PlanVersion, RunRecord


@dataclass(frozen=True)
class Draft:
    run: RunRecord
    # Parquet files to keep, by digest.
    files: dict[str, bytes] = field(default_factory=dict)
    # Why a threshold that evallog applied itself is only declared.
    doubt: str | None = None


def assemble(
    submission: Submission,
    plan: PlanVersion,
    classes: list[str],
    measurement: Measurement,
    **facts: Any,
) -> RunRecord:
    tally = Tally.of(measurement, len(classes))
    focus = 1 if tally.binary else tally.rarest
    rarest = {} if tally.binary else {"minority_class": classes[focus]}
    return RunRecord(
        experiment=plan.experiment,
        model=submission.model,
        seed=submission.seed,
        params=submission.params,
        tags=submission.tags,
        note=submission.note,
        origin=submission.origin,
        plan_version=plan.version,
        beta=plan.terms.beta,
        beta_rationale=plan.rationale,
        classes=classes,
        measurement=measurement,
        totals=totals(tally, focus) | rarest,
        metrics=all_metrics(tally, measurement, plan.terms),
        floors_met=tally.meets_floors(plan.terms, focus),
        **facts,
    )


def draft_from_numbers(submission: Submission, plan: PlanVersion) -> Draft:
    given, basis, split = submission.numbers, submission.basis, submission.split or "test"
    measurement = (reported.from_counts if basis == "counts" else reported.from_rates)(given)
    run = assemble(
        submission,
        plan,
        ["0", "1"],
        measurement,
        split=split,
        basis=basis,
        threshold=submission.threshold,
        threshold_source=submission.require_source(),
        evidence="declared",
    )
    if basis == "rates":
        # Kept as given, not as they come back from the cells.
        rates = reported.read_rates(given)
        run = replace(
            run,
            reported={name: str(given[name]).strip() for name in reported.RATES},
            metrics=run.metrics | {name: rates[name] for name in ("precision", "recall")},
            totals=run.totals | {name: rates[name] for name in ("support", "prevalence")},
        )
    data = summary_set(
        submission.test_set, measurement.rows, run.totals["support"], run.totals["prevalence"]
    )
    return Draft(replace(run, test=data) if split == "test" else replace(run, validation=data))


def identity_of(run: RunRecord) -> str:
    """Equal for a run and its retry. An imported run is the same under any plan version."""
    sets = [each and [each.fingerprint, each.kept] for each in (run.validation, run.test)]
    return values.digest(
        [
            run.experiment,
            run.origin["key"] if run.origin else run.plan_version,
            run.candidate,
            run.seed,
            sets,
            run.measurement.cells if run.basis in ("counts", "rates") else None,
            run.threshold,
        ]
    )[:32]
