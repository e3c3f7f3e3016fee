"""What kind of numbers a set of scores is: distinct, repeated, ranks or bare decisions."""

import numpy as np

from evallog.basics.tails import binomial_at_least
from evallog.datasets.predictions import Floats, Mask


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


def hide_a_threshold(first: Floats, second: Floats) -> bool:
    """Whether two classes' scores were made so that argmax applies someone's own threshold."""
    for ours, other in ((first, second), (second, first)):
        if not ours.any():
            # A constant 0 is how one logit is written as two.
            return _shifted_probability(other)
    if any(each.min() == each.max() or are_hard(each) for each in (first, second)):
        return True
    # Mirrored about a threshold, they add up to twice that. Probabilities, percentages, votes and
    # opposite logits add up to a whole number, and weighted votes have a scale of their own.
    with np.errstate(all="ignore"):
        totals = first + second
        odd = abs(totals[0] - totals[0].round())
        mirrored = odd > 0.02 and np.ptp(totals) < odd / 10
    votes = min(first.min(), second.min()) >= 0 and min(first.max(), second.max()) > 1
    return bool(mirrored and not votes)


def _shifted_probability(scores: Floats) -> bool:
    """No wider than a probability, with 0 just at a score or halfway between two."""
    below, above = scores[scores <= 0], scores[scores >= 0]
    if not len(below) or not len(above) or scores.max() > scores.min() + 1:
        return False
    return bool(abs(below.max() + above.min()) <= 1e-6 * above.min())


def are_hard(scores: Floats) -> bool:
    """Whether scores are only decisions: 0 and 1, or any two values over many rows."""
    low, high = scores.min(), scores.max()
    telling = len(scores) >= 20 or {low, high} <= {0, 1}
    return bool(telling and ((scores == low) | (scores == high)).all())
