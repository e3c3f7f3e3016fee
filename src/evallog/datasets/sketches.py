"""Reads the sketches that a run keeps of a set's ids and scores, and compares two of them.

A sketch holds the smallest hashes of a set (a bottom-k sketch; Cohen and Kaplan, 2007). Two sets
draw this sample alike, so below the lower of their last hashes both are known in full. Nothing here
needs numpy, because `list` and `status` must start quickly.
"""

import base64
import math
import re
from functools import lru_cache
from typing import NamedTuple

from evallog.entries.events import DataSet

# Stored sketches depend on these two values, so neither can change.
SKETCH_SIZE = 128
HASH_BYTES = 6
HASH_RANGE = 1 << 8 * HASH_BYTES
# The stored key of a set's score profile (see `profiles.py`).
PROFILE_KEY = "outline"

_ONE_HASH = re.compile(b"(?s).{%d}" % HASH_BYTES)
# A judgement: with fewer hashes in the range that both sketches cover, "most" is a coin toss.
_LEAST_SAMPLE = 12


def sketch_items(sketch: str) -> list[bytes]:
    """Decode a stored sample of a set's hashes into a list of the hashes, smallest first."""
    return _ONE_HASH.findall(base64.b64decode(sketch))


class Sketch(NamedTuple):
    """A sample of a set's hashed ids or scores: all the hashes that are no greater than `limit`."""

    hashes: frozenset[int]
    limit: int

    @property
    def estimated_size(self) -> int:
        """Estimate the size of the whole set from how densely its hashes lie."""
        return round(len(self.hashes) * HASH_RANGE / max(self.limit, 1))

    def count_up_to(self, limit: int) -> int:
        """Return how many hashes in this sample of a set are no greater than `limit`."""
        if limit >= self.limit:
            return len(self.hashes)
        return sum(value <= limit for value in self.hashes)


@lru_cache(maxsize=512)
def decode(sketch: str) -> Sketch:
    """Decode a stored sample of a set's hashes.

    A sample with fewer than the full number of hashes holds the whole set.
    """
    hashes = list(map(int.from_bytes, sketch_items(sketch)))
    return Sketch(frozenset(hashes), hashes[-1] if len(hashes) >= SKETCH_SIZE else HASH_RANGE)


class Containment(NamedTuple):
    """How many sampled hashes of one set were searched for in another set, and how many found."""

    found: int
    tried: int
    # Whether enough hashes were tried to say if most of the set is in the other set.
    enough: bool

    @property
    def share(self) -> float:
        """Return the share of the tried hashes that were found, or 0 if none could be tried."""
        return self.found / max(self.tried, 1)

    @property
    def most(self) -> bool:
        """Return whether the sample shows that over half of the set is in the other set."""
        return self.enough and self.found > self.tried / 2


def containment(part: Sketch, whole: Sketch) -> Containment:
    """Count how many sampled hashes of the set `part` are also in the sample of the set `whole`.

    Only hashes up to the limit of the sample of `whole` are searched for.
    """
    tried = part.count_up_to(whole.limit)
    enough = tried >= min(_LEAST_SAMPLE, math.ceil(len(part.hashes) / 2))
    return Containment(len(part.hashes & whole.hashes), tried, enough)


def mostly_within(part: str | None, whole: str | None) -> bool:
    """Return whether most of the first set is in the second, going by stored samples of hashes."""
    if not part or not whole:
        return False
    return part == whole or containment(decode(part), decode(whole)).most


def sketches_meet(first: DataSet, second: DataSet) -> bool:
    """Return whether two sets' stored samples of hashes have even one id or score in common."""
    for kind in ("ids", "scores"):
        hashes = decode(first.sketches.get(kind, "")).hashes
        if not hashes.isdisjoint(decode(second.sketches.get(kind, "")).hashes):
            return True
    return False


class IdSketches(NamedTuple):
    """Two samples of a set's hashed ids: of all rows, and of the rows outside its
    commonest class.
    """

    ids: Sketch
    # None for a set without labels, and for a set that was recorded before these were kept.
    rare: Sketch | None
    # Whether the ids only number the rows of a file.
    numbered: bool


def id_sketches(data: DataSet) -> IdSketches | None:
    """Return the stored samples of a set's hashed ids or row numbers, or None if it has none."""
    for key in ("ids", "numbers"):
        if key in data.sketches:
            rare = data.sketches.get(f"rare_{key}")
            rare_ids = None if rare is None else decode(rare)
            return IdSketches(decode(data.sketches[key]), rare_ids, key == "numbers")
    return None
