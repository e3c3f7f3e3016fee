"""Does two pieces of work at once. Arrow and numpy release Python's lock, so both cores are used.

The result is the same as that of doing the first piece and then the second. The pieces must not
change what they share, and must return their notes instead of calling `warn`, so that messages
keep their order.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Generic, TypeVar

from evallog.basics import progress

A = TypeVar("A")
B = TypeVar("B")

# A judgement: with fewer rows, two threads mostly wait for each other.
ROWS_WORTH_A_THREAD = 50_000
# A judgement: how often the waiting caller passes on the other thread's progress, in seconds.
_RELAY_SECONDS = 0.05
# True within work for which further threads would only be in the way.
_both_cores_busy = ContextVar("both_cores_busy", default=False)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """A cached property that two threads can work out at once, each for its own object.

        Python 3.11 has one lock for all objects of a class. Later versions have none.
        """

        def __init__(self, method):
            super().__init__(method)
            self.lock = nullcontext()


class _Abandoned(BaseException):
    """Ends work whose result is no longer wanted. No handler of errors must catch it."""


class _Helper(threading.Thread, Generic[B]):
    """A thread that does one piece of work, with a copy of its creator's context variables."""

    def __init__(self, work: Callable[[], B]) -> None:
        super().__init__(name="evallog")
        self._work, self._variables = work, copy_context()
        self._variables.run(progress.watcher.set, self._note_progress)
        self._progress: tuple[str, float, float | None] | None = None
        self._error: BaseException | None = None
        self._finished = threading.Event()
        self.abandoned = False

    def run(self) -> None:
        try:
            self._value = self._variables.run(self._work)
        except BaseException as error:
            self._error = error
        finally:
            # The thread and its context refer to each other, which would keep the rows in memory.
            del self._work, self._variables
            self._finished.set()

    def _note_progress(self, task: str, done: float, total: float | None) -> None:
        if self.abandoned:
            raise _Abandoned
        self._progress = task, done, total

    def result(self) -> B:
        """Wait for the work, reporting its progress here, and return its value or raise."""
        while not self._finished.wait(_RELAY_SECONDS):
            if self._progress:
                progress.report(*self._progress)
        if self._error:
            raise self._error
        return self._value


def _without_threads(work: Callable[[], A]) -> Callable[[], A]:
    def marked() -> A:
        _both_cores_busy.set(True)
        return work()

    return lambda: copy_context().run(marked)


def at_once(
    first: Callable[[], A], second: Callable[[], B], *, worthwhile: bool, alone: bool = False
) -> tuple[A, B]:
    """Return the results of two functions, of which the second runs in a thread if `worthwhile`.

    If both raise, the first one's error is raised. After such an error or Ctrl-C, the second stops
    when it next reports progress, so that no thread outlives the call. With `alone`, neither
    function starts further threads.
    """
    if not worthwhile or _both_cores_busy.get():
        return first(), second()
    if alone:
        first, second = _without_threads(first), _without_threads(second)
    helper = _Helper(second)
    try:
        try:
            helper.start()
        except RuntimeError:
            # The process may start no more threads, as under a container's limit.
            return first(), second()
        return first(), helper.result()
    finally:
        helper.abandoned = True
        if helper.is_alive():
            helper.join()


def each_at_once(work: Callable[[A], B], items: Sequence[A], *, worthwhile: bool) -> list[B]:
    """Return the result for each item, with the later half done in a thread if `worthwhile`."""
    if not worthwhile or len(items) < 2:
        return [work(item) for item in items]
    middle = (len(items) + 1) // 2

    def half(some: Sequence[A]) -> list[B]:
        results = []
        for item in some:
            if getattr(threading.current_thread(), "abandoned", False):
                raise _Abandoned
            results.append(work(item))
        return results

    earlier, later = at_once(
        lambda: half(items[:middle]), lambda: half(items[middle:]), worthwhile=True, alone=True
    )
    return earlier + later
