"""`--where` conditions. Names come from a fixed list and values are bound, never spliced in."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import Boolean, ColumnElement, Table, and_, exists, false, literal, not_, or_
from sqlalchemy.types import Text

from evallog.basics import values
from evallog.basics.wording import quoted, suggestion
from evallog.errors import InputError
from evallog.store.schema import Timestamp, retractions, run_params, run_tags, runs

Condition = ColumnElement[bool]

SETTINGS = {"params": run_params, "tags": run_tags}
_INTERNAL = ("identity", "scores_digest", "class_confusion", "params", "tags")
FIELDS = (*(name for name in runs.columns.keys() if name not in _INTERNAL), "retracted")  # noqa: SIM118

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"([^=!<>]+?)(<=|>=|!=|==|=|<|>|\sin(?=[\s(\[]))(.*)", re.I | re.S)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]*?)\s*(?:,|\Z)""", re.S)
_MOST_ITEMS = 500
_AS_JSON = {"None": "null", "True": "true", "False": "false"}
_EXAMPLE = 'Write it like "recall>=0.7", "params.depth=6" or "model in gbm,rf".'


def field_name(key: str, what: str) -> str:
    """A run's field, `params.K` or `tags.K`. Metrics may also be written `metrics.recall`."""
    group, dot, rest = values.text(key, what).strip().partition(".")
    if dot and rest and group.lower() in SETTINGS:
        return f"{group.lower()}.{rest}"
    name = (rest if group.lower() in ("metrics", "confusion") else group + dot + rest).lower()
    if name not in FIELDS:
        raise InputError(
            f"{what} names {quoted(key.strip())}, which runs do not have.{suggestion(name, FIELDS)}"
            " Use a field or metric of `list --json`, params.NAME or tags.NAME."
        )
    return name


def column_list(columns: str | Iterable[str] | None) -> list[str]:
    names = [name for each in values.several(columns) for name in each.split(",") if name.strip()]
    return list(dict.fromkeys(field_name(name, "--columns") for name in names))


def is_retracted(until: int | None) -> Condition:
    found = exists().where(retractions.c.run_id == runs.c.id)
    return found if until is None else found.where(retractions.c.entry <= until)


def bytewise(column: Any, postgres: bool) -> Any:
    """Text in SQLite's order, whatever the server's collation."""
    return column.collate("C") if postgres and type(column.type) is Text else column


def parse(text: str, until: int | None, postgres: bool) -> Condition:
    found = _CONDITION.fullmatch(values.text(text, "--where").strip())
    if not found or not found[3].strip() or found[3].lstrip()[0] in "<>=!":
        raise InputError(f"--where {quoted(text)} is not a condition. {_EXAMPLE}")
    name, sign, rest = field_name(found[1], "--where"), found[2].strip().lower(), found[3].strip()
    if rest[0] not in "'\"([" and re.search(r"\s(and|or)\s.*[=<>]", rest, re.I):
        raise InputError(f"--where {quoted(text)} has two conditions. Repeat --where for each.")
    items = _items(rest) if sign == "in" else [rest]
    sign = "=" if sign == "in" else sign
    group, _, key = name.partition(".")
    if key:
        table = SETTINGS[group]
        matches = _setting(table, sign, items, postgres)
        return exists().where(table.c.entry == runs.c.entry, table.c.key == key, matches)
    column = is_retracted(until) if name == "retracted" else runs.c[name]
    return or_(false(), *(_field(column, name, sign, _unquoted(item), postgres) for item in items))


def _items(text: str) -> list[str]:
    inner = text[1:-1] if text[0] + text[-1] in ("()", "[]") else text
    items = [item for item in _ITEM.findall(inner) if item]
    if not 0 < len(items) <= _MOST_ITEMS:
        raise InputError(f"`in` takes 1 to {_MOST_ITEMS} values, not {quoted(text)}. {_EXAMPLE}")
    return items


def _unquoted(item: str) -> str:
    return item[1:-1] if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"" else item


def _ordered(column: Any, sign: str, value: Any, postgres: bool) -> Condition:
    column = bytewise(column, postgres) if sign[0] in "<>" else column
    condition: Condition = _OPERATORS[sign](column, value)
    return condition


def _setting(table: Table, sign: str, items: list[str], postgres: bool) -> Condition:
    # A null param is undefined, and so matches only a search for null itself.
    known = table.c.value != "null"
    if sign[0] not in "<>":
        equal = _is_one_of(table, items)
        return and_(known, not_(equal)) if sign == "!=" else equal
    if (number := values.as_number(items[0])) is not None:
        return _ordered(table.c.number, sign, number, postgres)
    return and_(known, _ordered(table.c.value, sign, _unquoted(items[0]), postgres))


def _is_one_of(table: Table, items: list[str]) -> Condition:
    spellings: set[str] = set()
    numbers: set[float] = set()
    for item in items:
        number = values.as_number(item)
        # Floats cannot tell large integers apart, so those are compared as text.
        if number is None or (abs(number) >= 2**53 and item.lstrip("-").isdigit()):
            spellings |= {_unquoted(item), _AS_JSON.get(item, _unquoted(item))}
        else:
            numbers.add(number)
    as_text = [table.c.value.in_(sorted(spellings))] if spellings else []
    as_number = and_(table.c.number.is_not(None), table.c.number.in_(sorted(numbers)))
    return or_(*as_text, as_number if numbers else false())


def _field(column: Any, name: str, sign: str, item: str, postgres: bool) -> Condition:
    what = f"The value for {name} in --where"
    value: Any = item
    if isinstance(column.type, Boolean):
        word = values.choice(item, what, ("true", "false", "yes", "no", "1", "0"))
        value = literal(word in ("true", "yes", "1"))
    elif isinstance(column.type, Timestamp):
        first, last = (values.moment(item, what, end_of_day=end) for end in (False, True))
        if sign[0] not in "<>":
            within: Condition = column.between(first, last)
            return not_(within) if sign == "!=" else within
        value = last if sign in (">", "<=") else first
    elif not isinstance(column.type, Text):
        value = values.number(item, what)
        if name == "seed" and re.fullmatch(r"-?\d{1,19}", item, re.ASCII):
            # Floats cannot tell large seeds apart.
            value = int(item) if -(2**63) <= int(item) < 2**63 else value
    return _ordered(column, sign, value, postgres)
