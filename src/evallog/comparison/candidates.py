"""Groups runs into candidates, and selects the candidates that may be ranked together.

One ranking holds the runs on one split, on one set of rows, and under one set of plan terms.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean
from typing import NamedTuple

from evallog.basics.messages import option
from evallog.basics.shell import shell_command
from evallog.basics.terms import MONEY_METRICS, Metric, Split, Terms, direction
from evallog.basics.values import mean
from evallog.basics.wording import by_weight, counted, plan_metric_name, rate
from evallog.comparison.derived import Derived, Measured
from evallog.comparison.filters import RunFilter, eligible_runs
from evallog.comparison.labels import candidate_names
from evallog.datasets.policies import is_part
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import DataSet, PlanVersion, RunRecord
from evallog.errors import InputError
from evallog.metrics.cells import holds
from evallog.metrics.tally import LabelTally, Tally
from evallog.results.shapes import LeftOut
from evallog.store.current_set import lazy_loader, newest_set, recency, usual_reading
from evallog.store.experiment import Experiment


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model with one set of params, in one version. It has one run for each seed."""

    name: str
    runs: Sequence[RunRecord]
    terms: Terms
    # Each seed's figures, where the runs were pooled over sets or cut down to shared rows.
    derived: Sequence[Derived] = ()

    @cached_property
    def measured(self) -> Sequence[Measured]:
        """Return the results by which this model is ranked, with one item for each training seed.

        They are the recorded runs, unless those were pooled over sets or cut down to shared rows.
        """
        return self.derived or self.runs

    @cached_property
    def tallies(self) -> list[Tally]:
        return [Tally.of(seed.measurement, len(seed.classes)) for seed in self.measured]

    @cached_property
    def by_seed(self) -> Tally | None:
        """Return each training seed's hits, misses and false alarms, stacked into arrays.

        The arrays are shaped to give F-beta at many values of β at once. Return None if there are
        more than two classes.
        """
        if not self.runs[0].binary:
            return None
        return Tally(*(part[:, None] for part in Tally.stack(self.tallies).parts))

    def metric(self, name: Metric) -> float | None:
        """Return the mean of a metric over the candidate's seeds."""
        if len(self.measured) == 1:
            return self.measured[0].metrics[name]
        return mean(seed.metrics[name] for seed in self.measured)

    @cached_property
    def value(self) -> float | None:
        return self.metric(self.terms.metric)

    @property
    def merit(self) -> float:
        """Return the value of the plan's metric, signed so that higher is always better."""
        return float("-inf") if self.value is None else direction(self.terms.metric) * self.value

    @property
    def alerts(self) -> float | None:
        return mean(seed.totals.alerts for seed in self.measured)

    @cached_property
    def missed_floors(self) -> list[str]:
        """Return the names of the plan's limits, such as a least recall, that this model misses.

        The model is judged by its mean over its training seeds.
        """
        if all(seed.floors_met for seed in self.measured):
            return []
        if self.terms.multi_label:
            missed = self.missed_by_label.values()
            return list(dict.fromkeys(floor for floors in missed for floor in floors))
        return [
            floor
            for floor, bound in self.terms.floors.items()
            if not holds(floor, bound, self._floor_value(floor))
        ]

    @cached_property
    def missed_by_label(self) -> dict[str, list[str]]:
        """Return each label on which a multi-label model misses a floor, with the floors missed.

        The model is judged by its mean over its training seeds.
        """
        if not self.terms.multi_label or all(seed.floors_met for seed in self.measured):
            return {}
        missed = defaultdict(list)
        for label, seeds in LabelTally.gathered(self.tallies).items():
            terms = self.terms.of_label(label)
            for floor, bound in terms.floors.items():
                value = fmean(seed.floor_value(floor, terms, 1) for seed in seeds)
                if seeds[0].can_judge(floor) and not holds(floor, bound, value):
                    missed[label].append(floor)
        return dict(missed)

    def _floor_value(self, floor: str) -> float:
        seeds = list(zip(self.measured, self.tallies, strict=True))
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
    """Group runs into candidates, and return the candidates best first.

    Where a candidate has two runs with the same seed, only the later run counts. With `apart`,
    each run is a candidate of its own.
    """
    seeds: dict[Hashable, dict[int | None, RunRecord]] = defaultdict(dict)
    for run in runs:
        seeds[run.id if apart else run.candidate][run.seed] = run
    groups = [sorted(by_seed.values(), key=lambda run: run.entry) for by_seed in seeds.values()]
    names = candidate_names([group[-1] for group in groups])
    found = [Candidate(name, group, terms) for name, group in zip(names, groups, strict=True)]
    return sorted(found, key=lambda candidate: -candidate.merit)


def leader(ranked: Sequence[Candidate]) -> Candidate | None:
    """Return the best-ranked model that meets the plan's limits, such as a least recall,
    or None.
    """
    for candidate in ranked:
        if not candidate.missed_floors and candidate.value is not None:
            return candidate
    return None


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """The candidates of one ranking, best first, and what was left out of the ranking."""

    plan: PlanVersion
    split: Split
    # None where several sets are pooled.
    fingerprint: str | None
    set_name: str | None
    candidates: Sequence[Candidate]
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    aliases_by_run: Mapping[str, list[str]] = field(default_factory=dict)
    # Candidates that beat the leader on these rows, but were recorded under earlier terms.
    better_earlier: Sequence[Candidate] = ()

    @property
    def data(self) -> list[DataSet]:
        """Return the stored description of each ranked run's dataset, in ranking order.

        That is also the order in which the runs' predictions are loaded.
        """
        return [run.data for candidate in self.candidates for run in candidate.runs]

    @property
    def has_validation_threshold(self) -> bool:
        """Return whether any ranked run has a threshold that was chosen on validation rows."""
        runs = (run for candidate in self.candidates for run in candidate.runs)
        return any(run.threshold_source == "validation" for run in runs)

    def aliases_of(self, candidate: Candidate) -> list[str]:
        """Return the aliases, such as champion, that point to any run of a candidate model.

        If a run tests an earlier run's model again, the earlier run's aliases are included.
        """
        if not self.aliases_by_run:
            return []
        ids = [run_id for run in candidate.runs for run_id in (run.id, run.rescores) if run_id]
        return sorted({alias for run_id in ids for alias in self.aliases_by_run.get(run_id, ())})


def _set_name(experiment: Experiment, ranked: Sequence[RunRecord]) -> str | None:
    """Return the latest name that ranked runs give their set, or else that other runs give it."""
    on_set = experiment.sets.of(ranked[0])
    for run in [*reversed(ranked), *reversed(experiment.standing)]:
        if run.data.name and run.split == ranked[0].split and experiment.sets.of(run) == on_set:
            return run.data.name
    return None


def select(experiment: Experiment, asked: RunFilter) -> CandidateSet:
    """Return the candidates that were asked for and may be ranked together, best first."""
    if len(asked.test_sets) > 1:
        raise InputError(
            f"Several test sets were named. To pool them, add {option('across', True)}. Otherwise "
            f"name only one in {option('test_set')}."
        )
    named, eligible = eligible_runs(experiment, asked)
    anchor = anchor_run(experiment, eligible, asked)
    key = experiment.ranking_key(anchor)
    for run in asked.runs:
        if experiment.ranking_key(run) != key or run not in eligible:
            reason = "not as asked" if run is anchor else _why_apart(experiment, run, anchor).reason
            raise InputError(f"Run {run.id} cannot be ranked here: it is {reason}.")
    keys = list(map(experiment.ranking_key, eligible))
    chosen = [run for run, run_key in zip(eligible, keys, strict=True) if run_key == key]
    ranked = candidates(chosen, key.terms)
    if len(ranked) == 1 and len(asked.runs) > 1:
        ranked = candidates(chosen, key.terms, apart=True)
    plan = [plan for plan in experiment.plans if plan.terms == key.terms][-1]
    fingerprint, _ = key.rows
    result = CandidateSet(plan, anchor.split, fingerprint, _set_name(experiment, chosen), ranked)
    notes = notes_on(experiment, result, asked) + _not_current_note(experiment, anchor, asked)
    return replace(
        result,
        left_out=left_out(experiment, named, result, anchor),
        notes=notes,
        aliases_by_run=experiment.aliases_by_any_id,
        better_earlier=_better_earlier(experiment, eligible, ranked),
    )


def anchor_run(experiment: Experiment, eligible: list[RunRecord], asked: RunFilter) -> RunRecord:
    """Return the reference run of a ranking.

    Only runs with the same split, dataset and plan terms as this run are ranked with it.
    """
    if asked.runs:
        return asked.runs[0]
    if asked.by_latest_run:
        return usual_reading(experiment, max(eligible, key=recency), eligible)
    if len(eligible) == len(experiment.standing) and experiment.current_set.anchor:
        return experiment.current_set.anchor
    newest = newest_set(experiment, eligible)
    latest = newest.latest_run if newest else max(eligible, key=recency)
    return usual_reading(experiment, latest, eligible)


def _not_current_note(experiment: Experiment, anchor: RunRecord, asked: RunFilter) -> list[str]:
    """Return a note if `compare` defaulted to a test set that is not the experiment's current set.

    `compare` defaults to the set of the latest run, while `status` and the report use the current
    set.
    """
    if not asked.by_latest_run or asked.runs or asked.test_sets or not anchor.tested:
        return []
    current = experiment.current_set.anchor or anchor
    (ranked_on, _), (fingerprint, _) = experiment.sets.of(anchor), experiment.sets.of(current)
    if ranked_on == fingerprint:
        return []
    compare = partial(shell_command, "compare", [experiment.name])
    notes = [
        f"This is the set of the latest run, {anchor.data.name or ranked_on}, but not the current "
        f"set. `status` and the report go by {experiment.current_set.results_title}:\n"
        f"  {compare('--test-set', fingerprint)}"
    ]
    part, whole = KnownSet.of(anchor), KnownSet.of(current)
    if "ids" in anchor.data.sketches and "ids" in current.data.sketches:
        relation = relate(part, whole, lazy_loader(experiment))
        if is_part(relation) and relation.labels == "same":
            notes.append(
                "These rows are a part of the current set. To rank its runs on them too:\n"
                f"  {compare('--shared-rows')}"
            )
    return notes


def _better_earlier(
    experiment: Experiment, eligible: list[RunRecord], ranked: Sequence[Candidate]
) -> list[Candidate]:
    """Return the models that beat a ranking's leader but were run under an older plan.

    They must be on the same rows. The older plan must define the ranking metric in the same way,
    since the values could not be compared otherwise.
    """
    best = leader(ranked) or ranked[0]
    anchor, terms = best.runs[-1], best.terms
    versions = {
        plan.version
        for plan in experiment.plans[: anchor.plan_version]
        if plan.terms != terms and _objective(plan.terms) == _objective(terms)
    }
    key, present = experiment.ranking_key(anchor), {other.runs[0].candidate for other in ranked}
    earlier = [
        run
        for run in eligible
        if run.plan_version in versions
        and run.candidate not in present
        and experiment.ranking_key(run)._replace(terms=terms) == key
    ]
    return [candidate for candidate in candidates(earlier, terms) if candidate.merit > best.merit]


def _objective(terms: Terms) -> tuple[object, ...]:
    """Return the plan's settings that define its ranking metric, such as β or the costs."""
    if terms.metric in MONEY_METRICS:
        costs = terms.cost_fn, terms.cost_fp, terms.cost_fn_col, terms.cost_fp_col
        return terms.metric, costs, terms.deploy_prevalence
    return terms.metric, terms.beta, terms.own_betas, terms.unit, terms.deploy_prevalence


def better_earlier_note(chosen: CandidateSet) -> str | None:
    """Return a sentence saying that models run under an older plan beat the leader, or None."""
    if not chosen.better_earlier:
        return None
    best, terms = chosen.better_earlier[0], chosen.plan.terms
    version = best.runs[-1].plan_version
    how_many = counted(
        len(chosen.better_earlier), "better candidate stands", "better candidates stand"
    )
    command = shell_command("compare", [chosen.plan.experiment], "--plan-version", str(version))
    return (
        f"{how_many} on this set under earlier terms of the plan: {best.name} has "
        f"{plan_metric_name(terms)} {rate(best.value)}. See `{command}`."
    )


class _Apart(NamedTuple):
    """The reason why a run is left out of a ranking, and a command that shows the run."""

    reason: str
    command: str


def _why_apart(experiment: Experiment, run: RunRecord, anchor: RunRecord) -> _Apart:
    """Explain why a run is left out of a ranking, and give a command that shows the run.

    `anchor` is the run whose split, dataset and plan terms the ranking uses.
    """
    compare = partial(shell_command, "compare", [run.experiment])
    list_runs = partial(shell_command, "list", [run.experiment])
    if run.id in experiment.retractions:
        return _Apart("retracted", list_runs("--retracted"))
    if run.id in experiment.successors:
        return _Apart("superseded after labels were corrected", list_runs("--retracted"))
    if run.split != anchor.split:
        return _Apart(f"on the {run.split} split", compare("--split", run.split))
    two_runs = shell_command("compare", [run.experiment, "RUN", "RUN"])
    if run.cross_validated and not anchor.cross_validated:
        return _Apart("cross-validated", two_runs)
    if anchor.cross_validated and not run.cross_validated:
        return _Apart("not cross-validated, and so optimistic", two_runs)
    if run.split == "validation":
        compare = partial(compare, "--split", "validation")
    if experiment.terms_of(run) != experiment.terms_of(anchor):
        version = run.plan_version
        reason = f"under the terms of plan version {version}"
        return _Apart(reason, compare("--plan-version", str(version)))
    fingerprint, weights = experiment.sets.of(run)
    anchor_fingerprint, anchor_weights = experiment.sets.of(anchor)
    if fingerprint != anchor_fingerprint:
        if experiment.correction_missed_by(run):
            return _Apart("on labels that were corrected since", compare("--test-set", fingerprint))
        elsewhere = f"on another {run.split} set ({run.data.name or fingerprint})"
        if run.parts.keys() != anchor.parts.keys():
            elsewhere += ", with other labels"
        reason = experiment.sets.ambiguity(run) or elsewhere
        return _Apart(reason, compare("--test-set", fingerprint))
    if weights != anchor_weights:
        return _Apart("weighted differently", two_runs)
    if run.data.amounts != anchor.data.amounts:
        return _Apart("priced by other amounts for the same rows", two_runs)
    if run.measurement.by_incident and (
        experiment.ranking_key(run) != experiment.ranking_key(anchor)
    ):
        reason = "read with other series or times, which make other incidents of the same rows"
        return _Apart(reason, list_runs())
    return _Apart("replaced by a later run with the same seed", list_runs())


def left_out(
    experiment: Experiment, named: list[RunRecord], chosen: CandidateSet, anchor: RunRecord
) -> list[LeftOut]:
    """Return the named runs that are not in a ranking, grouped by the reason for that."""
    ranked = {run.id for candidate in chosen.candidates for run in candidate.runs}
    by_reason: dict[_Apart, list[RunRecord]] = defaultdict(list)
    for run in named:
        if run.id not in ranked:
            by_reason[_why_apart(experiment, run, anchor)].append(run)
    return [
        LeftOut(reason=reason, runs=len(runs), models=sorted({run.model for run in runs}), see=see)
        for (reason, see), runs in by_reason.items()
    ]


def notes_on(experiment: Experiment, chosen: CandidateSet, asked: RunFilter) -> list[str]:
    """Return the cautions that a reader needs about the split, terms and set of a ranking."""
    notes = []
    if chosen.split == "validation" and not chosen.candidates[0].runs[0].cross_validated:
        why = "thresholds were chosen on the same rows"
        if not chosen.has_validation_threshold:
            why = "these rows serve to tune and pick the model"
        notes.append(f"Validation scores are optimistic: {why}.")
    if chosen.plan.terms != experiment.plans[-1].terms and asked.plan_version is None:
        notes.append(
            f"These runs are under plan version {chosen.plan.version}; the terms of the latest, "
            f"version {experiment.plans[-1].version}, differ."
        )
    runs = [run for candidate in chosen.candidates for run in candidate.runs]
    if chosen.candidates[0].derived:
        return notes
    if ambiguity := experiment.sets.ambiguity(runs[0]):
        notes.append(f"These runs may not be on the same rows. They are {ambiguity}.")
    if len(sizes := {round(run.totals.support) for run in runs}) > 1:
        notes.append(
            f"These runs share a set's name but not its size: from {min(sizes):,} to "
            f"{counted(max(sizes), 'positive')}{by_weight(runs[0].weighted)}."
        )
    return notes
