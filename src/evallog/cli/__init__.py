"""The command line. Each command parses its words, calls one method of `Log`, and prints."""

import gc

# A command is short-lived, and collecting garbage while libraries load costs a tenth of its time.
# The number is a judgement: high enough that start-up seldom reaches it.
_OBJECTS_BEFORE_COLLECTING = 200_000


def main() -> None:
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    from evallog.cli.app import run

    status = run()
    gc.freeze()
    raise SystemExit(status)
