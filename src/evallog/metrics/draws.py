"""Draws plausible confusion matrices for the population that a sample of rows came from.

This is the Bayesian bootstrap (Rubin 1981), but rows are never resampled one by one. Rows with
the same label and the same predictions form one *pattern*, and a draw gives each pattern a
gamma-distributed weight. Every metric is a ratio of weights, so that equals a Dirichlet draw.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import ABSTAINED
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.metrics.cells import Cells, ratio
from evallog.metrics.sampling import draw_unseen_rows
from evallog.metrics.tally import Tally, cell_columns

# Every interval is drawn from this seed, so that a run always gets the same one. Any number does.
SEED = 20_260_101
# A judgement: with this many draws, chance moves an interval's end by about 1% of its width.
DEFAULT_DRAWS = 4_000
# Jeffreys' prior: half a hit and half a miss for each class.
_PRIOR_ROWS = 0.5
# Under costs by row, how much dearer than the mean a row of the prior is grows with this power of
# the number of rows in its cell. It was chosen on `benchmarks/money.py`.
_PRIOR_COST_POWER = 0.3
# Limits on memory and time, all judgements: the independent random numbers in one draw, the
# numbers in one array (16 MB), and the draws that are made however many classes there are.
MOST_NOISE_SOURCES = 2_048
_MOST_VALUES = 2_000_000
_FEWEST_DRAWS = 400
# From this shape on, the cube of a normal has a gamma's 2.5% and 97.5% points to within 0.1%.
_CUBE_FROM_SHAPE = 30
# A judgement: for smaller shapes, one in this many sorted draws serves as a quantile.
_THINNING = 10
# Judgements, made for speed. From so many classes on, a run's draws are arranged to save work, and
# a matrix with less than this share of its entries in use is multiplied row by row.
WIDE_CLASSES = 50
_SPARSE_SHARE = 0.02
# Likewise: from so many totals on, hits are found by subtraction, and each class's noise is copied
# out to be added up alone, so many draws at a time.
_MANY_SUMS, _DRAWS_AT_ONCE = 40, 500


def affordable(draws: int, classes: int) -> int:
    """Return how many bootstrap draws to make: fewer than asked if they would fill memory."""
    return min(draws, max(_MOST_VALUES // classes, _FEWEST_DRAWS))


def _remainder(whole: NDArray[Any], part: NDArray[Any]) -> NDArray[Any]:
    left: NDArray[Any] = whole - part
    # A difference that should be 0 may miss it by a rounding error.
    left[left <= 1e-12 * whole] = 0
    return left


class PatternSum(NamedTuple):
    """The total weight, by class, of some groups of rows in a bootstrap, such as all misses.

    Before the draw it says how random numbers will add up to the total. After the draw it gives the
    total in every bootstrap sample.
    """

    # Before the draw, what each source of noise adds to the total. After it, what each draw adds.
    noise: NDArray[Any]
    # The total's mean and variance, if the noise is normal. Gamma noise is the total itself.
    moments: NDArray[Any] | None

    def without(self, part: Self) -> "PatternSum":
        """Return the drawn total of the rows that are not in some part of these rows."""
        if self.moments is None or part.moments is None:
            return PatternSum(_remainder(self.noise, part.noise), None)
        return PatternSum(self.noise - part.noise, _remainder(self.moments, part.moments))

    def part(self, draws: slice) -> "PatternSum":
        """Return the drawn total in only some of the bootstrap samples."""
        return PatternSum(self.noise[:, draws], self.moments)

    def weights(self, effects: Floats | None = None) -> Floats:
        """Return the drawn totals, with a row for each draw and a column for each class.

        `effects` multiplies each class's variance, which is possible only if the noise is normal.
        """
        if self.moments is None:
            assert effects is None
            return self.noise.T
        # Wilson and Hilferty's cube (1931) turns the normal sum back into a gamma.
        mean, variance = self.moments[:, :, None]
        inverse = 1 / np.where(mean > 0, mean, np.inf)
        stretch = inverse if effects is None else inverse * np.sqrt(effects)[:, None]
        root = self.noise * (stretch / 3)
        root += 1 - variance * stretch**2 / 9
        np.maximum(root, 0, out=root)
        cubed: Floats = root * root
        root *= mean
        cubed *= root
        return cubed.T


class PatternDraws:
    """Bootstrap weights for groups of rows that have the same label and the same predictions.

    All the runs in a comparison are scored with the same random weights, so luck that they share
    cancels in their differences.
    """

    def __init__(
        self,
        true: NDArray[Any],
        weights: Floats,
        squares: Floats,
        classes: int,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self._true, self._weights, self._squares, self._classes = true, weights, squares, classes
        self._exact = self.are_exact(len(true))
        if self._exact:
            scale = squares / weights
            self._source, self._loading = np.arange(len(true)), scale
            self._noise: NDArray[Any] = rng.standard_gamma(weights / scale, (draws, len(true)))
            return
        # Too many patterns for a random number each. They share sources of normal noise under
        # random signs, which keeps every covariance in expectation. Dealing the patterns out in
        # order of size keeps heavy patterns from sharing a source.
        self._source = np.empty(len(true), np.intp)
        self._source[np.argsort(squares, kind="stable")] = np.arange(len(true)) % MOST_NOISE_SOURCES
        self._loading = np.sqrt(squares) * rng.choice([-1.0, 1.0], len(true))
        self._noise = rng.standard_normal((draws, MOST_NOISE_SOURCES), np.float32)

    @staticmethod
    def are_exact(patterns: int) -> bool:
        """Return whether each of so many groups of like rows gets a gamma number of its own."""
        return patterns <= MOST_NOISE_SOURCES

    def sums(self, predicted: NDArray[Any]) -> list[PatternSum]:
        """Return the drawn hits, misses and false alarms of one run with more than two classes."""
        misses, false_alarms, *hits = self._drawn(list(self._sums(predicted, self._exact)))
        return [hits[0] if hits else self._all_patterns.without(misses), misses, false_alarms]

    def tallies(self, decisions: Sequence[NDArray[Any]]) -> Iterator[Tally]:
        """Yield bootstrap draws of each run's hits, misses and false alarms.

        `decisions` gives each run's predicted class for each group of like rows. Many runs share
        one matrix product, since reading the random numbers is most of the work.
        """
        step = max(_MOST_VALUES // (self._classes * len(self._noise)), 1)
        with_hits = self._exact and len(decisions) < _MANY_SUMS
        for start in range(0, len(decisions), step):
            batch = decisions[start : start + step]
            by_run = [list(self._sums(predicted, with_hits)) for predicted in batch]
            drawn = iter(self._drawn([total for sums in by_run for total in sums]))
            for sums in by_run:
                misses, *others = islice(drawn, len(sums))
                hits = others.pop() if with_hits else self._all_patterns.without(misses)
                missed = misses.weights()
                false_alarms = others[0].weights() if others else missed[:, ::-1]
                yield Tally(hits.weights(), missed, false_alarms)

    def times(self, factors: Floats) -> Self:
        """Return a copy of these bootstrap draws with each group of rows' weight times a factor.

        The copy uses the same random numbers.
        """
        scaled = copy.copy(self)
        scaled._weights, scaled._squares = self._weights * factors, self._squares * factors**2
        scaled._loading = self._loading * factors
        return scaled

    def _drawn(self, sums: Sequence[PatternSum]) -> list[PatternSum]:
        loadings = np.concatenate([total.noise for total in sums], dtype=self._noise.dtype)
        if self._classes >= WIDE_CLASSES and np.mean(loadings != 0) < _SPARSE_SHARE:
            summed = self._sparse_product(loadings)
        elif self._classes == 2 and len(sums) >= _MANY_SUMS:
            summed = self._product_by_class(loadings)
        else:
            summed = loadings @ self._noise.T
        by_total = summed.reshape(len(sums), self._classes, -1)
        return [PatternSum(noise, t.moments) for noise, t in zip(by_total, sums, strict=True)]

    def _product_by_class(self, loadings: NDArray[Any]) -> NDArray[Any]:
        """Add up the sources of noise for each row of loadings, skipping those that a class lacks.

        A source that stands for one class's rows adds nothing to the other class.
        """
        summed = np.empty((len(loadings), len(self._noise)), self._noise.dtype)
        for code in range(self._classes):
            of_class = loadings[code :: self._classes]
            used = np.flatnonzero(of_class.any(0))
            of_class = of_class.take(used, axis=1)
            for start in range(0, len(self._noise), _DRAWS_AT_ONCE):
                draws = slice(start, start + _DRAWS_AT_ONCE)
                noise = self._noise[draws].take(used, axis=1)
                np.matmul(of_class, noise.T, out=summed[code :: self._classes, draws])
        return summed

    def _sparse_product(self, loadings: NDArray[Any]) -> NDArray[Any]:
        """Add up the sources of noise for each row of loadings, of which nearly all are 0."""
        by_source = np.ascontiguousarray(self._noise.T)
        summed = np.zeros((len(loadings), len(self._noise)), self._noise.dtype)
        for total, row in zip(summed, loadings, strict=True):
            if len(sources := row.nonzero()[0]):
                np.dot(row[sources], by_source[sources], out=total)
        return summed

    def _sums(self, predicted: NDArray[Any], with_hits: bool) -> Iterator[PatternSum]:
        """Yield the total weights of one run's misses, false alarms and hits, ready to bootstrap.

        With two classes the false alarms are the other class's misses, so they are skipped. Without
        the hits, the caller subtracts the misses from the total, which is half the work.
        """
        wrong = np.flatnonzero(predicted != self._true)
        yield self._sum(wrong, self._true[wrong])
        if self._classes > 2:
            false_alarms = wrong[predicted[wrong] != ABSTAINED]
            yield self._sum(false_alarms, predicted[false_alarms].astype(np.intp))
        if with_hits:
            right = np.flatnonzero(predicted == self._true)
            yield self._sum(right, self._true[right])

    @cached_property
    def _all_patterns(self) -> PatternSum:
        return self._drawn([self._sum(np.arange(len(self._true)), self._true)])[0]

    def _sum(self, patterns: NDArray[Any], codes: NDArray[Any]) -> PatternSum:
        sources, size = self._noise.shape[1], self._classes
        places = codes * sources + self._source[patterns]
        loadings = np.bincount(places, self._loading[patterns], size * sources).reshape(size, -1)
        if self._exact:
            return PatternSum(loadings, None)
        mean = np.bincount(codes, self._weights[patterns], size)
        variance = np.bincount(codes, self._squares[patterns], size)
        return PatternSum(loadings, np.array([mean, variance]))

    def prior(self, rng: np.random.Generator) -> Tally:
        """Draw the imaginary rows that Jeffreys' prior adds to each bootstrap confusion matrix.

        On average each class gets half a hit and half a miss, at the typical weight of its rows.
        """
        size, draws, scale = self._classes, len(self._noise), self._typical_weight
        # Half a squared normal is a gamma of shape 0.5, in a quarter of the time.
        if self._exact and size >= WIDE_CLASSES:
            # Each class's draws lie together, as in the totals that they are added to.
            normal = rng.standard_normal((2, size, draws)).transpose(0, 2, 1)
            hits, misses = normal**2 * (scale / 2)
        elif self._exact:
            hits, misses = rng.standard_gamma(_PRIOR_ROWS, (2, draws, size)) * scale
        else:
            hits, misses = rng.standard_normal((2, draws, size)) ** 2 * (scale / 2)
        if size == 2:
            # Adding is several times as fast if each class's draws lie together, as in the totals.
            hits, misses = np.asfortranarray(hits), np.asfortranarray(misses)
            return Tally(hits, misses, misses[:, ::-1])
        # Each class's miss is shared out evenly among the other classes, as their false alarm.
        others = max(np.count_nonzero(scale) - 1, 1)
        false_alarms = np.where(scale > 0, (misses.sum(-1, keepdims=True) - misses) / others, 0.0)
        return Tally(hits, misses, false_alarms)

    @cached_property
    def _typical_weight(self) -> Floats:
        weight = np.bincount(self._true, self._weights, self._classes)
        squares = np.bincount(self._true, self._squares, self._classes)
        scale: Floats = np.nan_to_num(ratio(squares, weight))
        # A group that lacks one of two classes still has an uncertain precision.
        return np.where(weight > 0, scale, scale.max()) if self._classes == 2 else scale


class PricedDraws:
    """Bootstrap draws of confusion matrices and their costs, where each row has its own cost.

    Each group of rows with the same label and predictions is modelled as two parts: rows that all
    cost the same, and rows that cost nothing. That keeps the mean and the variance of the group's
    total cost, and the way in which the total moves with the number of rows.
    """

    def __init__(
        self,
        true: NDArray[Any],
        weights: tuple[Floats, Floats],
        costs: tuple[Floats, Floats],
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        """Set up a bootstrap from the total weight and total cost of each group of like rows.

        `weights` and `costs` are each a pair of arrays: the sums, and the sums of squares.
        """
        (weight, squares), (cost, cost_squares) = weights, costs
        typical = squares / weight
        costly = np.minimum(np.nan_to_num(ratio(cost**2 * typical, cost_squares)), weight)
        unit_cost = np.nan_to_num(ratio(cost, costly))
        split = np.concatenate([costly, weight - costly])
        split_squares = np.concatenate(
            [np.nan_to_num(ratio(cost_squares, unit_cost**2)), (weight - costly) * typical]
        )
        # Rows that all cost the same leave only a rounding error for the second part.
        used = np.flatnonzero(split > 1e-12 * np.tile(weight, 2))
        self._origin = used % len(true)
        self._counts = PatternDraws(
            true[self._origin], split[used], split_squares[used], 2, draws, rng
        )
        self._costs = self._counts.times(np.append(unit_cost, np.zeros(len(true)))[used])

    def tallies(self, decisions: Sequence[NDArray[Any]]) -> Iterator[Tally]:
        """Yield bootstrap draws of each run's hits, misses and false alarms, with their costs.

        `decisions` gives each run's predicted class for each group of like rows.
        """
        split = [predicted[self._origin] for predicted in decisions]
        both = zip(self._counts.tallies(split), self._costs.tallies(split), strict=True)
        for counts, costs in both:
            yield replace(counts, costs=costs)

    def prior(self, rng: np.random.Generator) -> Tally:
        """Draw the imaginary hits and misses that Jeffreys' prior adds to each bootstrap sample.

        They have no costs yet. `with_costs` adds the costs.
        """
        return self._counts.prior(rng)


def size_weighted_costs(measurement: Measurement) -> Floats:
    """Return the mean cost of a negative row and of a positive row, weighting each by its cost.

    For costs a, that is Σa²/Σa. It exceeds the plain mean where a few rows hold most of the money.
    """
    totals = Tally.of(measurement, 2).costs
    assert totals and measurement.costs
    squared = np.array(measurement.costs.squared_costs, float)
    costs: Floats = np.nan_to_num(ratio(squared, totals.support))
    return costs


def priced(rows: Tally, hit_costs: Floats, miss_costs: Floats) -> Tally:
    """Attach costs to two classes' counts of hits, misses and false alarms.

    `hit_costs` and `miss_costs` give, for each class, the cost of one rightly and one wrongly
    decided row.
    """
    misses = rows.misses * miss_costs
    return replace(rows, costs=Tally(rows.hits * hit_costs, misses, misses[..., ::-1]))


def with_costs(prior: Tally, measurement: Measurement, share: float = 1.0) -> Tally:
    """Give costs to the imaginary rows that a prior adds to a bootstrap, if rows have costs.

    Amounts have heavy tails, so most samples lack the largest amounts, and more rows could have
    held a larger one. An imaginary row therefore costs more than the cost-weighted mean of its
    class. Where all real rows cost the same, it has simply that cost. `share`
    scales how far the cost lies above the mean.
    """
    if measurement.costs is None:
        return prior
    tally, squares = Tally.of(measurement, 2), Tally.of(measurement, 2, squares=True)
    assert tally.costs
    mean = np.nan_to_num(ratio(tally.costs.support, tally.support))
    excess = share * (size_weighted_costs(measurement) - mean)
    hits, misses = (
        mean + excess * (1 + np.nan_to_num(ratio(weight**2, square))) ** _PRIOR_COST_POWER
        for weight, square in ((tally.hits, squares.hits), (tally.misses, squares.misses))
    )
    return priced(prior, hits, misses)


def sampled_prior(unseen: Tally, support: Floats, draws: int, rng: np.random.Generator) -> Tally:
    """Draw random extra hits, misses and false alarms that may lie among unlabelled rows.

    They widen the intervals of a set in which only a sample, chosen by score, was labelled. For
    each class, `unseen` holds the weight of one extra row, and `support` the weight that was
    labelled.
    """
    hits, misses, false_alarms = draw_unseen_rows((3, draws, len(support)), rng)
    if unseen.binary:
        missed = misses * unseen.misses
        return Tally(hits * unseen.hits, missed, missed[:, ::-1])
    # A class that does not occur stays out of a macro average.
    hit, miss, false_alarm = (np.where(support > 0, weight, 0.0) for weight in unseen.parts)
    return Tally(hits * hit, misses * miss, false_alarms * false_alarm)


def added(first: Tally, second: Tally) -> Tally:
    """Return the sum of two tallies of hits, misses and false alarms."""
    costs = added(first.costs, second.costs) if first.costs and second.costs else None
    return Tally(*(a + b for a, b in zip(first.parts, second.parts, strict=True)), costs=costs)


class Drawn(NamedTuple):
    """Bootstrap draws of a confusion matrix, without and with a prior's imaginary extra rows."""

    without_prior: Tally
    with_prior: Tally


def draw_measurement(
    measurement: Measurement,
    classes: int,
    draws: int,
    rng: np.random.Generator,
    unseen: Tally | None = None,
) -> Drawn:
    """Return bootstrap draws of the true confusion matrix, given one run's observed matrix.

    The draws come both without and with a prior's imaginary extra rows. If the rows to label were
    sampled by score, `unseen` gives the weights of those extra rows.
    """
    true, predicted, weights, squares = cell_columns(measurement)
    draws = affordable(draws, classes)
    patterns: PatternDraws | PricedDraws
    if measurement.costs is None:
        patterns = PatternDraws(true, weights, squares, classes, draws, rng)
    else:
        sums = np.zeros((2, 2, 2))
        for cell in measurement.costs.cells:
            sums[:, cell.true, cell.predicted] = cell.weight, cell.squared_weight
        cost, cost_squares = sums[:, true, predicted]
        patterns = PricedDraws(true, (weights, squares), (cost, cost_squares), draws, rng)
    [bare] = patterns.tallies([predicted])
    if unseen is None:
        prior = patterns.prior(rng)
    else:
        support = np.bincount(true, weights, classes).astype(float)
        prior = sampled_prior(unseen, support, draws, rng)
    return Drawn(bare, added(bare, with_costs(prior, measurement)))


def plain_counts(measurement: Measurement, classes: int) -> Cells | None:
    """Return TP, FP, FN and TN if they count independent, unweighted rows of two classes.

    Return None for any other measurement.
    """
    if classes != 2 or measurement.spread or measurement.out_of_fold or measurement.sampled:
        return None
    if measurement.by_incident:
        return None
    table = [[0.0, 0.0], [0.0, 0.0]]
    for cell in measurement.cells:
        if cell.weight is None or cell.weight != cell.squared_weight:
            return None
        table[cell.true][cell.predicted] = cell.weight
    (tn, fp), (fn, tp) = table
    return Cells(tp, fp, fn, tn)


def draw_counts(counts: Cells, draws: int, rng: np.random.Generator | None = None) -> Cells:
    """Draw plausible true values of TP, FP, FN and TN, given counts of unweighted rows.

    Each value is gamma-distributed around its count plus the half row of Jeffreys' prior. Without
    `rng` all runs reuse one set of random numbers, which is quick enough to give each of thousands
    of ranked runs the very interval that it has when shown alone.
    """
    if rng is not None:
        return Cells(*(rng.standard_gamma(count + _PRIOR_ROWS, draws) for count in counts))
    return Cells(*(_fixed_gamma(n + _PRIOR_ROWS, cell, draws) for cell, n in enumerate(counts)))


def _fixed_gamma(shape: float, cell: int, draws: int) -> Floats:
    """Return a fixed sample of a gamma distribution, for one of the counts TP, FP, FN and TN.

    Every run reuses these numbers, so a chance excess in one tail would never average out. They are
    therefore spread evenly over the distribution. Each of the four counts gets them in another
    order, which makes the counts independent.
    """
    if shape < _CUBE_FROM_SHAPE:
        return _fixed_small_gamma(shape, cell, draws)
    root = _fixed_normal(cell, draws) / (3 * shape**0.5)
    root += 1 - 1 / (9 * shape)
    cubed: Floats = shape * root
    cubed *= root
    cubed *= root
    return cubed


@lru_cache(maxsize=256)
def _fixed_small_gamma(shape: float, cell: int, draws: int) -> Floats:
    many = np.random.default_rng(SEED).standard_gamma(shape, _THINNING * draws)
    drawn: Floats = np.sort(many)[_THINNING // 2 :: _THINNING][_fixed_order(cell, draws)]
    drawn.flags.writeable = False
    return drawn


@lru_cache(maxsize=16)
def _fixed_normal(cell: int, draws: int) -> Floats:
    return _normal_quantiles(draws)[_fixed_order(cell, draws)]


@lru_cache(maxsize=4)
def _normal_quantiles(draws: int) -> Floats:
    quantile = NormalDist().inv_cdf
    return np.array([quantile((rank + 0.5) / draws) for rank in range(draws)])


@lru_cache(maxsize=16)
def _fixed_order(cell: int, draws: int) -> NDArray[np.int64]:
    """Return a fixed shuffle of the random draws for one of the counts TP, FP, FN and TN.

    The shuffle follows the multiples of an irrational number (a Kronecker sequence), which keeps
    the four counts uncorrelated. A random shuffle would leave them slightly correlated, in the same
    way for every run.
    """
    step = (2, 3, 5, 7)[cell] ** 0.5
    return np.argsort(np.argsort(np.arange(1, draws + 1) * step % 1))
