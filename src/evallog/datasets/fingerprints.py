"""The digests and samples of hashes by which `identity` knows a set of rows again."""

import base64
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics import values
from evallog.datasets.outlines import outline
from evallog.datasets.predictions import Floats, Predictions, Rows
from evallog.datasets.scores import like_ranks, occur_once
from evallog.datasets.sketches import SKETCH_SIZE, sketch_items
from evallog.entries.events import DataSet

_DIGITS = 16
_STRETCH = 50


def scramble(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser. Kept hashes depend on it, so it can never change."""
    mixed = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _digest(about: object, *arrays: NDArray[Any]) -> str:
    running = hashlib.sha256(values.canonical(about).encode())
    for array in arrays:
        running.update(np.ascontiguousarray(array).data)
    return running.hexdigest()[:_DIGITS]


def summary_set(name: str | None, rows: float, support: float, prevalence: float | None) -> DataSet:
    """A set of which only totals are known."""
    fingerprint = _digest(["name", name] if name else ["size", round(rows), round(support)])
    return DataSet(fingerprint, name, prevalence, summary=True)


def describe(split: Predictions, name: str | None, rows: str, outputs: str) -> DataSet:
    """`rows` and `outputs` are the digests under which the predictions are kept."""
    by_class = np.bincount(split.labels, split.mass)
    support = by_class[-1] if split.binary else by_class[by_class > 0].min()
    prevalence = float(support / by_class.sum())
    labels = _comparable_labels(split)[0]
    pairable = split.counts is None
    if not pairable:
        fingerprint = summary_set(name, split.rows, support, prevalence).fingerprint
    else:
        fingerprint = _fingerprint(split, name)
        pairable = split.ids is not None or name is not None or not _sorted_by_label(labels)
    scores = split.row_scores
    sketches = _sketches(split)
    if split.counts is None and (order := of_order(split)):
        sketches["order"] = order
    return DataSet(
        fingerprint,
        name,
        prevalence if split.labelled else None,
        rows=rows,
        outputs=outputs,
        scores=None if scores is None else _scores_digest(split, labels, scores),
        weights=None
        if split.weights is None or split.counts is not None
        else _digest(0, split.weights),
        pairable=pairable,
        summary=split.counts is not None,
        sketches=sketches,
        dropped=split.dropped,
    )


def as_on_record(
    split: Predictions, name: str | None, on_record: Callable[[], list[DataSet]]
) -> Predictions:
    """With its ids spelled as the log already knows them, so that an old set stays one set."""
    if not split.former or not (known := on_record()):
        return split
    fingerprints = {each.fingerprint for each in known}
    hashes = {item for each in known for item in sketch_items(each.sketches.get("ids", ""))}

    best, most = split, 0
    as_given, *others = split.former
    for form in (as_given, lambda: split, *others):
        rows = form()
        if any(_fingerprint(rows, each) in fingerprints for each in {name, None}):
            return rows
        shared = (
            0 if rows.ids is None else len(hashes.intersection(sketch_items(_sketch(rows.ids))))
        )
        if shared > most or (shared == most and rows is split):
            best, most = rows, shared
    return best


def of_ids(rows: Rows) -> str:
    """The fingerprint of a set whose labels are still to come."""
    assert rows.ids is not None
    return _digest(["ids"], rows.ids)


def of_labels(rows: Rows) -> str:
    return _fingerprint(rows, None)


def of_order(rows: Rows) -> str | None:
    """Of the labels as they stood in their file, where no other set would have them so."""
    labels, classes = _comparable_labels(rows)
    if rows.positions is not None:
        placed = np.full(rows.positions.max() + 1, -1, labels.dtype)
        placed[rows.positions] = labels
        labels = placed[placed >= 0]
    return _digest(classes, labels) if order_is_irregular(labels) else None


def _fingerprint(split: Rows, name: str | None) -> str:
    labels, classes = _comparable_labels(split)
    if split.ids is not None:
        return _digest(["ids", classes], split.ids, labels)
    return _digest(["order", classes, name], labels)


def _comparable_labels(split: Rows) -> tuple[NDArray[Any], list[str] | None]:
    """Codes that do not depend on the spelling of two classes, or on classes that do not occur."""
    if split.binary:
        return split.labels, None
    present = np.bincount(split.labels) > 0
    names = [split.classes[code] for code in np.flatnonzero(present)]
    return (np.cumsum(present) - 1).astype(np.int16)[split.labels], names


def _sorted_by_label(labels: NDArray[Any]) -> bool:
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    return bool(changes < np.count_nonzero(np.bincount(labels)))


def order_is_irregular(labels: NDArray[Any]) -> bool:
    """Whether the labels' order is irregular enough that no other set would have it."""
    stretches = np.diff(np.flatnonzero(labels[1:] != labels[:-1]))
    return len(stretches) >= 12 and int(np.count_nonzero(np.bincount(stretches))) >= 5


def _scores_digest(split: Predictions, labels: NDArray[Any], scores: Floats) -> str:
    """A sum of hashes, so that neither the order of rows nor counting them changes it."""
    hashes = scramble(scramble(scores.view(np.uint64)) + labels.astype(np.uint64) + np.uint64(1))
    if split.counts is not None:
        hashes *= split.counts.astype(np.uint64)
    return _digest([split.rows, int(hashes.sum(dtype=np.uint64))])


def id_sketch(rows: Rows) -> str | None:
    return None if rows.ids is None or rows.positional else _sketch(rows.ids)


def _sketches(split: Predictions) -> dict[str, str]:
    sketches = {}
    if split.ids is not None:
        # Row numbers have keys of their own, because earlier versions take any "ids" for real ids.
        key = "numbers" if split.positional else "ids"
        sketches[key] = _sketch(split.ids)
        if split.labelled:
            rare = split.ids[split.labels != np.bincount(split.labels).argmax()]
            sketches[f"rare_{key}"] = _sketch(rare)
    if split.row_scores is not None and split.counts is None:
        ascending = split.sorted_scores
        single = _telling_scores(ascending)
        if len(single) >= min(100, max(20, len(split) * 2 / 3)) and not like_ranks(ascending):
            sketches["scores"] = _sketch(scramble(single.view(np.uint64)))
    if (
        split.scores is not None
        and split.labelled
        and (split.counts is not None or not like_ranks(split.sorted_scores))
    ):
        sketches["outline"] = outline(split)
    return sketches


def _telling_scores(ascending: Floats) -> Floats:
    """Those that occur once, among others that do. Scores that repeat recur in fresh sets too."""
    once = occur_once(ascending)
    starts = np.arange(0, max(len(once) - _STRETCH, 0) + 1, _STRETCH)
    sizes = np.diff(starts, append=len(once))
    sparse = np.add.reduceat(once, starts, dtype=np.intp) >= 0.75 * sizes
    return ascending[once & np.repeat(sparse, sizes)]


def _sketch(hashes: NDArray[np.uint64]) -> str:
    """The smallest hashes: a sample that two sets draw alike (a bottom-k sketch)."""
    if len(hashes) > SKETCH_SIZE:
        hashes = np.partition(hashes, SKETCH_SIZE)[:SKETCH_SIZE]
    top_six_bytes = np.sort(hashes).astype(">u8").view(np.uint8).reshape(-1, 8)[:, :6]
    return base64.b64encode(top_six_bytes.tobytes()).decode()
