"""Judges whether the ids that two sets share have the same labels in both.

Most machines are healthy in any two periods, so the share of equal labels says little. What counts
is whether the *rare* rows, those outside the commonest class, are the same rows in both sets.
"""

from typing import Literal, NamedTuple

from evallog.datasets.sketches import HASH_RANGE, IdSketches, containment

Labels = Literal["same", "other", "unknown"]

# The values below are judgements, checked by benchmarks/integrity.py and by the table of scenarios
# in tests/evaluation/test_sets.py.
# The agreement, from 0 for chance to 1, at which shared ids are the same cases.
_RELATED = 0.5
# Row numbers meet by accident, and sorted files agree in part, so they must all but coincide.
_ALL_BUT_EQUAL = 0.9
# Fewer labels than this may differ because they were corrected, or agree by luck.
FEW_LABELS = 3
# With so many rare rows among the sampled ids, that sample alone is judged.
_RARE_ROWS_IN_SAMPLE = 16
# Where both classes hold over this share, dropping rows can change which class is the commonest.
_BALANCED = 0.35
# So can down-sampling the negatives. That shows where chance would make so many rows rare in both
# sets, and at most this share of that number are.
_EXPECTED_IN_BOTH, _ALL_BUT_NONE = 10, 0.1


class LabelCounts(NamedTuple):
    """Counts that show whether two datasets give the ids that they share the same labels.

    The counts are of all shared ids, and of those with a rare label (any but the commonest class)
    in the first set, in the second set, and in both.
    """

    shared: float
    rare_in_first: float
    rare_in_second: float
    rare_in_both: float
    # False where the counts come from sketches.
    exact: bool = True

    @property
    def opposite(self) -> bool:
        """Return whether two datasets seem to have their rare and common classes swapped.

        That is so if the shared rows that are in the rare class of one set are clearly in the
        common class of the other set, as after down-sampling the negatives.
        """
        expected = self.rare_in_first * self.rare_in_second / self.shared
        if min(self.rare_in_first, self.rare_in_second) > _BALANCED * self.shared:
            return self.rare_in_both < expected
        return expected >= _EXPECTED_IN_BOTH and self.rare_in_both <= _ALL_BUT_NONE * expected

    def agreements(self) -> tuple[float, float]:
        """Return two measures of how well two datasets agree on which rows have a rare label.

        One measure starts from each set's rare rows, and the lower comes first. A measure is 0 at
        chance, and 1 if all of those rows are rare in the other set too (Loevinger's H).
        """

        def beyond_chance(rare_here: float, rare_there: float) -> float:
            chance = rare_there / self.shared
            if not rare_here or chance >= 1:
                return 0.0
            return (self.rare_in_both / rare_here - chance) / (1 - chance)

        one_way = beyond_chance(self.rare_in_first, self.rare_in_second)
        other_way = beyond_chance(self.rare_in_second, self.rare_in_first)
        return min(one_way, other_way), max(one_way, other_way)


def judge_labels(counts: LabelCounts, *, numbered: bool) -> Labels:
    """Say whether two datasets give their shared ids the "same" labels or "other" labels.

    Return "unknown" if the rows outside the commonest class are not enough to tell.
    """
    most_rare = max(counts.rare_in_first, counts.rare_in_second)
    if not counts.exact and most_rare > (1 - _BALANCED) * counts.shared:
        # With many classes most rows are rare in both sets, whether or not their labels agree.
        return "unknown"
    if counts.opposite:
        counts = counts._replace(
            rare_in_second=counts.shared - counts.rare_in_second,
            rare_in_both=counts.rare_in_first - counts.rare_in_both,
        )
    lower, higher = counts.agreements()
    if numbered:
        least = _ALL_BUT_EQUAL if counts.exact else _RELATED
        agree = higher >= _ALL_BUT_EQUAL and lower >= least
    else:
        agree = higher >= _RELATED
    if agree and counts.rare_in_both >= FEW_LABELS:
        return "same"
    differing = counts.rare_in_first + counts.rare_in_second - 2 * counts.rare_in_both
    return "unknown" if differing < FEW_LABELS else "other"


def estimate_label_counts(first: IdSketches, second: IdSketches) -> LabelCounts | None:
    """Estimate how two datasets' labels agree on shared ids, from stored samples of hashed ids.

    Return None if either set has no sample of the rows outside its commonest class, or if the
    samples share no id.
    """
    if first.rare is None or second.rare is None:
        return None
    # Every sampled id has a known label, since a rare one is also in the sketch of the rare rows.
    sample = first.ids.hashes & second.ids.hashes
    if not sample:
        return None
    for part, whole in ((first, second), (second, first)):
        if (counts := _within_sample_of(part, whole)).opposite:
            return counts
    in_first, in_second = sample & first.rare.hashes, sample & second.rare.hashes
    if max(len(in_first), len(in_second)) >= _RARE_ROWS_IN_SAMPLE:
        both = len(in_first & in_second)
        return LabelCounts(len(sample), len(in_first), len(in_second), both, exact=False)
    both = len(first.rare.hashes & second.rare.hashes)
    # The sketches of the rare rows reach further, but do not say which of their ids are shared.
    limit = min(first.rare.limit, second.rare.limit)
    first_share = containment(first.ids, second.ids).share
    second_share = containment(second.ids, first.ids).share
    rare_in_first = max(both, first.rare.count_up_to(limit) * first_share)
    rare_in_second = max(both, second.rare.count_up_to(limit) * second_share)
    shared = first.ids.estimated_size * first_share * limit / HASH_RANGE
    shared = max(shared, rare_in_first + rare_in_second - both, 1)
    return LabelCounts(shared, rare_in_first, rare_in_second, both, exact=False)


def _within_sample_of(part: IdSketches, whole: IdSketches) -> LabelCounts:
    """Count how many of one dataset's sampled ids have a rare label there, in another set, or both.

    A rare label is any but the commonest class. All the sampled ids are assumed to be in both sets.
    This finds the many positives of a set whose negatives were down-sampled, which the few ids
    common to both sets' samples would miss.
    """
    assert part.rare is not None and whole.rare is not None
    sample = {value for value in part.ids.hashes if value <= whole.rare.limit}
    in_part, in_whole = sample & part.rare.hashes, sample & whole.rare.hashes
    both = len(in_part & in_whole)
    return LabelCounts(max(len(sample), 1), len(in_part), len(in_whole), both, exact=False)
