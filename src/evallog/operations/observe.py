"""`observe`: what was seen in deployment, as counts or as a batch of predictions."""

from dataclasses import replace
from typing import Any, NamedTuple

from evallog import operations
from evallog.basics import limits, values
from evallog.basics.messages import inform
from evallog.basics.values import optional
from evallog.basics.wording import amount, flag
from evallog.comparison.deployment import compare_observation
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.errors import InputError
from evallog.inputs.options import FileOptions
from evallog.results import Observation
from evallog.store.database import Database
from evallog.store.experiment import Experiment


class StatedCounts(NamedTuple):
    events: int | None
    alerts: int | None
    confirmed: int | None
    missed: float | None
    audited: int | None
    audit_found: int | None

    @property
    def beside_batch(self) -> list[str]:
        """Those that a batch gives itself. An audit goes with the count of confirmed alerts."""
        audit = ("confirmed", "audited", "audit_found")
        allowed = () if self.audited is None and self.audit_found is None else audit
        return [n for n, value in self._asdict().items() if value is not None and n not in allowed]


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
        terms = Experiment(reader, run.experiment).terms_in_service(run)
    if batch is None:
        if options.in_use:
            raise InputError(f"{flag(options.in_use[0])} goes with --batch FILE.")
        seen = _checked(run, counts)
    elif given := counts.beside_batch:
        raise InputError(f"Give --batch or counts such as {flag(given[0])}, not both.")
    elif options.fold_col or options.repeat_col:
        raise InputError("A batch has no folds: --fold-col and --repeat-col are for `record`.")
    else:
        seen = operations.observe_batch.count(database, run, terms, batch, options)
    seen = _with_audit(seen, counts)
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
    confirmed = _confirmed(given, alerts)
    # Misses are usually estimated from a sample, so they need not be whole.
    missed = optional(values.number, given.missed, "--missed", 0, limits.COUNT)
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


def _confirmed(given: StatedCounts, alerts: float) -> int | None:
    confirmed = optional(values.whole, given.confirmed, "--confirmed")
    if (confirmed or 0) > alerts:
        raise InputError(
            "--confirmed counts the alerts that were real, so it cannot exceed --alerts "
            f"({amount(alerts)})."
        )
    return confirmed


def _with_audit(seen: ObservedCounts, given: StatedCounts) -> ObservedCounts:
    audited = optional(values.whole, given.audited, "--audited", 1)
    found = optional(values.whole, given.audit_found, "--audit-found")
    if audited is None and found is None:
        return seen
    if audited is None or found is None:
        raise InputError(
            "--audited and --audit-found go together: how many random non-alerts were labelled, "
            "and how many of those were positive."
        )
    if seen.missed is not None:
        known = "The batch has labels" if seen.batch else "--missed is given"
        raise InputError(f"{known}, so there is nothing for --audited to estimate. Give one.")
    if seen.events is None:
        raise InputError("--audited needs --events, to know how many non-alerts it stands for.")
    if found > audited:
        raise InputError("--audit-found cannot exceed --audited.")
    if audited > (quiet := seen.events - seen.alerts):
        raise InputError(f"--audited cannot exceed the number of non-alerts, {amount(quiet)}.")
    return replace(
        seen,
        confirmed=_confirmed(given, seen.alerts),
        audited=audited,
        audit_found=found,
        missed_estimate=None,
        no_estimate=None,
    )
