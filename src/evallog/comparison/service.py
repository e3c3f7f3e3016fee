"""Sets the observations of a run's model in service beside what the run led one to expect."""

from evallog.basics.terms import Terms
from evallog.basics.values import defined
from evallog.basics.wording import amount, rate
from evallog.comparison.deployment import compare_observation
from evallog.entries.events import RunRecord
from evallog.results import Observation
from evallog.results.shapes import ObservationRow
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
