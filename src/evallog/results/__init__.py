"""The results that the methods of `Log` return.

Each key of a command's JSON is an attribute of its result, and is declared here in the same order.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from evallog.basics.terms import Evidence, Metric, PlanMetric, PromoteOn, Severity, Split, Unit
from evallog.errors import InputError
from evallog.results import shapes
from evallog.results.base import Result as Result

if TYPE_CHECKING:
    import pandas as pd


class Plan(Result):
    """The latest version of an experiment's plan. Its `versions` lists every version so far."""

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
    reviewers: list[str]
    protected_aliases: list[str]
    versions: list[shapes.PlanRow]
    notes: list[str]
    descriptions: dict[str, str]


class RunSource(Protocol):
    """The object from which a `Run` gets the attributes that are worked out only when read."""

    def values_with(self, key: str) -> Mapping[str, Any]:
        """Return the value of one attribute, with any others that are worked out along with it."""

    def details(self, intervals: Sequence[Metric]) -> Mapping[str, Any]:
        """Return the attributes that follow from the run alone, with only the named intervals."""

    def groups_without_intervals(self) -> dict[str, dict[str, shapes.GroupRow]]:
        """Return the counts and metrics of the run's groups, by column and value."""

    def group_interval(self, column: str, value: str, metric: Metric) -> shapes.Interval | None:
        """Return the 95% interval of one metric in one of the run's groups."""

    def curve(self, split: str | None, for_label: str | None) -> "pd.DataFrame":
        """Return the points of the run's precision-recall curve on one split."""

    def plot(self, chart: str | None) -> Any:
        """Return one of the report's charts for the run, as a Plotly figure."""


class Run(Result):
    """One model, measured once on one set at one threshold.

    The attributes from `intervals` on are worked out when they are first read.
    """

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
    retuned_from: str | None
    supersedes: str | None
    superseded_by: str | None
    unit: Unit
    labels: int | None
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
    sample: shapes.SampleFacts | None
    calibration: shapes.Calibration | None
    incidents: shapes.Incidents | None
    # None unless the run's own metrics, support and alerts go by incidents.
    by_row: shapes.ByRow | None
    # The next four are None unless the run has several labels to a row.
    by_label: dict[str, shapes.LabelRow] | None
    micro: shapes.Metrics | None
    micro_intervals: dict[Metric, shapes.Interval | None] | None
    # Of the labels with positives, the one with the worst value of the plan's metric.
    worst_label: str | None
    artifact: shapes.Artifact | None
    aliases: list[str]
    retraction: shapes.Signed | None
    findings: list[shapes.Finding]
    observations: list[shapes.ObservationRow]
    # Sentences on what is wrong with the run's model in service, as the report also gives them.
    troubles: list[str]
    # What was seen in service, if observations contradict the forecast in `deployment`.
    forecast_warning: str | None
    # The Postgres login that recorded or revealed the run. It is None for a run made on SQLite.
    login: str | None
    # The reviewers' approvals that hold for the run's present threshold and artifact.
    approvals: list[shapes.Signed]
    # Says so if an approval has lapsed, or if nothing vouches for an approver's name.
    approval_note: str | None

    def __init__(self, row: shapes.RunRow, source: RunSource) -> None:
        vars(self).update(row)
        self._source = source

    def _with_intervals_of(self, metrics: Sequence[Metric]) -> "Run":
        """Return the run, or a copy that has been spared the intervals of all other metrics."""
        if "intervals" in vars(self):
            return self
        brief = copy.copy(self)
        vars(brief).update(self._source.details(metrics))
        return brief

    def _flat_row(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in shapes.RunRow.__annotations__}

    def curve(self, split: Split | None = None, *, for_label: str | None = None) -> "pd.DataFrame":
        """Return the recall, precision and alerts at each score, by default on the run's split.

        Only validation points have a `threshold`, so that none is picked on test. With many
        classes, the curve is that of the rarest class against the rest. A multi-label run gives the
        curve of `for_label`, or else those of all labels, told apart by the column `label`.
        """
        return self._source.curve(split, for_label)

    def plot(self, chart: str | None = None) -> Any:
        """Return a chart of the report as a Plotly figure; by default, the precision-recall curve.

        Other charts are named like "curves-validation". An unknown name lists those there are.
        """
        return self._source.plot(chart)

    def by_class(self) -> "pd.DataFrame":
        """Return a DataFrame of each class's support, recall and precision, worst recall first."""
        import pandas as pd

        rows = []
        for name, row in self.classes.items():
            low, high = row["recall_interval"] or (None, None)
            rows.append([name, row["support"], row["recall"], low, high, row["precision"]])
        columns = ["class", "support", "recall", "recall_low", "recall_high", "precision"]
        return pd.DataFrame(rows, columns=columns)

    # Type checkers must not see this method, or they would accept any misspelt attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self._keys():
                raise AttributeError(f"Run has no attribute {name!r}", name=name, obj=self)
            vars(self).update(self._source.values_with(name))
            return vars(self)[name]


class Comparison(Result):
    """A ranking of candidates, best first, with the differences between them and a verdict."""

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
    # The positives that would decide a gap that is too close to call, four times in five.
    positives_needed: int | None = None
    # The rows of the whole set, if `rows` counts only those that `sample` drew from it.
    sampled_from: int | None = None
    unit: Unit = "row"
    # With several labels to a row: how many, and those on which the leader's place reverses.
    labels: int | None = None
    label_reversals: list[shapes.LabelReversal] | None = None
    # The β of each label whose β is not the plan's, if there are such labels.
    own_betas: dict[str, float] | None = None

    def plot(self, chart: str = "ranking") -> Any:
        """Return a chart of the report as a Plotly figure; by default, the ranking.

        Other charts are named like "curves-test". An unknown name lists those there are.
        """
        draw_chart: Callable[[str], Any] | None = vars(self).get("_draw_chart")
        if draw_chart is None:
            raise InputError(
                "A copy of a comparison is not tied to its log, so it cannot draw charts. Call "
                "`log.compare` again, and plot the result."
            )
        return draw_chart(chart)

    def __getstate__(self) -> dict[str, Any]:
        # Drawing needs the open log, which cannot be pickled.
        return {key: value for key, value in vars(self).items() if key != "_draw_chart"}


class Audit(Result):
    """The findings of an audit.

    `ok` is false if a finding that is not waived is at least as severe as `fail_on`.
    """

    findings: list[shapes.Finding]
    ok: bool
    counts: dict[Severity | Literal["waived"], int]
    blind_runs: list[str]


class Verification(Result):
    """The outcome of checking that nothing in the log has changed since it was written."""

    ok: bool
    entries: int
    head: str
    problems: list[shapes.Problem]
    problem_count: int
    notes: list[str]


class Observation(Result):
    """What a run's model did in service, beside what was expected, and why the two differ."""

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
    amount_recall_lost: bool | None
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
    id: str
    # Who withdrew the observation, when and why. Only the result of `retract` has this.
    retraction: shapes.Signed | None = None
    # By incidents, `alerts` counts alarms, `confirmed` incidents caught, and `missed` the others.
    unit: Unit = "row"
    # Under a plan that ranks by money: whether savings are under 0 beyond chance, and their range.
    loses_money: bool | None = None
    savings_interval: shapes.Interval | None = None
    # Only a batch with times and labels has these.
    incidents: shapes.Incidents | None = None
    # For a multi-label model, each label's own observation. The rates above are then means over
    # those labels, and the alerts their sum.
    by_label: "dict[str, Observation] | None" = None


class Status(Result):
    """An overview with one row for each experiment, the experiments that need attention first."""

    experiments: list[shapes.StatusRow]


class Diff(Result):
    """What changed from run `a` to run `b`.

    Each pair of values is a list that holds the value of `a` and then the value of `b`.
    """

    a: str
    b: str
    changed: dict[str, list[Any]]
    metrics: dict[Metric, list[float | None]]
    totals: dict[str, list[float | None]]
    groups: list[shapes.GroupChange]
    # This is None unless both runs were measured on the same rows, and those rows are kept.
    rows: shapes.RowChanges | None
    notes: list[str]
    # The value of `b` minus that of `a`, paired row by row. This is None where `rows` is None.
    differences: dict[Metric, shapes.Estimate | None] | None = None
    # This is None unless a run is multi-label. The largest fall in F-beta comes first.
    by_label: list[shapes.LabelChange] | None = None


class Size(Result):
    """How many positives and labelled rows a test set needs for a given precision or comparison.

    Both are None where the models vary so much between seeds that no number of labels would do.
    """

    # Like a run's support, this is by weight where rows have weights.
    positives: int | None
    rows: int | None
    clusters: int | None
    experiment: str
    metric: PlanMetric
    beta: float
    width: float | None
    difference: float | None
    # The runs that the answer was worked out from, and how many times their set's size it is.
    runs: list[str]
    growth: float | None
    # The split that those runs were measured on.
    split: Split | None
    weighted: bool
    minority_class: str | None
    notes: list[str]
    # If the size is that for a macro average, the number of labels. `positives` is then their sum.
    labels: int | None = None
    # The β of each label whose β is not the plan's, if there are such labels.
    own_betas: dict[str, float] | None = None


class WrongRows(Result):
    """The rows that a run gets wrong or, with `by`, the run's metrics for each value of a column.

    `errors --json` prints only the list `rows`.
    """

    run: str
    model: str
    against: str | None
    split: Split
    metric: PlanMetric
    beta: float
    rows_read: float
    # By kind, such as missed, how many rows the whole split has. Weights are not applied.
    counts: dict[str, int]
    by: list[str]
    # Whether the user's own table was joined to the rows.
    joined: bool
    # The keys of each listed row. With `by` this is empty.
    columns: list[str]
    rows: list[dict[str, Any]]
    # By incidents, each listed row is the first row of a missed incident or of a false alarm.
    unit: Unit = "row"
    # Whether the rows have weights, by which the run's own figures and those of `by` are summed.
    weighted: bool = False
    # Of a multi-label run, the labels that were read. A row counts once for each of them.
    labels: list[str] | None = None


class Attached(Result):
    """A run, and the artifact (its model's file or folder) that was just attached to the run."""

    run: str
    artifact: shapes.Artifact


class ArtifactCheck(Result):
    """The outcome of checking a file or folder against the artifact that is on record for a run."""

    ok: bool
    run: str
    path: str | None
    artifact: shapes.Artifact | None
    sha256: str | None
    threshold: float | None


class Submitted(Result):
    """A submission: test scores that wait for their labels, and so have no metrics yet."""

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
    # The plan's unit. `alerts` counts rows under either unit.
    unit: Unit = "row"
    # Only under a multi-label plan. `threshold` is then None, and `alerts` is the labels' sum.
    by_label: dict[str, shapes.SubmittedLabel] | None = None


class Sampled(Result):
    """The rows of an unlabelled set that were drawn for labelling, and the file that has them."""

    experiment: str
    test_set_name: str
    file: str
    # The rows of the whole set, those drawn in all, and those that this draw added and wrote.
    rows: int
    labels: int
    written: int
    # The ids of the submissions, which are all that the set will have.
    submissions: list[str]
    # The labels that the submissions expect. This is empty unless each submission knows them.
    classes: list[str]
    strata: list[shapes.StratumRow]
    sampled_at: str
    sampled_by: str
    notes: list[str]


class Revealed(Result):
    """The runs that the submissions on one test set became when its labels were given."""

    experiment: str
    test_set_name: str
    runs: list[Run]
    notes: list[str]


class Copied(Result):
    """The outcome of copying runs from another log: the runs as they are here, and those refused.

    `added` counts the runs that were not on record before.
    """

    experiment: str
    source: str
    added: int
    runs: list[Run]
    refused: list[shapes.NotCopied]
    notes: list[str]


class Relabelled(Result):
    """A correction of a set's labels, with the runs that were measured again on the new labels."""

    experiment: str
    test_set_name: str
    # The number of labels that changed.
    changed: int
    runs: list[Run]
    # By each alias that followed its model, the id of its new holder.
    aliases: dict[str, str]
    leader_before: str | None
    leader_after: str | None
    favour: shapes.Favour | None
    unmeasured: list[shapes.UnmeasuredRun]
    other_experiments: list[str]
    notes: list[str]


class AliasChange(Result):
    """A change of an alias: `run` is its new holder, or None, and `previous` its old holder."""

    experiment: str
    alias: str
    reason: str
    at: str
    by: str
    run: str | None
    previous: str | None


class Promoted(AliasChange):
    """A promotion of a run to an alias.

    It includes a comparison with the alias's previous holder, if the two runs can be compared.
    """

    threshold: float | None
    comparison: shapes.SavedRanking | None
    # Whether the run has held this alias before.
    rollback: bool
    # The approvals that the run has. A protected alias needs at least one.
    approvals: list[shapes.Signed]
    notes: list[str]


class Approved(Result):
    """A reviewer's approval of a run, which holds for this threshold and this artifact only."""

    experiment: str
    run: str
    by: str
    at: str
    reason: str
    # The Postgres login of the reviewer. It is None on SQLite, where `by` is the user's own word.
    login: str | None
    threshold: float | None
    lower_is_positive: bool
    artifact: shapes.Artifact | None
    notes: list[str]
    # Each label's threshold, for a multi-label run.
    thresholds: dict[str, float | None] | None = None


class Waived(Result):
    """A waiver of one audit rule that was just recorded, with the number of findings it covers."""

    experiment: str
    run: str | None
    rule: str
    reason: str
    findings: int
    notes: list[str]


class Report(Result):
    """The file that a report was written to, with the report's verdict and sections."""

    experiment: str
    file: str
    format: str
    bytes: int
    verdict: str
    sections: list[str]
    head: str


class Exported(Result):
    """The file that the log was exported to, with counts of what the file holds."""

    entries: int
    head: str
    predictions: int
    file: str


class ImportedLog(Result):
    """The size and head digest of the log after an exported file was read into it."""

    entries: int
    added: int
    head: str


class Imported(Result):
    """The outcome of importing past runs: how many were added, present, refused or skipped.

    `rows` says what became of each past run.
    """

    experiment: str
    source: str
    dry_run: bool
    added: int
    present: int
    refused: int
    skipped: int
    # For each of evallog's fields, the names in the source that the field was read from.
    names: dict[str, list[str]]
    rows: list[shapes.ImportedRow]
    notes: list[str]


class Pruned(Result):
    """The runs whose kept predictions were deleted, and the disk space that this freed."""

    experiment: str
    runs: list[str]
    digests: list[str]
    bytes: int
    kept_for_aliases: int


class Upgraded(Result):
    """The log's schema version before and after an upgrade.

    In JSON, `before` has the key `from`, which is a reserved word in Python.
    """

    database: str
    before: str | None
    to: str

    def to_dict(self) -> dict[str, Any]:
        return {"database": self.database, "from": self.before, "to": self.to}


setattr(Upgraded, "from", property(lambda self: self.before))
