"""Finds out whether two datasets share rows, and on what evidence. `relate` is the way in.

`policies.py` decides what the answer means for rankings, the count of test set uses, blind tests
and the audit.
"""

import base64
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, get_args

from evallog.datasets.agreement import LabelCounts, Labels, estimate_label_counts, judge_labels
from evallog.datasets.sketches import PROFILE_KEY, containment, id_sketches, mostly_within
from evallog.entries.events import DataSet, RunRecord, Submission

if TYPE_CHECKING:
    from evallog.datasets.joins import IdJoin
    from evallog.datasets.predictions import Rows

# Returns a set's kept ids and labels, or None if they were pruned, as `Loader.rows` does.
LoadRows = Callable[[DataSet], "Rows | None"]

# same: some rows are shown to be the same cases.
# presumed: the sets look alike, and nothing that the log holds can tell them apart.
# recurring: the same ids have other labels, as in a later period or for another target.
# unrelated: nothing was seen to be shared.
Match = Literal["same", "presumed", "recurring", "unrelated"]

# What a match rests on, strongest first. "order" is the order of the labels in the file, "sorted
# labels" is an order that any set of that size could have, and "numbering" is the bare fact that
# two sets number the same count of rows.
Clue = Literal[
    "fingerprint",
    "scores",
    "order",
    "ids",
    "row numbers",
    "sorted labels",
    "name",
    "size",
    "numbering",
    "nothing",
]

# A judgement: with fewer different scores, two unrelated tables of counts may be equal.
_VARIED_SCORES = 8
# A judgement: if none of so many sampled ids is shared, most of the set is hardly shared.
_MISSES_THAT_SETTLE = 6
# A judgement, for speed: so many of the commonest labels say whether two multi-label sets are one.
_LABELS_COMPARED = 9
_MATCHES: tuple[Match, ...] = get_args(Match)


class KnownSet(NamedTuple):
    """What the log knows of one dataset, such as its hashes, name and size.

    These facts are used to find out whether two datasets share rows.
    """

    data: DataSet
    name: str | None
    # 0 where the size is not known.
    rows: int
    # None before the labels are known.
    support: int | None
    # Names and row numbers mean something only within an experiment. None stands for any.
    experiment: str | None = None
    # The validation set that came with this test set. It shows which target the labels are for.
    validation: DataSet | None = None
    # The set's ids and labels, if the caller has them at hand.
    kept: "Rows | None" = None
    # Digests of the labels' order in other files that had these rows, such as a file of labels.
    other_orders: frozenset[str] = frozenset()

    @classmethod
    def of(cls, event: RunRecord | Submission) -> Self:
        """Describe the set that a run was measured on, or that a submission scored."""
        if isinstance(event, Submission):
            rows, support = round(event.rows), None
        else:
            rows, support = round(event.measurement.rows), round(event.totals.support)
        validation = event.validation if event.test else None
        return cls(event.data, event.data.name, rows, support, event.experiment, validation)

    @classmethod
    def validation_of(cls, event: RunRecord | Submission) -> Self | None:
        """Describe the validation set of a run or submission, or return None if it has none."""
        if event.validation is None:
            return None
        if event.test is None:
            return cls.of(event)
        choice = event.choice
        rows, support = (choice["rows"], choice["support"]) if choice else (0, 0)
        return cls(event.validation, None, round(rows), round(support), event.experiment)

    @property
    def labelled(self) -> bool:
        """Return whether the set's labels are known."""
        return self.support is not None


@dataclass(frozen=True)
class Relation:
    """What two sets have in common, and how strong the evidence for that is."""

    match: Match = "unrelated"
    clue: Clue = "nothing"
    # Whether over half of the first set's rows are in the second set, and the other way round.
    first_within: bool = False
    second_within: bool = False
    # The number of shared rows, where the rows themselves were joined.
    shared_rows: int | None = None
    # Whether the shared rows have the same labels.
    labels: Labels = "unknown"
    # Whether most of one set's scores are among the other set's scores.
    same_scores: bool = False
    # Whether the sets have the same number of rows and of positives.
    same_size: bool = False
    # Whether the first set has a name that the second set lacks.
    renamed: bool = False
    # How labels and scores agree row by row, where both sets' predictions were joined.
    join: "IdJoin | None" = None

    @property
    def shares_cases(self) -> bool:
        """Return whether some rows are shown, or must be presumed, to be the same cases."""
        return self.match in ("same", "presumed")


_UNRELATED = Relation()


def relate(first: KnownSet, second: KnownSet, load: LoadRows | None = None) -> Relation:
    """Return whether two datasets share rows, by the strongest evidence that the log has.

    Equal hashes of the sets, equal scores or an equal order of labels show the same rows under any
    ids. Otherwise the shared ids and their labels decide. Names and sizes count only where rows
    cannot be compared.

    Rows that the sets carry in `kept` are compared exactly. `load` fetches stored rows, and is
    called only where one set is so much smaller that the stored samples of ids cannot show whether
    it is a part of the larger set.
    """
    relation = _by_labels(first, second, load) or _by_contents(first, second)
    if relation is None:
        relation = _by_ids(first, second, load)
    if relation is None:
        relation = _by_description(first, second)
    same_size = _same_size(first, second)
    renamed = first.name is not None and first.name != second.name
    if relation is _UNRELATED:
        return _unrelated(same_size, renamed)
    return replace(relation, same_size=same_size, renamed=renamed)


@cache
def _unrelated(same_size: bool, renamed: bool) -> Relation:
    """Return the relation of sets that share nothing. It is kept, as most pairs of sets have it."""
    return Relation(same_size=same_size, renamed=renamed)


def relate_joined(join: "IdJoin") -> Relation:
    """Return whether two datasets are the same cases, given counts from joining them on
    their ids.
    """
    if not join.rows:
        return Relation(shared_rows=0, join=join)
    numbered = join.first_numbered or join.second_numbered
    shared = _SharedIds(
        first_within=2 * join.rows > sum(join.first_classes.values()),
        second_within=2 * join.rows > sum(join.second_classes.values()),
        rows=join.rows,
        labels=join.label_counts(),
        numbered=numbered,
    )
    same_scores = 2 * sum(pair.same_score for pair in join.pairs) > join.rows
    relation = _judge_shared_ids(shared) or Relation()
    return replace(relation, same_scores=same_scores, join=join)


def could_hide_a_part(part: KnownSet, whole: KnownSet, load: LoadRows) -> bool:
    """Return whether it is impossible to tell if a small set is a part of a much larger set.

    That is so where the stored samples of ids are too sparse, and either set's rows were deleted.
    """
    if not _sketches_fall_short(part, whole):
        return False
    return load(part.data) is None or load(whole.data) is None


def scores_within(part: DataSet | None, whole: DataSet | None) -> bool:
    """Return whether most of one set's scores are among another set's, going by stored samples."""
    if part is None or whole is None:
        return False
    return mostly_within(part.sketches.get("scores"), whole.sketches.get("scores"))


def _same_size(first: KnownSet, second: KnownSet) -> bool:
    if (first.data.by_label or {}).keys() != (second.data.by_label or {}).keys():
        return False
    return first.labelled and (first.rows, first.support) == (second.rows, second.support)


def _by_labels(first: KnownSet, second: KnownSet, load: LoadRows | None) -> Relation | None:
    """Relate two sets by their labels' own sets, or return None if neither is multi-label.

    A two-class set is the same as a multi-label set if it is the same as any of its labels. Two
    multi-label sets go by most of the labels that both have, since customers who are seen again
    in a later period may well keep one tag.
    """
    if not (first.data.by_label or second.data.by_label):
        return None
    if first.labelled and second.labelled and first.data.fingerprint == second.data.fingerprint:
        return None
    first_parts, second_parts = _label_sets(first), _label_sets(second)
    pairs = _counterparts(first_parts, second_parts) if len(first_parts) > 1 else []
    by_majority = bool(pairs) and len(second_parts) > 1
    if not by_majority:
        # No label is known to be another's counterpart, so the commonest is tried against all.
        fewer, more = sorted((first_parts, second_parts), key=len)
        pairs = [
            (own, other) if fewer is first_parts else (other, own)
            for own in fewer[:1]
            for other in more
        ]
    relations = sorted(
        (relate(own, other, load) for own, other in pairs),
        key=lambda relation: (_MATCHES.index(relation.match), not relation.first_within),
    )
    if not relations:
        return None
    found = relations[(len(relations) - 1) // 2 if by_majority else 0]
    at_hand = first.kept is not None and second.kept is not None
    if found.match == "unrelated" and (at_hand or not (first.labelled and second.labelled)):
        # The rows as a whole may show what the rows of one label, or their sketches, do not.
        return None
    return found


def _label_sets(known: KnownSet) -> list[KnownSet]:
    """Return the sets of those labels that have positives, commonest first, or else the set."""
    if not known.data.by_label:
        return [known]
    validation = (known.validation and known.validation.by_label) or {}
    parts = [
        known._replace(
            data=data,
            support=round((data.prevalence or 0) * known.rows) if known.labelled else None,
            validation=validation.get(label),
            # Rows at hand have the labels of no one label, but their ids hold for each.
            kept=None if known.labelled else known.kept,
        )
        for label, data in known.data.by_label.items()
        if data.prevalence or not known.labelled
    ]
    return sorted(parts, key=lambda part: -(part.data.prevalence or 0))


def _counterparts(first: list[KnownSet], second: list[KnownSet]) -> list[tuple[KnownSet, KnownSet]]:
    """Pair some labels of two sets that have the same labels in each row, or else the same name."""
    by_name = {known.data.label: known for known in second}
    by_labels = {known.data.fingerprint: known for known in second if known.labelled}
    pairs = [
        (known, other)
        for known in first
        if (other := by_labels.get(known.data.fingerprint) or by_name.get(known.data.label))
    ]
    return pairs[:_LABELS_COMPARED]


def _one_experiment(first: KnownSet, second: KnownSet) -> bool:
    return None in (first.experiment, second.experiment) or first.experiment == second.experiment


def _by_contents(first: KnownSet, second: KnownSet) -> Relation | None:
    """Return how two datasets match if their hashes, labels or scores show the same rows,
    or None.
    """
    sketches = first.data.sketches
    first_within = scores_within(first.data, second.data)
    second_within = scores_within(second.data, first.data)
    labelled = first.labelled and second.labelled
    if labelled and _same_counted_scores(first.data, second.data):
        first_within = second_within = True
    same_scores = first_within or second_within
    whole = partial(Relation, first_within=True, second_within=True, labels="same")
    same_fingerprint = labelled and first.data.fingerprint == second.data.fingerprint
    if same_fingerprint and ("ids" in sketches or "order" in sketches):
        return whole("same", "fingerprint", same_scores=same_scores)
    orders = {sketches.get("order"), *first.other_orders} - {None}
    if second.data.sketches.get("order") in orders:
        return whole("same", "order", same_scores=same_scores)
    if same_scores:
        return Relation("same", "scores", first_within, second_within, same_scores=True)
    if same_fingerprint and not first.data.summary:
        return whole("presumed", "sorted labels")
    return None


def _same_counted_scores(first: DataSet, second: DataSet) -> bool:
    """Return whether two sets, at least one a table of counts, have exactly the same scores.

    The scores must take enough different values that they are unlikely to be equal by chance.
    """
    if first.scores is None or first.scores != second.scores:
        return False
    profile = base64.b64decode(first.sketches.get(PROFILE_KEY, ""))
    varied = len(set(struct.iter_unpack("<d", profile))) >= _VARIED_SCORES
    return varied and (first.summary or second.summary)


class _SharedIds(NamedTuple):
    """How far two datasets' ids overlap, and how the labels of the shared ids agree."""

    first_within: bool
    second_within: bool
    # None where only sketches were compared.
    rows: int | None
    # None where a set has no labels, or no sketch of them.
    labels: LabelCounts | None
    numbered: bool


def _by_ids(first: KnownSet, second: KnownSet, load: LoadRows | None) -> Relation | None:
    """Compare two sets by their ids, or return None if the ids cannot settle the matter."""
    if load and _sketches_fall_short(first, second):
        first = first._replace(kept=first.kept or load(first.data))
        second = second._replace(kept=second.kept or load(second.data))
    shared = _shared_ids(first, second)
    if shared is None:
        both_have_ids = "ids" in first.data.sketches and "ids" in second.data.sketches
        return _UNRELATED if both_have_ids else None
    if shared.numbered and not any("order" in known.data.sketches for known in (first, second)):
        # Files that are sorted by class have the same labels under the same row numbers.
        return None
    relation = _judge_shared_ids(shared)
    if relation and not (first.labelled and second.labelled) and _other_target(first, second):
        return replace(relation, match="recurring")
    return relation


def _judge_shared_ids(shared: _SharedIds) -> Relation | None:
    """Decide from their labels whether the ids that two datasets share are the same cases.

    Return None if the ids are only row numbers and the labels are not shown to be the same, since
    any two files share row numbers.
    """
    labels = judge_labels(shared.labels, numbered=shared.numbered) if shared.labels else "unknown"
    if shared.numbered and labels != "same":
        return None
    matches: dict[Labels, Match] = {"same": "same", "other": "recurring", "unknown": "presumed"}
    clue: Clue = "row numbers" if shared.numbered else "ids"
    return Relation(
        matches[labels], clue, shared.first_within, shared.second_within, shared.rows, labels
    )


def _sketches_fall_short(first: KnownSet, second: KnownSet) -> bool:
    """Return whether two sets' stored samples of ids are too sparse to show if one holds
    the other.
    """
    first_ids, second_ids = id_sketches(first.data), id_sketches(second.data)
    if first_ids is None or second_ids is None:
        return False
    samples = containment(first_ids.ids, second_ids.ids), containment(second_ids.ids, first_ids.ids)
    return any(
        not sample.enough and (sample.found or sample.tried < _MISSES_THAT_SETTLE)
        for sample in samples
    )


def _shared_ids(first: KnownSet, second: KnownSet) -> _SharedIds | None:
    """Return how far two datasets' ids overlap, or None if no shared id is found.

    The full rows are used where they are at hand, and otherwise the stored samples of ids.
    """
    first_rows, second_rows = _rows_with_ids(first), _rows_with_ids(second)
    if first_rows and second_rows:
        from evallog.datasets.joins import count_shared_labels

        rows, labels = count_shared_labels(first_rows, second_rows)
        within = 2 * rows > len(first_rows), 2 * rows > len(second_rows)
        numbered = first_rows.positional or second_rows.positional
        return _SharedIds(*within, rows, labels, numbered) if rows else None
    first_ids, second_ids = id_sketches(first.data), id_sketches(second.data)
    if first_ids is None or second_ids is None:
        return None
    in_second = containment(first_ids.ids, second_ids.ids)
    if at_hand := first_rows or second_rows:
        from evallog.datasets.joins import look_up_sketches

        # A pruned set's sample finds a smaller overlap among rows than among another sample.
        found, labels = look_up_sketches(at_hand, second_ids if first_rows else first_ids)
    else:
        found, labels = bool(in_second.found), estimate_label_counts(first_ids, second_ids)
    within = in_second.most, containment(second_ids.ids, first_ids.ids).most
    numbered = first_ids.numbered or second_ids.numbered
    return _SharedIds(*within, None, labels, numbered) if found else None


def _rows_with_ids(known: KnownSet) -> "Rows | None":
    return known.kept if known.kept is not None and known.kept.ids is not None else None


def _other_target(first: KnownSet, second: KnownSet) -> bool:
    """Return whether two experiments' validation sets give the same ids other labels.

    Such experiments predict different things. So their test sets will have other labels too, which
    a submission cannot show before it is revealed.
    """
    if _one_experiment(first, second) or not first.validation or not second.validation:
        return False
    first_ids, second_ids = id_sketches(first.validation), id_sketches(second.validation)
    if first_ids is None or second_ids is None or first_ids.numbered or second_ids.numbered:
        return False
    if not containment(first_ids.ids, second_ids.ids).most:
        return False
    labels = estimate_label_counts(first_ids, second_ids)
    return labels is not None and judge_labels(labels, numbered=False) == "other"


def _by_description(first: KnownSet, second: KnownSet) -> Relation:
    """Compare two sets whose rows cannot be matched, by their names and sizes."""
    clue = _descriptive_clue(first, second)
    return _UNRELATED if clue == "nothing" else Relation("presumed", clue, True, True)


def _descriptive_clue(first: KnownSet, second: KnownSet) -> Clue:
    same_name = first.name is not None and first.name == second.name
    at_home = _one_experiment(first, second)
    if not first.labelled or not second.labelled:
        if not at_home or first.rows != second.rows:
            return "nothing"
        if same_name:
            return "name"
        return "numbering" if _same_numbering(first, second) else "nothing"
    totals = [known for known in (first, second) if known.data.summary]
    if not _same_size(first, second):
        # Totals have no other identity than their name, whatever size is reported under it.
        return "name" if same_name and at_home and len(totals) == 2 else "nothing"
    if same_name and (at_home or totals):
        return "name"
    nameless_totals = any(known.name is None for known in totals)
    return "size" if nameless_totals or (totals and first.name is None) else "nothing"


def _same_numbering(first: KnownSet, second: KnownSet) -> bool:
    if first.kept and second.kept:
        # Ids such as march-1 and april-1 both number their rows, but have no id in common.
        numbered = first.kept.positional and second.kept.positional
        return numbered and _shared_ids(first, second) is not None
    numbers = first.data.sketches.get("numbers")
    return numbers is not None and numbers == second.data.sketches.get("numbers")
