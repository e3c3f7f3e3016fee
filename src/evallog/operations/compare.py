"""The `compare` command: ranks an experiment's candidates, and may save the result."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from evallog.audit.gate import doubts_about
from evallog.audit.shared_rows import share_rows
from evallog.basics import limits, values
from evallog.basics.collector import seldom_collecting
from evallog.basics.messages import inform, option
from evallog.basics.terms import SPLITS
from evallog.basics.values import optional
from evallog.comparison.across import pool_sets, pooling_advice
from evallog.comparison.candidates import select
from evallog.comparison.filters import RunFilter as RunFilter
from evallog.comparison.looks import Looks
from evallog.comparison.ranking import Ranking
from evallog.comparison.service import forecast_notes
from evallog.comparison.shared_rows import on_shared_rows
from evallog.entries.events import RunRecord, SavedComparison
from evallog.errors import InputError
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.results import Comparison, Run
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


@seldom_collecting()
def compare(
    database: Database,
    name: str,
    candidates: Iterable[Run | str],
    asked: RunFilter,
    as_of: values.Moment | None,
    draws: int | None,
    save: str | None,
) -> Comparison:
    """Rank the given models or runs, or all candidates if none is given."""
    name, note = values.experiment(name), optional(values.filled, save, option("save"))
    draws = optional(values.whole, draws, option("draws"), 100, limits.DRAWS) or DEFAULT_DRAWS
    asked = RunFilter(
        split=optional(values.choice, asked.split, option("split"), SPLITS),
        test_sets=[values.name(test_set, option("test_set")) for test_set in asked.test_sets],
        across=values.boolean(asked.across, option("across")),
        plan_version=optional(values.whole, asked.plan_version, option("plan_version")),
        shared_rows=values.boolean(asked.shared_rows, option("shared_rows")),
        by_latest_run=asked.by_latest_run,
    )
    with database.read() as reader:
        experiment = Experiment(reader, name, reader.last_entry_at(as_of))
        models, runs = _models_and_runs(experiment, candidates)
        asked, load = replace(asked, models=models, runs=runs), Loader(reader)
        if asked.shared_rows:
            ranking = Ranking.of(*on_shared_rows(experiment, asked, load), draws)
        elif asked.across:
            ranking = Ranking(*pool_sets(experiment, asked, partial(share_rows, load), draws))
        else:
            chosen = select(experiment, asked)
            chosen.notes.extend(pooling_advice(experiment, chosen, partial(share_rows, load)))
            ranking = Ranking.of(chosen, load.expect(chosen.data), draws)
        result = ranking.to_dict()
        if not asked.across and any(model["deployment"] for model in result["models"]):
            result["notes"] += forecast_notes(experiment, ranking.ranked)
        measured = ranking.ranked[0].runs[-1]
        counted = measured.tested and as_of is None and not asked.across
        result["looks"] = Looks(reader).at(measured) if counted else None
        # The audit knows the log only as it is now.
        if ranking.leader and as_of is None:
            result["notes"] += doubts_about(experiment, ranking.leader)
    if note is not None:
        winner, verdict = result["winner"], result["verdict"]
        with database.write() as writer:
            writer.append(
                SavedComparison(
                    experiment=name, note=note, comparison=result, winner=winner, verdict=verdict
                )
            )
        inform("Saved the comparison; `evallog history` shows it.")
    comparison = Comparison(**result, own_betas=ranking.terms.own_betas or None)
    vars(comparison)["_draw_chart"] = partial(_draw_chart, database, ranking)
    return comparison


def _draw_chart(database: Database, ranking: Ranking, chart: str) -> Any:
    # The report's code loads only if a chart is asked for.
    from evallog.operations.charts import plot_ranking

    return plot_ranking(database, ranking, chart)


def _models_and_runs(
    experiment: Experiment, given: Iterable[Run | str]
) -> tuple[list[str], list[RunRecord]]:
    """Sort what the user named into names of models or candidates, and runs on record."""
    models, names, runs = {run.model for run in experiment.runs}, [], []
    for reference in given:
        name = reference.id if isinstance(reference, Run) else values.filled(reference, "The run")
        if name not in models or isinstance(reference, Run):
            try:
                runs.append(experiment.reader.find_run(name))
                continue
            except InputError as error:
                if error.code != "not-found" or ("@" in name and " " not in name):
                    raise
        names.append(name)
    return names, runs
