"""Reads the sketches that a run keeps of a set's ids and scores, and compares two of them.

A sketch holds the smallest hashes of a set (a bottom-k sketch; Cohen and Kaplan, 2007). Two sets
draw this sample alike, so below the lower of their last hashes both are known in full. Nothing here
needs numpy, because `list` and `status` must start quickly.
"""

import base64
import math
import re
from collections import defaultdict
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
# A set that holds half of another misses all of so many hashes once in 2**24 times.
_PROBES = 24


def sketch_items(sketch: str) -> list[bytes]:
    """Return the hashes in a stored sketch, smallest first."""
    return _ONE_HASH.findall(base64.b64decode(sketch))


class Sketch(NamedTuple):
    """A decoded sketch: every hash of a set that is no greater than `limit`."""

    hashes: frozenset[int]
    limit: int

    @property
    def estimated_size(self) -> int:
        """Estimate the size of the whole set from how densely its hashes lie."""
        return round(len(self.hashes) * HASH_RANGE / max(self.limit, 1))

    def count_up_to(self, limit: int) -> int:
        """Return how many of the sketch's hashes are no greater than `limit`."""
        if limit >= self.limit:
            return len(self.hashes)
        return sum(value <= limit for value in self.hashes)


@lru_cache(maxsize=512)
def decode(sketch: str) -> Sketch:
    """Decode a stored sketch. A sketch that is not full holds its whole set."""
    hashes = list(map(int.from_bytes, sketch_items(sketch)))
    return Sketch(frozenset(hashes), hashes[-1] if len(hashes) >= SKETCH_SIZE else HASH_RANGE)


class Containment(NamedTuple):
    """How many sampled hashes of one set could be looked up in another set, and were found."""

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
    """Look up the hashes of `part` in `whole`, as far as the sketch of `whole` reaches."""
    tried = part.count_up_to(whole.limit)
    enough = tried >= min(_LEAST_SAMPLE, math.ceil(len(part.hashes) / 2))
    return Containment(len(part.hashes & whole.hashes), tried, enough)


def mostly_within(part: str | None, whole: str | None) -> bool:
    """Return whether two stored sketches show that most of the first set is in the second."""
    if not part or not whole:
        return False
    return part == whole or containment(decode(part), decode(whole)).most


def sketches_meet(first: DataSet, second: DataSet) -> bool:
    """Return whether two sets' sketches have even one id or one score in common."""
    for kind in ("ids", "scores"):
        hashes = decode(first.sketches.get(kind, "")).hashes
        if not hashes.isdisjoint(decode(second.sketches.get(kind, "")).hashes):
            return True
    return False


class IdSketches(NamedTuple):
    """The sketches of a set's ids: of all rows, and of the rows outside its commonest class."""

    ids: Sketch
    # None for a set without labels, and for a set that was recorded before these were kept.
    rare: Sketch | None
    # Whether the ids only number the rows of a file.
    numbered: bool


def id_sketches(data: DataSet) -> IdSketches | None:
    """Return the decoded sketches of a set's ids or row numbers, or None if it has none."""
    for key in ("ids", "numbers"):
        if key in data.sketches:
            rare = data.sketches.get(f"rare_{key}")
            rare_ids = None if rare is None else decode(rare)
            return IdSketches(decode(data.sketches[key]), rare_ids, key == "numbers")
    return None


class SketchIndex:
    """An index of stored sketches by their hashes, which spares comparing every pair."""

    def __init__(self) -> None:
        # Most hashes are in one sketch only, and a list for each would busy the garbage collector.
        self._last: dict[bytes, str] = {}
        self._earlier: dict[bytes, list[str]] = defaultdict(list)

    def add(self, sketch: str) -> None:
        """Add a stored sketch that is not in the index yet."""
        items = dict.fromkeys(sketch_items(sketch), sketch)
        for item in items.keys() & self._last.keys():
            self._earlier[item].append(self._last[item])
        self._last |= items

    def near(self, sketch: str) -> set[str]:
        """Return the indexed sketches whose sets may hold most of the given sketch's set."""
        found = set()
        for item in self._last.keys() & sketch_items(sketch)[:_PROBES]:
            found.add(self._last[item])
            found.update(self._earlier.get(item, ()))
        return found
