"""Shows the rows that a run gets wrong, and a run's metrics for each value of a column."""

from collections.abc import Iterator, Sequence
from typing import Any

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.label_notes import labels_text
from evallog.basics.messages import Placeholder, option
from evallog.basics.render import flattened
from evallog.basics.values import Json, setting_text
from evallog.basics.wording import amount, counted, estimate, listed, metric_name, quoted
from evallog.results import WrongRows
from evallog.results.views.phrases import group_name

# Judgements of what fits on a screen: rows of each kind, a user's columns, and characters a cell.
_ROWS_OF_A_KIND, _USER_COLUMNS, _LONGEST_CELL = 10, 3, 120
_SINGULAR_AND_PLURAL = {
    "missed": ("miss", "misses"),
    "false-alarm": ("false alarm", "false alarms"),
    "wrong": ("wrong row", "wrong rows"),
    "fixed": ("fixed row", "fixed rows"),
    "broken": ("broken row", "broken rows"),
}
_BY_INCIDENT = {
    "missed": ("missed incident", "missed incidents"),
    "fixed": ("fixed incident or alarm", "fixed incidents and alarms"),
    "broken": ("broken incident or alarm", "broken incidents and alarms"),
}


def _names(found: WrongRows, kind: str) -> tuple[str, str]:
    """Return the singular and plural words for a kind of wrong row, such as a miss or a false
    alarm.
    """
    if found.unit == "incident" and kind in _BY_INCIDENT:
        return _BY_INCIDENT[kind]
    return _SINGULAR_AND_PLURAL[kind]


def wrong_rows_sentence(found: WrongRows) -> str:
    """Return a sentence that counts the rows of each kind, such as misses and false alarms."""
    counts = (counted(count, *_names(found, kind)) for kind, count in found.counts.items())
    against = f" against run {found.against}" if found.against else ""
    unweighted = ""
    if found.weighted:
        unweighted = " These counts are of labelled rows, without the weights that metrics use."
    labels = f", for {labels_text(found.labels)}" if found.labels else ""
    repeated = " A row counts once for each label." if len(found.labels or ()) > 1 else ""
    return (
        f"{found.model} (run {found.run}) has {listed(counts)}{against} among "
        f"{amount(found.rows_read)} {found.split} rows{labels}.{repeated}{unweighted}"
    )


def wrong_rows_table(found: WrongRows) -> list[Json]:
    """Return the listed rows as flat rows, in which each end of an interval is a column."""
    if not found.by:
        return found.rows
    rows = []
    for row in found.rows:
        flat = flattened({key: row[key] for key in row if key not in ("intervals", "kinds")})
        for metric, interval in row["intervals"].items():
            flat[f"{metric}_low"], flat[f"{metric}_high"] = interval or (None, None)
        rows.append(flat | row["kinds"])
    return rows


def wrong_rows_blocks(found: WrongRows, *, shortened: bool = True) -> Iterator[Block]:
    """Yield a table for each kind of row. If `shortened`, each table holds only its first rows."""
    yield Text(wrong_rows_sentence(found), "strong")
    if found.by:
        yield from _slices(found)
        return
    names, hidden = _shown_columns(found)
    if found.rows and not names:
        yield Text(_why_nothing_is_listed(found), "quiet")
        return
    left_out = 0
    for kind in found.counts:
        rows = [row for row in found.rows if row["kind"] == kind]
        shown = rows[:_ROWS_OF_A_KIND] if shortened else rows
        left_out += len(rows) - len(shown)
        if shown:
            _, plural = _names(found, kind)
            scored = any(row["score"] is not None for row in shown)
            yield Heading(plural.capitalize() + (", the most confident first" if scored else ""))
            yield _grid(shown, names)
    remarks = []
    if found.unit == "incident" and found.rows:
        remarks.append("Each incident or alarm is listed once, by its first row.")
    shown_kinds = {row["kind"] for row in found.rows}
    for kind, count in found.counts.items():
        if count and kind not in shown_kinds:
            remarks.append(f"No {_names(found, kind)[0]} is within the {option('limit')}.")
    if left_out or hidden:
        parts = [counted(left_out, "more row")] if left_out else []
        if hidden:
            parts.append(counted(hidden, "more column"))
        remarks.append(f"Not shown: {listed(parts)}. CSV and JSON have everything.")
    if found.rows and not found.joined:
        remarks.append(
            "The log keeps no ids or features. To see them, join your own table with "
            f"{option('data', Placeholder('FILE'))}."
        )
    if remarks:
        yield Text(" ".join(remarks), "quiet")


def _why_nothing_is_listed(found: WrongRows) -> str:
    """Explain that nothing tells the wrong rows apart, and how to see them."""
    data = option("data", Placeholder("FILE"))
    if found.joined:
        return f"Your table has none of these rows. To see them, give one that does with {data}."
    return (
        "The log keeps no ids, features or scores of these rows, so there is nothing to list. To "
        f"see them, join your own table with {data}."
    )


def _shown_columns(found: WrongRows) -> tuple[list[str], int]:
    """Return the columns to show, and how many of the user's columns are left out for room."""
    end = found.columns.index("id") + 1
    # Each table's title gives the kind, and the kind often implies the classes.
    implied = ["position", "kind", "against_predicted"]
    if len(found.labels or ()) == 1:
        implied.append("for_label")
    if "missed" in found.counts:
        implied += ["label", "predicted"]
    if "peak_score" in found.columns:
        # These describe only the first row of an incident or an alarm.
        implied += ["predicted", "score", "against_score"]
    kept = [name for name in found.columns[: end - 1] if name not in implied]
    filled = {name for row in found.rows for name, cell in row.items() if cell is not None}
    user_columns = [
        name
        for name in found.columns[end:]
        if any(row[name] != row["id"] and str(row[name]) != row["id"] for row in found.rows)
    ]
    # Words tell more about a row than one of many features does.
    user_columns.sort(key=lambda name: not any(isinstance(row[name], str) for row in found.rows))
    first = "id" if "id" in filled else "position"
    names = [name for name in (first, *kept, *user_columns[:_USER_COLUMNS]) if name in filled]
    return names, len(user_columns[_USER_COLUMNS:])


def _grid(rows: Sequence[Json], names: Sequence[str]) -> Grid:
    words = [at for at, name in enumerate(names) if any(isinstance(r[name], str) for r in rows)]
    return Grid(names, [[_cell(row[name]) for name in names] for row in rows], words)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = f"{value:.6g}" if isinstance(value, float) else setting_text(value)
    # A line break in a user's text would pass for the start of another row.
    text = text.replace("\n", "\\n")
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - len("...")] + "..."


def _slices(found: WrongRows) -> Iterator[Block]:
    metrics = list(dict.fromkeys([found.metric, "recall"]))
    of_label = ["label"] if len(found.labels or ()) > 1 else []
    for column in found.by:
        rows = [
            [
                *(_cell(row["for_label"]) for _ in of_label),
                _cell(group_name(row["value"])),
                amount(row["support"]),
                *(estimate(row["metrics"][name], row["intervals"].get(name)) for name in metrics),
                *map(amount, row["kinds"].values()),
            ]
            for row in found.rows
            if row["column"] == column
        ]
        # Each label may have a β of its own.
        names = (
            "F-beta" if name == "fbeta" and of_label else metric_name(name, found.beta)
            for name in metrics
        )
        if rows:
            header = [*of_label, column, "support", *names, *found.counts]
            yield Grid(header, rows, range(len(of_label) + 1))
    by_weight = " The table's counts are by weight." if found.weighted else ""
    yield Text(
        f"The intervals are 95% for each value of {listed(map(quoted, found.by))} alone. Among "
        f"many values, a few look bad by chance.{by_weight}",
        "quiet",
    )
