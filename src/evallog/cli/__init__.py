"""The command line. Each command parses its words, calls one method of `Log`, and prints."""

import gc

from evallog.basics.collector import OBJECTS_BEFORE_COLLECTING


def main() -> None:
    # A command is short-lived, and collecting garbage as libraries load costs a tenth of its time.
    gc.set_threshold(OBJECTS_BEFORE_COLLECTING)
    from evallog.cli.app import run

    status = run()
    gc.freeze()
    raise SystemExit(status)
