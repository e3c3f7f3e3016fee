"""Makes the hashes, and small samples of hashes, by which a dataset is recognised later.

Logs store these values, so the way in which any of them is made can never change.
"""

import base64
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics import values
from evallog.datasets.predictions import Floats, Predictions, Rows, class_totals
from evallog.datasets.profiles import score_profile
from evallog.datasets.scores import like_ranks, occur_once
from evallog.datasets.sketches import HASH_BYTES, PROFILE_KEY, SKETCH_SIZE, sketch_items
from evallog.entries.events import DataSet

_DIGEST_DIGITS = 16
# Scores are hashed this many at a time. A judgement: few enough to stay in the processor's cache.
_SLICE = 2**16
# The values below are judgements, checked by benchmarks/integrity.py.
# An order of labels is irregular if it has so many stretches of one label, of so many lengths.
_LEAST_STRETCHES, _LEAST_LENGTHS = 12, 5
# A score identifies its row if, in its block of so many sorted scores, this share is unique.
_BLOCK, _UNIQUE_IN_BLOCK = 50, 0.75
# Scores are sketched if 100 identify their rows. A small set needs two thirds, and at least 20.
_ENOUGH_SCORES, _ENOUGH_SHARE, _LEAST_SCORES = 100, 2 / 3, 20


def scramble(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash each 64-bit word with the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    shifted = words >> np.uint64(30)
    mixed = words ^ shifted
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= np.right_shift(mixed, np.uint64(27), out=shifted)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= np.right_shift(mixed, np.uint64(31), out=shifted)
    return mixed


def _digest(about: object, *arrays: NDArray[Any]) -> str:
    running = hashlib.sha256(values.canonical(about).encode())
    for array in arrays:
        running.update(np.ascontiguousarray(array).data)
    return running.hexdigest()[:_DIGEST_DIGITS]


def summary_set(name: str | None, rows: float, support: float, prevalence: float | None) -> DataSet:
    """Describe a set of which only totals are known. Its name, or else its size, identifies it."""
    fingerprint = _digest(["name", name] if name else ["size", round(rows), round(support)])
    return DataSet(fingerprint, name, prevalence, summary=True)


def describe(split: Predictions, name: str | None, rows: str, outputs: str) -> DataSet:
    """Return the hashes and small samples by which the log recognises a validation or test set.

    They stay in the log after the set's predictions are deleted. `rows` and `outputs` are the
    hashes under which those predictions are stored.
    """
    by_class = class_totals(split.labels, split.mass, len(split.classes))
    support = by_class[-1] if split.binary else by_class[by_class > 0].min()
    prevalence = float(support / by_class.sum())
    labels = _comparable_labels(split)[0]
    pairable = split.counts is None
    if not pairable:
        # Stored fingerprints take the negatives for the support where no line is positive.
        hashed = support if split.labels.any() else by_class[0]
        fingerprint = summary_set(name, split.rows, hashed, prevalence).fingerprint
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
        amounts=_amounts_digest(split),
    )


def _amounts_digest(rows: Rows) -> str | None:
    """Return a hash of the columns that give each row's cost, or None if the set has none.

    The amounts are first cut to single precision, because some file formats store them that way.
    """
    if not rows.amounts:
        return None
    columns = [rows.amounts[name].astype(np.float32) for name in sorted(rows.amounts)]
    if rows.counts is None:
        return _digest("amounts", *columns)
    # The lines of counted rows differ from model to model, so their order must not matter.
    hashes = rows.labels.astype(np.uint64)
    for column in columns:
        hashes = scramble(scramble(hashes) + column.view(np.uint32))
    return _digest(["amounts", int((hashes * rows.counts.astype(np.uint64)).sum(dtype=np.uint64))])


def as_on_record(
    split: Predictions, name: str | None, on_record: Callable[[], list[DataSet]]
) -> Predictions:
    """Return a dataset with its ids written in the form that matches the sets already in the log.

    The first release wrote times and padded decimals in ids differently, which gave other hashes.
    Using that form where it matches lets a set that was logged then be recognised as the same set.
    """
    if not split.former or not (known := on_record()):
        return split
    fingerprints = {data.fingerprint for data in known}
    hashes = {item for data in known for item in sketch_items(data.sketches.get("ids", ""))}

    best, most = split, 0
    as_given, *others = split.former
    for form in (as_given, lambda: split, *others):
        rows = form()
        if any(_fingerprint(rows, known_as) in fingerprints for known_as in {name, None}):
            return rows
        shared = (
            0 if rows.ids is None else len(hashes.intersection(sketch_items(_sketch(rows.ids))))
        )
        if shared > most or (shared == most and rows is split):
            best, most = rows, shared
    return best


def of_ids(rows: Rows) -> str:
    """Return a hash of a set's ids, which identifies the set while its labels are unknown."""
    assert rows.ids is not None
    return _digest(["ids"], rows.ids)


def of_labels(rows: Rows) -> str:
    """Return a hash that identifies a set by its labels and any ids, whatever the set's name."""
    return _fingerprint(rows, None)


def of_order(rows: Rows) -> str | None:
    """Return a hash of a set's labels in file order, by which the set is recognised without ids.

    Return None if the order is so regular, as in a sorted file, that another set could have it.
    """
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
    """Return label codes and class names that are equal whenever two files hold the same labels.

    The names of two classes are left out, and so are classes that do not occur.
    """
    if split.binary:
        return split.labels, None
    present = np.bincount(split.labels) > 0
    names = [split.classes[code] for code in np.flatnonzero(present)]
    return (np.cumsum(present) - 1).astype(np.int16)[split.labels], names


def _sorted_by_label(labels: NDArray[Any]) -> bool:
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    return bool(changes < np.count_nonzero(np.bincount(labels)))


def order_is_irregular(labels: NDArray[Any]) -> bool:
    """Return whether the labels' order is irregular enough that no other set would have it."""
    stretches = np.diff(np.flatnonzero(labels[1:] != labels[:-1]))
    lengths = int(np.count_nonzero(np.bincount(stretches)))
    return len(stretches) >= _LEAST_STRETCHES and lengths >= _LEAST_LENGTHS


def _scores_digest(split: Predictions, labels: NDArray[Any], scores: Floats) -> str:
    """Return a hash of a set's (label, score) pairs that does not depend on the rows' order.

    A line with a count hashes like that many equal rows.
    """
    total = 0
    for rows in _slices(len(scores)):
        hashes = scramble(scores[rows].view(np.uint64))
        hashes += labels[rows].astype(np.uint64) + np.uint64(1)
        hashes = scramble(hashes)
        if split.counts is not None:
            hashes *= split.counts[rows].astype(np.uint64)
        total += int(hashes.sum(dtype=np.uint64))
    return _digest([split.rows, total % 2**64])


def _slices(rows: int) -> list[slice]:
    return [slice(start, start + _SLICE) for start in range(0, rows, _SLICE)]


def id_sketch(rows: Rows) -> str | None:
    """Return a small sample of a set's hashed ids, or None if it has no ids or only row numbers."""
    return None if rows.ids is None or rows.positional else _sketch(rows.ids)


def _sketches(split: Predictions) -> dict[str, str]:
    """Return small samples of a set's ids and scores, keyed by the names that the log stores.

    The samples let the set and its scores be recognised later, without the rows.
    """
    sketches = {}
    if split.ids is not None:
        # Row numbers have keys of their own, because earlier versions take any "ids" for real ids.
        key = "numbers" if split.positional else "ids"
        sketches[key] = _sketch(split.ids)
        if split.labelled:
            commonest = class_totals(split.labels, None, len(split.classes)).argmax()
            rare = split.ids[split.labels != int(commonest)]
            sketches[f"rare_{key}"] = _sketch(rare)
    are_ranks = False
    if split.row_scores is not None and split.counts is None:
        are_ranks = like_ranks(split.sorted_scores)
        single = _identifying_scores(split.sorted_scores).view(np.uint64)
        enough = min(_ENOUGH_SCORES, max(_LEAST_SCORES, len(split) * _ENOUGH_SHARE))
        if len(single) >= enough and not are_ranks:
            smallest = [_smallest(scramble(single[rows])) for rows in _slices(len(single))]
            sketches["scores"] = _sketch(np.concatenate(smallest))
    if (
        split.scores is not None
        and split.labelled
        # A batch from service may have rows of only one class.
        and 0 < split.labels.sum() < len(split)
        and not are_ranks
    ):
        sketches[PROFILE_KEY] = score_profile(split)
    return sketches


def _identifying_scores(ascending: Floats) -> Floats:
    """Return the scores that are unique and lie among unique scores.

    Scores that repeat within one set would recur in a fresh set too, and so identify no row.
    """
    once = occur_once(ascending)
    starts = np.arange(0, max(len(once) - _BLOCK, 0) + 1, _BLOCK)
    sizes = np.diff(starts, append=len(once))
    sparse = np.add.reduceat(once, starts, dtype=np.intp) >= _UNIQUE_IN_BLOCK * sizes
    return ascending[once & np.repeat(sparse, sizes)]


def _sketch(hashes: NDArray[np.uint64]) -> str:
    """Return the smallest of a set's hashes, encoded as text for the log.

    They are a sample of the set, and two sets with the same items get the same sample.
    """
    shortened = _smallest(hashes).astype(">u8").view(np.uint8).reshape(-1, 8)[:, :HASH_BYTES]
    return base64.b64encode(shortened.tobytes()).decode()


def _smallest(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return as many of the smallest hashes as a sketch holds, in rising order."""
    # Hashes are spread evenly, so twice as many as are needed should lie under this limit.
    limit = 2**64 * 2 * SKETCH_SIZE // max(len(hashes), 2 * SKETCH_SIZE) - 1
    low = hashes[hashes <= np.uint64(limit)]
    return np.sort(low if len(low) >= SKETCH_SIZE else hashes)[:SKETCH_SIZE]
