"""Warns when one cross-validated run takes the place of another in rankings.

Runs with the same model, params, version and seed are one candidate, of which only the latest run
counts. `cross_validate` reads all of these off the estimator, so it gives the same ones to an
estimator that is tried on other features or other folds.
"""

import json

from evallog.basics.messages import warn
from evallog.basics.wording import plan_metric_name, rate
from evallog.entries.events import RunRecord
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.listing import Listing, list_runs
from evallog.store.reader import Reader


def warn_of_replacement(database: Database, run_id: str) -> None:
    """Warn if a run replaces an earlier run in rankings, or is replaced by a later run."""
    with database.read() as reader:
        run = reader.find_run(run_id)
        rivals = _rivals(reader, run)
        if not rivals:
            return
        terms = Experiment(reader, run.experiment).terms_of(run)
    earlier, later = sorted([rivals[0], run], key=lambda record: record.entry)
    metric, name = terms.metric, plan_metric_name(terms)
    warn(
        f"Run {later.id} ({name} {rate(later.metrics[metric])}) replaces run {earlier.id} ({name} "
        f"{rate(earlier.metrics[metric])}) in rankings, because both have the same model, params "
        "and seed on the same rows. If the features or folds differ, keep both: call "
        f'log.retract("{later.id}", reason=...), and repeat that cross_validate with a param that '
        'says what differs, such as params={"features": "fewer"}.'
    )


def _rivals(reader: Reader, run: RunRecord) -> list[RunRecord]:
    """Return the other runs that compete with a run for a single place in rankings, latest first.

    They have the same model, params, version, seed, rows and plan terms, so only the latest counts.
    """
    # A sweep leaves thousands of runs of one model, so the listing narrows them before any is read.
    listed = list_runs(reader, Listing(run.experiment, run.model, run.split))
    alike = [
        reader.find_run(other_id)
        for other_id, seed, params in zip(
            listed["id"], listed["seed"], listed["params"], strict=True
        )
        if other_id != run.id and seed == run.seed and json.loads(params) == run.params
    ]
    if not alike:
        return []
    experiment = Experiment(reader, run.experiment)

    def place(record: RunRecord) -> tuple[object, ...]:
        rows = record.data.fingerprint, record.data.weights, record.cross_validated
        return record.candidate, rows, experiment.terms_of(record)

    return [other for other in alike if place(other) == place(run)]
