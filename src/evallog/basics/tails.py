"""Gives tail probabilities and exact intervals for counts, at a cost that is bounded for any count.

scipy has all of these, but importing it takes longer than most of evallog's commands.
"""

import math
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The normal quantile of a two-sided 95% interval.
Z = 1.959964
# Counts further than this from the mean, in standard deviations plus a few, are not summed. Their
# chance is under 1e-30, far below any level that evallog tests at.
_REACH, _FURTHER_COUNTS = 15, 40
# Past this variance a sum would take over 30,000 terms, and a normal curve that is corrected for
# skew takes its place. Out to six standard deviations the two agree to within 0.1%.
_LARGEST_SUMMED_VARIANCE = 1e6
# A judgement: a weighted count under this is treated as 0.
_NEGLIGIBLE_COUNT = 1e-3
# With both shapes over this, the log odds of a Beta are normal to more digits than are printed.
_NORMAL_FROM_SHAPE = 1e7


class _CountDistribution(NamedTuple):
    """The distribution of a whole-number count, such as a binomial or a Poisson count."""

    mean: float
    variance: float
    third_moment: float
    lowest: int
    highest: float
    # Given a count k and offsets j, returns P(k + j + 1) / P(k + j). They are kept apart because
    # a float cannot hold every whole number past 2**53.
    step_ratios: Callable[[int, Floats], Floats]

    def at_most(self, count: int) -> float:
        if self.variance > _LARGEST_SUMMED_VARIANCE:
            return math.erfc(-self._normal_score(count + 0.5) / math.sqrt(2)) / 2
        first, chances = self._chances()
        return float(chances[: max(count - first + 1, 0)].sum())

    def at_least(self, count: int) -> float:
        if self.variance > _LARGEST_SUMMED_VARIANCE:
            return math.erfc(self._normal_score(count - 0.5) / math.sqrt(2)) / 2
        first, chances = self._chances()
        return float(chances[max(count - first, 0) :].sum())

    def quantile(self, chance: float) -> int:
        """Return the least count whose cumulative probability reaches `chance`."""
        if self.variance > _LARGEST_SUMMED_VARIANCE:
            z = NormalDist().inv_cdf(chance)
            skew = self.third_moment / self.variance * (z * z - 1) / 6
            return math.ceil(self.mean + z * math.sqrt(self.variance) + skew - 0.5)
        first, chances = self._chances()
        return first + int(np.argmax(np.cumsum(chances) >= chance - 1e-12))

    def _normal_score(self, count: float) -> float:
        """Return the normal deviate with the same tail, by Cornish and Fisher's first term."""
        deviation = math.sqrt(self.variance)
        # Further out the tail is 0 as a float, and the correction would overtake the deviate.
        z = min(max((count - self.mean) / deviation, -40), 40)
        return z - self.third_moment / deviation**3 * (z * z - 1) / 6

    def _chances(self) -> tuple[int, Floats]:
        """Return the first count worth summing, and the probabilities from that count on."""
        reach = math.ceil(_REACH * math.sqrt(self.variance)) + _FURTHER_COUNTS
        middle = int(min(max(round(self.mean), self.lowest), self.highest))
        first, last = max(self.lowest, middle - reach), int(min(self.highest, middle + reach))
        ratios = self.step_ratios(first, np.arange(last - first, dtype=float))
        logs = np.append(0.0, np.cumsum(np.log(ratios)))
        chances = np.exp(logs - logs.max())
        return first, chances / chances.sum()


def _binomial(trials: int, chance: float) -> _CountDistribution:
    trials = int(trials)
    mean, variance = trials * chance, trials * chance * (1 - chance)
    if chance in (0, 1):
        certain = trials if chance else 0
        return _CountDistribution(certain, 0, 0, certain, certain, lambda _, offsets: offsets)

    def ratios(first: int, offsets: Floats) -> Floats:
        return (float(trials - first) - offsets) / (first + 1.0 + offsets) * chance / (1 - chance)

    return _CountDistribution(mean, variance, variance * (1 - 2 * chance), 0, trials, ratios)


def binomial_at_least(successes: int, trials: int, chance: float) -> float:
    """Return the probability of at least this many successes in independent trials."""
    return _binomial(trials, chance).at_least(math.ceil(successes))


def poisson_at_most(seen: int, mean: float) -> float:
    """Return the probability that a Poisson count with this mean is no greater than `seen`."""
    if mean <= 0:
        return 1.0
    count = _CountDistribution(
        mean, mean, mean, 0, math.inf, lambda first, offsets: mean / (first + 1.0 + offsets)
    )
    return count.at_most(math.floor(seen))


def fisher_lower(hits: float, trials: float, other_hits: float, other_trials: float) -> float:
    """Return the probability of so few hits in one sample, if two samples had the same hit rate.

    This is Fisher's exact test, one-sided. Counts that are not whole are rounded.
    """
    seen, drawn, rest = round(hits), round(trials), round(other_trials)
    if not drawn or not rest:
        return 1.0
    total = drawn + rest
    marked = min(seen + round(other_hits), total)

    def ratios(first: int, offsets: Floats) -> Floats:
        gained = (float(marked - first) - offsets) * (float(drawn - first) - offsets)
        return gained / ((first + 1.0 + offsets) * (float(rest - marked + first + 1) + offsets))

    variance = drawn * rest * marked * (total - marked) / (total**2 * (total - 1))
    third = variance * (total - 2 * marked) * (total - 2 * drawn) / (total * max(total - 2, 1))
    lowest, highest = max(0, marked - rest), min(drawn, marked)
    mean = drawn * marked / total
    return _CountDistribution(mean, variance, third, lowest, highest, ratios).at_most(seen)


def positives_to_catch(positives: int, floor: float, confidence: float) -> int | None:
    """Return how many of the positives must be caught to show a recall floor with this confidence.

    That is the least k with BinomCDF(k - 1; positives, floor) >= confidence. Return None if even
    catching all of them would not do.
    """
    needed = _binomial(positives, floor).quantile(confidence) + 1
    return needed if needed <= positives else None


def positives_needed(floor: float, confidence: float) -> int:
    """Return the fewest positives that can show a recall floor with this confidence."""
    return max(1, math.ceil(math.log(1 - confidence) / math.log(floor) - 1e-9))


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval for a share. The number of trials need not be whole."""
    pull = Z * Z / trials
    reach = math.sqrt(pull * share * (1 - share) + pull * pull / 4)
    low, high = ((share + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return float(max(low, 0.0)), float(min(high, 1.0))


def _odds_quantile(chance: float, first: float, second: float) -> float:
    """Return a quantile of the odds x / (1 - x), where x follows Beta(first, second).

    The density of the log odds is integrated on a grid that is finest around their mode.
    """
    mode, deviation = math.log(first) - math.log(second), math.sqrt(1 / first + 1 / second)
    if min(first, second) > _NORMAL_FROM_SHAPE:
        return math.exp(mode + deviation * NormalDist().inv_cdf(chance))
    grid = np.linspace(-6, 6, 2_001)
    logs = mode + deviation * np.sinh(grid)
    density = -first * np.logaddexp(0, -logs) - second * np.logaddexp(0, logs)
    mass = np.exp(density - density.max()) * np.cosh(grid)
    # exp overflows a little past 700.
    return math.exp(min(np.interp(chance * mass.sum(), np.cumsum(mass) - mass / 2, logs), 700))


def exact_share(
    hits: float, misses: float, miss_weight: float = 1.0, tail: float = 0.025
) -> tuple[float, float]:
    """Return Clopper and Pearson's interval for the share of hits among hits and misses.

    Each miss may stand for `miss_weight` misses. `tail` is the probability left out at each end.
    """
    low = _odds_quantile(tail, hits, misses + 1) if hits > _NEGLIGIBLE_COUNT else 0.0
    high = _odds_quantile(1 - tail, hits + 1, misses) if misses > _NEGLIGIBLE_COUNT else None
    return low / (low + miss_weight), 1.0 if high is None else high / (high + miss_weight)


def exact_count(seen: float, tail: float = 0.025) -> tuple[float, float]:
    """Return the exact interval for the mean of a Poisson count, without `tail` at each end."""
    # A Poisson count is a binomial count over very many trials.
    trials = 1e9 * (seen + 1)
    low = _odds_quantile(tail, seen, trials) if seen > _NEGLIGIBLE_COUNT else 0.0
    return low * trials, _odds_quantile(1 - tail, seen + 1, trials) * trials


def normal_chance(errors: float) -> float:
    """Return the chance that a normal figure is at least so many standard errors off its mean."""
    return math.erfc(abs(errors) / math.sqrt(2))


def among_many(chances: Mapping[str, float], tries: int) -> dict[str, float]:
    """Return the chances of some of many tries, raised to allow for the number of tries.

    Each becomes a bound on the chance that so many of all the tries come out at least as unlikely.
    Tries may be copies of one another, so no independence is assumed (Markov's inequality).
    """
    least_likely_first = sorted(chances, key=chances.__getitem__)
    weighed, least = {}, 1.0
    for count, name in reversed(list(enumerate(least_likely_first, 1))):
        weighed[name] = least = min(least, chances[name] * tries / count)
    return weighed
