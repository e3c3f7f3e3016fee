"""Narrows an experiment's runs down to the runs that a comparison was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from evallog.basics.messages import option
from evallog.basics.terms import Split
from evallog.basics.wording import listed, quoted, suggestion
from evallog.comparison.labels import runs_named
from evallog.entries.events import RunRecord
from evallog.errors import InputError
from evallog.store.experiment import Experiment


@dataclass(frozen=True)
class RunFilter:
    """The user's choice of runs to compare: by model, run, split, test set or plan version.

    By default, the runs on the experiment's current test set are compared.
    """

    models: Sequence[str] = ()
    runs: Sequence[RunRecord] = ()
    split: Split | None = None
    test_sets: Sequence[str] = ()
    across: bool = False
    plan_version: int | None = None
    shared_rows: bool = False
    # Rank on the set of the latest run, as `compare` does, even if that is not the current set.
    by_latest_run: bool = False

    @property
    def narrows(self) -> bool:
        """Return whether the user limited a comparison to some models, runs, sets or plan
        version.
        """
        return bool(self.models or self.runs or self.test_sets or self.plan_version)


class NothingToCompare(InputError):
    """The error for an experiment in which no run fits what a comparison was asked for."""

    code = "no-runs"


def eligible_runs(
    experiment: Experiment, asked: RunFilter
) -> tuple[list[RunRecord], list[RunRecord]]:
    """Return all runs of the models that were asked for, and the runs among them that fit.

    A run fits if it is not retracted and is on the split, set and plan terms that were asked for.
    """
    named = _named_runs(experiment, asked)
    eligible = _fitting(experiment, named, asked)
    if not eligible:
        what = f"{asked.split} runs" if asked.split else "runs"
        if named and asked.narrows:
            what += " that match"
        raise NothingToCompare(
            f"{quoted(experiment.name)} has no {what} to compare. `evallog list` shows its runs."
        )
    return named, eligible


def _named_runs(experiment: Experiment, asked: RunFilter) -> list[RunRecord]:
    """Return the runs that were named by id, model or candidate, including retracted runs."""
    if not asked.models and not asked.runs:
        return list(experiment.runs)
    distinct = list({run.candidate: run for run in experiment.runs}.values())
    models = {run.model for run in distinct}
    by_name = {name: runs_named(name, distinct) for name in asked.models if name not in models}
    for name, runs in by_name.items():
        if not runs:
            raise InputError(
                f"There is no model or run {quoted(name)} in this experiment."
                f"{suggestion(name, models) or f' It has {listed(map(quoted, sorted(models)))}.'}",
                "not-found",
            )
    for run in asked.runs:
        if why := experiment.why_withdrawn(run):
            raise InputError(f"Run {run.id} {why}, so it cannot be compared.")
        if run not in experiment.runs:
            raise InputError(
                f"Run {run.id} is not in this experiment at that time, so it cannot be compared."
            )
    wanted = {run.candidate for runs in by_name.values() for run in runs}
    ids = {run.id for run in asked.runs}
    return [
        run
        for run in experiment.runs
        if run.model in asked.models or run.candidate in wanted or run.id in ids
    ]


def _fitting(experiment: Experiment, named: list[RunRecord], asked: RunFilter) -> list[RunRecord]:
    runs = [run for run in named if run.id not in experiment.withdrawn]
    if asked.split:
        runs = [run for run in runs if run.split == asked.split]
    if asked.test_sets:
        on_sets = {run.id for name in asked.test_sets for run in _on_set(experiment, runs, name)}
        runs = [run for run in runs if run.id in on_sets]
    if asked.plan_version is not None:
        if not 1 <= asked.plan_version <= len(experiment.plans):
            raise InputError(
                f"{option('plan_version')} must be from 1 to {len(experiment.plans)}, the versions "
                "that this plan has."
            )
        terms = experiment.plans[asked.plan_version - 1].terms
        return [run for run in runs if experiment.terms_of(run) == terms]
    return runs


def _on_set(experiment: Experiment, runs: list[RunRecord], wanted: str) -> list[RunRecord]:
    """Return the runs on the set that has a given name, or whose fingerprint begins with it."""
    named = [run for run in runs if run.data.name == wanted]
    matching = named or [run for run in runs if run.data.fingerprint.startswith(wanted)]
    sets = {experiment.sets.of(run) for run in matching}
    fingerprints = {fingerprint for fingerprint, _ in sets}
    if runs and (not sets or (not named and len(fingerprints) > 1)):
        known = sorted({run.data.name or run.data.fingerprint for run in runs})
        raise InputError(
            f"{option('test_set')} {quoted(wanted)} does not name one set."
            f"{suggestion(wanted, known)} There are {listed(map(quoted, known))}.",
            "not-found",
        )
    return [run for run in runs if experiment.sets.of(run) in sets]
