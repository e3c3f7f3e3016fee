"""Checks what the user gave to `record`, as far as that goes without reading a file or the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from evallog.basics import limits, values
from evallog.basics.messages import Placeholder, option
from evallog.basics.terms import SOURCES, SPLITS, Split
from evallog.basics.values import optional
from evallog.basics.wording import amount, listed
from evallog.entries.events import Cell, Measurement
from evallog.errors import InputError
from evallog.inputs.options import FileOptions
from evallog.results.shapes import Artifact, Origin

_PLACES = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}
# A judgement: where every row was flagged, rounded rates may imply 2% too many false alarms.
_ROUNDING_SLACK = 1.02


@dataclass(frozen=True)
class RunInfo:
    """The user's description of a new run: its experiment, model, and the threshold's origin."""

    experiment: str
    model: str
    seed: int | None = None
    params: Any = field(default_factory=dict)
    tags: Any = field(default_factory=dict)
    note: str | None = None
    split: Split | None = None
    test_set: str | None = None
    threshold: float | None = None
    source: str | None = None
    threshold_from: str | None = None
    origin: Origin | None = None
    model_version: str | None = None
    artifact: Artifact | None = None
    # The id of the promoted run that this run is a rescoring of. It is set from the log.
    rescores: str | None = None

    def checked(self) -> Self:
        """Return a copy of the description with every value checked and converted for storing."""
        sources = (*SOURCES, "unknown") if self.origin else SOURCES
        # A float32 prints fewer digits than it has, and it is the exact value that scores equal.
        threshold: Any = self.threshold
        threshold = threshold.item() if getattr(threshold, "shape", None) == () else threshold
        return replace(
            self,
            experiment=values.experiment(self.experiment),
            model=values.name(self.model, option("model")),
            split=optional(values.choice, self.split, option("split"), SPLITS),
            threshold=optional(values.number, threshold, option("threshold")),
            source=optional(values.choice, self.source, option("threshold_source"), sources),
            threshold_from=optional(values.filled, self.threshold_from, option("threshold_from")),
            test_set=optional(values.name, self.test_set, option("test_set")),
            seed=optional(values.whole, self.seed, option("seed"), -(2**63), 2**63 - 1),
            params=values.settings(self.params, "param"),
            tags=values.settings(self.tags, "tag"),
            note=optional(values.text, self.note, option("note")),
            model_version=optional(_version, self.model_version),
        )


def _version(given: object) -> str:
    return values.name(given if isinstance(given, str) else str(given), option("model_version"))


def required_source(source: str | None) -> str:
    """Return where the user says a threshold came from, or raise an error that asks for it."""
    if source is None:
        raise InputError(
            f"Say where the threshold came from with {option('threshold_source')}: validation, "
            "fixed (a default, chosen without data) or external (training data, production or a "
            "vendor)."
        )
    return source


def _cells(**by_name: float | None) -> list[Cell]:
    cells = [(place, values.plain(by_name[name])) for name, place in _PLACES.items()]
    return [Cell(*place, size, size) for place, size in cells if size != 0]


class ReportedCounts(NamedTuple):
    """A confusion matrix of two classes that was counted outside evallog."""

    tp: int
    fp: int
    fn: int
    tn: int

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        counts = {name: values.whole(given[name], option(name)) for name in cls._fields}
        for kind, first, second in (("positives", "tp", "fn"), ("negatives", "fp", "tn")):
            if not counts[first] + counts[second]:
                raise InputError(
                    f"These counts have only one class: there are no {kind}, since "
                    f"{option(first)} and {option(second)} are both 0. A run needs rows of both."
                )
        return cls(**counts)

    def measurement(self) -> Measurement:
        return Measurement(sum(self), _cells(**self._asdict()))


class Rates(NamedTuple):
    """Precision and recall that were measured outside evallog, with support and prevalence.

    `typed` keeps the digits that the user gave, which tell how the rates were rounded.
    """

    precision: float
    recall: float
    support: int
    prevalence: float
    typed: dict[str, str]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        precision = values.number(given["precision"], option("precision"), 0, 1)
        recall = values.number(given["recall"], option("recall"), 0, 1)
        support = values.whole(given["support"], option("support"), 1)
        prevalence = values.number(given["prevalence"], option("prevalence"), 0, 1, ends=False)
        if (precision == 0) != (recall == 0):
            raise InputError(
                f"{option('precision')} and {option('recall')} are 0 together or not at all, "
                "because both count the hits. Check the two numbers."
            )
        typed = {name: str(given[name]).strip() for name in RATES}
        return cls(precision, recall, support, prevalence, typed)

    def measurement(self) -> Measurement:
        """Return the confusion matrix that the rates imply, without rounding it to whole counts.

        Where there are no hits, the rates do not tell the false alarms, which are then None.
        """
        rows, tp = self.support / self.prevalence, self.recall * self.support
        if rows > limits.COUNT:
            raise InputError(
                f"{option('support')} and {option('prevalence')} imply more than "
                f"{limits.COUNT:,} rows. Check the two numbers."
            )
        fp = tp * (1 - self.precision) / self.precision if self.precision else None
        negatives = rows - self.support
        if fp is not None and fp > negatives * _ROUNDING_SLACK:
            raise InputError(
                f"These rates are impossible together: they imply {amount(fp)} false alarms, but "
                f"only {amount(negatives)} negatives. Check {option('precision')} and "
                f"{option('prevalence')}."
            )
        tn = None if fp is None else max(negatives - fp, 0.0)
        return Measurement(rows, _cells(tp=tp, fp=fp, fn=self.support - tp, tn=tn))


class Files(NamedTuple):
    """A model's predictions as paths or tables. `predictions` is one table with both splits."""

    validation: Any
    test: Any
    predictions: Any
    options: FileOptions

    @property
    def by_role(self) -> dict[str, Any]:
        """Return the tables that were given, under the keys validation, test and predictions."""
        tables = {"validation": self.validation, "test": self.test, "predictions": self.predictions}
        return {role: table for role, table in tables.items() if table is not None}

    def check(self, info: RunInfo) -> None:
        """Raise an error if the given files and options contradict each other."""
        roles, file = self.by_role.keys(), Placeholder("FILE")
        if "predictions" in roles and len(roles) > 1:
            raise InputError(
                f"{option('predictions')} holds both splits; leave out {option('validation')} and "
                f"{option('test')}."
            )
        if "predictions" not in roles and self.options.split_col is not None:
            raise InputError(f"{option('split_col')} goes with {option('predictions', file)}.")
        if self.options.repeat_col is not None and self.options.fold_col is None:
            raise InputError(f"{option('repeat_col')} goes with {option('fold_col')}.")
        if self.options.fold_col is not None and roles == {"test"}:
            raise InputError(
                f"{option('fold_col')} is for out-of-fold predictions, given as "
                f"{option('validation', file)}. For nested cross-validation, record a run for each "
                f"outer fold, and compare with {option('across', True)}."
            )
        implied = "validation" if roles == {"validation"} else "test"
        if info.split not in (None, implied):
            raise InputError(
                f"{option('split')} is for counts and rates; these files make a {implied} run. For "
                f"a validation run give {option('validation')} alone."
            )
        if info.threshold_from is not None:
            if "validation" in roles or info.threshold is not None or info.source is not None:
                raise InputError(
                    f"{option('threshold_from')} goes with {option('test')} alone: the threshold, "
                    "its source and the validation rows all come from that run."
                )
        elif info.threshold is not None and roles == {"test"}:
            required_source(info.source)


Request = ReportedCounts | Rates | Files
COUNTS, RATES = ReportedCounts._fields, ("precision", "recall", "support", "prevalence")


def request_of(info: RunInfo, files: Files, numbers: Mapping[str, Any]) -> Request:
    """Return the files, counts or rates to record. Exactly one kind must be given, and in full."""
    stated = {name for name, value in numbers.items() if value is not None}
    ways = {"counts": COUNTS, "rates": RATES}
    given = [way for way, names in ways.items() if stated & set(names)]
    if files.by_role:
        given.append("files")
    if len(given) != 1:
        problem = f"Both {listed(given)} are given" if given else "There is nothing to record"
        raise InputError(
            f"{problem}. Give one of: {option('validation')} and {option('test')} files; "
            f"{listed(map(option, COUNTS))}; or {listed(map(option, RATES))}."
        )
    if given == ["files"]:
        files.check(info)
        return files
    if lacking := [option(name) for name in ways[given[0]] if name not in stated]:
        raise InputError(f"A run from {given[0]} also needs {listed(lacking)}.")
    if files.options.in_use or info.threshold_from:
        keyword = next(iter(files.options.in_use), "threshold_from")
        raise InputError(f"{option(keyword)} needs prediction files, not {given[0]}.")
    required_source(info.source)
    return ReportedCounts.of(numbers) if given == ["counts"] else Rates.of(numbers)
