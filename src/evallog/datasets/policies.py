"""Decides what follows when two datasets share rows, such as whether a test set was seen.

The rules serve rankings, the count of test set uses, blind tests and the audit. Each rule takes the
result of `relate(new, known)`, with the set in question first and the logged set second. The rule
on validation and test sharing rows is `evaluation.overlap.overlap_by_ids`.
"""

from collections.abc import Callable

from evallog.basics.messages import option
from evallog.datasets.relation import Relation


def ranks_together(relation: Relation) -> bool:
    """Return whether two sets are the same rows in two forms, such as with ids and without."""
    identical = relation.clue in ("fingerprint", "order", "scores", "name")
    return identical and relation.same_size and relation.shares_cases


def is_part(relation: Relation) -> bool:
    """Return whether most rows of the first dataset are also in the second dataset."""
    by_rows = relation.clue not in ("name", "size", "numbering")
    return relation.shares_cases and relation.first_within and by_rows


def shares_looks(relation: Relation) -> bool:
    """Return whether two test sets overlap so much that using one counts as using the other."""
    mostly = relation.first_within or relation.second_within
    # Every month's file may number its rows alike, so a new name is enough to tell such sets apart.
    declared_new = relation.clue == "numbering" and relation.renamed
    return relation.shares_cases and mostly and not declared_new


def was_seen(relation: Relation) -> bool:
    """Return whether most of the first test set was already used, as a part of the second set."""
    # A name is the only way to say that a set of the same size as some bare totals is new.
    declared_new = relation.clue == "size" and relation.renamed
    return shares_looks(relation) and relation.first_within and not declared_new


def holds_labels(relation: Relation) -> bool:
    """Return whether the second set gives away labels of any rows in the first set.

    If so, a test on the first set cannot count as blind.
    """
    return relation.shares_cases


def reuses_rows(relation: Relation) -> bool:
    """Return whether a validation set and a test set are shown to be mostly the same rows.

    A presumption is not enough here: the splits of one dataset often have one size, and the same
    machines may be in both.
    """
    return relation.match == "same" and (relation.first_within or relation.second_within)


def how_to_tell_apart(
    relation: Relation, known_as: str, spell: Callable[[str], str] = option
) -> str:
    """Return a message that says why rows are presumed to be a logged set, and what to do if not.

    `known_as` names the logged set, such as "the set 'march' in 'fraud'". The text is empty unless
    the match is only presumed, and otherwise begins with a space. `spell` writes an option's name,
    by default in the form that the user would type.
    """
    if relation.match != "presumed":
        return ""
    if relation.clue == "ids":
        return (
            f" These rows have the same ids as {known_as}, and no labels show whether they are the "
            "same cases. If the ids are customers or machines that recur in another "
            f"period or for another target, only a second {spell('id_col')}, such as the month, "
            "can tell the sets apart."
        )
    likeness = {"name": "name", "numbering": "row numbers"}.get(relation.clue, "size")
    return (
        f" These rows are taken for {known_as} by their {likeness} alone. If they are other rows, "
        f"give them a new name with {spell('test_set')}."
    )


def why_looks_are_shared(relation: Relation, known_as: str) -> str:
    """Return a message on why earlier uses of a logged test set count against a new test set.

    The message also says what the user can do. `known_as` names the logged set. The text is empty
    where both sets are plainly the same rows.
    """
    if relation.clue == "size":
        # A new name does not help here, or candidates could be tried as nameless counts for free.
        return (
            f"These rows are taken for {known_as}, because counts without a name are known by "
            "their rows and positives alone. If they are other rows, amend the plan to raise "
            f"{option('max_test_looks')} before you record them."
        )
    if relation.match == "presumed":
        return how_to_tell_apart(relation, known_as).strip()
    if relation.clue in ("fingerprint", "order"):
        return ""
    if relation.first_within:
        overlap = f"Most of these rows are also in {known_as}"
    else:
        overlap = f"These rows include most of {known_as}"
    return (
        f"{overlap}, so its looks count here too. If the test set is a window that moves or "
        "grows, test on only the rows that are new."
    )
