"""Puts rows in order by quicker means than a general sort, with the same results."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def order_of_hashes(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the positions that sort some hashes. Equal hashes keep their order.

    Sorting numbers is several times quicker than finding their order. So each row's position takes
    the place of the last bits of its hash, and the few hashes that then tie are compared in full.
    """
    bits = np.uint64(len(hashes).bit_length())
    position_mask = (np.uint64(1) << bits) - np.uint64(1)
    keys = hashes & ~position_mask
    keys |= np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    order = (keys & position_mask).view(np.intp)
    keys >>= bits
    ties = np.flatnonzero(keys[1:] == keys[:-1])
    if len(ties):
        tied = np.zeros(len(hashes), bool)
        tied[ties] = tied[ties + 1] = True
        rows = order[tied]
        order[tied] = rows[np.argsort(hashes[rows], kind="stable")]
    return order


def order_of_positions(positions: NDArray[Any]) -> NDArray[np.intp]:
    """Return the index that puts rows back in their file's order, given their distinct places."""
    row_at = np.full(positions.max(initial=-1) + 1, -1, np.intp)
    row_at[positions] = np.arange(len(positions))
    return row_at if len(row_at) == len(positions) else row_at[row_at >= 0]


def merged(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the values of two sorted arrays in one sorted array."""
    both = np.concatenate([first, second])
    # The stable sort sees that both halves are in order, and only merges them.
    both.sort(kind="stable")
    return both
