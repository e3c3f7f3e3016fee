"""One request to record, checked as far as it can be without reading a file or the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from evallog.basics import limits, values
from evallog.basics.values import optional
from evallog.basics.wording import amount, flag, listed
from evallog.entries.events import Cell, Measurement
from evallog.entries.terms import SOURCES, SPLITS, Split
from evallog.errors import InputError
from evallog.inputs.options import FileOptions
from evallog.results.shapes import Artifact, Origin

_PLACES = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}


@dataclass(frozen=True)
class RunInfo:
    """What the user says about a run, whatever it is measured from."""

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
    # Set from the log: the holder of an alias whose threshold is borrowed.
    rescores: str | None = None

    def checked(self) -> Self:
        """With every value checked, and in the form in which it is kept."""
        sources = (*SOURCES, "unknown") if self.origin else SOURCES
        # A float32 prints fewer digits than it has, and it is the exact value that scores equal.
        threshold: Any = self.threshold
        threshold = threshold.item() if getattr(threshold, "shape", None) == () else threshold
        return replace(
            self,
            experiment=values.experiment(self.experiment),
            model=values.name(self.model, "--model"),
            split=optional(values.choice, self.split, "--split", SPLITS),
            threshold=optional(values.number, threshold, "--threshold"),
            source=optional(values.choice, self.source, "--threshold-source", sources),
            threshold_from=optional(values.filled, self.threshold_from, "--threshold-from"),
            test_set=optional(values.name, self.test_set, "--test-set"),
            seed=optional(values.whole, self.seed, "--seed", -(2**63), 2**63 - 1),
            params=values.settings(self.params, "param"),
            tags=values.settings(self.tags, "tag"),
            note=optional(values.text, self.note, "--note"),
            model_version=optional(_version, self.model_version),
        )


def _version(given: object) -> str:
    return values.name(given if isinstance(given, str) else str(given), "--model-version")


def required_source(source: str | None) -> str:
    if source is None:
        raise InputError(
            "Say where the threshold came from with --threshold-source: validation, fixed (a "
            "default, chosen without data) or external (training data, production or a vendor)."
        )
    return source


def _cells(**by_name: float | None) -> list[Cell]:
    cells = [(place, values.plain(by_name[name])) for name, place in _PLACES.items()]
    return [Cell(*place, size, size) for place, size in cells if size != 0]


class ReportedCounts(NamedTuple):
    """A confusion matrix from elsewhere."""

    tp: int
    fp: int
    fn: int
    tn: int

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        counts = {name: values.whole(given[name], flag(name)) for name in cls._fields}
        for kind, first, second in (("positives", "tp", "fn"), ("negatives", "fp", "tn")):
            if not counts[first] + counts[second]:
                raise InputError(
                    f"These counts have only one class: there are no {kind}, since --{first} and "
                    f"--{second} are both 0."
                )
        return cls(**counts)

    def measurement(self) -> Measurement:
        return Measurement(sum(self), _cells(**self._asdict()))


class Rates(NamedTuple):
    """Rates from elsewhere. `typed` keeps their digits, which tell how they were rounded."""

    precision: float
    recall: float
    support: int
    prevalence: float
    typed: dict[str, str]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        precision, recall = (values.number(given[name], flag(name), 0, 1) for name in RATES[:2])
        support = values.whole(given["support"], "--support", 1)
        prevalence = values.number(given["prevalence"], "--prevalence", 0, 1, ends=False)
        if (precision == 0) != (recall == 0):
            raise InputError(
                "--precision and --recall are 0 together or not at all: both count hits."
            )
        typed = {name: str(given[name]).strip() for name in RATES}
        return cls(precision, recall, support, prevalence, typed)

    def measurement(self) -> Measurement:
        """Cells that are not rounded to whole counts. With no hits, false alarms are unknown."""
        rows, tp = self.support / self.prevalence, self.recall * self.support
        if rows > limits.COUNT:
            raise InputError(f"--support and --prevalence imply more than {limits.COUNT:,} rows.")
        fp = tp * (1 - self.precision) / self.precision if self.precision else None
        negatives = rows - self.support
        # Rounded rates may overshoot a little where every row was flagged.
        if fp is not None and fp > negatives * 1.02:
            raise InputError(
                f"These rates are impossible together: they imply {amount(fp)} false alarms, but "
                f"only {amount(negatives)} negatives. Check --precision and --prevalence."
            )
        tn = None if fp is None else max(negatives - fp, 0.0)
        return Measurement(rows, _cells(tp=tp, fp=fp, fn=self.support - tp, tn=tn))


class Files(NamedTuple):
    """Predictions, as paths or tables. `predictions` holds both splits."""

    validation: Any
    test: Any
    predictions: Any
    options: FileOptions

    @property
    def by_role(self) -> dict[str, Any]:
        return {
            role: each
            for role, each in zip(self._fields[:3], self, strict=False)
            if each is not None
        }

    def check(self, info: RunInfo) -> None:
        roles = self.by_role.keys()
        if "predictions" in roles and len(roles) > 1:
            raise InputError("--predictions holds both splits; leave out --validation and --test.")
        if "predictions" not in roles and self.options.split_col is not None:
            raise InputError("--split-col goes with --predictions FILE.")
        if self.options.repeat_col is not None and self.options.fold_col is None:
            raise InputError("--repeat-col goes with --fold-col.")
        if self.options.fold_col is not None and roles == {"test"}:
            raise InputError(
                "--fold-col is for out-of-fold predictions, given as --validation FILE. For "
                "nested cross-validation, record a run for each outer fold, and compare --across."
            )
        implied = "validation" if roles == {"validation"} else "test"
        if info.split not in (None, implied):
            raise InputError(
                f"--split is for counts and rates; these files make a {implied} run. For a "
                "validation run give --validation alone."
            )
        if info.threshold_from is not None:
            if "validation" in roles or info.threshold is not None or info.source is not None:
                raise InputError(
                    "--threshold-from goes with --test alone: the threshold, its source and the "
                    "validation rows all come from that run."
                )
        elif info.threshold is not None and roles == {"test"}:
            required_source(info.source)


Request = ReportedCounts | Rates | Files
COUNTS, RATES = ReportedCounts._fields, Rates._fields[:4]


def request_of(info: RunInfo, files: Files, numbers: Mapping[str, Any]) -> Request:
    """An error unless just one way to record is given, and whole."""
    stated = {name for name, value in numbers.items() if value is not None}
    ways = {"counts": COUNTS, "rates": RATES}
    given = [way for way, names in ways.items() if stated & set(names)]
    given += ["files"] if files.by_role else []
    if len(given) != 1:
        raise InputError(
            f"{f'Both {listed(given)} are given' if given else 'There is nothing to record'}. "
            "Give one of: --validation and --test files; --tp --fp --fn --tn; or --precision "
            "--recall --support --prevalence."
        )
    if given == ["files"]:
        files.check(info)
        return files
    if lacking := [flag(name) for name in ways[given[0]] if name not in stated]:
        raise InputError(f"A run from {given[0]} also needs {listed(lacking)}.")
    if extra := files.options.in_use or ["threshold_from"] * bool(info.threshold_from):
        raise InputError(f"{flag(extra[0])} needs prediction files, not {given[0]}.")
    required_source(info.source)
    return ReportedCounts.of(numbers) if given == ["counts"] else Rates.of(numbers)
