"""Finds signs that a threshold was tuned on the test set. See docs/background/cheats.md.

The tuned values here are judgements. benchmarks/integrity.py measures what they catch, and how much
honest work they touch.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from evallog.basics.terms import MONEY_METRICS, Terms
from evallog.basics.wording import metric_name
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.scores import distinct, like_ranks, occur_once
from evallog.evaluation.thresholds import Floors, best_places, effective_positives, plan_merit
from evallog.metrics.cells import Cells
from evallog.metrics.curves import Curve
from evallog.metrics.incident_cells import IncidentCells
from evallog.metrics.incident_curve import IncidentCurve, curve_in_unit
from evallog.metrics.incidents import has_incidents
from evallog.results.shapes import ThresholdChoice

# A threshold is refused if an honest one would lie so near a test optimum less often than this.
REFUSED_CHANCE = 1e-4
# Below this chance, a threshold that may be a test optimum with its digits cut is reported.
_REPORTED_CHANCE = 0.05
# A threshold could be a rounded or cut optimum from within so many of its last digits.
_DIGITS_OF_SLACK = 4
# Half of a last digit, and a little for binary fractions.
_HALF_A_DIGIT = 0.5005
# Validation needs so many rows of each class to choose a threshold on.
ENOUGH_TO_CHOOSE = 10
# Below this chance, validation's scores repeat more than test's scores can explain.
_REPEATS_BY_CHANCE = 1e-6
# How many rows on either side of an optimum are looked at, and how many scores for their density.
_NEARBY_ROWS, _DENSITY_SCORES = 50, 10
# Of thresholds that tie for an optimum, so many at each end are tried.
_MOST_TIES = 5
# Scores lie on a lattice if their gaps are this near to whole multiples, up to the given multiple.
_LATTICE_TOLERANCE, _MOST_LATTICE_STEPS = 1e-3, 1e6
# Validation may be test with a few rows dropped if their sizes differ by no more than this share.
_MIRRORED_SIZE = 0.02
# Counts that are worked out from rates may be off by so much in all.
_COUNT_SLACK = 1.5
_FLOAT_SLACK = 1e-9
# Shares of rows whose score repeats, beyond which validation could have had the same score.
_REPEATS_ANYWHERE = 0.02
_REPEATS_IF_NONE_NEARBY = 0.25
_REPEATS_NEARBY = {"score": 0.02, "midpoint": 0.1}


@dataclass(frozen=True)
class Coincidence:
    """A match between a user's threshold and the threshold that is best on the test set.

    The match is in the threshold's digits or in its result. It names the objective that is
    optimised, and the chance of an honest threshold matching so well.
    """

    objective: str
    # How often an honest threshold would come so close.
    chance: float
    # Only a copy of the test optimum can be this close.
    refused: bool = False


def _goals(terms: Terms) -> list[Terms]:
    """Return the plan's terms once for each objective that a threshold may have been tuned for.

    The first is the plan's own objective. A plan with costs adds the least cost, also at the test
    set's own prevalence, which is what other tools use. A plan that ranks by money adds F-beta,
    since it still states a β.
    """
    goals = [terms]
    if terms.has_costs:
        cheapest = (
            terms if terms.metric in MONEY_METRICS else replace(terms, metric="expected_cost")
        )
        goals += [cheapest, replace(cheapest, deploy_prevalence=None)]
    if terms.counts_money:
        goals.append(replace(terms, metric="fbeta"))
    return list(dict.fromkeys(goals))


def _optima(split: Predictions, curve: Curve, terms: Terms) -> dict[float, str]:
    """Return the best threshold on a set for each common objective, mapped to the objective's name.

    The objectives include the plan's metric and F1. A threshold is given as the lowest score that
    raises an alert.
    """
    corners = curve.corners
    cells = curve.at(corners)
    within_floors: list[Mask | None] = []
    for floors in {terms, replace(terms, recall_confidence=None)} if terms.floors else ():
        within_floors.append(Floors(floors, effective_positives(split, curve)).met(cells))
    objectives: list[tuple[str, Floats, Mask | None]] = []
    for goal in _goals(terms):
        name, planned = metric_name(goal.metric, goal.beta), plan_merit(split, corners, cells, goal)
        objectives += [(name, planned, allowed) for allowed in (*within_floors, None)]
    objectives.append(("F1", cells.fbeta(1.0), None))
    if terms.by_incident:
        objectives = [(f"{name} by incidents", merit, met) for name, merit, met in objectives]
    else:
        objectives.append(("Youden's J", cells.balanced_accuracy, None))
        objectives += [(metric_name(m, 1), getattr(cells, m), None) for m in ("mcc", "gmean")]
    optima: dict[float, str] = {}
    for objective, merit, allowed in objectives:
        places = best_places(merit, allowed)
        for place in [*places[:_MOST_TIES], *places[-_MOST_TIES:]]:
            optima.setdefault(float(corners[place]), objective)
    return optima


def _last_digit(value: float) -> float:
    """Return the place value of a number's last digit, of at most twelve significant digits."""
    digits, exponent = f"{value:.11e}".split("e")
    decimals = digits.rstrip("0").partition(".")[2]
    return float(10.0 ** (int(exponent) - len(decimals)))


class _Neighbourhood:
    """The test scores around one optimal threshold, which show how easily it is hit by chance."""

    def __init__(
        self, split: Predictions, curve: Curve, score: float, chosen_on: int | None
    ) -> None:
        self.curve, self.score, self.lower = curve, score, curve.below(score)
        place = int(np.searchsorted(curve.scores, score))
        self.rows = curve.scores[max(place - _NEARBY_ROWS, 0) : place + _NEARBY_ROWS]
        self._split, self._chosen_on = split, chosen_on

    def anchors(self) -> list[tuple[str, float]]:
        """Return the values that a tuning tool might report for this optimum, each with its kind.

        They are the lowest alerting score, the score below it (for `>`), and their midpoint.
        """
        if self.lower is None:
            return [("score", self.score)]
        middle = self.curve.midpoint(self.score)
        return [("score", self.score), ("score", self.lower), ("midpoint", middle)]

    @property
    def grain(self) -> float:
        """Return the smallest step that the scores can take, by their digits, float32 or a grid."""
        different = distinct(self.rows)
        grain = min(_last_digit(score) for score in different.tolist())
        with np.errstate(over="ignore"):
            if (different.astype(np.float32) == different).all():
                grain = max(grain, float(np.spacing(np.float32(abs(self.score)))))
        gaps = np.diff(different)
        if len(gaps) > 2:
            steps = gaps / gaps.min()
            whole_steps = (np.abs(steps - np.round(steps)) < _LATTICE_TOLERANCE).all()
            if whole_steps and steps.max() < _MOST_LATTICE_STEPS:
                grain = max(grain, float(gaps.min()))
        return grain

    @property
    def density(self) -> float:
        """Return the number of different scores per unit of score, just around the optimum."""
        different = distinct(self.rows)
        place = int(np.searchsorted(different, self.score))
        near = different[max(place - _DENSITY_SCORES, 0) : place + _DENSITY_SCORES]
        return float((len(near) - 1) / (near[-1] - near[0])) if len(near) > 1 else math.inf

    def could_recur(self, kind: str) -> bool:
        """Return whether validation could honestly have given the very threshold that is best on
        test.

        That can happen when the model gives many rows the same score.
        """
        scores = self.curve.scores
        if self._split.counts is not None:
            assert self._split.scores is not None
            scores = np.sort(
                np.repeat(self._split.scores, np.minimum(self._split.counts, 2).astype(int))
            )
        inner = (scores > scores[0]) & (scores < scores[-1])
        repeated = ~occur_once(scores)
        if repeated[np.searchsorted(scores, self.score)] and kind == "score":
            return True
        nearby = inner & (scores >= self.rows[0]) & (scores <= self.rows[-1])
        if not nearby.any():
            return True
        anywhere, near = repeated[inner].mean(), repeated[nearby].mean()
        if anywhere <= _REPEATS_ANYWHERE:
            return bool(near > _REPEATS_NEARBY["midpoint"])
        return bool(anywhere > _REPEATS_IF_NONE_NEARBY or near > _REPEATS_NEARBY[kind])

    def chance_of_hitting(self, width: float | None = None) -> float:
        """Estimate how often an honest threshold gives the optimal result on test.

        Given `width`, estimate instead how often it lands in a stretch of that width. Honest
        thresholds scatter over about as many positives as the square root of their number, and
        further where validation had fewer positives than test.
        """
        positive_scores, positives = (
            self.curve.positive_scores,
            effective_positives(self._split, self.curve),
        )
        chosen_on = min(self._chosen_on or positives, positives)
        place = int(np.searchsorted(positive_scores, self.score))
        reach = math.ceil(positives / math.sqrt(chosen_on) / 2 - _FLOAT_SLACK)
        floor = self.score if self.lower is None else self.lower
        last = len(positive_scores) - 1
        low = min(float(positive_scores[min(max(place - reach, 0), last)]), floor)
        high = max(float(positive_scores[min(place + reach, last)]), self.score)
        if high == low:
            return 1.0
        if width is not None:
            return width / (high - low)
        scores = self.curve.scores
        window = scores[np.searchsorted(scores, low) : np.searchsorted(scores, high, "right")]
        by_gap = (self.score - floor) / (high - low) / 2
        # A step that many rows share is a step in validation too, and draws the threshold to it.
        by_ties = (np.count_nonzero((window == self.score) | (window == floor)) - 2) / len(window)
        least = 2 / positives * math.sqrt(chosen_on / positives)
        return float(min(1, max(1 / (len(distinct(window)) - 1), by_gap, by_ties, least)))


def validation_size(choice: ThresholdChoice, test: Predictions) -> int:
    """Return how many rows validation's smaller class has to choose a threshold on.

    Rows whose scores repeat far more than test's scores do are counted once.
    """
    assert test.scores is not None
    size = rows = choice["smaller_class"]
    for label, different in enumerate(choice.get("distinct_scores", ())):
        if different < min(size, ENOUGH_TO_CHOOSE):
            in_class = test.labels == label
            counts = None if test.counts is None else test.counts[in_class]
            times = np.bincount(np.unique(test.scores[in_class], return_inverse=True)[1], counts)
            commonest = (np.sort(times)[-different:].sum() + 1) / (times.sum() + 1)
            if commonest ** (rows - different) < _REPEATS_BY_CHANCE:
                size = different
    return size


def mirrors_test(choice: ThresholdChoice, rows: int, cells: Cells) -> bool:
    """Return whether validation and test have nearly the same size, hits and false alarms.

    Such a match suggests that the validation rows are a copy of the test rows.
    """
    sizes = (choice["rows"], rows), (choice["support"], float(cells.support))
    if not all(math.isclose(*pair, rel_tol=_MIRRORED_SIZE, abs_tol=1) for pair in sizes):
        return False
    hits = (choice["recall"] or 0) * choice["support"]
    false_alarms = hits / (choice["precision"] or 1) - hits
    on_test = cells.equivalent_false_alarms if isinstance(cells, IncidentCells) else cells.fp
    differing = abs(hits - cells.tp) + abs(false_alarms - on_test)
    return bool(differing < abs(choice["rows"] - rows) + _COUNT_SLACK)


def find_coincidence(
    split: Predictions,
    curve: Curve,
    threshold: float | None,
    terms: Terms,
    chosen_on: int | None = None,
) -> Coincidence | None:
    """Return the most suspect way in which a threshold matches an optimum of the test set, or None.

    `threshold` may be None where predicted classes come with the scores. `chosen_on` is the size of
    validation's smaller class, where that is known. `curve` is the split's curve by rows. Rows with
    times could have been tuned on by rows or by incidents, so both are tried under any plan.
    """
    found = _coincidences(split, curve, threshold, terms, chosen_on)
    if has_incidents(split):
        other_unit = Terms(terms.beta, unit="row" if terms.by_incident else "incident")
        # The other unit's optima gain a cheat little, so only a striking match counts.
        matches = _coincidences(split, curve, threshold, other_unit, chosen_on)
        found += [match for match in matches if match.chance < _REPORTED_CHANCE]
    return min(found, key=lambda match: (not match.refused, match.chance), default=None)


def _coincidences(
    split: Predictions, curve: Curve, threshold: float | None, terms: Terms, chosen_on: int | None
) -> list[Coincidence]:
    """Return every way in which a threshold matches a test optimum in the unit of the terms."""
    curve = curve_in_unit(split, curve, terms)
    decided = split.decide(threshold) == 1
    scored: Floats = split.scores  # type: ignore[assignment]
    if split.predicted is None:
        given = curve.at(threshold)
    elif decided.any() and not (scored[~decided] >= scored[decided].min()).any():
        given = curve.at(scored[decided].min())
    else:
        given = Cells(*[np.nan] * 4)
    ranks = like_ranks(curve.scores)
    found = []
    for score, objective in _optima(split, curve, terms).items():
        around = _Neighbourhood(split, curve, score, chosen_on)
        optimal = curve.at(score)
        if (optimal.tp, optimal.fp, optimal.tn) == (given.tp, given.fp, given.tn):
            chance = around.chance_of_hitting()
            if isinstance(curve, IncidentCurve):
                chance = min(max(chance, around.chance_of_hitting(curve.plateau(score))), 1)
            found.append(Coincidence(objective, chance))
        if threshold is not None and not ranks:
            found += _by_digits(around, threshold, objective)
    return found


def _by_digits(around: _Neighbourhood, threshold: float, objective: str) -> list[Coincidence]:
    """Return the matches between a threshold's digits and a threshold that is best on the test set.

    A match, such as a rounded copy of the best threshold, is returned only if chance is unlikely to
    explain it.
    """
    unit = max(_last_digit(threshold), around.grain)
    found = []
    for kind, anchor in around.anchors():
        short = (anchor - threshold) * math.copysign(1, anchor)
        # Every score and every midpoint nearby would have been as striking a match. Going by the
        # distance too sees through a cast to float32, or an epsilon taken off.
        by_digits = 2 * max(unit, abs(short)) * around.density
        rounded_or_cut = -unit * _HALF_A_DIGIT <= short < unit
        if by_digits < REFUSED_CHANCE and not around.could_recur(kind):
            found.append(Coincidence(objective, by_digits, refused=True))
        elif rounded_or_cut:
            chance = around.chance_of_hitting(_DIGITS_OF_SLACK * unit)
            if chance >= _REPORTED_CHANCE:
                continue
            recurring = around.chance_of_hitting() if around.could_recur(kind) else 0
            found.append(Coincidence(objective, max(chance, recurring)))
    return found
