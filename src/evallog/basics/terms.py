"""The terms that a plan commits to, and the names of metrics, splits and severities."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, get_args

PlanMetric = Literal["fbeta", "balanced_accuracy", "gmean", "mcc", "expected_cost", "savings"]
Metric = Literal[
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
    "npv",
    "savings",
    "amount_recall",
]
Split = Literal["validation", "test"]
# An imported run may also have the source `unknown`.
Source = Literal["validation", "fixed", "external", "test"]
PromoteOn = Literal["test", "cross-validation"]
Unit = Literal["row", "incident"]
Evidence = Literal["verified", "declared"]
Severity = Literal["error", "warning", "info"]

METRICS: tuple[Metric, ...] = get_args(Metric)
PLAN_METRICS: tuple[PlanMetric, ...] = get_args(PlanMetric)
# The metrics that follow from a plan's costs.
MONEY_METRICS: tuple[Metric, ...] = ("expected_cost", "savings", "amount_recall")
# The metrics that came with schema 0003. An entry stores them only if its plan `counts_money`.
ADDED_METRICS: tuple[Metric, ...] = ("npv", "savings", "amount_recall")
SPLITS: tuple[Split, ...] = get_args(Split)
SOURCES: tuple[Source, ...] = get_args(Source)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# The floors that rows without positives cannot show to be met or missed.
FLOORS_ON_POSITIVES = ("min_recall", "min_precision")
DEFAULT_THRESHOLD = 0.5
# With more than two classes, the predicted class of a row that the model gave no answer for.
ABSTAINED = -1
NO_ANSWER = "(no answer)"


def floors_unchecked(floors: Mapping[str, float], support: float) -> bool:
    """Return whether a label has a floor that only positives could test, and has no positives."""
    return not support and any(floor in floors for floor in FLOORS_ON_POSITIVES)


def direction(metric: str) -> int:
    """Return 1 for a metric where more is better, and -1 where less is better."""
    return -1 if metric == "expected_cost" else 1


@dataclass(frozen=True)
class Terms:
    """A plan's settings, such as β and the floors. Only runs with equal terms rank together."""

    beta: float
    metric: PlanMetric = "fbeta"
    min_recall: float | None = None
    recall_confidence: float | None = None
    min_precision: float | None = None
    max_alerts_per_day: float | None = None
    events_per_day: float | None = None
    deploy_prevalence: float | None = None
    cost_fn: float | None = None
    cost_fp: float | None = None
    require_verified: bool = False
    min_specificity: float | None = None
    promote_on: PromoteOn = "test"
    # The columns whose value in a row multiplies `cost_fn` and `cost_fp`.
    cost_fn_col: str | None = None
    cost_fp_col: str | None = None
    unit: Unit = "row"
    multi_label: bool = False
    # By label, the terms of `LABEL_TERMS` in which that label differs from the rest of the plan.
    for_label: dict[str, dict[str, float]] | None = field(default=None, hash=False)
    # The last two terms only limit the use of test, so they do not keep runs out of a ranking.
    max_test_looks: int | None = field(default=None, compare=False)
    require_blind: bool = field(default=False, compare=False)

    @property
    def floors(self) -> dict[str, float]:
        names = ("min_recall", "min_precision", "min_specificity", "max_alerts_per_day")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def promote_on_folds(self) -> bool:
        return self.promote_on == "cross-validation"

    @property
    def by_incident(self) -> bool:
        return self.unit == "incident"

    @property
    def amount_columns(self) -> tuple[str, ...]:
        """Return the names of the columns that price each row's miss or false alarm."""
        return tuple(dict.fromkeys(filter(None, (self.cost_fn_col, self.cost_fp_col))))

    @property
    def has_costs(self) -> bool:
        """Return whether the plan prices misses and false alarms, by row or by a constant."""
        return self.cost_fn is not None or self.cost_fn_col is not None

    @property
    def counts_money(self) -> bool:
        """Return whether the plan ranks by savings, or has costs that differ from row to row."""
        return self.metric == "savings" or bool(self.amount_columns)

    @property
    def own_betas(self) -> dict[str, float]:
        """Return the β of each label whose β differs from the plan's."""
        betas = {label: own.get("beta", self.beta) for label, own in (self.for_label or {}).items()}
        return {label: beta for label, beta in betas.items() if beta != self.beta}

    def of_label(self, label: str) -> Self:
        """Return the two-class terms by which one label of a multi-label plan is judged.

        A label's own floor of 0 exempts it from that floor. A label without a floor on recall has
        no use for the plan's confidence in that floor.
        """
        stated = (self.for_label or {}).get(label, {})
        own: dict[str, Any] = {name: value or None for name, value in stated.items()}
        if own.get("min_recall", self.min_recall) is None:
            own.setdefault("recall_confidence", None)
        return replace(self, multi_label=False, for_label=None, **own)

    def changes_from(self, old: Self) -> dict[str, tuple[Any, Any]]:
        """Return the old and new value of each changed term, by a name such as "beta of spam"."""
        pairs = {name: (getattr(old, name), getattr(self, name)) for name in TERMS}
        own_before, own_now = old.for_label or {}, self.for_label or {}
        for label in sorted(own_before.keys() | own_now.keys()):
            before, now = own_before.get(label, {}), own_now.get(label, {})
            for name in LABEL_TERMS:
                pairs[f"{name} of {label}"] = before.get(name), now.get(name)
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def goals_moved_from(self, old: Self) -> dict[str, tuple[Any, Any]]:
        """Return the old and new value of each changed term, except the limits on using test."""
        return {
            name: pair for name, pair in self.changes_from(old).items() if name not in _PROCEDURE
        }

    def loosened_from(self, old: Self) -> bool:
        """Return whether these terms allow a use of test that the old terms refused."""
        looks, before = (terms.max_test_looks or float("inf") for terms in (self, old))
        return looks > before or old.require_blind > self.require_blind

    def tune_alike(self, other: Self) -> bool:
        """Return whether two sets of terms would choose the same threshold on the same rows."""
        return self.goals_moved_from(other).keys() <= {"require_verified", "promote_on"}


_PROCEDURE = ("max_test_looks", "require_blind")
# The terms that one label of a multi-label plan may have for itself.
LABEL_TERMS = (
    "beta",
    "min_recall",
    "recall_confidence",
    "min_precision",
    "min_specificity",
    "max_alerts_per_day",
)
_PLAN_FIELDS = [term for term in fields(Terms) if term.name != "for_label"]
TERMS = tuple(term.name for term in _PLAN_FIELDS)
# The value of each optional term in a plan that does not state the term.
UNSET: dict[str, Any] = {term.name: term.default for term in _PLAN_FIELDS[2:]}


def stated_terms(terms: Mapping[str, Any]) -> dict[str, Any]:
    """Return a plan's β and metric, and each other term that differs from its default."""
    stated = {
        name: terms[name] for name in TERMS if name not in UNSET or terms[name] != UNSET[name]
    }
    for label, own in (terms["for_label"] or {}).items():
        stated |= {f"{name} of {label}": own[name] for name in LABEL_TERMS if name in own}
    return stated
