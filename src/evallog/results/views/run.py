"""A run, in the order in which it should be read: the class ratio first."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.terms import NO_ANSWER, Metric
from evallog.basics.values import Json, plain, several
from evallog.basics.wording import (
    amount,
    by_weight,
    counted,
    estimate,
    listed,
    metric_name,
    percent,
    quoted,
    rate,
    span,
)
from evallog.results import Run
from evallog.results.shapes import CrossValidation, GroupRow
from evallog.results.views.tables import (
    ASSUMPTION,
    artifact_text,
    clusters_text,
    findings_blocks,
    per_day,
    settings_text,
    threshold_text,
    when,
)

_MOST_ROWS = 20
_WIDEST_MATRIX = 8
_BESIDE: tuple[Metric, ...] = ("precision", "recall")
_FURTHER_METRICS: list[list[Metric]] = [
    ["mcc", "gmean"],
    ["average_precision", "roc_auc", "expected_cost"],
]


def run_blocks(run: Run, *, notes: bool = True) -> Iterator[Block]:
    seed = "" if run.seed is None else f", seed {run.seed}"
    model = " ".join(filter(None, [run.model, run.model_version]))
    yield Heading(f"Run {run.id}: {model}{seed}, in {run.experiment}")
    if retraction := run.retraction:
        yield Text(f"Retracted by {retraction['by']}: {retraction['reason']}", "error")
    yield Text(_class_ratio(run))
    yield from _scores(run)
    yield from _classes(run)
    yield Facts([*_threshold(run), *_deployment(run), *_provenance(run)])
    if run.cross_validation and run.split == "test":
        yield Text("These folds are of the validation rows, not of test.", "quiet")
    yield from fold_blocks(run.cross_validation, run.metric, run.beta)
    for column, groups in run.groups.items():
        yield from _groups(run, column, groups)
    if notes:
        yield from (Text(note, "info") for note in run.notes)
    if run.findings:
        yield Heading("Findings")
        yield from findings_blocks(run.findings, name_runs=False)


def _class_ratio(run: Run) -> str:
    rows = counted(run.rows, "weighted row" if run.weighted else "row")
    weighted = by_weight(run.weighted)
    if run.minority_class is None:
        named = "" if run.positive_class == "1" else f" ({quoted(run.positive_class)})"
        which = f"{counted(run.support, 'positive')}{named}{weighted} in {rows}"
    else:
        which = (
            f"{len(run.classes)} classes in {rows}; the rarest is "
            f"{quoted(run.minority_class)}, with support {amount(run.support)}{weighted}"
        )
    split, remark = run.split.title(), ""
    if run.split == "validation" and (found := run.cross_validation):
        split = f"Cross-validation in {found['folds']} folds"
        if found["repeats"] > 1:
            remark = f" Counts and scores are means of {found['repeats']} repeats."
    elif run.split == "validation":
        remark = " Validation scores are optimistic."
    sums = " Every count is a sum of weights." if run.weighted else ""
    clusters = clusters_text(run.clusters)
    if run.clusters:
        clusters += f" In {percent(run.clusters['caught'])} of those, at least one was caught."
    return f"{split}: {which}, a prevalence of {percent(run.prevalence)}.{clusters}{sums}{remark}"


def _with_interval(run: Run, metric: Metric) -> str:
    return estimate(run.metrics[metric], run.intervals.get(metric))


def _scores(run: Run) -> Iterator[Block]:
    metrics, many = run.metrics, run.minority_class is not None
    name = ("macro " if many else "") + metric_name("fbeta", run.beta)
    first = [
        _with_interval(run, "fbeta"),
        _with_interval(run, "precision"),
        _with_interval(run, "recall"),
    ]
    yield Grid([name, "precision", "recall", "alerts"], [[*first, amount(run.alerts)]], range(4))
    minority = min(
        (each for each in run.classes.values() if each["support"]), key=lambda c: c["support"] or 0
    )
    second = [
        rate(metrics["accuracy"]),
        rate(run.majority_baseline),
        _with_interval(run, "balanced_accuracy"),
        rate(minority["recall"]),
    ]
    yield Grid(
        ["accuracy", "majority baseline", "balanced accuracy", "minority recall"],
        [second],
        range(4),
    )
    for names in _FURTHER_METRICS:
        if shown := [name for name in names if metrics[name] is not None or name == "mcc"]:
            cells = [_with_interval(run, name) for name in shown]
            yield Grid([metric_name(name, 1) for name in shown], [cells], range(len(shown)))
    if found := run.calibration:
        figures = found["observed_expected"], found["slope"], found["brier_skill"]
        header = ["observed / expected", "calibration slope", "Brier skill"]
        yield Grid(header, [[estimate(e["value"], e["interval"]) for e in figures]], range(3))


def confusion_grid(run: Run) -> Grid | None:
    """None for reported rates, and where there are too many classes to read."""
    counts, names = run.confusion, run.class_order
    if counts is None or len(names) > _WIDEST_MATRIX:
        return None
    if run.minority_class is None:
        rows = [
            ["positive", amount(counts["tp"]), amount(counts["fn"])],
            ["negative", amount(counts["fp"]), amount(counts["tn"])],
        ]
        return Grid(["actual", "alert", "no alert"], rows)
    said = names + [NO_ANSWER] * any(NO_ANSWER in row for row in counts.values())
    rows = [
        [true, *(amount(counts[true].get(n, 0)) for n in said)] for true in names if true in counts
    ]
    return Grid(["actual \\ predicted", *said], rows)


def _classes(run: Run) -> Iterator[Block]:
    if matrix := confusion_grid(run):
        yield matrix
    if run.minority_class is None:
        return
    rows = [
        [
            name,
            amount(each["support"]),
            rate(each["recall"]),
            span(each["recall_interval"]),
            rate(each["precision"]),
        ]
        for name, each in run.classes.items()
    ]
    yield from _cut(
        Grid(["class, worst first", "support", "recall", "interval", "precision"], rows)
    )
    if matrix is None:
        errors = [
            (count, true, predicted)
            for true, row in (run.confusion or {}).items()
            for predicted, count in row.items()
            if count and predicted != true
        ]
        rows = [
            [true, predicted, amount(count)]
            for count, true, predicted in sorted(errors, reverse=True)[:10]
        ]
        if rows:
            yield Grid(["most confused: actual", "predicted", "rows"], rows, (0, 1))


def _cut(grid: Grid) -> Iterator[Block]:
    yield grid._replace(rows=grid.rows[:_MOST_ROWS])
    if len(grid.rows) > _MOST_ROWS:
        yield Text(f"And {len(grid.rows) - _MOST_ROWS:,} more; --json has them all.", "quiet")


def _groups(run: Run, column: str, groups: dict[str, GroupRow]) -> Iterator[Block]:
    def worst_first(item: tuple[str, GroupRow]) -> tuple[bool, float]:
        value = item[1]["metrics"]["fbeta"]
        return value is None or not item[1]["support"], value or 0

    rows = [
        [
            value or "(empty)",
            amount(group["support"]),
            percent(group["prevalence"]),
            estimate(group["metrics"]["fbeta"], group["intervals"]["fbeta"]),
            rate(group["metrics"]["precision"]),
            rate(group["metrics"]["recall"]),
            amount(group["alerts"]),
        ]
        for value, group in sorted(groups.items(), key=worst_first)
    ]
    name = metric_name("fbeta", run.beta)
    yield from _cut(Grid([column, "support", "prev.", name, "precision", "recall", "alerts"], rows))


def fold_blocks(found: CrossValidation | None, metric: Metric, beta: float) -> Iterator[Block]:
    if found is None:
        return
    rows = [
        [
            f"{each['repeat']} / " * (found["repeats"] > 1) + each["fold"],
            amount(each["support"]),
            "none" if each["threshold"] is None else f"{each['threshold']:.4g}",
            *(rate(each["metrics"][name]) for name in (metric, *_BESIDE)),
            amount(each["alerts"]),
        ]
        for each in found["by_fold"]
    ]
    first = "repeat / fold" if found["repeats"] > 1 else "fold"
    yield from _cut(
        Grid([first, "support", "threshold", metric_name(metric, beta), *_BESIDE, "alerts"], rows)
    )


def _threshold(run: Run) -> Iterator[tuple[str, str]]:
    choice, metric = run.threshold_choice, metric_name(run.metric, run.beta)
    value = threshold_text(run.threshold, run.lower_is_positive)
    if run.evidence == "declared":
        how = f"{value}, declared as {run.threshold_source}; evallog has only the user's word"
    elif choice is None:
        how = "the class with the highest score, taken by evallog (verified)"
    else:
        within = " within the floors" if run.floors and choice["floors_feasible"] else ""
        how = (
            f"{value}, chosen on validation (verified): the best {metric}{within}, "
            f"{rate(choice['value'])} on {counted(choice['support'], 'positive')}"
            f"{by_weight(choice['weighted'])}"
        )
    if run.cross_validation and run.evidence == "verified" and choice:
        how = (
            f"{value}, chosen on all out-of-fold scores (verified); each fold is judged at one "
            "chosen on the other folds"
        )
    lent = f"; frozen from run {run.threshold_from}" if run.threshold_from else ""
    yield "Threshold", how + lent
    if not run.floors:
        return
    floors = ", ".join(f"{name} {plain(bound)}" for name, bound in run.floors.items())
    status = f"{'met' if run.floors_met else 'MISSED'} on {run.split} ({floors})"
    if choice and (ends := choice["feasible_range"]):
        some = "" if ends["unbroken"] else "some "
        status += (
            f"; on validation, {some}thresholds from {ends['low']:.6g} to {ends['high']:.6g} "
            "meet them"
        )
    elif choice:
        status += "; no validation threshold meets them"
    yield "Floors", status


def _deployment(run: Run) -> Iterator[tuple[str, str]]:
    projected = run.deployment
    if projected is None:
        return
    forms = zip(("{} alerts", "{} misses", "a cost of {}"), per_day(projected), strict=True)
    daily = [form.format(amount(value)) for form, value in forms if value is not None]
    a_day = f"; a day, {', '.join(daily)}" if daily else ""
    at = f"at a prevalence of {percent(projected['prevalence'])}"
    if run.minority_class is not None:
        at = f"for {quoted(run.minority_class)} against the rest, {at}"
    yield "Deployed", f"{at}, precision {rate(projected['precision'])}{a_day}. {ASSUMPTION}"


def _columns(columns: Json) -> str:
    names = {role: several(e.values() if isinstance(e, dict) else e) for role, e in columns.items()}
    return "; ".join(
        f"{role.replace('_', ' ')} {listed(map(quoted, each), 4)}" for role, each in names.items()
    )


def _submitted(run: Run) -> str | None:
    if run.submission is None:
        return None
    order = "blind: before the log had" if run.blind else "NOT blind: the log already had"
    return f"{when(run.submission['at'])} by {run.submission['by']}; {order} these rows' labels"


def _provenance(run: Run) -> Iterator[tuple[str, str]]:
    yield "Plan", f"version {run.plan_version}, β {run.beta:g}: {run.beta_rationale}"
    git, origin = run.git, run.origin
    made = f" (made {when(origin['at'])})" if origin and origin["at"] else ""
    optional = {
        "Params": settings_text(run.params),
        "Tags": settings_text(run.tags),
        "Note": run.note,
        "Aliases": ", ".join(run.aliases),
        "Artifact": run.artifact and artifact_text(run.artifact),
        "Rescores": run.rescores and f"run {run.rescores}, on a later test set",
        "Test set": " ".join(filter(None, [run.test_set, run.test_set_name])),
        "Columns": _columns(run.columns or {}),
        "Submitted": _submitted(run),
        "Dropped": run.dropped_rows and counted(run.dropped_rows, "incomplete row"),
        "Imported": origin and f"from {origin['source']}{made}",
    }
    yield from ((name, str(value)) for name, value in optional.items() if value)
    commit = ""
    if git and git["commit"]:
        commit = f", at commit {git['commit'][:10]}{' with changes' if git['dirty'] else ''}"
    yield (
        "Revealed" if run.submission else "Recorded",
        f"{when(run.recorded_at)} by {run.recorded_by}{commit}",
    )
