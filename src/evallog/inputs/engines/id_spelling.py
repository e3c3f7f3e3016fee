"""Spells ids inside an engine as `inputs.columns.ids.id_text` spells the ids that were fetched.

The id 17 may be stored as an integer in one table, as 17.0 in another and as " 17" in a third.
"""

from typing import NamedTuple

import narwhals as nw

from evallog.inputs.engines.table import Frame, collect

_TIME = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d"
_SCIENTIFIC = r"^[0-9](\.[0-9]+)?e\+(0[0-9]|1[0-7])$"
# Text without any of these is already in its one spelling.
_MAY_NEED_RESPELLING = r"^\s|\s$|^$|\.0+$|e\+|\d:\d\d:\d"


class IdColumn(NamedTuple):
    """One id column of a table in an engine."""

    key: str
    dtype: nw.dtypes.DType
    # No id is empty, and equal ids have equal values, so the engine can compare them as they are.
    is_clean: bool

    @classmethod
    def of(cls, frame: Frame, key: str) -> "IdColumn":
        """Scan an id column once to learn whether its ids need respelling, which is costly to do
        for all.
        """
        dtype, value = frame.collect_schema()[key], nw.col(key)
        unclean = value.is_null()
        if dtype.is_float():
            unclean = unclean | value.is_nan()
        elif _is_text(dtype):
            unclean = unclean | value.cast(nw.String).str.contains(_MAY_NEED_RESPELLING)
        return cls(
            key, dtype, not collect(frame.select(unclean.cast(nw.Int64).sum()))[0][0].as_py()
        )

    def with_text(self, frame: Frame, name: str) -> Frame:
        """Add the ids as text in one spelling, under `name`. A missing id is the empty text."""
        if self.dtype.is_integer() or (self.is_clean and _is_text(self.dtype)):
            return frame.with_columns(nw.col(self.key).cast(nw.String).fill_null("").alias(name))
        text = nw.col(name)
        steps = [_float_as_text(self.key) if self.dtype.is_float() else nw.col(self.key)]
        steps.append(text.cast(nw.String).fill_null("").str.strip_chars())
        if _is_text(self.dtype):
            is_scientific = text.str.contains(_SCIENTIFIC)
            number = nw.when(is_scientific).then(text).cast(nw.Float64).cast(nw.Int64)
            steps.append(nw.when(is_scientific).then(number.cast(nw.String)).otherwise(text))
        without_zone = text.str.replace_all("T", " ").str.replace_all(r"(Z|\+00(:?00)?)$", "")
        steps.append(nw.when(text.str.contains(_TIME)).then(without_zone).otherwise(text))
        # In text, 1.1 and 1.10 may be two ids. In a column of decimals they cannot be.
        fraction = r"\d+" if self.dtype == nw.Decimal else "0+"
        is_padded = text.str.contains(rf"^-?\d+\.{fraction}$|{_TIME}\.\d+$")
        steps.append(nw.when(is_padded).then(text.str.replace_all(r"\.?0+$", "")).otherwise(text))
        steps.append(text.str.replace_all(" 00:00:00$", ""))
        for step in steps:
            frame = frame.with_columns(step.alias(name))
        return frame


def _is_text(dtype: nw.dtypes.DType) -> bool:
    return dtype in (nw.String, nw.Categorical, nw.Enum)


def _float_as_text(key: str) -> nw.Expr:
    """Return whole numbers without a decimal point or an exponent, and NaN as null."""
    number = nw.col(key).cast(nw.Float64)
    # Polars works out every branch for every row, so each cast gets only the rows that it can take.
    small = nw.when(number.abs() < 2.0**63).then(number)
    whole = nw.when(small == small.floor()).then(small).cast(nw.Int64).cast(nw.String)
    return nw.coalesce(whole, nw.when(~number.is_nan()).then(number).cast(nw.String))
