"""Sets the observations of a run's model in service beside what the run led one to expect."""

from collections.abc import Callable, Sequence

from evallog.basics.terms import Terms
from evallog.basics.values import defined
from evallog.basics.wording import amount, counted, listed, percent, quoted, rate
from evallog.comparison.candidates import Candidate
from evallog.comparison.deployment import compare_observation
from evallog.entries.events import RunRecord
from evallog.results import Observation
from evallog.results.shapes import ObservationRow, Rate
from evallog.results.views.phrases import day
from evallog.store.experiment import Experiment


def observations_in_service(experiment: Experiment, run: RunRecord) -> list[Observation]:
    """Return all observations of a run's model, oldest first, each compared with expectations.

    Observations of the model's rescorings are included. Each is judged by the floors that apply
    in service, which for the holder of an alias are the floors of the current plan.
    """
    return [
        compare_observation(observed, experiment.terms_in_service(observed, event), event)
        for observed, event in experiment.observations_of(run)
    ]


def observation_rows(experiment: Experiment, run: RunRecord) -> list[ObservationRow]:
    """Return the `observations` of a run's JSON: the main figures of each, oldest first."""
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
            floors_breached=observation.floors_breached,
        )
        for (_, event), observation in zip(
            experiment.observations_of(run), observations_in_service(experiment, run), strict=True
        )
    ]


def floor_against_plan(floor: str, value: float, terms: Terms) -> str:
    """Describe a value beside its floor, as in: recall 0.508 against the plan's 0.6."""
    quantity = floor.removeprefix("min_").removeprefix("max_").replace("_per_", " a ")
    shown = amount(defined(value)) if floor.startswith("max") else rate(defined(value))
    return f"{quantity} {shown} against the plan's {terms.floors[floor]:,g}"


def departures(observation: Observation) -> list[str]:
    """Describe each figure of an observation that is beyond chance from what was expected."""
    observed, expected = observation.observed, observation.expected
    figures: list[tuple[bool | None, str, Callable[[float | None], str], Rate]] = [
        (observation.recall_lost, "recall", rate, "recall"),
        (observation.precision_lost, "precision", rate, "precision"),
        (observation.alert_rate_left, "the alert rate", percent, "alert_rate"),
    ]
    described = [
        f"{name} was {shown(observed[key])}, where {shown(expected[key])} was expected"
        for departs, name, shown, key in figures
        if departs
    ]
    return described + [
        f"the recall of {quoted(lost['class'])} was {rate(lost['observed'])}, where "
        f"{rate(lost['expected'])} was expected"
        for lost in observation.classes_lost
    ]


def missed_per_day(observation: Observation) -> float | None:
    """Return how many positives an observation missed in a day, or None if that is not known."""
    if observation.missed is None or not observation.days:
        return None
    return observation.missed / observation.days


def observed_text(observation: Observation) -> str:
    """List the main figures of an observation, as in: recall 0.260 and 371 misses a day."""
    observed = observation.observed
    rates = {"recall": observed["recall"], "precision": observed["precision"]}
    figures = [f"{name} {rate(value)}" for name, value in rates.items() if value is not None]
    if observed["alerts_per_day"] is not None:
        figures.append(f"{counted(observed['alerts_per_day'], 'alert')} a day")
    elif observed["alert_rate"] is not None:
        figures.append(f"an alert rate of {percent(observed['alert_rate'])}")
    else:
        figures.append(counted(observation.alerts, "alert"))
    if (missed := missed_per_day(observation)) is not None:
        figures.append(f"{counted(missed, 'miss', 'misses')} a day")
    return listed(figures)


def forecast_contradiction(observations: Sequence[Observation]) -> str | None:
    """Return a sentence on what was seen if a model's observations contradict its forecast.

    Recall, precision and the alert rate are each judged by the latest observation that measured
    them. A waiver changes nothing here, because it does not make a forecast true.
    """
    settled: set[str] = set()
    for observation in reversed(observations):
        verdicts = {
            "recall": observation.recall_lost,
            "precision": observation.precision_lost,
            "alert_rate": observation.alert_rate_left,
        }
        if any(departs and name not in settled for name, departs in verdicts.items()):
            return (
                f"Observations contradict the forecast: on {day(observation.recorded_at)} the "
                f"model had {observed_text(observation)}."
            )
        settled |= {name for name, departs in verdicts.items() if departs is not None}
    return None


def forecast_notes(experiment: Experiment, candidates: Sequence[Candidate]) -> list[str]:
    """Return a note on each ranked candidate whose forecast is contradicted by observations."""
    if not experiment.observations:
        return []
    notes = []
    for candidate in candidates:
        by_run = (observations_in_service(experiment, run) for run in candidate.runs)
        if sentence := next(filter(None, map(forecast_contradiction, by_run)), None):
            notes.append(f"{candidate.name}: {sentence}")
    return notes
