"""Works out a run's results counted by incidents (stretches of positive rows) and by rows."""

from collections.abc import Sequence

from evallog.basics.terms import Terms
from evallog.basics.values import defined, mean, plain
from evallog.comparison.derived import Measured
from evallog.entries.events import Measurement
from evallog.metrics.incident_cells import IncidentCells, IncidentSums
from evallog.metrics.intervals import Uncertainty, interval
from evallog.metrics.tally import summarize
from evallog.results.shapes import ByRow, Incidents, MeanIncidents


def incident_figures(measurement: Measurement, terms: Terms) -> Incidents | None:
    """Return the incidents caught, false alarms and time to detect, each with its 95% interval.

    Return None if the rows had no times. The figures do not depend on the plan's unit.
    """
    counts = measurement.incidents
    if counts is None:
        return None
    sums = IncidentSums.total(counts)
    cells, per_day = IncidentCells.of(sums), sums.per_day(sums.false_alarms)
    uncertainty = Uncertainty(measurement._replace(incidents=counts._replace(is_unit=True)), 2)
    drawn = uncertainty.incident_draws.cells.sums
    return {
        "count": plain(float(sums.incidents)),
        "caught": plain(float(sums.caught)),
        "false_alarms": plain(float(sums.false_alarms)),
        "false_alarms_per_day": defined(per_day),
        "median_delay_seconds": counts.median_delay,
        "alarms": plain(float(sums.alarms)),
        "series": counts.series,
        "days": float(sums.days),
        "recall": defined(cells.recall),
        "precision": defined(cells.precision),
        "fbeta": defined(cells.fbeta(terms.beta)),
        "intervals": {
            **{name: uncertainty.metric(name, terms) for name in ("recall", "precision", "fbeta")},
            "false_alarms_per_day": interval(drawn.per_day(drawn.false_alarms), per_day),
            "median_delay_seconds": counts.delay_interval,
        },
    }


def row_figures(measurement: Measurement, classes: list[str], terms: Terms) -> ByRow | None:
    """For a run that is judged by incidents, return its positives, alerts and metrics by rows.

    Return None for a run that is judged by rows already.
    """
    if not measurement.by_incident:
        return None
    totals, metrics, _ = summarize(measurement.by_row, classes, Terms(terms.beta))
    return {"support": totals.support, "alerts": totals.alerts, "metrics": metrics}


def mean_incidents(seeds: Sequence[Measured]) -> MeanIncidents | None:
    """Return a candidate's figures by incidents as means over its seeds, if every seed has them."""
    counts = [seed.measurement.incidents for seed in seeds if seed.measurement.incidents]
    if len(counts) < len(seeds):
        return None
    sums = list(map(IncidentSums.total, counts))
    return {
        "count": plain(mean(float(seed.incidents) for seed in sums)),
        "caught": plain(mean(float(seed.caught) for seed in sums)),
        "false_alarms": plain(mean(float(seed.false_alarms) for seed in sums)),
        "false_alarms_per_day": mean(defined(seed.per_day(seed.false_alarms)) for seed in sums),
        "median_delay_seconds": mean(seed.median_delay for seed in counts),
    }
