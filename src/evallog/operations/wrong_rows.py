"""The `errors` and `predictions` operations, which show a run's kept rows one by one.

Whoever reads test rows can build the next model around them, so such a reading goes on record
before any row is returned.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics import values
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import SPLITS, Split, Terms
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, percent, quoted
from evallog.comparison.looks import Looks
from evallog.comparison.mistakes import DecidedRows, Listed, kinds_of, most_confident_first
from evallog.comparison.slices import slice_rows
from evallog.datasets.predictions import Categories, Mask, Predictions
from evallog.datasets.relation import KnownSet
from evallog.entries.events import DataSet, Inspection, RunRecord
from evallog.errors import InputError
from evallog.inputs.options import FileOptions
from evallog.inputs.user_table import ABSENT, JoinedTable, join_table, row_numbers
from evallog.metrics.money import row_costs
from evallog.operations.one_label import part_for
from evallog.results import WrongRows
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader
from evallog.store.writer import current_user

if TYPE_CHECKING:
    import pandas as pd

# Two columns that serve only for sorting, under names that no column of amounts can have.
_PLACE, _CONFIDENCE = "\0place", "\0confidence"


class ErrorsRequest(NamedTuple):
    """The arguments of `errors`, as the caller gave them."""

    run: str
    against: str | None
    split: str | None
    data: Any
    options: FileOptions
    by: Sequence[str]
    limit: int | None
    for_label: str | None = None


class _Judged(NamedTuple):
    """The mistakes of a run, or of one label of a multi-label run, on the rows of one split."""

    rows: DecidedRows
    # The same rows as the run that is given as `against` decided them.
    other: DecidedRows | None
    terms: Terms
    kinds: dict[str, Mask]
    found: Listed

    @classmethod
    def of(cls, rows: DecidedRows, other: DecidedRows | None, terms: Terms, split: Split) -> Self:
        if other:
            _check_same_rows(rows, other, split)
        kinds = kinds_of(rows, other)
        return cls(rows, other, terms, kinds, most_confident_first(rows, kinds))

    def count(self, kind: str) -> int:
        """Return how many cases are of one kind, such as missed."""
        lines, counts = self.found.rows[self.found.kinds == kind], self.rows.rows.counts
        return len(lines) if counts is None else int(counts[lines].sum())


def errors(database: Database, asked: ErrorsRequest) -> WrongRows:
    """Return the rows that a run's model gets wrong.

    If the user names a column with `by`, return the model's metrics for each value of that column
    instead.
    """
    split = _split(asked.split)
    limit = values.optional(values.whole, asked.limit, option("limit"))
    if asked.data is None and asked.options.in_use:
        raise InputError(
            f"{option(asked.options.in_use[0])} says how to read your own table. Give that table "
            f"with {option('data', Placeholder('FILE'))}."
        )
    with database.read() as reader:
        run = _find_run(reader, asked.run)
        parts = _decided_parts(reader, run, split, asked.for_label)
        against, others = None, list[DecidedRows | None]([None] * len(parts))
        if asked.against is not None:
            against = _find_run(reader, asked.against)
            _check_same_labels(run, against, split)
            others = [*_decided_parts(reader, against, split, asked.for_label)]
        experiment = Experiment(reader, run.experiment)
        terms = experiment.terms_of(run)
        judged = [
            _Judged.of(part, other, experiment.terms_of(part.run), split)
            for part, other in zip(parts, others, strict=True)
        ]
        of_test = _are_test_rows(reader, run, split)
    first, joined = parts[0], None
    if asked.data is not None:
        joined = _joined_table(asked, parts, split)
    if asked.by:
        columns = {name: _grouping(name, first, joined) for name in asked.by}
        rows = [
            row for own in judged for row in slice_rows(own.rows, own.terms, columns, own.kinds)
        ]
        rows, names = rows[:limit], []
    else:
        table = _listed_columns(judged, joined, split, limit)
        names = list(table)
        rows = [dict(zip(names, row, strict=True)) for row in zip(*table.values(), strict=True)]
    if of_test:
        _put_on_record(database, run, split, against)
    _warn_of_unanswered_rows(run, split)
    if against:
        _warn_of_unanswered_rows(against, split)
    return WrongRows(
        run=run.id,
        model=run.model_name,
        against=against.id if against else None,
        split=split,
        metric=terms.metric,
        beta=judged[0].terms.beta if len(judged) == 1 else terms.beta,
        unit=terms.unit,
        rows_read=first.rows.rows,
        weighted=first.rows.weights is not None,
        counts={kind: sum(own.count(kind) for own in judged) for kind in judged[0].kinds},
        labels=[part.run.label for part in parts if part.run.label is not None] or None,
        by=list(asked.by),
        joined=joined is not None,
        columns=names,
        rows=rows,
    )


def predictions(database: Database, reference: str, split_name: str | None) -> "pd.DataFrame":
    """Return a run's kept rows of one split as a DataFrame.

    The rows come once for each repeat of the run's folds, and for each of its labels.
    """
    import pandas as pd

    split = _split(split_name)
    with database.read() as reader:
        run = _find_run(reader, reference)
        parts = _decided_parts(reader, run, split, None)
        of_test = _are_test_rows(reader, run, split)
    frames = [pd.DataFrame(_prediction_columns(judged, split)) for judged in parts]
    if of_test:
        _put_on_record(database, run, split, None)
    _warn_of_unanswered_rows(run, split)
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def _prediction_columns(judged: DecidedRows, split: Split) -> Json:
    import pandas as pd

    kept = judged.rows
    lines, rows = np.indices(judged.predicted.shape).reshape(2, -1)
    given = _given_positions(judged, split)
    positions = pd.array([None] * len(rows) if given is None else given[rows], "Int64")
    columns: Json = {"position": positions, **judged.columns(lines, rows)}
    if kept.class_scores is not None:
        by_class = np.concatenate([np.asarray(part.class_scores) for part in judged.repeats])
        columns |= {f"score.{name}": by_class[:, code] for code, name in enumerate(kept.classes)}
    for name, hashes in (("id_hash", kept.ids), ("cluster_hash", kept.clusters)):
        if hashes is not None:
            columns[name] = hashes[rows]
    _add_columns(columns, _kept_columns(judged, rows))
    return columns


def as_frame(found: WrongRows) -> "pd.DataFrame":
    """Return the rows of `errors` as a DataFrame, which has its columns even without any row."""
    import pandas as pd

    return pd.DataFrame(found.table(), columns=found.columns or None)


def _split(name: str | None) -> Split:
    return values.choice(name or "validation", option("split"), SPLITS)


def _find_run(reader: Reader, reference: str) -> RunRecord:
    """Return the run that a user named, or explain why an open submission cannot be shown."""
    try:
        return reader.find_run(reference)
    except InputError as error:
        for submission in registry.open_submissions(reader):
            if error.code == "not-found" and submission.id.startswith(reference.lower()):
                raise InputError(
                    f"{quoted(reference)} is a submission that still waits for its labels, so its "
                    "rows are not shown. `evallog reveal` turns it into a run.",
                    "not-found",
                ) from None
        raise


def _set_of(run: RunRecord, split: Split) -> DataSet | None:
    return run.test if split == "test" else run.validation


def _decided_parts(
    reader: Reader, run: RunRecord, split: Split, for_label: str | None
) -> list[DecidedRows]:
    """Load a run's kept rows of one split, or raise an error that says why there are none.

    A multi-label run gives all rows once for each label, or only for `for_label`.
    """
    data, load = _set_of(run, split), Loader(reader)
    parts = [part_for(run, for_label)] if for_label is not None else [*run.parts.values()] or [run]
    kept: dict[str | None, Predictions] = {}
    if labels := load.labels(data):
        kept.update(labels.by_label.items())
    elif not run.multi_label and (rows := load(data)):
        kept[None] = rows
    if kept:
        if withdrawn := Experiment(reader, run.experiment).why_withdrawn(run):
            warn(f"Run {run.id} {withdrawn}.")
        return [
            DecidedRows(part, replace(kept[part.label], lower_is_positive=run.lower_is_positive))
            for part in parts
        ]
    if run.basis in ("counts", "rates"):
        raise InputError(
            f"Run {run.id} was recorded from {run.basis}, so the log has none of its rows. Record "
            "the model from its predictions to see them."
        )
    if data and (data.rows or run.threshold_from):
        problem = f"The {split} rows of run {run.id} are no longer kept, because they were pruned."
    else:
        problem = f"Run {run.id} has no {split} rows."
    if split == "test" and data is None:
        advice = f"Leave out {option('split')} to read its validation rows."
    elif split == "validation" and run.test and reader.kept_among(set(run.test.kept)):
        advice = (
            f"To read its test rows, pass {option('split', 'test')}. That goes on record, because "
            "what you see there can leak into the next model."
        )
    else:
        advice = "Choose a later run, or one that holds an alias: pruning leaves its rows."
    raise InputError(f"{problem} {advice}")


def _joined_table(asked: ErrorsRequest, parts: list[DecidedRows], split: Split) -> JoinedTable:
    """Join the user's table to the kept rows. Of several labels, the commonest checks the join."""
    part = max(parts, key=lambda part: np.count_nonzero(part.rows.labels))
    columns = part.run.columns or {}
    if (label := part.run.label) is not None:
        score = columns.get("label_score", {}).get(label, ())
        # Where the scores had the label's own name, a column of that name may hold either.
        columns = columns | {"label": () if score == label else label, "score": score}
    return join_table(asked.data, asked.options, part.rows, split, columns, asked.by)


def _check_same_labels(run: RunRecord, other: RunRecord, split: Split) -> None:
    if run.parts.keys() != other.parts.keys():
        raise InputError(
            f"Runs {run.id} and {other.id} have different labels, so their {split} rows cannot be "
            f"compared. Give {option('against')} a run with the same labels."
        )


def _check_same_rows(judged: DecidedRows, other: DecidedRows, split: Split) -> None:
    """Raise an error unless two runs' kept rows are the same cases in the same order."""
    first, second = (_set_of(side.run, split) for side in (judged, other))
    assert first and second
    runs = f"Runs {judged.run.id} and {other.run.id}"
    if first.fingerprint != second.fingerprint:
        raise InputError(
            f"{runs} have different {split} sets, so their rows cannot be compared. Give "
            f"{option('against')} a run on the same rows, or choose the other {option('split')}."
        )
    if not (first.pairable and second.pairable):
        raise InputError(
            f"{runs} have {split} rows that cannot be matched one to one, because they were "
            f"counted, or are sorted by label and have no ids. Record both with {option('id_col')}."
        )
    if len(judged.repeats) != len(other.repeats):
        raise InputError(
            f"{runs} have different numbers of repeats, so their rows cannot be compared. "
            "Cross-validate both with the same splitter."
        )


def _are_test_rows(reader: Reader, run: RunRecord, split: Split) -> bool:
    """Return whether a run's rows of one split are test rows.

    Validation rows count too if this run, another run or a submission uses them as a test set.
    """
    if split == "test" or run.stands_for_test:
        return True
    validation = KnownSet.validation_of(run)
    return validation is not None and Looks(reader).is_test_set(validation)


def _put_on_record(
    database: Database, run: RunRecord, split: Split, other: RunRecord | None
) -> None:
    """Append an entry that says that this user has read a run's test rows, unless one says so."""
    inspection = Inspection(
        experiment=run.experiment, run_id=run.id, split=split, against=other.id if other else None
    )
    with database.write() as writer:
        earlier = writer.events(run.experiment, Inspection)
        if not any(known == inspection and known.by == current_user() for known in earlier):
            writer.append(inspection)
    rows = "test rows" if split == "test" else "validation rows, which also serve as a test set,"
    inform(
        f"Reading these {rows} is on record. New candidates on that set will get the warning "
        "test-inspected, so confirm the next model on fresh rows."
    )


def _warn_of_unanswered_rows(run: RunRecord, split: Split) -> None:
    """Warn that a two-class run's rows without an answer look like any other negative answer.

    The log keeps only the share of such rows, and only for the split that the run is measured on.
    """
    if run.no_answer is None or not run.binary or (split == run.split and not run.no_answer):
        return
    if split != run.split:
        unanswered = f"may have given no answer in some {split} rows"
    elif run.weighted or run.cross_validated or run.submitted or run.corrects:
        # The share may be by weight, or of other rows than are now measured, so it gives no count.
        unanswered = f"gave no answer in about {percent(run.no_answer)} of its {split} rows"
    else:
        rows = run.measurement.rows
        unanswered = (
            f"gave no answer in {round(run.no_answer * rows):,} of its "
            f"{counted(rows, f'{split} row')}"
        )
    warn(
        f"Run {run.id} {unanswered}. Such rows count as no alert, and are shown as predicted "
        f"{quoted(run.classes[0])}, because the log does not keep which they are. The file of "
        "predictions has each row's own answer."
    )


def _given_positions(judged: DecidedRows, split: Split) -> NDArray[np.intp] | None:
    """Return each kept row's place among the rows that the user gave, if the log knows that."""
    data, kept = _set_of(judged.run, split), judged.rows
    if data is None or data.dropped or kept.counts is not None:
        return None
    if kept.ids is None:
        return np.arange(len(kept))
    return None if "id" in (judged.run.columns or {}) else row_numbers(kept, len(kept))


def _grouping(name: str, judged: DecidedRows, joined: JoinedTable | None) -> Categories:
    """Return each kept row's value in a column of the user's table, or in a group of the run."""
    groups = judged.rows.groups
    if joined and (name not in groups or joined.table.find(name) is not None):
        return joined.groups(name)
    if name not in groups:
        kept = f"only the groups {listed(map(quoted, groups))}" if groups else "no groups"
        raise InputError(
            f"The log has no column {quoted(name)}: it keeps {kept} for run {judged.run.id}. Give "
            f"a table that has the column with {option('data', Placeholder('FILE'))}."
        )
    return groups[name]


def _kept_columns(judged: DecidedRows, rows: Any) -> Json:
    """Return the user's own columns that the log keeps for some rows: groups and amounts."""
    groups = {
        name: np.array(group.values, object)[group.codes[rows]]
        for name, group in judged.rows.groups.items()
    }
    return groups | {name: amounts[rows] for name, amounts in judged.rows.amounts.items()}


def _add_columns(table: Json, columns: Json) -> None:
    """Add a user's columns to a table. A name that is taken gets "data." before it."""
    for name, column in columns.items():
        while name in table:
            name = f"data.{name}"
        table[name] = column


def _cells(column: Any) -> list[Any]:
    """Return an array as a list of values that JSON can hold, with None in place of NaN."""
    return list(map(values.defined, column) if column.dtype.kind == "f" else column.tolist())


def _logged_columns(judged: _Judged, limit: int | None) -> dict[str, NDArray[Any]]:
    """Return what the log knows of the listed rows, with each one's place and confidence."""
    rows, shown = judged.rows, Listed(*(column[:limit] for column in judged.found))
    arrays = {_PLACE: shown.rows, _CONFIDENCE: rows.confidence[shown.lines, shown.rows]}
    arrays |= {"kind": shown.kinds, **rows.columns(shown.lines, shown.rows)}
    arrays |= rows.peaks(shown.lines, shown.rows)
    if (costs := row_costs(rows.rows, judged.terms)) is not None:
        arrays["cost"] = costs[shown.rows]
    if len(rows.repeats) > 1:
        arrays["repeats"] = shown.times
    if judged.other:
        of_other = judged.other.columns(shown.lines, shown.rows)
        arrays |= {f"against_{name}": of_other[name] for name in ("predicted", "score")}
    return arrays


def _listed_columns(
    parts: list[_Judged], joined: JoinedTable | None, split: Split, limit: int | None
) -> dict[str, list[Any]]:
    """Return the columns of the rows that `errors` lists: the log's first, and then the user's."""
    judged, logged = parts[0].rows, [_logged_columns(part, limit) for part in parts]
    arrays = {name: np.concatenate([own[name] for own in logged]) for name in logged[0]}
    order = np.argsort(-arrays.pop(_CONFIDENCE), kind="stable")[:limit]
    arrays = {name: array[order] for name, array in arrays.items()}
    rows = arrays.pop(_PLACE)
    unknown = [None] * len(rows)
    if joined:
        positions = [None if at == ABSENT else at for at in joined.places[rows].tolist()]
    else:
        given = _given_positions(judged, split)
        positions = unknown if given is None else given[rows].tolist()
    table: Json = {"position": positions} | {name: _cells(array) for name, array in arrays.items()}
    table["id"] = joined.ids(rows) if joined and joined.id_columns else unknown
    user_columns = {name: _cells(group) for name, group in _kept_columns(judged, rows).items()}
    if joined:
        user_columns |= joined.cells(rows)
    if joined and not joined.id_columns and "id" in user_columns:
        table["id"] = [None if cell is None else str(cell) for cell in user_columns["id"]]
    # The user's table is often the very file of predictions, whose columns are here already.
    _add_columns(
        table,
        {
            name: cells
            for name, cells in user_columns.items()
            if name not in table or not _same_cells(cells, table[name])
        },
    )
    return table


def _same_cells(first: list[Any], second: list[Any]) -> bool:
    """Return whether two columns say the same, taking 1 for "1" and skipping empty cells."""
    pairs = zip(first, second, strict=True)
    return all(cell in (None, kept) or str(cell).strip() == str(kept) for cell, kept in pairs)
