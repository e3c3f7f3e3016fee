"""Sets the largest inputs that evallog accepts, and words the errors for larger ones.

Unless a comment says otherwise, a limit is a judgement: far above real use, and below the size
at which a wrong file would exhaust memory.
"""

from evallog.basics.messages import option
from evallog.errors import InputError

ROWS = 20_000_000
CLASSES = 5_000
# The labels of a multi-label run, each of which has its own threshold.
LABELS = 1_000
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
# Excel's own limit.
SHEET_ROWS = 2**20
# Real tables compress to a third or a tenth. Data that shrank more than this is suspect, and may
# unpack only to UNPACKED bytes.
_SUSPECT_COMPRESSION = 100
UNPACKED = 512 * 2**20


def exceeded(message: str) -> InputError:
    return InputError(message, "limit-exceeded")


def check_rows(rows: int, source: str, splits: int = 1) -> None:
    if rows > ROWS * splits:
        raise exceeded(
            f"{source} is over the limit of {ROWS:,} rows a split. Count its rows by label and "
            "rounded score with a GROUP BY in Spark or the warehouse, and pass "
            f"{option('count_col')} and {option('test_set')}."
        )


def check_line(size: int, source: str) -> None:
    if size > LINE:
        raise exceeded(
            f"{source} has a line or cell over the limit of {LINE >> 20} MB. Write one row a line, "
            "with only the columns that are needed."
        )


def check_unpacked(size: int, packed: int, source: str, most: int | None = None) -> None:
    most = most or UNPACKED
    if size > max(most, _SUSPECT_COMPRESSION * packed):
        raise exceeded(
            f"{source} unpacks to over {_SUSPECT_COMPRESSION} times its size, and over the limit "
            f"of {most >> 20} MB for such data. Save it as plain CSV, or count equal rows and pass "
            f"{option('count_col')}."
        )


def check_labels(labels: int, source: str) -> None:
    if labels > LABELS:
        raise exceeded(
            f"{source} has {labels:,} labels, which is over the limit of {LABELS:,}. Record the "
            "labels that matter most, or divide them among several experiments. A matrix needs a "
            "row for every case and a column for every label."
        )


def check_classes(classes: int) -> None:
    if classes > CLASSES:
        raise exceeded(
            f"{classes:,} classes are over the limit of {CLASSES:,}. Check that the label column "
            "holds classes, and not ids or measurements."
        )
