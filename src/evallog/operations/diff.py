"""The `diff` operation, which says what changed from one run to another."""

from evallog.basics.label_notes import labels_text
from evallog.basics.terms import METRICS
from evallog.basics.wording import quoted
from evallog.comparison import differences
from evallog.comparison.paired_differences import paired_differences
from evallog.entries.events import RunRecord
from evallog.operations.artifact import artifact_of
from evallog.results import Diff
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.savings import metrics_under


def diff(database: Database, first: str, second: str) -> Diff:
    """Return how two runs differ in settings, metrics, groups and decisions on shared rows."""
    with database.read() as reader:
        runs = a, b = reader.find_run(first), reader.find_run(second)
        experiments = [Experiment(reader, run.experiment) for run in runs]
        plans = [experiment.plan_of(run) for experiment, run in zip(experiments, runs, strict=True)]
        facts = [
            differences.described(run, plan, artifact_of(reader, run))
            for run, plan in zip(runs, plans, strict=True)
        ]
        load = Loader(reader).expect([a.data, b.data])
        rows = differences.row_changes(a, b, load)
        paired = None if isinstance(rows, str) else paired_differences(a, b, plans, load)
        # Where the rows cannot be compared, `rows` is the sentence that says why.
        notes = [rows] if isinstance(rows, str) else []
        for experiment, run, other in zip(experiments, runs, (b, a), strict=True):
            notes += _cautions(experiment, run, other)
    if paired and paired["roc_auc"] and a.measurement.sampled:
        notes.append(
            "The labels were sampled by score, which leaves few among the low scores. The "
            "intervals of the changes in ROC AUC and average precision may be too narrow."
        )
    if a.measurement.by_incident != b.measurement.by_incident:
        notes.append(
            "One run goes by rows and the other by incidents, so their F-beta, precision, recall, "
            "support and alerts cannot be compared."
        )
    elif a.measurement.by_incident:
        notes.append(
            "These runs go by incidents: positives are incidents, and alerts are alarms. "
            "Specificity, average precision and ROC AUC count rows."
        )
    if a.beta != b.beta:
        notes.append(
            f"F-beta is at β {a.beta:g} for the first run and {b.beta:g} for the second, so the "
            "two values cannot be compared."
        )
    notes += _label_notes(a, b)
    for rarest in dict.fromkeys(filter(None, (run.totals.minority_class for run in runs))):
        notes.append(
            f"Metrics are macro averages; counts are of the rarest class, {quoted(rarest)}."
        )
    if a.data.fingerprint == b.data.fingerprint and a.data.amounts != b.data.amounts:
        notes.append(
            "The runs price these rows by other amounts, so their costs differ by that too."
        )
    metrics = [metrics_under(run, plan.terms) for run, plan in zip(runs, plans, strict=True)]
    return Diff(
        a=a.id,
        b=b.id,
        changed=differences.changed(*facts),
        metrics={name: [of_run[name] for of_run in metrics] for name in METRICS},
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
        differences=paired,
        by_label=differences.label_changes(runs) or None,
    )


def _label_notes(a: RunRecord, b: RunRecord) -> list[str]:
    """Return notes on how to read the figures of two runs, if either has several labels a row."""
    if a.multi_label != b.multi_label:
        return ["Only one run is multi-label. Its metrics are means, and its counts sums."]
    if not a.multi_label:
        return []
    notes = ["Metrics are means over the labels, and counts are sums."]
    if lone := sorted(a.parts.keys() ^ b.parts.keys()):
        notes.append(f"Only one run has {labels_text(lone)}, so the means cannot be compared.")
    shared = (label for label in a.parts if label in b.parts)
    moved = [label for label in shared if a.parts[label].beta != b.parts[label].beta]
    if moved and a.beta == b.beta:
        notes.append(f"β differs for {labels_text(moved)}, so F-beta cannot be compared.")
    return notes


def _cautions(experiment: Experiment, run: RunRecord, other: RunRecord) -> list[str]:
    """Return notes on what makes a run unfit to be compared with another, and on what to do."""
    notes = []
    if why := experiment.why_withdrawn(run):
        notes.append(f"Run {run.id} {why}.")
    if run.split == "validation" and not run.cross_validated:
        notes.append(
            f"Run {run.id} was measured on validation rows, not on test, so its metrics are "
            "optimistic."
        )
    if run.tested and run.data.fingerprint != other.data.fingerprint:
        rescorings = [
            rescoring
            for rescoring in experiment.measurements_of(run)
            if rescoring.data.fingerprint == other.data.fingerprint and rescoring.id != other.id
        ]
        if rescorings:
            latest = rescorings[-1]
            notes.append(
                f"The two runs are on different sets. Run {latest.id} measures the model of run "
                f"{run.id} on the set of run {other.id}. To compare like with like:\n"
                f"  evallog diff {latest.id} {other.id}"
            )
    return notes
