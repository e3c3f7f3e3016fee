"""The figures in the model card's tables: those of one set, and those of each group."""

from collections.abc import Iterator

from evallog.basics.blocks import Grid, Text
from evallog.basics.terms import Metric, Terms
from evallog.basics.values import defined
from evallog.basics.wording import (
    amount,
    by_weight,
    common_beta,
    counted,
    estimate,
    metric_name,
    percent,
    rate,
)
from evallog.comparison.development import ValidationSummary
from evallog.comparison.group_rows import group_row
from evallog.entries.events import Measurement, RunRecord
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.tally import Tally, totals
from evallog.report.dots import MOST_ROWS
from evallog.report.parts import Details
from evallog.results.views.phrases import group_name


def figure_name(run: RunRecord, metric: Metric, terms: Terms) -> str:
    """Return a metric's name in a table, which says where it is an average."""
    name = metric_name(metric, common_beta(terms))
    is_macro = not run.binary and metric in ("fbeta", "recall", "precision", "specificity")
    return f"macro {name}" if is_macro or run.multi_label else name


def _support_name(run: RunRecord) -> str:
    if run.measurement.by_incident:
        return "incidents"
    if run.multi_label:
        return "positives, all labels"
    return "positives" if run.binary else f"rows of {run.classes[run.focus]}"


def measured_figures(run: RunRecord, measurement: Measurement, terms: Terms) -> dict[str, str]:
    """Return the text of each figure that the card gives for one set, by the figure's name."""
    whole = Uncertainty(measurement, len(run.classes))
    support, prevalence, alerts, _ = totals(whole.point, run.focus)
    # A run's own folds are of its validation rows, which may have no weights where test has some.
    is_own = measurement is run.measurement
    weighted = run.weighted if is_own else run.chosen_by_weight
    figures = {
        "rows": amount(measurement.rows),
        _support_name(run): amount(support) + by_weight(weighted),
        "prevalence": percent(prevalence),
        "alarms" if measurement.by_incident else "alerts": amount(alerts),
    }
    if run.sample and is_own:
        figures["rows"] = f"{run.sample['rows']:,} ({figures['rows']} labelled)"
        figures[_support_name(run)] = f"about {round(support):,}"
    metrics: list[Metric] = [terms.metric, "recall", "precision", "specificity", "npv"]
    if terms.counts_money:
        metrics += ["savings", "amount_recall", "expected_cost"]
    if run.multi_label:
        # Each label has its own prevalence, and an NPV means nothing without that.
        del figures["prevalence"]
        metrics = [terms.metric, "recall", "precision"]
    for metric in dict.fromkeys(metrics):
        value = defined(whole.point.metric(metric, terms))
        if value is not None or metric in (terms.metric, "recall", "precision"):
            figures[figure_name(run, metric, terms)] = estimate(value, whole.metric(metric, terms))
    if run.multi_label:
        micro = defined(whole.point.against_rest(1).metric(terms.metric, terms))
        name = f"micro {metric_name(terms.metric, terms.beta)}"
        figures[name] = estimate(micro, whole.micro(terms.metric, terms))
    return figures


def validation_figures(run: RunRecord, summary: ValidationSummary, terms: Terms) -> dict[str, str]:
    """Return the few figures that a tested run keeps of the rows that chose its threshold."""
    figures = {
        "rows": amount(summary.rows),
        _support_name(run): amount(summary.support) + by_weight(summary.weighted),
        figure_name(run, terms.metric, terms): rate(summary.value),
        figure_name(run, "recall", terms): rate(summary.recall),
        figure_name(run, "precision", terms): rate(summary.precision),
    }
    if cells := summary.cells:
        figures["prevalence"] = percent(defined(cells.prevalence))
        figures["alerts"] = amount(defined(cells.alerts))
        figures[figure_name(run, "specificity", terms)] = rate(defined(cells.specificity))
        figures[figure_name(run, "npv", terms)] = rate(defined(cells.npv))
    return figures


def group_tables(run: RunRecord, terms: Terms) -> Iterator[Details]:
    """Yield a folded table for each of a run's group columns, with the lowest recall first."""
    metrics: tuple[Metric, ...] = ("recall", "precision")

    def recall(measurement: Measurement) -> float:
        value = defined(Tally.of(measurement, len(run.classes)).metric("recall", terms))
        return float("inf") if value is None else value

    for column, groups in run.groups.items():
        rows = []
        for value, measurement in sorted(groups.items(), key=lambda g: recall(g[1]))[:MOST_ROWS]:
            group = group_row(run, terms, measurement)
            rates = (estimate(group["metrics"][name], group["intervals"][name]) for name in metrics)
            rows.append([group_name(value), amount(group["support"]), *rates])
        support = _support_name(run) + by_weight(run.weighted)
        header = [column, support, *(figure_name(run, name, terms) for name in metrics)]
        shown = f"{len(rows)} of {counted(len(groups), 'group')}"
        note = Text(f"Run {run.id} in {shown}, weakest first, with 95% intervals.", "quiet")
        yield Details(f"Its recall and precision by {column}", [Grid(header, rows), note])
