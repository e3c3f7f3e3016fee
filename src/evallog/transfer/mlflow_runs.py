"""`import-mlflow`: one experiment's runs, under the names that MLflow's own tables give them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from evallog import progress
from evallog.errors import InputError
from evallog.transfer.names import Layout, Naming
from evallog.transfer.past import NEEDED, Row, Source
from evallog.transfer.tracker import Tracker
from evallog.wording import listed, quoted, suggestion

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_mlflow(
    uri: str | os.PathLike[str], naming: Naming, experiment: str, from_experiment: str | None
) -> Source:
    tracker, layout = Tracker(uri), cache(naming.layout)
    with tracker.client() as client:
        from mlflow.entities import ViewType

        theirs = _choose(client, tracker.name, experiment, from_experiment)
        rows: list[Row] = []
        for run in _pages(client.search_runs, [theirs.experiment_id], run_view_type=ViewType.ALL):
            progress.report("Reading runs", len(rows))
            rows.append(_row(run, layout))
    source = Source(f"{tracker.name}, experiment {quoted(theirs.name)}", rows[::-1], "")
    names = sorted({name for row in rows for name in row.cells})
    if not rows:
        raise InputError(f"{source.name} has no runs.", "not-found")
    naming.require_mapped(names, source.name)
    if not any(row.measured for row in rows):
        metrics = [quoted(name) for name in names if name.startswith("metrics.")]
        raise InputError(
            f"{source.name} has no counts or rates under a usual name. {NEEDED} Name them with "
            "--map, such as --map recall=eval_recall. Its metrics are "
            f"{listed(metrics, 30) or 'none'}."
        )
    return source


def _pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


def _choose(client: Any, store: str, ours: str, named: str | None) -> Any:
    """The one that is named; else the namesake of ours; else the only one with runs."""
    known = {each.name: each for each in _pages(client.search_experiments)}
    by_id = {each.experiment_id: each for each in known.values()}
    if named is not None:
        if found := known.get(named) or by_id.get(named):
            return found
        raise InputError(
            f"{store} has no experiment {quoted(named)}.{suggestion(named, known)} It has "
            f"{listed(map(quoted, sorted(known)), 20) or 'none'}.",
            "not-found",
        )
    if ours in known:
        return known[ours]
    filled = [
        name
        for name, each in known.items()
        if client.search_runs([each.experiment_id], max_results=1)
    ]
    if len(filled) == 1:
        return known[filled[0]]
    if not filled:
        raise InputError(f"{store} has no runs. Is it the right store?", "not-found")
    raise InputError(
        f"{store} has no experiment {quoted(ours)}. Choose among "
        f"{listed(map(quoted, sorted(filled)), 20)} with --from-experiment."
    )


def _row(run: Any, layout: Callable[[tuple[str, ...]], Layout]) -> Row:
    info, tags = run.info, run.data.tags
    started = info.start_time and _EPOCH + timedelta(milliseconds=info.start_time)
    finished = info.status == "FINISHED"
    found = {
        "run_id": info.run_id,
        "run_name": info.run_name,
        "start_time": started.isoformat() if started else None,
        "tags.mlflow_status": None if finished else info.status,
    }
    for kind in ("metrics", "params", "tags"):
        found |= {f"{kind}.{key}": value for key, value in getattr(run.data, kind).items()}
    cells = {name: str(value).strip() for name, value in found.items() if value is not None}
    commit = tags.get("mlflow.source.git.commit")
    git = {"commit": commit, "branch": tags.get("mlflow.source.git.branch"), "dirty": None}
    place = f"run {info.run_id[:8]} ({info.run_name})" if info.run_name else f"run {info.run_id}"
    row = Row(
        place, cells, layout(tuple(sorted(cells))), git if commit else None, None, not finished
    )
    if info.lifecycle_stage == "deleted":
        return replace(row, left_out="It was deleted.")
    return row if row.measured else replace(row, left_out="It has no counts, precision or recall.")
