"""Shows what only a multi-label run has: its table by label, its thresholds and its floors."""

from evallog.basics.blocks import Grid
from evallog.basics.label_notes import labels_text
from evallog.basics.terms import direction, floors_unchecked
from evallog.basics.values import plain
from evallog.basics.wording import amount, counted, estimate, metric_name, percent, rate
from evallog.results import Run
from evallog.results.shapes import LabelRow
from evallog.results.views.phrases import threshold_text


def label_sizes(run: Run, rows: str, weighted: str) -> str:
    """Say how many labels and positives a run has in its rows, and how rare the labels are."""
    shares = [row["prevalence"] or 0 for row in _rows(run).values()]
    return (
        f"{counted(len(shares), 'label')} with {counted(run.support, 'positive')}{weighted} in "
        f"{rows}, at prevalences from {percent(min(shares))} to {percent(max(shares))}"
    )


def _rows(run: Run) -> dict[str, LabelRow]:
    return run.by_label or {}


def labels_grid(run: Run, longest_name: int | None = None) -> Grid:
    """Return a table of each label's figures: those that miss a floor first, then the worst.

    A name of more than `longest_name` characters is cut in the middle, since long names often
    differ only at their ends.
    """
    by_label, metric = _rows(run), run.metric

    def worst_first(label: str) -> tuple[bool, bool, float]:
        row = by_label[label]
        merit = direction(metric) * (row["metrics"][metric] or 0)
        return row["floors_met"], not row["support"], merit

    own_betas = metric == "fbeta" and common_beta_of(run) is None
    rows = []
    for label in sorted(by_label, key=worst_first):
        row = by_label[label]
        value = estimate(row["metrics"][metric], row["intervals"][metric])
        if not row["support"]:
            value = rate(None)
        elif own_betas:
            value = f"{metric_name(metric, row['beta'])} {value}"
        name = label
        if longest_name and len(label) > longest_name:
            kept = (longest_name - 1) // 2
            name = f"{label[:kept]}…{label[-kept:]}"
        rows.append(
            [
                name if row["floors_met"] else f"{name} !",
                amount(row["support"]),
                percent(row["prevalence"]),
                value,
                rate(row["metrics"]["precision"]),
                rate(row["metrics"]["recall"]),
                amount(row["alerts"]),
            ]
        )
    title = metric_name(metric, common_beta_of(run))
    return Grid(
        ["label", "support", "prev.", title, "prec.", "recall", "alerts"], rows, sortable=True
    )


def thresholds_grid(run: Run) -> Grid:
    """Return a table of each label's threshold, with all its digits."""
    rows = [
        [
            label,
            threshold_text(row["threshold"], run.lower_is_positive),
            "yes" if row["shared_threshold"] else "",
        ]
        for label, row in _rows(run).items()
    ]
    return Grid(["label", "threshold", "shared"], rows, (0, 1, 2), sortable=True)


def thresholds_text(run: Run) -> str:
    """Say where the labels' thresholds came from, and whether evallog verified that."""
    thresholds = {row["threshold"] for row in _rows(run).values()}
    if run.evidence == "declared":
        value = "one for each label"
        if len(thresholds) == 1:
            value = f"{threshold_text(thresholds.pop(), run.lower_is_positive)} for every label"
        return f"{value}, declared as {run.threshold_source}; evallog has only the user's word"
    if run.cross_validation:
        return (
            "one for each label, chosen on all out-of-fold scores (verified); each fold is judged "
            "at those chosen on the other folds"
        )
    return "one for each label, chosen on validation (verified)"


def floors_text(run: Run) -> str | None:
    """Say which labels miss a floor, or return None if no label has any."""
    by_label = _rows(run)
    if not any(row["floors"] for row in by_label.values()):
        return None
    floors = [f"{name} {plain(bound)}" for name, bound in run.floors.items()]
    if own := [label for label, row in by_label.items() if row["floors"] != run.floors]:
        floors.append(f"own floors for {labels_text(own)}")
    if missing := [label for label, row in by_label.items() if not row["floors_met"]]:
        return f"MISSED (!) on {run.split} for {labels_text(missing)}; {', '.join(floors)}"
    unchecked = [
        label for label, row in by_label.items() if floors_unchecked(row["floors"], row["support"])
    ]
    if unchecked:
        return (
            f"unchecked for {labels_text(unchecked)}, with no positives on {run.split}; no other "
            f"is missed ({', '.join(floors)})"
        )
    return f"met on {run.split} for each label ({', '.join(floors)})"


def common_beta_of(run: Run) -> float | None:
    """Return a run's β, or None if one of its labels has a β of its own."""
    by_label = (run.labels and run.by_label) or {}
    return None if any(row["beta"] != run.beta for row in by_label.values()) else run.beta
