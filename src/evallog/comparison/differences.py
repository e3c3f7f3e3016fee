"""What changed from one run to another."""

from typing import Any

import numpy as np

from evallog.basics.values import Json, plain
from evallog.comparison.resampling import Load
from evallog.datasets.predictions import Predictions
from evallog.entries.events import PlanVersion, RunRecord
from evallog.entries.terms import Metric, Terms
from evallog.metrics.measure import decided
from evallog.metrics.tally import Tally, all_metrics, totals
from evallog.results.shapes import Artifact, GroupChange, RowChanges

_GROUP_METRICS: tuple[Metric, ...] = ("fbeta", "precision", "recall")


def described(run: RunRecord, plan: PlanVersion, artifact: Artifact | None) -> Json:
    """All that tells runs apart besides their results, by dotted name."""
    nested: dict[str, Any] = {
        "params": run.params,
        "plan": {"version": plan.version, **vars(plan.terms), "rationale": run.beta_rationale},
        "artifact": artifact,
        "columns": run.columns,
        "git": run.git,
        "tags": run.tags,
    }
    own = "experiment model model_version seed split threshold lower_is_positive threshold_source"
    return {
        **{name: getattr(run, name) for name in [*own.split(), "evidence", "blind"]},
        "test_set": run.test and run.test.fingerprint,
        "test_set_name": run.test and run.test.name,
        "validation_set": run.validation and run.validation.fingerprint,
        "weighted": run.weighted,
        "positive_class": run.classes[1] if run.binary else None,
        **{f"{group}.{k}": v for group, each in nested.items() for k, v in (each or {}).items()},
    }


def changed(first: Json, second: Json) -> dict[str, list[Any]]:
    pairs = {key: [first.get(key), second.get(key)] for key in first | second}
    return {
        key: pair for key, pair in pairs.items() if setting_key(pair[0]) != setting_key(pair[1])
    }


def setting_key(value: Any) -> tuple[bool, Any]:
    # True equals 1, and is another setting all the same.
    return isinstance(value, bool), value


def group_changes(
    runs: tuple[RunRecord, RunRecord], terms: tuple[Terms, Terms]
) -> list[GroupChange]:
    """For the columns that both have, the largest fall in F-beta first."""
    changes = []
    for column in [each for each in runs[0].groups if each in runs[1].groups]:
        for value in runs[0].groups[column] | runs[1].groups[column]:
            change = GroupChange(column=column, value=value, support=[], metrics={})
            for run, own in zip(runs, terms, strict=True):
                found = run.groups[column].get(value)
                tally = found and Tally.of(found, len(run.classes))
                metrics = all_metrics(tally, found, own) if found and tally else {}
                change["support"].append(totals(tally, run.focus).support if tally else None)
                for name in _GROUP_METRICS:
                    change["metrics"].setdefault(name, []).append(metrics.get(name))
            changes.append(change)

    def rise(change: GroupChange) -> float:
        before, after = change["metrics"]["fbeta"]
        return np.inf if before is None or after is None else after - before

    return sorted(changes, key=rise)


def row_changes(first: RunRecord, second: RunRecord, load: Load) -> RowChanges | str:
    """Or why the rows cannot be compared."""
    if first.data.fingerprint != second.data.fingerprint:
        return "The runs are on different sets, so their metrics differ by the data too."
    if not (first.data.pairable and second.data.pairable):
        return "Rows are compared only where both runs have predictions whose rows can be paired."
    if first.data.weights != second.data.weights:
        return "The runs are weighted differently, so their rows are not compared."
    rows, other = load(first.data), load(second.data)
    if rows is None or other is None:
        return "The predictions were pruned, so the rows cannot be compared."
    positive, mass = rows.labels == first.focus, 1.0 if rows.mass is None else rows.mass
    before, after = _alerts(first, rows), _alerts(second, other)
    if len(before) != len(after):
        return "The runs have different numbers of repeats, so their rows are not compared."

    def count(chosen: Any) -> float:
        return plain(float((chosen * mass).sum() / len(before)))  # type: ignore[no-any-return]

    raised, dropped = after & ~before, before & ~after
    return RowChanges(
        newly_caught=count(raised & positive),
        newly_missed=count(dropped & positive),
        new_false_alarms=count(raised & ~positive),
        cleared_false_alarms=count(dropped & ~positive),
    )


def _alerts(run: RunRecord, rows: Predictions) -> Any:
    """By repeat and row."""
    return np.array([each.predicted == run.focus for each in decided(rows, run.cut, run.folds)])
