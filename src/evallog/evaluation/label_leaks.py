"""Weighs the signs of a leak that each label of a multi-label run shows.

Every label is checked as a two-class run would be. Many labels give chance many tries, so a sign
that chance or recurring ids can produce counts only as far as the number of labels allows.
"""

from collections.abc import Mapping
from dataclasses import replace

from evallog.basics.tails import among_many
from evallog.basics.terms import DEFAULT_THRESHOLD, Terms
from evallog.datasets.label_sets import any_label
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Decision, Optimum, Overlap, RunRecord
from evallog.evaluation.label_decisions import LabelSplits
from evallog.evaluation.optimum import REFUSED_CHANCE, find_coincidence
from evallog.evaluation.overlap import OverlapCheck, is_refused
from evallog.metrics.curves import Curve

# This evidence rests on the same labels under the same ids, or in the same order. Machines that are
# seen again in a later period may well keep one label of many.
_BY_RECURRING_ROWS = ("labels", "order")


def weigh_overlaps(parts: Mapping[str, RunRecord], splits: LabelSplits) -> dict[str, Overlap]:
    """Return the labels' overlaps, of which those that one label cannot prove become uncertain.

    Equal or nearly equal scores prove an overlap for a single label. Equal labels alone do so only
    if most of the labels that have positives show an overlap.
    """
    found = {label: part.overlap for label, part in parts.items() if part.overlap}
    refusing = [label for label, overlap in found.items() if is_refused(overlap)]
    telling = [label for label, part in parts.items() if part.totals.support]
    if splits.same_source or 2 * len(set(refusing).intersection(telling)) > len(telling):
        return found
    for label in refusing:
        own = splits.part(label)
        assert own.validation and own.test
        evidence = found[label].evidence
        if evidence in _BY_RECURRING_ROWS or (
            evidence == "ids" and not scores_prove_overlap(own.validation, own.test)
        ):
            found[label] = found[label]._replace(certain=False)
    return found


def scores_prove_overlap(validation: Predictions, test: Predictions) -> bool:
    """Return whether one label's scores are fine and varied enough to tell its rows apart."""
    if test.scores is None or test.scores.min() == test.scores.max():
        return False
    return OverlapCheck(validation, test).scores_tell


def overlap_of_rows(splits: LabelSplits) -> Overlap | None:
    """Look for shared rows by all labels together, which may show what no rare label can."""
    if not splits.validation or not splits.test:
        return None
    return OverlapCheck(any_label(splits.validation), any_label(splits.test)).run()


def weigh_optima(parts: Mapping[str, RunRecord]) -> dict[str, Optimum]:
    """Return the labels' matches with a test optimum, with chances that allow for their number.

    A label's chance becomes that of so many of all the labels matching at least as closely.
    """
    found = {label: part.optimum for label, part in parts.items() if part.optimum}
    chances = among_many({label: optimum.chance for label, optimum in found.items()}, len(parts))
    return {
        label: Optimum(
            found[label].objective, chance, found[label].refused and chance < REFUSED_CHANCE
        )
        for label, chance in chances.items()
    }


def pooled_optimum(decision: Decision, splits: LabelSplits, terms: Terms) -> Optimum | None:
    """Check whether one stated threshold for all labels is the best for the pooled test rows."""
    first, *_ = decision.parts.values()
    stated = {part.threshold for part in decision.parts.values()} == {first.threshold}
    if decision.evidence == "verified" or not stated or not splits.test:
        return None
    if first.threshold in (None, DEFAULT_THRESHOLD) or splits.test.shared.scores is None:
        return None
    rows = splits.test.pooled()
    plain_terms = replace(terms, multi_label=False, for_label=None)
    found = find_coincidence(rows, Curve.of(rows), first.cut, plain_terms)
    if found is None:
        return None
    on_validation = splits.validation.by_label.values() if splits.validation else ()
    if any(own.scores is not None and (own.scores == first.cut).any() for own in on_validation):
        return None
    return Optimum(f"micro {found.objective}", found.chance, found.refused)
