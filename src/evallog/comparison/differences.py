"""Works out for `diff` what changed from one run to another: settings, groups and rows."""

from collections import Counter
from typing import Any, cast

import numpy as np

from evallog.basics.terms import TERMS, Metric, Terms, stated_terms
from evallog.basics.values import Json, plain
from evallog.comparison.incident_mistakes import incident_changes
from evallog.comparison.pairing import Load, labels_loader
from evallog.datasets.policies import ranks_together
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import PlanVersion, RunRecord
from evallog.metrics.measure import decided
from evallog.metrics.tally import Tally, all_metrics, totals
from evallog.results.shapes import Artifact, GroupChange, LabelChange, RowChanges

_GROUP_METRICS: tuple[Metric, ...] = ("fbeta", "precision", "recall")
_PRUNED = "The predictions were pruned, so the rows cannot be compared."


def described(run: RunRecord, plan: PlanVersion, artifact: Artifact | None) -> Json:
    """Return all of a run's settings, but not its results, by dotted names like params.depth."""
    nested: dict[str, Any] = {
        "params": run.params,
        "plan": {"version": plan.version, **_flat(plan.terms), "rationale": run.beta_rationale},
        "artifact": artifact,
        "columns": run.columns,
        "git": run.git,
        "tags": run.tags,
        "threshold": {label: own.threshold for label, own in run.decision.parts.items()},
    }
    names = "experiment model model_version seed split threshold lower_is_positive threshold_source"
    return {
        **{name: getattr(run, name) for name in [*names.split(), "evidence", "blind"]},
        "test_set": run.test and run.test.fingerprint,
        "test_set_name": run.test and run.test.name,
        "validation_set": run.validation and run.validation.fingerprint,
        "weighted": run.weighted,
        "positive_class": run.classes[1] if run.binary else None,
        **{
            f"{group}.{name}": value
            for group, settings in nested.items()
            for name, value in (settings or {}).items()
        },
    }


def _flat(terms: Terms) -> Json:
    """Return a plan's terms by name, with a label's own terms under names like "beta of spam"."""
    return {name: getattr(terms, name) for name in TERMS} | stated_terms(vars(terms))


def changed(first: Json, second: Json) -> dict[str, list[Any]]:
    """Return the settings that differ between two runs, each with its two values."""
    pairs = {key: [first.get(key), second.get(key)] for key in first | second}
    return {
        key: [before, after]
        for key, (before, after) in pairs.items()
        if setting_key(before) != setting_key(after)
    }


def setting_key(value: Any) -> tuple[bool, Any]:
    """Return a key for comparing settings under which True differs from 1, unlike in Python."""
    return isinstance(value, bool), value


def group_changes(
    runs: tuple[RunRecord, RunRecord], terms: tuple[Terms, Terms]
) -> list[GroupChange]:
    """Return how each group changed between two runs, with the largest fall in F-beta first."""
    changes = []
    for column in [name for name in runs[0].groups if name in runs[1].groups]:
        for value in runs[0].groups[column] | runs[1].groups[column]:
            change = GroupChange(column=column, value=value, support=[], metrics={})
            for run, run_terms in zip(runs, terms, strict=True):
                found = run.groups[column].get(value)
                tally = found and Tally.of(found, len(run.classes))
                metrics = all_metrics(tally, found, run_terms) if found and tally else {}
                change["support"].append(totals(tally, run.focus).support if tally else None)
                for name in _GROUP_METRICS:
                    change["metrics"].setdefault(name, []).append(metrics.get(name))
            changes.append(change)
    return sorted(changes, key=_rise)


def _rise(change: GroupChange | LabelChange) -> float:
    before, after = change["metrics"]["fbeta"]
    return np.inf if before is None or after is None else after - before


def label_changes(runs: tuple[RunRecord, RunRecord]) -> list[LabelChange]:
    """Return how each label changed between two runs, with the largest fall in F-beta first."""
    changes = []
    for label in runs[0].parts | runs[1].parts:
        parts = [run.parts.get(label) for run in runs]
        metrics = [part.metrics if part and part.totals.support else {} for part in parts]
        changes.append(
            LabelChange(
                label=label,
                support=[part.totals.support if part else None for part in parts],
                metrics={name: [own.get(name) for own in metrics] for name in _GROUP_METRICS},
            )
        )
    return sorted(changes, key=_rise)


def row_changes(first: RunRecord, second: RunRecord, load: Load) -> RowChanges | str:
    """Count the rows that two runs decide differently, or return why they cannot be compared."""
    if first.data.fingerprint != second.data.fingerprint:
        if ranks_together(relate(KnownSet.of(first), KnownSet.of(second))):
            return (
                "The runs are on the same set, but rows are compared only where both runs have "
                "predictions with the same ids."
            )
        return "The runs are on different sets, so their metrics differ by the data too."
    if not (first.data.pairable and second.data.pairable):
        return "Rows are compared only where both runs have predictions whose rows can be paired."
    if first.data.weights != second.data.weights:
        return "The runs are weighted differently, so their rows are not compared."
    if first.multi_label:
        return _changes_over_labels(first, second, load)
    return _changes_in(first, second, load(first.data), load(second.data))


def _changes_over_labels(first: RunRecord, second: RunRecord, load: Load) -> RowChanges | str:
    """Count the rows that two multi-label runs decide differently, once for each such label."""
    rows, other = (labels_loader(load)(run.data) for run in (first, second))
    if rows is None or other is None:
        return _PRUNED
    sums: Counter[str] = Counter()
    for label, part in first.parts.items():
        changes = _changes_in(part, second.parts[label], rows.part(label), other.part(label))
        if isinstance(changes, str):
            return changes
        sums.update(changes)
    return cast(RowChanges, plain(dict(sums)))


def _changes_in(
    first: RunRecord, second: RunRecord, rows: Predictions | None, other: Predictions | None
) -> RowChanges | str:
    if rows is None or other is None:
        return _PRUNED
    positive, mass = rows.labels == first.focus, 1.0 if rows.mass is None else rows.mass
    before, after = _alerts(first, rows), _alerts(second, other)
    if len(before) != len(after):
        return "The runs have different numbers of repeats, so their rows are not compared."

    def count(chosen: Any) -> float:
        return plain(float((chosen * mass).sum() / len(before)))  # type: ignore[no-any-return]

    if first.measurement.by_incident != second.measurement.by_incident:
        return "The runs go by different units, so their rows are not compared."
    if first.measurement.by_incident:
        changes = incident_changes(rows, before, after)
        return RowChanges(
            newly_caught=count(changes.newly_caught),
            newly_missed=count(changes.newly_missed),
            new_false_alarms=count(changes.new_false_alarms),
            cleared_false_alarms=count(changes.cleared_false_alarms),
        )
    raised, dropped = after & ~before, before & ~after
    return RowChanges(
        newly_caught=count(raised & positive),
        newly_missed=count(dropped & positive),
        new_false_alarms=count(raised & ~positive),
        cleared_false_alarms=count(dropped & ~positive),
    )


def _alerts(run: RunRecord, rows: Predictions) -> Any:
    """Return whether a run alerts on each row, as an array with one line for each repeat."""
    return np.array([repeat.predicted == run.focus for repeat in decided(rows, run.cut, run.folds)])
