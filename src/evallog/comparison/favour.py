"""Tests whether corrected labels side with one candidate more often than honest corrections would.

Only rows that one of two candidates gets right and the other gets wrong can favour either. A better
model is right on more of those rows, so honest corrections side with it more often too. The test
therefore compares the rows that were corrected to a class with the rows that had that class
before. It is Fisher's exact test, stratified by class (the exact Cochran-Mantel-Haenszel test).
"""

import math
from typing import NamedTuple

import numpy as np

from evallog.datasets.predictions import Codes, Floats

# A judgement: honest corrections should be called one-sided at most once in a hundred times.
FALSE_ALARM_RATE = 0.01
# Outcomes that are less likely than this are left out, which keeps long convolutions short.
_NEGLIGIBLE = 1e-18


class Siding(NamedTuple):
    """How the corrected rows on which only one of two candidates is right divide between them."""

    for_first: int
    for_second: int
    # The chances that honest corrections would give the first, or the second, at least so many.
    first_chance: float
    second_chance: float


def siding(old_labels: Codes, new_labels: Codes, first: Codes, second: Codes) -> Siding:
    """Count how many corrected labels now agree with each of two models, where the two disagree.

    Also return the chance that honest corrections would favour each model at least that much.
    """
    disputed = first != second
    old, new, first, second = (codes[disputed] for codes in (old_labels, new_labels, first, second))
    changed = old != new
    for_first = for_second = least = 0
    chances = np.ones(1)
    for label in np.unique(new[changed]):
        corrected, before = changed & (new == label), old == label
        first_now, second_now, first_before, second_before = (
            int(np.count_nonzero(rows & (predicted == label)))
            for rows in (corrected, before)
            for predicted in (first, second)
        )
        for_first, for_second = for_first + first_now, for_second + second_now
        start, of_class = _hypergeometric(
            first_now + first_before, second_now + second_before, first_now + second_now
        )
        least, chances = least + start, np.convolve(chances, of_class)
    outcomes = least + np.arange(len(chances))
    at_least, at_most = chances[outcomes >= for_first].sum(), chances[outcomes <= for_first].sum()
    return Siding(for_first, for_second, float(at_least), float(at_most))


def _hypergeometric(marked: int, unmarked: int, drawn: int) -> tuple[int, Floats]:
    """Return a hypergeometric distribution, as its lowest count and the chances from there up.

    The count is of marked items among `drawn` items taken without replacement. Counts with a
    negligible chance are left out.
    """
    counts = range(max(0, drawn - unmarked), min(marked, drawn) + 1)
    logs = np.array(
        [_log_ways(marked, count) + _log_ways(unmarked, drawn - count) for count in counts]
    )
    chances = np.exp(logs - _log_ways(marked + unmarked, drawn))
    possible = np.flatnonzero(chances > _NEGLIGIBLE)
    return counts[possible[0]], chances[possible]


def _log_ways(items: int, chosen: int) -> float:
    return math.lgamma(items + 1) - math.lgamma(chosen + 1) - math.lgamma(items - chosen + 1)
