"""`verify --recompute`: a run's threshold and numbers, worked out again from what is kept."""

import math
from collections.abc import Iterator
from typing import Any

from evallog.metrics.curves import Curve
from evallog.metrics.measure import measure, measure_groups
from evallog.protocol.drafts import assemble
from evallog.protocol.submission import Submission
from evallog.protocol.thresholds import choose_threshold
from evallog.records import Json, PlanVersion, RunRecord
from evallog.store.kept import Loader


def replay(run: RunRecord, plan: PlanVersion, load: Loader) -> Iterator[tuple[str, Any, Any]]:
    """Each field that comes out differently, with its recorded and its recomputed value."""
    threshold, measurement, groups = run.threshold, run.measurement, run.groups
    chosen = run.evidence == "verified" and run.basis == "scores"
    if chosen and (validation := load(run.validation)):
        threshold = choose_threshold(validation, Curve.of(validation), plan.terms).threshold
    if rows := load(run.data):
        measurement, groups = measure(rows, threshold), measure_groups(rows, threshold)
    fixed = {
        name: getattr(run, name) for name in ("split", "basis", "threshold_source", "evidence")
    }
    again = assemble(
        Submission(run.experiment, run.model),
        plan,
        run.classes,
        measurement,
        threshold=threshold,
        groups=groups,
        **fixed,
    )
    recorded = _numbers(run)
    # Rounded rates may have overshot, and are then kept as given rather than as the cells say.
    skipped = ("prevalence",) if run.reported else ()
    for name, value in _numbers(again).items():
        if name not in skipped and not _close(recorded[name], value):
            yield name, recorded[name], value


def _numbers(run: RunRecord) -> Json:
    groups = [[each.cells for each in run.groups[name].values()] for name in sorted(run.groups)]
    return {
        "threshold": run.threshold,
        "beta": run.beta,
        "rows": run.measurement.rows,
        "confusion": run.measurement.cells,
        "groups": [sorted(cells) for cells in groups],
        "floors_met": run.floors_met,
        **run.totals,
        **run.metrics,
    }


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_close, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-15)
    return bool(first == second)
