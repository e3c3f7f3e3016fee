"""What the log holds, as frozen dataclasses that go to and from its entries."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

from evallog.values import canonical, plain

Json = dict[str, Any]

METRICS = (
    "fbeta",
    "f1",
    "precision",
    "recall",
    "specificity",
    "accuracy",
    "balanced_accuracy",
    "gmean",
    "mcc",
    "average_precision",
    "roc_auc",
    "expected_cost",
)
PLAN_METRICS = ("fbeta", "balanced_accuracy", "gmean", "mcc", "expected_cost")
SPLITS = ("validation", "test")
SOURCES = ("validation", "fixed", "external", "test")
DEFAULT_THRESHOLD = 0.5


def direction(metric: str) -> int:
    """1 where more is better, -1 where less is."""
    return -1 if metric == "expected_cost" else 1


@dataclass(frozen=True)
class Entry:
    """One link of the chain. `body` is the canonical JSON text that `digest` covers."""

    number: int
    body: str
    digest: str

    @cached_property
    def facts(self) -> Json:
        facts: Json = json.loads(self.body)
        return facts

    @property
    def kind(self) -> str:
        return str(self.facts["kind"])


@dataclass(frozen=True)
class Terms:
    """What a plan commits to. Runs are ranked together only under equal terms."""

    beta: float
    metric: str = "fbeta"
    min_recall: float | None = None
    recall_confidence: float | None = None
    min_precision: float | None = None
    max_alerts_per_day: float | None = None
    events_per_day: float | None = None
    deploy_prevalence: float | None = None
    cost_fn: float | None = None
    cost_fp: float | None = None
    require_verified: bool = False

    @property
    def floors(self) -> dict[str, float]:
        names = ("min_recall", "min_precision", "max_alerts_per_day")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def tune_alike(self, other: Self) -> bool:
        return self.changes_from(other).keys() <= {"require_verified"}

    def changes_from(self, old: Self) -> dict[str, tuple[Any, Any]]:
        pairs = {name: (getattr(old, name), getattr(self, name)) for name in TERMS}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


TERMS = tuple(each.name for each in fields(Terms))


@dataclass(frozen=True)
class PlanVersion:
    experiment: str
    version: int
    terms: Terms
    rationale: str
    amendment: str | None = None
    entry: int = 0
    at: str = ""
    by: str = ""

    def to_facts(self) -> Json:
        return {
            "version": self.version,
            "terms": dict(vars(self.terms)),
            "rationale": self.rationale,
            "amendment": self.amendment,
        }

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        facts = {key: value for key, value in entry.facts.items() if key != "kind"}
        facts["terms"] = Terms(**facts["terms"])
        return cls(**facts, entry=entry.number)

    def to_dict(self) -> Json:
        return {
            "experiment": self.experiment,
            "version": self.version,
            **vars(self.terms),
            "rationale": self.rationale,
            "amendment": self.amendment,
            "recorded_at": self.at,
            "recorded_by": self.by,
        }


def last_change(plans: Sequence[PlanVersion]) -> PlanVersion:
    """The version that set the latest terms. Those after it only reword."""
    at = len(plans) - 1
    while at and plans[at - 1].terms == plans[at].terms:
        at -= 1
    return plans[at]


@dataclass(frozen=True)
class Measurement:
    """A confusion matrix, and the two metrics that need the scores."""

    rows: float
    # (true class, predicted class, sum of weights, sum of squared weights). Empty cells are left
    # out. The sums are None where reported rates leave a cell unknown.
    cells: list[list[Any]]
    average_precision: float | None = None
    roc_auc: float | None = None


@dataclass(frozen=True)
class DataSet:
    """What identifies the rows of one split, also after they are pruned."""

    fingerprint: str
    name: str | None = None
    prevalence: float | None = None
    # Digests of the kept predictions: what the set's runs share, and this run's own.
    rows: str | None = None
    outputs: str | None = None
    # Digest of the (label, score) pairs in any order.
    scores: str | None = None
    weights: str | None = None
    # Row i is the same case in every run with this fingerprint.
    pairable: bool = False
    # Known by its name, or by rows and support, rather than row by row.
    summary: bool = False
    # Samples of hashes, by which a renamed or trimmed set is known again.
    sketches: dict[str, str] = field(default_factory=dict)
    dropped: int = 0

    @property
    def kept(self) -> list[str]:
        return [each for each in (self.rows, self.outputs) if each]


@dataclass(frozen=True)
class RunRecord:
    """The facts of one run. Intervals and findings are worked out from them on demand."""

    experiment: str
    model: str
    split: str
    plan_version: int
    beta: float
    beta_rationale: str
    # What was given: scores, classes, class_scores, counts or rates.
    basis: str
    threshold: float | None
    threshold_source: str
    evidence: str
    classes: list[str]
    measurement: Measurement
    # support, prevalence, alerts and, for many classes, minority_class.
    totals: Json
    metrics: dict[str, float | None]
    floors_met: bool
    test: DataSet | None = None
    validation: DataSet | None = None
    groups: dict[str, dict[str, Measurement]] = field(default_factory=dict)
    threshold_from: str | None = None
    # How validation led to the threshold, and the range there that meets the floors.
    choice: Json | None = None
    # Rows seen in both splits, where too few to refuse.
    overlap: Json | None = None
    # That a declared threshold scores a test optimum, and the chance of it. Never the optimum.
    optimum: Json | None = None
    # Rates as they were typed, digits and all.
    reported: dict[str, str] | None = None
    # For an imported run: the tool or file, its key there, and its original date and user.
    origin: Json | None = None
    seed: int | None = None
    params: Json = field(default_factory=dict)
    tags: Json = field(default_factory=dict)
    note: str | None = None
    notes: list[str] = field(default_factory=list)
    git: Json | None = None
    id: str = ""
    # Equal for a run and its retry.
    identity: str = ""
    entry: int = 0
    at: str = ""
    by: str = ""

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def data(self) -> DataSet:
        """The set that the run's metrics are measured on."""
        own = self.test or self.validation
        assert own is not None
        return own

    @property
    def kept(self) -> list[str]:
        sets = [each for each in (self.test, self.validation) if each]
        return sorted({digest for each in sets for digest in each.kept})

    @property
    def weighted(self) -> bool:
        if self.basis == "rates":
            # Their cells may be unknown.
            return False
        # Only weights that are all 1 add up to the number of rows both as they are and squared.
        cells, rows = self.measurement.cells, self.measurement.rows
        return any(sum(cell[at] for cell in cells) != rows for at in (2, 3))

    @property
    def made_at(self) -> str:
        """An imported run has its original time, and without one counts as the oldest."""
        return (self.origin.get("at") or "") if self.origin else self.at

    @property
    def focus(self) -> int:
        """The class that support and alerts speak of: the positive one, or the rarest."""
        return 1 if self.binary else self.classes.index(self.totals["minority_class"])

    @cached_property
    def candidate(self) -> tuple[str, str]:
        return self.model, canonical(plain(self.params))

    def other_params(self, params: Json) -> list[str]:
        """The params that both have, with different values."""
        return [name for name, value in self.params.items() if params.get(name, value) != value]

    @property
    def confusion(self) -> Json | None:
        if self.basis == "rates":
            return None
        return confusion_json(self.classes, self.measurement)

    def to_facts(self) -> Json:
        facts = {name: getattr(self, name) for name in _RUN_FACTS}
        for name in ("measurement", "test", "validation"):
            facts[name] = facts[name] and vars(facts[name])
        facts["groups"] = _map_groups(self.groups, vars)
        return facts

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        facts = {key: value for key, value in entry.facts.items() if key != "kind"}
        facts["measurement"] = Measurement(**facts["measurement"])
        for name in SPLITS:
            facts[name] = facts[name] and DataSet(**facts[name])
        facts["groups"] = _map_groups(facts["groups"], lambda each: Measurement(**each))
        return cls(**facts, entry=entry.number)


_RUN_FACTS = [each.name for each in fields(RunRecord) if each.name not in ("entry", "at", "by")]


def _map_groups(groups: Mapping[str, Mapping[str, Any]], change: Any) -> Json:
    return {
        column: {value: change(each) for value, each in by_value.items()}
        for column, by_value in groups.items()
    }


def confusion_json(classes: list[str], measurement: Measurement) -> Json:
    """The four counts or, for many classes, true class to predicted class to count."""
    weights = {(true, predicted): plain(weight) for true, predicted, weight, _ in measurement.cells}
    if len(classes) == 2:
        places = {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}
        return {name: weights.get(place, 0) for name, place in places.items()}
    used = sorted({code for place in weights for code in place})
    # Past a hundred classes the zeros would outweigh everything else in the run.
    zeros = {classes[code]: 0 for code in used} if len(used) <= 100 else {}
    matrix = {classes[code]: dict(zeros) for code in sorted({true for true, _ in weights})}
    for (true, predicted), weight in weights.items():
        matrix[classes[true]][classes[predicted]] = weight
    return matrix
