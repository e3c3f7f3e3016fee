"""Shows one run, in the order in which it should be read: the class ratio comes first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.terms import MONEY_METRICS, NO_ANSWER, Metric
from evallog.basics.wording import (
    amount,
    by_weight,
    counted,
    estimate,
    metric_name,
    percent,
    quoted,
    rate,
    span,
)
from evallog.results import Run
from evallog.results.shapes import CrossValidation, GroupRow, Incidents, Interval
from evallog.results.views import labels
from evallog.results.views.audit import findings_blocks
from evallog.results.views.incidents import incidents_text, main_figures
from evallog.results.views.phrases import (
    clusters_text,
    group_name,
    model_text,
    positive_name,
    threshold_text,
)
from evallog.results.views.run_facts import run_facts
from evallog.results.views.sample import estimated_ratio
from evallog.results.views.service import service_blocks

# Judgements of what fits a page: rows of a table, classes across, and the commonest mistakes.
_MOST_ROWS, _WIDEST_MATRIX, _MOST_MISTAKES = 20, 8, 10
_FURTHER_METRICS: list[list[Metric]] = [
    ["mcc", "gmean", "npv"],
    ["average_precision", "roc_auc"],
]


class ScoreCell(NamedTuple):
    """One named figure of a run, already formatted, with its 95% interval if it has one."""

    name: str
    value: str
    # The 95% interval, already formatted, or "" if the figure has none.
    interval: str = ""


def run_blocks(run: Run, *, notes: bool = True) -> Iterator[Block]:
    yield run_heading(run)
    yield from opening_blocks(run)
    yield from (score_grid(cells) for cells in score_rows(run))
    yield from detail_blocks(run, notes=notes, most_rows=None)
    if run.findings:
        yield Heading("Findings")
        yield from findings_blocks(run.findings, name_runs=False)


def run_heading(run: Run) -> Heading:
    seed = "" if run.seed is None else f", seed {run.seed}"
    model = model_text(run.model, run.model_version)
    return Heading(f"Run {run.id}: {model}{seed}, in {run.experiment}")


def opening_blocks(run: Run) -> Iterator[Block]:
    """Yield what must be read before a run's scores: a retraction, trouble, and the class ratio."""
    if run.superseded_by:
        yield Text(
            f"Superseded: this run's labels were corrected since. See run {run.superseded_by}.",
            "error",
        )
    if retraction := run.retraction:
        yield Text(f"Retracted by {retraction['by']}: {retraction['reason']}", "error")
    if run.troubles:
        yield Text(f"This model is in trouble. {' '.join(run.troubles)}", "warning")
    yield Text(_class_ratio(run))


def detail_blocks(
    run: Run, *, notes: bool = True, most_rows: int | None = _MOST_ROWS
) -> Iterator[Block]:
    """Yield what follows a run's scores: its mistakes, threshold, folds, groups and service."""
    yield from _mistakes(run, most_rows)
    yield Facts(list(run_facts(run)))
    if run.cross_validation:
        if run.split == "test":
            yield Text("These folds are of the validation rows, not of test.", "quiet")
        yield from fold_blocks(
            run.cross_validation, run.metric, labels.common_beta_of(run), most_rows
        )
    for grid in group_grids(run, most_rows):
        yield from _shortened(grid, most_rows)
    if notes:
        yield from (Text(note, "info") for note in run.notes)
    yield from service_blocks(run.observations)


def _class_ratio(run: Run) -> str:
    """Say how many rows a run was measured on, and how many of them are positive."""
    if run.sample and run.weighted:
        return estimated_ratio(run, run.sample)
    rows = counted(run.rows, "weighted row" if run.weighted else "row")
    weighted = by_weight(run.weighted)
    if run.by_row and run.incidents:
        return _incident_ratio(run, run.incidents)
    if run.minority_class is None:
        label = positive_name(run.positive_class)
        sizes = f"{counted(run.support, 'positive')}{label}{weighted} in {rows}"
    else:
        sizes = (
            f"{len(run.classes)} classes in {rows}; the rarest is "
            f"{quoted(run.minority_class)}, with support {amount(run.support)}{weighted}"
        )
    folds = run.cross_validation if run.split == "validation" else None
    split = f"Cross-validation in {folds['folds']} folds" if folds else run.split.title()
    text = f"{split}: {sizes}, a prevalence of {percent(run.prevalence)}."
    if run.labels:
        text = f"{split}: {labels.label_sizes(run, rows, weighted)}."
    if run.clusters and not run.labels:
        text += clusters_text(run.clusters, run.minority_class, run.columns)
        text += f" In {percent(run.clusters['caught'])} of those, at least one was caught."
    if run.weighted:
        text += " Every count is a sum of weights."
    if folds and folds["repeats"] > 1:
        text += f" Counts and scores are means of {folds['repeats']} repeats."
    if run.split == "validation" and not folds:
        text += " Validation scores are optimistic."
    return text


def _incident_ratio(run: Run, incidents: Incidents) -> str:
    """Say how many incidents a run by incidents was measured on, and in how many rows."""
    folds = run.cross_validation if run.split == "validation" else None
    split = f"Cross-validation in {folds['folds']} folds" if folds else run.split.title()
    text = (
        f"{split}, by incidents: {incidents_text(incidents)}. They take up "
        f"{percent(run.prevalence)} of {counted(run.rows, 'row')}."
    )
    if folds and folds["repeats"] > 1:
        text += f" Counts and scores are means of {folds['repeats']} repeats."
    if run.split == "validation" and not folds:
        text += " Validation scores are optimistic."
    return text


def _span(interval: Interval | None) -> str:
    return span(interval) if interval else ""


def _incident_rows(run: Run, incidents: Incidents) -> Iterator[list[ScoreCell]]:
    """Yield a run's three main figures by incidents, and then its scores by incidents."""
    yield [ScoreCell(*figure) for figure in main_figures(incidents)]
    intervals, fbeta = incidents["intervals"], metric_name("fbeta", run.beta)
    # A run by incidents averages the scores of its repeats, as a run by rows does.
    scores = run.metrics if run.by_row else incidents
    yield [
        ScoreCell(f"{fbeta} by incidents", rate(scores["fbeta"]), _span(intervals["fbeta"])),
        ScoreCell("precision", rate(scores["precision"]), _span(intervals["precision"])),
        ScoreCell("recall", rate(scores["recall"])),
        ScoreCell("alarms", amount(incidents["alarms"])),
        ScoreCell("false alarms", amount(incidents["false_alarms"])),
    ]


def score_rows(run: Run) -> Iterator[list[ScoreCell]]:
    """Yield a run's scores in short rows of related figures, those in the plan's unit first."""
    if run.labels:
        yield from _rows_of_averages(run)
    elif run.by_row is None:
        yield from _rows_of_scores(run)
    if run.incidents:
        yield from _incident_rows(run, run.incidents)
    if run.by_row:
        metrics = run.by_row["metrics"]
        yield [
            ScoreCell(f"{metric_name('fbeta', run.beta)} by rows", rate(metrics["fbeta"])),
            ScoreCell("precision", rate(metrics["precision"])),
            ScoreCell("recall", rate(metrics["recall"])),
            ScoreCell("alerts", amount(run.by_row["alerts"])),
            ScoreCell("average precision", rate(metrics["average_precision"])),
            ScoreCell("ROC AUC", rate(metrics["roc_auc"])),
        ]


def _rows_of_averages(run: Run) -> Iterator[list[ScoreCell]]:
    """Yield a multi-label run's macro averages, and then its micro averages and worst label."""
    assert run.by_label and run.micro and run.micro_intervals and run.worst_label
    micro, micro_intervals = run.micro, run.micro_intervals
    beta = labels.common_beta_of(run)

    def macro(metric: Metric, prefix: str = "") -> ScoreCell:
        name = metric_name(metric, beta)
        return ScoreCell(prefix + name, rate(run.metrics[metric]), _span(run.intervals.get(metric)))

    alerts = ScoreCell("alerts", amount(run.alerts))
    yield [macro(run.metric, "macro "), macro("precision"), macro("recall"), alerts]
    name, worst = metric_name(run.metric, run.beta), run.by_label[run.worst_label]
    yield [
        ScoreCell(f"micro {name}", rate(micro[run.metric]), _span(micro_intervals[run.metric])),
        ScoreCell("precision", rate(micro["precision"])),
        ScoreCell("recall", rate(micro["recall"])),
        ScoreCell("worst label", rate(worst["metrics"][run.metric]), quoted(run.worst_label)),
    ]
    further: list[list[Metric]] = [["balanced_accuracy", "mcc"], ["average_precision", "roc_auc"]]
    for metrics in further:
        if shown := [metric for metric in metrics if run.metrics[metric] is not None]:
            yield [macro(metric, "macro ") for metric in shown]


def _rows_of_scores(run: Run) -> Iterator[list[ScoreCell]]:
    """Yield the scores of a run by rows, the most important row of figures first."""

    def cell(metric: Metric, prefix: str = "") -> ScoreCell:
        name = prefix + metric_name(metric, run.beta)
        return ScoreCell(name, rate(run.metrics[metric]), _span(run.intervals.get(metric)))

    in_order: tuple[Metric, ...] = ("savings", "amount_recall", "expected_cost")
    money = [cell(name) for name in in_order if run.metrics[name] is not None]
    if money and run.metric in MONEY_METRICS:
        yield money
    macro = "" if run.minority_class is None else "macro "
    yield [
        cell("fbeta", macro),
        cell("precision", macro),
        cell("recall", macro),
        ScoreCell("alerts", amount(run.alerts)),
    ]
    if money and run.metric not in MONEY_METRICS:
        yield money
    present = [row for row in run.classes.values() if row["support"]]
    minority = min(present, key=lambda row: row["support"] or 0)
    yield [
        ScoreCell("accuracy", rate(run.metrics["accuracy"])),
        ScoreCell("majority baseline", rate(run.majority_baseline)),
        cell("balanced_accuracy"),
        ScoreCell("minority recall", rate(minority["recall"])),
    ]
    folds = run.cross_validation if run.split == "validation" else None
    pooled = folds["mean_of_folds"].keys() if folds else ()
    for metrics in _FURTHER_METRICS:
        if shown := [name for name in metrics if run.metrics[name] is not None or name == "mcc"]:
            yield [cell(name, "pooled " if name in pooled else "") for name in shown]
    if folds and folds["mean_of_folds"]["roc_auc"] is not None:
        yield [
            ScoreCell(f"folds' mean {metric_name(name, run.beta)}", rate(value))
            for name, value in folds["mean_of_folds"].items()
        ]
    if calibration := run.calibration:
        figures = {
            "observed / expected": calibration["observed_expected"],
            "calibration slope": calibration["slope"],
            "Brier skill": calibration["brier_skill"],
        }
        yield [
            ScoreCell(name, rate(figure["value"]), _span(figure["interval"]))
            for name, figure in figures.items()
        ]


def score_grid(cells: Sequence[ScoreCell]) -> Grid:
    row = [f"{cell.value} {cell.interval}".rstrip() for cell in cells]
    return Grid([cell.name for cell in cells], [row], range(len(cells)))


def confusion_grid(run: Run) -> Grid | None:
    """Return a run's confusion matrix, or None if it has no counts or too many classes to show."""
    counts, classes = run.confusion, run.class_order
    if counts is None or run.labels or len(classes) > _WIDEST_MATRIX:
        return None
    if run.minority_class is None:
        rows = [
            ["positive", amount(counts["tp"]), amount(counts["fn"])],
            ["negative", amount(counts["fp"]), amount(counts["tn"])],
        ]
        return Grid(["actual rows" if run.incidents else "actual", "alert", "no alert"], rows)
    answers = list(classes)
    if any(NO_ANSWER in row for row in counts.values()):
        answers.append(NO_ANSWER)
    rows = [
        [actual, *(amount(counts[actual].get(answer, 0)) for answer in answers)]
        for actual in classes
        if actual in counts
    ]
    return Grid(["actual \\ predicted", *answers], rows)


def classes_grid(run: Run) -> Grid:
    """Return a table of the support and the rates of each class, the worst recall first."""
    rows = [
        [
            name,
            amount(row["support"]),
            rate(row["recall"]),
            span(row["recall_interval"]),
            rate(row["precision"]),
        ]
        for name, row in run.classes.items()
    ]
    return Grid(["class, worst first", "support", "recall", "interval", "precision"], rows)


def _mistakes(run: Run, most_rows: int | None) -> Iterator[Block]:
    """Yield a run's confusion matrix and, with more than two classes, the rates of each class."""
    if run.labels:
        yield labels.labels_grid(run)
        yield labels.thresholds_grid(run)
    if matrix := confusion_grid(run):
        yield matrix
    if run.minority_class is None:
        return
    yield from _shortened(classes_grid(run), most_rows)
    if matrix is None:
        mistakes = [
            (count, actual, predicted)
            for actual, row in (run.confusion or {}).items()
            for predicted, count in row.items()
            if count and predicted != actual
        ]
        rows = [
            [actual, predicted, amount(count)]
            for count, actual, predicted in sorted(mistakes, reverse=True)[:_MOST_MISTAKES]
        ]
        if rows:
            yield Grid(["most confused: actual", "predicted", "rows"], rows, (0, 1))


def _shortened(grid: Grid, most_rows: int | None) -> Iterator[Block]:
    """Yield the first rows of a table, and then a line that counts any rows left off."""
    rows = grid.rows[:most_rows]
    yield grid._replace(rows=rows)
    if hidden := len(grid.rows) - len(rows):
        yield Text(f"And {hidden:,} more; --json has them all.", "quiet")


def group_grids(run: Run, most_rows: int | None) -> Iterator[Grid]:
    """Yield a table of a run's groups for each column, the worst first.

    Intervals are slow to draw, so only the first `most_rows` have one. The caller cuts the rest.
    """
    for column, groups in run._source.groups_without_intervals().items():
        yield _groups_grid(run, column, groups, most_rows)


def _groups_grid(run: Run, column: str, groups: dict[str, GroupRow], most_rows: int | None) -> Grid:
    metric: Metric = "savings" if run.metric == "savings" else "fbeta"

    def worst_first(value: str) -> tuple[bool, float]:
        figure = groups[value]["metrics"][metric]
        return figure is None or not groups[value]["support"], figure or 0

    rows, values = [], sorted(groups, key=worst_first)
    ends = {
        value: run._source.group_interval(column, value, metric) for value in values[:most_rows]
    }
    for value in values:
        group = groups[value]
        rows.append(
            [
                group_name(value),
                amount(group["support"]),
                percent(group["prevalence"]),
                estimate(group["metrics"][metric], ends.get(value)),
                rate(group["metrics"]["precision"]),
                rate(group["metrics"]["recall"]),
                amount(group["alerts"]),
            ]
        )
    title = metric_name(metric, labels.common_beta_of(run))
    support, alerts = ("incidents", "alarms") if run.by_row else ("support", "alerts")
    header = [column, support, "prev.", title, "precision", "recall", alerts]
    return Grid(header, rows)


def fold_blocks(
    folds: CrossValidation | None,
    metric: Metric,
    beta: float | None,
    most_rows: int | None = _MOST_ROWS,
) -> Iterator[Block]:
    """Yield a table of the threshold and the scores in each fold of a cross-validation."""
    if folds is None:
        return
    repeated = folds["repeats"] > 1
    rows = [
        [
            f"{fold['repeat']} / {fold['fold']}" if repeated else fold["fold"],
            amount(fold["support"]),
            threshold_text(fold["threshold"]),
            rate(fold["metrics"][metric]),
            rate(fold["metrics"]["precision"]),
            rate(fold["metrics"]["recall"]),
            amount(fold["alerts"]),
        ]
        for fold in folds["by_fold"]
    ]
    header = ["repeat / fold" if repeated else "fold", "support", "threshold"]
    header += [metric_name(metric, beta), "precision", "recall", "alerts"]
    yield from _shortened(Grid(header, rows), most_rows)
