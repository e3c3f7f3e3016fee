"""Keeps what was worked out about an experiment, until the log has something new on it.

Entries are only appended, and a later entry of another experiment bears on this one only as a look
at the same test set. So a value holds until its experiment has a new entry or its set a new run.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from evallog.comparison.looks import Looks
from evallog.datasets.identity import SizedSet
from evallog.store.overview import Changes, changes_after
from evallog.store.reader import Reader

T = TypeVar("T")


class Head(NamedTuple):
    number: int
    digest: str


class Snapshot:
    """One read of the log, which can say what has changed since an earlier one."""

    def __init__(self, reader: Reader, looks: Looks) -> None:
        last = reader.head()
        self.head = Head(last.number, last.digest) if last else Head(0, "")
        self._looks, self._since = looks, cache(partial(_changes_since, reader))

    def has_news(self, since: Head, experiment: str, sets: Sequence[SizedSet]) -> bool:
        if since == self.head:
            return False
        changes = self._since(since)
        if changes is None or changes.far_reaching or experiment in changes.experiments:
            return True
        return bool(changes.sets) and any(self._looks.grow_with(e, changes.sets) for e in sets)


def _changes_since(reader: Reader, head: Head) -> Changes | None:
    """None where another log, or a backup, has taken the place of the one that was read."""
    then = reader.entry(head.number)
    return changes_after(reader, head.number) if then and then.digest == head.digest else None


class _Kept(NamedTuple, Generic[T]):
    value: T
    # Those whose looks it counts.
    sets: Sequence[SizedSet]
    head: Head


class Cache(Generic[T]):
    def __init__(self, most: int | None = None) -> None:
        self._kept: OrderedDict[Hashable, _Kept[T]] = OrderedDict()
        self._most, self._lock = most, threading.Lock()
        self._turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def turn(self, key: Hashable) -> threading.Lock:
        """Held around a read, so that several who ask at once wait for one answer."""
        with self._lock:
            return self._turns.setdefault(key, threading.Lock())

    def get(
        self,
        now: Snapshot,
        experiment: str,
        work: Callable[[], tuple[T, Sequence[SizedSet]]],
        options: Hashable = None,
    ) -> T:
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
