"""Telling that validation and test share rows. docs/refusals.md gives the reasoning."""

import math
from dataclasses import dataclass, replace

import numpy as np

from evallog.basics.tails import binomial_at_least, fisher_lower, poisson_at_most
from evallog.basics.wording import counted, percent
from evallog.datasets.fingerprints import order_tells
from evallog.datasets.predictions import Codes, Floats, Predictions
from evallog.datasets.scores import like_ranks, occur_once
from evallog.entries.events import Overlap
from evallog.evaluation.closeness import Sample, closeness, is_smooth

REFUSED_SHARE = 0.05
_BEYOND_CHANCE = 1e-9
_WORTH_A_WARNING = 1e-4
_LABELS_AGREE = 1e-4
_SAME_CASES = 1e-6
_NEIGHBOURS = 50
_FLOAT32 = 16
_ALL_DECIMALS = 17
# The share of the upper half of the scores that stays there, at a correlation of 0.95.
_JITTERED = 0.9
# The share of the rare class whose labels may differ in what are still the same rows.
_RELABELLED = 0.05
# With fewer different scores, a split that was stratified by the features is as close as a copy.
_BINS_TO_REFUSE = 50


def is_refused(overlap: Overlap) -> bool:
    return overlap.certain and overlap.share >= REFUSED_SHARE - 1e-12


def describe_overlap(overlap: Overlap) -> str:
    if overlap.evidence == "copy":
        return f"Validation and test are the same {counted(overlap.rows, 'row')}."
    if overlap.evidence == "recurring":
        return (
            f"{counted(overlap.rows, 'id')} of validation recur in test with other labels or "
            "scores, as machines or customers do over time."
        )
    if overlap.evidence == "labels":
        return (
            f"Validation and test share {counted(overlap.rows, 'id')}, and with them their labels. "
            "If these are machines or customers seen again in a later period, add the period to "
            "the id with a second --id-col."
        )
    if overlap.evidence == "alike":
        return (
            "The scores of validation and test are closer than those of two samples ever are: "
            f"about {counted(overlap.rows, 'row')} seem to be in both, in another form."
        )
    if overlap.evidence == "order":
        return (
            f"Validation and test have the same {overlap.rows:,} labels in the same order, and "
            "scores that rise and fall together: they seem to be the same rows, scored twice."
        )
    by = "the same id, label and score" if overlap.evidence == "ids" else "the same label and score"
    return (
        f"Validation and test {'share' if overlap.certain else 'seem to share'} "
        f"{'' if overlap.evidence == 'ids' else 'about '}{counted(overlap.rows, 'row')} with {by}: "
        f"{percent(min(overlap.share, 1))} of the rows or positives of a split."
    )


class _Side:
    """One split, with its labels in the test split's codes."""

    def __init__(self, split: Predictions, classes: tuple[str, ...]) -> None:
        self.split = split
        code_of = {name: code for code, name in enumerate(dict.fromkeys(classes + split.classes))}
        recode = np.array([code_of[name] for name in split.classes], np.int16)
        self.labels: Codes = split.labels if split.binary else recode[split.labels]
        scores = split.row_scores
        self.scored = scores is not None
        if scores is None:
            decided = split.decide(None)
            scores = (decided if split.binary else recode[decided]).astype(float)
        self.values: Floats = scores
        self.by_class = np.bincount(self.labels, split.counts, len(code_of))

    def ascending(self, label: int | None = None) -> Floats:
        """Scores in order. A counted row stands up to three times: only "twice" matters."""
        if label is None and self.scored and self.split.counts is None:
            return self.split.sorted_scores
        chosen = slice(None) if label is None else self.labels == label
        scores = self.values[chosen]
        if self.split.counts is not None:
            scores = np.repeat(scores, np.minimum(self.split.counts[chosen], 3).astype(np.intp))
        return np.sort(scores)

    def sample(self, label: int | None = None) -> Sample:
        """Whole weights count as rows, since a table of counts can be passed as either."""
        weights = self.split.weights
        whole = weights is not None and (weights == weights.round()).all()
        times = self.split.mass if whole else self.split.counts
        if times is None:
            return Sample(self.ascending(label))
        chosen = np.flatnonzero((times > 0) & (label is None or self.labels == label))
        chosen = chosen[np.argsort(self.values[chosen])]
        return Sample(self.values[chosen], np.append(0, np.cumsum(times[chosen])))

    def labels_by_score(self) -> tuple[Floats, Codes]:
        live = slice(None) if self.split.counts is None else self.split.counts > 0
        order = np.argsort(self.values[live])
        return self.values[live][order], self.labels[live][order]


class OverlapCheck:
    def __init__(self, validation: Predictions, test: Predictions) -> None:
        self.sides = _Side(validation, test.classes), _Side(test, test.classes)
        sizes = self.sides[1].by_class
        self.rare = 1 if test.binary else int(np.where(sizes > 0, sizes, np.inf).argmin())
        self.by_ids = all(
            side.split.ids is not None and not side.split.positional for side in self.sides
        )
        self.ascending = [side.ascending() for side in self.sides]
        # A rule on top of ranks may have moved some rows down among the low scores.
        self.ranks = [like_ranks(x) or like_ranks(x[len(x) // 2 :]) for x in self.ascending]

    @property
    def could_miss(self) -> bool:
        """Whether a partial overlap could pass unseen."""
        fine = self.sides[1].scored and occur_once(self.ascending[1]).mean() >= 0.1
        return not self.by_ids and (any(self.ranks) or not fine)

    @property
    def scores_tell(self) -> bool:
        """Whether equal scores mean equal rows. Ranks and rounded scores coincide anyway."""
        rounded = min(_precision(side.values) for side in self.sides) < 6
        return not (rounded or any(self.ranks) or any(is_smooth(s.sample()) for s in self.sides))

    def run(self) -> Overlap | None:
        rounded = self._at_one_precision()
        copies = [self._as_copy] if rounded is self else [self._as_copy, rounded._as_copy]
        found = []
        for method in (self._by_ids, *copies, rounded._by_scores, rounded._by_closeness):
            if overlap := method():
                if is_refused(overlap):
                    return overlap
                found.append(overlap)
                if overlap.evidence == "ids":
                    return overlap
        found += filter(None, [self._by_order()])
        return max(
            found, key=lambda each: (is_refused(each), each.evidence == "alike"), default=None
        )

    def _at_one_precision(self) -> "OverlapCheck":
        """With the finer split rounded as the coarser one was, so that a row equals its copy."""
        precisions = {_precision(side.values) for side in self.sides}
        if len(precisions) == 1 or not all(side.scored for side in self.sides):
            return self
        validation, test = (
            replace(side.split, scores=_saved_with(side.values, min(precisions)), class_scores=None)
            for side in self.sides
        )
        rounded = OverlapCheck(validation, test)
        rounded.ranks = self.ranks
        return rounded

    def _share(self, rows: float, rare_rows: float) -> float:
        fewest_rare = max(min(side.by_class[self.rare] for side in self.sides), 1)
        return float(
            max(rows / min(side.split.rows for side in self.sides), rare_rows / fewest_rare)
        )

    def _by_ids(self) -> Overlap | None:
        first, second = self.sides
        ours, theirs = first.split.ids, second.split.ids
        if ours is None or theirs is None or (first.split.positional and second.split.positional):
            return None
        places = np.minimum(np.searchsorted(theirs, ours), len(theirs) - 1)
        here = np.flatnonzero(theirs[places] == ours)
        if not len(here):
            return None
        there, labels, values = places[here], first.labels[here], first.values[here]
        same = (labels == second.labels[there]).all() and _same_scores(values, second.values[there])
        if not self.by_ids:
            # Row numbers meet the other file's ids by accident, unless many varied rows agree.
            _, sizes = np.unique(values, return_counts=True)
            by_chance = float(((sizes / len(here)) ** 2).sum()) ** len(here)
            if not same or by_chance > _BEYOND_CHANCE:
                return None
        counts = np.ones(len(here)) if first.split.counts is None else first.split.counts[here]
        share = self._share(counts.sum(), counts[labels == self.rare].sum())
        if same or self._labels_agree(labels, second.labels[there]):
            # Files that are numbered per split and sorted by class share ids and labels too.
            certain = same or _agree_within_classes(labels, values, second.values[there])
            return Overlap("ids" if same else "labels", int(counts.sum()), share, bool(certain))
        return Overlap("recurring", int(counts.sum()), share, False)

    def _labels_agree(self, ours: Codes, theirs: Codes) -> bool:
        """Nearly all, and beyond chance. Most machines are healthy in any two periods."""
        usual = self.sides[1].by_class.argmax() if len(self.sides[1].by_class) > 2 else 0
        first, second = ours != usual, theirs != usual
        both, size, other_size = (int(each.sum()) for each in (first & second, first, second))
        if np.count_nonzero(ours != theirs) > max(1, _RELABELLED * min(size, len(ours) - size)):
            return False
        return fisher_lower(other_size - both, len(ours) - size, both, size) < _SAME_CASES

    def _as_copy(self) -> Overlap | None:
        first, second = self.sides
        if first.split.rows != second.split.rows:
            return None
        written_out = first.split.counts is None and second.split.counts is None
        if written_out and not _same_scores(*self.ascending):
            return None
        cells, other = _cells(first), _cells(second)
        if not all(np.array_equal(ours, theirs) for ours, theirs in zip(cells, other, strict=True)):
            if not written_out or not _rounded_copy(first, second):
                return None
            # The digits that were not compared are no evidence.
            cells = _cells(first, min(_precision(first.values), _precision(second.values), 5))
        sizes, total = cells[2], first.split.rows
        if all(self.ranks):
            # Ranks always coincide, so only the labels along them can speak.
            chance = -0.8 * _label_changes(second)
        else:
            strata = [total] if second.split.binary else second.by_class
            chance = _log_splits(sizes) - _log_splits(np.array(strata, float))
            chance = min(chance, self._log_chance_of_same_order(sizes))
        return Overlap("copy", total, 1.0) if chance < math.log(_BEYOND_CHANCE) else None

    def _log_chance_of_same_order(self, sizes: Floats) -> float:
        """A small file cannot be told from a copy by its rows alone, but it can by their order."""
        first, second = self.sides
        unordered = all(s.split.ids is None and s.split.counts is None for s in self.sides)
        if not unordered or not second.scored or not np.array_equal(first.values, second.values):
            return 0.0
        steps = np.sign(np.diff(second.values))
        steps = steps[steps != 0]
        if np.count_nonzero(steps[1:] != steps[:-1]) <= 2 * len(second.by_class):
            return 0.0
        return _log_factorials(sizes) - _log_factorials(second.by_class.astype(float))

    def _by_scores(self) -> Overlap | None:
        if not all(side.scored for side in self.sides):
            return None
        everything = _twins(*self.ascending)
        rare = _twins(*(side.ascending(self.rare) for side in self.sides))
        suspects = [each for each in (everything, rare) if each.chance < _WORTH_A_WARNING]
        if not suspects:
            return None
        looked_at = everything.scores
        ordered = [side.labels_by_score() for side in self.sides]
        if everything not in suspects:
            # Only the rare class stands out, so the labels are judged where its scores lie.
            looked_at = looked_at[looked_at >= np.quantile(rare.scores, 0.2)]
        if not len(looked_at):
            return None
        disagreeing, expected = _disagreements(looked_at, ordered)
        if disagreeing and poisson_at_most(disagreeing, expected) >= _LABELS_AGREE:
            return None
        chance = min(each.chance for each in suspects)
        if any(self.ranks):
            # Ranks straddle the splits anyway, so the labels must carry the case alone.
            chance = max(chance, binomial_at_least(expected, expected + disagreeing, 0.5))
        if chance >= _WORTH_A_WARNING:
            return None
        rows = max(each.excess for each in suspects)
        share = self._share(rows, rare.excess)
        # Healthy machines may keep their score from one period to the next, under any id.
        steady = self.by_ids and rare.chance > 0.01
        return Overlap("scores", round(rows), share, chance < _BEYOND_CHANCE and not steady)

    def _by_closeness(self) -> Overlap | None:
        if all(self.ranks) or not all(side.scored for side in self.sides):
            return None
        first, second = (side.sample() for side in self.sides)
        found = closeness(first, second, 10)
        if found.log_chance >= math.log(_BEYOND_CHANCE) or is_smooth(first) or is_smooth(second):
            return None
        # Healthy machines may score alike from month to month, but those that fail are others.
        first, second = (side.sample(self.rare) for side in self.sides)
        rows = round(found.shared_rows)
        if closeness(first, second, 4).log_chance >= math.log(0.01):
            return Overlap("scores", rows, self._share(rows, 0), False)
        return Overlap("alike", rows, self._share(rows, 0), found.bins >= _BINS_TO_REFUSE)

    def _by_order(self) -> Overlap | None:
        """The same rows under another seed or calibration, where there are no ids to say so."""
        first, second = self.sides
        ours, theirs, labels = first.split.ids, second.split.ids, second.labels
        numbered = first.split.positional and np.array_equal(ours, theirs)  # type: ignore[arg-type]
        in_file_order = ours is None and theirs is None and order_tells(labels)
        comparable = first.scored and second.scored and len(first.labels) == len(labels)
        if not (comparable and (numbered or in_file_order)):
            return None
        if not self._labels_agree(first.labels, labels):
            return None
        commonest = (labels == second.by_class.argmax()) & (first.labels == labels)
        scores = [side.values[commonest] for side in self.sides]
        chance, staying = _agreement(*scores)
        if chance >= _BEYOND_CHANCE:
            return None
        jittered = staying >= _JITTERED
        if in_file_order:
            return Overlap("order", len(labels), 1.0, jittered)
        # Row numbers hide the file's order, and two files that are sorted alike agree too.
        sorted_alike = (np.diff(scores[1][np.lexsort(scores[::-1])]) >= 0).all()
        return Overlap("alike", len(labels), 1.0, False) if jittered and not sorted_alike else None


def _agreement(ours: Floats, theirs: Floats) -> tuple[float, float]:
    """The chance that unrelated scores have so much of their upper half in common, and how much."""
    high, other_high = (each > np.median(each) for each in (ours, theirs))
    both, size, other_size = (int(each.sum()) for each in (high & other_high, high, other_high))
    chance = fisher_lower(other_size - both, len(high) - size, both, size)
    return chance, both / max(size, other_size, 1)


def _agree_within_classes(labels: Codes, ours: Floats, theirs: Floats) -> bool:
    """Beyond chance, by Fisher's method over the classes."""
    classes = (labels == label for label in np.flatnonzero(np.bincount(labels)))
    logs = [math.log(max(_agreement(ours[rows], theirs[rows])[0], 1e-300)) for rows in classes]
    return poisson_at_most(len(logs) - 1, -sum(logs)) < _SAME_CASES


def _precision(scores: Floats) -> int:
    """To how many places the scores were rounded; else _FLOAT32 or _ALL_DECIMALS."""
    some = scores[:: len(scores) // 1000 + 1]
    forms = [*range(2, 10), _FLOAT32]
    return next((each for each in forms if (_saved_with(some, each) == some).all()), _ALL_DECIMALS)


def _saved_with(scores: Floats, precision: int) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        saved = scores.astype(np.float32) if precision == _FLOAT32 else scores.round(precision)
    return np.where(np.isfinite(saved), saved, scores)


def _same_scores(ours: Floats, theirs: Floats) -> bool:
    """Equal, or so but for one of them being saved as float32 or with fewer digits."""
    fewer, more = sorted(map(_precision, (ours, theirs)))
    rounding = 0.51 * 10.0**-fewer if fewer < more else 0.0
    return bool(np.allclose(ours, theirs, rtol=6e-6, atol=rounding))


def _rounded_copy(first: _Side, second: _Side) -> bool:
    ours, theirs = (side.values[np.lexsort((side.values, side.labels))] for side in (first, second))
    same_labels = np.array_equal(np.sort(first.labels), np.sort(second.labels))
    return same_labels and _same_scores(ours, theirs)


def _cells(side: _Side, decimals: int | None = None) -> tuple[Floats, Floats, Floats]:
    """The distinct (label, score) pairs, and how many rows each has."""
    order = np.lexsort((side.values, side.labels))
    labels, values = side.labels[order], side.values[order]
    values = values if decimals is None else values.round(decimals)
    starts = np.flatnonzero(np.append(True, (np.diff(labels) != 0) | (np.diff(values) != 0)))
    counts = np.ones(len(order)) if side.split.counts is None else side.split.counts[order]
    sizes = np.add.reduceat(counts, starts)
    return labels[starts][sizes > 0].astype(float), values[starts][sizes > 0], sizes[sizes > 0]


def _log_factorials(sizes: Floats) -> float:
    different, times = np.unique(sizes, return_counts=True)
    return float(sum(math.lgamma(n + 1) * each for n, each in zip(different, times, strict=True)))


def _log_splits(sizes: Floats) -> float:
    """The log of the product of C(2n, n)."""
    return _log_factorials(2 * sizes) - 2 * _log_factorials(sizes)


def _label_changes(side: _Side) -> int:
    labels = side.labels_by_score()[1]
    return int(np.count_nonzero(labels[1:] != labels[:-1]))


@dataclass(frozen=True, eq=False)
class _Twins:
    """Scores that occur exactly twice in the two splits together, once in each."""

    scores: Floats
    # The chance of so many in an honest split, and how many more there are than expected.
    chance: float
    excess: float


def _twins(validation: Floats, test: Floats) -> _Twins:
    pooled = np.concatenate([validation, test])
    # The stable sort sees that both halves are in order, and only merges them.
    pooled.sort(kind="stable")
    equal = np.concatenate([[False], pooled[1:] == pooled[:-1], [False]])
    places = np.flatnonzero(equal[1:-1] & ~equal[:-2] & ~equal[2:])
    if not len(places) or not len(validation) or not len(test):
        return _Twins(np.empty(0), 1.0, 0.0)

    def between(scores: Floats, low: Floats, high: Floats) -> Floats:
        return (np.searchsorted(scores, high, "right") - np.searchsorted(scores, low)) * 1.0

    twice = pooled[places]
    straddling = twice[between(validation, twice, twice) == 1]
    # Where one split was down-sampled, its share of the rows depends on the score.
    low = pooled[np.maximum(places - _NEIGHBOURS, 0)]
    high = pooled[np.minimum(places + _NEIGHBOURS, len(pooled) - 1)]
    nearby, overall = (
        between(validation, low, high) / between(pooled, low, high),
        len(validation) / len(pooled),
    )
    honest = max(2 * overall * (1 - overall), float((2 * nearby * (1 - nearby)).mean()))
    expected = (len(twice) - len(straddling)) * honest / (1 - honest)
    chance = binomial_at_least(len(straddling), len(twice), honest)
    return _Twins(straddling, chance, max(len(straddling) - expected, 0.0))


def _disagreements(scores: Floats, ordered: list[tuple[Floats, Codes]]) -> tuple[int, int]:
    """How many validation rows differ in label from their twin in test, and from its neighbour."""
    places = [np.searchsorted(values, scores) for values, _ in ordered]
    ours, theirs = (labels[at] for (_, labels), at in zip(ordered, places, strict=True))
    disagreeing = int(np.count_nonzero(ours != theirs))
    test_labels = ordered[1][1]
    neighbours = np.where(places[1] > 0, places[1] - 1, 1)
    return disagreeing, int(np.count_nonzero(test_labels[neighbours] != ours))
