"""Releases a transaction's locks even when Ctrl-C lands in the code that takes or releases them.

Python may raise KeyboardInterrupt at any call, including the call to a `with` block's `__exit__`.
`contextlib` then leaves the block's resources to the garbage collector, which cannot free them
while a notebook keeps the traceback. The two tools here replace `contextmanager` and `ExitStack`
wherever a lock is held.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial, wraps
from threading import RLock
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_without_owning = contextmanager(weakref.proxy)


class _Block:
    """A context manager whose generator is closed as soon as its `with` statement is left.

    The statement looks up `__exit__` before it enters the block, and drops it on any way out.
    That object is made the generator's only owner, so no frame of a traceback keeps the generator.
    """

    def __init__(self, generator: Iterator[Any]) -> None:
        self._generator: Iterator[Any] | None = generator
        self._manager = _without_owning(generator)

    def __enter__(self) -> Any:
        return self._manager.__enter__()

    @property
    def __exit__(self) -> Callable[..., bool | None]:
        leave: Any = partial(self._manager.__exit__)
        leave.generator, self._generator = self._generator, None
        return cast(Callable[..., bool | None], leave)


def safe_contextmanager(
    function: Callable[P, Iterator[T]],
) -> Callable[P, AbstractContextManager[T]]:
    """Make a context manager from a generator that must finish even after Ctrl-C.

    The result works in a `with` statement, but not in `ExitStack.enter_context`.
    """

    @wraps(function)
    def start(*arguments: P.args, **keywords: P.kwargs) -> AbstractContextManager[T]:
        return cast(AbstractContextManager[T], _Block(function(*arguments, **keywords)))

    return start


class Cleanup:
    """The steps that release a transaction's resources, which run in reverse order at its end.

    A step that Ctrl-C cuts short is run again, so it must be safe to repeat. Add each step before
    taking the lock that it releases.
    """

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []
        self.interrupted = False

    def add(self, step: Callable[[], object]) -> None:
        self._steps.append(step)

    def run(self) -> None:
        """Run the remaining steps. A step that fails is dropped, and its error is raised."""
        while self._steps:
            try:
                self._steps[-1]()
            except Exception:
                self._steps.pop()
                raise
            self._steps.pop()

    def finish_after(self, error: BaseException) -> None:
        """Run all remaining steps while `error` is on its way up, ignoring their own errors."""
        self.interrupted |= not isinstance(error, Exception)
        while self._steps:
            with suppress(Exception):
                self.run()


@safe_contextmanager
def cleaning_up() -> Iterator[Cleanup]:
    """Give a block an empty list of cleanup steps, and run them all however the block ends."""
    cleanup = Cleanup()
    try:
        try:
            yield cleanup
        except Exception:
            cleanup.run()
            raise
        except BaseException as interrupt:
            cleanup.finish_after(interrupt)
            raise
        cleanup.run()
    except BaseException as error:
        # The cleanup itself may have been interrupted, or one of its steps may have failed.
        cleanup.finish_after(error)
        raise


def raise_hidden_interrupt(error: Exception) -> None:
    """Raise the KeyboardInterrupt that made a library's own cleanup fail with `error`, if any."""
    if isinstance(error.__context__, KeyboardInterrupt):
        raise error.__context__ from None


def release_if_held(lock: "RLock") -> None:
    """Release a reentrant lock as often as this thread has taken it, which may be never."""
    with suppress(RuntimeError):
        while True:
            lock.release()
