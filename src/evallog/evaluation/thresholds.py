"""Chooses the threshold on validation rows: the best by the plan's metric that meets its floors."""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import positives_needed, positives_to_catch
from evallog.basics.terms import MONEY_METRICS, Terms, direction
from evallog.basics.values import defined, plain
from evallog.basics.wording import amount, counted, percent
from evallog.datasets.predictions import Floats, Mask, Predictions, Rows
from evallog.datasets.scores import are_hard, distinct
from evallog.metrics.cells import Cells, Value, holds, ratio
from evallog.metrics.clusters import rate_effects
from evallog.metrics.curves import Curve
from evallog.metrics.incident_curve import IncidentCurve, curve_in_unit
from evallog.metrics.money import costs_at
from evallog.metrics.sampling import sampled_by_score
from evallog.results.shapes import FeasibleRange, ThresholdChoice

# A judgement: thresholds are checked against the floors this many at a time, to bound the memory.
_THRESHOLDS_AT_ONCE = 1_000_000
# Equal fractions that were worked out in different ways may differ by this share of their size.
_ROUNDING = 4e-15


class BestThreshold(NamedTuple):
    """A threshold that was chosen on validation, what it gave there, and any notes for the user."""

    threshold: float
    facts: ThresholdChoice
    notes: list[str]


def best_places(merit: Floats, allowed: Mask | None = None) -> Value:
    """Return the allowed positions at which `merit` is highest, counting near ties as ties.

    If the merit is undefined at every allowed position, return all of those positions.
    """
    usable = np.isfinite(merit) if allowed is None else allowed & np.isfinite(merit)
    if not usable.any():
        return np.flatnonzero(np.ones(len(merit), bool) if allowed is None else allowed)
    best = merit[usable].max()
    return np.flatnonzero(usable & (merit >= best - _ROUNDING * abs(best)))


def effective_rows(split: Rows, label: int = 1) -> int:
    """Return how many unweighted rows would tell as much as one class's weighted rows (Kish)."""
    chosen = split.labels == label
    mass, squares = split.mass, split.squares
    if mass is None or squares is None:
        return int(chosen.sum())
    total = mass[chosen].sum()
    return max(1, int(total * (total / squares[chosen].sum()) * (1 + 1e-12)))


def effective_positives(split: Rows, curve: Curve) -> int:
    """Return how many independent positives a split is worth when a threshold is chosen on it.

    That is its number of independent incidents if it is scored by incidents. Otherwise it is the
    number of unweighted rows that would tell as much as its weighted positive rows.
    """
    if isinstance(curve, IncidentCurve):
        return curve.independent_incidents(None)
    return effective_rows(split)


def _independent_positives(split: Predictions, terms: Terms) -> int:
    """Return how many independent, unweighted positives would tell as much about recall.

    With clusters, the design effect is measured at the threshold that just meets the recall floor.
    """
    positives = effective_rows(split)
    if split.clusters is None or terms.min_recall is None or terms.recall_confidence is None:
        return positives
    rows = replace(split, groups={}, repeats={}).take(np.flatnonzero(split.labels == 1))
    assert rows.scores is not None and rows.cluster_codes is not None
    mass = np.ones(len(rows)) if rows.mass is None else rows.mass
    best_first = np.argsort(-rows.scores, kind="stable")
    place = np.searchsorted(np.cumsum(mass[best_first]), terms.min_recall * mass.sum())
    caught = rows.scores >= rows.scores[best_first[min(place, len(rows) - 1)]]
    hits = np.bincount(rows.cluster_codes, np.where(caught, mass, 0.0))[:, None]
    base = np.bincount(rows.cluster_codes, mass)[:, None]
    effect = rate_effects(hits, base, np.array([mass.sum() ** 2 / positives]))[0]
    # At worst, each cluster tells as much as a single row.
    return max(int(positives / effect), int(base.sum() ** 2 / (base**2).sum()), 1)


class Floors:
    """The plan's floors as they apply to one split.

    Where the plan asks for confidence in its recall floor, the recall that the split must show is
    raised by the binomial rule (Tong, Feng and Li 2018). If no recall would be enough, `shortfall`
    says why.
    """

    def __init__(self, terms: Terms, positives: int, clustered: bool = False) -> None:
        self.terms, self.bounds = terms, terms.floors
        self.shortfall: str | None = None
        if terms.min_recall is None or terms.recall_confidence is None:
            return
        to_catch = positives_to_catch(positives, terms.min_recall, terms.recall_confidence)
        self.bounds["min_recall"] = np.inf if to_catch is None else to_catch / positives
        if to_catch is None:
            needed = positives_needed(terms.min_recall, terms.recall_confidence)
            noun = "independent positive" if clustered else "positive"
            if terms.by_incident:
                noun = "independent incident"
            self.shortfall = (
                f"Recall of {terms.min_recall:g} at {percent(terms.recall_confidence)} confidence "
                f"needs at least {counted(needed, noun)} in validation, which has {positives}. "
                f"Validate on more {'incidents' if terms.by_incident else 'positives'}."
            )

    def allow_for_sampling(self, split: Predictions, curve: Curve, effect: float) -> None:
        """Set the recall that validation must show, where its labels were sampled by score.

        At each threshold the hits and the misses are taken as gamma-distributed, and the misses
        get one further row as heavy as the rows under the threshold (Fay and Feuer 1997). With
        equal weights that is the binomial rule. `effect` is the design effect of any clusters.
        """
        floor, confidence = self.terms.min_recall, self.terms.recall_confidence
        assert floor is not None and confidence is not None
        seen = curve.at(curve.positive_scores)
        squared = Curve.of(replace(split, weights=split.squares, counts=None))
        squares = squared.at(curve.positive_scores)
        quiet_weight = ratio(squares.fn + squares.tn, seen.fn + seen.tn)
        # Where no row lies under a threshold, the whole split says how heavy such a row would be.
        unseen = effect * np.where(quiet_weight > 0, quiet_weight, squares.total / seen.total)
        hits, hit_variance = _cube_root_moments(seen.tp, effect * squares.tp)
        odds = floor / (1 - floor)
        misses, miss_variance = _cube_root_moments(
            odds * (seen.fn + unseen), odds**2 * (effect * squares.fn + unseen**2)
        )
        shown = hits - misses >= NormalDist().inv_cdf(confidence) * np.sqrt(
            hit_variance + miss_variance
        )
        # Going up from the lowest threshold, stop at the first that fails. Picking any threshold
        # that passes would give chance many tries.
        passed = int(np.logical_and.accumulate(shown).sum())
        if passed:
            self.bounds["min_recall"], self.shortfall = float(seen.recall[passed - 1]), None
            return
        self.bounds["min_recall"] = np.inf
        self.shortfall = (
            f"Validation cannot show a recall of {floor:g} at {percent(confidence)} confidence. "
            "Its labels were sampled by score, and one positive that the sample overlooked would "
            f"stand for {amount(float(unseen[0] / effect))} misses. Label more of the low-scoring "
            "rows."
        )

    def met(self, cells: Cells) -> Mask:
        """Return, for each confusion matrix, whether it meets all the floors."""
        met = np.ones(np.shape(cells.tp), bool)
        for floor, bound in self.bounds.items():
            met &= holds(floor, bound, cells.floor_value(floor, self.terms))
        return met


def _cube_root_moments(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of a gamma variable's cube root, which is nearly normal.

    The approximation is Wilson and Hilferty's (1931).
    """
    root, relative_variance = np.cbrt(mean), variance / (9 * mean**2)
    return root * (1 - relative_variance), root**2 * relative_variance


def plan_merit(rows: Predictions, thresholds: Floats, cells: Cells, terms: Terms) -> Floats:
    """Return the plan's metric at each threshold, signed so that higher is better.

    `cells` holds the confusion matrix of the rows at each of the thresholds.
    """
    costs = costs_at(rows, thresholds, terms) if terms.metric in MONEY_METRICS else None
    merit: Floats = direction(terms.metric) * cells.metric(terms.metric, terms, costs)
    return merit


def choose_threshold(
    split: Predictions, curve: Curve, terms: Terms, *, notice_sampling: bool = True
) -> BestThreshold:
    """Return the threshold with the best value of the plan's metric among those meeting the floors.

    Of equally good thresholds the highest is taken. If none meets the floors, the best of all is
    taken, with a note. Without `notice_sampling`, labels that were sampled by score are treated
    like any other weighted rows, as they were before schema 0003. `curve` is the split's curve by
    rows, whatever the plan's unit is.
    """
    curve = curve_in_unit(split, curve, terms)
    wants_confidence = terms.min_recall is not None and terms.recall_confidence is not None
    if isinstance(curve, IncidentCurve):
        positives = curve.independent_incidents(terms.min_recall if wants_confidence else None)
    else:
        positives = _independent_positives(split, terms)
    floors = Floors(terms, positives, split.clusters is not None)
    sampled = notice_sampling and wants_confidence and sampled_by_score(split)
    if sampled:
        floors.allow_for_sampling(split, curve, max(effective_rows(split) / positives, 1))
    corners = curve.corners
    cells = curve.at(corners)
    allowed = floors.met(cells)
    feasible = bool(allowed.any())
    merit = plan_merit(split, corners, cells, terms)
    place = best_places(merit, allowed if feasible else None)[-1]
    chosen = curve.at(corners[place])
    facts: ThresholdChoice = {
        "rows": split.rows,
        "support": plain(float(chosen.support)),
        "smaller_class": min(effective_rows(split, 0), effective_positives(split, curve)),
        "distinct_scores": [len(distinct(curve.negatives.scores)), len(curve.positive_scores)],
        "value": defined(direction(terms.metric) * merit[place]),
        "precision": defined(chosen.precision),
        "recall": defined(chosen.recall),
        "floors_feasible": feasible,
        "hard_scores": are_hard(curve.scores),
        "recall_required": defined(floors.bounds.get("min_recall")),
        "feasible_range": _feasible_range(curve, floors) if feasible and terms.floors else None,
    }
    if sampled:
        facts["sampled"] = True
    notes = [floors.shortfall] if floors.shortfall else []
    if not feasible:
        notes.append(
            "No threshold meets the floors on validation, so evallog took the one that is best by "
            "the plan's metric alone."
        )
    return BestThreshold(curve.midpoint(float(corners[place])), facts, notes)


def _feasible_range(curve: Curve, floors: Floors) -> FeasibleRange:
    """Return the lowest and highest threshold that meet the floors, and whether all between do."""
    scores = distinct(curve.scores)
    if "min_recall" in floors.bounds and len(floors.bounds) == 1:
        # Recall only changes at a positive's score.
        scores = distinct(np.append(scores[0], curve.corners))
    starts = range(0, len(scores), _THRESHOLDS_AT_ONCE)
    met = [floors.met(curve.at(scores[start : start + _THRESHOLDS_AT_ONCE])) for start in starts]
    places = np.flatnonzero(np.concatenate(met))
    return {
        "low": float(scores[places[0]]),
        "high": float(scores[places[-1]]),
        "unbroken": bool(places[-1] - places[0] + 1 == len(places)),
    }
