"""Tells what kind of numbers a model's scores are: distinct, rounded, ranks or bare decisions.

The tuned values here are judgements, checked on the kinds of scores in benchmarks/workflows.py.
"""

import numpy as np

from evallog.basics.tails import binomial_at_least
from evallog.datasets.predictions import Floats, Mask

# Stored sketches depend on what `like_ranks` says, so its six values must not change.
# A gap under this multiple of the smallest gap is one step of the scores' grid.
_ONE_STEP = 1.5
# Among neighbouring rounded scores that tie or are one step apart, at most this share do not tie.
_STEPS_IF_ROUNDED = 2 / 3
_TOO_FEW_TIES = 1e-3
_SAMPLED_GAPS = 5000
# Scores are evenly spaced if this share of the gaps is within this tolerance of the median gap.
_EVEN_SHARE, _EVEN_TOLERANCE = 0.6, 0.25

# Two classes' scores whose sum is further than this from a whole number are no probabilities.
_OFF_WHOLE = 0.02
# Their sum counts as constant if it varies by less than a tenth of that distance.
_CONSTANT_SUM = 0.1
# The relative error that saving a score as float32 may cause, with a margin.
SAME_SCORE_RTOL = 6e-6
_AT_A_MIDPOINT = 1e-6
# With fewer rows than this, true scores may take just two values by chance.
_ROWS_TO_CALL_HARD = 20

# Codes for how scores were saved, which sort above every number of decimals that is looked for.
FLOAT32, ALL_DECIMALS = 16, 17
_DECIMALS_LOOKED_FOR = range(2, 10)
_SAMPLED_SCORES = 1000
# Rounding moves a score by at most half of its last digit. The rest allows for binary fractions.
HALF_A_DIGIT = 0.51


def distinct(ascending: Floats) -> Floats:
    """Return the different values of a sorted array."""
    keep = np.ones(len(ascending), bool)
    keep[1:] = ascending[1:] != ascending[:-1]
    return ascending[keep]


def like_ranks(ascending: Floats) -> bool:
    """Return whether sorted scores look like ranks or a sample of ranks.

    Unrelated files have such scores in common, so equal ones are no sign of shared rows.
    """
    gaps = np.diff(ascending)
    if not gaps.min(initial=np.inf) > 0:
        gaps = gaps[gaps > 0]
    if len(gaps) < max(2, len(ascending) / 2):
        return False
    # Rounded scores tie at least once for every two that are one step apart. Ranks do not.
    ties = len(ascending) - 1 - len(gaps)
    steps = int(np.count_nonzero(gaps < _ONE_STEP * gaps.min()))
    if binomial_at_least(steps, steps + ties, _STEPS_IF_ROUNDED) < _TOO_FEW_TIES:
        return True
    sample = gaps[:: max(1, len(gaps) // _SAMPLED_GAPS)]
    median_gap = np.sort(sample)[len(sample) // 2]
    return bool((np.abs(sample - median_gap) <= median_gap * _EVEN_TOLERANCE).mean() > _EVEN_SHARE)


def occur_once(ascending: Floats) -> Mask:
    """Mark the values of a sorted array that equal neither of their neighbours."""
    differs = np.ones(len(ascending) + 1, bool)
    differs[1:-1] = ascending[1:] != ascending[:-1]
    return differs[1:] & differs[:-1]


def hide_a_threshold(first: Floats, second: Floats) -> bool:
    """Return whether two columns of class scores seem to have a decision threshold built in.

    Picking the class with the larger score then applies that threshold. That is so where one column
    is a constant or holds only decisions, or where the two columns mirror each other about a value
    of the user's choosing.
    """
    for zeros, other in ((first, second), (second, first)):
        if not zeros.any():
            # A constant 0 is how one logit is written as two.
            return _shifted_probability(other)
    if any(scores.min() == scores.max() or are_hard(scores) for scores in (first, second)):
        return True
    # Mirrored about a threshold, they add up to twice that. Probabilities, percentages, votes and
    # opposite logits add up to a whole number, and weighted votes have a scale of their own.
    with np.errstate(all="ignore"):
        totals = first + second
        off_whole = abs(totals[0] - totals[0].round())
        mirrored = off_whole > _OFF_WHOLE and np.ptp(totals) < off_whole * _CONSTANT_SUM
    votes = min(first.min(), second.min()) >= 0 and min(first.max(), second.max()) > 1
    return bool(mirrored and not votes)


def _shifted_probability(scores: Floats) -> bool:
    """Return whether scores look like probabilities from which a threshold was subtracted.

    Such scores span at most 1, and 0 lies just at a score or halfway between two scores.
    """
    below, above = scores[scores <= 0], scores[scores >= 0]
    if not len(below) or not len(above) or scores.max() > scores.min() + 1:
        return False
    return bool(abs(below.max() + above.min()) <= _AT_A_MIDPOINT * above.min())


def are_hard(scores: Floats) -> bool:
    """Return whether scores are only decisions: 0 and 1, or any two values over many rows."""
    low, high = scores.min(), scores.max()
    beyond_chance = len(scores) >= _ROWS_TO_CALL_HARD or {low, high} <= {0, 1}
    return bool(beyond_chance and ((scores == low) | (scores == high)).all())


def saved_precision(scores: Floats) -> int:
    """Return the number of decimals that scores were rounded to, or FLOAT32, or ALL_DECIMALS."""
    sample = scores[:: len(scores) // _SAMPLED_SCORES + 1]
    for precision in (*_DECIMALS_LOOKED_FOR, FLOAT32):
        if (saved_with(sample, precision) == sample).all():
            return precision
    return ALL_DECIMALS


def saved_with(scores: Floats, precision: int) -> Floats:
    """Return scores as they would be after saving them with so many decimals, or as FLOAT32."""
    with np.errstate(over="ignore", invalid="ignore"):
        saved = scores.astype(np.float32) if precision == FLOAT32 else scores.round(precision)
    return np.where(np.isfinite(saved), saved, scores)


def rounding_between(first: Floats, second: Floats) -> float:
    """Return how far equal scores may lie apart because one file was saved with fewer digits."""
    fewer, more = sorted(map(saved_precision, (first, second)))
    return HALF_A_DIGIT * 10.0**-fewer if fewer < more else 0.0


def equal_but_for_saving(first: Floats, second: Floats, rows: slice = slice(None)) -> Mask:
    """Mark the rows whose two scores are equal, allowing for one file's fewer digits or float32."""
    rounding = rounding_between(first, second)
    return np.isclose(first[rows], second[rows], rtol=SAME_SCORE_RTOL, atol=rounding)


def all_equal_but_for_saving(first: Floats, second: Floats) -> bool:
    """Return whether the two scores of every row are equal, but for how they were saved."""
    # A few rows show most differences.
    some = slice(None, None, len(first) // _SAMPLED_SCORES + 1)
    return all(equal_but_for_saving(first, second, rows).all() for rows in (some, slice(None)))
