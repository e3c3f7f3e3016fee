"""`observe`: what was seen in deployment, as counts or as a batch of predictions."""

from dataclasses import replace
from typing import Any, NamedTuple

from evallog import limits, operations, values
from evallog.comparison.deployment import compare_observation
from evallog.errors import InputError
from evallog.events import ObservedCounts, RunRecord
from evallog.inputs.options import FileOptions
from evallog.messages import inform
from evallog.results import Observation
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.values import optional
from evallog.wording import flag


class StatedCounts(NamedTuple):
    events: int | None
    alerts: int | None
    confirmed: int | None
    missed: float | None
    audited: int | None = None
    audit_found: int | None = None


def observe(
    database: Database,
    reference: str,
    counts: StatedCounts,
    batch: Any,
    options: FileOptions,
    days: float | None,
    note: str | None,
) -> Observation:
    with database.read() as reader:
        run = reader.find_run(reference)
        terms = Experiment(reader, run.experiment).terms_of(run)
    if batch is None:
        if options.in_use:
            raise InputError(f"{flag(options.in_use[0])} goes with --batch FILE.")
        seen = _checked(run, counts)
    elif given := [name for name, value in counts._asdict().items() if value is not None]:
        raise InputError(f"Give --batch or counts such as {flag(given[0])}, not both.")
    elif options.fold_col or options.repeat_col:
        raise InputError("A batch has no folds: --fold-col and --repeat-col are for `record`.")
    else:
        seen = operations.observe_batch.count(run, batch, options)
    days = optional(values.number, days, "--days", 1e-6, 1e6)
    seen = replace(seen, days=days, note=optional(values.text, note, "--note"))
    with database.write() as writer:
        earlier = [each for each in writer.events(run.experiment, ObservedCounts) if each == seen]
        if earlier:
            inform("Already on record. A new period with the same counts needs a --note.")
        seen = earlier[0] if earlier else writer.append(seen)
    return compare_observation(run, terms, seen)


def _checked(run: RunRecord, given: StatedCounts) -> ObservedCounts:
    if given.alerts is None:
        raise InputError(
            "Give --alerts, with --events, --confirmed and --missed if known; or --batch FILE."
        )
    events = optional(values.whole, given.events, "--events", 1)
    alerts = values.whole(given.alerts, "--alerts")
    confirmed = optional(values.whole, given.confirmed, "--confirmed")
    # Misses are usually estimated from a sample, so they need not be whole.
    missed = optional(values.number, given.missed, "--missed", 0, limits.COUNT)
    if (confirmed or 0) > alerts:
        raise InputError(
            "--confirmed counts the alerts that were real, so it cannot exceed --alerts."
        )
    if missed is not None and confirmed is None:
        raise InputError("--missed needs --confirmed: together they are the positives.")
    if events is not None and alerts + (missed or 0) > events:
        raise InputError("--alerts and --missed together cannot exceed --events.")
    return ObservedCounts(
        experiment=run.experiment,
        run_id=run.id,
        events=events,
        alerts=alerts,
        confirmed=confirmed,
        missed=values.plain(missed),
    )
