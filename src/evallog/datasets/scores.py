"""What kind of numbers a set of scores is: distinct, repeated, ranks or bare decisions."""

import numpy as np

from evallog.datasets.predictions import Floats, Mask
from evallog.tails import binomial_at_least


def distinct(ascending: Floats) -> Floats:
    keep = np.ones(len(ascending), bool)
    keep[1:] = ascending[1:] != ascending[:-1]
    return ascending[keep]


def like_ranks(ascending: Floats) -> bool:
    """Whether scores look like ranks or a sample of them, which unrelated files have in common."""
    gaps = np.diff(ascending)
    gaps = gaps[gaps > 0]
    if len(gaps) < max(2, len(ascending) / 2):
        return False
    # Rounded scores tie at least once for every two that are one step apart. Ranks do not.
    ties, steps = len(ascending) - 1 - len(gaps), int(np.count_nonzero(gaps < 1.5 * gaps.min()))
    if binomial_at_least(steps, steps + ties, 2 / 3) < 1e-3:
        return True
    sample = gaps[:: max(1, len(gaps) // 5000)]
    usual = np.sort(sample)[len(sample) // 2]
    return bool((np.abs(sample - usual) <= usual / 4).mean() > 0.6)


def occur_once(ascending: Floats) -> Mask:
    differs = np.ones(len(ascending) + 1, bool)
    differs[1:-1] = ascending[1:] != ascending[:-1]
    return differs[1:] & differs[:-1]


def are_hard(scores: Floats) -> bool:
    """Whether scores are only decisions: 0 and 1, or any two values over many rows."""
    low, high = scores.min(), scores.max()
    telling = len(scores) >= 20 or {low, high} <= {0, 1}
    return bool(telling and ((scores == low) | (scores == high)).all())
