"""The state of an experiment: its current set, its leader, its champion and the champion's health.

`status`, `show`, the report, the pages and the gate all read these answers from here.
"""

from functools import cached_property

from evallog.audit.approval_rules import awaiting_approval, oversight_of
from evallog.audit.context import AuditContext
from evallog.audit.rules import experiment_findings, findings_of_runs
from evallog.basics.terms import Terms
from evallog.basics.wording import listed
from evallog.comparison.candidates import Candidate, CandidateSet, leader
from evallog.comparison.service import floor_against_plan, observation_rows, observations_in_service
from evallog.entries.events import Promotion, RunRecord
from evallog.metrics.cells import holds
from evallog.metrics.tally import Tally
from evallog.results import Observation
from evallog.results.shapes import Finding, ObservationRow
from evallog.store.current_set import CurrentSet, newest_set
from evallog.store.experiment import Experiment

CHAMPION = "champion"
# The rules whose findings come from observations of a model in service.
_SERVICE_RULES = ("floor-breached", "prior-shift")


def floors_missed(run: RunRecord, terms: Terms) -> dict[str, float]:
    """Return the floors of the given terms that a run misses, each with the run's own value.

    A floor that one label of a multi-label run misses has a name such as "min_recall of spam".
    """
    if run.multi_label != terms.multi_label:
        return {}
    if run.multi_label:
        return {
            f"{floor} of {label}": value
            for label, part in run.parts.items()
            for floor, value in floors_missed(part, terms.of_label(label)).items()
            if Tally.of(part.measurement, 2).can_judge(floor)
        }
    if run.measurement.by_incident != terms.by_incident:
        # Floors on incidents say nothing of a run by rows, nor the other way round.
        return {}
    tally = Tally.of(run.measurement, len(run.classes))
    values = {floor: tally.floor_value(floor, terms, run.focus) for floor in terms.floors}
    return {
        floor: float(value)
        for floor, value in values.items()
        if not holds(floor, terms.floors[floor], value)
    }


class Health:
    """The health of one run's model, judged by all its test results and by how it did in
    service.
    """

    def __init__(self, context: AuditContext, run: RunRecord) -> None:
        self._context, self._experiment = context, context.experiment
        self.run = run

    @cached_property
    def measurements(self) -> list[RunRecord]:
        """Return the run and the later runs that measured its model again, oldest first.

        Retracted runs are left out.
        """
        return self._experiment.measurements_of(self.run)

    @cached_property
    def latest_measurement(self) -> RunRecord:
        """Return the model's run on the newest test set on which the model was measured."""
        newest = newest_set(self._experiment, self.measurements)
        return newest.latest_run if newest else self.run

    @cached_property
    def floors_missed(self) -> dict[str, float]:
        """Return the current plan's limits that the model missed in its latest test, with its
        values.

        The limits are the plan's floors, such as a least recall.
        """
        return floors_missed(self.latest_measurement, self._experiment.plans[-1].terms)

    @cached_property
    def observations(self) -> list[Observation]:
        """Return all observations of the model in service, oldest first.

        They may have been recorded for this run, or for a later run that measured the same model
        again.
        """
        return observations_in_service(self._experiment, self.run)

    @cached_property
    def observation_rows(self) -> list[ObservationRow]:
        """Return the observations of the model in service, in the short form that a run's
        JSON has.
        """
        return observation_rows(self._experiment, self.run)

    @cached_property
    def findings(self) -> list[Finding]:
        """Return the unwaived audit findings on the run and on later tests of its model, gravest
        first.
        """
        findings = findings_of_runs(self._context, self.measurements)
        return [finding for finding in findings if not finding["waived"]]

    @property
    def trouble_in_service(self) -> list[Finding]:
        """Return the open warnings that come from what the model was seen to do in service."""
        return [
            finding
            for finding in self.findings
            if finding["rule"] in _SERVICE_RULES and finding["severity"] != "info"
        ]

    @property
    def troubles(self) -> list[str]:
        """Return sentences on what is wrong with the model in service, and on floors it misses.

        Only a model that holds an alias is held to the floors of the current plan.
        """
        sentences = [finding["detail"] for finding in self.trouble_in_service]
        if self.run.id in self._experiment.alias_holders and self.floors_missed:
            terms = self._experiment.plans[-1].terms
            missed = listed(floor_against_plan(*pair, terms) for pair in self.floors_missed.items())
            sentences.append(
                f"In its latest test (run {self.latest_measurement.id}) the model misses a floor "
                f"of the current plan: {missed}."
            )
        return sentences

    @property
    def in_trouble(self) -> bool:
        """Return whether the model does badly in service or misses a floor of the current plan."""
        return bool(self.trouble_in_service or self.floors_missed)


class ExperimentState:
    """Where an experiment stands, now or as of an earlier entry. Each answer is found on demand."""

    def __init__(self, context: AuditContext) -> None:
        self.context, self.experiment = context, context.experiment

    @property
    def current_set(self) -> CurrentSet:
        """Return the test set that came on record last."""
        return self.experiment.current_set

    @property
    def ranked(self) -> CandidateSet | None:
        """Return the candidates on the newest set that has results, or None without any run."""
        return self.context.ranked

    @cached_property
    def leader(self) -> Candidate | None:
        """Return the best candidate on the newest set with results that meets the floors."""
        return leader(self.ranked.candidates) if self.ranked else None

    @property
    def promotion(self) -> Promotion | None:
        """Return the promotion that made the present champion, or None if there is no champion."""
        return self.experiment.promotions_in_force.get(CHAMPION)

    @cached_property
    def champion(self) -> Health | None:
        """Return the champion's run together with its health, or None if there is no champion."""
        return self.holder(CHAMPION)

    def holder(self, alias: str) -> Health | None:
        """Return the run that holds an alias together with its health, or None if no run does."""
        promotion = self.experiment.promotions_in_force.get(alias)
        run = self.context.run(promotion.run_id) if promotion else None
        return Health(self.context, run) if run else None

    @property
    def leader_is_champion(self) -> bool:
        """Return whether the leading candidate is the champion's model, or other seeds of it."""
        if self.leader is None or self.champion is None:
            return False
        key = self.experiment.ranking_key
        first, runs = self.leader.runs[0], self.champion.measurements
        if any(run.retuned_from for run in self.experiment.standing):
            runs = runs + self.experiment.at_any_threshold(self.champion.run)
        return any(
            run.candidate == first.candidate and key(run).rows == key(first).rows for run in runs
        )

    @cached_property
    def awaiting_approval(self) -> list[RunRecord]:
        """Return the runs that need a reviewer's approval to take or keep an alias, oldest first.

        They include the latest run of the top-ranked candidate, unless one of that candidate's runs
        is approved already. They also include the latest run that gives the champion model a new
        threshold, unless it is approved or older than the champion's promotion.
        """
        if not oversight_of(self.context).reviewers:
            return []
        proposed = []
        if self.leader and not self.leader_is_champion and self.leader.runs[-1].tested:
            oversight = oversight_of(self.context)
            if not any(map(oversight.approvals_of, self.leader.runs)):
                proposed.append(self.leader.runs[-1])
        if self.champion and self.promotion:
            since, same_model = self.promotion.entry, self.experiment.at_any_threshold
            retuned = [run for run in same_model(self.champion.run) if run.retuned_from]
            proposed += [run for run in retuned[-1:] if run.entry > since]
        return awaiting_approval(self.context, proposed)

    @cached_property
    def open_errors(self) -> list[Finding]:
        """Return the audit's errors that are not waived, on any run or on the experiment."""
        findings = experiment_findings(self.context, errors_only=True)
        return [finding for finding in findings if not finding["waived"]]

    @property
    def audit_ok(self) -> bool:
        """Return whether `evallog audit` passes for this experiment."""
        return not self.open_errors


def state_of(experiment: Experiment) -> ExperimentState:
    """Return the state of an experiment, as of the entry that the experiment was read up to."""
    return ExperimentState(AuditContext(experiment))
