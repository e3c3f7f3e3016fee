"""Reads the runs of one MLflow experiment as rows, named as in MLflow's own tables."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from evallog.basics import progress
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted, suggestion
from evallog.errors import InputError
from evallog.results.shapes import Git
from evallog.transfer.mlflow_datasets import AmbiguousDataset, Histories, choose, inputs
from evallog.transfer.mlflow_store import MlflowStore
from evallog.transfer.names import (
    MEASURED,
    NAMES_IN_A_MESSAGE,
    OUTCOMES,
    Layout,
    Naming,
    by_evallog_name,
)
from evallog.transfer.row_parser import NEEDED, Row, Source

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

LayoutOf = Callable[[tuple[str, ...]], Layout]


def read_mlflow(
    uri: str | os.PathLike[str],
    naming: Naming,
    experiment: str,
    from_experiment: str | None,
    default: Mapping[str, Any] | None = None,
) -> Source:
    """Read the runs of an MLflow experiment, oldest first, each with one data set's numbers."""
    test_set = by_evallog_name(default, "default").get("test_set")
    store, layout = MlflowStore(uri), cache(naming.layout)
    with store.client() as client:
        from mlflow.entities import ViewType

        mlflow_experiment = _choose_experiment(client, store.name, experiment, from_experiment)
        rows: list[Row] = []
        seen: set[str] = set()
        histories = Histories(client)
        experiment_ids = [mlflow_experiment.experiment_id]
        for run in _pages(client.search_runs, experiment_ids, run_view_type=ViewType.ALL):
            progress.report("Reading runs", len(rows))
            row = _run_as_row(run, layout)
            seen |= row.cells.keys()
            rows.append(row if row.left_out else _on_one_set(row, run, histories, layout, test_set))
    source = Source(f"{store.name}, experiment {quoted(mlflow_experiment.name)}", rows[::-1], "")
    names = sorted(seen)
    if not rows:
        raise InputError(f"{source.name} has no runs to import.", "not-found")
    naming.require_mapped(names, source.name)
    if not any(row.measured for row in rows):
        metrics = [quoted(name) for name in names if name.startswith("metrics.")]
        raise InputError(
            f"{source.name} has no counts or rates under a usual name. {NEEDED} Name them with "
            f"{option('map')}, such as {option('map', {'recall': 'eval_recall'})}. Its metrics are "
            f"{listed(metrics, NAMES_IN_A_MESSAGE) or 'none'}."
        )
    return source


def _pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


def _choose_experiment(client: Any, store: str, target: str, named: str | None) -> Any:
    """Return the MLflow experiment to import from.

    That is the experiment which the user named. Otherwise it is the one with the same name as the
    target in evallog, or else the only one that has runs.
    """
    known = {experiment.name: experiment for experiment in _pages(client.search_experiments)}
    by_id = {experiment.experiment_id: experiment for experiment in known.values()}
    if named is not None:
        if found := known.get(named) or by_id.get(named):
            return found
        raise InputError(
            f"{store} has no experiment {quoted(named)}.{suggestion(named, known)} It has "
            f"{listed(map(quoted, sorted(known)), 20) or 'none'}.",
            "not-found",
        )
    if target in known:
        return known[target]
    filled = [by_id[key].name for key in by_id if client.search_runs([key], max_results=1)]
    if len(filled) == 1:
        return known[filled[0]]
    if not filled:
        raise InputError(f"{store} has no runs. Check that this is the right store.", "not-found")
    raise InputError(
        f"{store} has no experiment {quoted(target)}. Choose among "
        f"{listed(map(quoted, sorted(filled)), 20)} with {option('from_experiment')}."
    )


def _run_as_row(run: Any, layout: LayoutOf) -> Row:
    info, tags = run.info, run.data.tags
    started = _EPOCH + timedelta(milliseconds=info.start_time) if info.start_time else None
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
    git: Git = {"commit": commit, "branch": tags.get("mlflow.source.git.branch"), "dirty": None}
    place = f"run {info.run_id[:8]} ({info.run_name})" if info.run_name else f"run {info.run_id}"
    names = tuple(sorted(cells))
    row = Row(place, cells, layout(names), git if commit else None, unfinished=not finished)
    if info.lifecycle_stage == "deleted":
        return replace(row, left_out="The run was deleted in MLflow.")
    if not row.measured:
        return replace(row, left_out="The run has no counts, precision or recall to import.")
    return row


def _on_one_set(
    row: Row, run: Any, histories: Histories, layout: LayoutOf, test_set: str | None
) -> Row:
    """Return an MLflow run's row with the numbers of one data set, not each metric's latest."""
    fields = {
        name.removeprefix("metrics."): field
        for field in MEASURED
        for name in row.layout.fields.get(field, ())
        if name.startswith("metrics.")
    }

    def with_metrics(numbers: Mapping[str, float | None]) -> Row:
        changed = row.cells | {f"metrics.{key}": value for key, value in numbers.items()}
        cells = {name: str(value) for name, value in changed.items() if value is not None}
        return replace(row, cells=cells, layout=layout(tuple(sorted(cells))))

    if split := row.layout.split:
        # `test_recall` names its own split, but borrows the size of an evaluation that may not.
        size = run.data.metrics["example_count"] if "example_count" in fields else None
        splits = {dataset.split for dataset in inputs(run) if size and dataset.rows == size}
        return with_metrics({"example_count": None}) if splits - {split, None} else row
    if not set(fields.values()) & set(OUTCOMES):
        return row
    try:
        found = histories.by_dataset(run, fields)
        wanted = next(iter(row.stated("test_set").values()), test_set)
        dataset, split = choose(found, fields, wanted)
    except AmbiguousDataset as why:
        return replace(row, left_out=str(why))
    if split == "training":
        rest = with_metrics(dict.fromkeys(fields))
        reason = f"The run is skipped, as it was measured only on training data: {dataset}."
        return rest if rest.layout.split and rest.measured else replace(row, left_out=reason)
    row = with_metrics({key: found[dataset].get(key) for key in fields})
    return replace(row, layout=replace(row.layout, split=split)) if split else row
