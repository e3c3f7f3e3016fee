"""How numbers are written. Options, single cells and whole columns are all read by these rules.

The patterns suit both Python's `re` and Arrow's RE2.
"""

import math
import re
import unicodedata

MARKS = ".,"
_SPACERS = " '’"


def pattern(decimal: str, *, formatted: bool = True) -> str:
    """A number with this decimal mark. A formatted one may have thousands groups and a % sign."""
    digits, ending = "[0-9]+", "[eE][+-]?[0-9]+"
    if formatted:
        digits += f"|[1-9][0-9]{{0,2}}({separators(decimal)}[0-9]{{3}})+"
        ending += "| ?%"
    return f"^[+-]?(({digits})([{decimal}][0-9]*)?|[{decimal}][0-9]+)({ending})?$"


def separators(decimal: str) -> str:
    """What may stand between thousands."""
    return f"[{MARKS.replace(decimal, '')}{_SPACERS}]"


def rewrites(decimal: str) -> list[tuple[str, str]]:
    """The substitutions that turn a formatted number into one that `float` reads."""
    return [(separators(decimal), ""), (f"[{decimal}]", "."), ("%", "e-2")]


_PLAIN = re.compile(pattern(".", formatted=False))


def as_number(value: object) -> float | None:
    """The finite number that a value is or plainly spells, if any."""
    spelled = str(value).strip()
    if _PLAIN.fullmatch(spelled) and math.isfinite(number := float(spelled)):
        return number + 0.0
    return None


def normalized(text: str) -> str:
    """With ASCII for full-width digits, odd spaces and the typographic minus."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def readings(text: str, *, formatted: bool = True) -> dict[str, str]:
    """By each decimal mark that fits, the number in plain form with all its digits."""
    found = {}
    for mark in MARKS:
        plain = normalized(text)
        if re.fullmatch(pattern(mark, formatted=formatted), plain):
            for old, new in rewrites(mark):
                plain = re.sub(old, new, plain)
            if as_number(plain) is not None:
                found[mark] = plain
    return found
