"""Lets long work report its progress, without knowing whether a progress bar shows it."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Watcher = Callable[[str, float, float | None], None]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report(task: str, done: float = 0, total: float | None = None) -> None:
    if watch := watcher.get():
        watch(task, done, total)


def tracked(items: Sequence[T], task: str) -> Iterator[T]:
    for done, item in enumerate(items):
        report(task, done, len(items))
        yield item
