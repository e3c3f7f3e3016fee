"""Gives a notebook a run's precision-recall curve, and the charts of a run or a comparison."""

from typing import TYPE_CHECKING, Any

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.terms import SPLITS
from evallog.comparison.candidates import Candidate, CandidateSet
from evallog.comparison.labels import candidate_names
from evallog.comparison.ranking import Ranking
from evallog.datasets.scores import distinct
from evallog.entries.events import RunRecord
from evallog.errors import InputError
from evallog.operations.one_label import part_for
from evallog.report.figures import plotly_figure
from evallog.report.leaderboard import Leaderboard
from evallog.report.sections.curves import focus_curve
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader

if TYPE_CHECKING:
    import pandas as pd


def curve(
    database: Database, run: RunRecord, split_name: str | None, for_label: str | None
) -> "pd.DataFrame":
    """Return a run's precision and recall at each different score, from low recall to high.

    As in the report, only validation points have thresholds, so that none is picked on test. A
    multi-label run gives the curve of `for_label`, or else every label's, one after another.
    """
    import pandas as pd

    if for_label is not None:
        run = part_for(run, for_label)
    if run.multi_label:
        curves = {label: curve(database, run, split_name, label) for label in run.parts}
        return pd.concat(curves, names=["label"]).reset_index("label").reset_index(drop=True)
    split = values.choice(split_name or run.split, option("split"), SPLITS)
    with database.read() as reader:
        rows = Loader(reader)(run.test if split == "test" else run.validation)
    found = focus_curve(run, rows) if rows else None
    if found is None:
        raise InputError(
            f"The log keeps no {split} scores of run {run.id}, so there is no curve. The run was "
            "recorded without them, or they were pruned. Record it from its scores."
        )
    _, scored = found
    thresholds = distinct(scored.scores)[::-1]
    cells = scored.at(thresholds)
    points = {"recall": cells.recall, "precision": cells.precision, "alerts": cells.alerts}
    if split == "validation" and run.binary:
        points["threshold"] = 0.0 - thresholds if run.lower_is_positive else thresholds
    return pd.DataFrame(points)


def plot_run(database: Database, run: RunRecord, chart: str | None) -> Any:
    """Return one of the report's charts for a single run; by default its curve on its own split.

    For a multi-label run, the default is the chart of its labels.
    """
    with database.read() as reader:
        plan, load = Experiment(reader, run.experiment).plan_of(run), Loader(reader)
        alone = Candidate(candidate_names([run])[0], [run], plan.terms)
        chosen = CandidateSet(plan, run.split, run.data.fingerprint, run.data.name, [alone])
        board = Leaderboard(Ranking.of(chosen, load), load, {})
        if run.multi_label:
            _reject_curves(chart)
            return plotly_figure(board, chart or "labels")
        has_curve = run.measurement.roc_auc is not None and load(run.data) is not None
        return plotly_figure(board, chart or (f"curves-{run.split}" if has_curve else "ranking"))


def plot_ranking(database: Database, ranking: Ranking, chart: str) -> Any:
    """Return one of the report's charts for the candidates of a comparison."""
    if ranking.terms.multi_label:
        _reject_curves(chart)
    with database.read() as reader:
        return plotly_figure(Leaderboard(ranking, Loader(reader), {}), chart)


def _reject_curves(chart: str | None) -> None:
    if chart and chart.startswith("curves-"):
        raise InputError(
            "A multi-label run has a curve for each label, and no chart of them all. Plot the "
            'points that `run.curve()` gives, or ask for the chart "labels".'
        )
