"""How much of each thing evallog takes."""

from evallog.errors import InputError

ROWS = 20_000_000
CLASSES = 5_000
GROUP_VALUES = 1_000
PARAMS = 500
TEXT = 20_000
# Names are indexed, and a Postgres index entry holds about 2,700 bytes.
NAME = 200
DRAWS = 100_000
# Above this a float no longer holds every whole number.
COUNT = 2**53


def exceeded(message: str) -> InputError:
    return InputError(message, "limit-exceeded")


def check_rows(rows: int, source: str, splits: int = 1) -> None:
    if rows > ROWS * splits:
        raise exceeded(
            f"{source} is over the limit of {ROWS:,} rows a split. GROUP BY label and rounded "
            "score in Spark or the warehouse, and pass --count-col and --test-set."
        )


def check_classes(classes: int) -> None:
    if classes > CLASSES:
        raise exceeded(f"{classes:,} classes are over the limit of {CLASSES:,}.")
