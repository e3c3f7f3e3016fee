"""The `status` command: one row for each experiment, with those that need attention first."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from evallog.audit.context import AuditContext
from evallog.audit.rescoring import champion_not_revealed, champion_not_submitted
from evallog.audit.rules import rule_sentences
from evallog.audit.state import ExperimentState, Health
from evallog.basics import progress, values
from evallog.basics.collector import seldom_collecting
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed
from evallog.comparison.candidates import better_earlier_note
from evallog.comparison.labels import Named, candidate_names
from evallog.comparison.looks import Looks
from evallog.comparison.service import floor_against_plan, observation_rows
from evallog.datasets.relation import KnownSet
from evallog.datasets.seen import SeenSets
from evallog.entries.events import Sample
from evallog.results import Status
from evallog.results.shapes import ObservationRow, StatusRow
from evallog.store.abridged import AbridgedExperiment
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader

T = TypeVar("T")

# The keys of the work that audit rules remember, and that is the same for every experiment.
_OF_WHOLE_LOG = ("ledger", "sampled sets")


@seldom_collecting()
def status(
    database: Database, experiment: str | None, as_of: values.Moment | None = None
) -> Status:
    """Sum up one experiment, or every experiment if none is named, now or at an earlier time."""
    with database.read() as reader:
        until = reader.last_entry_at(as_of)
        names = reader.experiments(until) if experiment is None else [values.experiment(experiment)]
        overview = Overview(reader, until)
        return in_order([overview.row(name) for name in progress.tracked(names, "Summing up")])


def in_order(rows: list[StatusRow]) -> Status:
    """Return the status with the most urgent experiments first, and the rest by name."""

    def urgency(row: StatusRow) -> tuple[int, bool, int, bool, str]:
        calm = not row["attention"]
        return -row["errors"], row["audit_ok"], -row["warnings"], calm, row["experiment"]

    return Status(experiments=sorted(rows, key=urgency))


class _SharedContext(AuditContext):
    """An audit context that shares what it reads of other experiments with further contexts.

    Experiments with the same metric and β are checked against the same runs elsewhere.
    """

    def __init__(
        self,
        experiment: Experiment,
        shared: dict[tuple[str, float], SeenSets],
        of_log: dict[Hashable, Any],
    ) -> None:
        super().__init__(experiment)
        self._of_log = of_log
        objectives = {(plan.terms.metric, plan.terms.beta) for plan in experiment.plans}
        self._shared = shared if len(objectives) == 1 else {}

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in _OF_WHOLE_LOG:
            return super().once(key, work)
        if key not in self._of_log:
            self._of_log[key] = work()
        result: T = self._of_log[key]
        return result

    def seen_elsewhere(self, terms: Terms) -> SeenSets:
        if (objective := (terms.metric, terms.beta)) not in self._shared:
            self._shared[objective] = super().seen_elsewhere(terms)
        return self._shared[objective]


class Overview:
    """Makes the rows of `status` from one read of the log, sharing work between experiments."""

    def __init__(self, reader: Reader, until: int | None = None) -> None:
        self._reader, self._until, self.looks = reader, until, Looks(reader)
        # For each experiment whose row was made, the set whose looks that row counts.
        self.current_sets: dict[str, KnownSet] = {}
        self._seen_elsewhere: dict[tuple[str, float], SeenSets] = {}
        self._of_log: dict[Hashable, Any] = {"ledger": self.looks}

    def row(self, name: str) -> StatusRow:
        """Return the row of `status` for one experiment."""
        experiment = AbridgedExperiment(self._reader, name, self._until)
        state = ExperimentState(_SharedContext(experiment, self._seen_elsewhere, self._of_log))
        current, leader, champion = state.current_set, state.leader, state.champion
        looks = self.looks.authors(current.event, experiment, self._until) if current.event else []
        if current.event:
            self.current_sets[name] = KnownSet.of(current.event)
        findings = champion.findings if champion else []
        severities = Counter(finding["severity"] for finding in findings)
        row = StatusRow(
            experiment=name,
            runs=experiment.live_run_count,
            champion=champion.run.id if champion else None,
            champion_model=champion.run.model_name if champion else None,
            champion_since=state.promotion.at if state.promotion else None,
            champion_blind=champion.run.blind if champion else None,
            leader=_leader_name(state, experiment),
            leader_is_champion=state.leader_is_champion,
            leader_blind=all(run.blind for run in leader.runs) if leader else None,
            errors=severities["error"],
            warnings=severities["warning"],
            audit_ok=state.audit_ok,
            test_set=current.title,
            looks=len(looks),
            max_test_looks=experiment.plans[-1].terms.max_test_looks,
            looks_by=dict(Counter(looks).most_common()),
            open_submissions=len(current.open_submissions),
            last_observation=_last_observation(state),
            attention=[],
            awaiting_approval=[run.id for run in state.awaiting_approval],
        )
        row["attention"] = list(_attention(row, state))
        return row


def _leader_name(state: ExperimentState, experiment: AbridgedExperiment) -> str | None:
    """Return the name that the leader has in `compare`, which tells it from all its rivals."""
    if state.leader is None or state.ranked is None:
        return None
    if not (omitted := experiment.omitted_rivals(state.leader.runs[0])):
        return state.leader.name
    ranked = state.ranked.candidates
    rivals = [Named("", model, params, version, None) for model, params, version in omitted]
    names = candidate_names([*(candidate.runs[-1] for candidate in ranked), *rivals])
    return names[ranked.index(state.leader)]


def _last_observation(state: ExperimentState) -> ObservationRow | None:
    """Return the latest observation of the champion model in service, or None if it has none.

    If the experiment has no champion, return the latest observation of any run's model.
    """
    if state.champion:
        observations = state.champion.observation_rows
    else:
        events = state.experiment.observations
        run = state.context.run(events[-1].run_id) if events else None
        observations = observation_rows(state.experiment, run) if run else []
    return observations[-1] if observations else None


def _attention(row: StatusRow, state: ExperimentState) -> Iterator[str]:
    """Yield a sentence for each thing in an experiment that someone should look at."""
    if state.champion:
        yield from _champion_troubles(state.champion, state.experiment.plans[-1].terms)
    if not state.audit_ok:
        reasons = " ".join(rule_sentences(state.open_errors))
        yield f"The audit fails. {reasons} `evallog audit` has the details."
    anchor = state.current_set.anchor
    if state.ranked and anchor and anchor.tested:
        where = "the last revealed" if state.current_set.awaited else "the current"
        if state.leader is None:
            yield f"No candidate meets the floors on {where} test set."
        elif state.champion and not state.leader_is_champion:
            yield f"{row['leader']} leads on {where} test set, and is not the champion."
        if note := better_earlier_note(state.ranked):
            yield note
    if unapproved := state.awaiting_approval:
        runs = listed((f"{run.model_name} ({run.id})" for run in unapproved), 5)
        yield f"Waiting for a reviewer's approval (`evallog approve RUN`): {runs}."
    if row["open_submissions"]:
        waiting = counted(row["open_submissions"], "submission waits", "submissions wait")
        yield f"{waiting} for labels.{_rows_drawn(state)}"
    yield from champion_not_submitted(state.experiment, state.current_set.open_submissions)
    if missing := champion_not_revealed(state.experiment):
        yield missing
    if row["max_test_looks"] and row["looks"] >= row["max_test_looks"]:
        yield "The looks at the current test set are spent, so a new candidate needs a fresh set."


def _rows_drawn(state: ExperimentState) -> str:
    """Return sentences on the sampled sets that wait for labels, each with a space before it."""
    waiting = {submission.test.name for submission in state.current_set.open_submissions}
    latest = {sample.test_set: sample for sample in state.experiment.events(Sample)}
    return "".join(
        f" The set {name} is closed, and needs them for the {sample.labels:,} drawn rows."
        for name, sample in latest.items()
        if name in waiting
    )


def _champion_troubles(champion: Health, terms: Terms) -> Iterator[str]:
    for severity, article in (("error", "an error"), ("warning", "a warning")):
        found = [finding for finding in champion.findings if finding["severity"] == severity]
        if found:
            how_many = article if len(found) == 1 else counted(len(found), severity)
            yield f"The champion has {how_many}. {' '.join(rule_sentences(found))}"
    if champion.floors_missed:
        run = champion.latest_measurement
        missed = listed(
            floor_against_plan(floor, value, terms)
            for floor, value in champion.floors_missed.items()
        )
        where = "On validation" if run.retuned_from else "In its latest test"
        sentence = f"{where} (run {run.id}) the champion misses a current floor: {missed}."
        if None not in run.decision.thresholds.values() and run.floors_met:
            sentence += " `evallog retune` chooses a threshold for the amended plan."
        yield sentence
