"""Finds rows that validation and test share, and decides whether that refuses the run.

Shared ids are judged by `overlap_by_ids`, from the same `Relation` whether the rows are here or in
an engine. `OverlapCheck` adds the tests that need every score. See docs/background/cheats.md.

The tuned values here are judgements. benchmarks/integrity.py measures what they catch, and how much
honest work they touch.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from evallog.basics.messages import option
from evallog.basics.tails import binomial_at_least, fisher_lower, poisson_at_most
from evallog.basics.wording import counted, percent
from evallog.datasets import joins
from evallog.datasets.fingerprints import of_order, order_is_irregular
from evallog.datasets.joins import IdJoin, LabelPair
from evallog.datasets.predictions import Codes, Floats, Mask, Predictions
from evallog.datasets.relation import Relation, relate_joined
from evallog.datasets.scores import (
    all_equal_but_for_saving,
    equal_but_for_saving,
    like_ranks,
    occur_once,
    saved_precision,
    saved_with,
)
from evallog.entries.events import Overlap
from evallog.evaluation.closeness import closeness, is_smooth
from evallog.evaluation.score_twins import find_twins, label_disagreements
from evallog.evaluation.split_rows import SplitRows

# The share of a split's rows, or of its positives, from which an overlap refuses the run.
REFUSED_SHARE = 0.05
_FLOAT_SLACK = 1e-12

# Chances that an honest split looks as the given one does. Below the first a run is refused.
_BEYOND_CHANCE = 1e-9
_WORTH_A_WARNING = 1e-4
# Shared ids are already a suspicion, so their labels and their scores each need only this much.
_SAME_CASES = 1e-6
# Below this chance, twin scores agree in label more often than neighbouring scores do.
_TWIN_LABELS_AGREE = 1e-4
# Below this chance, the rare class bears out what all rows show.
_RARE_CLASS_CONFIRMS = 0.01

# The share of the upper half of the scores that stays there, at a correlation of 0.95.
_JITTERED = 0.9
# The share of the rare class whose labels may differ in what are still the same rows.
_RELABELLED = 0.05
# With fewer different scores, a split that was stratified by the features is as close as a copy.
_BINS_TO_REFUSE = 50
# The least number of rows for a bin of scores: over all rows, and over the rare class.
_BIN_ROWS, _RARE_BIN_ROWS = 10, 4
# Where fewer of test's scores than this share are unique, they cannot show a partial overlap.
_LEAST_UNIQUE_SHARE = 0.1
# Scores with fewer decimals than this coincide between unrelated rows.
_DECIMALS_THAT_IDENTIFY = 6
# The decimals that a comparison which allows for float32 has really compared.
_DECIMALS_COMPARED = 5
# The log of the chance that an unrelated ranking has one given change of label, at most.
_LOG_CHANCE_PER_LABEL_CHANGE = -0.8
# The rare class's lowest scores lie among the common class, and are left out of its range.
_RARE_LOW_QUANTILE = 0.2


def is_refused(overlap: Overlap) -> bool:
    """Return whether validation and test share enough rows, surely enough, to refuse the run."""
    return overlap.certain and overlap.share >= REFUSED_SHARE - _FLOAT_SLACK


def describe_overlap(overlap: Overlap, spell: Callable[[str], str] = option) -> str:
    """Say in a sentence or two which rows validation and test share.

    `spell` writes an option's name, by default as the caller would.
    """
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
            f"the id with a second {spell('id_col')}."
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
    share = "share" if overlap.certain else "seem to share"
    rows = f"about {counted(overlap.rows, 'row')} with the same label and score"
    if overlap.evidence == "ids":
        rows = f"{counted(overlap.rows, 'row')} with the same id, label and score"
    return (
        f"Validation and test {share} {rows}: "
        f"{percent(min(overlap.share, 1))} of the rows or positives of a split."
    )


def overlap_by_ids(relation: Relation) -> Overlap | None:
    """Judge the ids that validation and test share, given `relate_joined` of the two splits.

    Shared ids are the same rows if their labels and scores are equal, or if both agree beyond
    chance. Ids with other labels only warn. Row numbers meet by accident, and count only where the
    labels or scores bear them out.
    """
    join = relation.join
    if join is None or not join.rows:
        return None
    numbered = join.first_numbered or join.second_numbered
    share = _share_of_a_split(join, lambda pair: pair.rows)
    same_label = [pair for pair in join.pairs if pair.first_label == pair.second_label]
    copied = sum(pair.same_score for pair in same_label)
    if copied == join.rows and (not numbered or join.scores.chance_all_equal <= _BEYOND_CHANCE):
        return Overlap("ids", join.rows, share)
    if _labels_all_but_equal(join):
        return _overlap_with_same_labels(join, share)
    if numbered:
        return None
    # Machines recur, and a healthy one may keep its score. A failing one seldom does.
    rare = _rarest(join)
    copied_rare = sum(pair.same_score for pair in same_label if pair.first_label == rare)
    if copied_rare > sum(pair.rows for pair in join.pairs if pair.first_label == rare) / 2:
        share = _share_of_a_split(join, lambda pair: pair.same_score if pair in same_label else 0)
        return Overlap("scores", copied, share, False)
    return Overlap("recurring", join.rows, share, False)


def _overlap_with_same_labels(join: IdJoin, share: float) -> Overlap | None:
    """Judge shared ids whose labels agree, by whether their scores agree too.

    Labels alone prove nothing, because files that are numbered per split and sorted by class have
    the same labels under the same ids.
    """
    scores_agree = join.scores.chance < _SAME_CASES
    if not join.first_numbered and not join.second_numbered:
        return Overlap("labels", join.rows, share, scores_agree)
    # Under row numbers, two files that are sorted by score agree as well.
    scores_agree = scores_agree and not join.scores.sorted_alike
    if not join.first_numbered or not join.second_numbered:
        return Overlap("labels", join.rows, share, scores_agree)
    if join.sorted_by_class or join.scores.sorted_alike:
        return None
    if sum(join.first_classes.values()) == sum(join.second_classes.values()):
        # Two files with the very same numbers may list the same machines in two periods.
        return Overlap("alike", join.rows, share, False) if scores_agree else None
    return Overlap("labels", join.rows, share, scores_agree)


def _rarest(join: IdJoin) -> Hashable:
    """Return the label of the test split's smallest class."""
    sizes = join.second_classes.items()
    present: dict[Hashable, int] = {label: size for label, size in sizes if size}
    return min(present, key=present.__getitem__)


def _share_of_a_split(join: IdJoin, rows_of: Callable[[LabelPair], int]) -> float:
    """Return how large a share of validation or test is made up of rows that both splits have.

    The share is computed for all rows and for the rarest class, in each split, and the largest is
    returned. `rows_of` gives the number of shared rows to count for each pair of labels.
    """
    rare, splits = _rarest(join), (join.first_classes, join.second_classes)
    rows = sum(map(rows_of, join.pairs))
    rare_rows = sum(rows_of(pair) for pair in join.pairs if pair.first_label == rare)
    fewest_rows = min(sum(classes.values()) for classes in splits)
    fewest_rare = max(min(classes.get(rare, 0) for classes in splits), 1)
    return max(rows / fewest_rows, rare_rows / fewest_rare)


def _labels_all_but_equal(join: IdJoin) -> bool:
    """Return whether nearly all joined rows have one label in both splits, and beyond chance."""
    counts = join.label_counts()
    rows, rare, both = join.rows, int(counts.rare_in_first), int(counts.rare_in_both)
    differing = sum(pair.rows for pair in join.pairs if pair.first_label != pair.second_label)
    if differing > max(1, _RELABELLED * min(rare, rows - rare)):
        return False
    return fisher_lower(int(counts.rare_in_second) - both, rows - rare, both, rare) < _SAME_CASES


class OverlapCheck:
    """The search for rows that two splits share, where both splits' scores are at hand.

    `by_ids` is the splits' relation where they have already been joined on their ids.
    """

    def __init__(
        self, validation: Predictions, test: Predictions, *, by_ids: Relation | None = None
    ) -> None:
        self._joined = by_ids
        self._validation = SplitRows(validation, test.classes)
        self._test = SplitRows(test, test.classes)
        self._splits = self._validation, self._test
        sizes = self._test.class_sizes
        self._rare = 1 if test.binary else int(np.where(sizes > 0, sizes, np.inf).argmin())
        self._have_ids = all(
            split.ids is not None and not split.positional for split in (validation, test)
        )
        if by_ids and by_ids.join:
            self._have_ids = not (by_ids.join.first_numbered or by_ids.join.second_numbered)
        self._have_scores = self._validation.has_scores and self._test.has_scores
        self._ascending = [rows.ascending() for rows in self._splits]
        # A rule on top of ranks may have moved some rows down among the low scores.
        self._are_ranks = [
            like_ranks(scores) or like_ranks(scores[len(scores) // 2 :])
            for scores in self._ascending
        ]

    @property
    def could_miss(self) -> bool:
        """Return whether the splits could share some of their rows without this check seeing it."""
        if self._have_ids:
            return False
        unique_share = occur_once(self._ascending[-1]).mean() if self._test.has_scores else 0
        return any(self._are_ranks) or bool(unique_share < _LEAST_UNIQUE_SHARE)

    @property
    def scores_tell(self) -> bool:
        """Return whether equal scores mean equal rows. Ranks and rounded scores coincide anyway."""
        if min(saved_precision(rows.scores) for rows in self._splits) < _DECIMALS_THAT_IDENTIFY:
            return False
        return not (any(self._are_ranks) or any(is_smooth(rows.sample()) for rows in self._splits))

    def run(self) -> Overlap | None:
        """Try each kind of evidence in turn, and return the gravest overlap that is found."""
        rounded = self._at_one_precision()
        copies = [self._as_copy] if rounded is self else [self._as_copy, rounded._as_copy]
        found = []
        for method in (self._by_ids, *copies, rounded._by_twins, rounded._by_closeness):
            if overlap := method():
                if is_refused(overlap) or overlap.evidence == "ids":
                    return overlap
                found.append(overlap)
        if overlap := self._by_order():
            found.append(overlap)
        return max(found, key=_gravity, default=None)

    def _at_one_precision(self) -> "OverlapCheck":
        """Round the finer split as the coarser split was rounded, so that a row equals its copy."""
        precisions = {saved_precision(rows.scores) for rows in self._splits}
        if len(precisions) == 1 or not self._have_scores:
            return self
        validation, test = (
            replace(rows.split, scores=saved_with(rows.scores, min(precisions)), class_scores=None)
            for rows in self._splits
        )
        rounded = OverlapCheck(validation, test, by_ids=self._joined)
        rounded._are_ranks = self._are_ranks
        return rounded

    def _share(self, shared: float, shared_rare: float) -> float:
        """Return how large a share of validation or test is made up of rows that both splits have.

        The share is computed for all rows and for the rarest class, in each split, and the largest
        is returned.
        """
        fewest_rows = min(rows.split.rows for rows in self._splits)
        fewest_rare = max(min(rows.class_sizes[self._rare] for rows in self._splits), 1)
        return float(max(shared / fewest_rows, shared_rare / fewest_rare))

    def _by_ids(self) -> Overlap | None:
        """Join the splits on their ids, and judge the rows that both have."""
        if self._joined:
            return overlap_by_ids(self._joined)
        validation, test = self._validation.split, self._test.split
        if validation.ids is None or test.ids is None:
            return None
        in_validation, in_test = joins.shared_places(validation.ids, test.ids)
        if not len(in_validation):
            return None
        labels, test_labels = self._validation.labels[in_validation], self._test.labels[in_test]
        scores, test_scores = self._validation.scores[in_validation], self._test.scores[in_test]
        counts = None if validation.counts is None else validation.counts[in_validation]
        pairs = _label_pairs(labels, test_labels, equal_but_for_saving(scores, test_scores), counts)
        join = self._join(pairs)
        # The scores take sorting, and matter only where the labels agree.
        if _labels_all_but_equal(join) or np.array_equal(labels, test_labels):
            agreement = joins.score_agreement(labels, scores, test_scores)
            if validation.positional and test.positional:
                # Files that are sorted alike may be equal row by row. `_as_copy` allows for that.
                agreement = agreement._replace(chance_all_equal=1.0)
            join = replace(join, scores=agreement, sorted_by_class=of_order(test) is None)
        return overlap_by_ids(relate_joined(join))

    def _join(self, pairs: list[LabelPair]) -> IdJoin:
        """Return a summary of joining validation and test by id, without any comparison of scores.

        The summary has each split's class sizes, and the labels of the rows that both splits have.
        """
        validation_classes, test_classes = (
            {label: int(size) for label, size in enumerate(rows.class_sizes)}
            for rows in self._splits
        )
        return IdJoin(
            pairs,
            validation_classes,
            test_classes,
            joins.ScoreAgreement(),
            self._validation.split.positional,
            self._test.split.positional,
        )

    def _as_copy(self) -> Overlap | None:
        """Look for splits that hold the very same (label, score) rows, in any order."""
        validation, test = self._splits
        if validation.split.rows != test.split.rows:
            return None
        written_out = validation.split.counts is None and test.split.counts is None
        if written_out and not all_equal_but_for_saving(*self._ascending):
            return None
        rows = validation.distinct_rows()
        if not all(map(np.array_equal, rows, test.distinct_rows())):
            if not written_out or not _is_rounded_copy(validation, test):
                return None
            # The digits that were not compared are no evidence.
            precisions = map(saved_precision, (validation.scores, test.scores))
            rows = validation.distinct_rows(min(*precisions, _DECIMALS_COMPARED))
        total = validation.split.rows
        if all(self._are_ranks):
            # Ranks always coincide, so only the labels along them can speak.
            labels = test.labels_by_score().labels
            changes = int(np.count_nonzero(labels[1:] != labels[:-1]))
            log_chance = _LOG_CHANCE_PER_LABEL_CHANGE * changes
        else:
            strata = [total] if test.split.binary else test.class_sizes
            log_chance = _log_even_splits(rows.sizes) - _log_even_splits(np.array(strata, float))
            log_chance = min(log_chance, self._log_chance_of_same_order(rows.sizes))
        return Overlap("copy", total, 1.0) if log_chance < math.log(_BEYOND_CHANCE) else None

    def _log_chance_of_same_order(self, sizes: Floats) -> float:
        """Return the log of the chance that two files list their equal rows in the same order.

        A small file cannot be told from a copy by its rows alone, but it can by their order. The
        result is 0 where the orders differ, are not known, or come from sorting.
        """
        validation, test = self._splits
        in_file_order = all(
            rows.split.ids is None and rows.split.counts is None for rows in self._splits
        )
        if not (in_file_order and test.has_scores):
            return 0.0
        if not np.array_equal(validation.scores, test.scores):
            return 0.0
        steps = np.sign(np.diff(test.scores))
        steps = steps[steps != 0]
        if np.count_nonzero(steps[1:] != steps[:-1]) <= 2 * len(test.class_sizes):
            return 0.0
        return _log_factorials(sizes) - _log_factorials(test.class_sizes.astype(float))

    def _by_twins(self) -> Overlap | None:
        """Look for rows copied between validation and test, by scores that occur once in each
        split.

        Such pairs count as evidence if there are more than chance explains, and their labels agree.
        """
        if not self._have_scores:
            return None
        all_twins = find_twins(*self._ascending)
        rare_twins = find_twins(*(rows.ascending(self._rare) for rows in self._splits))
        suspects = [twins for twins in (all_twins, rare_twins) if twins.chance < _WORTH_A_WARNING]
        if not suspects:
            return None
        judged = all_twins.scores
        if all_twins.chance >= _WORTH_A_WARNING:
            # Only the rare class stands out, so the labels are judged where its scores lie.
            judged = judged[judged >= np.quantile(rare_twins.scores, _RARE_LOW_QUANTILE)]
        if not len(judged):
            return None
        by_score = (rows.labels_by_score() for rows in self._splits)
        disagreeing, expected = label_disagreements(judged, *by_score)
        if disagreeing and poisson_at_most(disagreeing, expected) >= _TWIN_LABELS_AGREE:
            return None
        chance = min(twins.chance for twins in suspects)
        if any(self._are_ranks):
            # Ranks straddle the splits anyway, so the labels must carry the case alone.
            chance = max(chance, binomial_at_least(expected, expected + disagreeing, 0.5))
        if chance >= _WORTH_A_WARNING:
            return None
        shared = max(twins.excess for twins in suspects)
        share = self._share(shared, rare_twins.excess)
        # Healthy machines may keep their score from one period to the next, under any id.
        only_healthy = self._have_ids and rare_twins.chance > _RARE_CLASS_CONFIRMS
        return Overlap("scores", round(shared), share, chance < _BEYOND_CHANCE and not only_healthy)

    def _by_closeness(self) -> Overlap | None:
        """Look for two distributions of scores that differ by less than sampling noise."""
        if all(self._are_ranks) or not self._have_scores:
            return None
        validation, test = (rows.sample() for rows in self._splits)
        found = closeness(validation, test, _BIN_ROWS)
        if found.log_chance >= math.log(_BEYOND_CHANCE) or is_smooth(validation) or is_smooth(test):
            return None
        # Healthy machines may score alike from month to month, but those that fail are others.
        validation, test = (rows.sample(self._rare) for rows in self._splits)
        shared = round(found.shared_rows)
        if closeness(validation, test, _RARE_BIN_ROWS).log_chance >= math.log(_RARE_CLASS_CONFIRMS):
            return Overlap("scores", shared, self._share(shared, 0), False)
        return Overlap("alike", shared, self._share(shared, 0), found.bins >= _BINS_TO_REFUSE)

    def _by_order(self) -> Overlap | None:
        """Look for signs that validation and test are the same rows in the same order, with other
        scores.

        The scores differ if the rows were scored with another seed or calibration, so rows are
        paired by their positions in the two files.
        """
        validation, test = self._splits
        if not self._have_scores or len(validation.labels) != len(test.labels):
            return None
        validation_ids, test_ids = validation.split.ids, test.split.ids
        if validation_ids is None or test_ids is None:
            in_file_order = True
            validation_order, test_order = validation.file_order(), test.file_order()
            if validation_order is None or test_order is None:
                return None
        elif validation.split.positional and np.array_equal(validation_ids, test_ids):
            in_file_order = False
            validation_order = test_order = slice(None)
        else:
            return None
        labels, test_labels = validation.labels[validation_order], test.labels[test_order]
        if in_file_order and not order_is_irregular(test_labels):
            return None
        pairs = _label_pairs(labels, test_labels, np.zeros(len(labels), bool), None)
        if not _labels_all_but_equal(self._join(pairs)):
            return None
        commonest = (test_labels == test.class_sizes.argmax()) & (labels == test_labels)
        scores = validation.scores[validation_order][commonest], test.scores[test_order][commonest]
        chance, staying = joins.upper_half_agreement(*scores)
        if chance >= _BEYOND_CHANCE:
            return None
        jittered = staying >= _JITTERED
        if in_file_order:
            return Overlap("order", len(test.labels), 1.0, jittered)
        # Row numbers hide the file's order, and two files that are sorted alike agree too.
        if jittered and not joins.in_one_order(*scores):
            return Overlap("alike", len(test.labels), 1.0, False)
        return None


def _gravity(overlap: Overlap) -> tuple[bool, bool]:
    """Return a sort key for how grave a finding of rows shared by validation and test is.

    A finding that refuses the run has the highest key, followed by a finding that is an audit
    error.
    """
    return is_refused(overlap), overlap.evidence == "alike"


def _label_pairs(
    first: Codes, second: Codes, same_score: Mask, counts: Floats | None
) -> list[LabelPair]:
    """Count the rows that two splits share by id, for each pair of their labels in the two splits.

    For each pair of labels, also count the rows whose score is equal in both splits.
    """
    width = int(second.max()) + 1
    pair_codes = first.astype(np.intp) * width + second
    rows = np.bincount(pair_codes, counts)
    equal = np.bincount(pair_codes, same_score if counts is None else same_score * counts)
    return [
        LabelPair(*divmod(int(code), width), int(rows[code]), int(equal[code]))
        for code in np.flatnonzero(rows)
    ]


def _is_rounded_copy(first: SplitRows, second: SplitRows) -> bool:
    """Return whether two splits have the same rows, but for one being saved with fewer digits."""
    if not np.array_equal(np.sort(first.labels), np.sort(second.labels)):
        return False
    by_class = (rows.scores[np.lexsort((rows.scores, rows.labels))] for rows in (first, second))
    return all_equal_but_for_saving(*by_class)


def _log_factorials(sizes: Floats) -> float:
    """Return the log of the product of the sizes' factorials."""
    different, repeats = np.unique(sizes, return_counts=True)
    pairs = zip(different, repeats, strict=True)
    return float(sum(math.lgamma(size + 1) * times for size, times in pairs))


def _log_even_splits(sizes: Floats) -> float:
    """Return the log of the number of ways to halve groups of twice these sizes: ΠC(2n, n)."""
    return _log_factorials(2 * sizes) - 2 * _log_factorials(sizes)
