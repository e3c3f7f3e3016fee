"""Keeps what was worked out about an experiment, until the log has news that bears on it.

Entries are only ever appended, and another experiment's entry can affect this experiment only as a
look at the same test set. So a value stays valid until its experiment has a new entry, or one of
its test sets has a new look.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from evallog.comparison.looks import Looks
from evallog.datasets.relation import KnownSet
from evallog.store.overview import Changes, changes_after
from evallog.store.reader import Reader

T = TypeVar("T")


class Head(NamedTuple):
    """The number and the digest of a log's last entry, which together identify the log's state."""

    number: int
    digest: str


class Snapshot:
    """The log as one request sees it. It can tell what has changed since an earlier request."""

    def __init__(self, reader: Reader, looks: Looks) -> None:
        last = reader.head()
        self.head = Head(last.number, last.digest) if last else Head(0, "")
        self._looks, self._since = looks, cache(partial(_changes_since, reader))

    def has_news(self, since: Head, experiment: str, sets: Sequence[KnownSet]) -> bool:
        """Return whether any entry after `since` bears on an experiment or its test sets."""
        if since == self.head:
            return False
        changes = self._since(since)
        if changes is None or changes.far_reaching or experiment in changes.experiments:
            return True
        return bool(changes.sets) and any(
            self._looks.grow_with(test_set, changes.sets) for test_set in sets
        )


def _changes_since(reader: Reader, head: Head) -> Changes | None:
    """Return what was appended to the log after `head`.

    The result is None if another log, or a backup, has replaced the log that `head` was read from.
    """
    then = reader.entry(head.number)
    return changes_after(reader, head.number) if then and then.digest == head.digest else None


class _Kept(NamedTuple, Generic[T]):
    """A cached value, with the state of the log at which the value was last known to be valid."""

    value: T
    # The test sets whose looks the value depends on.
    sets: Sequence[KnownSet]
    head: Head


class Cache(Generic[T]):
    """A cache of values by experiment, which drops the least recently used beyond `most` values."""

    def __init__(self, most: int | None = None) -> None:
        self._kept: OrderedDict[Hashable, _Kept[T]] = OrderedDict()
        self._most, self._lock = most, threading.Lock()
        self._turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def turn(self, key: Hashable) -> threading.Lock:
        """Return the lock for a key. Requests hold it while they read, so that the work is done
        once.
        """
        with self._lock:
            return self._turns.setdefault(key, threading.Lock())

    def get(
        self,
        now: Snapshot,
        experiment: str,
        work: Callable[[], tuple[T, Sequence[KnownSet]]],
        options: Hashable = None,
    ) -> T:
        """Return the cached value for an experiment, calling `work` if the value is missing or
        stale.

        `work` returns the value, and the test sets whose looks the value depends on.
        """
        key = experiment, options
        kept = self._kept.get(key)
        if kept is None or now.has_news(kept.head, experiment, kept.sets):
            kept = _Kept(*work(), now.head)
        with self._lock:
            self._kept[key] = kept._replace(head=now.head)
            self._kept.move_to_end(key)
            if self._most and len(self._kept) > self._most:
                self._kept.popitem(last=False)
        return kept.value
