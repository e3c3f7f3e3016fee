"""Tail probabilities. scipy has them, but importing it takes longer than most commands."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Past this many standard deviations a tail is far below any level that evallog tests at.
_REACH = 15
# The normal quantile of a two-sided 95% interval.
Z = 1.959964
# A weighted count under this is as good as none.
_NOTHING = 1e-3


def _window(mean: float, variance: float, low: float, high: float) -> Floats:
    reach = _REACH * math.sqrt(variance) + 40
    return np.arange(max(low, math.floor(mean - reach)), min(high, math.ceil(mean + reach)) + 1.0)


def _normalised(step_ratios: Floats) -> Floats:
    logs = np.append(0.0, np.cumsum(np.log(step_ratios)))
    chances: Floats = np.exp(logs - logs.max())
    chances /= chances.sum()
    return chances


def _binomial(trials: int, chance: float) -> tuple[Floats, Floats]:
    if chance in (0, 1):
        return np.array([trials * float(chance)]), np.ones(1)
    ks = _window(trials * chance, trials * chance * (1 - chance), 0, trials)
    return ks, _normalised((trials - ks[:-1]) / ks[1:] * chance / (1 - chance))


def binomial_at_least(successes: int, trials: int, chance: float) -> float:
    ks, chances = _binomial(trials, chance)
    return float(chances[ks >= successes].sum())


def poisson_at_most(seen: int, mean: float) -> float:
    if mean <= 0:
        return 1.0
    ks = _window(mean, mean, 0, math.inf)
    return float(_normalised(mean / ks[1:])[ks <= seen].sum())


def fisher_lower(hits: float, trials: float, other_hits: float, other_trials: float) -> float:
    """The chance of so few hits, were the rate the same as the other sample's (Fisher's test)."""
    seen, drawn, rest = round(hits), round(trials), round(other_trials)
    total, marked = drawn + rest, min(seen + round(other_hits), drawn + rest)
    if not drawn or not rest:
        return 1.0
    mean = drawn * marked / total
    ks = _window(mean, mean * (1 - marked / total), max(0, marked - rest), min(drawn, marked))
    steps = (marked - ks[:-1]) * (drawn - ks[:-1]) / (ks[1:] * (rest - marked + ks[1:]))
    return float(_normalised(steps)[ks <= seen].sum())


def positives_to_catch(positives: int, floor: float, confidence: float) -> int | None:
    """The least k with BinomCDF(k-1; m, floor) >= confidence, or None if it is over m."""
    ks, chances = _binomial(positives, floor)
    needed = int(ks[np.argmax(np.cumsum(chances) >= confidence - 1e-12)]) + 1
    return needed if needed <= positives else None


def positives_needed(floor: float, confidence: float) -> int:
    """The fewest positives that can show a recall floor at this confidence."""
    return max(1, math.ceil(math.log(1 - confidence) / math.log(floor) - 1e-9))


def wilson(share: float, trials: float) -> tuple[float, float]:
    """The 95% score interval of a share. The trials need not be whole."""
    pull = Z * Z / trials
    reach = math.sqrt(pull * share * (1 - share) + pull * pull / 4)
    low, high = ((share + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return float(max(low, 0.0)), float(min(high, 1.0))


def _odds_quantile(chance: float, first: float, second: float) -> float:
    """Of x/(1 - x) for x from Beta(first, second), by integrating over the log odds."""
    grid = np.linspace(-6, 6, 2_001)
    logs = math.log(first) - math.log(second) + math.sqrt(1 / first + 1 / second) * np.sinh(grid)
    density = -first * np.logaddexp(0, -logs) - second * np.logaddexp(0, logs)
    mass = np.exp(density - density.max()) * np.cosh(grid)
    return math.exp(min(np.interp(chance * mass.sum(), np.cumsum(mass) - mass / 2, logs), 700))


def exact_share(
    hits: float, misses: float, miss_weight: float = 1.0, tail: float = 0.025
) -> tuple[float, float]:
    """Clopper and Pearson's interval of a share. Each miss may stand for `miss_weight` misses."""
    low = _odds_quantile(tail, hits, misses + 1) if hits > _NOTHING else 0.0
    high = _odds_quantile(1 - tail, hits + 1, misses) if misses > _NOTHING else None
    return low / (low + miss_weight), 1.0 if high is None else high / (high + miss_weight)


def exact_count(seen: float) -> tuple[float, float]:
    """The exact 95% interval of a Poisson count's mean."""
    many = 1e9 * (seen + 1)
    low = _odds_quantile(0.025, seen, many) if seen > _NOTHING else 0.0
    return low * many, _odds_quantile(0.975, seen + 1, many) * many
