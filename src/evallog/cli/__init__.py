"""The command line: it parses, calls one method of `Log`, and prints."""

import gc


def main() -> None:
    # A command is short-lived, and collecting while libraries load costs a tenth of its time.
    gc.set_threshold(200_000)
    from evallog.cli.app import run

    status = run()
    gc.freeze()
    raise SystemExit(status)
