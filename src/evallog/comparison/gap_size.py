"""Works out how many labelled rows would tell two ranked models apart, with 80% power."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evallog.comparison.candidates import Candidate
from evallog.comparison.seeds import seed_noise, seed_spread
from evallog.metrics.clusters import SKEW_WIDENING, freedom_of, widening
from evallog.metrics.draws import added, priced, size_weighted_costs
from evallog.metrics.intervals import SEED, interval
from evallog.metrics.label_blocks import LabelBlocks
from evallog.metrics.sizing import GapNoise, rounded_up
from evallog.metrics.tally import Tally, effective_support

if TYPE_CHECKING:
    from evallog.comparison.ranking import Ranking


class Needed(NamedTuple):
    """The size of test set that is needed to detect a given difference between two models."""

    # Like a run's support and rows: positives are summed by weight, and rows are counted.
    positives: int
    rows: int
    # How many times the present set's size that is.
    growth: float
    # If true, the size holds only once more seeds are recorded. With these seeds, none would do.
    seeds_are_limit: bool = False


def needed_for_gap(
    ranking: "Ranking", first: Candidate, second: Candidate, difference: float
) -> Needed | None:
    """Return the size of test set that detects a given difference between two models.

    The set detects a true difference of that size four times in five (80% power). Return None if
    the difference is too small for any set that could be labelled.
    """
    run, noise = first.measured[0], _gap_noise(ranking, first, second, difference)
    support = run.totals.support
    positives = max(effective_support(run.measurement, len(run.classes), run.focus), 1)
    with_these_seeds = noise.growth_for(difference, positives)
    growth = with_these_seeds or noise.without_seeds.growth_for(difference, positives)
    if growth is None:
        return None
    sizes = rounded_up(support * growth), rounded_up(run.measurement.rows * growth)
    return Needed(*sizes, growth, seeds_are_limit=with_these_seeds is None)


def _gap_noise(
    ranking: "Ranking", first: Candidate, second: Candidate, difference: float
) -> GapNoise:
    """Split the variance of the difference between two models' results into its sources.

    The sources are the choice of test rows, the prior that the interval adds, and the training
    seeds.
    """
    draws, other = ranking.draws[first], ranking.draws[second]
    if draws.jackknife and other.jackknife:
        influence = draws.jackknife.influence - other.jackknife.influence
        freedom = freedom_of(influence, draws.jackknife.clusters)
        noise = GapNoise(
            sampling=float(influence @ influence) * draws.widened**2,
            prior=float((draws.gap_noise - other.gap_noise).var()),
            widening=lambda growth: SKEW_WIDENING * float(widening(freedom * growth)),
        )
    else:
        whole = float(np.nanvar(draws.minus(other)))
        prior = min(draws.prior_variance + other.prior_variance, whole)
        noise = GapNoise(whole - prior, prior)
    # Two candidates that nearly agree today could differ by more only on further rows.
    unseen_gap = difference - abs((first.value or 0) - (second.value or 0))
    noise = noise._replace(sampling=max(noise.sampling, unseen_gap * _worth_of_a_hit(first)))
    variances = [(seed_spread(side) or 0) ** 2 / len(side.measured) for side in (first, second)]
    ends = interval(seed_noise([first, second], len(draws.rows), SEED + 1), 0.0) or [0.0, 0.0]
    luck = sum(ranking.draws[side].seed_luck / len(side.measured) for side in (first, second))
    if not any(variances):
        return noise
    return noise._replace(
        seeds=max(sum(variances) - luck, 0.0),
        seed_luck=luck,
        seed_factor=(ends[1] - ends[0]) / 2 / sum(variances) ** 0.5,
    )


def _worth_of_a_hit(candidate: Candidate) -> float:
    """Return how far the plan's metric moves if one typical positive row is missed, not caught."""
    run, whole, terms = candidate.measured[0], candidate.tallies[0], candidate.terms
    if terms.multi_label:
        return LabelBlocks.of([run.measurement], terms).worth_in_average(terms.metric)
    rows = effective_support(run.measurement, len(run.classes), run.focus)
    step = np.zeros(len(run.classes))
    step[run.focus] = min(run.totals.support / max(rows, 1), whole.hits[run.focus])
    # With many classes, which class gets the false alarm is unknown.
    alarms = step[::-1] if whole.binary else np.zeros_like(step)
    one_miss = Tally(-step, step, alarms)
    if whole.costs:
        costs = size_weighted_costs(run.measurement)
        one_miss = priced(one_miss, costs, costs)
    moved = added(whole, one_miss)
    change = moved.metric(terms.metric, terms) - whole.metric(terms.metric, terms)
    return float(np.nan_to_num(abs(change)))
