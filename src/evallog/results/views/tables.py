"""The smaller results as blocks. A view reads its result and nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.terms import METRICS, stated_terms
from evallog.basics.values import Json, plain, setting_text, short_text
from evallog.basics.wording import UNDEFINED, amount, counted, listed, metric_name, percent, rate
from evallog.results import Audit, Imported, Plan, Verification
from evallog.results.shapes import (
    AliasRow,
    Artifact,
    Clusters,
    Deployment,
    Finding,
    HistoryRow,
    RunRow,
)

ASSUMPTION = "This assumes that only the class ratio moves."
_MOST_ALIKE = 3
_MARKS = {
    "d": "declared threshold",
    "!": "misses a floor",
    "r": "retracted",
    "b": "blind",
    "s": "rescoring",
}


def when(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def settings_text(settings: Json) -> str:
    return ", ".join(f"{key}={setting_text(value)}" for key, value in settings.items())


def terms_text(terms: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {setting_text(value)}" for name, value in stated_terms(terms).items())


def clusters_text(clusters: Clusters | None) -> str:
    """A sentence, with a leading space; or nothing."""
    if clusters is None:
        return ""
    return (
        f" The support lies in {clusters['with_positives']:,} of {clusters['count']:,} clusters, "
        f"worth {clusters['effective']:,.1f} of equal size."
    )


def per_day(there: Deployment) -> tuple[float | None, ...]:
    return there["alerts_per_day"], there["missed_per_day"], there["cost_per_day"]


def plan_blocks(plan: Plan) -> Iterator[Block]:
    yield Heading(f"Plan for {plan.experiment}, version {plan.version}")
    made = f"{when(plan.recorded_at)} by {plan.recorded_by}"
    yield Facts([("Terms", terms_text(vars(plan))), ("Reason", plan.rationale), ("Made", made)])
    if len(plan.versions) > 1:
        rows = [
            [
                str(v["version"]),
                v["recorded_at"][:10],
                v["recorded_by"],
                terms_text(v),
                v["amendment"] or v["rationale"],
            ]
            for v in plan.versions
        ]
        yield Grid(["version", "date", "by", "terms", "reason"], rows, (2, 3, 4))
    yield from (Text(note, "info") for note in plan.notes)


def cell_text(name: str, value: Any) -> str:
    if value is None:
        return UNDEFINED
    if isinstance(value, float):
        return rate(value) if name in METRICS else f"{plain(value):.6g}"
    return setting_text(value)


def table_blocks(rows: Sequence[Json], columns: Sequence[str]) -> Iterator[Block]:
    words = [at for at, c in enumerate(columns) if any(isinstance(r.get(c), str) for r in rows)]
    cells = [[cell_text(name, row.get(name)) for name in columns] for row in rows]
    yield Grid(columns, cells, words)


def model_cells(runs: Sequence[RunRow]) -> Iterator[str]:
    """Each run's model, with the params that tell it from its namesakes in this list."""
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for key, value in run["params"].items():
            seen[run["model"], key].add(setting_text(value))
    for run in runs:
        model, params = run["model"], run["params"]
        varied = [f"{k}={short_text(v, 4)}" for k, v in params.items() if len(seen[model, k]) > 1]
        yield " ".join(filter(None, [model, *varied[:3], run["model_version"]]))


def marks(run: RunRow) -> dict[str, str]:
    """The letters that a list gives a run, and what each means."""
    marked = (
        run["evidence"] == "declared",
        not run["floors_met"],
        run["retracted"],
        run["blind"],
        run["rescores"],
    )
    return {mark: _MARKS[mark] for mark, holds in zip(_MARKS, marked, strict=True) if holds}


def list_blocks(
    runs: Sequence[RunRow], extra: Sequence[str] = (), values: Sequence[Json] = ()
) -> Iterator[Block]:
    """`extra` names further columns, which `values` holds for each run."""
    if not runs:
        yield Text("No runs.")
        return
    betas = {run["beta"] for run in runs}
    fbeta = "F-beta" if len(betas) > 1 else metric_name("fbeta", *betas)
    header = ["id", "model", "seed", "split", fbeta, "prec.", "recall", "alerts", "support"]
    several = len({run["experiment"] for run in runs}) > 1
    header[1:1] = ["experiment"] * several
    rows = []
    for at, (run, model) in enumerate(zip(runs, model_cells(runs), strict=True)):
        metrics = run["metrics"]
        beta = f"{metric_name('fbeta', run['beta'])} " if len(betas) > 1 else ""
        rows.append(
            [
                run["id"][:8],
                *[run["experiment"]] * several,
                model,
                "" if run["seed"] is None else str(run["seed"]),
                "test" if run["split"] == "test" else "cv" if run["folds"] else "val",
                beta + rate(metrics["fbeta"]),
                *map(rate, (metrics["precision"], metrics["recall"])),
                *map(amount, (run["alerts"], run["support"])),
                percent(run["prevalence"]),
                *(cell_text(name, values[at].get(name)) for name in extra),
                "".join(marks(run)),
            ]
        )
    yield Grid([*header, "prev.", *extra, ""], rows, (1, 1 + several))
    used = {mark for row in rows for mark in row[-1]}
    legend = [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in used]
    legend += ["val scores are optimistic"] * any(
        run["split"] != "test" and not run["folds"] for run in runs
    )
    if legend:
        yield Text("; ".join(legend), "quiet")


def history_blocks(items: Sequence[HistoryRow], unfolded: int = 0) -> Iterator[Block]:
    several = len({item["experiment"] for item in items}) > 1
    rows = [
        [when(i["at"])[:-4], i["by"], i["kind"], f"{i['experiment']}: " * several + i["summary"]]
        for i in items
    ]
    header = ["when (UTC)", "who", "kind", "what"]
    yield Grid(header, rows, (1, 2, 3)) if rows else Text("Nothing yet.")
    if unfolded > len(items):
        yield Text("Runs in a row are folded; --kind run lists each.", "quiet")


def threshold_text(threshold: float | None, lower_is_positive: bool) -> str:
    value = "none" if threshold is None else f"{threshold:.6g}"
    return value + " or lower" * (lower_is_positive and threshold is not None)


def artifact_text(artifact: Artifact) -> str:
    return f"{artifact['uri']} (SHA-256 {artifact['sha256']})"


def looks_text(people: Mapping[str, int]) -> str:
    by = listed((f"{name} {n}" if len(people) > 1 else name for name, n in people.items()), 4)
    return f"{counted(sum(people.values()), 'look')}{f' ({by})' * bool(by)}"


def alias_table(items: Sequence[AliasRow]) -> list[Json]:
    return [
        {key: value for key, value in item.items() if key != "artifact"}
        | {f"artifact.{key}": dict(item["artifact"] or ()).get(key) for key in ("uri", "sha256")}
        for item in items
    ]


def alias_blocks(items: Sequence[AliasRow]) -> Iterator[Block]:
    rows = [
        [
            f"{i['experiment']}@{i['alias']}",
            i["run"],
            " ".join(filter(None, [i["model"], i["model_version"]])),
            threshold_text(i["threshold"], i["lower_is_positive"]),
            f"{i['reason']} ({i['by']}, {i['at'][:10]})",
        ]
        for i in items
    ]
    header = ["alias", "run", "model", "threshold", "why"]
    yield Grid(header, rows, (0, 2, 4)) if rows else Text("No aliases.")
    files = [
        (row[0], artifact_text(a))
        for row, i in zip(rows, items, strict=True)
        if (a := i["artifact"])
    ]
    if files:
        yield Facts(files)


def findings_blocks(findings: Sequence[Finding], *, name_runs: bool = True) -> Iterator[Block]:
    """Findings of one rule stand together, with its advice once."""
    alike: dict[tuple[Any, ...], list[Finding]] = defaultdict(list)
    for each in findings:
        waiver = each["waiver"] and f"Waived by {each['waiver']['by']}: {each['waiver']['reason']}"
        alike[each["experiment"], each["severity"], each["rule"], waiver].append(each)
    several = len({each["experiment"] for each in findings}) > 1
    for (experiment, severity, rule, waiver), group in alike.items():
        where = f" in {experiment}" if several else ""
        lines = [f"{severity}: {rule}{where}{' (waived)' if waiver else ''}"]
        for each in group[:_MOST_ALIKE]:
            run = f"{each['model']} {each['run']}: " if each["run"] and name_runs else ""
            lines.append(f"  {run}{each['detail']}")
        if rest := group[_MOST_ALIKE:]:
            lines.append(f"  Also {listed((each['run'] or '' for each in rest), 6)}.")
        lines.append(f"  {waiver or group[0]['advice']}")
        yield Text("\n".join(lines), "info" if waiver else severity)


def audit_outcome(audit: Audit) -> Text:
    counts, outcome = audit.counts, "passes" if audit.ok else "fails"
    found = f"{counted(counts['error'], 'error')}, {counted(counts['warning'], 'warning')}"
    waived = f", {counts['waived']} waived" if counts["waived"] else ""
    blind = f" {counted(len(audit.blind_runs), 'run is', 'runs are')} blind." * bool(
        audit.blind_runs
    )
    return Text(f"The audit {outcome}: {found}, {counts['info']} info{waived}.{blind}", "strong")


def verification_blocks(result: Verification) -> Iterator[Block]:
    yield from (Text(problem["message"], "error") for problem in result.problems[:50])
    yield from (Text(note, "info") for note in result.notes)
    entries = counted(result.entries, "entry", "entries")
    if result.ok:
        yield Text(f"The log is whole: {entries}.\nHead {result.head}", "strong")
    else:
        yield Text(f"Found {counted(result.problem_count, 'problem')} in {entries}.", "strong")


def import_blocks(result: Imported) -> Iterator[Block]:
    if result.names and (result.added or result.dry_run):
        yield Facts([(ours, f"from {listed(theirs)}") for ours, theirs in result.names.items()])
    yield from _not_imported(result, "skipped", "quiet", 5)
    yield from _not_imported(result, "refused", "error", 50)
    yield from (Text(note, "warning") for note in result.notes)


def _not_imported(result: Imported, outcome: str, tone: str, most: int) -> Iterator[Block]:
    alike: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for row in result.rows:
        if row["outcome"] == outcome:
            model = f" [{row['model']}]" if row["model"] else ""
            alike[row["code"], row["reason"]].append(row["place"] + model)
    for (code, reason), places in list(alike.items())[:50]:
        # The reason of a malformed row opens with its place.
        where = "" if code == "malformed" else f" {listed(places, most)}"
        yield Text(f"{outcome.title()}{f' ({code})' if code else ''}{where}: {reason}", tone)
    if len(alike) > 50:
        yield Text(f"More were {outcome}. --csv and --json list every one.", tone)
