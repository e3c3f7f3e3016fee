"""Runs a command line, and turns every error into a message and an exit code."""

import io
import os
import sys
from collections.abc import Sequence
from contextvars import copy_context

from evallog.basics.messages import on_command_line

# Importing these declares their commands.
from evallog.cli import maintaining, next_steps, querying, recording, registry, reviewing, serving  # noqa: F401
from evallog.cli.command import Call
from evallog.cli.messages import say
from evallog.cli.output import report_error
from evallog.cli.parsing import parse
from evallog.errors import Error, InputError

# The shell's exit codes for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_CLOSED_PIPE = 141


def run(arguments: Sequence[str] | None = None) -> int:
    return copy_context().run(_run, list(sys.argv[1:] if arguments is None else arguments))


def _run(words: list[str]) -> int:
    on_command_line.set(True)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Pipes and files always get UTF-8; a terminal keeps its own encoding.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        try:
            status = _dispatch(words)
        except Error as error:
            report_error(error, as_json="--json" in words)
            status = error.exit_code
        sys.stdout.flush()
    except KeyboardInterrupt:
        say("Interrupted. A write either landed whole or not at all; repeating it is safe.")
        return _INTERRUPTED
    except OSError as error:
        # Without this, Python would try to write the rest at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _CLOSED_PIPE
        say(f"Error: {error.strerror or error}. Anything that was recorded before this is kept.")
        return InputError.exit_code
    return status


def _dispatch(words: list[str]) -> int:
    parsed = parse(words)
    if isinstance(parsed, int):
        return parsed
    try:
        with Call(parsed.args, parsed.options, run) as call:
            return parsed.command.action(call) or 0
    except MemoryError:
        raise InputError(
            "There is not enough memory for this input. Use a larger machine, or count equal rows "
            "first and pass --count-col.",
            "limit-exceeded",
        ) from None
