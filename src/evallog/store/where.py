"""Turns `where` conditions on runs into SQL.

Field names come from a fixed list, and values are bound as parameters, never spliced into the SQL.
"""

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    exists,
    false,
    literal,
    not_,
    or_,
    select,
)
from sqlalchemy.types import Text

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import quoted, suggestion
from evallog.errors import InputError
from evallog.store.schema import Timestamp, retractions, run_params, run_tags, runs
from evallog.store.where_values import Clause, Value, split_condition

Condition = ColumnElement[bool]

SETTINGS = {"params": run_params, "tags": run_tags}
# The columns of `runs` that a list of runs does not read.
UNLISTED = ("identity", "scores_digest", "basis", "imported")
_INTERNAL = ("class_confusion", "params", "tags", *UNLISTED)
FIELDS = (
    *(column.name for column in runs.columns if column.name not in _INTERNAL),
    "retracted",
    "superseded_by",
)

# Made once, because an alias of so wide a table takes longer to make than a short list to fetch.
_LATER, _WITHDRAWN = runs.alias(), runs.alias()

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A param's name that may have swallowed part of an operator, as in "params.depth not in 1,2".
_DOUBTFUL_KEY = re.compile(r"[\s,;&|~^*]")
# An F-score by the name under which lists show it. F1 is a field of its own, which every run has.
_NAMED_FBETA = re.compile(r"f(?!1$)(\d{1,6}(\.\d{1,12})?)", re.I | re.ASCII)
# A name such as F1.41421 gives β to six digits.
_BETA_TOLERANCE = 1e-5
# From here on, a float cannot tell neighbouring whole numbers apart.
_LARGEST_EXACT_FLOAT = 2**53


def field_name(key: str, what: str) -> str:
    """Return the standard name of a run's field, param or tag, or raise if runs have no such field.

    `metrics.recall` gives `recall`, and `F2` gives `fbeta`. `what` names the option, for the error
    message.
    """
    group, dot, rest = values.text(key, what).strip().partition(".")
    if dot and rest and group.lower() in SETTINGS:
        return f"{group.lower()}.{rest}"
    name = (rest if group.lower() in ("metrics", "confusion") else group + dot + rest).lower()
    if named_beta(key):
        return "fbeta"
    if name not in FIELDS:
        raise InputError(
            f"{what} names {quoted(key.strip())}, which runs do not have.{suggestion(name, FIELDS)}"
            " Use a metric such as recall or F2, any other column of the list's CSV, params.NAME "
            "or tags.NAME."
        )
    return name


def named_beta(key: str) -> float | None:
    """Return the β in a name such as F2 or F0.5, or None for the name of any other field."""
    found = _NAMED_FBETA.fullmatch(key.strip())
    return float(found[1]) if found else None


def has_beta(beta: float) -> Condition:
    """Return the SQL condition that a run's F-beta is the one with a given β."""
    return runs.c.beta.between(beta * (1 - _BETA_TOLERANCE), beta * (1 + _BETA_TOLERANCE))


def column_list(columns: str | Iterable[str] | None) -> list[str]:
    """Return the standard names of the fields that a user listed, with or without commas."""
    names = [name for text in values.several(columns) for name in text.split(",") if name.strip()]
    return list(dict.fromkeys(field_name(name, option("columns")) for name in names))


def is_retracted(until: int | None) -> Condition:
    """Return the SQL condition that a run is retracted, as of entry number `until` if given."""
    found = exists().where(retractions.c.run_id == runs.c.id)
    return found if until is None else found.where(retractions.c.entry <= until)


def superseded_by(until: int | None) -> ColumnElement[Any]:
    """Return SQL for the id of the run that supersedes a run, as of entry `until` if given."""
    found = select(_LATER.c.id).where(_LATER.c.supersedes == runs.c.id).limit(1)
    return (found if until is None else found.where(_LATER.c.entry <= until)).scalar_subquery()


def withdrawn_entries(until: int | None) -> Select[Any]:
    """Return SQL for the entry numbers of the retracted and the superseded runs, as of `until`."""
    retracted = select(retractions.c.run_id)
    superseded = select(_LATER.c.supersedes).where(_LATER.c.supersedes.is_not(None))
    if until is not None:
        retracted = retracted.where(retractions.c.entry <= until)
        superseded = superseded.where(_LATER.c.entry <= until)
    return select(_WITHDRAWN.c.entry).where(_WITHDRAWN.c.id.in_(retracted.union_all(superseded)))


def field_column(name: str, until: int | None) -> ColumnElement[Any]:
    """Return the SQL for one of `FIELDS`, as of entry number `until` if given."""
    if name == "retracted":
        return is_retracted(until)
    return superseded_by(until) if name == "superseded_by" else runs.c[name]


def bytewise(column: Any, connection: Connection) -> Any:
    """Make a text column compare by its bytes, as in SQLite, whatever Postgres's collation is."""
    on_postgres = connection.dialect.name == "postgresql"
    return column.collate("C") if on_postgres and type(column.type) is Text else column


def parse(text: str, until: int | None, connection: Connection) -> Condition:
    """Return the SQL for one condition on runs, or raise if the condition is unclear."""
    clause = split_condition(text)
    name = field_name(clause.name, option("where"))
    group, _, key = name.partition(".")
    if key:
        table = SETTINGS[group]
        matches = _setting_condition(table, key, clause, connection)
        return exists().where(table.c.entry == runs.c.entry, table.c.key == key, matches)
    column = field_column(name, until)
    for value in clause.values:
        if type(column.type) is Text:
            _reject_doubtful(clause, value, connection, column == value.text)
        elif value.doubtful and not isinstance(column.type, Timestamp):
            raise clause.doubt_error(value)
    matches_each = (
        _field_condition(column, name, clause, value.text, connection) for value in clause.values
    )
    matches = or_(false(), *matches_each)
    beta = named_beta(clause.name)
    return and_(has_beta(beta), matches) if beta else matches


def _any_row(connection: Connection, *conditions: Condition) -> bool:
    return bool(connection.scalar(select(exists().where(*conditions))))


def _reject_doubtful(
    clause: Clause, value: Value, connection: Connection, *has_value: Condition
) -> None:
    """Raise an error for a filter value that looks mistyped, such as "1,000".

    The value is allowed in a test for equality if some run really has that value.
    """
    if value.doubtful and (clause.orders or not _any_row(connection, *has_value)):
        raise clause.doubt_error(value)


def _compared(column: Any, clause: Clause, value: Any, connection: Connection) -> Condition:
    column = bytewise(column, connection) if clause.orders else column
    condition: Condition = _OPERATORS[clause.sign](column, value)
    return condition


def _setting_condition(table: Table, key: str, clause: Clause, connection: Connection) -> Condition:
    """Return the SQL condition on the value of one param or tag."""
    has_key = table.c.key == key
    if _DOUBTFUL_KEY.search(key) and not _any_row(connection, has_key):
        raise clause.error(
            f"names {quoted(key)}, which no run has as a param or tag. Check the name, and use "
            "one of the operators =, !=, <, <=, >, >= and `in`."
        )
    for value in clause.values:
        _reject_doubtful(clause, value, connection, has_key, table.c.value == value.text)
    # A param that is null is undefined, so it matches only a search for null itself.
    is_defined = table.c.value != "null"
    if not clause.orders:
        is_equal = _is_one_of(table, clause.values)
        return and_(is_defined, not_(is_equal)) if clause.sign == "!=" else is_equal
    (bound,) = clause.values
    if (number := values.as_number(bound.text)) is not None:
        return _compared(table.c.number, clause, number, connection)
    if not bound.in_quotes and _any_row(connection, has_key, table.c.number.is_not(None)):
        # Compared as text, 900 would count as more than 1k.
        raise clause.error(
            f"compares numbers with {quoted(bound.text)}, which is not a number. Write a number "
            "plainly, like 1000 or 0.5. To compare as text, put quotes around the value."
        )
    return and_(is_defined, _compared(table.c.value, clause, bound.text, connection))


def _is_one_of(table: Table, wanted: list[Value]) -> Condition:
    """Return the SQL condition that a param or tag equals any of some values."""
    spellings: set[str] = set()
    numbers: set[float] = set()
    for value in wanted:
        number, is_whole = value.number, value.typed.lstrip("-").isdigit()
        if number is None or (is_whole and abs(number) >= _LARGEST_EXACT_FLOAT):
            spellings |= value.spellings
        else:
            numbers.add(number)
    as_text = [table.c.value.in_(sorted(spellings))] if spellings else []
    as_number = and_(table.c.number.is_not(None), table.c.number.in_(sorted(numbers)))
    return or_(*as_text, as_number if numbers else false())


def _field_condition(
    column: Any, name: str, clause: Clause, text: str, connection: Connection
) -> Condition:
    """Return the SQL that compares a column of `runs` with a value, read as the column's type."""
    what = f"The value for {clause.name.strip()} in {option('where')}"
    value: Any = text
    if isinstance(column.type, Boolean):
        word = values.choice(text, what, ("true", "false", "yes", "no", "1", "0"))
        value = literal(word in ("true", "yes", "1"))
    elif isinstance(column.type, Timestamp):
        # A date alone stands for the whole day.
        first, last = (values.moment(text, what, end_of_day=end) for end in (False, True))
        if not clause.orders:
            within: Condition = column.between(first, last)
            return not_(within) if clause.sign == "!=" else within
        value = last if clause.sign in (">", "<=") else first
    elif not isinstance(column.type, Text):
        value = values.number(text, what)
        if name == "seed" and re.fullmatch(r"-?\d{1,19}", text, re.ASCII):
            # Floats cannot tell large seeds apart.
            value = int(text) if -(2**63) <= int(text) < 2**63 else value
    return _compared(column, clause, value, connection)
