"""Shares a budget of labels among strata, and draws the rows to label from each stratum.

A stratum gets labels in proportion to how much its unknown labels can move the models' F-beta and
the gaps between them (Neyman 1934; Sawade and others 2010). The guesses that go into that change
only the width of the intervals. The estimates are right for any allocation, since each labelled
row weighs as many rows as it stands for.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.fingerprints import scramble
from evallog.datasets.predictions import Floats
from evallog.metrics.strata import FEWEST_LABELS, Calibrating, ModelOutputs, Places, Strata

Counts = NDArray[np.int64]

# The constants below are judgements, checked by benchmarks/labelling.py.
# This share of the labels is spread evenly, to find positives that score like negatives.
_EVEN_SHARE = 0.2
# No stratum is taken to have a smaller share of positives than this share of the prevalence.
_LEAST_OF_PREVALENCE = 0.05
# Nor is any taken to have a larger share than this, since a few validation rows cannot show it.
_MOST_POSITIVE = 0.95
# Without validation scores, this share of the alerts is taken to be right, and the models to miss
# this many positives for each that they catch.
_ASSUMED_PRECISION, _ASSUMED_MISSES = 0.5, 0.5
# A stratum is judged by this many of its rows, and validation scores are put in this many bins.
_ROWS_JUDGED, _SCORE_BINS = 2_000, 1_000
# Halving an interval so often finds the scale of an allocation as closely as a float can hold it.
_HALVINGS = 100


def fewest_labels(strata: Strata) -> Counts:
    """Return the fewest rows that must be drawn for labelling from each stratum of a set."""
    return np.minimum(strata.sizes, FEWEST_LABELS)


def shares_of_budget(
    strata: Strata, models: Sequence[ModelOutputs], beta: float, *, binary: bool
) -> Floats:
    """Return the share of a budget of labels that each stratum should get."""
    sizes = strata.sizes.astype(float)
    # With many classes every class counts alike, so small strata get more than their share.
    worth = sizes * _noise_per_row(strata, models, beta) if binary else np.sqrt(sizes)
    if not worth.any():
        worth = sizes
    shares: Floats = (1 - _EVEN_SHARE) * worth / worth.sum() + _EVEN_SHARE * sizes / sizes.sum()
    return shares


def _noise_per_row(strata: Strata, models: Sequence[ModelOutputs], beta: float) -> Floats:
    """Return, for each stratum of rows, how much doubt one unlabelled row adds to F-beta.

    The doubt covers each model's F-beta and the gaps between models. Strata with more doubt get
    more of the labels.

    A positive moves F-beta by (1 + β²) − β²F where a model alerts, and by −β²F where it does not.
    With a and b those amounts for two models, and p the stratum's share of positives, the result is
    √(p(1 − p) · (a² + b² + 2(a − b)²)), averaged under the root over all pairs of models.
    """
    judged = [rows[:_ROWS_JUDGED] for rows in strata.members]
    # For each judged row, the share of the models that alert.
    alerting = [np.mean([model.predicted[rows] != 0 for model in models], 0) for rows in judged]
    alert_share = np.array([shares.mean() for shares in alerting])
    sizes, squared_beta = strata.sizes, beta**2
    positive = _shares_of_positives(judged, sizes, models, alert_share)
    caught, alerts = (sizes * positive * alert_share).sum(), (sizes * alert_share).sum()
    fbeta = (1 + squared_beta) * caught / (squared_beta * (sizes * positive).sum() + alerts)
    if_caught, if_missed = 1 + squared_beta - squared_beta * fbeta, -squared_beta * fbeta
    of_values = 2 * (alert_share * if_caught**2 + (1 - alert_share) * if_missed**2)
    # The share of all pairs of models that disagree on a row.
    disagreeing = np.array([(2 * shares * (1 - shares)).mean() for shares in alerting])
    disagreeing *= len(models) / max(len(models) - 1, 1)
    of_gaps = 2 * (1 + squared_beta) ** 2 * disagreeing
    noise: Floats = np.sqrt(positive * (1 - positive) * (of_values + of_gaps))
    return noise


def _shares_of_positives(
    judged: Sequence[Places], sizes: Counts, models: Sequence[ModelOutputs], alert_share: Floats
) -> Floats:
    """Guess each stratum's share of positives, from the validation rows where there are any."""
    guesses = []
    for model in models:
        if model.validation is not None and model.scores is not None:
            scores, chances = _isotonic(model.validation)
            guesses.append(
                [np.interp(model.scores[rows], scores, chances).mean() for rows in judged]
            )
    if guesses:
        positive = np.mean(guesses, axis=0)
    else:
        quiet = alert_share == 0
        missed = _ASSUMED_MISSES * _ASSUMED_PRECISION * (sizes * alert_share).sum()
        positive = np.where(quiet, missed / max(quiet.sum(), 1) / sizes, _ASSUMED_PRECISION)
    prevalence = max((sizes * positive).sum(), 1) / sizes.sum()
    bounded: Floats = np.clip(positive, _LEAST_OF_PREVALENCE * prevalence, _MOST_POSITIVE)
    return bounded


def _isotonic(validation: Calibrating) -> tuple[Floats, Floats]:
    """Return rising scores, and the chance of a positive at each, by isotonic regression.

    The scores are put in bins first, and neighbouring bins are pooled until their chances rise.
    """
    weights = np.ones(len(validation.scores)) if validation.weights is None else validation.weights
    levels = np.linspace(0, 1, _SCORE_BINS + 1)[1:]
    upper_ends = np.unique(np.quantile(validation.scores, levels, method="higher"))
    bins = np.searchsorted(upper_ends, validation.scores)
    totals, positives = (
        np.bincount(bins, sums) for sums in (weights, weights * validation.positive)
    )
    # Each pool holds its weight of positives, its whole weight and its number of bins.
    pools: list[Floats] = []
    for pool in np.column_stack([positives, totals, np.ones(len(totals))])[totals > 0]:
        while pools and _chance(pools[-1]) >= _chance(pool):
            pool = pool + pools.pop()
        pools.append(pool)
    positives, pooled, lengths = np.transpose(pools)
    return upper_ends[totals > 0], np.repeat(positives / pooled, lengths.astype(int))


def _chance(pool: Floats) -> float:
    positives, total, _ = pool
    return float(positives / total)


def allocate(shares: Floats, fewest: Counts, most: Counts, budget: int) -> Counts:
    """Split a budget of labels among strata, as whole numbers in proportion to `shares`.

    Each stratum gets from its `fewest` to its `most` labels, so the budget must lie between the
    sums of these two bounds.
    """
    low, high = 0.0, float((most / shares).max())
    for _ in range(_HALVINGS):
        scale = (low + high) / 2
        if np.clip(scale * shares, fewest, most).sum() > budget:
            high = scale
        else:
            low = scale
    exact = np.clip(low * shares, fewest, most)
    counts: Counts = np.floor(exact).astype(np.int64)
    # The labels that rounding left over go to the largest remainders.
    remainders = np.where(counts < most, exact - counts, -1)
    counts[np.argsort(-remainders, kind="stable")[: budget - counts.sum()]] += 1
    return counts


def lottery(ids: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """Return a random number for each row, which depends only on the row's id and on the seed."""
    return scramble(scramble(ids) ^ np.uint64(seed))


def draw(rows: Places, ids: NDArray[np.uint64], seed: int, count: int) -> Places:
    """Return a repeatable simple random sample of `count` of the given rows.

    Each row gets a random number from its id and the seed, and the lowest numbers are chosen.
    """
    if count >= len(rows):
        return rows
    return np.sort(rows[np.argpartition(lottery(ids[rows], seed), count)[:count]])
