"""Reads the text of one `where` condition, and spots values that may be a slip of the user's.

A value is everything after the operator. So "params.depth>4, recall>0.9" reads as one condition
whose value is "4, recall>0.9". Such a value is called doubtful here.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from evallog.basics import numerals, values
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.errors import InputError

_CONDITION = re.compile(
    r"(?P<name>[^=!<>]+?)(?P<sign><=|>=|!=|==|=|<|>|\sin(?=[\s(\[]))(?P<rest>.*)", re.I | re.S
)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]*?)\s*(?:,|\Z)""", re.S)
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
# Signs that join conditions or values, and a quote that opens a value but does not enclose it.
_JOINED = re.compile(r"""[<>=,;&|()\[\]]|\s(and|or|in)\s|^['"]""", re.I)
# In a list, "1,000" would otherwise be read as the two values 1 and 0.
_THOUSANDS = re.compile(r"(?<![\w.])[1-9][0-9]{0,2}(,[0-9]{3})*,0[0-9]{2}(?!\w)")
# Old versions of SQLite take at most 999 values in one statement.
_MOST_ITEMS = 500
_EXAMPLE = 'Write it like "recall>=0.7", "params.depth=6" or "model in gbm,rf".'


@dataclass(frozen=True)
class Value:
    """One value of a condition, as the user typed it, with any quotes around it."""

    typed: str

    @property
    def text(self) -> str:
        """Return the value without the quotes around it."""
        typed = self.typed
        enclosed = len(typed) > 1 and typed[0] == typed[-1] and typed[0] in "'\""
        return typed[1:-1] if enclosed else typed

    @property
    def in_quotes(self) -> bool:
        return _QUOTED.fullmatch(self.typed) is not None

    @property
    def number(self) -> float | None:
        return values.as_number(self.typed)

    @property
    def spellings(self) -> set[str]:
        """Return the stored texts of a param or tag that equal this value: TRUE matches true."""
        spellings = {self.text}
        if self._as_json is not None:
            spellings.add(self._as_json)
        elif self.typed.isalpha():
            spellings.add(values.setting_text(values.typed_param(self.typed)))
        return spellings

    @property
    def doubtful(self) -> bool:
        """Return whether the value looks like several things, or like a formatted number."""
        if self.in_quotes or self.number is not None or self._as_json is not None:
            return False
        return bool(_JOINED.search(self.typed) or self.is_formatted_number)

    @property
    def is_formatted_number(self) -> bool:
        """Return whether the value is a number written as 1,000, 0,5, 1_000 or 10%."""
        return self.number is None and bool(numerals.readings(self.typed.replace("_", " ")))

    @property
    def _as_json(self) -> str | None:
        """Return a list or an object in the spelling in which params are stored, or else None."""
        if self.typed.startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                return values.setting_text(json.loads(self.typed))
        return None


@dataclass(frozen=True)
class Clause:
    """One condition, split into a field's name, an operator, and the values to compare with."""

    typed: str
    name: str
    # `in` is kept as "=", with several values.
    sign: str
    values: list[Value]

    @property
    def orders(self) -> bool:
        """Return whether the operator is one of <, <=, > and >=."""
        return self.sign.startswith(("<", ">"))

    def error(self, problem: str) -> InputError:
        return InputError(f"{option('where')} {quoted(self.typed)} {problem}")

    def doubt_error(self, value: Value) -> InputError:
        """Return the error that says how to retype a value which cannot be taken as it stands."""
        if value.is_formatted_number:
            advice = "Write a number plainly, like 1000 or 0.5."
        else:
            advice = (
                f"Repeat {option('where')} for each condition, and write several values like "
                '"model in gbm,rf".'
            )
        return self.error(
            f"cannot be read: {quoted(value.typed)} is not one plain value. {advice} If you mean "
            "exactly that text, put quotes around the value."
        )


def split_condition(text: str) -> Clause:
    """Split a condition such as "recall>=0.7" into its name, operator and values."""
    found = _CONDITION.fullmatch(values.text(text, option("where")).strip())
    rest = found["rest"].strip() if found else ""
    if not found or not rest or rest[0] in "<>=!":
        raise InputError(f"{option('where')} {quoted(text)} is not a condition. {_EXAMPLE}")
    sign = found["sign"].strip().lower()
    if sign != "in":
        return Clause(text, found["name"], sign, [Value(rest)])
    listed = rest[1:-1] if rest[0] + rest[-1] in ("()", "[]") else rest
    items = [Value(item) for item in _ITEM.findall(listed) if item]
    clause = Clause(text, found["name"], "=", items)
    if not 0 < len(items) <= _MOST_ITEMS:
        raise clause.error(f"cannot be used: `in` takes 1 to {_MOST_ITEMS} values. {_EXAMPLE}")
    if thousands := _THOUSANDS.search(_QUOTED.sub("", listed)):
        raise clause.error(
            f"is ambiguous: {thousands[0]} may be one number or several. Write numbers without "
            "separators, like 1000, and put a space after each comma between values."
        )
    return clause
