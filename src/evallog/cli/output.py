"""Results go to stdout; messages and progress go to stderr."""

import io
import json
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from evallog import progress
from evallog.errors import Error, InputError, Refused
from evallog.wording import visible

if TYPE_CHECKING:
    from evallog.api import Result
    from evallog.report.blocks import Block

_CLOSED_PIPE = 141
_QUIET_SECONDS = 1.0


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Pipes and files always get UTF-8; a terminal keeps its own encoding.
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )


def closed_pipe() -> int:
    """The reader has gone, as with `| head`. Python must not complain about it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return _CLOSED_PIPE


def say(message: str) -> None:
    _bar.stop()
    print(visible(message), file=sys.stderr)


def _write(text: str) -> None:
    _bar.stop()
    sys.stdout.write(text)
    sys.stdout.flush()


def _json(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    # JSON escapes only the low control codes, and a terminal obeys others too.
    return (
        re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda m: f"\\u{ord(m[0]):04x}", text)
        + "\n"
    )


def report_error(error: Error, *, as_json: bool) -> None:
    say(f"{f'Refused ({error.code})' if isinstance(error, Refused) else 'Error'}: {error.message}")
    if as_json:
        _write(_json(error.to_dict()))


class Output:
    def __init__(self, *, json: bool, csv: bool, md: bool) -> None:
        if json + csv + md > 1:
            raise InputError("Choose one of --json, --csv and --md.")
        self.json, self.csv, self.md = json, csv, md

    def result(self, result: "Result", blocks: "Iterable[Block] | None" = None) -> None:
        self.show(result.to_dict, lambda: blocks or result.blocks(), result.table)

    def show(
        self,
        data: Callable[[], Any],
        blocks: "Callable[[], Iterable[Block]]",
        table: Callable[[], Sequence[dict[str, Any]]],
        columns: Sequence[str] = (),
    ) -> None:
        """Works out only the form that was asked for."""
        if self.json:
            _write(_json(data()))
        elif self.csv or self.md:
            from evallog.report.render import csv_text, markdown

            _write(csv_text(table(), columns) if self.csv else markdown(blocks()))
        else:
            from evallog.cli.terminal import terminal_text

            _write(terminal_text(blocks()))


class _Bar:
    """A progress bar that appears once work has taken a second."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: tuple[str, float, float | None] = ("Working", 0, None)
        self._shown: Any = None
        self._timer: threading.Timer | None = None

    def update(self, task: str, done: float, total: float | None) -> None:
        with self._lock:
            before, self._state = self._state, (task, done, total)
            if self._shown and task != before[0]:
                self._shown.remove_task(self._shown.task_ids[0])
                self._shown.add_task(visible(task), total=total, completed=done)
            elif self._shown:
                self._shown.update(self._shown.task_ids[0], completed=done)

    def start_later(self) -> None:
        self._timer = threading.Timer(_QUIET_SECONDS, self._start)
        self._timer.daemon = True
        self._timer.start()

    def _start(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        with self._lock:
            if self._timer is None:
                return
            self._shown = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            task, done, total = self._state
            self._shown.add_task(visible(task), total=total, completed=done)
            self._shown.start()

    def stop(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._shown:
                self._shown.stop()
            self._timer = self._shown = None


_bar = _Bar()


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{'Warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}")


@contextmanager
def watching() -> Iterator[None]:
    """Shows the library's messages and, on a terminal, its progress."""
    logger, handler = logging.getLogger("evallog"), _Messages()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    token = progress.watcher.set(_bar.update if sys.stderr.isatty() else None)
    if sys.stderr.isatty():
        _bar.start_later()
    try:
        yield
    finally:
        _bar.stop()
        progress.watcher.reset(token)
        logger.removeHandler(handler)
        logger.setLevel(level)
