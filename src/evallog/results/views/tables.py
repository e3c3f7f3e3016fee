"""Shows the answers that are lists of rows: runs, history, aliases and the rows of a query."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

from evallog.basics.blocks import Block, Facts, Grid, Text
from evallog.basics.short_params import STEP_JOIN, STEPS, short_keys, short_values, step_classes
from evallog.basics.terms import METRICS, direction
from evallog.basics.values import Json, setting_text, short_text
from evallog.basics.wording import UNDEFINED, amount, exact, metric_name, percent, rate
from evallog.results import Run
from evallog.results.shapes import AliasRow, HistoryRow, RunRow
from evallog.results.views.approval import author_text
from evallog.results.views.phrases import (
    SHORT_ID,
    artifact_text,
    day,
    minute,
    model_text,
    threshold_text,
)

# The letters that mark a run in a list, and what each letter means.
_MARKS = {
    "d": "declared threshold",
    "!": "misses a floor",
    "r": "retracted",
    "x": "superseded",
    "t": "retuned",
    "b": "blind",
    "s": "rescoring",
    "w": "support and alerts by weight",
    "i": "by incidents and alarms",
    "m": "macro averages",
}
# Columns of measured amounts, which may be rounded. Any other number may be a threshold or a param.
_AMOUNTS = ("rows", "support", "prevalence", "alerts", "tp", "fp", "fn", "tn")
# Judgements of what fits beside a model's name in one cell of a list.
_MOST_PARAMS, _PARAM_DIGITS = 3, 4


def cell_text(column: str, value: Any) -> str:
    """Format one cell of a table. Metrics and amounts are rounded, and other numbers are exact."""
    if value is None:
        return UNDEFINED
    if not isinstance(value, float):
        return setting_text(value)
    if column in METRICS:
        return rate(value)
    return f"{value:.6g}" if column in _AMOUNTS else exact(value)


def table_blocks(rows: Sequence[Json], columns: Sequence[str]) -> Iterator[Block]:
    """Yield one table that holds the given columns of the given rows."""
    words = [
        position
        for position, column in enumerate(columns)
        if any(isinstance(row.get(column), str) for row in rows)
    ]
    cells = [[cell_text(column, row.get(column)) for column in columns] for row in rows]
    yield Grid(columns, cells, words)


def model_cells(runs: Sequence[RunRow]) -> Iterator[str]:
    """Yield each run's model name, with the params that vary among that model's listed runs."""
    values: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for run in runs:
        for key, value in run["params"].items():
            values[run["model"], key][setting_text(value)] = value
    short = {
        setting: short_values(short_text(value, _PARAM_DIGITS) for value in by_text.values())
        for setting, by_text in values.items()
        if len(by_text) > 1
    }
    for run in runs:
        own = {key: value for key, value in run["params"].items() if (run["model"], key) in short}
        varied, classes = [], step_classes(own)
        if classes:
            del own[STEPS]
            varied.append(STEP_JOIN.join(classes))
        for key, name in short_keys(own).items():
            varied.append(f"{name}={short[run['model'], key][short_text(own[key], _PARAM_DIGITS)]}")
        yield model_text(" ".join([run["model"], *varied[:_MOST_PARAMS]]), run["model_version"])


def is_macro(run: RunRow) -> bool:
    """Return whether a run's F-beta, precision and recall are means over its classes or labels."""
    return run["minority_class"] is not None or bool(run.get("labels"))


def fbeta_column(runs: Sequence[RunRow]) -> tuple[str, list[str]]:
    """Return the title and the cells of a list's F-beta column.

    If the runs differ in β, each cell names its own β, as in "F2 0.712". A listed multi-label
    run does not say whether a label has a β of its own, so no β is named for it.
    """
    names = [metric_name("fbeta", None if run.get("labels") else run["beta"]) for run in runs]
    values = [rate(run["metrics"]["fbeta"]) for run in runs]
    if len(set(names)) == 1:
        return f"macro {names[0]}" if all(map(is_macro, runs)) else names[0], values
    return "F-beta", [f"{name} {value}" for name, value in zip(names, values, strict=True)]


def marks(run: RunRow) -> dict[str, str]:
    """Return the letters that mark a run in a list, each with its meaning, such as r: retracted."""
    applies = {
        "d": run["evidence"] == "declared",
        "!": not run["floors_met"],
        "r": run["retracted"],
        "x": run["superseded_by"] is not None,
        "t": run["retuned_from"] is not None,
        "b": run["blind"],
        "s": run["rescores"] is not None,
        "w": run.get("weighted"),
        "i": run.get("unit") == "incident",
        "m": is_macro(run),
    }
    return {letter: meaning for letter, meaning in _MARKS.items() if applies[letter]}


def list_blocks(
    runs: Sequence[RunRow], extra: Sequence[str] = (), values: Sequence[Json] = ()
) -> Iterator[Block]:
    """Yield a table with one line for each run, and a legend of the marks that it uses.

    `extra` names further columns, and `values` holds the values of those columns for each run.
    """
    if not runs:
        yield Text("No runs.")
        return
    names = [("model", list(model_cells(runs)))]
    if len({run["experiment"] for run in runs}) > 1:
        names.insert(0, ("experiment", [run["experiment"] for run in runs]))
    run_marks = [marks(run) for run in runs]
    money = []
    if "savings" not in extra and any(run["metrics"]["savings"] is not None for run in runs):
        money = [("savings", [rate(run["metrics"]["savings"]) for run in runs])]
    columns = [
        ("id", [run["id"][:SHORT_ID] for run in runs]),
        *names,
        ("seed", ["" if run["seed"] is None else str(run["seed"]) for run in runs]),
        ("split", [_short_split(run) for run in runs]),
        *money,
        fbeta_column(runs),
        ("prec.", [rate(run["metrics"]["precision"]) for run in runs]),
        ("recall", [rate(run["metrics"]["recall"]) for run in runs]),
        ("alerts", [amount(run["alerts"]) for run in runs]),
        ("support", [amount(run["support"]) for run in runs]),
        ("prev.", [percent(run["prevalence"]) for run in runs]),
        *((name, [cell_text(name, row.get(name)) for row in values]) for name in extra),
        ("", ["".join(letters) for letters in run_marks]),
    ]
    header, cells = zip(*columns, strict=True)
    yield Grid(header, list(zip(*cells, strict=True)), range(1, 1 + len(names)))
    used = set().union(*run_marks)
    legend = [f"{letter} {meaning}" for letter, meaning in _MARKS.items() if letter in used]
    if any(run["split"] != "test" and not run["folds"] for run in runs):
        legend.append("val scores are optimistic")
    if legend:
        yield Text("; ".join(legend), "quiet")


def best_first_blocks(runs: Sequence[Run]) -> Iterator[Block]:
    """Yield a list of runs on one set, in order of their plan's metric."""

    def merit(run: Run) -> float:
        value = run.metrics[run.metric]
        return -math.inf if value is None else direction(run.metric) * value

    ordered = sorted(runs, key=merit, reverse=True)
    yield from list_blocks([cast(RunRow, run._flat_row()) for run in ordered])


def _short_split(run: RunRow) -> str:
    if run["split"] == "test":
        return "test"
    return "cv" if run["folds"] else "val"


def history_blocks(items: Sequence[HistoryRow], unfolded: int = 0) -> Iterator[Block]:
    """Yield a table of what happened in the log, with one line for each item.

    `unfolded` is how many items there were before consecutive runs were folded into single lines.
    """
    if not items:
        yield Text("Nothing yet.")
        return
    several_experiments = len({item["experiment"] for item in items}) > 1
    rows = [
        [
            minute(item["at"]),
            author_text(item),
            item["kind"],
            f"{item['experiment']}: {item['summary']}" if several_experiments else item["summary"],
        ]
        for item in items
    ]
    yield Grid(["when (UTC)", "who", "kind", "what"], rows, (1, 2, 3))
    if unfolded > len(items):
        yield Text("Consecutive runs are folded into one line. --kind run lists each.", "quiet")


def alias_table(aliases: Sequence[AliasRow]) -> list[Json]:
    """Return aliases as flat rows for a CSV file, with the artifact in two columns."""
    rows = []
    for alias in aliases:
        artifact = alias["artifact"]
        row: Json = {key: value for key, value in alias.items() if key != "artifact"}
        row["artifact.uri"] = artifact["uri"] if artifact else None
        row["artifact.sha256"] = artifact["sha256"] if artifact else None
        rows.append(row)
    return rows


def alias_blocks(aliases: Sequence[AliasRow]) -> Iterator[Block]:
    """Yield a table of the aliases and the runs that hold them, and then those runs' artifacts."""
    if not aliases:
        yield Text("No aliases.")
        return
    rows, artifacts = [], []
    for alias in aliases:
        name = f"{alias['experiment']}@{alias['alias']}"
        threshold = threshold_text(alias["threshold"], alias["lower_is_positive"])
        rows.append(
            [
                name,
                alias["run"],
                model_text(alias["model"], alias["model_version"]),
                "one a label" if alias.get("labels") else threshold,
                f"{alias['reason']} ({alias['by']}, {day(alias['at'])})",
            ]
        )
        if alias["artifact"]:
            artifacts.append((name, artifact_text(alias["artifact"])))
    yield Grid(["alias", "run", "model", "threshold", "why"], rows, (0, 2, 4))
    if artifacts:
        yield Facts(artifacts)
