"""`list`, `show`, `compare`, `history` and `sql`."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from evallog import limits, values
from evallog.api.base import Base, experiment_name, frame, last_entry, messages, reference
from evallog.api.results import Comparison, Run
from evallog.errors import InputError
from evallog.records import METRICS, SPLITS, Json, RunRecord
from evallog.store.database import NoLogYet
from evallog.store.listing import Columns, Listing, list_runs, summary
from evallog.store.reader import Reader
from evallog.store.where import FIELDS, field_name
from evallog.wording import quoted, suggestion

if TYPE_CHECKING:
    import pandas as pd


def column_list(columns: str | Iterable[str] | None) -> list[str]:
    names = [name for each in values.several(columns) for name in each.split(",") if name.strip()]
    return list(dict.fromkeys(field_name(name, "--columns") for name in names))


class Querying(Base):
    def runs(
        self,
        experiment: str | None = None,
        *,
        model: str | None = None,
        split: str | None = None,
        where: str | Iterable[str] | None = None,
        sort: str | None = None,
        limit: int | None = None,
        as_of: values.Moment | None = None,
        retracted: bool = False,
        columns: str | Iterable[str] | None = None,
    ) -> "pd.DataFrame":
        """`list`: runs newest first, or best first by `sort`. Params and tags are columns."""
        options = {k: v for k, v in locals().items() if k not in ("self", "columns")}
        wanted = column_list(columns)
        table = _runs_frame(self._list(**options))
        return table.reindex(columns=wanted) if wanted else table

    def run_rows(self, experiment: str | None = None, **options: Any) -> list[Json]:
        """The same runs as `runs`, as the dicts that `list --json` prints."""
        stored = self._list(experiment, **options)
        rows = zip(*stored.values(), strict=True)
        return [summary(dict(zip(stored, row, strict=True))) for row in rows]

    def _list(
        self,
        experiment: str | None,
        model: str | None = None,
        split: str | None = None,
        where: str | Iterable[str] | None = None,
        sort: str | None = None,
        limit: int | None = None,
        as_of: values.Moment | None = None,
        retracted: bool = False,
    ) -> Columns:
        try:
            with self._database.read() as reader:
                listing = Listing(
                    None if experiment is None else experiment_name(experiment),
                    None if model is None else values.name(model, "--model"),
                    None if split is None else values.choice(split, "--split", SPLITS),
                    values.several(where),
                    sort,
                    None if limit is None else values.whole(limit, "--limit"),
                    last_entry(reader, as_of),
                    values.boolean(retracted, "--retracted"),
                )
                stored = list_runs(reader, listing)
                if not stored["id"] and listing.experiment is not None:
                    _explain_emptiness(reader, listing.experiment, listing.model)
                return stored
        except NoLogYet as missing:
            # A sweep's first writers may be making it at this very moment.
            messages.warning("%s", missing.message)
            return {name: [] for name in (*FIELDS, "params", "tags")}

    def show(self, run: Run | str) -> Run:
        """One run, by id, a unique prefix of one, or EXPERIMENT@ALIAS."""
        with self._database.read() as reader:
            return self._run(reader, reader.find_run(reference(run)))

    def compare(
        self,
        experiment: str,
        *candidates: Run | str | Iterable[Run | str],
        split: str | None = None,
        test_set: str | None = None,
        plan_version: int | None = None,
        as_of: values.Moment | None = None,
        draws: int | None = None,
        save: str | None = None,
    ) -> Comparison:
        """Rank the candidates, or the models and runs named, by the plan's metric."""
        from evallog.audit.case import Case
        from evallog.audit.gate import doubts_about
        from evallog.comparison.field import Ledger, Selection, select
        from evallog.comparison.ranking import Ranking
        from evallog.metrics.draws import DEFAULT_DRAWS
        from evallog.store.kept import Loader

        experiment = experiment_name(experiment)
        note = None if save is None else values.filled(save, "--save")
        draws = (
            DEFAULT_DRAWS if draws is None else values.whole(draws, "--draws", 100, limits.DRAWS)
        )
        with self._database.read() as reader:
            ledger = Ledger.load(reader, experiment, last_entry(reader, as_of))
            asked = Selection(
                *_models_and_runs(reader, candidates, {run.model for run in ledger.runs}),
                split=None if split is None else values.choice(split, "--split", SPLITS),
                test_set=None if test_set is None else values.name(test_set, "--test-set"),
                plan_version=None
                if plan_version is None
                else values.whole(plan_version, "--plan-version"),
            )
            ranking = Ranking(select(ledger, asked), Loader(reader), draws)
            result = ranking.to_dict()
            # The audit knows the log only as it is now.
            if (best := ranking.leader) and as_of is None:
                case = Case(reader, experiment)
                case.ledger = ledger
                result["notes"] += doubts_about(case, best.name, best.runs)
        if note is not None:
            facts = {"note": note, "comparison": result} | {
                k: result[k] for k in ("winner", "verdict")
            }
            with self._database.write() as writer:
                writer.append("comparison", experiment, facts)
            messages.info("Saved the comparison; `evallog history` shows it.")
        return Comparison(result, result["verdict"])

    def history(
        self,
        experiment: str,
        *,
        model: str | None = None,
        since: values.Moment | None = None,
        kind: str | Iterable[str] | None = None,
    ) -> "pd.DataFrame":
        """Everything that happened in an experiment, oldest first."""
        from evallog.comparison.history import COLUMNS

        return frame(self.history_rows(experiment, model=model, since=since, kind=kind), COLUMNS)

    def history_rows(
        self,
        experiment: str,
        *,
        model: str | None = None,
        since: values.Moment | None = None,
        kind: str | Iterable[str] | None = None,
    ) -> list[Json]:
        """The same as `history`, as dicts, with each saved or kept comparison in full."""
        from evallog.comparison.history import KINDS, history

        kinds = [values.choice(each, "--kind", KINDS) for each in values.several(kind)] or KINDS
        start = "" if since is None else values.moment(since, "--since")
        model = None if model is None else values.name(model, "--model")
        with self._database.read() as reader:
            items = history(reader, experiment_name(experiment))
        return [
            i
            for i in items
            if i["kind"] in kinds and i["at"] >= start and model in (None, i["model"])
        ]

    def sql(self, query: str) -> "pd.DataFrame":
        """Run one query. The database itself keeps it from writing."""
        columns, rows = self.sql_rows(query)
        return frame(rows, columns)

    def sql_rows(self, query: str) -> tuple[list[str], list[Json]]:
        """The same as `sql`, as column names and dicts of JSON values."""
        from evallog.store.adhoc import run_query

        with self._database.read() as reader:
            names, rows = run_query(reader, values.filled(query, "The query", 10**6))
        names = [n if n not in names[:at] else f"{n}_{at + 1}" for at, n in enumerate(names)]
        return names, [dict(zip(names, map(_json_cell, row), strict=True)) for row in rows]


def _explain_emptiness(reader: Reader, experiment: str, model: str | None) -> None:
    """A mistyped experiment is an error, and a mistyped model gets a suggestion."""
    if not reader.plans(experiment) and reader.events(experiment, "refusal"):
        return
    reader.require_plans(experiment)
    if model is not None and model not in (known := reader.models(experiment)):
        messages.warning("There is no model %s.%s", quoted(model), suggestion(model, known))


def _models_and_runs(
    reader: Reader, given: Iterable[Any], models: set[str]
) -> tuple[list[str], list[RunRecord]]:
    flat = [e for each in given for e in ([each] if isinstance(each, str | Run) else each)]
    names, runs = [], []
    for each in flat:
        name = reference(each)
        if name not in models or isinstance(each, Run):
            try:
                runs.append(reader.find_run(name))
                continue
            except InputError as error:
                if error.code != "not-found" or ("@" in name and " " not in name):
                    raise
        names.append(name)
    return names, runs


def _runs_frame(stored: Columns) -> "pd.DataFrame":
    import json

    import numpy as np
    import pandas as pd

    numeric = (*METRICS, "threshold", "rows", "support", "alerts", "tp", "fp", "fn", "tn")
    order = ["id", *(name for name in FIELDS if name not in ("id", "entry")), "entry"]
    columns: Json = {
        name: np.array(stored[name], float) if name in numeric else stored[name] for name in order
    }
    columns["seed"] = pd.array(columns["seed"], "Int64")
    for group in ("params", "tags"):
        settings = json.loads(f"[{','.join(stored[group])}]")
        for key in sorted(set().union(*settings)):
            columns[f"{group}.{key}"] = [each.get(key) for each in settings]
    return pd.DataFrame(columns)


def _json_cell(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int | dict):
        return value
    if isinstance(value, list):
        return list(map(_json_cell, value))
    if isinstance(value, bytes):
        return value.hex()
    if hasattr(value, "astimezone"):
        return values.timestamp(value)
    with suppress(TypeError, ValueError):
        return values.plain(values.defined(float(value)))
    return str(value)
