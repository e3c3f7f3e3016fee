"""Choosing the operating point on validation, by the plan."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import positives_needed, positives_to_catch
from evallog.basics.values import defined, plain
from evallog.basics.wording import counted, percent
from evallog.datasets.predictions import Floats, Mask, Predictions, Rows
from evallog.datasets.scores import are_hard, distinct
from evallog.entries.terms import Terms, direction
from evallog.metrics.cells import Cells, Value, holds
from evallog.metrics.clusters import rate_effects
from evallog.metrics.curves import Curve
from evallog.results.shapes import FeasibleRange, ThresholdChoice

_SLICE = 1_000_000


class Choice(NamedTuple):
    threshold: float
    facts: ThresholdChoice
    notes: list[str]


def best_places(merit: Floats, allowed: Mask | None = None) -> Value:
    """Where the merit is highest. Equal fractions may differ in their last bits."""
    usable = np.isfinite(merit) if allowed is None else allowed & np.isfinite(merit)
    if not usable.any():
        return np.flatnonzero(np.ones(len(merit), bool) if allowed is None else allowed)
    best = merit[usable].max()
    return np.flatnonzero(usable & (merit >= best - 4e-15 * abs(best)))


def effective_rows(split: Rows, label: int = 1) -> int:
    """How many unweighted rows would tell as much as those of this class (Kish)."""
    chosen = split.labels == label
    mass, squares = split.mass, split.squares
    if mass is None or squares is None:
        return int(chosen.sum())
    total = mass[chosen].sum()
    return max(1, int(total * (total / squares[chosen].sum()) * (1 + 1e-12)))


def _independent_positives(split: Predictions, terms: Terms) -> int:
    """With clusters, by the design effect of recall at the floor itself."""
    positives = effective_rows(split)
    if split.clusters is None or terms.min_recall is None or terms.recall_confidence is None:
        return positives
    rows = replace(split, groups={}, repeats={}).take(np.flatnonzero(split.labels == 1))
    assert rows.scores is not None and rows.cluster_codes is not None
    mass = np.ones(len(rows)) if rows.mass is None else rows.mass
    best_first = np.argsort(-rows.scores, kind="stable")
    place = np.searchsorted(np.cumsum(mass[best_first]), terms.min_recall * mass.sum())
    caught = rows.scores >= rows.scores[best_first[min(place, len(rows) - 1)]]
    hits, base = (np.bincount(rows.cluster_codes, each)[:, None] for each in (mass * caught, mass))
    effect = rate_effects(hits, base, np.array([mass.sum() ** 2 / positives]))[0]
    # No clustering is worse than one in which each cluster is a single row.
    return max(int(positives / effect), int(base.sum() ** 2 / (base**2).sum()), 1)


class Floors:
    """The plan's floors as they bind on one split, the recall floor raised to its confidence."""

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
            self.shortfall = (
                f"Recall of {terms.min_recall:g} at {percent(terms.recall_confidence)} confidence "
                f"needs at least {counted(needed, noun)} "
                f"in validation, which has {positives}."
            )

    def met(self, cells: Cells) -> Mask:
        met = np.ones(np.shape(cells.tp), bool)
        for floor, bound in self.bounds.items():
            met &= holds(floor, bound, cells.floor_value(floor, self.terms))
        return met


def plan_merit(cells: Cells, terms: Terms) -> Floats:
    merit: Floats = direction(terms.metric) * cells.metric(terms.metric, terms)
    return merit


def choose_threshold(split: Predictions, curve: Curve, terms: Terms) -> Choice:
    floors = Floors(terms, _independent_positives(split, terms), split.clusters is not None)
    corners = curve.corners
    cells = curve.at(corners)
    allowed = floors.met(cells)
    feasible = bool(allowed.any())
    merit = plan_merit(cells, terms)
    place = best_places(merit, allowed if feasible else None)[-1]
    chosen = Cells(*(cell[place] for cell in cells))
    facts: ThresholdChoice = {
        "rows": split.rows,
        "support": plain(float(chosen.support)),
        "smaller_class": min(effective_rows(split, label) for label in (0, 1)),
        "distinct_scores": [len(distinct(curve.negatives.scores)), len(curve.positive_scores)],
        "value": defined(chosen.metric(terms.metric, terms)),
        "precision": defined(chosen.precision),
        "recall": defined(chosen.recall),
        "floors_feasible": feasible,
        "hard_scores": are_hard(curve.scores),
        "recall_required": defined(floors.bounds.get("min_recall")),
        "feasible_range": _feasible_range(curve, floors) if feasible and terms.floors else None,
    }
    notes = [floors.shortfall] if floors.shortfall else []
    if not feasible:
        notes.append("No threshold meets the floors on validation; took the best without them.")
    return Choice(curve.midpoint(float(corners[place])), facts, notes)


def _feasible_range(curve: Curve, floors: Floors) -> FeasibleRange:
    """The lowest and highest score that meets the floors, and whether all between them do."""
    scores = distinct(curve.scores)
    if "min_recall" in floors.bounds and len(floors.bounds) == 1:
        # Recall only changes at a positive's score.
        scores = distinct(np.append(scores[0], curve.corners))
    slices = (scores[start : start + _SLICE] for start in range(0, len(scores), _SLICE))
    places = np.flatnonzero(np.concatenate([floors.met(curve.at(each)) for each in slices]))
    return {
        "low": float(scores[places[0]]),
        "high": float(scores[places[-1]]),
        "unbroken": bool(places[-1] - places[0] + 1 == len(places)),
    }
