"""Tables in an engine that are past the row limit, as tables of counts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import to_arrow
from evallog.entries.events import Overlap
from evallog.errors import InputError
from evallog.inputs import layouts
from evallog.inputs.columns import cells
from evallog.inputs.columns.roles import Columns, Finder
from evallog.inputs.engines.counts import EngineSplit, as_table, count_rows
from evallog.inputs.engines.ids import shared_ids
from evallog.inputs.engines.table import EngineTable, collect, engine_errors, rows_of
from evallog.inputs.formats.opening import is_engine
from evallog.inputs.options import FileOptions
from evallog.inputs.split_names import SPLIT_OF
from evallog.inputs.table import name_key


class Counted(NamedTuple):
    """What the engine knows of the rows, and their counts do not show."""

    overlap: Overlap | None
    # Those of the measured split.
    columns: dict[str, Any]
    # By split, where its scores were rounded.
    digests: dict[str, str]


class Brought(NamedTuple):
    given: Mapping[str, Any]
    options: FileOptions
    notes: list[str]
    counted: Counted | None = None


def bring(
    given: Mapping[str, Any], options: FileOptions, threshold: float | None, *, borrowing: bool
) -> Brought:
    """Keys of `given` are as in `read_splits`, which fetches the tables within the limit."""
    tables = {role: EngineTable.of(each, role) for role, each in given.items() if is_engine(each)}
    notes: list[str] = []
    with engine_errors(listed(each.source for each in tables.values())):
        sizes = [rows_of(each.frame) for each in tables.values()]
        if max(sizes) <= limits.ROWS:
            return Brought(given, options, notes)
        if whole := tables.get("predictions"):
            key, words = _split_words(whole, options)
            if training := sum(words.pop("training", {}).values()):
                notes.append(f"{counted(training, 'training row')} of {whole.source} left out.")
            word = nw.col(key).cast(nw.String)
            if all(sum(each.values()) <= limits.ROWS for each in words.values()):
                if sizes[0] <= 2 * limits.ROWS:
                    return Brought(given, options, [])
                wanted = word.is_in([each for split in words.values() for each in split])
                table = whole.where(wanted, whole.source).with_rows(2)
                return Brought({"predictions": table}, options, notes)
            tables = {
                name: whole.where(word.is_in(list(each)), f"{whole.source} ({name} rows)")
                for name, each in sorted(words.items(), reverse=True)
            }
            given = tables
        return _counted(given, tables, options, threshold, borrowing, notes)


def _split_words(table: EngineTable, options: FileOptions) -> tuple[str, dict[str, dict[str, int]]]:
    """The key of the split column and, for each split, its spellings and their rows."""
    finder = Finder(table.without_rows(), options)
    finder.named("split")
    finder.require("split")
    name = table.names[finder.found["split", None]]
    key = table.key(name)
    sizes = collect(table.frame.group_by(key).agg(nw.len()).head(limits.GROUP_VALUES))
    words: dict[str, dict[str, int]] = {}
    for word, size in zip(sizes[key].to_pylist(), sizes["len"].to_pylist(), strict=True):
        if not (meaning := SPLIT_OF.get(cells.spelling_key(cells.canonical_label(word)))):
            raise InputError(
                f"In {table.source}, {quoted(word)} in {quoted(name)} is not a split "
                f"({counted(size, 'row')}). The column may hold validation, test and train."
            )
        words.setdefault(meaning, {})[word] = size
    if words.keys() == {"training"}:
        raise InputError(f"{table.source} has neither validation nor test rows.")
    return key, words


def _counted(
    given: Mapping[str, Any],
    tables: Mapping[str, EngineTable],
    options: FileOptions,
    threshold: float | None,
    borrowing: bool,
    notes: list[str],
) -> Brought:
    found = {
        name: _countable(tables[name].without_rows() if name in tables else each, name, options)
        for name, each in given.items()
    }
    taken = {name_key(name) for each in found.values() for name in each.header}
    count_col = options.count_col or "rows counted"
    while not options.count_col and name_key(count_col) in taken:
        count_col += " again"
    splits = {name: EngineSplit(table, found[name]) for name, table in tables.items()}
    counts, digests = {}, dict[str, str]()
    for name, columns in found.items():
        notes += columns.notes
        if name in splits:
            # Validation is rounded alike whatever is stated, so it gives the same threshold.
            cut = threshold if name == "test" or "test" not in given else None
            lines, note, digest = count_rows(splits[name], options, cut, count_col)
            notes.append(note)
            digests |= {name: digest} if digest else {}
        else:
            lines = {each.name: each.data for each in columns.without("id").by_role.values()}
            lines.setdefault(count_col, to_arrow(np.ones(len(columns))))
        counts[name] = as_table(columns.source, lines)
    changed = {"count_col": count_col, "id_col": (), "split_col": None}
    overlap = shared_ids(splits, len(given) == 2 or borrowing, options, notes)
    used = found["test" if "test" in found else "validation"].names()
    counting = FileOptions(**vars(options) | changed)
    return Brought(counts, counting, list(dict.fromkeys(notes)), Counted(overlap, used, digests))


def _countable(given: Any, role: str, options: FileOptions) -> Columns:
    past = f"Past {limits.ROWS:,} rows a split only counts leave the engine, so the {role} data"
    if options.repeat_col is not None:
        raise limits.exceeded(f"{past} cannot have repeats (--repeat-col). Give one repeat.")
    columns = layouts.find_columns(given, role, options, labelled=False)
    if columns.one("label") is None:
        raise limits.exceeded(
            f"{past} needs a column of labels (--label-col). They cannot come later, or from "
            "--truth: join them in the engine."
        )
    score = columns.one("score")
    if columns.all("class_score") or (score and pa.types.is_nested(score.data.type)):
        raise limits.exceeded(
            f"{past} needs one score a row. Add a column with the positive class's score and name "
            "it with --score-col or, for many classes, give --prediction-col and no scores."
        )
    return columns
