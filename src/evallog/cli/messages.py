"""Prints messages and a progress bar to stderr, so that stdout holds only the result."""

import logging
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from evallog.basics import progress
from evallog.basics.wording import visible

# A judgement: quicker work needs no progress bar, and need not pay for loading Rich.
_QUIET_SECONDS = 1.0


class _ProgressBar(threading.Thread):
    """A progress bar that appears once work has taken a second."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.finished = threading.Event()
        self.update("Working", 0, None)

    def update(self, task: str, done: float, total: float | None) -> None:
        self._state = task, done, total

    def run(self) -> None:
        if self.finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live

        with Live(
            get_renderable=self._render,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            self.finished.wait()

    def _render(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        task, done, total = self._state
        share = f"{min(done / total, 1):.0%}" if total else ""
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(visible(task), no_wrap=True), ProgressBar(total, done, width=40), share)
        return row


_bars: list[_ProgressBar] = []


def clear_progress() -> None:
    while _bars:
        bar = _bars.pop()
        bar.finished.set()
        bar.join()


# What the command has printed to stderr so far, which takes room on the user's screen.
_said: ContextVar[tuple[str, ...]] = ContextVar("said", default=())


def lines_said() -> int:
    """Return how many lines of the screen this command's messages have taken."""
    from evallog.basics.screen import screen_width, text_width

    lines = (line for message in _said.get() for line in message.split("\n"))
    return sum(max(math.ceil(text_width(line) / screen_width()), 1) for line in lines)


def say(message: str) -> None:
    clear_progress()
    _said.set((*_said.get(), visible(message)))
    print(visible(message), file=sys.stderr)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


@contextmanager
def showing_messages() -> Iterator[None]:
    """Print the library's messages to stderr while the block runs, and on a terminal a bar too."""
    logger, handler, bar = logging.getLogger("evallog"), _StderrHandler(), _ProgressBar()
    level = logger.level
    _said.set(())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    token = progress.watcher.set(bar.update)
    if sys.stderr.isatty():
        bar.start()
        _bars.append(bar)
    try:
        yield
    finally:
        clear_progress()
        progress.watcher.reset(token)
        logger.removeHandler(handler)
        logger.setLevel(level)
