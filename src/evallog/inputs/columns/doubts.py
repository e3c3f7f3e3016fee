"""What the columns that are not used, and the first rows, say against the reading of a table."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from evallog.basics.values import as_number
from evallog.basics.wording import counted, listed, quoted
from evallog.errors import InputError
from evallog.inputs.columns import cells, ids
from evallog.inputs.table import Column, Table, name_key

_LIKE_A_SCORE = re.compile("prob(?!lem|e)|score|confidence")
_LIKE_THE_TRUTH = re.compile("gold|truth|true|actual|reference|expected")
_NAME_THEM = "If the header is missing, name the columns with --header."
# Rounding leaves some tools' probabilities a little over 1.
ALMOST_ONE = 1.001


def _number(cell: str) -> float | None:
    if cell.strip().endswith("%"):
        return None if (number := _number(cell.strip()[:-1])) is None else number / 100
    return as_number(cell.replace(",", "."))


def _numbers(sample: Sequence[str]) -> list[float]:
    """Nothing unless most cells are numbers."""
    found = [number for number in map(_number, sample) if number is not None]
    return found if len(found) > len(sample) / 2 else []


def _are_probabilities(numbers: Sequence[float]) -> bool:
    return any(0 < each < 1 for each in numbers) and all(0 <= e <= ALMOST_ONE for e in numbers)


def _probabilities(table: Table, among: list[int]) -> dict[int, list[float]]:
    samples = zip(among, map(_numbers, table.peek(among)), strict=True) if among else ()
    return {at: numbers for at, numbers in samples if _are_probabilities(numbers)}


def _named(table: Table, among: Collection[int], pattern: re.Pattern[str]) -> list[int]:
    return [at for at in among if pattern.search(name_key(table.names[at]))]


def _names(table: Table, among: Collection[int]) -> str:
    return listed((quoted(table.names[at]) for at in among), 4)


def score_hint(table: Table, free: list[int]) -> str:
    """Where no score was found: a sentence, with a leading space, on the columns that may be it."""
    found = _probabilities(table, free[:1000])
    if len(found) != 1:
        return f" There are numbers from 0 to 1 in {_names(table, found)}." * bool(found)
    ((at, numbers),) = found.items()
    name = quoted(table.names[at])
    if min(numbers) >= 0.5:
        return (
            f" If {name} is the confidence of the predicted class, pass --score-col {name} "
            "--score-is-confidence."
        )
    return f" If {name} is the positive class's score, pass --score-col {name}."


def rival_scores(table: Table, at: int, free: list[int], *, weak: bool) -> list[str]:
    """A feature may be called score or P1. A `weak` guess yields to a likelier column."""
    ours = _numbers(table.peek([at])[0])
    if not ours:
        return []
    named, likely = _named(table, free, _LIKE_A_SCORE), _are_probabilities(ours)
    rivals = [
        other
        for other, theirs in _probabilities(table, named if likely else free[:1000]).items()
        # The same score again, or the other class's, is no rival.
        if not (likely and _mirrors(ours, theirs))
    ]
    if not rivals:
        return []
    name = quoted(table.names[at])
    if weak and not likely and (better := [each for each in rivals if each in named]):
        raise InputError(
            f"In {table.source}, {name} is named like a class's probability but holds none, unlike "
            f"{_names(table, better)}. Choose the score with --score-col."
        )
    return [
        f"The column {name} is taken as the score by its name, though there are numbers from 0 to "
        f"1 in {_names(table, rivals)}. Choose with --score-col."
    ]


def _mirrors(ours: list[float], theirs: list[float]) -> bool:
    if len(ours) != len(theirs):
        return False
    same, opposite = (np.isclose(ours, x, atol=0.011) for x in (theirs, 1 - np.array(theirs)))
    return bool((same | opposite).all())


def rival_labels(table: Table, at: int, free: list[int]) -> list[str]:
    """Many tools call their own answer `label`."""
    named = _named(table, free, _LIKE_THE_TRUTH)
    if not named or _named(table, [at], _LIKE_THE_TRUTH):
        return []
    ours, *samples = table.peek([at, *named])
    rivals = [
        other
        for other, sample in zip(named, samples, strict=True)
        if 1 < len(set(sample)) <= 2 * len(set(ours))
        and not any(number % 1 for number in _numbers(sample))
    ]
    return [
        f"The column {quoted(table.names[at])} is taken as the true class by its name, and not "
        f"{_names(table, rivals)}. Choose with --label-col."
    ] * bool(rivals)


def _like_its_cells(table: Table, among: list[int]) -> list[bool]:
    def like(name: str, sample: list[str]) -> bool:
        if _number(name) is not None and _numbers(sample):
            return True
        return name in {cell.strip() for cell in sample}

    return [like(table.names[at], each) for at, each in zip(among, table.peek(among), strict=True)]


def _numbered(table: Table) -> bool:
    """As pandas heads columns that have no names."""
    names = [name for name in table.names if not name.startswith("Unnamed: ")]
    return names == [str(at) for at in range(len(names))]


def no_header(table: Table) -> InputError | None:
    """For a table in which a column is sought in vain."""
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
        "data. Name the columns with --header, as in --header 'label,score', or in a first line. "
        "Then --label-col and --score-col can choose among them."
    )


def header_notes(table: Table, used: list[int], usual: Collection[str]) -> list[str]:
    """Columns must not be named by a row of data, which would then be lost."""
    if not table.names_from_line or any(name_key(name) in usual for name in table.names):
        return []
    if not all(_like_its_cells(table, used)):
        return []
    if not _numbered(table):
        raise _first_row_is_data(table)
    return [f"The numbers in the first row of {table.source} are taken as its header. {_NAME_THEM}"]


def copies(table: Table, at: int, column: Column, split: int | None, free: list[int]) -> list[str]:
    """Several models' predictions in one table show in an id whose every value repeats."""
    data = column.data
    flat = cells.is_number(data) or str(data.type).endswith("string")
    if not flat or (pc.sum(pc.equal(data, data[0])).as_py() or 0) < 2:
        return []
    read = table.read([at, *free[:30], *([] if split is None else [split])])
    key = [read.pop(each) for each in (at, split) if each in read]
    hashes, empty = ids.hash_ids(key)
    times = np.unique(hashes, return_counts=True)[1]
    if empty.any() or times.min() < 2 or len(times) < 2:
        return []
    telling = []
    for other, each in read.items():
        if cells.is_number(each.data) or str(each.data.type).endswith("string"):
            few = 1 < len(pc.unique(each.data)) <= times.max()
            if few and len(np.unique(ids.hash_ids([*key, each])[0])) >= 2 * len(times):
                telling.append(other)
    apart = f" The copies differ in {_names(table, telling)}." * bool(telling)
    return [
        f"Every value of {quoted(column.name)} in {table.source} repeats: {len(hashes):,} rows "
        f"have {counted(len(times), 'value')}.{apart} If they are several models or settings, "
        "they are pooled here: record each one's rows as a run. For repeats of a cross-validation "
        "give --fold-col and --repeat-col, and for one patient's or machine's rows --cluster-col."
    ]
