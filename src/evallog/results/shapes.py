"""The types of the dicts inside results, with every key declared.

None stands for a value that is undefined or does not apply.
"""

from typing import Any, Literal, NotRequired, TypedDict

from evallog.basics.terms import Evidence, Metric, PlanMetric, PromoteOn, Severity, Split, Unit

Metrics = dict[Metric, float | None]
# The low and the high end of a 95% interval.
Interval = list[float]
# The counts tp, fp, fn and tn. With more than two classes, it holds for each true class the count
# of each predicted class.
Confusion = dict[str, Any]
Kind = Literal[
    "plan", "run", "refusal", "retraction", "comparison", "promotion", "demotion", "observation",
    "waiver", "prune", "attachment", "submission", "inspection", "leader", "approval",
    "relabelling", "sample",
]  # fmt: skip


class PlanRow(TypedDict):
    """One version of an experiment's plan."""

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
    cost_fn_col: str | None
    cost_fp_col: str | None
    unit: Unit
    multi_label: bool
    for_label: dict[str, dict[str, float]] | None
    label_rationales: dict[str, str] | None
    max_test_looks: int | None
    require_blind: bool
    rationale: str
    amendment: str | None
    recorded_at: str
    recorded_by: str
    # Both are empty in a plan that names no reviewers.
    reviewers: list[str]
    protected_aliases: list[str]


class Artifact(TypedDict):
    """The address of a model's file or folder, and the SHA-256 digest of its content."""

    uri: str
    sha256: str


class RunRow(TypedDict):
    """The facts of a run that `list` gives. They are also the first attributes of a `Run`."""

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
    # If this run is a rescoring, the id of the promoted run whose model it measures again.
    rescores: str | None
    blind: bool
    # Whether a score at or under the threshold raises an alert, rather than one at or over it.
    lower_is_positive: bool
    # The rows have weights, so the support and every other count is a sum of weights.
    weighted: bool
    # If `retune` made this run, the id of the run whose model it gives a new threshold.
    retuned_from: str | None
    # If `relabel` made this run, the id of the run that it measured again on corrected labels.
    supersedes: str | None
    # If this run's labels were corrected, the id of the run that took its place.
    superseded_by: str | None
    # By incidents, the support counts incidents, and the alerts alarms. `confusion` counts rows.
    unit: Unit
    # The number of labels of a multi-label run, whose counts are sums and whose metrics are means.
    labels: int | None


class Estimate(TypedDict):
    """A measured value together with its 95% interval."""

    value: float | None
    interval: Interval | None


class Calibration(TypedDict):
    """Three measures of whether scores can be read as probabilities.

    Perfect scores have an observed-to-expected ratio of 1, a slope of 1, and a Brier skill above 0.
    """

    observed_expected: Estimate
    slope: Estimate
    brier_skill: Estimate


class MissedEstimate(TypedDict):
    """An estimate of how many positives a model missed in service, and the method behind it."""

    value: float
    interval: Interval
    method: Literal["audit-sample", "adjusted-count"]


class Breach(TypedDict):
    """A floor of the plan that a model missed in service.

    `clear` is true if the miss is larger than chance explains.
    """

    floor: str
    bound: float
    observed: float
    interval: Interval
    clear: bool
    # For a multi-label model, the label whose floor it is.
    label: str | None


class Look(TypedDict):
    """One look at a test set: a candidate model that was recorded or submitted on it, by whom and
    when.
    """

    experiment: str
    model: str
    by: str
    at: str


class SubmittedBy(TypedDict):
    """The submission that a run came from: its id, who made it, and when."""

    id: str
    by: str
    at: str


class SampleFacts(TypedDict):
    """The set from which a run's rows were sampled, and what became of the drawn rows."""

    # The rows of the whole set, and the model's exact number of alerts among them.
    rows: int
    alerts: float | None
    drawn: int
    # The drawn rows whose labels never came back, and the labels of rows that were not drawn.
    missing: int
    ignored: int


class StratumRow(TypedDict):
    """One stratum of a sampled set: its number of rows, and how many of them are drawn."""

    name: str
    rows: int
    labels: int


class ClassRow(TypedDict):
    """The support, recall and precision of one class in a run."""

    support: float | None
    recall: float | None
    precision: float | None
    recall_interval: Interval | None


class GroupRow(TypedDict):
    """The counts and metrics of a run on one group of rows."""

    rows: float
    support: float
    prevalence: float | None
    alerts: float | None
    confusion: Confusion
    metrics: Metrics
    intervals: dict[Metric, Interval | None]


class SubmittedLabel(TypedDict):
    """The threshold and the number of alerts of one label of a multi-label submission."""

    threshold: float | None
    shared_threshold: bool
    alerts: float | None


class LabelRow(GroupRow):
    """The threshold, counts and metrics of one label of a multi-label run."""

    threshold: float | None
    # Whether the label had too few validation positives for a threshold of its own.
    shared_threshold: bool
    beta: float
    floors: dict[str, float]
    floors_met: bool
    threshold_choice: "ThresholdChoice | None"
    calibration: "Calibration | None"
    deployment: "Deployment | None"


class Deployment(TypedDict):
    """The forecast of what a run would do in service, at the plan's prevalence and daily volume."""

    prevalence: float | None
    precision: float | None
    alerts_per_day: float | None
    missed_per_day: float | None
    cost_per_day: float | None


class FeasibleRange(TypedDict):
    """The lowest and highest validation scores that meet the floors when used as the threshold.

    `unbroken` is true if every score between the two meets the floors as well.
    """

    low: float
    high: float
    unbroken: bool


class ThresholdChoice(TypedDict):
    """What evallog found on the validation rows when it chose a threshold there."""

    rows: int
    support: float
    value: float | None
    precision: float | None
    recall: float | None
    floors_feasible: bool
    hard_scores: bool
    recall_required: float | None
    feasible_range: FeasibleRange | None
    # The size of the smaller class, in unweighted rows. Runs from the first release lack it.
    smaller_class: NotRequired[int]
    # How many different scores the negatives and the positives have.
    distinct_scores: NotRequired[list[int]]
    # `recall_required` allows for validation labels that were sampled by score.
    sampled: NotRequired[bool]
    # The threshold that evallog would have chosen, if the user declared a different threshold.
    declined: NotRequired[float]
    # The validation labels were corrected after the threshold had been chosen on them.
    labels_corrected: NotRequired[bool]
    # The version of the plan that the threshold was chosen under, if its terms have since changed.
    plan_version: NotRequired[int]
    weighted: NotRequired[bool]


class Clusters(TypedDict):
    """How a run's rows fall into clusters of dependent rows, such as patients.

    `caught` is the share of the clusters with positives in which at least one positive was caught.
    """

    count: int
    with_positives: int
    effective: float
    caught: float


class MeanIncidents(TypedDict):
    """The main figures by incidents. In a ranking they are means over a candidate's seeds."""

    count: float
    caught: float
    false_alarms: float
    # For one day of one series. None if the rows span no time.
    false_alarms_per_day: float | None
    # Over the caught incidents, from an incident's first row to its first alert.
    median_delay_seconds: float | None


class Incidents(MeanIncidents):
    """A run's figures by incidents and alarms, which any run with a time column has."""

    alarms: float
    series: int
    # The days from each series' first row to its last, added up over the series.
    days: float
    recall: float | None
    precision: float | None
    fbeta: float | None
    # The 95% intervals of recall, precision, fbeta, false_alarms_per_day and median_delay_seconds.
    intervals: dict[str, Interval | None]


class ByRow(TypedDict):
    """The metrics counted by rows, at the same threshold, of a run that is judged by incidents."""

    support: float
    alerts: float | None
    metrics: Metrics


class FoldRow(TypedDict):
    """The threshold, counts and metrics of one fold of a cross-validation."""

    repeat: str
    fold: str
    threshold: float | None
    rows: float
    support: float
    alerts: float | None
    confusion: Confusion
    metrics: Metrics


class CrossValidation(TypedDict):
    """The folds of a cross-validated run."""

    folds: int
    repeats: int
    by_fold: list[FoldRow]
    # The mean of the folds' own average precision and ROC AUC. The same two figures among a
    # cross-validated run's metrics are pooled: they rank the scores of all folds together.
    mean_of_folds: Metrics


class Selection(TypedDict):
    """The leader's value, corrected for the luck of being picked as the best of many candidates."""

    candidates: int
    corrected: float
    lower_bound: float


class SetRow(TypedDict):
    """One of the sets that a comparison pools, with each candidate's value on that set."""

    test_set: str
    name: str | None
    rows: float
    support: float
    values: dict[str, float | None]


class Git(TypedDict):
    """The state of the git checkout in which a run was recorded."""

    commit: str | None
    branch: str | None
    dirty: bool | None


class Origin(TypedDict):
    """Where an imported or copied run came from: the source, and its id, date and user there."""

    source: str
    id: str | None
    at: str | None
    by: str | None
    key: NotRequired[str]
    identity: NotRequired[str]


class NotCopied(TypedDict):
    """A run that `copy` turned down: its id in the other log, its model, and the reason."""

    run: str
    model: str
    code: str
    message: str


class Signed(TypedDict):
    """Who made a retraction, a waiver or an approval, when, and for what reason."""

    by: str
    at: str
    reason: str


class Finding(TypedDict):
    """What one audit rule says of a run or of an experiment."""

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
    # In a multi-label run, one finding stands for all the labels that it holds for.
    labels: list[str] | None


class ModelRow(TypedDict):
    """One candidate of a ranking, with its figures as means over its seeds."""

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
    # Rankings that the first release saved lack the keys from here on.
    model_version: NotRequired[str | None]
    # The aliases held by one of the candidate's runs, or by a run that the candidate rescores.
    aliases: NotRequired[list[str]]
    blind: NotRequired[bool]
    # The chance of being best among the candidates that meet the floors. None if it misses one.
    p_best_eligible: NotRequired[float | None]
    incidents: NotRequired[MeanIncidents | None]
    # The share of rows without an answer. None unless every seed was recorded with `abstain`.
    no_answer: NotRequired[float | None]
    # Only multi-label models have these: the plan's metric on all labels' counts summed, its value
    # for each label (None without positives), and the floors that any label misses.
    micro: NotRequired[float | None]
    by_label: NotRequired[dict[str, float | None]]
    missed_by_label: NotRequired[dict[str, list[str]]]


class Pair(TypedDict):
    """The difference between two candidates, `a` minus `b`, with its 95% interval."""

    a: str
    b: str
    difference: float | None
    interval: Interval | None
    paired: bool
    crossover_beta: float | None
    params: dict[str, list[Any]]


class Reversal(TypedDict):
    """A group of rows in which two candidates rank in the opposite order to their overall order."""

    a: str
    b: str
    column: str
    value: str
    a_value: float
    b_value: float
    clear: bool


class LabelReversal(TypedDict):
    """A label on which candidate `b` beats `a` by more than noise, though `a` ranks higher."""

    a: str
    b: str
    label: str
    a_value: float
    b_value: float


class Collapse(TypedDict):
    """A group of rows in which a candidate's recall or precision is far lower than elsewhere."""

    candidate: str
    column: str
    value: str
    metric: str
    # The class or label whose rate collapses, if the run has many classes or several labels.
    label: str | None
    rate: float
    elsewhere: float
    # The positives, or the alerts, that the group's rate rests on.
    cases: float


class LeftOut(TypedDict):
    """Runs that a ranking leaves out for one reason. `see` is a command that shows those runs."""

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
    # Rankings that the first release saved lack the keys from here on.
    cross_validated: NotRequired[bool]
    clusters: NotRequired[Clusters | None]
    selection: NotRequired[Selection | None]
    sets: NotRequired[list[SetRow] | None]
    looks: NotRequired[list[Look] | None]
    positives_needed: NotRequired[int | None]
    unit: NotRequired[Unit]
    sampled_from: NotRequired[int | None]
    # Only multi-label rankings have these.
    labels: NotRequired[int]
    label_reversals: NotRequired[list[LabelReversal]]


class HistoryRow(TypedDict):
    """One line of an experiment's history."""

    kind: Kind
    at: str
    by: str
    summary: str
    reason: str | None
    model: str | None
    run: str | None
    entry: int
    experiment: str
    # The Postgres login that made the entry, which the server vouches for. `by` is a user's word.
    login: str | None
    comparison: NotRequired[SavedRanking | None]


HISTORY_COLUMNS = tuple(HistoryRow.__annotations__)[:-1]


class AliasRow(TypedDict):
    """An alias, the run that holds the alias, and who promoted that run and why."""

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
    # A multi-label run has this many thresholds, which `show` gives, and `threshold` is None.
    labels: NotRequired[int | None]
    lower_is_positive: NotRequired[bool]


ALIAS_COLUMNS = tuple(AliasRow.__annotations__)
Rate = Literal[
    "prevalence", "alert_rate", "precision", "recall", "accuracy", "fbeta", "alerts",
    "alerts_per_day", "expected_cost", "savings", "amount_recall",
]  # fmt: skip
Cause = Literal["class_ratio", "recall", "false_alarms", "total"]
Change = Literal["changed", "removed", "added"]
ClassLost = TypedDict("ClassLost", {"class": str, "expected": float, "observed": float})


class Problem(TypedDict):
    """One place where `verify` found the log to differ from what was written."""

    table: str
    change: Change
    message: str
    entry: int | None
    run: str | None
    field: str | None


class LastObservation(TypedDict):
    """The main figures of one period of a model in service, and who recorded them."""

    at: str
    by: str
    alerts: float
    precision: float | None
    recall: float | None
    note: str | None
    # Set if the figures are of just one label of a multi-label model.
    for_label: str | None


class ObservationRow(LastObservation):
    """One observation of a model in service, with its id and any floors that it breached."""

    id: str
    # The run that the observation names, which may be a rescoring of the model.
    run: str
    floors_breached: list[Breach]


class StatusRow(TypedDict):
    """What `status` says of one experiment."""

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
    # How many looks each person took.
    looks_by: dict[str, int]
    open_submissions: int
    last_observation: ObservationRow | None
    attention: list[str]
    # The ids of the runs that need a reviewer's approval before they can take, or keep, an alias.
    awaiting_approval: list[str]


class RowChanges(TypedDict):
    """How many rows a second run decides differently from a first run, by kind of change.

    With more than two classes, the counts are of the rarest class against the rest. With several
    labels, they are sums over the labels.
    """

    newly_caught: float
    newly_missed: float
    new_false_alarms: float
    cleared_false_alarms: float


class LabelChange(TypedDict):
    """How the support and the metrics of one label changed from one run to another.

    Each list holds the first run's value and then the second run's, or None if it lacks the label.
    """

    label: str
    support: list[float | None]
    metrics: dict[Metric, list[float | None]]


class GroupChange(TypedDict):
    """How the support and the metrics of one group changed from one run to another.

    Each list holds the first run's value and then the second run's value.
    """

    column: str
    value: str
    support: list[float | None]
    metrics: dict[Metric, list[float | None]]


class ImportedRow(TypedDict):
    """What became of one past run in an import, and where in the source that run stands."""

    place: str
    outcome: Literal["added", "present", "refused", "skipped"]
    model: str | None
    run: str | None
    code: str | None
    reason: str | None


class Favour(TypedDict):
    """The finding that corrected labels favour one candidate model more than chance explains."""

    candidate: str
    rival: str
    # Of the `disputed` corrected rows, on which just one of the two is right, `sided` favour the
    # candidate. `chance` is how often honest corrections would give so many.
    sided: int
    disputed: int
    chance: float


class UnmeasuredRun(TypedDict):
    """A run that `relabel` could not measure again, so that it keeps the old labels."""

    run: str
    model: str
    why: Literal["pruned", "counts", "no-ids"]
