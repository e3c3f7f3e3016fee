"""The dicts inside results, with every key declared. None stands for an undefined value."""

from typing import Any, Literal, NotRequired, TypedDict

from evallog.basics.terms import Evidence, Metric, PlanMetric, PromoteOn, Severity, Split

Metrics = dict[Metric, float | None]
# The low and the high end of a 95% interval.
Interval = list[float]
# tp, fp, fn and tn; with many classes, true class to predicted class to count.
Confusion = dict[str, Any]
Kind = Literal[
    "plan", "run", "refusal", "retraction", "comparison", "promotion", "demotion", "observation",
    "waiver", "prune", "attachment", "submission", "leader",
]  # fmt: skip


class PlanRow(TypedDict):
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


class Artifact(TypedDict):
    """A model's file or folder, and the SHA-256 of its content."""

    uri: str
    sha256: str


class RunRow(TypedDict):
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
    confusion: Confusion | None
    metrics: Metrics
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
    # The run that held an alias, where this one measures it again on a later test set.
    rescores: str | None
    blind: bool
    # An alert is then a score at or under the threshold.
    lower_is_positive: bool
    # The rows have weights, so the support and every other count is a sum of weights.
    weighted: bool


class Estimate(TypedDict):
    value: float | None
    interval: Interval | None


class Calibration(TypedDict):
    """Of scores that are probabilities. Perfect ones give 1, 1, and a skill above 0."""

    observed_expected: Estimate
    slope: Estimate
    brier_skill: Estimate


class MissedEstimate(TypedDict):
    value: float
    interval: Interval
    method: Literal["audit-sample", "adjusted-count"]


class Breach(TypedDict):
    """A floor that was missed in service; `clear` if by more than chance explains."""

    floor: str
    bound: float
    observed: float
    interval: Interval
    clear: bool


class Look(TypedDict):
    """One candidate that was recorded or submitted on a test set."""

    experiment: str
    model: str
    by: str
    at: str


class SubmittedBy(TypedDict):
    id: str
    by: str
    at: str


class ClassRow(TypedDict):
    support: float | None
    recall: float | None
    precision: float | None
    recall_interval: Interval | None


class GroupRow(TypedDict):
    rows: float
    support: float
    prevalence: float | None
    alerts: float | None
    confusion: Confusion
    metrics: Metrics
    intervals: dict[Metric, Interval | None]


class Deployment(TypedDict):
    prevalence: float | None
    precision: float | None
    alerts_per_day: float | None
    missed_per_day: float | None
    cost_per_day: float | None


class FeasibleRange(TypedDict):
    low: float
    high: float
    unbroken: bool


class ThresholdChoice(TypedDict):
    """What validation gave."""

    rows: int
    support: float
    value: float | None
    precision: float | None
    recall: float | None
    floors_feasible: bool
    hard_scores: bool
    recall_required: float | None
    feasible_range: FeasibleRange | None
    # In unweighted rows. Runs from the first release lack it.
    smaller_class: NotRequired[int]
    # How many different scores the negatives and the positives have.
    distinct_scores: NotRequired[list[int]]
    # `recall_required` allows for validation labels that were sampled by score.
    sampled: NotRequired[bool]
    # What evallog would have chosen, where another threshold was declared.
    declined: NotRequired[float]
    weighted: NotRequired[bool]


class Clusters(TypedDict):
    """`caught` is the share of those with positives in which at least one was caught."""

    count: int
    with_positives: int
    effective: float
    caught: float


class FoldRow(TypedDict):
    repeat: str
    fold: str
    threshold: float | None
    rows: float
    support: float
    alerts: float | None
    confusion: Confusion
    metrics: Metrics


class CrossValidation(TypedDict):
    folds: int
    repeats: int
    by_fold: list[FoldRow]
    # The mean of the folds' own average precision and ROC AUC. The same two figures among a
    # cross-validated run's metrics are pooled: they rank the scores of all folds together.
    mean_of_folds: Metrics


class Selection(TypedDict):
    """The leader's value, corrected for its having been picked from so many candidates."""

    candidates: int
    corrected: float
    lower_bound: float


class SetRow(TypedDict):
    test_set: str
    name: str | None
    rows: float
    support: float
    values: dict[str, float | None]


class Git(TypedDict):
    commit: str | None
    branch: str | None
    dirty: bool | None


class Origin(TypedDict):
    """Where an imported run came from: the tool or file, and its id, date and user there."""

    source: str
    id: str | None
    at: str | None
    by: str | None
    key: NotRequired[str]
    identity: NotRequired[str]


class Signed(TypedDict):
    by: str
    at: str
    reason: str


class Finding(TypedDict):
    rule: str
    severity: Severity
    run: str | None
    message: str
    waived: bool
    experiment: str
    model: str | None
    detail: str
    advice: str
    waiver: Signed | None
    # In an audit, one finding stands for all the runs that share its cause.
    count: int
    runs: list[str]


class ModelRow(TypedDict):
    candidate: str
    model: str
    params: dict[str, Any]
    runs: list[str]
    seeds: list[int | None]
    value: float | None
    interval: Interval | None
    p_best: float | None
    seed_values: list[float | None]
    seed_sd: float | None
    by_beta: dict[str, float | None]
    floors_met: bool
    missed_floors: list[str]
    evidence: Evidence
    precision: float | None
    recall: float | None
    accuracy: float | None
    balanced_accuracy: float | None
    expected_cost: float | None
    alerts: float | None
    deployment: Deployment | None
    # Rankings that the first release saved lack these.
    model_version: NotRequired[str | None]
    # Those that one of its runs holds, or that the run which it rescores does.
    aliases: NotRequired[list[str]]
    blind: NotRequired[bool]
    # Among the candidates that meet the floors; None for one that does not.
    p_best_eligible: NotRequired[float | None]


class Pair(TypedDict):
    a: str
    b: str
    difference: float | None
    interval: Interval | None
    paired: bool
    crossover_beta: float | None
    params: dict[str, list[Any]]


class Reversal(TypedDict):
    a: str
    b: str
    column: str
    value: str
    a_value: float
    b_value: float
    clear: bool


class Collapse(TypedDict):
    candidate: str
    column: str
    value: str
    metric: str
    # The class, in a run that has more than two.
    label: str | None
    rate: float
    elsewhere: float
    # The positives, or the alerts, that the group's rate rests on.
    cases: float


class LeftOut(TypedDict):
    reason: str
    runs: int
    models: list[str]
    see: str


class SavedRanking(TypedDict):
    """A `Comparison` as the log keeps it."""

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
    models: list[ModelRow]
    pairs: list[Pair]
    reversals: list[Reversal]
    collapses: list[Collapse]
    left_out: list[LeftOut]
    notes: list[str]
    # Rankings that the first release saved lack these.
    cross_validated: NotRequired[bool]
    clusters: NotRequired[Clusters | None]
    selection: NotRequired[Selection | None]
    sets: NotRequired[list[SetRow] | None]
    looks: NotRequired[list[Look] | None]


class HistoryRow(TypedDict):
    kind: Kind
    at: str
    by: str
    summary: str
    reason: str | None
    model: str | None
    run: str | None
    entry: int
    experiment: str
    comparison: NotRequired[SavedRanking | None]


HISTORY_COLUMNS = tuple(HistoryRow.__annotations__)[:-1]


class AliasRow(TypedDict):
    experiment: str
    alias: str
    run: str
    model: str
    threshold: float | None
    reason: str
    at: str
    by: str
    model_version: NotRequired[str | None]
    artifact: NotRequired[Artifact | None]
    lower_is_positive: NotRequired[bool]


ALIAS_COLUMNS = tuple(AliasRow.__annotations__)
Rate = Literal[
    "prevalence", "alert_rate", "precision", "recall", "accuracy", "fbeta", "alerts",
    "alerts_per_day",
]  # fmt: skip
Cause = Literal["class_ratio", "recall", "false_alarms", "total"]
Change = Literal["changed", "removed", "added"]
ClassLost = TypedDict("ClassLost", {"class": str, "expected": float, "observed": float})


class Problem(TypedDict):
    table: str
    change: Change
    message: str
    entry: int | None
    run: str | None
    field: str | None


class LastObservation(TypedDict):
    at: str
    by: str
    alerts: float
    precision: float | None
    recall: float | None
    note: str | None


class ObservationRow(LastObservation):
    """The main figures of one observation of a model in service."""

    id: str
    # The run that the observation names, which may be a rescoring of the model.
    run: str
    floors_breached: list[Breach]


class StatusRow(TypedDict):
    experiment: str
    runs: int
    champion: str | None
    champion_model: str | None
    champion_since: str | None
    champion_blind: bool | None
    leader: str | None
    leader_is_champion: bool
    leader_blind: bool | None
    # The findings on the champion and its rescorings that are not waived.
    errors: int
    warnings: int
    # Whether `evallog audit` passes for the experiment.
    audit_ok: bool
    # The current test set, by its name or else its fingerprint.
    test_set: str | None
    looks: int
    max_test_looks: int | None
    # How many each person took.
    looks_by: dict[str, int]
    open_submissions: int
    last_observation: LastObservation | None
    attention: list[str]


class RowChanges(TypedDict):
    """From the first run to the second. With many classes, of the rarest against the rest."""

    newly_caught: float
    newly_missed: float
    new_false_alarms: float
    cleared_false_alarms: float


class GroupChange(TypedDict):
    """Each list has the first run's value and the second's."""

    column: str
    value: str
    support: list[float | None]
    metrics: dict[Metric, list[float | None]]


class ImportedRow(TypedDict):
    place: str
    outcome: Literal["added", "present", "refused", "skipped"]
    model: str | None
    run: str | None
    code: str | None
    reason: str | None
