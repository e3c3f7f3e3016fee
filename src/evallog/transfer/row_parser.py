"""A row of a spreadsheet or a run of a tracker, turned into a request to record."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar

from evallog.basics import values
from evallog.basics.values import Json
from evallog.basics.wording import listed, quoted, rate
from evallog.entries.terms import SPLITS
from evallog.errors import InputError
from evallog.evaluation.requests import COUNTS, RATES, Counts, Rates, RunInfo
from evallog.results.shapes import Git, Origin
from evallog.transfer import spelling
from evallog.transfer.dates import DateParser
from evallog.transfer.names import OUTCOMES, RATE_FIELDS, Layout, Naming, by_our_name, is_seed

T = TypeVar("T")

NEEDED = "A run needs tp, fp, fn and tn; or precision, recall, support and prevalence (or rows)."
# "None" is a fair name for a model or a test set, and "-" a fair note.
_FREE_TEXT = ("model", "test_set", "note")


@dataclass(frozen=True)
class Row:
    """One past run as its source holds it: text, under the source's own names."""

    place: str
    cells: dict[str, str]
    layout: Layout
    git: Git | None = None
    # Why the source itself rules it out.
    left_out: str | None = None
    # A run that failed or never ended, and so may have logged only part of its numbers.
    unfinished: bool = False

    def stated(self, ours: str) -> dict[str, str]:
        found = {name: self.cells[name] for name in self.layout.fields.get(ours, ())}
        if ours in _FREE_TEXT:
            return {name: text for name, text in found.items() if text}
        return {name: text for name, text in found.items() if not spelling.is_absent(text)}

    @property
    def measured(self) -> bool:
        return any(map(self.stated, OUTCOMES))


@dataclass(frozen=True)
class Source:
    # Without any password: it is printed and kept.
    name: str
    rows: Sequence[Row]
    # What a message calls one of its values.
    cell: str


@dataclass(frozen=True)
class PastRun:
    row: Row
    info: RunInfo
    numbers: Counts | Rates
    beta: float | None
    # ROC AUC and average precision, which cannot be worked out from counts.
    areas: Json
    notes: list[str]

    @property
    def origin(self) -> Origin:
        assert self.info.origin is not None
        return self.info.origin


class TooFewNumbers(InputError):
    """A run with too few numbers to work out the rest."""


class RowParser:
    def __init__(
        self,
        experiment: str,
        source: Source,
        naming: Naming,
        default: Mapping[str, Any] | None,
        date_format: str | None = None,
    ) -> None:
        self.experiment, self.source, self.naming = experiment, source, naming
        self.defaults = {k: v for k, v in by_our_name(default, "--default").items() if v}
        dates = (text for row in source.rows for text in row.stated("date").values())
        self._dates = DateParser(dates, date_format)
        decimal_comma = any(
            spelling.has_decimal_comma(text)
            for row in source.rows
            for ours in ("threshold", *RATE_FIELDS)
            for text in row.stated(ours).values()
        )
        self._whole = partial(spelling.whole, decimal_comma=decimal_comma)
        self._param = partial(spelling.param, decimal_comma=decimal_comma)

    def read(self, row: Row) -> PastRun | str:
        """The run, or why the row is not one. A malformed row is an error."""
        if row.left_out:
            return row.left_out
        split = self._split(row)
        if split == "training":
            return "It was measured on the training data."
        try:
            numbers, notes = self._numbers(row)
        except TooFewNumbers:
            if row.unfinished:
                return "It did not finish, and logged only part of its numbers."
            raise
        seed = self._value(row, "seed", partial(self._whole, signed=True))
        info = RunInfo(
            self.experiment,
            self._model(row),
            split=values.optional(values.choice, split, "--split", SPLITS),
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
        reported = self._checked(row, lambda: _reported(numbers))
        areas = {name: self._rate(row, name) for name in ("roc_auc", "average_precision")}
        stated_areas = {name: float(area) for name, area in areas.items() if area is not None}
        info = self._checked(row, info.checked)
        return PastRun(row, info, reported, self._value(row, "beta", _beta), stated_areas, notes)

    def _at(self, row: Row) -> str:
        return f"{self.source.name}, {row.place}"

    def _checked(self, row: Row, check: Callable[[], T]) -> T:
        """The checks of `record`, which speak of its flags, in the words of a row."""
        try:
            return check()
        except InputError as error:
            message = re.sub(r"(?<!\S)--(?=[a-z])", "", error.message)
            raise InputError(f"{self._at(row)}: {message}", error.code) from None

    def _texts(self, row: Row, ours: str) -> list[tuple[str, str, str]]:
        """Each statement of a field: their name, the text, and the words for where it stands."""
        found = [
            (name, text, f"{self._at(row)}, {self.source.cell}{quoted(name)}")
            for name, text in row.stated(ours).items()
        ]
        if not found and ours in self.defaults:
            return [("", self.defaults[ours], f"--default {ours}")]
        return found

    def _value(self, row: Row, ours: str, parse: Callable[[str, str], T]) -> T | None:
        found = {name: parse(text, what) for name, text, what in self._texts(row, ours)}
        return self._only_value(row, ours, found)

    def _rate(self, row: Row, ours: str) -> str | None:
        found = {
            name: spelling.rate(text, what, percent=self.naming.in_percent(ours, name))
            for name, text, what in self._texts(row, ours)
        }
        self._only_value(row, ours, {name: float(share) for name, share in found.items()})
        return next(iter(found.values()), None)

    def _only_value(self, row: Row, ours: str, found: dict[str, T]) -> T | None:
        if len(set(found.values())) > 1:
            raise InputError(
                f"{self._at(row)}: {listed(map(quoted, found))} could each be the {ours}, and they "
                f"differ. Choose one with --map {ours}=NAME."
            )
        return next(iter(found.values()), None)

    def _model(self, row: Row) -> str:
        if model := self._value(row, "model", values.name):
            return model
        raise InputError(
            f"{self._at(row)} names no model. Fill it in, or give --map model=NAME or "
            "--default model=MODEL."
        )

    def _split(self, row: Row) -> str:
        by_names = row.layout.split
        if by_names and not row.stated("split"):
            return by_names
        stated = self._value(row, "split", spelling.split)
        if by_names not in (None, stated):
            raise InputError(
                f"{self._at(row)}: its split is {stated}, but its numbers are named for "
                f"{by_names}. To go by their names, give --map split= with nothing after it."
            )
        return stated or "test"

    def _numbers(self, row: Row) -> tuple[Json, list[str]]:
        """Counts where they are whole; else rates."""
        rates = {name: self._rate(row, name) for name in ("precision", "recall", "prevalence")}
        sizes = {name: self._value(row, name, self._whole) for name in (*COUNTS, "support", "rows")}
        stated: Json = {name: value for name, value in (rates | sizes).items() if value is not None}
        known = dict(stated)
        _derive_from_rows(known)
        if known.get("tn", 0) < 0:
            raise InputError(f"{self._at(row)}: tp, fp and fn add up to more than its rows.")
        if known.keys() >= set(COUNTS):
            counts = {name: known[name] for name in COUNTS}
            return counts, _disagreements(counts, stated)
        if known.keys() >= set(RATES):
            prevalence = stated.get("prevalence")
            if prevalence and not _rounds_to(float(known["prevalence"]), prevalence):
                raise InputError(
                    f"{self._at(row)}: a support of {known['support']:,} in {known['rows']:,} rows "
                    f"is not a prevalence of {prevalence}. Correct one of the three."
                )
            return {name: known[name] for name in RATES}, []
        way = COUNTS if known.keys() & set(COUNTS) else RATES
        lacking = listed(name for name in way if name not in known)
        problem = f"has {listed(stated)}, but lacks {lacking}" if stated else "has no numbers"
        raise TooFewNumbers(
            f"{self._at(row)} {problem}. {NEEDED} Name them with --map OURS=THEIRS, or fill a gap "
            "with --default OURS=VALUE."
        )

    def _settings(self, row: Row, kind: str) -> dict[str, str]:
        prefix, defaults = f"{kind}.", self.defaults.items()
        found = {key.removeprefix(prefix): text for key, text in defaults if key.startswith(prefix)}
        names: dict[str, str] = getattr(row.layout, kind)
        return found | {key: row.cells[name] for key, name in names.items() if row.cells[name]}

    def _params(self, row: Row, seed: int | None) -> Json:
        params = {key: self._param(text) for key, text in self._settings(row, "params").items()}
        # Left among the params, a second name for the seed would make each seed a candidate.
        return {key: each for key, each in params.items() if not (is_seed(key) and each == seed)}


def _beta(text: str, what: str) -> float:
    return values.number(spelling.number(text, what), what, 0, ends=False)


def _reported(numbers: Json) -> Counts | Rates:
    reported = Counts.of(numbers) if "tp" in numbers else Rates.of(numbers)
    # Rates that are impossible together show only here.
    reported.measurement()
    return reported


def _derive_from_rows(known: Json) -> None:
    """Adds what follows exactly from the number of rows."""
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
        if abs(support - round(support)) < 1e-6:
            known["support"] = round(support)


def _rounds_to(exact: float, typed: str) -> bool:
    """Or is cut off to it."""
    last_digit = 10.0 ** min(int(Decimal(typed).as_tuple().exponent), -1)
    return abs(float(typed) - exact) <= max(last_digit, 1e-6)


def _disagreements(counts: Json, stated: Json) -> list[str]:
    """Swapped columns, weighted averages and another positive class all show up here."""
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
    return [f"The source states {listed(found)}. The run goes by the counts."] if found else []
