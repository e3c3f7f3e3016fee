"""Lays out one page of the list of runs: its columns, and the marks beside each model's name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evallog.basics.render import flattened
from evallog.basics.terms import METRICS
from evallog.basics.values import canonical, plain
from evallog.basics.wording import amount, percent, rate
from evallog.comparison.labels import Named, candidate_names
from evallog.results.shapes import RunRow
from evallog.results.views import tables
from evallog.results.views.phrases import SHORT_ID, minute


class ListColumn(NamedTuple):
    """One column of the list of runs. A column of words aligns left, and others align right."""

    # The column's name as --sort takes it.
    key: str
    title: str
    cells: Sequence[str]
    words: bool = False


class Mark(NamedTuple):
    """A word or two beside a run's name. Its tone is "alias", "caution" or empty."""

    text: str
    tone: str = ""


def run_marks(run: RunRow, aliases: Mapping[str, Sequence[str]], *, sampled: bool) -> list[Mark]:
    """Return a run's marks, first the aliases that it holds. `aliases` lists them by run id."""
    marks = [Mark(alias, "alias") for alias in aliases.get(run["id"], ())]
    for letter, meaning in tables.marks(run).items():
        if letter == "w" and sampled:
            marks.append(Mark("estimated from a sample"))
        else:
            marks.append(Mark(meaning, "caution" if letter in "!rx" else ""))
    if run["originally_at"]:
        marks.append(Mark("copied or imported"))
    return marks


def list_columns(
    runs: Sequence[RunRow], sorted_by: str | None, name_experiments: bool
) -> list[ListColumn]:
    """Return the columns for some runs, without those that say nothing of any of these runs."""
    columns = [
        ListColumn("id", "run", [run["id"][:SHORT_ID] for run in runs], True),
        ListColumn("model", "model", _names(runs), True),
    ]
    if name_experiments:
        names = [run["experiment"] for run in runs]
        columns.append(ListColumn("experiment", "experiment", names, True))
    if any(run["metrics"]["savings"] is not None for run in runs):
        savings = [rate(run["metrics"]["savings"]) for run in runs]
        columns.append(ListColumn("savings", "savings", savings))
    macro = "macro " if all(map(tables.is_macro, runs)) else ""
    columns += [
        ListColumn("fbeta", *tables.fbeta_column(runs)),
        ListColumn(
            "precision", f"{macro}precision", [rate(r["metrics"]["precision"]) for r in runs]
        ),
        ListColumn("recall", f"{macro}recall", [rate(run["metrics"]["recall"]) for run in runs]),
        ListColumn("alerts", "alerts", [amount(run["alerts"]) for run in runs]),
        ListColumn("support", "support", [amount(run["support"]) for run in runs]),
        ListColumn("prevalence", "prevalence", [percent(run["prevalence"]) for run in runs]),
    ]
    if any(run["seed"] is not None for run in runs):
        seeds = ["" if run["seed"] is None else str(run["seed"]) for run in runs]
        columns.append(ListColumn("seed", "seed", seeds))
    columns += [
        ListColumn("split", "split and set", set_cells(runs), True),
        ListColumn("recorded_at", "recorded, UTC", [minute(run["recorded_at"]) for run in runs]),
    ]
    if sorted_by and sorted_by not in [column.key for column in columns]:
        cells = [tables.cell_text(sorted_by, flattened(run).get(sorted_by)) for run in runs]
        columns.append(ListColumn(sorted_by, sorted_by, cells, sorted_by not in METRICS))
    return columns


def set_cells(runs: Sequence[RunRow]) -> list[str]:
    """Name each run's split and set. A run that gave its set no name takes another run's name."""
    named = (run for run in runs if run["test_set"] and run["test_set_name"])
    names = {(run["experiment"], run["test_set"]): run["test_set_name"] for run in named}
    return [
        _set_cell(run, run["test_set_name"] or names.get((run["experiment"], run["test_set"])))
        for run in runs
    ]


def _set_cell(run: RunRow, name: str | None) -> str:
    """Name a run's split, and its set by the set's name or by the start of its fingerprint."""
    if run["split"] == "test":
        split, fingerprint = "test", run["test_set"]
    else:
        split = "cross-validation" if run["folds"] else "validation"
        fingerprint = run["validation_set"]
    return f"{split} {name or (fingerprint or '')[:SHORT_ID]}".rstrip()


def _names(runs: Sequence[RunRow]) -> list[str]:
    """Name each run's candidate as a ranking would, so that different params never look alike."""
    keys = [(run["model"], run["model_version"], canonical(plain(run["params"]))) for run in runs]
    candidates: dict[str, dict[object, Named]] = defaultdict(dict)
    for run, key in zip(runs, keys, strict=True):
        named = Named(run["id"], run["model"], run["params"], run["model_version"], None)
        candidates[run["experiment"]].setdefault(key, named)
    names = {
        experiment: dict(zip(found, candidate_names(list(found.values())), strict=True))
        for experiment, found in candidates.items()
    }
    return [names[run["experiment"]][key] for run, key in zip(runs, keys, strict=True)]
