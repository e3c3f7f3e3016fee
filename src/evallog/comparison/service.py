"""Compares what a model was seen to do in service with what its run forecast."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from evallog.basics.label_notes import term_and_label
from evallog.basics.tails import binomial_at_least
from evallog.basics.terms import Terms
from evallog.basics.values import defined
from evallog.basics.wording import amount, counted, listed, percent, quoted, rate
from evallog.comparison.candidates import Candidate
from evallog.comparison.deployment import compare_observation
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.results import Observation
from evallog.results.shapes import ObservationRow, Rate
from evallog.results.views.observation import only_label
from evallog.results.views.phrases import day
from evallog.store.experiment import Experiment

# A judgement: a figure is back only if chance explains the improvement less often than this, which
# is one side of a 95% interval.
_CHANCE_OF_RETURN = 0.025
# By run and entry, the observations that were compared in each view of an experiment. The audit,
# the status and the forecast all ask for them, and one of a thousand labels takes a second or two.
_COMPARED: WeakKeyDictionary[Experiment, dict[tuple[str, int], Observation]] = WeakKeyDictionary()


class Departure(NamedTuple):
    """A figure of a model in service, such as recall, that is off its forecast beyond chance."""

    observation: Observation
    figure: Rate
    text: str
    # With many classes, the class whose recall fell, unless that is the rarest class.
    of_class: str | None = None
    # With several labels to a row, the label whose figure it is.
    of_label: str | None = None

    @property
    def subject(self) -> tuple[Rate, str | None, str | None]:
        """Return what left its forecast: the figure, and any class or label."""
        return self.figure, self.of_class, self.of_label


def observations_in_service(experiment: Experiment, run: RunRecord) -> list[Observation]:
    """Return all reports on a run's model in service, oldest first, each beside its forecast.

    Reports on later tests of the same model are included. Each report is checked against the plan's
    limits, such as a least recall. A model that holds an alias gets the limits of the current plan.
    """
    return [
        observation_of(experiment, observed, event)
        for observed, event in experiment.observations_of(run)
    ]


def observation_of(experiment: Experiment, run: RunRecord, event: ObservedCounts) -> Observation:
    """Return one report from service beside a run's forecast, worked out once for each view."""
    known = _COMPARED.setdefault(experiment, {})
    if (key := (run.id, event.entry)) not in known:
        known[key] = compare_observation(run, experiment.terms_in_service(run, event), event)
    return known[key]


def observation_rows(experiment: Experiment, run: RunRecord) -> list[ObservationRow]:
    """Return the main figures of each report on a run's model in service, oldest first.

    They are the `observations` of the run's JSON.
    """
    return [
        ObservationRow(
            id=event.id,
            run=event.run_id,
            at=event.at,
            by=event.by,
            alerts=event.alerts,
            precision=observation.observed["precision"],
            recall=observation.observed["recall"],
            note=event.note,
            for_label=only_label(observation),
            floors_breached=observation.floors_breached,
        )
        for (_, event), observation in zip(
            experiment.observations_of(run), observations_in_service(experiment, run), strict=True
        )
    ]


def floor_against_plan(floor: str, value: float, terms: Terms) -> str:
    """Describe a value beside its floor, as in: recall 0.508 against the plan's 0.6."""
    floor, label = term_and_label(floor)
    if label is not None:
        return f"{floor_against_plan(floor, value, terms.of_label(label))} for {quoted(label)}"
    quantity = floor.removeprefix("min_").removeprefix("max_").replace("_per_", " a ")
    shown = amount(defined(value)) if floor.startswith("max") else rate(defined(value))
    return f"{quantity} {shown} against the plan's {terms.floors[floor]:,g}"


def departures(observation: Observation) -> list[Departure]:
    """Return the figures of a model in service that differ from the forecast beyond chance."""
    if observation.by_label:
        return [
            Departure(observation, own.figure, f"for {quoted(label)}, {own.text}", of_label=label)
            for label, part in observation.by_label.items()
            for own in departures(part)
        ]
    observed, expected = observation.observed, observation.expected
    figures: list[tuple[bool | None, str, Callable[[float | None], str], Rate]] = [
        (observation.recall_lost, "recall", rate, "recall"),
        (observation.amount_recall_lost, "amount recall", rate, "amount_recall"),
        (observation.precision_lost, "precision", rate, "precision"),
        (observation.alert_rate_left, "the alert rate", percent, "alert_rate"),
    ]
    found = []
    for departs, name, shown, key in figures:
        if departs:
            text = f"{name} was {shown(observed[key])}, where {shown(expected[key])} was expected"
            found.append(Departure(observation, key, text))
    if observation.loses_money:
        text = (
            f"savings were {rate(observed['savings'])}, where {rate(expected['savings'])} was "
            "expected, so the model cost more than using no model"
        )
        found.append(Departure(observation, "savings", text))
    for lost in observation.classes_lost:
        text = (
            f"the recall of {quoted(lost['class'])} was {rate(lost['observed'])}, where "
            f"{rate(lost['expected'])} was expected"
        )
        found.append(Departure(observation, "recall", text, lost["class"]))
    return found


def unresolved(observations: Sequence[Observation]) -> list[Departure]:
    """Return the figures of a model in service that left their forecast and have not recovered.

    Give the reports from service oldest first. The result is in the same order.
    """
    lasting: list[Departure] = []
    for observation in observations:
        new = departures(observation)
        departed = {departure.subject for departure in new}
        lasting = [
            departure
            for departure in lasting
            if departure.subject in departed or not _is_back(departure, observation)
        ]
        lasting += new
    return lasting


def _is_back(departure: Departure, later: Observation) -> bool:
    """Return whether a later report from service shows that a figure is back at its forecast.

    The later figure must be nearer to the forecast than to the earlier, deviating value, and must
    differ from that value by more than chance. A quiet day with three positives shows nothing.
    Savings that were under 0 must be above 0 again, and better by more than chance.
    """
    earlier, figure = departure.observation, departure.figure
    if (label := departure.of_label) is not None:
        then, now = (side.by_label or {} for side in (earlier, later))
        if label not in now:
            return False
        earlier, later = then[label], now[label]
    value = later.observed[figure]
    if departure.of_class is not None:
        # An observation lists only the classes that fell, so the batch's size is the evidence.
        labelled_batch = later.batch is not None and later.missed is not None
        return labelled_batch and 2 * (later.events or 0) >= (earlier.events or 0)
    departed, expected = earlier.observed[figure], earlier.expected[figure]
    if figure == "savings":
        if value is None or departed is None or later.savings_interval is None:
            return False
        lowest, _ = later.savings_interval
        return value > 0 and lowest > departed
    if not value or departed is None or expected is None:
        return False
    if abs(value - departed) <= abs(value - expected):
        return False
    count = later.alerts if figure == "alert_rate" else later.confirmed or 0
    successes, trials = round(count), round(count / value)
    if value > departed:
        return binomial_at_least(successes, trials, departed) < _CHANCE_OF_RETURN
    return binomial_at_least(trials - successes, trials, 1 - departed) < _CHANCE_OF_RETURN


def missed_per_day(observation: Observation) -> float | None:
    """Return how many positives a day a model missed in service, or None if that is not known."""
    if observation.missed is None or not observation.days:
        return None
    return observation.missed / observation.days


def observed_text(observation: Observation) -> str:
    """Describe a model's results in service, as in: recall 0.260 and 371 misses a day."""
    observed = observation.observed
    rates = {"recall": observed["recall"], "precision": observed["precision"]}
    rates["amount recall"] = observed["amount_recall"]
    if observation.loses_money:
        rates["savings"] = observed["savings"]
    figures = [f"{name} {rate(value)}" for name, value in rates.items() if value is not None]
    if observed["alerts_per_day"] is not None:
        figures.append(f"{counted(observed['alerts_per_day'], 'alert')} a day")
    elif observed["alert_rate"] is not None:
        figures.append(f"an alert rate of {percent(observed['alert_rate'])}")
    else:
        figures.append(counted(observation.alerts, "alert"))
    if (missed := missed_per_day(observation)) is not None:
        figures.append(f"{counted(missed, 'miss', 'misses')} a day")
    if label := only_label(observation):
        return f"{listed(figures)} for {quoted(label)}"
    return listed(figures) + (" over its labels" if observation.by_label else "")


def forecast_contradiction(observations: Sequence[Observation]) -> str | None:
    """Return a warning sentence if a model's results in service contradict its forecast, or None.

    The sentence is given even if the audit's finding was waived, since the forecast is still wrong.
    """
    lasting = [departure for departure in unresolved(observations) if departure.of_class is None]
    if not lasting:
        return None
    observation = lasting[-1].observation
    if observation.by_label:
        when = day(observation.recorded_at)
        return f"Observations contradict the forecast: on {when}, {lasting[-1].text}."
    return (
        f"Observations contradict the forecast: on {day(observation.recorded_at)} the model had "
        f"{observed_text(observation)}."
    )


def forecast_notes(experiment: Experiment, candidates: Sequence[Candidate]) -> list[str]:
    """Return a note on each ranked model whose results in service contradict its forecast."""
    if not experiment.observations:
        return []
    notes = []
    for candidate in candidates:
        by_run = (observations_in_service(experiment, run) for run in candidate.runs)
        if sentence := next(filter(None, map(forecast_contradiction, by_run)), None):
            notes.append(f"{candidate.name}: {sentence}")
    return notes
