"""Reads one experiment's entries from the log, for the audit, comparisons, promotion and
reports.
"""

from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple, TypeVar

from evallog.basics.messages import option
from evallog.basics.terms import Split, Terms
from evallog.basics.wording import quoted
from evallog.datasets.identity import RankedSets, SetKey
from evallog.entries.events import (
    Demotion,
    Event,
    ObservationRetraction,
    ObservedCounts,
    PlanVersion,
    Promotion,
    Relabelling,
    Retraction,
    RunRecord,
    Submission,
)
from evallog.errors import InputError
from evallog.results.shapes import AliasRow
from evallog.store.current_set import CurrentSet, find_current_set
from evallog.store.reader import Reader

E = TypeVar("E", bound=Event)


class RankingKey(NamedTuple):
    """Everything that two runs must have in common to appear in one ranking."""

    split: Split
    cross_validated: bool
    terms: Terms
    rows: SetKey

    @property
    def without_set(self) -> tuple[Split, bool, Terms]:
        """Return what runs on different sets must have in common to be pooled."""
        return self.split, self.cross_validated, self.terms


def is_same_model(run: RunRecord, holder: RunRecord) -> bool:
    """Return whether a run is of the very same trained model and threshold as a promoted run.

    That is true of the promoted run itself, and of runs that measure its model again on other test
    sets or on corrected labels. A retuned run has another threshold, so it does not count. The
    champion's health, promotion and `diff` all use this function.
    """
    original_id = holder.rescores or holder.first_id
    if run.first_id in (holder.first_id, original_id):
        return True
    if run.seed not in (None, holder.seed):
        return False
    if run.rescores:
        return run.rescores == original_id
    # A rescoring has no mark if it came before the promotion, or from the first release.
    return (
        run.threshold_from in holder.ids
        and run.tested is not None
        and holder.decision.fits_description(run.params, run.seed, run.model_version, run.artifact)
    )


class Experiment:
    """One experiment as it stood after the entry numbered `until`, or by default as it is now.

    Each kind of entry is read from the log when it is first needed.
    """

    def __init__(self, reader: Reader, name: str, until: int | None = None) -> None:
        self.reader, self.name = reader, name
        self.last_entry = float("inf") if until is None else until
        self._events: dict[type, list[Any]] = {}
        self.plans = self._by_then(reader.require_plans(name))
        if not self.plans:
            raise InputError(
                f"The experiment {quoted(name)} did not exist yet at that time. Give a later time "
                f"in {option('as_of')}."
            )

    def _by_then(self, events: list[E]) -> list[E]:
        return [event for event in events if event.entry <= self.last_entry]

    def events(self, kind: type[E]) -> list[E]:
        """Return the experiment's entries of one kind, oldest first."""
        if kind not in self._events:
            self._events[kind] = self._by_then(self.reader.events(self.name, kind))
        return self._events[kind]

    @property
    def runs(self) -> list[RunRecord]:
        """Return all of the experiment's runs, including the retracted runs, oldest first."""
        return self.events(RunRecord)

    @property
    def has_read_runs(self) -> bool:
        """Return whether `runs` can be had without decoding any entry."""
        return RunRecord in self._events

    @cached_property
    def retractions(self) -> dict[str, Retraction]:
        """Return the retraction of each retracted run, by the run's id."""
        return {retraction.run_id: retraction for retraction in self.events(Retraction)}

    @cached_property
    def standing(self) -> list[RunRecord]:
        """Return the experiment's live runs, oldest first: those that are not withdrawn.

        A run on corrected labels stands in the place of the run that it supersedes.
        """
        live = [run for run in self.runs if run.id not in self.withdrawn]
        return sorted(live, key=lambda run: run.first_entry) if self.successors else live

    @cached_property
    def successors(self) -> dict[str, str]:
        """Return, by the id of each superseded run, the id of the run that took its place."""
        return {
            old_id: new_id
            for relabelling in self.events(Relabelling)
            for old_id, new_id in relabelling.successors.items()
        }

    @cached_property
    def withdrawn(self) -> set[str]:
        """Return the ids of the runs that no longer count: the retracted and the superseded.

        Rankings, the audit, the gate and the experiment's state all leave out exactly these runs.
        """
        return self.retractions.keys() | self.successors.keys()

    def latest_version(self, run: RunRecord) -> RunRecord:
        """Return the run that measures a run on the latest corrected labels, or the run itself."""
        run_id = run.id
        while run_id in self.successors:
            run_id = self.successors[run_id]
        return run if run_id == run.id else self.reader.run(run_id) or run

    def why_withdrawn(self, run: RunRecord) -> str | None:
        """Return a phrase such as "is retracted" for a run that no longer counts, or else None."""
        if run.id in self.successors:
            latest = self.latest_version(run)
            return f"is superseded by run {latest.id}, which has the corrected labels"
        return "is retracted" if run.id in self.retractions else None

    def correction_missed_by(self, run: RunRecord) -> Relabelling | None:
        """Return the correction that replaced the labels which a run is measured on, or None."""
        if not (run.tested or run.cross_validated) or run.retuned_from:
            return None
        for relabelling in reversed(self.events(Relabelling)):
            if run.data.fingerprint in relabelling.fingerprints.values():
                return None
            if run.data.fingerprint in relabelling.fingerprints:
                return relabelling
        return None

    def model_origin(self, run: RunRecord) -> str:
        """Return the id of the first run of a run's fitted model, whatever its threshold is now.

        This follows retunings, rescorings and corrections back to the run that they began with.
        """
        while True:
            earlier_id = run.retuned_from or run.rescores or run.threshold_from
            earlier = self.reader.run(earlier_id) if earlier_id else None
            if earlier is None:
                return run.first_id
            lent_by_draft = not (earlier.tested or earlier.retuned_from)
            if not run.retuned_from and (lent_by_draft or not is_same_model(run, earlier)):
                return run.first_id
            run = earlier

    def at_any_threshold(self, run: RunRecord) -> list[RunRecord]:
        """Return the live runs of a run's fitted model, before and after any retuning."""
        origin = self.model_origin(run)
        alike = (other for other in self.standing if other.model == run.model)
        return [other for other in alike if self.model_origin(other) == origin]

    def are_old_and_retuned(
        self, earlier: RunRecord | Submission, later: RunRecord | Submission
    ) -> bool:
        """Return whether two runs use a model's thresholds from before and after one retuning.

        The retuning must be older than both runs, so that their test scores cannot have guided it.
        Measuring such a pair on one set is then no retry of a threshold.
        """
        if not (earlier.threshold_from and later.threshold_from):
            return False
        named = map(self.reader.run, (earlier.threshold_from, later.threshold_from))
        sources = [self._threshold_origin(run) for run in named if run]
        first_use = earlier.decided if isinstance(earlier, RunRecord) else earlier.entry
        for old, retuned in permutations(sources, 2):
            parent = self.reader.run(retuned.retuned_from) if retuned.retuned_from else None
            if parent and self._threshold_origin(parent).first_id == old.first_id:
                return retuned.entry < first_use
        return False

    def _threshold_origin(self, run: RunRecord) -> RunRecord:
        """Return the run for which a run's threshold was first chosen or declared."""
        while run.threshold_from and (source := self.reader.run(run.threshold_from)):
            run = source
        return run

    @cached_property
    def observation_retractions(self) -> dict[str, ObservationRetraction]:
        """Return the retraction of each withdrawn record of a model in service, by that record's
        id.
        """
        return {event.observation_id: event for event in self.events(ObservationRetraction)}

    @cached_property
    def observations(self) -> list[ObservedCounts]:
        """Return the records of how models did in service that are not retracted, oldest first."""
        events = self.events(ObservedCounts)
        return [event for event in events if event.id not in self.observation_retractions]

    def observations_naming(self, run: RunRecord) -> list[ObservedCounts]:
        """Return the records of how a run did in service, including those of runs it superseded."""
        return [event for event in self.observations if event.run_id in run.ids]

    @cached_property
    def aliases(self) -> list[AliasRow]:
        """Return the aliases that are held now, even in a view of an earlier time."""
        return self.reader.aliases(self.name)

    @cached_property
    def promotions_in_force(self) -> dict[str, Promotion]:
        """Return, for each alias in use, the promotion that gave the alias to the run that has it
        now.
        """
        changes: list[Promotion | Demotion] = [*self.events(Promotion), *self.events(Demotion)]
        last: dict[str, Promotion | Demotion] = {}
        for change in sorted(changes, key=lambda event: event.entry):
            before = last.get(change.alias)
            if (
                isinstance(change, Promotion)
                and change.relabelled
                and isinstance(before, Promotion)
            ):
                # The alias only followed its model, so the earlier promotion is still in force.
                last[change.alias] = replace(before, run_id=change.run_id)
            else:
                last[change.alias] = change
        return {alias: change for alias, change in last.items() if isinstance(change, Promotion)}

    @cached_property
    def aliases_by_run(self) -> dict[str, list[str]]:
        """Return the aliases, such as champion, that each promoted run has, by that run's id."""
        by_run: dict[str, list[str]] = {}
        for alias, promotion in self.promotions_in_force.items():
            by_run.setdefault(promotion.run_id, []).append(alias)
        return by_run

    @cached_property
    def aliases_by_any_id(self) -> dict[str, list[str]]:
        """Return each promoted run's aliases, under its own id and the ids of the runs it
        superseded.
        """
        return {
            run_id: self.aliases_by_run[run.id] for run in self._holder_runs for run_id in run.ids
        }

    @cached_property
    def alias_holders(self) -> set[str]:
        """Return the ids of the runs that hold an alias."""
        return set(self.aliases_by_run)

    @cached_property
    def _holder_runs(self) -> list[RunRecord]:
        return [run for run in map(self.reader.run, self.alias_holders) if run]

    @cached_property
    def sets(self) -> RankedSets:
        """Return the lookup that says on which set each of the experiment's runs is ranked."""
        return RankedSets(self.runs)

    @cached_property
    def current_set(self) -> CurrentSet:
        """Return the test set that was recorded last, together with the latest run that has
        results.
        """
        return find_current_set(self)

    def measurements_of(self, holder: RunRecord) -> list[RunRecord]:
        """Return a run and the other runs that measure the very same model, oldest first.

        Retracted and superseded runs are left out.
        """
        return [run for run in self.standing if is_same_model(run, holder)]

    def observations_of(self, run: RunRecord) -> list[tuple[RunRecord, ObservedCounts]]:
        """Return the records of how a run's model did in service, oldest first, each with its own
        run.

        A record counts whether it names this run or another run of the very same trained model.
        """
        return [
            (observed, observation)
            for observed, observation in self._observations
            if is_same_model(observed, run) or is_same_model(run, observed)
        ]

    @cached_property
    def _observations(self) -> list[tuple[RunRecord, ObservedCounts]]:
        observations = self.observations
        run_ids = {observation.run_id for observation in observations}
        runs = {run.id: self.latest_version(run) for run in map(self.reader.run, run_ids) if run}
        return [(runs[observation.run_id], observation) for observation in observations]

    def plan_of(self, run: RunRecord | Submission) -> PlanVersion:
        """Return the version of the plan under which a run was recorded or submitted."""
        plan = self.plans[run.plan_version - 1]
        return plan if run.label is None else plan.of_label(run.label)

    def terms_of(self, run: RunRecord | Submission) -> Terms:
        """Return the plan's terms under which a run was recorded or submitted."""
        return self.plan_of(run).terms

    def terms_in_service(self, run: RunRecord, observation: ObservedCounts | None = None) -> Terms:
        """Return the plan settings by which a run's model is judged in service, such as its least
        recall.

        A model that holds an alias such as champion must meet the limits of the current plan. Any
        other model keeps the limits that were in force when its results in service were recorded.
        """
        plans = self.plans
        if observation and len(plans) > run.plan_version:
            in_service = any(is_same_model(run, holder) for holder in self._holder_runs)
            if not in_service:
                plans = [plan for plan in plans if plan.entry < observation.entry]
        in_force = plans[-1].terms
        in_force = in_force if run.label is None else in_force.of_label(run.label)
        own = self.terms_of(run)
        if (in_force.unit, in_force.multi_label) != (own.unit, own.multi_label):
            # Floors on incidents say nothing of a run by rows, nor the other way round.
            return own
        for_label = {
            label: (in_force.for_label or {}).get(label, {}) | {"beta": part.beta}
            for label, part in run.parts.items()
        }
        return replace(
            own,
            for_label=for_label or None,
            min_recall=in_force.min_recall,
            min_precision=in_force.min_precision,
            min_specificity=in_force.min_specificity,
            max_alerts_per_day=in_force.max_alerts_per_day,
            events_per_day=in_force.events_per_day,
        )

    def ranking_key(self, run: RunRecord) -> RankingKey:
        """Return a key that is equal for two runs exactly if they may be ranked together."""
        fingerprint, weights = self.sets.of(run)
        if run.data.amounts:
            # Other amounts, like other weights, make other figures of the same rows.
            weights = f"{weights} {run.data.amounts}"
        if (counts := run.measurement.incidents) and counts.is_unit:
            # `record` rejects a run that finds other incidents, but `reveal` must keep every run.
            weights = f"{weights} {counts.division}"
        rows = fingerprint, weights
        return RankingKey(run.split, run.cross_validated, self.terms_of(run), rows)
