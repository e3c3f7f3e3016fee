"""What the report says of models in service: the champion's trouble, and all observations."""

from collections.abc import Iterator

from evallog.audit.state import Health
from evallog.basics.blocks import Grid, Heading, Text
from evallog.basics.wording import amount, counted, listed, percent, quoted, rate
from evallog.comparison.service import (
    floor_against_plan,
    missed_per_day,
    observed_text,
    unresolved,
)
from evallog.entries.events import ObservedCounts
from evallog.report.data import ReportData
from evallog.report.parts import Details, HistoryList, Part, Tile, Tiles
from evallog.report.sections.history import history_item
from evallog.results import Observation
from evallog.results.views.breaches import breach_text
from evallog.results.views.observation import observation_body, only_label
from evallog.results.views.phrases import day

# Judgements: the two newest observations are shown in full, and a hundred fit in a folded table.
_IN_FULL, _MOST_OBSERVATIONS = 2, 100


def trouble_headline(report: ReportData, champion: Health) -> str:
    """Say in one sentence, with its figures, what is wrong with a champion that is in trouble."""
    subject = f"The champion, {report.name_of(champion.run)},"
    if observation := _alarming_observation(champion):
        many_classes = not champion.run.binary
        breaches = [breach for breach in observation.floors_breached if breach["clear"]]
        if breaches and _has_open_breach(champion):
            what = breach_text(breaches[0], many_classes)
        else:
            lasting = unresolved(champion.observations)
            what = next(shift.text for shift in lasting if shift.observation is observation)
        return f"{subject} is in trouble in service: {what}."
    if champion.trouble_in_service:
        return f"{subject} is in trouble in service."
    terms = report.experiment.plans[-1].terms
    missed = (floor_against_plan(*pair, terms) for pair in champion.floors_missed.items())
    return f"{subject} misses a floor of the current plan: {listed(missed)}."


def trouble(report: ReportData, champion: Health) -> Iterator[Part]:
    """Yield the figures and the warnings that stand beneath the headline of a troubled champion."""
    observation = _alarming_observation(champion)
    if observation:
        name, observed = report.name_of(champion.run), day(observation.recorded_at)
        title = f"{name} in service, as observed on {observed}"
        if label := _alarming_label(champion, observation):
            # The means over all labels would hide the trouble of this label.
            part = (observation.by_label or {})[label]
            yield Tiles(f"{title}: the label {quoted(label)}", list(_service_tiles(part)))
        else:
            yield Tiles(title, list(_service_tiles(observation)))
    yield Text("\n".join(champion.troubles), "warning")
    if observation and (latest := champion.observations[-1]) is not observation:
        when = day(latest.recorded_at)
        yield Text(f"The latest observation, on {when}, had {observed_text(latest)}.", "info")


def _has_open_breach(champion: Health) -> bool:
    """Return whether the champion has an open warning for missing a limit of the plan in
    service.
    """
    return any(finding["rule"] == "floor-breached" for finding in champion.trouble_in_service)


def _alarming_observation(champion: Health) -> Observation | None:
    """Return the champion's latest record in service that shows the problem its open
    warnings name.
    """
    if not champion.trouble_in_service:
        return None
    alarming = [shift.observation for shift in unresolved(champion.observations)]
    if _has_open_breach(champion):
        alarming = [
            observation
            for observation in champion.observations
            if any(breach["clear"] for breach in observation.floors_breached)
        ]
    return alarming[-1] if alarming else None


def _alarming_label(champion: Health, observation: Observation) -> str | None:
    """Return the label of a multi-label champion whose trouble the report's headline names."""
    breaches = [breach for breach in observation.floors_breached if breach["clear"]]
    if breaches and _has_open_breach(champion):
        return breaches[0]["label"]
    lasting = unresolved(champion.observations)
    return next(shift.of_label for shift in lasting if shift.observation is observation)


def _service_tiles(observation: Observation) -> Iterator[Tile]:
    """Yield a tile for each main figure that was observed, with the expected figure beneath it."""
    observed, expected = observation.observed, observation.expected
    figures = [
        ("recall", rate, observed["recall"], expected["recall"]),
        ("precision", rate, observed["precision"], expected["precision"]),
    ]
    if observation.days:
        figures.append(
            ("alerts a day", amount, observed["alerts_per_day"], expected["alerts_per_day"])
        )
    else:
        figures.append(("alerts", amount, observed["alerts"], expected["alerts"]))
    for name, formatted, seen, forecast in figures:
        if seen is not None:
            remark = "" if forecast is None else f"expected {formatted(forecast)}"
            yield Tile(name, formatted(seen), remark)
    if (daily := missed_per_day(observation)) is not None:
        yield Tile("misses a day", amount(daily), f"{amount(observation.missed)} in all")
    elif observation.missed is not None:
        yield Tile("misses", amount(observation.missed), "positives without an alert")


def observations(report: ReportData) -> Iterator[Part]:
    """Yield the records of how models did in service, newest first: a few in full, the rest in a
    table.
    """
    events = report.experiment.observations
    newest_first = events[-_MOST_OBSERVATIONS:][::-1]
    for event in newest_first[:_IN_FULL]:
        observation = report.observation(event)
        yield Heading(f"{observation.model}, run {observation.run}, on {day(event.at)}")
        counts = listed(
            f"{amount(count)} {name}"
            for name, count in event.counts.items()
            if count is not None and name != "days"
        )
        period = f" in {counted(event.days, 'day')}" if event.days else ""
        yield Text(f"{counts}{period}. {event.note or ''}".strip())
        yield from observation_body(observation)
    if earlier := newest_first[_IN_FULL:]:
        header = ["recorded", "run", "alert rate", "expected", "recall", "expected", "precision"]
        title = counted(len(earlier), "earlier observation")
        if len(newest_first) < len(events):
            title += f", of {len(events) - _IN_FULL:,}"
        rows = [_observation_row(report.observation(event)) for event in earlier]
        yield Details(title, [Grid(header, rows, (1,))])
    yield from _retracted(report)


def _retracted(report: ReportData) -> Iterator[Part]:
    """Yield the observations that were retracted, each followed by who retracted it and why."""
    retractions = report.experiment.observation_retractions
    latest = list(retractions)[-_MOST_OBSERVATIONS:]
    rows = {row["entry"]: row for row in report.story if row["kind"] != "leader"}
    entries = {event.id: event.entry for event in report.experiment.events(ObservedCounts)}
    items = [
        history_item(rows[entry])
        for observation_id in latest
        for entry in (entries[observation_id], retractions[observation_id].entry)
    ]
    if items:
        yield Heading(counted(len(retractions), "retracted observation"))
        shown = f" Shown: the last {len(latest)}." if len(latest) < len(retractions) else ""
        yield Text(f"A retracted observation counts in no figure or finding.{shown}", "quiet")
        yield HistoryList(items)


def _observation_row(observation: Observation) -> list[str]:
    observed, expected = observation.observed, observation.expected
    label = only_label(observation)
    return [
        day(observation.recorded_at),
        f"{observation.model} {observation.run}" + (f", for {quoted(label)}" if label else ""),
        percent(observed["alert_rate"]),
        percent(expected["alert_rate"]),
        rate(observed["recall"]),
        rate(expected["recall"]),
        rate(observed["precision"]),
    ]
