"""Spells row ids in one standard way and hashes them. The log keeps only the hashes."""

import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog.datasets.arrays import text_array, to_numpy
from evallog.datasets.fingerprints import scramble
from evallog.datasets.predictions import Mask
from evallog.inputs.columns.cells import as_text, canonical_label
from evallog.inputs.table import Column, is_text

Hashes = NDArray[np.uint64]

_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
# Ids are hashed this many at a time. A judgement: few enough to stay in the processor's cache.
_SLICE = 2**15
# R writes the id 100000 as 1e+05, and numpy writes every id so.
_SCIENTIFIC = r"^[0-9](\.[0-9]+)?e\+[01][0-9]$"
_TIME = r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d(?::?\d\d)?)?$"
_UNITS = ("s", "ms", "us", "ns")
# A judgement: this many ids show how a column spells them.
_SPELLING_SAMPLE = 1000
# The 64-bit golden ratio, which SplitMix64 adds before it mixes. Stored hashes depend on it.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def id_text(column: Column, start: int, rows: int) -> Any:
    """Return a slice of an id column as text, in the one spelling that is hashed.

    The ids 17, 17.00 and " 17 " are spelled alike, and so is one moment in any unit or time zone.
    """
    text = _first_release_text(column, start, rows)
    content = _content(text)[0]
    if (content == ord(":")).any():
        text = _times_in_utc(text)
    return _without_padding(text) if (content == ord(".")).any() else text


def _times_in_utc(text: Any) -> Any:
    """Rewrite ids that are times in UTC, without a zone or trailing zeros.

    Midnight becomes the date alone, as pandas writes it to CSV.
    """
    timed = pc.match_substring_regex(text, _TIME)
    if not timed.true_count:
        return text
    times = text.filter(timed)
    seconds, fraction, zone = (
        pc.replace_substring_regex(times, _TIME, part) for part in (r"\1 \2", r"\3", r"\4")
    )
    nothing, utc = text_array(["", "Z"])
    if pc.any(pc.match_substring_regex(zone, "[1-9]")).as_py():
        zone = pc.if_else(pc.equal(zone, nothing), utc, zone)
        zoned = pc.binary_join_element_wise(seconds, zone, nothing)
        try:
            moments = zoned.cast(pa.timestamp("s", "UTC"))
        except pa.ArrowInvalid:
            return text
        seconds = moments.cast(pa.timestamp("s")).cast(pa.large_string())
    spelled = pc.binary_join_element_wise(seconds, pc.ascii_rtrim(fraction, ".0"), nothing)
    return pc.replace_with_mask(text, timed, pc.replace_substring_regex(spelled, " 00:00:00$", ""))


def _without_padding(text: Any) -> Any:
    """Remove trailing zeros from numeric ids, if all ids have the same number of decimals.

    If the number of decimals varies, 1.1 and 1.10 may be two different ids, and are left alone.
    """
    pointed = text.filter(pc.match_substring_regex(text, r"\.[0-9]"))
    first = re.search(rb"\.([0-9]+)", _content(pointed[:1])[0].tobytes())
    places = len(first[1]) if first else 0
    # Arrow writes a zero with many decimals as 0E-10, and older Arrow as 0.E-10.
    padded = rf"^(-?[0-9]+\.[0-9]{{{min(places, 99)}}}|0\.?E-[0-9]+|)$"
    if places < 2 or pc.match_substring_regex(text, padded).false_count:
        return text
    return pc.replace_substring_regex(text, r"^(0)\.?E.*|(\.[0-9]*[1-9])0+$|\.0+$", r"\1\2")


def former_hashes(columns: Sequence[Column]) -> list[Callable[[], Hashes]]:
    """Return functions that compute the hashes which evallog's first release gave to these ids.

    The list is empty if that release spelled the ids as they are spelled now. It spelled a time in
    whatever unit the time came in, so there is one function for each unit.
    """
    if not any(map(_spelling_changed, columns)):
        return []

    def hashed(unit: str | None) -> Hashes:
        return hash_ids([_in_unit(column, unit) for column in columns], _first_release_text)[0]

    return [partial(hashed, unit) for unit in (None, *_UNITS)]


def _spelling_changed(column: Column) -> bool:
    sample = _first_release_text(column, 0, _SPELLING_SAMPLE)
    dated = pc.match_substring_regex(sample, r"^\d{4}-\d\d-\d\d($|[ T]\d\d:)").true_count
    return bool(dated) or not sample.equals(id_text(column, 0, _SPELLING_SAMPLE))


def _in_unit(column: Column, unit: str | None) -> Column:
    data = column.data
    if unit and (is_text(data) or pa.types.is_timestamp(data.type) or pa.types.is_date(data.type)):
        with suppress(pa.ArrowInvalid):
            data = data.cast(pa.timestamp(unit, getattr(data.type, "tz", None)))
    return replace(column, data=data)


def _first_release_text(column: Column, start: int, rows: int) -> Any:
    """Return a slice of ids as text, as evallog's first release spelled them.

    The fingerprints of stored sets depend on this spelling. A null becomes the empty text.
    """
    text = _printable(replace(column, data=column.data.slice(start, rows)))
    text = pa.concat_arrays(text.cast(pa.large_string()).chunks)
    if text.null_count:
        text = pc.coalesce(text, text_array([""])[0])
    # For speed, each step below runs only if the raw bytes show that it could change something.
    content = _content(text)[0]
    if content.max(initial=0) > 127:
        # The form is NFD because Arrow's NFC leaves decomposed text as it is.
        text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFD"))
    elif content.min(initial=255) <= ord(" "):
        text = pc.ascii_trim_whitespace(text)
    odd = pc.match_substring_regex(text, _SCIENTIFIC) if (content == ord("+")).any() else None
    if odd is not None and odd.true_count:
        spelled = [f"{Decimal(cell).normalize():f}" for cell in text.filter(odd).to_pylist()]
        text = pc.replace_with_mask(text, odd, text_array(spelled))
    if (content == ord(".")).any():
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)\.0$", r"\1")
    return text


def _printable(column: Column) -> Any:
    """Return an id column of any Arrow type as text or as integers."""
    data = column.data
    if pa.types.is_floating(data.type):
        try:
            return data.cast(pa.int64())
        except pa.ArrowInvalid:
            return _cell_by_cell(data, canonical_label)
    if str(data.type) in ("extension<arrow.uuid>", "fixed_size_binary[16]"):
        return _cell_by_cell(data.cast(pa.binary(16)), lambda raw: str(uuid.UUID(bytes=raw)))
    if pa.types.is_binary(data.type) or pa.types.is_large_binary(data.type):
        return _cell_by_cell(data, lambda raw: raw.decode(errors="backslashreplace"))
    if pa.types.is_nested(data.type) or pa.types.is_fixed_size_binary(data.type):
        return _cell_by_cell(data, repr)
    return as_text(column)


def _cell_by_cell(data: Any, spell: Callable[[Any], str]) -> Any:
    cells = ["" if cell is None else spell(cell) for cell in data.to_pylist()]
    return pa.chunked_array([text_array(cells)])


def _content(text: Any) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the bytes of all cells of a text array, and the offset at which each cell starts."""
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def empty_ids(column: Column, words: Sequence[str]) -> Mask:
    """Return which ids are empty, or are one of the `words` that stand for a missing value."""
    missing = text_array(["", *words])
    slices = (id_text(column, start, _SLICE) for start in range(0, len(column.data), _SLICE))
    return np.concatenate([to_numpy(pc.is_in(text, missing)) for text in slices])


def hash_ids(
    columns: Sequence[Column], spell: Callable[[Column, int, int], Any] = id_text
) -> tuple[Hashes, Mask]:
    """Return a hash of each row's id, and whether that id is empty.

    The fingerprints of stored sets depend on these hashes, so they must never change.
    """
    hashes = np.zeros(len(columns[0].data), np.uint64)
    empty = np.ones(len(hashes), bool)
    for column in columns:
        for start in range(0, len(hashes), _SLICE):
            rows = slice(start, start + _SLICE)
            content, offsets = _content(spell(column, start, _SLICE))
            hashes[rows] = _hash_slice(content, offsets, hashes[rows])
            empty[rows] &= offsets[1:] == offsets[:-1]
    return hashes, empty


def _hash_slice(content: NDArray[np.uint8], offsets: NDArray[np.int64], seeds: Hashes) -> Hashes:
    """Hash each id by mixing its length and its UTF-8 bytes, eight at a time, into its seed."""
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    words: Hashes = np.ndarray((len(content) + 1,), "<u8", padded, strides=(1,))
    starts, left = offsets[:-1], np.diff(offsets)
    hashes = scramble(seeds + left.astype(np.uint64) + _GOLDEN_RATIO)
    while left.min() > 8:
        hashes = scramble(hashes ^ words[starts])
        starts, left = starts + 8, left - 8
    rows: slice | NDArray[np.intp] = slice(None)
    while True:
        hashes[rows] = scramble(
            hashes[rows] ^ (words[starts] & _WORD_MASKS.take(left, mode="clip"))
        )
        longer = np.flatnonzero(left > 8)
        if not len(longer):
            return hashes
        rows = longer if isinstance(rows, slice) else rows[longer]
        starts, left = starts[longer] + 8, left[longer] - 8


def are_positions(
    columns: Sequence[Column], spell: Callable[[Column, int, int], Any] = id_text
) -> bool:
    """Return whether the ids merely number the rows from 0 or 1, perhaps after a fixed prefix."""
    if len(columns) != 1:
        return False
    rows, ends = len(columns[0].data), []
    found = re.fullmatch(r"(.*?)([0-9]{1,18})", spell(columns[0], 0, 1)[0].as_py(), re.S)
    if not found:
        return False
    for start in range(0, rows, _SLICE):
        text = spell(columns[0], start, _SLICE)
        try:
            numbers = to_numpy(pc.utf8_slice_codeunits(text, len(found[1])).cast(pa.int64()))
        except pa.ArrowInvalid:
            return False
        if numbers.max() > rows or pc.starts_with(text, found[1]).false_count:
            return False
        ends += [int(numbers.min()), int(numbers.max())]
    return min(ends) in (0, 1) and max(ends) - min(ends) == rows - 1


def were_positions(columns: Sequence[Column]) -> bool:
    """Return whether ids are just row numbers, judged by how evallog's first release
    spelled ids.
    """
    return are_positions(columns, _first_release_text)


def repeats(hashes: Hashes) -> tuple[int, list[int]]:
    """Return how many ids occur more than once, and the first two rows of the first such id."""
    ordered = np.sort(hashes)
    again = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(again):
        return 0, []
    first = hashes[np.isin(hashes, again).argmax()]
    return len(np.unique(again)), np.flatnonzero(hashes == first)[:2].tolist()
