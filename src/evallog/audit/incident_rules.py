"""Audit rules about runs whose rows have times, and so fall into incidents and alarms."""

from collections.abc import Callable, Iterator

from evallog.audit.context import Found
from evallog.basics.tails import binomial_at_least
from evallog.basics.terms import Terms
from evallog.basics.wording import amount, counted, metric_name, percent, rate
from evallog.entries.events import RunRecord
from evallog.metrics.incident_cells import IncidentCells, IncidentSums

# Both limits are judgements. From this mean length on, positives come in stretches and not singly.
_ROWS_OF_AN_INCIDENT = 3
# F-beta by rows misleads if it is this far from F-beta by incidents.
_NOTABLE_GAP = 0.15
# These are the limits that the rules no-better-than-trivial and low-support have for rows.
_CHANCE, _ENOUGH_INCIDENTS = 0.01, 30
# A judgement: from this share of alerted negative rows on, the threshold is the first suspect.
_MOSTLY_ALERTING = 0.5

Check = Callable[[RunRecord, Terms], Iterator[Found]]


def by_unit(of_rows: Check, of_incidents: Check | None = None) -> Check:
    """Return an audit check that picks between two checks by the unit that a run's plan counts.

    It applies `of_rows` if the plan counts rows, and `of_incidents` if the plan counts incidents.
    Without `of_incidents`, a run that counts incidents gets no finding.
    """

    def check(run: RunRecord, terms: Terms) -> Iterator[Found]:
        chosen = of_incidents if terms.by_incident else of_rows
        return chosen(run, terms) if chosen else iter(())

    return check


def few_incidents(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a run with too few incidents for its recall to be trusted."""
    if (incidents := run.totals.support) < _ENOUGH_INCIDENTS:
        yield Found(
            "warning",
            f"The set has {counted(incidents, 'incident')}; under {_ENOUGH_INCIDENTS}, one "
            f"incident moves recall by {percent(1 / incidents)}.",
            "Gather more incidents before concluding; more rows of the same ones add nothing.",
        )


def incidents_fit_better(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a run that is scored by rows, although its positives come in long stretches."""
    counts = run.measurement.incidents
    if counts is None or counts.is_unit:
        return
    sums = IncidentSums.total(counts)
    positives = float(sums.rows - sums.negatives)
    if not sums.incidents or positives < _ROWS_OF_AN_INCIDENT * sums.incidents:
        return
    detail = (
        f"The {amount(positives)} positive rows form only {counted(sums.incidents, 'incident')}. "
        "By rows a long incident counts many times over, so incidents are the better unit."
    )
    by_rows, by_incidents = run.metrics["fbeta"] or 0, float(IncidentCells.of(sums).fbeta(run.beta))
    if abs(by_rows - by_incidents) < _NOTABLE_GAP:
        yield Found("info", detail)
    else:
        name = metric_name("fbeta", run.beta)
        yield Found(
            "warning",
            f"{detail} {name} is {rate(by_rows)} by rows, and {rate(by_incidents)} by incidents.",
        )


def _advice_against_chance(false_alarm_rate: float, terms: Terms) -> str:
    """Say what to do about a model that catches no more incidents than random alarms would."""
    advice = "Check the score column and the model, or test on more incidents if they are few."
    if false_alarm_rate < _MOSTLY_ALERTING:
        return advice
    verb = "raise" if "min_specificity" in terms.floors else "set"
    return (
        "The threshold alerts most of the time, and one long alarm catches every incident. Amend "
        f"the plan to {verb} --min-specificity, and choose the threshold again (`evallog retune`). "
        "If that does not help, check the score column and the model."
    )


def no_better_than_random_alarms(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a run by incidents that catches no more than alarms raised at random would catch.

    A long incident is easily hit by chance, so a high recall alone shows no skill.
    """
    counts = run.measurement.incidents
    assert counts is not None and counts.caught_by_chance is not None
    cells = IncidentCells.of(IncidentSums.total(counts))
    incidents, caught = round(cells.support), round(cells.tp)
    if binomial_at_least(caught, incidents, counts.caught_by_chance / incidents) >= _CHANCE:
        yield Found(
            "warning",
            f"The model catches {amount(cells.tp)} of {counted(incidents, 'incident')}, and alerts "
            f"on {percent(cells.false_alarm_rate)} of the negative rows. As many alarms raised at "
            f"random would catch about {amount(counts.caught_by_chance)}, and could do as well.",
            _advice_against_chance(float(cells.false_alarm_rate), terms),
        )
