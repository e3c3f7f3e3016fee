"""`observe`: record what a run's model did in service, from counts or a batch of predictions."""

from dataclasses import replace
from typing import Any, NamedTuple

from evallog import operations
from evallog.basics import limits, values
from evallog.basics.messages import Placeholder, inform, option
from evallog.basics.values import optional
from evallog.basics.wording import amount
from evallog.comparison.deployment import compare_observation
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.errors import InputError, Refused
from evallog.inputs.options import FileOptions
from evallog.operations.budget import check_batch_budget
from evallog.operations.one_label import part_for
from evallog.operations.refused import refusal_entry
from evallog.results import Observation
from evallog.store.database import Database
from evallog.store.experiment import Experiment

# A judgement: any real period lies between these numbers of days, and rates a day stay finite.
_FEWEST_DAYS, _MOST_DAYS = 1e-6, 1e6


class StatedCounts(NamedTuple):
    """The counts that the user gave to `observe`, before they are checked."""

    events: int | None
    alerts: int | None
    confirmed: int | None
    missed: float | None
    audited: int | None
    audit_found: int | None

    @property
    def clashing_with_batch(self) -> list[str]:
        """Return the names of the counts that the user typed but may not give with a batch of rows.

        A batch of predictions yields those counts by itself. The counts from checking a random
        sample of non-alerts may go with a batch, and in that case so may the number of confirmed
        alerts.
        """
        stated = [name for name, value in self._asdict().items() if value is not None]
        if self.audited is None and self.audit_found is None:
            return stated
        return [name for name in stated if name not in ("confirmed", "audited", "audit_found")]


def observe(
    database: Database,
    reference: str,
    counts: StatedCounts,
    batch: Any,
    options: FileOptions,
    days: float | None,
    note: str | None,
    for_label: str | None = None,
) -> Observation:
    """Record how a run's model did in service, and return how that compares with the
    run's results.
    """
    with database.read() as reader:
        run = reader.find_run(reference)
        terms = Experiment(reader, run.experiment).terms_in_service(run)
    label = _checked_label(run, for_label, counts)
    if batch is None:
        if options.in_use:
            raise InputError(
                f"{option(options.in_use[0])} says how to read a file, so it goes with "
                f"{option('batch', Placeholder('FILE'))}."
            )
        observation = _from_counts(run, counts)
        if label is not None:
            observation = observation.with_labels({label: observation})
    elif clashing := counts.clashing_with_batch:
        raise InputError(
            f"Give {option('batch')} or counts such as {option(clashing[0])}, not both."
        )
    elif options.fold_col or options.repeat_col:
        raise InputError(
            f"A batch has no folds: {option('fold_col')} and {option('repeat_col')} are for "
            "`record`."
        )
    elif run.multi_label:
        observation = operations.observe_labels.count(database, run, terms, batch, options, label)
    else:
        observation = operations.observe_batch.count(database, run, terms, batch, options)
    if terms.by_incident:
        days = _days_by_incident(counts, observation, days)
    if label is None:
        observation = _with_audit_sample(observation, counts)
    else:
        audited = _with_audit_sample(observation.parts[label], counts)
        observation = observation.with_labels({label: audited})
    observation = replace(
        observation,
        days=optional(values.number, days, option("days"), _FEWEST_DAYS, _MOST_DAYS),
        note=optional(values.text, note, option("note")),
    )
    return compare_observation(run, terms, _append_once(database, run, observation))


def _checked_label(run: RunRecord, for_label: str | None, counts: StatedCounts) -> str | None:
    """Return the one label of a multi-label run that is observed, or None for the whole run."""
    if for_label is None:
        if run.multi_label and any(count is not None for count in counts):
            raise InputError(
                f"Run {run.id} has several labels, and counts are of one of them. Name it with "
                f"{option('for_label', Placeholder('NAME'))}, or give only "
                f"{option('batch', Placeholder('FILE'))} to observe all labels at once."
            )
        return None
    return part_for(run, for_label).label


def _days_by_incident(
    counts: StatedCounts, observation: ObservedCounts, days: float | None
) -> float | None:
    """Return the number of days covered by an observation of a model that is scored by incidents.

    The times in a batch of rows take precedence over a number that the user gave. Raise an error if
    the user gave a sample of checked rows, which cannot show how many incidents were missed.
    """
    if counts.audited is not None or counts.audit_found is not None:
        raise InputError(
            "The run's plan goes by incidents, and a sample of rows does not show how many "
            f"incidents were missed. Give their number as {option('missed')}, or label a batch."
        )
    if observation.days is None:
        return days
    if days is not None:
        inform(f"The batch's own times say how long it is, so {option('days')} is not used.")
    return observation.days


def _append_once(database: Database, run: RunRecord, new: ObservedCounts) -> ObservedCounts:
    """Append an observation of a model in service to the log, and return the observation.

    If an equal observation is in the log already, return that one and append nothing.
    """
    with database.write() as writer:
        for earlier in Experiment(writer, run.experiment).observations:
            if earlier == new:
                inform(
                    "Already on record. A new period with the same counts needs its own "
                    f"{option('note')}."
                )
                return earlier
        try:
            check_batch_budget(writer, new, writer.plans(run.experiment)[-1].terms)
        except Refused as error:
            refusal = error
        else:
            return writer.append(new)
        writer.append(refusal_entry(refusal, run.experiment, "observe", run))
    raise refusal


def _from_counts(run: RunRecord, given: StatedCounts) -> ObservedCounts:
    """Check the counts that the user gave for a model in service, and return them as a
    log entry.
    """
    if given.alerts is None:
        raise InputError(
            f"There is nothing to observe. Give {option('alerts')}, with {option('events')}, "
            f"{option('confirmed')} and {option('missed')} if known; or "
            f"{option('batch', Placeholder('FILE'))}."
        )
    events = optional(values.whole, given.events, option("events"), 1)
    alerts = values.whole(given.alerts, option("alerts"))
    confirmed = _confirmed(given, alerts)
    # Misses are usually estimated from a sample, so they need not be whole.
    missed = optional(values.number, given.missed, option("missed"), 0, limits.COUNT)
    if missed is not None and confirmed is None:
        raise InputError(
            f"{option('missed')} needs {option('confirmed')}: together they are the positives."
        )
    if events is not None and alerts + (missed or 0) > events:
        raise InputError(
            f"{option('alerts')} and {option('missed')} together cannot exceed {option('events')}."
        )
    return ObservedCounts(
        experiment=run.experiment,
        run_id=run.id,
        events=events,
        alerts=alerts,
        confirmed=confirmed,
        missed=values.plain(missed),
    )


def _confirmed(given: StatedCounts, alerts: float) -> int | None:
    confirmed = optional(values.whole, given.confirmed, option("confirmed"))
    if (confirmed or 0) > alerts:
        raise InputError(
            f"{option('confirmed')} counts the alerts that were real, so it cannot exceed "
            f"{option('alerts')} ({amount(alerts)})."
        )
    return confirmed


def _with_audit_sample(observation: ObservedCounts, given: StatedCounts) -> ObservedCounts:
    """Add the result of checking a random sample of non-alerts to a record of a model in service.

    Raise an error if the sample's counts cannot be right.
    """
    audited_option, found_option = option("audited"), option("audit_found")
    audited = optional(values.whole, given.audited, audited_option, 1)
    found = optional(values.whole, given.audit_found, found_option)
    if audited is None and found is None:
        return observation
    if audited is None or found is None:
        raise InputError(
            f"{audited_option} and {found_option} go together: how many random non-alerts were "
            "labelled, and how many of those were positive."
        )
    if observation.missed is not None:
        known = "The batch has labels" if observation.batch else f"{option('missed')} is given"
        raise InputError(
            f"{known}, so the misses are known and there is nothing for {audited_option} to "
            "estimate. Give only one of the two."
        )
    if observation.events is None:
        raise InputError(
            f"{audited_option} needs {option('events')}, to know how many non-alerts it stands for."
        )
    if found > audited:
        raise InputError(f"{found_option} cannot exceed {audited_option}.")
    if audited > (non_alerts := observation.events - observation.alerts):
        raise InputError(
            f"{audited_option} cannot exceed the number of non-alerts, {amount(non_alerts)}."
        )
    confirmed = _confirmed(given, observation.alerts)
    return replace(
        observation,
        confirmed=observation.confirmed if confirmed is None else confirmed,
        audited=audited,
        audit_found=found,
        missed_estimate=None,
        no_estimate=None,
    )
