"""`status`, `diff` and the results about artifacts and submissions, as blocks."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.wording import UNDEFINED, amount, counted, listed, metric_name, percent, rate
from evallog.results import ArtifactCheck, Diff, Revealed, Status, Submitted
from evallog.results.shapes import RunRow, StatusRow
from evallog.results.views.tables import (
    cell_text,
    findings_blocks,
    list_blocks,
    looks_text,
    threshold_text,
)

_MOST_GROUPS = 20


def status_blocks(status: Status) -> Iterator[Block]:
    if not status.experiments:
        yield Text("No experiments yet. Start one with `evallog plan`.")
        return
    for row in status.experiments:
        if row["attention"]:
            tone = "error" if row["errors"] else "warning" if row["warnings"] else "info"
            yield Text(f"{row['experiment']}: {' '.join(row['attention'])}", tone)
    header = ["experiment", "champion", "leader", "looks", "last observed"]
    yield Grid(header, list(map(status_cells, status.experiments)), range(5))
    if not any(row["attention"] for row in status.experiments):
        yield Text("Nothing needs attention.", "quiet")


def status_cells(row: StatusRow) -> list[str]:
    champion = "none"
    if row["champion"] and row["champion_since"]:
        blind = ", blind" * bool(row["champion_blind"])
        champion = (
            f"{row['champion_model']} ({row['champion'][:8]}{blind}) since "
            f"{row['champion_since'][:10]}"
        )
    budget = f" of {row['max_test_looks']}" * bool(row["max_test_looks"])
    by = f" ({listed(row['looks_by'], 2)})" * bool(row["looks"])
    observed = "never"
    if seen := row["last_observation"]:
        rates = {"recall": seen["recall"], "precision": seen["precision"]}
        told = [f"{name} {rate(value)}" for name, value in rates.items() if value is not None]
        observed = f"{seen['at'][:10]}: {', '.join([counted(seen['alerts'], 'alert'), *told])}"
    leader = (row["leader"] or "none") + " (blind)" * bool(row["leader_blind"])
    return [
        row["experiment"],
        champion,
        "the champion" if row["leader_is_champion"] else leader,
        f"{row['looks']}{budget}{by}",
        observed,
    ]


def _setting(key: str, value: Any) -> str:
    if value is None:
        return "none"
    return value[:12] if key in ("artifact.sha256", "git.commit") else cell_text("", value)


def _change(pair: list[float | None]) -> str:
    before, after = pair
    return UNDEFINED if before is None or after is None else f"{round(after - before, 3) + 0:+.3f}"


def diff_blocks(diff: Diff) -> Iterator[Block]:
    yield Heading(f"From run {diff.a} to run {diff.b}")
    ids = [diff.a[:8], diff.b[:8]]
    rows = [[key, *(_setting(key, each) for each in pair)] for key, pair in diff.changed.items()]
    yield Grid(["changed", *ids], rows, range(3)) if rows else Text("No setting differs.")
    rows = [
        ["F-beta" if name == "fbeta" else metric_name(name, 1), *map(rate, pair), _change(pair)]
        for name, pair in diff.metrics.items()
        if pair != [None, None]
    ]
    rows += [
        [name, *map(percent if name == "prevalence" else amount, pair), ""]
        for name, pair in diff.totals.items()
    ]
    yield Grid(["", *ids, "change"], rows)
    if diff.groups:
        rows = [
            [
                f"{each['column']} = {each['value'] or '(empty)'}",
                " → ".join(dict.fromkeys(map(amount, each["support"]))),
                *(" → ".join(map(rate, pair)) for pair in each["metrics"].values()),
            ]
            for each in diff.groups[:_MOST_GROUPS]
        ]
        yield Grid(["group", "support", "F-beta", "precision", "recall"], rows)
    if len(diff.groups) > _MOST_GROUPS:
        yield Text(f"And {len(diff.groups) - _MOST_GROUPS:,} more; --json has them all.", "quiet")
    if moved := diff.rows:
        yield Text(
            f"On the same rows: {counted(moved['newly_caught'], 'positive')} newly caught and "
            f"{amount(moved['newly_missed'])} newly missed; "
            f"{counted(moved['new_false_alarms'], 'new false alarm')} and "
            f"{amount(moved['cleared_false_alarms'])} cleared. `compare` says whether that is "
            "beyond chance.",
            "strong",
        )
    yield from (Text(note, "info") for note in diff.notes)


def check_sentence(check: ArtifactCheck) -> str:
    if check.artifact is None:
        return f"Run {check.run} has no artifact on record. `evallog attach` adds one."
    if check.sha256 is None:
        return f"There is no file or folder {check.path}."
    if check.ok:
        return f"{check.path} is the artifact of run {check.run}.\nSHA-256 {check.sha256}"
    return (
        f"{check.path} is NOT the artifact of run {check.run}.\n"
        f"On record {check.artifact['sha256']}\nFound     {check.sha256}"
    )


def submitted_blocks(made: Submitted, *, notes: bool = True) -> Iterator[Block]:
    model = " ".join(filter(None, [made.model, made.model_version]))
    yield Heading(f"Submission {made.id}: {model}, in {made.experiment}")
    alerts = ""
    if made.alerts is not None:
        alerts = f", {counted(made.alerts, 'alert')} ({percent(made.alerts / made.rows)})"
    how = "chosen on validation" if made.threshold is not None else "the highest score decides"
    how = (
        f"{how} (verified)"
        if made.evidence == "verified"
        else f"declared as {made.threshold_source}"
    )
    blind = "yes: the log has no labels for these rows" if made.blind else "NO"
    people = dict(Counter(each["by"] for each in made.looks).most_common())
    yield Facts(
        [
            ("Test set", f"{made.test_set_name}: {counted(made.rows, 'row')}{alerts}"),
            ("Threshold", f"{threshold_text(made.threshold, made.lower_is_positive)}, {how}"),
            ("Blind", blind),
            ("So far", looks_text(people)),
        ]
    )
    yield from (Text(note, "info") for note in made.notes if notes)
    command = ["evallog", "reveal", made.experiment, "--test-set", made.test_set_name]
    yield Text(
        "There is no metric until the labels come, and a submission cannot be withdrawn. Then:\n"
        f"  {shlex.join(command)} --truth LABELS_FILE"
    )


def revealed_blocks(revealed: Revealed, *, notes: bool = True) -> Iterator[Block]:
    yield Heading(f"Revealed {revealed.test_set_name}, in {revealed.experiment}")
    yield from list_blocks([cast(RunRow, run._flat_row()) for run in revealed.runs])
    yield from (Text(note, "info") for note in revealed.notes if notes)
    serious = [
        each
        for run in revealed.runs
        for each in run.findings
        if each["severity"] == "error" or each["rule"] == "rows-withheld"
    ]
    yield from findings_blocks(serious)
    yield Text(f"To rank them:\n  evallog compare {shlex.quote(revealed.experiment)}")
