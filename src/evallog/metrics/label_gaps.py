"""Tests on which labels one multi-label model is ahead of another by more than the rows' luck."""

from statistics import NormalDist

import numpy as np

from evallog.datasets.predictions import Floats, Mask
from evallog.metrics.cells import ratio
from evallog.metrics.label_blocks import LabelBlocks


def paired_lead(
    name: str, ahead: LabelBlocks, behind: LabelBlocks, lead: Floats
) -> tuple[Floats, Floats]:
    """Return a cautious figure for the size of one model's lead on each label, and its variance.

    `lead` is the size as measured. A rare label's lead rests on a few rows, where the jackknife
    may find no variance at all. So the variance is at least that of swapping the two models'
    decisions in blocks picked at random, and the lead at most what such swaps could undo.
    """
    middle, half = (ahead.totals + behind.totals) / 2, (ahead.counts - behind.counts) / 2
    swaps = ahead.metric(name, middle + half) - ahead.metric(name, np.maximum(middle - half, 0))
    influences = ahead.changes(name) - behind.changes(name)
    variance = np.maximum((swaps**2).sum(-1), influences.var(-1) * (half.shape[-1] - 1))
    return np.minimum(lead, np.abs(swaps.sum(-1))), variance


def beyond_noise(lead: Floats, variance: Floats, hit_worth: Floats, chance: float) -> Mask:
    """Return the labels whose lead is so large that equal models would show it by `chance` at most.

    `hit_worth` is how far one positive row moves each label's metric. Equal models could make up a
    lead on positives that this set happens to lack, so the variance is at least that of those rows.
    """
    least = np.abs(lead) * hit_worth
    clear: Mask = ratio(lead, np.sqrt(np.maximum(variance, least))) > -NormalDist().inv_cdf(chance)
    return clear
