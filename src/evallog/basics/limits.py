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
# The bytes of a line of text, or of one row's cell.
LINE = 16 * 2**20
COLUMNS = 100_000
SHEET_ROWS = 2**20
# Tables shrink to a third or a tenth. What shrank over a hundredfold may grow to this many bytes.
UNPACKED = 512 * 2**20


def exceeded(message: str) -> InputError:
    return InputError(message, "limit-exceeded")


def check_rows(rows: int, source: str, splits: int = 1) -> None:
    if rows > ROWS * splits:
        raise exceeded(
            f"{source} is over the limit of {ROWS:,} rows a split. GROUP BY label and rounded "
            "score in Spark or the warehouse, and pass --count-col and --test-set."
        )


def check_line(size: int, source: str) -> None:
    if size > LINE:
        raise exceeded(
            f"{source} has a line or cell over the limit of {LINE >> 20} MB. Write one row a line, "
            "with only the columns that are needed."
        )


def check_unpacked(size: int, packed: int, source: str, most: int | None = None) -> None:
    most = most or UNPACKED
    if size > max(most, 100 * packed):
        raise exceeded(
            f"{source} unpacks to over 100 times its size, and over the limit of {most >> 20} MB "
            "for such data. Save it as plain CSV, or count equal rows and pass --count-col."
        )


def check_classes(classes: int) -> None:
    if classes > CLASSES:
        raise exceeded(f"{classes:,} classes are over the limit of {CLASSES:,}.")
