"""Defines how a number may be written, for options, single cells and whole columns alike.

The patterns suit both Python's `re` and Arrow's RE2.
"""

import math
import re
import unicodedata

MARKS = ".,"
_SPACERS = " '’"


def pattern(decimal: str, *, formatted: bool = True) -> str:
    """Return a regular expression for a number with the given decimal mark.

    With `formatted`, the number may also group its thousands and end in a % sign.
    """
    digits, ending = "[0-9]+", "[eE][+-]?[0-9]+"
    if formatted:
        digits += f"|[1-9][0-9]{{0,2}}({separators(decimal)}[0-9]{{3}})+"
        ending += "| ?%"
    return f"^[+-]?(({digits})([{decimal}][0-9]*)?|[{decimal}][0-9]+)({ending})?$"


def separators(decimal: str) -> str:
    """Return a regular expression for the characters that may separate thousands."""
    return f"[{MARKS.replace(decimal, '')}{_SPACERS}]"


def rewrites(decimal: str) -> list[tuple[str, str]]:
    """Return the substitutions that turn a formatted number into one that `float` reads."""
    return [(separators(decimal), ""), (f"[{decimal}]", "."), ("%", "e-2")]


_PLAIN = re.compile(pattern(".", formatted=False))


def as_number(value: object) -> float | None:
    """Return a number or its plain text as a finite float, or None for anything else."""
    spelled = str(value).strip()
    if _PLAIN.fullmatch(spelled) and math.isfinite(number := float(spelled)):
        return number + 0.0
    return None


def normalized(text: str) -> str:
    """Replace full-width digits, unusual spaces and the typographic minus by their ASCII forms."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def readings(text: str, *, formatted: bool = True) -> dict[str, str]:
    """Return each way to read a number's text, by the decimal mark that the reading assumes.

    "1,234" gives 1234 under a decimal point and 1.234 under a decimal comma. No digit is lost.
    """
    found = {}
    for mark in MARKS:
        plain = normalized(text)
        if re.fullmatch(pattern(mark, formatted=formatted), plain):
            for old, new in rewrites(mark):
                plain = re.sub(old, new, plain)
            if as_number(plain) is not None:
                found[mark] = plain
    return found
