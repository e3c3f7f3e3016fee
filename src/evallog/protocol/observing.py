"""What was seen in deployment, as counts: given as such, or taken from a batch of predictions."""

from typing import TYPE_CHECKING, Any

from evallog import limits, values
from evallog.errors import InputError
from evallog.records import Json, RunRecord

if TYPE_CHECKING:
    from evallog.inputs.options import FileOptions


def checked_counts(given: Json) -> Json:
    if given["alerts"] is None:
        raise InputError(
            "Give --alerts, with --events, --confirmed and --missed if known; or --batch FILE."
        )
    counts: Json = {
        name: None
        if given[name] is None
        else values.whole(given[name], f"--{name}", name == "events")
        for name in ("events", "alerts", "confirmed")
    }
    # Misses are usually estimated from a sample, so they need not be whole.
    missed = (
        None
        if given["missed"] is None
        else values.number(given["missed"], "--missed", 0, limits.COUNT)
    )
    if (counts["confirmed"] or 0) > counts["alerts"]:
        raise InputError(
            "--confirmed counts the alerts that were real, so it cannot exceed --alerts."
        )
    if missed is not None and counts["confirmed"] is None:
        raise InputError("--missed needs --confirmed: together they are the positives.")
    if counts["events"] is not None and counts["alerts"] + (missed or 0) > counts["events"]:
        raise InputError("--alerts and --missed together cannot exceed --events.")
    return counts | {"missed": values.plain(missed), "batch": None}


def count_batch(run: RunRecord, batch: Any, options: "FileOptions") -> Json:
    """At the run's frozen threshold. With many classes, the rarest against the rest."""
    from evallog.inputs.outputs import Purpose
    from evallog.inputs.splits import read_splits
    from evallog.metrics.measure import measure
    from evallog.metrics.tally import Tally
    from evallog.store.kept import pack

    # A run from counts or rates never knew its classes' names.
    unnamed = run.basis in ("counts", "rates") and options.positive is not None
    purpose = Purpose(run.threshold is not None, classes=None if unnamed else run.classes)
    rows = read_splits({"batch": batch}, options, purpose)[0]["batch"]
    if rows.predicted is None and (run.threshold is None or not run.binary):
        raise InputError(
            f"Run {run.id} has no threshold, so the batch needs predicted classes "
            "(--prediction-col)."
        )
    measurement = measure(rows, run.threshold)
    cells = Tally.of(measurement, len(rows.classes)).against_rest(run.focus)
    known = {"events": cells.total, "alerts": cells.alerts}
    known |= {"confirmed": cells.tp, "missed": cells.fn} if rows.labelled else {}
    counts: Json = {name: values.plain(float(value)) for name, value in known.items()}
    digest = values.digest([each.digest for each in pack(rows)])[:16]
    if rows.labelled and not run.binary:
        counts["measurement"] = dict(vars(measurement))
    return {"confirmed": None, "missed": None, "batch": digest} | counts
