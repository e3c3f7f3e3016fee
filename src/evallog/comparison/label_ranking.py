"""Looks at a ranking of multi-label models label by label: values, floors and reversals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from evallog.basics.terms import direction
from evallog.basics.values import defined, mean
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.candidates import Candidate
from evallog.comparison.label_draws import MacroDraws
from evallog.datasets.predictions import Floats
from evallog.metrics.clusters import widening
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.label_blocks import LabelBlocks
from evallog.metrics.label_gaps import beyond_noise, paired_lead
from evallog.results.shapes import LabelReversal

if TYPE_CHECKING:
    from evallog.comparison.ranking import Ranking

# A judgement: the chance of any false reversal in a comparison, shared among all its labels and
# pairs (Bonferroni).
_FALSE_REVERSAL_CHANCE = 0.05
# A judgement: these draws only give a standard deviation, which needs fewer than an interval.
_LABEL_DRAWS = 500
# A judgement of how many names a note lists.
_MOST_NAMED = 4


def labels_of(candidate: Candidate) -> list[str]:
    """Return the names of all of a multi-label model's labels."""
    return list(candidate.measured[0].measurement.by_label or ())


def _totals(candidate: Candidate) -> list[LabelBlocks]:
    return [LabelBlocks.of([seed.measurement], candidate.terms) for seed in candidate.measured]


def _by_seed(candidate: Candidate) -> Floats:
    """Return the plan's metric for each of a model's training seeds and labels."""
    name = candidate.terms.metric
    return np.array([seed.metric(name, seed.totals)[:, 0] for seed in _totals(candidate)])


def values_by_label(candidate: Candidate) -> dict[str, float | None]:
    """Return each label's share of a macro score, or None for a label without positives.

    That is the label's value of the plan's metric, as a mean over the model's seeds.
    """
    values = np.where(_totals(candidate)[0].has_positives, _by_seed(candidate).mean(0), np.nan)
    return dict(zip(labels_of(candidate), map(defined, values), strict=True))


def micro_value(candidate: Candidate) -> float | None:
    """Return the plan's metric on the sum of all labels' counts, as a mean over the seeds."""
    terms = candidate.terms
    pooled = (tally.against_rest(1) for tally in candidate.tallies)
    return mean(defined(cells.metric(terms.metric, terms)) for cells in pooled)


def label_reversals(
    ranking: "Ranking", pairs: Sequence[tuple[Candidate, Candidate]]
) -> list[LabelReversal]:
    """Return the labels on which a pair's second model beats its first by more than noise.

    The largest reversals come first. Among many labels some always reverse by chance, so those are
    left out.
    """
    found = [swap for pair in pairs for swap in _reversals(ranking, *pair, len(pairs))]
    return sorted(found, key=lambda swap: -abs(swap["a_value"] - swap["b_value"]))


def _reversals(
    ranking: "Ranking", first: Candidate, second: Candidate, pairs: int
) -> list[LabelReversal]:
    name, seeds = first.terms.metric, [_by_seed(first), _by_seed(second)]
    of_first, of_second = (values.mean(0) for values in seeds)
    totals = [LabelBlocks.mean(_totals(side)) for side in (first, second)]
    lead = direction(name) * (of_second - of_first) * totals[0].has_positives
    if not (lead > 0).any() or ranking.too_few_clusters:
        return []
    behind, ahead = (_blocks(ranking, side) for side in (first, second))
    if ahead and behind:
        lead, variance = paired_lead(name, ahead, behind, lead)
        variance = variance * ranking.draws[first].widened ** 2
    elif len({bool(run.clusters) for run in (*first.measured, *second.measured)}) > 1:
        # One of the two stores no error that allows for the clusters.
        return []
    else:
        variance = _own_variance(first, lead) + _own_variance(second, lead)
    variance = variance + sum(map(_seed_variance, seeds))
    worth = np.maximum(*(side.worth_of_a_hit(name) for side in totals))
    chance = _FALSE_REVERSAL_CHANCE / pairs / np.count_nonzero(totals[0].has_positives)
    labels = labels_of(first)
    return [
        LabelReversal(
            a=first.name,
            b=second.name,
            label=labels[place],
            a_value=float(of_first[place]),
            b_value=float(of_second[place]),
        )
        for place in np.flatnonzero(beyond_noise(lead, variance, worth, chance))
    ]


def _blocks(ranking: "Ranking", candidate: Candidate) -> LabelBlocks | None:
    draws = ranking.draws[candidate]
    return draws.blocks if isinstance(draws, MacroDraws) else None


def _own_variance(candidate: Candidate, lead: Floats) -> Floats:
    """Return the variance of a model's value on each label that has a lead, from its counts."""
    terms, variances = candidate.terms, np.zeros(len(lead))
    parts = list((candidate.measured[0].measurement.by_label or {}).items())
    for place in np.flatnonzero(lead > 0):
        label, part = parts[place]
        draws = Uncertainty(part, 2, _LABEL_DRAWS).draws(terms.metric, terms.of_label(label))
        variances[place] = np.nan_to_num(draws).var()
    return variances


def _seed_variance(by_seed: Floats) -> Floats:
    """Return the variance that seeds add to a model's mean on each label, by Student's t."""
    seeds = len(by_seed)
    if seeds < 2:
        return np.zeros(by_seed.shape[1])
    variances = by_seed.var(0, ddof=1)
    # Among many labels, a few seeds agree on some by chance. Those take the typical variance.
    cautious: Floats = np.maximum(variances, np.median(variances))
    return cautious / seeds * float(widening(seeds - 1)) ** 2


def label_notes(ranking: "Ranking") -> list[str]:
    """Return notes on the labels that are left out, have a β of their own, or miss a floor."""
    notes, best = [], ranking.ranked[0]
    if empty := [label for label, value in values_by_label(best).items() if value is None]:
        notes.append(f"Left out of the macro average, with no positives here: {_named(empty)}.")
    own = [label for label in labels_of(best) if label in ranking.terms.own_betas]
    if own and ranking.terms.metric == "fbeta":
        notes.append(
            f"The ranking takes the own β of {_named(own)}. The figures at other βs, and where a "
            "pair swaps places, take one β for all labels."
        )
    if ranking.terms.has_costs:
        notes.append("A cost is the mean over the labels, not their sum.")
    failing = [candidate for candidate in ranking.ranked if candidate.missed_floors]
    misses = [
        f"{candidate.name} on {_named(list(candidate.missed_by_label))}"
        for candidate in failing[:_MOST_NAMED]
    ]
    if len(failing) > _MOST_NAMED:
        misses.append(counted(len(failing) - _MOST_NAMED, "more candidate"))
    if misses:
        notes.append(f"A floor must hold for each label, and is missed by {'; '.join(misses)}.")
    return notes


def _named(labels: Sequence[str]) -> str:
    return listed(map(quoted, labels), _MOST_NAMED)
