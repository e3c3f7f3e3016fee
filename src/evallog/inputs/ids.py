"""Row ids. Only their hashes are kept."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog.arrays import scramble, to_numpy
from evallog.inputs.cells import as_text
from evallog.inputs.table import Column
from evallog.predictions import Mask

Hashes = NDArray[np.uint64]

_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_SLICE = 2**18


def id_text(column: Column) -> Any:
    """One spelling for an id, be it 17, "17", 17.0 or " 17 ". A null is the empty text."""
    if pa.types.is_floating(column.data.type):
        try:
            whole = pc.if_else(pc.is_nan(column.data), None, column.data).cast(pa.int64())
            return whole.cast(pa.large_string()).fill_null("")
        except pa.ArrowInvalid:
            pass
    text = as_text(column)
    text = text.fill_null("") if text.null_count else text
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Arrow's own NFC leaves decomposed text as it is.
        text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFD"))
    text = pc.ascii_trim_whitespace(text)
    if pc.any(pc.ends_with(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)\.0$", r"\1")
    return text


def empty_ids(texts: Sequence[Any]) -> Mask:
    empty: Mask = np.all([to_numpy(pc.binary_length(text)) == 0 for text in texts], axis=0)
    return empty


def hash_ids(texts: Sequence[Any]) -> Hashes:
    """Fingerprints in users' logs depend on these hashes, so they can never change."""
    combined = np.zeros(len(texts[0]), np.uint64)
    for text in texts:
        slices = (
            chunk[start : start + _SLICE]
            for chunk in text.chunks
            for start in range(0, len(chunk), _SLICE)
        )
        done = 0
        for each in slices:
            ours = slice(done, done := done + len(each))
            combined[ours] = _hash_slice(each.cast(pa.large_string()), combined[ours])
    return combined


def _hash_slice(text: Any, seeds: Hashes) -> Hashes:
    """Mixes in each id's length, then its UTF-8 bytes eight at a time."""
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, 8 * text.offset)
    content = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    words: Hashes = np.ndarray((len(content) + 1,), "<u8", padded, strides=(1,))
    starts, left = offsets[:-1] - offsets[0], np.diff(offsets)
    hashes = scramble(seeds + left.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    rows = np.arange(len(text))
    while len(rows):
        hashes[rows] = scramble(hashes[rows] ^ (words[starts] & _WORD_MASKS[np.minimum(left, 8)]))
        longer = left > 8
        rows, starts, left = rows[longer], starts[longer] + 8, left[longer] - 8
    return hashes


def are_positions(texts: Sequence[Any]) -> bool:
    """Whether the ids number the rows from 0 or 1, bare or after a fixed prefix."""
    if len(texts) > 1:
        return False
    text = texts[0]
    found = re.fullmatch(r"(.*?)([0-9]{1,18})", text[0].as_py(), re.S)
    if not found or int(found[2]) > len(text) or not pc.all(pc.starts_with(text, found[1])).as_py():
        return False
    try:
        numbers = to_numpy(pc.utf8_slice_codeunits(text, len(found[1])).cast(pa.int64()))
    except pa.ArrowInvalid:
        return False
    return bool(numbers.min() in (0, 1) and numbers.max() - numbers.min() == len(numbers) - 1)


def repeats(hashes: Hashes) -> tuple[int, list[int]]:
    """How many ids occur more than once, and the first two rows of one of them."""
    ordered = np.sort(hashes)
    again = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(again):
        return 0, []
    first = hashes[np.isin(hashes, again).argmax()]
    return len(np.unique(again)), np.flatnonzero(hashes == first)[:2].tolist()
