"""`diff`."""

from evallog.audit.gate import measurements_of
from evallog.basics.wording import quoted
from evallog.comparison import differences
from evallog.entries.events import RunRecord
from evallog.entries.terms import METRICS
from evallog.operations.artifact import artifact_of
from evallog.results import Diff
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


def diff(database: Database, first: str, second: str) -> Diff:
    with database.read() as reader:
        runs = a, b = reader.find_run(first), reader.find_run(second)
        experiments = [Experiment(reader, run.experiment) for run in runs]
        plans = [each.plan_of(run) for each, run in zip(experiments, runs, strict=True)]
        facts = [
            differences.described(run, plan, artifact_of(reader, run))
            for run, plan in zip(runs, plans, strict=True)
        ]
        rows = differences.row_changes(a, b, Loader(reader))
        notes = [rows] if isinstance(rows, str) else []
        for experiment, run, other in zip(experiments, runs, (b, a), strict=True):
            notes += _cautions(experiment, run, other)
    if a.beta != b.beta:
        notes.append(f"F-beta is at β {a.beta:g} for the first and {b.beta:g} for the second.")
    for rarest in dict.fromkeys(filter(None, (run.totals.minority_class for run in runs))):
        notes.append(
            f"Metrics are macro averages; counts are of the rarest class, {quoted(rarest)}."
        )
    return Diff(
        a=a.id,
        b=b.id,
        changed=differences.changed(*facts),
        metrics={name: [a.metrics[name], b.metrics[name]] for name in METRICS},
        totals={
            "rows": [run.measurement.rows for run in runs],
            **{
                name: [getattr(run.totals, name) for run in runs]
                for name in ("support", "prevalence", "alerts")
            },
        },
        groups=differences.group_changes(runs, (plans[0].terms, plans[1].terms)),
        rows=None if isinstance(rows, str) else rows,
        notes=notes,
    )


def _cautions(experiment: Experiment, run: RunRecord, other: RunRecord) -> list[str]:
    notes = [f"Run {run.id} is retracted."] * (run.id in experiment.retractions)
    if run.split == "validation" and not run.cross_validated:
        notes.append(f"Run {run.id} is on validation, so its scores are optimistic.")
    if run.tested and run.data.fingerprint != other.data.fingerprint:
        again = measurements_of(experiment, run)
        notes += [
            f"Run {each.id} rescores {run.id} on the other's set. To compare like with like:\n"
            f"  evallog diff {each.id} {other.id}"
            for each in again
            if each.data.fingerprint == other.data.fingerprint and each.id != other.id
        ][-1:]
    return notes
