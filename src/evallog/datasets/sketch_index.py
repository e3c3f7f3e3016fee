"""Finds the stored samples of hashes that overlap a given one, without comparing every pair."""

import base64
from collections.abc import Iterable
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.sketches import HASH_BYTES

# A set that holds half of another misses all of so many hashes once in 2**24 times.
_PROBES = 24


def _numbers(hashes: bytes) -> NDArray[np.uint64]:
    """Return one number for each hash in a string of hashes."""
    padded = np.zeros((len(hashes) // HASH_BYTES, 8), np.uint8)
    padded[:, :HASH_BYTES] = np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES)
    return padded.view(np.uint64).ravel()


class SketchIndex:
    """All the hashes of some sketches in one sorted array, each with the sketch that has it."""

    def __init__(self, sketches: Iterable[str]) -> None:
        self._sketches = list(sketches)
        decoded = list(map(base64.b64decode, self._sketches))
        hashes = _numbers(b"".join(decoded))
        order = hashes.argsort()
        owners = np.arange(len(decoded)).repeat([len(own) // HASH_BYTES for own in decoded])
        self._hashes, self._owners = hashes[order], owners[order]
        repeated = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
        alone = np.ones(len(decoded), bool)
        alone[self._owners[repeated]] = alone[self._owners[repeated + 1]] = False
        # The sketches that share no hash with any other, as is usual for scores.
        self._alone = set(compress(self._sketches, alone.tolist()))

    def near(self, sketch: str) -> list[str]:
        """Return the sketches whose sets may contain most of the given sketch's set."""
        if sketch in self._alone:
            return [sketch]
        probes = _numbers(base64.b64decode(sketch)[: _PROBES * HASH_BYTES])
        starts, ends = self._hashes.searchsorted(probes), self._hashes.searchsorted(probes, "right")
        found: set[int] = set()
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            found.update(self._owners[start:end].tolist())
        return [self._sketches[owner] for owner in sorted(found)]
