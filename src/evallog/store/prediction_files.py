"""Kept predictions: two Parquet files for each split, named by a digest of their content."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from evallog.basics.values import Json, canonical
from evallog.datasets.arrays import to_arrow, to_numpy
from evallog.datasets.predictions import Categories, Outputs, Predictions, Rows
from evallog.entries.events import DataSet
from evallog.errors import DatabaseError
from evallog.store.reader import Reader

_ROW_COLUMNS = {
    "label": "labels",
    "id": "ids",
    "weight": "weights",
    "count": "counts",
    "cluster": "clusters",
}


@dataclass(frozen=True, eq=False)
class PredictionFile:
    columns: dict[str, NDArray[Any]]
    about: Json

    @cached_property
    def digest(self) -> str:
        """Of the values rather than the file, whose bytes vary with the Arrow version."""
        layout = [[name, each.dtype.str, len(each)] for name, each in self.columns.items()]
        running = hashlib.sha256(canonical([self.about, layout]).encode())
        for column in self.columns.values():
            running.update(np.ascontiguousarray(column).data)
        return running.hexdigest()

    def encode(self) -> bytes:
        arrays = [to_arrow(each) for each in self.columns.values()]
        table = pa.Table.from_arrays(arrays, list(self.columns))
        small = [name for name, each in self.columns.items() if each.itemsize < 8]
        sink = pa.BufferOutputStream()
        pq.write_table(
            table.replace_schema_metadata({"evallog": canonical(self.about)}),
            sink,
            compression="zstd",
            use_dictionary=small,
            write_statistics=False,
        )
        return bytes(sink.getvalue())

    @classmethod
    def decode(cls, data: bytes, digest: str) -> Self | None:
        """None unless the file is whole and holds what the digest says."""
        try:
            table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
            columns = {name: to_numpy(table[name]) for name in table.column_names}
            kept = cls(columns, json.loads(table.schema.metadata[b"evallog"]))
            return kept if kept.digest == digest else None
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError):
            return None


def pack(split: Predictions, *, submitted: bool = False) -> tuple[PredictionFile, PredictionFile]:
    """What every run on these rows shares, and what is this run's own."""
    shared = {name: getattr(split, field) for name, field in _ROW_COLUMNS.items()}
    shared |= {f"group:{name}": split.groups[name].codes for name in sorted(split.groups)}
    if submitted:
        # `reveal` needs these, to notice rows that depend on each other.
        shared["position"] = split.positions
        shared |= {f"recurring:{name}": each for name, each in split.recurring.items()}
    own = _output_columns(split)
    own_about: Json = {"classes": split.classes, "argmax": split.argmax}
    if split.repeats:
        repeats = enumerate(split.repeats.values())
        own = {f"{at}/{k}": v for at, each in repeats for k, v in _output_columns(each).items()}
        own_about["repeats"] = [
            [n, each.folds and each.folds.values] for n, each in split.repeats.items()
        ]
    about = {
        "classes": split.classes[: split.labels.max() + 1],
        "groups": {name: group.values for name, group in split.groups.items()},
        "positional": split.positional,
    }
    return (
        PredictionFile({name: each for name, each in shared.items() if each is not None}, about),
        PredictionFile(own, own_about),
    )


def _output_columns(outputs: Outputs) -> dict[str, NDArray[Any]]:
    columns = {"score": outputs.scores, "predicted": outputs.predicted}
    if outputs.class_scores is not None:
        columns |= {f"score:{code}": each for code, each in enumerate(outputs.class_scores.T)}
    columns["fold"] = outputs.folds.codes if outputs.folds else None
    return {name: each for name, each in columns.items() if each is not None}


def _outputs(own: PredictionFile, prefix: str = "", folds: Sequence[str] = ()) -> Outputs:
    by_class = [each for name, each in own.columns.items() if name.startswith(f"{prefix}score:")]
    return Outputs(
        scores=own.columns.get(f"{prefix}score"),
        predicted=own.columns.get(f"{prefix}predicted"),
        class_scores=np.stack(by_class).T if by_class else None,
        argmax=own.about["argmax"],
        folds=Categories(tuple(folds), own.columns[f"{prefix}fold"]) if folds else None,
    )


def _unpack(shared: PredictionFile, own: PredictionFile) -> Predictions:
    per_row: Json = {field: shared.columns.get(name) for name, field in _ROW_COLUMNS.items()}
    named = enumerate(own.about.get("repeats", ()))
    repeats = {name: _outputs(own, f"{at}/", folds) for at, (name, folds) in named}
    return Predictions(
        classes=tuple(own.about["classes"]),
        repeats=repeats,
        **vars(next(iter(repeats.values())) if repeats else _outputs(own)),
        positional=shared.about["positional"],
        groups={
            name: Categories(tuple(names), shared.columns[f"group:{name}"])
            for name, names in shared.about["groups"].items()
        },
        positions=shared.columns.get("position"),
        recurring={
            name.removeprefix("recurring:"): each
            for name, each in shared.columns.items()
            if name.startswith("recurring:")
        },
        **per_row,
    )


def whole_file(digest: str, parts: Sequence[bytes]) -> PredictionFile | None:
    """None where the pieces are missing or damaged."""
    if parts and all(isinstance(part, bytes) for part in parts):
        return PredictionFile.decode(b"".join(parts), digest)
    return None


def is_whole(reader: Reader, digest: str) -> bool:
    return whole_file(digest, list(reader.parts(digest))) is not None


class Loader:
    """Loads splits one after another, reading a set's shared rows once."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._shared: dict[str, PredictionFile | None] = {}
        # The batch that each expected file travels in, and the last batch that was read.
        self._batches: dict[str, list[str]] = {}
        self._held: dict[str, list[bytes]] = {}

    def expect(self, sets: Iterable[DataSet | None]) -> Self:
        """Says which splits may be loaded next, in order, so that they are read in batches."""
        digests = dict.fromkeys(digest for each in sets if each for digest in each.kept)
        batches = self._reader.batches(digests)
        self._batches = {digest: batch for batch in batches for digest in batch}
        return self

    def __call__(self, data: DataSet | None) -> Predictions | None:
        """None where the run never had predictions, or they were pruned."""
        if data is None or data.rows is None or data.outputs is None:
            return None
        if data.rows not in self._shared:
            # Two are enough for a validation set and its test set.
            self._shared = dict(list(self._shared.items())[-1:])
            self._shared[data.rows] = self._fetch(data.rows)
        shared = self._shared[data.rows]
        own = shared and self._fetch(data.outputs)
        return _unpack(shared, own) if shared and own else None

    def rows(self, data: DataSet) -> Rows | None:
        """Only the ids and labels."""
        kept = self._fetch(data.rows) if data.rows else None
        if kept is None:
            return None
        about, ids = kept.about, kept.columns.get("id")
        return Rows(
            about["classes"], kept.columns["label"], ids=ids, positional=about["positional"]
        )

    def _fetch(self, digest: str) -> PredictionFile | None:
        if digest in self._held:
            parts = self._held[digest]
        elif batch := self._batches.get(digest):
            # A file that is wanted again later is read alone.
            for each in batch:
                del self._batches[each]
            self._held.clear()
            self._held = self._reader.parts_of(batch)
            parts = self._held[digest]
        else:
            parts = list(self._reader.parts(digest))
        kept = whole_file(digest, parts)
        if parts and not kept:
            raise DatabaseError(
                f"The kept predictions {digest[:12]} are damaged. Run `evallog verify`.",
                "database-damaged",
            )
        return kept
