"""What the methods of `Log` return. Each JSON key is an attribute, declared here in order."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

from evallog.basics.terms import Evidence, Metric, PlanMetric, PromoteOn, Severity, Split
from evallog.results import shapes
from evallog.results.base import Result as Result


class Plan(Result):
    """The latest version of a plan, with all of them in `versions`."""

    experiment: str
    version: int
    beta: float
    metric: PlanMetric
    min_recall: float | None
    recall_confidence: float | None
    min_precision: float | None
    max_alerts_per_day: float | None
    events_per_day: float | None
    deploy_prevalence: float | None
    cost_fn: float | None
    cost_fp: float | None
    require_verified: bool
    min_specificity: float | None
    promote_on: PromoteOn
    max_test_looks: int | None
    require_blind: bool
    rationale: str
    amendment: str | None
    recorded_at: str
    recorded_by: str
    versions: list[shapes.PlanRow]
    notes: list[str]


class RunSource(Protocol):
    def values_with(self, key: str) -> Mapping[str, Any]:
        """The value of this key, and those that are worked out with it."""


class Run(Result):
    """One run. The attributes from `intervals` on are worked out when first used."""

    id: str
    experiment: str
    model: str
    seed: int | None
    split: Split
    plan_version: int
    beta: float
    beta_rationale: str
    test_set: str | None
    validation_set: str | None
    threshold: float | None
    threshold_source: str
    evidence: Evidence
    threshold_from: str | None
    rows: float
    support: float
    prevalence: float
    alerts: float | None
    confusion: shapes.Confusion | None
    metrics: shapes.Metrics
    floors_met: bool
    retracted: bool
    params: dict[str, Any]
    tags: dict[str, Any]
    recorded_at: str
    recorded_by: str
    note: str | None
    test_set_name: str | None
    positive_class: str | None
    minority_class: str | None
    dropped_rows: int
    originally_at: str | None
    git_commit: str | None
    entry: int
    folds: int | None
    model_version: str | None
    rescores: str | None
    blind: bool
    lower_is_positive: bool
    intervals: dict[Metric, shapes.Interval | None]
    classes: dict[str, shapes.ClassRow]
    groups: dict[str, dict[str, shapes.GroupRow]]
    deployment: shapes.Deployment | None
    git: shapes.Git | None
    metric: PlanMetric
    floors: dict[str, float]
    class_order: list[str]
    majority_baseline: float | None
    weighted: bool
    threshold_choice: shapes.ThresholdChoice | None
    origin: shapes.Origin | None
    notes: list[str]
    clusters: shapes.Clusters | None
    cross_validation: shapes.CrossValidation | None
    columns: dict[str, Any] | None
    submission: shapes.SubmittedBy | None
    calibration: shapes.Calibration | None
    artifact: shapes.Artifact | None
    aliases: list[str]
    retraction: shapes.Signed | None
    findings: list[shapes.Finding]
    observations: list[shapes.ObservationRow]

    def __init__(self, row: shapes.RunRow, source: RunSource) -> None:
        vars(self).update(row)
        self._source = source

    def _flat_row(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in shapes.RunRow.__annotations__}

    # Hidden from type checkers, which would take any name for an attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self._keys():
                raise AttributeError(f"Run has no attribute {name!r}", name=name, obj=self)
            vars(self).update(self._source.values_with(name))
            return vars(self)[name]


class Comparison(Result):
    """Candidates best first, their pairs, and the verdict."""

    experiment: str
    metric: PlanMetric
    beta: float
    plan_version: int
    split: Split
    test_set: str | None
    test_set_name: str | None
    rows: float
    support: float
    minority_class: str | None
    weighted: bool
    prevalence: float
    floors: dict[str, float]
    paired: bool
    winner: str | None
    leader: str | None
    verdict: str
    cause: str | None
    models: list[shapes.ModelRow]
    pairs: list[shapes.Pair]
    reversals: list[shapes.Reversal]
    collapses: list[shapes.Collapse]
    left_out: list[shapes.LeftOut]
    notes: list[str]
    cross_validated: bool = False
    clusters: shapes.Clusters | None = None
    selection: shapes.Selection | None = None
    sets: list[shapes.SetRow] | None = None
    looks: list[shapes.Look] | None = None


class Audit(Result):
    """`ok` is false where a finding that is not waived reaches `fail_on`."""

    findings: list[shapes.Finding]
    ok: bool
    counts: dict[Severity | Literal["waived"], int]
    blind_runs: list[str]


class Verification(Result):
    """Whether the log is as it was written."""

    ok: bool
    entries: int
    head: str
    problems: list[shapes.Problem]
    problem_count: int
    notes: list[str]


class Observation(Result):
    """What was expected of a run, what was seen, and what explains the change."""

    run: str
    experiment: str
    model: str
    beta: float
    events: float | None
    alerts: float
    confirmed: float | None
    missed: float | None
    days: float | None
    batch: str | None
    expected: dict[shapes.Rate, float | None]
    observed: dict[shapes.Rate, float | None]
    change: dict[shapes.Rate, dict[shapes.Cause, float | None]] | None
    minority_class: str | None
    recall_lost: bool | None
    classes_lost: list[shapes.ClassLost]
    precision_lost: bool | None
    alert_rate_left: bool | None
    recorded_at: str
    recorded_by: str
    audited: int | None = None
    audit_found: int | None = None
    missed_estimate: shapes.MissedEstimate | None = None
    # What the estimate assumes, or why there is none.
    missed_note: str | None = None
    floors_breached: list[shapes.Breach]
    id: str = ""


class Status(Result):
    """Each experiment in one row, those that need attention first."""

    experiments: list[shapes.StatusRow]


class Diff(Result):
    """From run `a` to run `b`. Each list has the value of `a`, then that of `b`."""

    a: str
    b: str
    changed: dict[str, list[Any]]
    metrics: dict[Metric, list[float | None]]
    totals: dict[str, list[float | None]]
    groups: list[shapes.GroupChange]
    # None unless both were measured on the same rows, and those are kept.
    rows: shapes.RowChanges | None
    notes: list[str]


class Attached(Result):
    """The artifact that a run now has."""

    run: str
    artifact: shapes.Artifact


class ArtifactCheck(Result):
    """Whether a file or folder is the one on record for a run."""

    ok: bool
    run: str
    path: str | None
    artifact: shapes.Artifact | None
    sha256: str | None
    threshold: float | None


class Submitted(Result):
    """Test scores that wait for their labels. No metric exists yet."""

    id: str
    experiment: str
    model: str
    model_version: str | None
    seed: int | None
    test_set_name: str
    threshold: float | None
    threshold_source: str
    evidence: Evidence
    lower_is_positive: bool
    rows: float
    alerts: float | None
    # False where the log already has labels for these rows.
    blind: bool
    looks: list[shapes.Look]
    submitted_at: str
    submitted_by: str
    notes: list[str]


class Revealed(Result):
    """The runs that the submissions on one set became."""

    experiment: str
    test_set_name: str
    runs: list[Run]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        runs = [run.to_dict() for run in self.runs]
        return {**vars(self), "runs": runs, "notes": list(self.notes)}


class AliasChange(Result):
    """An alias that was cleared, or given to `run`, after `previous` held it."""

    experiment: str
    alias: str
    reason: str
    at: str
    by: str
    run: str | None
    previous: str | None


class Promoted(AliasChange):
    """With the comparison against the previous holder, where the two can be compared."""

    threshold: float | None
    comparison: shapes.SavedRanking | None


class Waived(Result):
    """How many findings a waiver covers."""

    experiment: str
    run: str | None
    rule: str
    reason: str
    findings: int


class Report(Result):
    """A report that was written."""

    experiment: str
    file: str
    format: str
    bytes: int
    verdict: str
    sections: list[str]
    head: str


class Exported(Result):
    """An export that was written."""

    entries: int
    head: str
    predictions: int
    file: str


class ImportedLog(Result):
    """The log after an export was read into it."""

    entries: int
    added: int
    head: str


class Imported(Result):
    """How many past runs met each outcome, and in `rows` what became of each one."""

    experiment: str
    source: str
    dry_run: bool
    added: int
    present: int
    refused: int
    skipped: int
    # Which of their names each of ours was read from.
    names: dict[str, list[str]]
    rows: list[shapes.ImportedRow]
    notes: list[str]


class Pruned(Result):
    """The runs whose predictions were given up, and the files that went."""

    experiment: str
    runs: list[str]
    digests: list[str]
    bytes: int
    kept_for_aliases: int


class Upgraded(Result):
    """The schema before and after. The JSON has `before` as `from`, which Python reserves."""

    database: str
    before: str | None
    to: str

    def to_dict(self) -> dict[str, Any]:
        return {"database": self.database, "from": self.before, "to": self.to}


setattr(Upgraded, "from", property(lambda self: self.before))
