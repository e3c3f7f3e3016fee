"""Decides whether tables in an engine can be fetched, and otherwise reduces them to counts."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.features import require_combination
from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import to_arrow
from evallog.errors import InputError
from evallog.inputs import layouts
from evallog.inputs.columns import cells
from evallog.inputs.columns.roles import Columns, Finder
from evallog.inputs.engines import ids, passes
from evallog.inputs.engines.counts import EngineSplit, count_rows, with_counts
from evallog.inputs.engines.evidence import EngineEvidence, SharedIds
from evallog.inputs.engines.score_windows import sample_scores
from evallog.inputs.engines.table import EngineTable, collect, engine_errors, rows_of
from evallog.inputs.formats.opening import is_engine
from evallog.inputs.options import FileOptions
from evallog.inputs.split_names import SPLIT_OF


class Reduced(NamedTuple):
    """The tables of one run, in a form that `read_splits` can read within the row limit."""

    given: Mapping[str, Any]
    notes: list[str]
    # None where every row can be fetched.
    evidence: EngineEvidence | None = None


def within_row_limit(
    given: Mapping[str, Any],
    options: FileOptions,
    threshold: float | None,
    terms: Terms,
    *,
    borrowing: bool,
) -> Reduced:
    """Return the tables as they are if each split fits the row limit, and else as counted rows.

    The keys of `given` are "validation" and "test", or "predictions" for a table with both splits.
    No score of the measured split is rounded across `threshold`. `borrowing` says that the test
    rows will be compared with the validation rows of another run.
    """
    tables = {
        role: EngineTable.of(table, role) for role, table in given.items() if is_engine(table)
    }
    with engine_errors(listed(table.source for table in tables.values())), ExitStack() as copies:
        sizes = {role: rows_of(table.frame) for role, table in tables.items()}
        if max(sizes.values()) <= limits.ROWS:
            return Reduced(given, [])
        if whole := tables.get("predictions"):
            column = _SplitColumn.of(whole, options)
            if column.each_split_fits:
                if sizes["predictions"] <= 2 * limits.ROWS:
                    return Reduced(given, [])
                return Reduced(
                    {"predictions": column.without_training().with_rows(2)}, column.notes
                )
        require_combination(terms, "engines")
        notes = []
        for role, table in tables.items():
            used = _countable(table.without_rows(), role, options).by_role.values()
            keys = sorted({table.key(column.name) for column in used})
            if passes.changes_between_passes(table, keys):
                tables[role] = copies.enter_context(passes.temporary_copy(table))
                notes.append(
                    f"The query of {table.source} gives other rows each time that it runs, so the "
                    "engine kept one result for this run. Recording it again gives another run."
                )
        if whole := tables.get("predictions"):
            column = _SplitColumn.of(whole, options)
            given = tables = column.tables_by_split()
            notes += column.notes
        return _as_counts(given, tables, options, threshold, borrowing, notes)


class _SplitColumn(NamedTuple):
    """The column that says which split each row of a table belongs to."""

    table: EngineTable
    key: str
    # For validation and for test, each word that stands for that split, with its number of rows.
    words: dict[str, dict[str, int]]
    training_rows: int

    @classmethod
    def of(cls, table: EngineTable, options: FileOptions) -> "_SplitColumn":
        """Find a table's split column and count its words. An unknown word is an error."""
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
        training_rows = sum(words.pop("training", {}).values())
        if not words:
            raise InputError(
                f"{table.source} has only training rows, and neither validation nor test rows to "
                "measure."
            )
        return cls(table, key, words, training_rows)

    @property
    def each_split_fits(self) -> bool:
        """Return whether validation and test are each within the row limit."""
        return all(sum(sizes.values()) <= limits.ROWS for sizes in self.words.values())

    @property
    def notes(self) -> list[str]:
        """Return the note that tells the user how many training rows were left out, if any were."""
        if not self.training_rows:
            return []
        return [f"{counted(self.training_rows, 'training row')} of {self.table.source} left out."]

    def without_training(self) -> EngineTable:
        """Return the table with only its validation and test rows."""
        words = [word for sizes in self.words.values() for word in sizes]
        return self._where(words, self.table.source)

    def tables_by_split(self) -> dict[str, EngineTable]:
        """Return a table for validation and then one for test, as far as each has rows."""
        return {
            split: self._where(list(sizes), f"{self.table.source} ({split} rows)")
            for split, sizes in sorted(self.words.items(), reverse=True)
        }

    def _where(self, words: list[str], source: str) -> EngineTable:
        return self.table.where(nw.col(self.key).cast(nw.String).is_in(words), source)


def _as_counts(
    given: Mapping[str, Any],
    tables: Mapping[str, EngineTable],
    options: FileOptions,
    threshold: float | None,
    borrowing: bool,
    notes: list[str],
) -> Reduced:
    """Have the query engine count each split's rows, and look for rows that both splits contain."""
    found = {
        name: _countable(tables[name].without_rows() if name in tables else table, name, options)
        for name, table in given.items()
    }
    splits = {name: EngineSplit(table, found[name], options) for name, table in tables.items()}
    measured = "test" if "test" in found else "validation"
    # Beside test, validation is rounded in one way whatever threshold is stated. So stating the
    # threshold that evallog chose gives that same choice again.
    counts = {
        name: count_rows(split, threshold if name == measured else None)
        for name, split in splits.items()
    }
    notes += [rows.note for rows in counts.values()]
    if measured == "test":
        notes.append(
            "Only counts of the test rows are kept, so the log knows this set by its name and size "
            "alone, and cannot count another model's look at it under another name. Give it the "
            f"same {option('test_set')} each time."
        )
    reduced = {name: rows.columns for name, rows in counts.items()}
    for name in found.keys() - splits.keys():
        count = found[name].one("count")
        ones = to_arrow(np.ones(len(found[name])))
        reduced[name] = with_counts(found[name], count.data if count else ones)

    with_ids = {name: split for name, split in splits.items() if ids.check_ids(split, notes)}
    digests = {name: rows.digest for name, rows in counts.items() if rows.digest}
    sample = None
    shared = _shared_ids(with_ids, {n: c for n, c in found.items() if n not in splits})
    if len(given) == 2 or borrowing:
        if digests and all(split.score for split in splits.values()):
            sample = sample_scores(splits, counts)
        if with_ids:
            notes += _notes_on_ids(shared)
    return Reduced(reduced, notes, EngineEvidence(found[measured].names(), digests, shared, sample))


def _notes_on_ids(shared: SharedIds | None) -> list[str]:
    """Return a note if the splits' ids could not be matched, or if none of them is shared."""
    if shared is None:
        return [
            "The ids of validation and test could not be matched in the engine, so rows that both "
            "have with different scores could pass unseen. To have that checked, give both splits "
            "in one call, from one engine, and with the same id columns."
        ]
    if shared.join.pairs:
        return []
    if shared.rows_per_id > 1:
        return [
            f"Of {ids.SAMPLED_IDS:,} ids that were sampled from the smaller split, the engine "
            "found none in the other split."
        ]
    return ["The engine found no id in both splits."]


def _shared_ids(
    in_engine: Mapping[str, EngineSplit], fetched: Mapping[str, Columns]
) -> SharedIds | None:
    """Match the ids of validation and test, or return None if there is no way to match them."""
    if len(in_engine) == 2:
        validation, test = in_engine["validation"], in_engine["test"]
        one_engine = validation.table.frame.implementation == test.table.frame.implementation
        if one_engine and len(validation.ids) == len(test.ids):
            return ids.join_in_engine(validation, test)
    elif in_engine and fetched:
        (split,), (columns,) = in_engine.values(), fetched.values()
        return ids.look_up_in_engine(columns, split, fetched_is_test="test" in fetched)
    return None


def _countable(given: Any, role: str, options: FileOptions) -> Columns:
    """Return a table's columns by role, or raise an error if such columns cannot be counted."""
    reason = (
        f"A split has more than {limits.ROWS:,} rows, so its engine sends only counts. For that, "
        f"the {role} data"
    )
    if options.repeat_col is not None:
        raise limits.exceeded(
            f"{reason} cannot have repeats ({option('repeat_col')}). Give one repeat."
        )
    columns = layouts.find_columns(given, role, options, labelled=False)
    if columns.one("label") is None:
        raise limits.exceeded(
            f"{reason} needs a column of labels ({option('label_col')}). They cannot come later, "
            f"or from {option('truth')}: join them in the engine."
        )
    score = columns.one("score")
    if columns.all("class_score") or (score and pa.types.is_nested(score.data.type)):
        raise limits.exceeded(
            f"{reason} needs one score a row. Add a column with the positive class's score and "
            f"name it with {option('score_col')} or, for many classes, give "
            f"{option('prediction_col')} and no scores."
        )
    return columns
