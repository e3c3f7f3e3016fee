"""Which runs are compared: one split, one set of rows, one set of plan terms."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from evallog.basics.values import mean
from evallog.basics.wording import by_weight, counted, listed, quoted, suggestion
from evallog.comparison.labels import candidate_names, runs_named
from evallog.entries.events import DataSet, PlanVersion, RunRecord
from evallog.entries.terms import Metric, Split, Terms, direction
from evallog.errors import InputError
from evallog.metrics.cells import holds
from evallog.metrics.tally import Tally
from evallog.results.shapes import LeftOut
from evallog.store.experiment import Experiment


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model with one set of params, in one version. Its runs are its seeds."""

    name: str
    runs: Sequence[RunRecord]
    terms: Terms
    # Where sets are pooled, `runs` are sums and these are the runs on record.
    pooled_from: Sequence[RunRecord] = ()

    @property
    def recorded(self) -> Sequence[RunRecord]:
        return self.pooled_from or self.runs

    @cached_property
    def tallies(self) -> list[Tally]:
        return [Tally.of(run.measurement, len(run.classes)) for run in self.runs]

    @cached_property
    def by_seed(self) -> Tally | None:
        """With two classes, all its tallies as one that broadcasts against a row of βs."""
        if not self.runs[0].binary:
            return None
        return Tally(*(part[:, None] for part in Tally.stack(self.tallies).parts))

    def metric(self, name: Metric) -> float | None:
        if len(self.runs) == 1:
            return self.runs[0].metrics[name]
        return mean(run.metrics[name] for run in self.runs)

    @cached_property
    def value(self) -> float | None:
        return self.metric(self.terms.metric)

    @property
    def merit(self) -> float:
        return float("-inf") if self.value is None else direction(self.terms.metric) * self.value

    @property
    def alerts(self) -> float | None:
        return mean(run.totals.alerts for run in self.runs)

    @cached_property
    def missed_floors(self) -> list[str]:
        if all(run.floors_met for run in self.runs):
            return []
        return [
            floor
            for floor, bound in self.terms.floors.items()
            if not holds(floor, bound, self._floor_value(floor))
        ]

    def _floor_value(self, floor: str) -> float:
        seeds = list(zip(self.runs, self.tallies, strict=True))
        if floor != "min_recall" or self.runs[0].binary:
            return fmean(tally.floor_value(floor, self.terms, run.focus) for run, tally in seeds)
        by_class = defaultdict(list)
        for run, tally in seeds:
            for name, recall, support in zip(
                run.classes, tally.recalls, tally.support, strict=True
            ):
                if support:
                    by_class[name].append(recall)
        return min(map(fmean, by_class.values()))


def candidates(runs: Iterable[RunRecord], terms: Terms, *, apart: bool = False) -> list[Candidate]:
    """Best first. Of two runs with one seed the later counts; `apart` lets each run stand alone."""
    seeds: dict[Hashable, dict[int | None, RunRecord]] = defaultdict(dict)
    for run in runs:
        seeds[run.id if apart else run.candidate][run.seed] = run
    groups = [sorted(by_seed.values(), key=lambda run: run.entry) for by_seed in seeds.values()]
    names = candidate_names([group[-1] for group in groups])
    found = [Candidate(name, group, terms) for name, group in zip(names, groups, strict=True)]
    return sorted(found, key=lambda candidate: -candidate.merit)


def leader(ranked: Sequence[Candidate]) -> Candidate | None:
    """The best that meets the floors."""
    return next((c for c in ranked if not c.missed_floors and c.value is not None), None)


@dataclass(frozen=True, eq=False)
class CandidateSet:
    plan: PlanVersion
    split: Split
    # None where several sets are pooled.
    fingerprint: str | None
    set_name: str | None
    candidates: Sequence[Candidate]
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    aliases_by_run: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def data(self) -> list[DataSet]:
        """In the order in which a ranking loads them."""
        return [run.data for each in self.candidates for run in each.runs]

    def aliases_of(self, candidate: Candidate) -> list[str]:
        """A rescoring stands for the run that it measures again."""
        if not self.aliases_by_run:
            return []
        ids = (each for run in candidate.recorded for each in (run.id, run.rescores) if each)
        return sorted({alias for each in ids for alias in self.aliases_by_run.get(each, ())})


@dataclass(frozen=True)
class Selection:
    models: Sequence[str] = ()
    runs: Sequence[RunRecord] = ()
    split: Split | None = None
    test_sets: Sequence[str] = ()
    across: bool = False
    plan_version: int | None = None


class NothingToCompare(InputError):
    code = "no-runs"


def eligible_runs(
    experiment: Experiment, asked: Selection
) -> tuple[list[RunRecord], list[RunRecord]]:
    """The runs that were asked for, and those of them that stand and fit the options."""
    pool = _pool(experiment, asked)
    eligible = _narrowed(experiment, pool, asked)
    if not eligible:
        what = f"{asked.split} runs" if asked.split else "runs"
        narrowed = " that match" if pool and asked != Selection(split=asked.split) else ""
        raise NothingToCompare(f"{quoted(experiment.name)} has no {what}{narrowed} to compare.")
    return pool, eligible


def select(experiment: Experiment, asked: Selection) -> CandidateSet:
    if len(asked.test_sets) > 1:
        raise InputError("To pool several sets, add --across. Without it, --test-set names one.")
    pool, eligible = eligible_runs(experiment, asked)
    anchor = asked.runs[0] if asked.runs else max(eligible, key=recency)
    key = experiment.ranking_key(anchor)
    for run in asked.runs:
        if experiment.ranking_key(run) != key or run not in eligible:
            reason = _why_apart(experiment, run, anchor)[0] if run is not anchor else "not as asked"
            raise InputError(f"Run {run.id} cannot be ranked here: it is {reason}.")
    keys = list(map(experiment.ranking_key, eligible))
    chosen = [run for run, own in zip(eligible, keys, strict=True) if own == key]
    terms = experiment.terms_of(anchor)
    ranked = candidates(chosen, terms)
    if len(ranked) == 1 and len(asked.runs) > 1:
        ranked = candidates(chosen, terms, apart=True)
    plan = [each for each in experiment.plans if each.terms == terms][-1]
    names = [run.data.name for run in chosen if run.data.name]
    result = CandidateSet(
        plan, anchor.split, experiment.sets.of(anchor)[0], names[-1] if names else None, ranked
    )
    notes = notes_on(experiment, result, asked)
    others = {own[-1][0] for own in keys if own[:-1] == key[:-1]}
    if len(others) > 1:
        split = " --split validation" * (anchor.split == "validation")
        notes.append(
            f"This is one of {len(others)} {anchor.split} sets. To pool them all:\n"
            f"  evallog compare {shlex.quote(experiment.name)} --across{split}"
        )
    others_left = left_out(experiment, pool, result, anchor)
    return replace(
        result, left_out=others_left, notes=notes, aliases_by_run=experiment.aliases_by_run
    )


def recency(run: RunRecord) -> tuple[bool, bool, str, int]:
    return run.split == "test", run.cross_validated, run.made_at, run.entry


def _pool(experiment: Experiment, asked: Selection) -> list[RunRecord]:
    """The runs that were asked for, retracted ones among them."""
    if not asked.models and not asked.runs:
        return list(experiment.runs)
    distinct = list({run.candidate: run for run in experiment.runs}.values())
    models = {run.model for run in distinct}
    by_name = {name: runs_named(name, distinct) for name in asked.models if name not in models}
    for name in asked.models:
        if name not in models and not by_name[name]:
            raise InputError(
                f"There is no model or run {quoted(name)} in this experiment."
                f"{suggestion(name, models) or f' It has {listed(map(quoted, sorted(models)))}.'}",
                "not-found",
            )
    for run in asked.runs:
        if run.id in experiment.retractions or run not in experiment.runs:
            state = (
                "retracted"
                if run.id in experiment.retractions
                else "not in this experiment at that time"
            )
            raise InputError(f"Run {run.id} is {state}, so it cannot be compared.")
    wanted = {run.candidate for named in by_name.values() for run in named}
    ids = {run.id for run in asked.runs}
    return [
        run
        for run in experiment.runs
        if run.model in asked.models or run.candidate in wanted or run.id in ids
    ]


def _narrowed(experiment: Experiment, pool: list[RunRecord], asked: Selection) -> list[RunRecord]:
    runs = [
        r for r in pool if r.id not in experiment.retractions and asked.split in (None, r.split)
    ]
    if asked.test_sets:
        named = {run.id for name in asked.test_sets for run in _on_set(experiment, runs, name)}
        runs = [run for run in runs if run.id in named]
    if asked.plan_version is not None:
        if not 1 <= asked.plan_version <= len(experiment.plans):
            raise InputError(f"--plan-version must be from 1 to {len(experiment.plans)}.")
        terms = experiment.plans[asked.plan_version - 1].terms
        return [run for run in runs if experiment.terms_of(run) == terms]
    return runs


def _on_set(experiment: Experiment, runs: list[RunRecord], wanted: str) -> list[RunRecord]:
    named = [run for run in runs if run.data.name == wanted]
    matching = named or [run for run in runs if run.data.fingerprint.startswith(wanted)]
    sets = {experiment.sets.of(run) for run in matching}
    if runs and (not sets or (not named and len({each[0] for each in sets}) > 1)):
        known = sorted({run.data.name or run.data.fingerprint for run in runs})
        raise InputError(
            f"--test-set {quoted(wanted)} does not name one set.{suggestion(wanted, known)} "
            f"There are {listed(map(quoted, known))}.",
            "not-found",
        )
    return [run for run in runs if experiment.sets.of(run) in sets]


def _why_apart(experiment: Experiment, run: RunRecord, anchor: RunRecord) -> tuple[str, str]:
    """Why a run is not ranked with the anchor, and the command that shows it."""
    command = f"evallog compare {shlex.quote(run.experiment)}"
    if run.id in experiment.retractions:
        return "retracted", f"evallog list {shlex.quote(run.experiment)} --retracted"
    if run.split != anchor.split:
        return f"on the {run.split} split", f"{command} --split {run.split}"
    if run.cross_validated != anchor.cross_validated:
        kind = (
            "cross-validated" if run.cross_validated else "not cross-validated, and so optimistic"
        )
        return kind, f"{command} RUN RUN"
    command += " --split validation" if run.split == "validation" else ""
    if experiment.terms_of(run) != experiment.terms_of(anchor):
        version = run.plan_version
        return f"under the terms of plan version {version}", f"{command} --plan-version {version}"
    (ours, weights), (theirs, other_weights) = experiment.sets.of(run), experiment.sets.of(anchor)
    if ours != theirs and (ambiguity := experiment.sets.ambiguity(run)):
        return ambiguity, f"{command} --test-set {ours}"
    if ours != theirs:
        return (
            f"on another {run.split} set ({run.data.name or ours})",
            f"{command} --test-set {ours}",
        )
    if weights != other_weights:
        return "weighted differently", f"{command} RUN RUN"
    return (
        "replaced by a later run with the same seed",
        f"evallog list {shlex.quote(run.experiment)}",
    )


def left_out(
    experiment: Experiment, pool: list[RunRecord], chosen: CandidateSet, anchor: RunRecord
) -> list[LeftOut]:
    ranked = {run.id for candidate in chosen.candidates for run in candidate.recorded}
    by_reason: dict[Any, list[RunRecord]] = defaultdict(list)
    for run in pool:
        if run.id not in ranked:
            by_reason[_why_apart(experiment, run, anchor)].append(run)
    return [
        {"reason": reason, "runs": len(runs), "models": sorted({r.model for r in runs}), "see": see}
        for (reason, see), runs in by_reason.items()
    ]


def notes_on(experiment: Experiment, chosen: CandidateSet, asked: Selection) -> list[str]:
    notes = []
    if chosen.split == "validation" and not chosen.candidates[0].runs[0].cross_validated:
        notes.append("Validation scores are optimistic: thresholds were chosen on the same rows.")
    if chosen.plan.terms != experiment.plans[-1].terms and asked.plan_version is None:
        notes.append(
            f"These runs are under plan version {chosen.plan.version}; the terms of the latest, "
            f"version {experiment.plans[-1].version}, differ."
        )
    runs = [run for candidate in chosen.candidates for run in candidate.runs]
    if chosen.fingerprint is None:
        return notes
    if ambiguity := experiment.sets.ambiguity(runs[0]):
        notes.append(f"These runs may not be on the same rows. They are {ambiguity}.")
    if len(sizes := {round(run.totals.support) for run in runs}) > 1:
        notes.append(
            f"These runs share a set's name but not its size: from {min(sizes):,} to "
            f"{counted(max(sizes), 'positive')}{by_weight(runs[0].weighted)}."
        )
    return notes
