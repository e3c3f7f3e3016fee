"""Works out from an experiment's entries who its reviewers are, and what they have approved.

On Postgres a writer can insert entries without evallog. So nothing here trusts that an entry passed
a check when it was made: each entry is judged again by the login that the server put on it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from evallog.basics.wording import listed, quoted
from evallog.entries.events import (
    Approval,
    Attachment,
    Event,
    ObservationRetraction,
    ObservedCounts,
    PlanVersion,
    Promotion,
    Relabelling,
    Retraction,
    RunRecord,
    Sample,
    Submission,
    Waiver,
)
from evallog.store import registry
from evallog.store.experiment import Experiment


class ReviewBreach(NamedTuple):
    """An entry that the plan's reviewers should have made or approved, and did not."""

    entry: int
    run_id: str | None
    # A sentence that says who did what.
    detail: str


def binding_plans(plans: Sequence[PlanVersion]) -> list[PlanVersion]:
    """Return the versions of a plan that were made by someone who was allowed to amend it."""
    binding: list[PlanVersion] = []
    for plan in plans:
        reviewers = binding[-1].reviewers if binding else None
        if not reviewers or plan.actor in reviewers:
            binding.append(plan)
    return binding


class Oversight:
    """The reviewers, protected aliases and approvals of one experiment."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._reader = experiment, experiment.reader
        self._plans = binding_plans(experiment.plans)
        self.reviewers = self._plans[-1].reviewers or []
        self.protected_aliases = self._plans[-1].protected_aliases or []
        self.ever_reviewed = any(plan.reviewers for plan in self._plans)

    def _plan_before(self, event: Event) -> PlanVersion:
        earlier = [plan for plan in self._plans if plan.entry < event.entry]
        return earlier[-1] if earlier else self._plans[0]

    def was_allowed(self, event: Event) -> bool:
        """Return whether an entry was made by a reviewer, or while the plan named no reviewers."""
        reviewers = self._plan_before(event).reviewers
        return not reviewers or event.actor in reviewers

    def lineage(self, run: RunRecord) -> list[RunRecord]:
        """Return a run, followed by the older runs that it replaced when test labels were
        corrected.

        The list stops at a correction that no reviewer made, so that such a run inherits no
        approval.
        """
        runs = [run]
        for run_id in reversed(run.ids[:-1]):
            if not self.was_allowed(runs[-1]) or not (earlier := self._reader.run(run_id)):
                break
            runs.append(earlier)
        return runs

    def authors_of(self, run: RunRecord) -> set[str]:
        """Return who recorded or submitted a run. Revealing or correcting labels does not count."""
        original = self.lineage(run)[-1]
        if original.submitted:
            submissions = registry.events_at(self._reader, [original.submitted.entry], Submission)
            return {submission.actor for submission in submissions}
        authors = {original.actor}
        if original.origin and original.origin["by"]:
            authors.add(original.origin["by"])
        return authors

    def artifact_sha256(self, run: RunRecord) -> str | None:
        """Return the SHA-256 of a run's artifact, whether it came with the run or was attached."""
        if run.artifact:
            return run.artifact["sha256"]
        for attachment in self._experiment.events(Attachment):
            if attachment.run_id == run.id:
                return attachment.artifact["sha256"]
        return None

    def _is_genuine(self, approval: Approval) -> bool:
        """Return whether an approval came from a reviewer of that time who did not make the run."""
        run = self._reader.run(approval.run_id)
        reviewers = self._plan_before(approval).reviewers or []
        if run is None or approval.actor not in reviewers:
            return False
        return approval.actor not in self.authors_of(run)

    @cached_property
    def _genuine_approvals(self) -> list[Approval]:
        if not self.ever_reviewed:
            return []
        return list(filter(self._is_genuine, self._experiment.events(Approval)))

    def approvals_ever_given(self, run: RunRecord) -> list[Approval]:
        """Return a run's approvals, including those that lapsed when an artifact was attached."""
        if not self._genuine_approvals:
            return []
        run_ids = {measured.id for measured in self.lineage(run)}
        return [approval for approval in self._genuine_approvals if approval.run_id in run_ids]

    def approvals_of(self, run: RunRecord) -> list[Approval]:
        """Return the approvals that hold for a run's present threshold and artifact."""
        return [
            approval
            for approval in self.approvals_ever_given(run)
            if approval.threshold == run.threshold
            and approval.artifact_sha256 == self.artifact_sha256(run)
        ]

    def possible_approvers(self, run: RunRecord) -> list[str]:
        """Return the reviewers who may approve a run, which are those who did not make it."""
        authors = self.authors_of(run)
        return [reviewer for reviewer in self.reviewers if reviewer not in authors]

    def needed_approval(self, promotion: Promotion) -> bool:
        """Return whether a promotion gave a run an alias that needed a reviewer's approval at that
        time.

        A promotion that only moves an alias to the same model on corrected labels is judged as the
        original promotion was.
        """
        run = self._reader.run(promotion.run_id)
        superseded = {earlier.id for earlier in self.lineage(run)[1:]} if run else set()
        before = [
            earlier
            for earlier in self._experiment.events(Promotion)
            if earlier.alias == promotion.alias and earlier.entry < promotion.entry
        ]
        if before and before[-1].run_id in superseded and self.was_allowed(promotion):
            return self.needed_approval(before[-1])
        return promotion.alias in (self._plan_before(promotion).protected_aliases or ())

    @cached_property
    def breaches(self) -> list[ReviewBreach]:
        """Return the entries that were written to the database without the required reviewer,
        oldest first.
        """
        if not self.ever_reviewed:
            return []
        found = [*self._acts_of_others(), *self._false_approvals(), *self._unapproved_promotions()]
        return sorted(found, key=lambda breach: breach.entry)

    @property
    def open_breaches(self) -> list[ReviewBreach]:
        """Return the entries that bypassed the plan's reviewers, unless a reviewer has since
        accepted them.
        """
        waivers = self._experiment.events(Waiver) if self.breaches else []
        if any(waiver.rule == "unapproved" and self.lets_waive(waiver, None) for waiver in waivers):
            return []
        return self.breaches

    def lets_waive(self, waiver: Waiver, run: RunRecord | None) -> bool:
        """Return whether a waiver may excuse an audit finding on a run, or on the experiment if run
        is None.

        A waiver counts only if a reviewer made it. A waiver of the rule `unapproved` never replaces
        a run's approval, and it ends as soon as a further entry bypasses the reviewers.
        """
        if not self.was_allowed(waiver):
            return False
        if waiver.rule != "unapproved":
            return True
        return run is None and all(breach.entry < waiver.entry for breach in self.breaches)

    def _reserved_acts(self) -> Iterator[tuple[Event, str | None, str]]:
        """Yield each entry that only a reviewer may make, with its run and what it did."""
        experiment = self._experiment
        for plan in experiment.plans[1:]:
            yield plan, None, f"amended the plan to version {plan.version}"
        reported: set[str] = set()
        for relabelling in experiment.events(Relabelling):
            yield relabelling, None, "corrected the labels of a test set"
            if not self.was_allowed(relabelling):
                reported.update(relabelling.successors.values())
        for run in experiment.runs:
            if run.corrects:
                if run.id not in reported:
                    yield run, run.id, f"added run {run.id} as measured on corrected labels"
            elif run.submitted:
                yield run, run.id, f"revealed the labels of run {run.id}"
        for sample in experiment.events(Sample):
            yield sample, None, f"drew the rows to label of {quoted(sample.test_set)}"
        for waiver in experiment.events(Waiver):
            yield waiver, waiver.run_id, f"waived {waiver.rule}"
        for retraction in experiment.events(Retraction):
            retracted = self._reader.run(retraction.run_id)
            if retracted and retraction.actor not in self.authors_of(retracted):
                yield retraction, retracted.id, f"retracted another's run, {retracted.id}"
        observers = {seen.id: seen.actor for seen in experiment.events(ObservedCounts)}
        for withdrawal in experiment.events(ObservationRetraction):
            if withdrawal.actor != observers.get(withdrawal.observation_id):
                act = f"retracted another's observation, {withdrawal.observation_id}"
                yield withdrawal, withdrawal.run_id, act

    def _acts_of_others(self) -> Iterator[ReviewBreach]:
        for event, run_id, act in self._reserved_acts():
            if not self.was_allowed(event):
                reviewers = listed(self._plan_before(event).reviewers or ())
                yield _breach(event, run_id, f"{act}, which was reserved for {reviewers}")

    def _false_approvals(self) -> Iterator[ReviewBreach]:
        for approval in self._experiment.events(Approval):
            if not self._is_genuine(approval):
                act = f"approved run {approval.run_id} without being a reviewer who may approve it"
                yield _breach(approval, approval.run_id, act)

    def _unapproved_promotions(self) -> Iterator[ReviewBreach]:
        """Yield the promotions to a protected alias whose run no reviewer has approved, to date."""
        for promotion in self._experiment.events(Promotion):
            run = self._reader.run(promotion.run_id)
            if run is None or self.approvals_ever_given(run):
                continue
            if self.needed_approval(promotion):
                act = f"promoted run {run.id} to {promotion.alias} without an approval"
                yield _breach(promotion, run.id, act)


def _breach(event: Event, run_id: str | None, act: str) -> ReviewBreach:
    alias = "" if event.actor == event.by else f" (under the name {event.by})"
    return ReviewBreach(event.entry, run_id, f"In entry {event.entry}, {event.actor}{alias} {act}.")
