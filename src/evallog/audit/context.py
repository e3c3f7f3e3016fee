"""The facts for the audit rules: one experiment, and what other experiments saw of its sets."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from evallog.basics.terms import Severity, Terms
from evallog.comparison.candidates import CandidateSet, select
from evallog.comparison.filters import NothingToCompare, RunFilter
from evallog.comparison.looks import Looks
from evallog.comparison.model_draws import Draws
from evallog.comparison.ranking import Ranking
from evallog.comparison.resampling import draw_candidates
from evallog.datasets.seen import SeenSets
from evallog.entries.events import DataSet, Event, RunRecord, last_change
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.store.experiment import Experiment

if TYPE_CHECKING:
    from evallog.datasets.predictions import Rows
    from evallog.store.prediction_files import Loader

T = TypeVar("T")
E = TypeVar("E", bound=Event)

# A judgement: after so many queries for single runs, it is quicker to read all the runs at once.
_FEW_QUESTIONS = 20


class Found(NamedTuple):
    """What one audit rule found, before the rule's advice and any waiver are added to it."""

    severity: Severity
    # What was seen, with its numbers.
    detail: str
    # What to do, where the rule's usual advice does not fit this case.
    advice: str | None = None
    # The entry that gave rise to the finding, if later than the run. No earlier waiver covers it.
    since: int = 0
    # In a multi-label run, the labels that this is about.
    labels: tuple[str, ...] = ()
    # If luck could explain this, its chance as a share of the most that the rule lets pass.
    luck: float = 0.0


def _grouped(events: Iterable[E], key: Callable[[E], object]) -> dict[object, list[E]]:
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups


class AuditContext:
    """The facts that audit rules ask for. Each is read from the log once, when first needed."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.reader = experiment, experiment.reader
        self._remembered: dict[Hashable, Any] = {}
        self._questions = 0

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Return the result of some work, doing that work only the first time for each key."""
        if key not in self._remembered:
            self._remembered[key] = work()
        result: T = self._remembered[key]
        return result

    @property
    def looks(self) -> Looks:
        """Return the record of how the whole log's test sets were used."""
        return self.once("ledger", lambda: Looks(self.reader))

    def terms(self, run: RunRecord) -> Terms:
        """Return the plan's terms under which a run of this or any other experiment was made."""
        name = run.experiment
        if name == self.experiment.name:
            return self.experiment.terms_of(run)
        return self.once(("experiment", name), lambda: Experiment(self.reader, name)).terms_of(run)

    def events_with(self, kind: type[E], field: str, value: object) -> list[E]:
        """Return the experiment's entries of one kind in which a field has a given value."""

        def grouped() -> dict[object, list[E]]:
            return _grouped(self.experiment.events(kind), attrgetter(field))

        return self.once((kind.__name__, field), grouped).get(value, [])

    @cached_property
    def ranked(self) -> CandidateSet | None:
        """Return the candidates on the newest set that has results, or None without any run."""
        try:
            return select(self.experiment, RunFilter())
        except NothingToCompare:
            return None

    @cached_property
    def load(self) -> "Loader":
        """Return the loader of kept predictions that all rules share."""
        # Arrow loads only for an audit that needs the predictions.
        from evallog.store.prediction_files import Loader

        return Loader(self.reader)

    def ranking(self, chosen: CandidateSet) -> Ranking:
        """Rank the given candidate models, and cache the random draws behind their intervals.

        The cache saves work because a report ranks the same candidates as its audit.
        """

        def drawn() -> list[Draws]:
            return draw_candidates(chosen.candidates, self.load.expect(chosen.data), DEFAULT_DRAWS)

        runs = tuple(tuple(run.id for run in candidate.runs) for candidate in chosen.candidates)
        return Ranking(chosen, self.once(("draws", runs), drawn))

    def runs_with_scores(self, digest: str) -> list[RunRecord]:
        """Return the runs, in any experiment, whose test scores have a given digest."""

        def every() -> dict[object, list[RunRecord]]:
            found = self.reader.runs_with_scores_of(self.experiment.name)
            return _grouped(found, lambda run: run.tested and run.tested.scores)

        if self._in_bulk() and (found := self.once("scores", every).get(digest)):
            return found
        return self.once(("scores", digest), lambda: self.reader.runs_with_scores(digest))

    def run(self, run_id: str) -> RunRecord | None:
        if self._in_bulk() and (found := self.events_with(RunRecord, "id", run_id)):
            return found[0]
        return self.once(("run", run_id), lambda: self.reader.run(run_id))

    def runs_of_model(self, model: str) -> list[RunRecord]:
        if self._in_bulk():
            return self.events_with(RunRecord, "model", model)
        return self.reader.runs_of_model(self.experiment.name, model)

    def runs_validated_on(self, fingerprint: str) -> list[RunRecord]:
        def every() -> dict[object, list[RunRecord]]:
            runs = self.experiment.runs
            return _grouped(runs, lambda run: run.validation and run.validation.fingerprint)

        if self._in_bulk():
            return self.once("validated", every).get(fingerprint, [])
        return self.reader.runs_validated_on(self.experiment.name, fingerprint)

    def _in_bulk(self) -> bool:
        """Count one more lookup, and return whether loading all runs now beats querying for each
        lookup.

        That is so after several lookups, or if the experiment's runs are loaded already.
        """
        self._questions += 1
        if self._questions > _FEW_QUESTIONS or self.experiment.has_read_runs:
            return True
        return self.reader.has_read_runs(self.experiment.name)

    def seen_under(self, versions: Iterable[int]) -> SeenSets:
        """Return the test sets on which this experiment's runs were measured under some plan
        versions.
        """
        wanted, name = tuple(versions), self.experiment.name
        return self.once(wanted, lambda: SeenSets(self.reader.sightings_under(name, wanted)))

    def kept_rows(self, data: DataSet) -> "Rows | None":
        """Return a set's kept ids and labels, or None if they were pruned."""
        return self.load.rows(data)

    def sets_before_amendment(self, run: RunRecord) -> SeenSets:
        """Return the test sets that were used before an amendment that led to a run's plan version.

        Only earlier versions count whose goals differ from those of the run's version, or which
        that version loosened.
        """
        earlier = self.experiment.plans[: run.plan_version - 1]
        terms = self.terms(run)
        changed = {plan.version: terms.goals_moved_from(plan.terms).keys() for plan in earlier}
        versions = [
            plan.version
            for plan in earlier
            if changed[plan.version] or terms.loosened_from(plan.terms)
        ]
        if run.stands_for_test:
            # Saying that there is no test set moves no goal, unless a test was tried first.
            tried = {other.plan_version for other in self.experiment.runs if other.tested}
            versions = [
                version
                for version in versions
                if changed[version] != {"promote_on"} or version in tried
            ]
        return self.seen_under(versions)

    def seen_before_amendment(self, run: RunRecord) -> RunRecord | None:
        """Return a run that used a given run's test set before the plan's terms were amended, or
        None.
        """
        if not run.tested or run.plan_version == 1:
            return None
        terms, sets = self.terms(run), self.sets_before_amendment(run)
        seen = sets.first(run) or sets.first_whole(run, self.kept_rows)
        if seen and seen.submitted:
            # The labels may have come only after the plan had become what it is for this run.
            plans = self.experiment.plans[: run.plan_version]
            at_reveal = [plan.terms for plan in plans if plan.entry < seen.entry][-1]
            if not (terms.goals_moved_from(at_reveal) or terms.loosened_from(at_reveal)):
                return None
        return seen

    def made_under_its_plan(self, run: RunRecord) -> bool:
        """Return whether a run was made after the terms of its plan were last changed.

        An imported run may be older than the plan that it is recorded under.
        """
        return run.made_at >= last_change(self.experiment.plans[: run.plan_version]).at

    def seen_elsewhere(self, terms: Terms) -> SeenSets:
        """Return the test sets that other experiments used with a different β or metric than
        `terms`.
        """
        return self.once(
            ("elsewhere", terms.metric, terms.beta),
            lambda: SeenSets(self.reader.sightings_elsewhere(self.experiment.name, terms)),
        )
