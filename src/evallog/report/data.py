"""Reads everything that a report says from the log, so that its sections only lay it out."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from evallog.audit.context import AuditContext
from evallog.audit.rules import experiment_findings
from evallog.audit.shared_rows import share_rows
from evallog.audit.state import ExperimentState, Health, state_of
from evallog.comparison.across import pool_sets
from evallog.comparison.candidates import (
    CandidateSet,
    select,
)
from evallog.comparison.deployment import compare_observation
from evallog.comparison.development import Developments
from evallog.comparison.filters import NothingToCompare, RunFilter
from evallog.comparison.history import story
from evallog.comparison.labels import candidate_names
from evallog.comparison.ranking import Ranking
from evallog.comparison.service import forecast_contradiction
from evallog.entries.codec import Entry
from evallog.entries.events import Attachment, ObservedCounts, RunRecord
from evallog.errors import InputError
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.report.leaderboard import Leaderboard
from evallog.results import Comparison, Observation
from evallog.results.shapes import Artifact, HistoryRow
from evallog.store.experiment import Experiment


class ReportData:
    """Everything that the report on one experiment says, read from a single view of the log.

    `asked` may name a split and a test set, and by default the ranking is on the current set. The
    experiment may be as of an earlier entry, but the audit's findings are always those of now.
    """

    def __init__(self, experiment: Experiment, asked: RunFilter | None = None) -> None:
        reader = experiment.reader
        head = reader.head()
        assert head is not None
        self.head: Entry = head
        self.experiment, self.asked = experiment, asked or RunFilter()
        # The last entry that the report covers, or None if the report is of the log as it is now.
        last = experiment.last_entry
        self.as_of = reader.entry(int(last)) if last < head.number else None
        self.now = Experiment(reader, experiment.name) if self.as_of else experiment
        self._audit = AuditContext(self.now)
        self.looks = self._audit.looks
        self.state = state_of(experiment) if self.as_of else ExperimentState(self._audit)
        self.findings = experiment_findings(self._audit)
        self.open_findings = [finding for finding in self.findings if not finding["waived"]]
        self.open_errors = [
            finding for finding in self.open_findings if finding["severity"] == "error"
        ]
        self._observations: dict[int, Observation] = {}
        self.board: Leaderboard | None = None
        with suppress(NothingToCompare):
            as_audited = not self.as_of and self.asked == RunFilter()
            ranked = self._audit.ranked if as_audited else None
            self.board = self._leaderboard(ranked or select(experiment, self.asked))

    def _leaderboard(self, ranked: CandidateSet) -> Leaderboard:
        # The report shows the plan as the first ranked run found it. Later versions that have the
        # same terms only reword the reason.
        runs = (run for candidate in ranked.candidates for run in candidate.runs)
        first_version = min(run.plan_version for run in runs)
        ranked = replace(ranked, plan=self.experiment.plans[first_version - 1])
        ranking = self._audit.ranking(ranked)
        return Leaderboard(ranking, self._audit.load, self.artifacts, self.has_other_threshold)

    @property
    def shows_current_set(self) -> bool:
        """Return whether the report's ranking is on the experiment's current set."""
        current, ranked = self.state.current_set, self.state.ranked
        if self.board is None or ranked is None or current.awaited:
            return False
        return self.board.ranked.fingerprint == ranked.fingerprint

    @property
    def troubled_champion(self) -> Health | None:
        """Return the champion model's state in service if it has open problems there, or
        else None.
        """
        champion = self.state.champion
        return champion if champion and champion.in_trouble else None

    def has_other_threshold(self, run: RunRecord) -> bool:
        """Return whether there is a champion, and a run has a threshold that is not its."""
        champion, own = self.state.champion, run.decision.thresholds
        if champion is None or set(own.values()) == {None}:
            return False
        return own != champion.run.decision.thresholds

    def health_now(self, run: RunRecord) -> Health:
        """Return today's findings and service results of a run's model, even in a report on an
        earlier time.
        """
        return Health(self._audit, run)

    def observation(self, event: ObservedCounts) -> Observation:
        """Return how a model did in service, beside its test results and checked against the plan's
        limits.
        """
        if event.entry not in self._observations:
            run = self.experiment.latest_version(self.runs[event.run_id])
            terms = self.experiment.terms_in_service(run, event)
            self._observations[event.entry] = compare_observation(run, terms, event)
        return self._observations[event.entry]

    def contradiction(self, runs: Iterable[RunRecord]) -> str | None:
        """Return a sentence on how a model's results in service contradict its forecast, if they
        do.
        """
        for run in runs:
            events = [event for _, event in self.experiment.observations_of(run)]
            if sentence := forecast_contradiction(list(map(self.observation, events))):
                return sentence
        return None

    @cached_property
    def pooled(self) -> Comparison | None:
        """Return what `compare --across` says, or None if there are not several sets to pool."""
        if not self.board or not self.board.ranked.left_out:
            return None
        asked, overlap = RunFilter(split=self.asked.split), partial(share_rows, self.board.load)
        try:
            sets = pool_sets(self.experiment, asked, overlap, DEFAULT_DRAWS)
        except InputError:
            return None
        ranking = Ranking(*sets)
        return Comparison(**ranking.to_dict(), own_betas=ranking.terms.own_betas or None)

    @cached_property
    def developments(self) -> Developments:
        """Return the lookup of how each tested model had done in development."""
        return Developments(self.experiment)

    @cached_property
    def story(self) -> list[HistoryRow]:
        """Return the experiment's history up to the time of the report, oldest first."""
        last = (self.as_of or self.head).number
        others = self.experiment.reader.other_events(self.experiment.name)
        return story(self.experiment, [event for event in others if event.entry <= last])

    @cached_property
    def artifacts(self) -> dict[str, Artifact]:
        """Return each run's artifact by the run's id, including those attached later."""
        attached = {
            attachment.run_id: attachment.artifact
            for attachment in self.experiment.events(Attachment)
        }
        return {run.id: run.artifact for run in self.experiment.runs if run.artifact} | attached

    @cached_property
    def runs(self) -> dict[str, RunRecord]:
        return {run.id: run for run in self.now.runs}

    def name_of(self, run: RunRecord) -> str:
        """Return the name of a run's candidate, as the ranking gives it if the run is ranked."""
        candidate = self.board and self.board.candidate_of.get(run.id)
        return candidate.name if candidate else candidate_names([run])[0]
