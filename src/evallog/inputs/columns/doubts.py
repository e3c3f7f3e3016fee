"""Checks the guesses about a table's columns against its unused columns and its first rows."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from evallog.basics.messages import option, options
from evallog.basics.values import as_number
from evallog.basics.wording import counted, listed, quoted
from evallog.errors import InputError
from evallog.inputs.columns import cells, ids, label_lists
from evallog.inputs.table import UNNAMED, Column, Table, name_key

_LIKE_A_SCORE = re.compile("prob(?!lem|e)|score|confidence")
_LIKE_THE_TRUTH = re.compile("gold|truth|true|actual|reference|expected")
# Rounding leaves some tools' probabilities a little over 1. A judgement: three decimals or more.
ALMOST_ONE = 1.001
# Two probabilities that were each rounded to two decimals are off by up to 0.01 together.
ROUNDING = 0.011
# Judgements that keep wide tables quick: the unused columns whose first rows are looked at, and
# the unused columns that are read whole to see how the copies of a row differ.
_COLUMNS_PEEKED = 1000
_COLUMNS_READ = 30


def _number(cell: str) -> float | None:
    if cell.strip().endswith("%"):
        return None if (number := _number(cell.strip()[:-1])) is None else number / 100
    return as_number(cell.replace(",", "."))


def numbers_in(sample: Sequence[str]) -> list[float]:
    """Return the numbers among some cells, or an empty list unless most cells are numbers."""
    found = [number for number in map(_number, sample) if number is not None]
    return found if len(found) > len(sample) / 2 else []


def are_probabilities(numbers: Sequence[float]) -> bool:
    return any(0 < number < 1 for number in numbers) and all(
        0 <= number <= ALMOST_ONE for number in numbers
    )


def _probabilities(table: Table, among: list[int]) -> dict[int, list[float]]:
    """Return the first values of each given column that seems to hold probabilities."""
    samples = zip(among, map(numbers_in, table.peek(among)), strict=True) if among else ()
    return {at: numbers for at, numbers in samples if are_probabilities(numbers)}


def _named(table: Table, among: Collection[int], pattern: re.Pattern[str]) -> list[int]:
    return [at for at in among if pattern.search(name_key(table.names[at]))]


def _names(table: Table, among: Collection[int]) -> str:
    return listed((quoted(table.names[at]) for at in among), 4)


def score_hint(table: Table, free: list[int]) -> str:
    """Return a sentence for an error message, naming unused columns that may hold the model's
    scores.
    """
    found = _probabilities(table, free[:_COLUMNS_PEEKED])
    if not found:
        return ""
    if len(found) > 1:
        advice = label_lists.multi_label_advice()
        return f" There are numbers from 0 to 1 in {_names(table, found)}. {advice}"
    ((at, numbers),) = found.items()
    name = table.names[at]
    if min(numbers) >= 0.5:
        return (
            f" If {quoted(name)} is the confidence of the predicted class, pass "
            f"{options(score_col=name, score_is_confidence=True)}."
        )
    return f" If {quoted(name)} is the positive class's score, pass {option('score_col', name)}."


def several_labels_hint(table: Table, free: list[int]) -> str:
    """Return a sentence for an error message, if several unused columns hold only 0 and 1."""
    peeked = free[:_COLUMNS_PEEKED]
    samples = table.peek(peeked) if peeked else []
    marked = [sample for sample in samples if set(numbers_in(sample)) == {0, 1}]
    return f" {label_lists.multi_label_advice()}" if len(marked) > 1 else ""


def rival_scores(table: Table, at: int, free: list[int], *, weak: bool) -> list[str]:
    """Return a note if another column than the guessed one may hold the score.

    A feature may be called "score" or "P1" too. A `weak` guess rests only on a name such as "P1".
    It is an error if that column holds no probabilities and a column named like a score does.
    """
    guessed = numbers_in(table.peek([at])[0])
    if not guessed:
        return []
    named, likely = _named(table, free, _LIKE_A_SCORE), are_probabilities(guessed)
    rivals = [
        other
        for other, numbers in _probabilities(
            table, named if likely else free[:_COLUMNS_PEEKED]
        ).items()
        # A copy of the score, or the other class's probability, is no reason for doubt.
        if not (likely and _mirrors(guessed, numbers))
    ]
    if not rivals:
        return []
    name = quoted(table.names[at])
    if weak and not likely and (better := [rival for rival in rivals if rival in named]):
        raise InputError(
            f"In {table.source}, {name} is named like a class's probability, but its values are "
            f"not probabilities, while those of {_names(table, better)} are. Choose the score "
            f"with {option('score_col')}."
        )
    return [
        f"The column {name} is taken as the score by its name, though there are numbers from 0 to "
        f"1 in {_names(table, rivals)}. Choose with {option('score_col')}."
    ]


def _mirrors(first: list[float], second: list[float]) -> bool:
    """Return whether two columns hold the same probabilities, or add up to 1, but for rounding."""
    if len(first) != len(second):
        return False
    same, opposite = (
        np.isclose(first, candidate, atol=ROUNDING) for candidate in (second, 1 - np.array(second))
    )
    return bool((same | opposite).all())


def rival_labels(table: Table, at: int, free: list[int]) -> list[str]:
    """Return a note if a column with a name such as "gold" may hold the true classes.

    Many tools call their own prediction "label", which evallog would take for the true class.
    """
    named = _named(table, free, _LIKE_THE_TRUTH)
    if not named or _named(table, [at], _LIKE_THE_TRUTH):
        return []
    guessed, *samples = table.peek([at, *named])
    rivals = [
        other
        for other, sample in zip(named, samples, strict=True)
        if 1 < len(set(sample)) <= 2 * len(set(guessed))
        and not any(number % 1 for number in numbers_in(sample))
    ]
    if not rivals:
        return []
    return [
        f"The column {quoted(table.names[at])} is taken as the true class by its name, and not "
        f"{_names(table, rivals)}. Choose with {option('label_col')}."
    ]


def _like_its_cells(table: Table, among: list[int]) -> list[bool]:
    """Return for each given column whether its name looks like data, which suggests a missing
    header.
    """

    def like(name: str, sample: list[str]) -> bool:
        if _number(name) is not None and numbers_in(sample):
            return True
        return name in {cell.strip() for cell in sample}

    return [
        like(table.names[at], sample) for at, sample in zip(among, table.peek(among), strict=True)
    ]


def _numbered(table: Table) -> bool:
    """Return whether the columns are named 0, 1, 2 and so on, as pandas names them by default."""
    names = [name for name in table.names if not name.startswith(UNNAMED)]
    return names == [str(at) for at in range(len(names))]


def no_header(table: Table) -> InputError | None:
    """Return an error that says the header is missing, if the table's first row looks like data."""
    if not table.names_from_line:
        return None
    like = _like_its_cells(table, list(range(len(table.names))))
    if _numbered(table) or sum(like) < len(like) / 2:
        return None
    return _first_row_is_data(table)


def _first_row_is_data(table: Table) -> InputError:
    first = listed(map(quoted, table.names), 4)
    return InputError(
        f"The header of {table.source} seems to be missing: its first row ({first}) looks like "
        f"data. Name the columns, as in {option('header', 'label,score')}, or in a first line. "
        f"Then {option('label_col')} and {option('score_col')} can choose among them."
    )


def header_notes(table: Table, used: list[int], usual: Collection[str]) -> list[str]:
    """Raise an error, or return a note, if the row that was taken as the header may be data."""
    if not table.names_from_line or any(name_key(name) in usual for name in table.names):
        return []
    if not all(_like_its_cells(table, used)):
        return []
    if not _numbered(table):
        raise _first_row_is_data(table)
    return [
        f"The numbers in the first row of {table.source} are taken as its header. If the header is "
        f"missing, name the columns with {option('header')}."
    ]


def copies(table: Table, at: int, column: Column, split: int | None, free: list[int]) -> list[str]:
    """Return a note if every value of an id column repeats, as when several models share a file."""
    data = column.data
    if not is_flat(column) or (pc.sum(pc.equal(data, data[0])).as_py() or 0) < 2:
        return []
    key_positions = [at] if split is None or split == at else [at, split]
    others = table.read([*key_positions, *free[:_COLUMNS_READ]])
    key = [others.pop(position) for position in key_positions]
    hashes, empty = ids.hash_ids(key)
    _, times = np.unique(hashes, return_counts=True)
    if empty.any() or times.min() < 2 or len(times) < 2:
        return []
    differing = []
    for position, other in others.items():
        if is_flat(other) and 1 < len(pc.unique(other.data)) <= times.max():
            combined, _ = ids.hash_ids([*key, other])
            if len(np.unique(combined)) >= 2 * len(times):
                differing.append(position)
    apart = f" The copies differ in {_names(table, differing)}." if differing else ""
    return [
        f"Every value of {quoted(column.name)} in {table.source} repeats: {len(hashes):,} rows "
        f"have {counted(len(times), 'value')}.{apart} If they are several models or settings, "
        "they are pooled here: record each one's rows as a run. For repeats of a cross-validation "
        f"give {option('fold_col')} and {option('repeat_col')}, and for one patient's or machine's "
        f"rows {option('cluster_col')}."
    ]


def is_flat(column: Column) -> bool:
    """Return whether each cell of a column is one number or one text."""
    return cells.is_number(column.data) or str(column.data.type).endswith("string")
