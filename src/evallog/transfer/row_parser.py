"""Turns a row of a spreadsheet, or a run of MLflow, into a request to record a past run."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, TypeVar

from evallog.basics import values
from evallog.basics.messages import naming_fields, option
from evallog.basics.terms import SPLITS
from evallog.basics.values import Json
from evallog.basics.wording import listed, quoted, rate
from evallog.errors import InputError
from evallog.evaluation.requests import COUNTS, RATES, Rates, ReportedCounts, RunInfo
from evallog.results.shapes import Git, Origin
from evallog.transfer import spelling
from evallog.transfer.dates import DateParser
from evallog.transfer.names import (
    AREAS,
    OUTCOMES,
    RATE_FIELDS,
    Layout,
    Naming,
    by_evallog_name,
    is_seed,
)

T = TypeVar("T")

NEEDED = "A run needs tp, fp, fn and tn; or precision, recall, support and prevalence (or rows)."
# "None" is a fair name for a model or a test set, and "-" a fair note.
_FREE_TEXT = ("model", "test_set", "note")
# A judgement: how far a rate that went through 32-bit floats may be from the exact value.
_FLOAT_ERROR = 1e-6
_OTHER_CLASS = {"tp": "tn", "fp": "fn", "fn": "fp", "tn": "tp"}


@dataclass(frozen=True)
class Row:
    """One past run as a spreadsheet or MLflow holds it: text, under that source's own names."""

    place: str
    cells: dict[str, str]
    layout: Layout
    git: Git | None = None
    # Why the run is skipped, if the source itself shows that it cannot be imported.
    left_out: str | None = None
    # A run that failed or never ended, and so may have logged only part of its numbers.
    unfinished: bool = False

    def stated(self, field: str) -> dict[str, str]:
        """Return this row's non-empty cells for `field`, keyed by the source's column names."""
        found = {name: self.cells[name] for name in self.layout.fields.get(field, ())}
        if field in _FREE_TEXT:
            return {name: text for name, text in found.items() if text}
        return {name: text for name, text in found.items() if not spelling.is_absent(text)}

    @property
    def measured(self) -> bool:
        return any(map(self.stated, OUTCOMES))


@dataclass(frozen=True)
class Source:
    """A spreadsheet or an MLflow experiment, read into one row for each past run."""

    # It is printed and kept in the log, so it holds no password.
    name: str
    rows: Sequence[Row]
    # The word that a message puts before the name of a value, such as "column ".
    cell: str


@dataclass(frozen=True)
class PastRun:
    """An imported run that has been parsed and checked, and is ready to be recorded."""

    row: Row
    info: RunInfo
    numbers: ReportedCounts | Rates
    beta: float | None
    # ROC AUC and average precision, which cannot be worked out from counts.
    areas: Json
    notes: list[str]

    @property
    def origin(self) -> Origin:
        assert self.info.origin is not None
        return self.info.origin


class TooFewNumbers(InputError):
    """Raised for an imported run that has neither all four counts nor all four rates."""


class _Statement(NamedTuple):
    """One cell that gives a field of a past run, or the user's default for that field."""

    # The source's name for the cell. It is empty for a default.
    name: str
    text: str
    # Where the cell is, in the words of an error message.
    place: str


class _Numbers(NamedTuple):
    """The counts or the rates of a past run, with notes on anything odd about them."""

    values: Json
    notes: list[str]
    # Whether the source's counts were those of the other class, and were turned round.
    classes_swapped: bool = False


class RowParser:
    """Parses the rows of one source, with one reading of its dates and its decimal mark."""

    def __init__(
        self,
        experiment: str,
        source: Source,
        naming: Naming,
        default: Mapping[str, Any] | None,
        date_format: str | None = None,
    ) -> None:
        self.experiment, self.source, self.naming = experiment, source, naming
        self.defaults = {
            field: text for field, text in by_evallog_name(default, "default").items() if text
        }
        dates = (text for row in source.rows for text in row.stated("date").values())
        self._dates = DateParser(dates, date_format)
        decimal_comma = any(
            spelling.has_decimal_comma(text)
            for row in source.rows
            for field in ("threshold", *RATE_FIELDS)
            for text in row.stated(field).values()
        )
        self._whole = partial(spelling.whole, decimal_comma=decimal_comma)
        self._param = partial(spelling.param, decimal_comma=decimal_comma)

    def read(self, row: Row) -> PastRun | str:
        """Return the run in a row, or the reason for skipping the row. Raise if it is malformed."""
        if row.left_out:
            return row.left_out
        split = self._split(row)
        if split == "training":
            return "The run is skipped, as it was measured on the training data."
        try:
            numbers = self._numbers(row)
        except TooFewNumbers:
            if row.unfinished:
                return "The run did not finish, and logged only part of its numbers."
            raise
        seed = self._value(row, "seed", partial(self._whole, signed=True))
        info = RunInfo(
            self.experiment,
            self._model(row),
            split=values.optional(values.choice, split, "The split", SPLITS),
            threshold=self._value(row, "threshold", spelling.number),
            source=self._value(row, "threshold_source", spelling.source) or "unknown",
            test_set=self._value(row, "test_set", values.name),
            seed=seed,
            params=self._params(row, seed),
            tags=self._settings(row, "tags"),
            note=self._value(row, "note", values.text),
            origin={
                "source": self.source.name,
                "id": self._value(row, "id", values.name),
                "at": self._value(row, "date", self._dates.read),
                "by": self._value(row, "user", values.name),
            },
        )
        reported = self._checked(row, lambda: _reported(numbers.values))
        areas = {name: self._rate(row, name) for name in AREAS}
        if numbers.classes_swapped:
            # MLflow 2 worked it out from the scores of the other class. ROC AUC is symmetric.
            areas["average_precision"] = None
        stated_areas = {name: float(area) for name, area in areas.items() if area is not None}
        info = self._checked(row, info.checked)
        beta = self._value(row, "beta", _beta)
        return PastRun(row, info, reported, beta, stated_areas, numbers.notes)

    def _place(self, row: Row) -> str:
        return f"{self.source.name}, {row.place}"

    def _checked(self, row: Row, check: Callable[[], T]) -> T:
        """Run a check of `record`, so that an error names the row and its fields, not options."""
        try:
            with naming_fields():
                return check()
        except InputError as error:
            message = re.sub(r"(?<!\S)--(?=[a-z])", "", error.message)
            raise InputError(f"{self._place(row)}: {message}", error.code) from None

    def _statements(self, row: Row, field: str) -> list[_Statement]:
        found = [
            _Statement(name, text, f"{self._place(row)}, {self.source.cell}{quoted(name)}")
            for name, text in row.stated(field).items()
        ]
        if not found and field in self.defaults:
            return [_Statement("", self.defaults[field], f"The default {field}")]
        return found

    def _value(self, row: Row, field: str, parse: Callable[[str, str], T]) -> T | None:
        found = {name: parse(text, what) for name, text, what in self._statements(row, field)}
        return self._only_value(row, field, found)

    def _rate(self, row: Row, field: str) -> str | None:
        found = {
            name: spelling.rate(text, what, percent=self.naming.in_percent(field, name))
            for name, text, what in self._statements(row, field)
        }
        self._only_value(row, field, {name: float(share) for name, share in found.items()})
        return next(iter(found.values()), None)

    def _only_value(self, row: Row, field: str, found: dict[str, T]) -> T | None:
        if len(set(found.values())) > 1:
            raise InputError(
                f"{self._place(row)}: {listed(map(quoted, found))} could each be the {field}, "
                f"and they differ. Choose one with {option('map', {field: 'NAME'})}."
            )
        return next(iter(found.values()), None)

    def _model(self, row: Row) -> str:
        if model := self._value(row, "model", values.name):
            return model
        raise InputError(
            f"{self._place(row)} names no model. Fill it in, or give "
            f"{option('map', {'model': 'NAME'})} or {option('default', {'model': 'MODEL'})}."
        )

    def _split(self, row: Row) -> str:
        by_names = row.layout.split
        if by_names and not row.stated("split"):
            return by_names
        stated = self._value(row, "split", spelling.split)
        if by_names not in (None, stated):
            raise InputError(
                f"{self._place(row)}: its split is {stated}, but its numbers are named for "
                f"{by_names}. To go by their names, give {option('map', {'split': ''})}, which "
                "reads no split."
            )
        return stated or "test"

    def _numbers(self, row: Row) -> _Numbers:
        """Return a row's four counts if it has them all, or else its four rates."""
        rates = {name: self._rate(row, name) for name in ("precision", "recall", "prevalence")}
        sizes = {name: self._value(row, name, self._whole) for name in (*COUNTS, "support", "rows")}
        stated: Json = {name: value for name, value in (rates | sizes).items() if value is not None}
        known = dict(stated)
        _derive_from_rows(known)
        if known.get("tn", 0) < 0:
            raise InputError(
                f"{self._place(row)}: tp, fp and fn add up to more than its rows. Correct one of "
                "those numbers."
            )
        if known.keys() >= set(COUNTS):
            counts = {name: known[name] for name in COUNTS}
            return _for_the_positive_class(counts, stated, row.layout)
        if known.keys() >= set(RATES):
            prevalence = stated.get("prevalence")
            if prevalence and not _rounds_to(float(known["prevalence"]), prevalence):
                raise InputError(
                    f"{self._place(row)}: a support of {known['support']:,} in {known['rows']:,} "
                    f"rows is not a prevalence of {prevalence}. Correct one of the three."
                )
            return _Numbers({name: known[name] for name in RATES}, [])
        way = COUNTS if known.keys() & set(COUNTS) else RATES
        lacking = listed(name for name in way if name not in known)
        problem = f"has {listed(stated)}, but lacks {lacking}" if stated else "has no numbers"
        raise TooFewNumbers(
            f"{self._place(row)} {problem}. {NEEDED} Say where they are with "
            f"{option('map', {'FIELD': 'NAME'})}, or fill a gap with "
            f"{option('default', {'FIELD': 'VALUE'})}."
        )

    def _settings(self, row: Row, kind: str) -> dict[str, str]:
        prefix, defaults = f"{kind}.", self.defaults.items()
        found = {key.removeprefix(prefix): text for key, text in defaults if key.startswith(prefix)}
        names: dict[str, str] = getattr(row.layout, kind)
        return found | {key: row.cells[name] for key, name in names.items() if row.cells[name]}

    def _params(self, row: Row, seed: int | None) -> Json:
        params = {key: self._param(text) for key, text in self._settings(row, "params").items()}
        # Left among the params, a second name for the seed would make each seed a candidate.
        return {key: item for key, item in params.items() if not (is_seed(key) and item == seed)}


def _beta(text: str, what: str) -> float:
    return values.number(spelling.number(text, what), what, 0, ends=False)


def _reported(numbers: Json) -> ReportedCounts | Rates:
    reported = ReportedCounts.of(numbers) if "tp" in numbers else Rates.of(numbers)
    # Rates that are impossible together show only here.
    reported.measurement()
    return reported


def _derive_from_rows(known: Json) -> None:
    """Add the tn, prevalence or support that follows exactly from a run's number of rows."""
    rows = known.get("rows")
    if not rows:
        return
    if known.keys() >= {"tp", "fp", "fn"}:
        known.setdefault("tn", rows - known["tp"] - known["fp"] - known["fn"])
    if "support" in known:
        # A rounded prevalence would imply another number of rows, and so another test set.
        known["prevalence"] = repr(known["support"] / rows)
    elif "prevalence" in known:
        support = float(known["prevalence"]) * rows
        if abs(support - round(support)) < _FLOAT_ERROR:
            known["support"] = round(support)


def _rounds_to(exact: float, typed: str) -> bool:
    """Return whether an exact rate, rounded or cut off to the typed digits, gives that text."""
    last_digit = 10.0 ** min(int(Decimal(typed).as_tuple().exponent), -1)
    return abs(float(typed) - exact) <= max(last_digit, _FLOAT_ERROR)


def _for_the_positive_class(counts: Json, stated: Json, layout: Layout) -> _Numbers:
    """Check a run's counts against its stated rates, and mend MLflow 2's choice of class.

    MLflow 2's `evaluate` takes its four counts without regard to `pos_label`, though its precision
    and recall honour it. Where those rates fit only the other class, the counts are turned round.
    Elsewhere either the counts or the rates may be at fault, so the run only gets a note.
    """
    disagreements = _disagreements(counts, stated)
    if not disagreements:
        return _Numbers(counts, [])
    swapped = {name: counts[_OTHER_CLASS[name]] for name in COUNTS}
    rates_fit_other_class = stated.keys() >= {"precision", "recall"} and not _disagreements(
        swapped, stated
    )
    if rates_fit_other_class and layout.is_from_mlflow_evaluate:
        note = (
            "MLflow logged the four counts for the other class than its precision and recall, as "
            "its version 2 does under `pos_label`. The counts were turned round to match."
        )
        return _Numbers(swapped, [note], classes_swapped=True)
    note = f"The source states {listed(disagreements)}. The run goes by the counts."
    if rates_fit_other_class:
        note += " The stated rates fit the other class, so check which class is the positive one."
    return _Numbers(counts, [note])


def _disagreements(counts: Json, stated: Json) -> list[str]:
    """Describe each stated rate or total that a run's four counts contradict.

    Swapped columns, weighted averages and another positive class all show up in this way.
    """
    tp, fp, fn, _ = counts.values()
    rows = sum(counts.values())
    shares = {"precision": (tp, tp + fp), "recall": (tp, tp + fn), "prevalence": (tp + fn, rows)}
    found = [
        f"{name} {stated[name]} where the counts give {total}"
        for name, total in {"support": tp + fn, "rows": rows}.items()
        if stated.get(name, total) != total
    ]
    for name, (part, total) in shares.items():
        if name in stated and total and not _rounds_to(part / total, stated[name]):
            found.append(f"{name} {stated[name]} where the counts give {rate(part / total)}")
    return found
