"""Packs a split's predictions into two Parquet files, and loads them again from the log.

One file has what all runs on the set share, such as labels and ids. The other has one run's
outputs. Each file is named by a digest of its content, so equal files are stored once. The labels
of a multi-label split share both files, in which each label has columns of its own.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from evallog.basics.threads import cached_property
from evallog.basics.values import Json, canonical
from evallog.datasets.arrays import to_arrow, to_numpy
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Categories, Outputs, Predictions, Rows
from evallog.entries.events import DataSet
from evallog.errors import DatabaseError, InputError
from evallog.store.reader import Reader

# In a label's column of a multi-label file, a row on which that label was not assessed.
_NOT_ASSESSED = -1
# A judgement: after a smaller file, giving memory back takes longer than it is worth.
_LARGE_FILE_BYTES = 2**20
_ROW_COLUMNS = {
    "label": "labels",
    "id": "ids",
    "weight": "weights",
    "count": "counts",
    "cluster": "clusters",
    "time": "times",
    "time_rank": "time_ranks",
}


@dataclass(frozen=True, eq=False)
class PredictionFile:
    """The content of one stored file of predictions: its columns, and JSON that describes them."""

    columns: dict[str, NDArray[Any]]
    about: Json

    @cached_property
    def digest(self) -> str:
        """Return a digest of the file's values. Its bytes would vary with Arrow's version."""
        layout = [[name, column.dtype.str, len(column)] for name, column in self.columns.items()]
        running = hashlib.sha256(canonical([self.about, layout]).encode())
        for column in self.columns.values():
            running.update(np.ascontiguousarray(column).data)
        return running.hexdigest()

    def encode(self) -> bytes:
        arrays = [to_arrow(column) for column in self.columns.values()]
        table = pa.Table.from_arrays(arrays, list(self.columns))
        # Only codes repeat enough to gain from a dictionary. Scores and hashes take 8 bytes.
        codes = [name for name, column in self.columns.items() if column.itemsize < 8]
        codes = [name for name in codes if name != "time_rank"]
        sink = pa.BufferOutputStream()
        pq.write_table(
            table.replace_schema_metadata({"evallog": canonical(self.about)}),
            sink,
            compression="zstd",
            use_dictionary=codes,
            write_statistics=False,
        )
        encoded = bytes(sink.getvalue())
        if len(encoded) > _LARGE_FILE_BYTES:
            # Arrow would otherwise hold on to several times the file's size.
            del sink
            pa.default_memory_pool().release_unused()
        return encoded

    @classmethod
    def decode(cls, data: bytes, digest: str) -> Self | None:
        """Read a Parquet file, or return None if it is damaged or does not match the digest."""
        try:
            table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
            columns = {name: to_numpy(table[name]) for name in table.column_names}
            kept = cls(columns, json.loads(table.schema.metadata[b"evallog"]))
            return kept if kept.digest == digest else None
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError):
            return None


def pack(split: Predictions, *, submitted: bool = False) -> tuple[PredictionFile, PredictionFile]:
    """Return two files for a split: the rows that all runs on it share, and this run's outputs."""
    shared = {name: getattr(split, field) for name, field in _ROW_COLUMNS.items()}
    shared |= {f"group:{name}": split.groups[name].codes for name in sorted(split.groups)}
    shared |= {f"amount:{name}": split.amounts[name] for name in sorted(split.amounts)}
    if submitted:
        # `reveal` needs these, to notice rows that depend on each other.
        shared["position"] = split.positions
        shared |= {f"recurring:{name}": ids for name, ids in split.recurring.items()}
    outputs = _output_columns(split)
    outputs_about: Json = {"classes": split.classes, "argmax": split.argmax}
    if split.repeats:
        outputs = {
            f"{number}/{name}": column
            for number, repeat in enumerate(split.repeats.values())
            for name, column in _output_columns(repeat).items()
        }
        outputs_about["repeats"] = [
            [name, repeat.folds.values if repeat.folds else None]
            for name, repeat in split.repeats.items()
        ]
    about = {
        "classes": split.classes[: split.labels.max() + 1],
        "groups": {name: group.values for name, group in split.groups.items()},
        "positional": split.positional,
    }
    if split.sampled:
        about["sampled"] = True
    return (
        PredictionFile(
            {name: column for name, column in shared.items() if column is not None}, about
        ),
        PredictionFile(outputs, outputs_about),
    )


def pack_labels(
    split: LabelPredictions, *, submitted: bool = False
) -> tuple[PredictionFile, PredictionFile]:
    """Return two files for a multi-label split: its rows with every label, and all the outputs."""
    shared, outputs = pack(split.shared, submitted=submitted)
    row_columns = {name: column for name, column in shared.columns.items() if name != "label"}
    output_columns: dict[str, NDArray[Any]] = {}
    for number, label in enumerate(split.labels):
        rows = split.by_label[label]
        codes = rows.labels.astype(np.int8)
        if rows.has_label is not None:
            codes[~rows.has_label] = _NOT_ASSESSED
        row_columns[f"label:{number}"] = codes
        own = pack(rows)[1].columns
        output_columns |= {f"{number}:{name}": column for name, column in own.items()}
    about = shared.about | {"classes": split.shared.classes, "labels": split.labels}
    return PredictionFile(row_columns, about), PredictionFile(output_columns, outputs.about)


def _unpack_label(shared: PredictionFile, output_file: PredictionFile, label: str) -> Predictions:
    """Rebuild one label's predictions on all rows from the two files of a multi-label split."""
    number = shared.about["labels"].index(label)
    codes = shared.columns[f"label:{number}"]
    rows = _unpack(
        PredictionFile(shared.columns | {"label": (codes == 1).astype(np.int16)}, shared.about),
        PredictionFile(_with_prefix(output_file, f"{number}:"), output_file.about),
    )
    assessed = codes != _NOT_ASSESSED
    return rows if assessed.all() else replace(rows, has_label=assessed)


def _output_columns(outputs: Outputs) -> dict[str, NDArray[Any]]:
    columns = {"score": outputs.scores, "predicted": outputs.predicted}
    if outputs.class_scores is not None:
        columns |= {f"score:{code}": scores for code, scores in enumerate(outputs.class_scores.T)}
    columns["fold"] = outputs.folds.codes if outputs.folds else None
    return {name: column for name, column in columns.items() if column is not None}


def _outputs(output_file: PredictionFile, prefix: str = "", folds: Sequence[str] = ()) -> Outputs:
    by_class = [
        column for name, column in output_file.columns.items() if name.startswith(f"{prefix}score:")
    ]
    return Outputs(
        scores=output_file.columns.get(f"{prefix}score"),
        predicted=output_file.columns.get(f"{prefix}predicted"),
        class_scores=np.stack(by_class).T if by_class else None,
        argmax=output_file.about["argmax"],
        folds=Categories(tuple(folds), output_file.columns[f"{prefix}fold"]) if folds else None,
    )


def _with_prefix(file: PredictionFile, prefix: str) -> dict[str, NDArray[Any]]:
    """Return the columns of a file whose names start with a prefix, by the rest of each name."""
    return {
        name.removeprefix(prefix): column
        for name, column in file.columns.items()
        if name.startswith(prefix)
    }


def _unpack(shared: PredictionFile, output_file: PredictionFile) -> Predictions:
    """Rebuild a split's predictions from its file of shared rows and its file of outputs."""
    per_row: Json = {field: shared.columns.get(name) for name, field in _ROW_COLUMNS.items()}
    named = enumerate(output_file.about.get("repeats", ()))
    repeats = {name: _outputs(output_file, f"{number}/", folds) for number, (name, folds) in named}
    return Predictions(
        classes=tuple(output_file.about["classes"]),
        repeats=repeats,
        **vars(next(iter(repeats.values())) if repeats else _outputs(output_file)),
        positional=shared.about["positional"],
        sampled=shared.about.get("sampled", False),
        groups={
            name: Categories(tuple(names), shared.columns[f"group:{name}"])
            for name, names in shared.about["groups"].items()
        },
        positions=shared.columns.get("position"),
        recurring=_with_prefix(shared, "recurring:"),
        amounts=_with_prefix(shared, "amount:"),
        **per_row,
    )


def whole_file(digest: str, parts: Sequence[bytes]) -> PredictionFile | None:
    """Join and decode a stored file's pieces, or return None if any is missing or damaged."""
    if parts and all(isinstance(part, bytes) for part in parts):
        return PredictionFile.decode(b"".join(parts), digest)
    return None


def is_whole(reader: Reader, digest: str) -> bool:
    """Return whether the log holds an undamaged prediction file with the given digest."""
    return whole_file(digest, list(reader.parts(digest))) is not None


class Loader:
    """A loader of kept predictions, which reads the rows that a set's runs share only once."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._shared: dict[str, PredictionFile | None] = {}
        # The batch that each expected file travels in, and the last batch that was read.
        self._batches: dict[str, list[str]] = {}
        self._held: dict[str, list[bytes]] = {}
        # The outputs of the last multi-label sets, whose labels are often loaded one by one.
        self._label_outputs: dict[str, PredictionFile | None] = {}

    def expect(self, sets: Iterable[DataSet | None]) -> Self:
        """Announce which splits may be loaded next, so that their files are fetched in batches."""
        digests = dict.fromkeys(digest for data in sets if data for digest in data.kept)
        batches = self._reader.batches(digests)
        self._batches = {digest: batch for batch in batches for digest in batch}
        return self

    def __call__(self, data: DataSet | None) -> Predictions | None:
        """Load a split's predictions, or return None if it never had any or they were pruned."""
        if data is None or data.rows is None or data.outputs is None:
            return None
        if data.by_label:
            raise InputError(
                "This needs one label to a row, and the run has several. Record the label in "
                "question in a two-class experiment."
            )
        if data.label is not None:
            alone = self._labels(data, [data.label])
            return alone.part(data.label) if alone else None
        shared = self._remembered(self._shared, data.rows)
        output_file = self._fetch(data.outputs) if shared else None
        return _unpack(shared, output_file) if shared and output_file else None

    def labels(self, data: DataSet | None) -> LabelPredictions | None:
        """Load a multi-label split, or return None if it was never kept or was pruned."""
        return self._labels(data, data.by_label) if data and data.by_label else None

    def _labels(self, data: DataSet, labels: Iterable[str]) -> LabelPredictions | None:
        if data.rows is None or data.outputs is None:
            return None
        shared = self._remembered(self._shared, data.rows)
        output_file = self._remembered(self._label_outputs, data.outputs) if shared else None
        if not shared or not output_file:
            return None
        return LabelPredictions({name: _unpack_label(shared, output_file, name) for name in labels})

    def _remembered(
        self, recent: dict[str, PredictionFile | None], digest: str
    ) -> PredictionFile | None:
        """Return a stored file from among the recent ones, or fetch it and make it one of them."""
        if digest not in recent:
            # Keeping two sets is enough for a validation set and its test set.
            for older in list(recent)[:-1]:
                del recent[older]
            recent[digest] = self._fetch(digest)
        return recent[digest]

    def rows(self, data: DataSet) -> Rows | None:
        """Load only a split's ids and labels, or return None if they are not kept."""
        if data.rows is None:
            return None
        if data.label is None:
            kept = self._fetch(data.rows)
        else:
            kept = self._remembered(self._shared, data.rows)
        if kept is None:
            return None
        about, ids = kept.about, kept.columns.get("id")
        if data.by_label:
            # Taken as a whole, the rows are positive where they have any label.
            by_label = [column == 1 for column in _with_prefix(kept, "label:").values()]
            labels = np.any(by_label, axis=0).astype(np.int16)
            return Rows(about["classes"], labels, ids=ids, positional=about["positional"])
        if data.label is not None:
            codes = kept.columns[f"label:{about['labels'].index(data.label)}"]
            assessed = codes != _NOT_ASSESSED
            ids = None if ids is None else ids[assessed]
            labels = codes[assessed].astype(np.int16)
            return Rows(about["classes"], labels, ids=ids, positional=about["positional"])
        return Rows(
            about["classes"], kept.columns["label"], ids=ids, positional=about["positional"]
        )

    def _fetch(self, digest: str) -> PredictionFile | None:
        """Return a stored file, or None if it was pruned. Raise if the file is damaged."""
        if digest in self._held:
            parts = self._held[digest]
        elif batch := self._batches.get(digest):
            # A file that is wanted again later is read alone.
            for member in batch:
                del self._batches[member]
            self._held.clear()
            self._held = self._reader.parts_of(batch)
            parts = self._held[digest]
        else:
            parts = list(self._reader.parts(digest))
        kept = whole_file(digest, parts)
        if parts and not kept:
            raise DatabaseError(
                f"The kept predictions {digest[:12]} are damaged, so they cannot be read. Run "
                "`evallog verify` to see which run they belong to, and restore a backup.",
                "database-damaged",
            )
        return kept
