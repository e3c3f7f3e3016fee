"""Says which parts of a run come first when it has to fit one screen."""

from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Block, Facts, Grid, Text
from evallog.basics.summary import Detail, Need, Summary, fact_details
from evallog.basics.terms import MONEY_METRICS, Metric
from evallog.basics.wording import metric_name
from evallog.results import Run
from evallog.results.views import labels
from evallog.results.views import run as full_view
from evallog.results.views.audit import findings_details
from evallog.results.views.run import ScoreCell
from evallog.results.views.run_facts import run_facts
from evallog.results.views.service import service_blocks

# How much each fact is needed. Any other fact only says where the run came from.
_FACTS = {
    "Floors": Need.HIGH,
    "Aliases": Need.HIGH,
    "Approved": Need.HIGH,
    "Retuned": Need.HIGH,
    "Supersedes": Need.HIGH,
    "Rescores": Need.HIGH,
    "Submitted": Need.HIGH,
    "Dropped": Need.HIGH,
    "Deployed": Need.HIGH,
    "Params": Need.MEDIUM,
    "Plan": Need.LOW,
    "Tags": Need.LOW,
    "Note": Need.LOW,
}
# These hold the user's own words, of any length. Two lines are a judgement.
_FREE_TEXT, _FREE_TEXT_LINES = ("Params", "Plan", "Tags", "Note", "Approved"), 2
# A row of scores is known by one of its figures. The rows that are not listed are further metrics.
_SCORE_ROWS = {
    "savings": ("money", Need.HIGH),
    "expected cost": ("money", Need.HIGH),
    "incidents caught": ("incidents", Need.HIGH),
    "alarms": ("incidents", Need.HIGH),
    "alerts": ("scores by rows", Need.HIGH),
    "accuracy": ("other scores", Need.MEDIUM),
}
# Intervals are slow to draw. A summary shows only these, unless the plan ranks by another metric.
_WITH_INTERVALS: tuple[Metric, ...] = (
    "fbeta",
    "precision",
    "recall",
    "balanced_accuracy",
    *MONEY_METRICS,
)
# A judgement: the few worst classes, groups or folds show whether any is in trouble.
_MOST_ROWS = 6
# The characters of a label's name that fit on one line beside its figures.
_LONGEST_LABEL = 21


def run_summary(run: Run, *, notes: bool = True) -> Summary:
    """Return the summary of a run: its class ratio, scores and threshold, and any warning."""
    if run.metric in _WITH_INTERVALS:
        run = run._with_intervals_of(_WITH_INTERVALS)
    parts: list[Block | Detail] = [
        Detail("its name", Need.HIGH, [full_view.run_heading(run)], least=1),
        *_opening(run),
        *_scores(run),
        *_tables(run),
        *fact_details([_fact(run, name, text) for name, text in run_facts(run)]),
    ]
    if notes and run.notes:
        parts.append(Detail("notes", Need.WARNING, [Text(" ".join(run.notes), "info")], least=1))
    parts += findings_details(run.findings, name_runs=False)
    return Summary(parts, command=f"evallog show {run.id} --full")


def _opening(run: Run) -> Iterator[Detail]:
    *troubles, ratio = full_view.opening_blocks(run)
    for trouble in troubles:
        yield Detail("the trouble", Need.WARNING, [trouble], least=1, most=4, group="trouble")
    # Three lines hold the support and the prevalence, however long the name of a class is.
    yield Detail("the class ratio", Need.ANSWER, [ratio], least=3)


def _scores(run: Run) -> Iterator[Block | Detail]:
    """Yield the rows of scores. Those up to the alerts, and the plan's metric, are always shown."""
    metric, has_alerts = metric_name(run.metric, run.beta), False
    for cells in full_view.score_rows(run):
        names, grid = [cell.name for cell in cells], full_view.score_grid(cells)
        if not has_alerts or metric in names or "worst label" in names:
            yield grid
        else:
            yield Detail(*_name_and_need(cells), [grid])
        has_alerts = has_alerts or "alerts" in names or "alarms" in names


def _name_and_need(cells: Sequence[ScoreCell]) -> tuple[str, Need]:
    known = (_SCORE_ROWS[cell.name] for cell in cells if cell.name in _SCORE_ROWS)
    return next(known, ("other scores", Need.ONLY_IN_FULL))


def _tables(run: Run) -> Iterator[Detail]:
    """Yield the tables of classes, groups, folds and service, each of which may be cut short."""
    if run.labels:
        grid = labels.labels_grid(run, _LONGEST_LABEL)
        yield Detail("labels", Need.HIGH, [grid], least=2, most=_MOST_ROWS)
        yield Detail("thresholds", Need.ONLY_IN_FULL, [labels.thresholds_grid(run)])
    if run.minority_class is not None:
        yield Detail("classes", Need.HIGH, [full_view.classes_grid(run)], most=_MOST_ROWS)
    if matrix := full_view.confusion_grid(run):
        need = Need.MEDIUM if run.minority_class is None else Need.ONLY_IN_FULL
        yield Detail("the confusion matrix", need, [matrix])
    for grid in full_view.group_grids(run, _MOST_ROWS):
        yield Detail("groups", Need.HIGH, [grid], most=_MOST_ROWS)
    beta = labels.common_beta_of(run)
    if folds := list(full_view.fold_blocks(run.cross_validation, run.metric, beta, None)):
        # Beneath the scores of test, the folds of validation would be taken for test's.
        need = Need.ONLY_IN_FULL if run.split == "test" else Need.HIGH
        yield Detail("folds", need, folds, most=_MOST_ROWS)
    if service := list(service_blocks(run.observations)):
        grid = next(block for block in service if isinstance(block, Grid))
        observed = grid._replace(header=["observed", *grid.header[1:]])
        yield Detail("observations", Need.HIGH, [observed], most=_MOST_ROWS // 2)


def _fact(run: Run, name: str, text: str) -> Detail:
    """Return one fact as a detail. The threshold, and a fact that warns, are never left out."""
    blocks = [Facts([(name, text)])]
    warns = {
        "Floors": not run.floors_met,
        "Deployed": bool(run.forecast_warning),
        "Submitted": not run.blind,
    }
    if name == "Threshold":
        return Detail("the threshold", Need.ANSWER, blocks, least=1)
    if warns.get(name):
        # The warning of a submission comes after its date and its author.
        return Detail("warnings", Need.WARNING, blocks, least=1 if name == "Floors" else 2)
    need = _FACTS.get(name, Need.ONLY_IN_FULL)
    title = {"Params": "params", "Deployed": "the forecast", "Floors": "floors"}.get(name)
    detail = Detail(title or "provenance", need, blocks)
    return detail._replace(most=_FREE_TEXT_LINES) if name in _FREE_TEXT else detail
