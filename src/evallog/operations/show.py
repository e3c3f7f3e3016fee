"""The `show` command, and the parts of a `Run` that are worked out only when they are read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from evallog.audit.approval_rules import approval_note, oversight_of
from evallog.audit.context import AuditContext
from evallog.audit.rules import RunAudit, audit_run, signed
from evallog.audit.score_rules import quality_of
from evallog.audit.state import Health
from evallog.basics.messages import option
from evallog.basics.terms import Metric, Terms
from evallog.basics.values import Moment
from evallog.comparison.details import lacks_score_quality, run_details
from evallog.comparison.group_rows import group_row, group_rows
from evallog.comparison.service import forecast_contradiction
from evallog.entries.events import Attachment, RunRecord, ScoreQuality
from evallog.errors import DatabaseError, InputError
from evallog.metrics.tally import COUNT_METRICS
from evallog.results.shapes import Artifact, GroupRow, Interval, ObservationRow, Signed
from evallog.store.database import Database
from evallog.store.experiment import Experiment

if TYPE_CHECKING:
    import pandas as pd


class FoundRun(NamedTuple):
    """A run that was looked up, with its plan's terms and whether it is retracted."""

    run: RunRecord
    terms: Terms
    retracted: bool
    # The last entry that counts, if the run is to be shown as it stood at an earlier time.
    until: int | None
    # The id of the run that took this run's place when its labels were corrected.
    superseded_by: str | None


def find(database: Database, reference: str, as_of: Moment | None = None) -> FoundRun:
    """Look up a run by its id or alias, now or as the log stood at an earlier time."""
    with database.read() as reader:
        until = reader.last_entry_at(as_of)
        run = reader.find_run(reference, until)
        if until is not None and run.entry > until:
            raise InputError(
                f"Run {run.id} was not on record yet at that time: it was recorded at {run.at}. "
                f"Give a later time in {option('as_of')}.",
                "not-found",
            )
        experiment = Experiment(reader, run.experiment, until)
        retracted, successor = run.id in experiment.retractions, experiment.successors.get(run.id)
        return FoundRun(run, experiment.terms_of(run), retracted, until, successor)


class _FromLog(NamedTuple):
    """The facts about a run that other entries of the log hold."""

    aliases: list[str]
    retraction: Signed | None
    audit: RunAudit
    artifact: Artifact | None
    quality: ScoreQuality | None
    observations: list[ObservationRow]
    troubles: list[str]
    forecast_warning: str | None
    approvals: list[Signed]
    approval_note: str | None


# The attributes of a `Run` that other entries of the log decide.
_KEYS_FROM_LOG = {
    "aliases",
    "retraction",
    "findings",
    "artifact",
    "observations",
    "troubles",
    "forecast_warning",
    "approvals",
    "approval_note",
}


class LazyRun:
    """The source of a `Run`'s costly attributes, which are worked out when they are first read.

    It reads the log when such an attribute is needed, or when the run is pickled. If the log is
    gone by then, it uses what was kept when the log was closed.
    """

    def __init__(
        self,
        database: Database,
        run: RunRecord,
        terms: Terms,
        retracted: bool,
        until: int | None = None,
    ) -> None:
        self.until = until
        self.run, self._terms, self._retracted = run, terms, retracted
        self._source: Database | _FromLog = database
        self.kept: _FromLog | None = None
        # Curves need the kept rows at any later time. A pickled copy has no log.
        self._database: Database | None = database

    def values_with(self, key: str) -> Mapping[str, Any]:
        """Return a mapping with the value of one lazily computed attribute of a run.

        The mapping also holds any other attributes that the same work yields.
        """
        if key == "login":
            return {"login": self.run.login}
        if key == "metric":
            # A run's `repr` asks for this, and should not wait for the intervals.
            return {"metric": self._terms.metric}
        if key == "sample":
            return {"sample": self.run.submitted.sample if self.run.submitted else None}
        if key == "groups":
            return {"groups": group_rows(self.run, self._terms)}
        if key not in _KEYS_FROM_LOG:
            return self.details(COUNT_METRICS)
        facts = self._from_log()
        if key == "findings":
            return {"findings": facts.audit.findings()}
        return {
            "aliases": facts.aliases,
            "retraction": facts.retraction,
            "artifact": facts.artifact,
            "observations": facts.observations,
            "troubles": facts.troubles,
            "forecast_warning": facts.forecast_warning,
            "approvals": facts.approvals,
            "approval_note": facts.approval_note,
        }

    def details(self, intervals: Sequence[Metric]) -> Mapping[str, Any]:
        """Return the attributes that follow from the run alone, with only the named intervals."""
        # Runs from before calibration was kept with them have it worked out from their rows.
        older = lacks_score_quality(self.run)
        quality = self._from_log().quality if older else self.run.score_quality
        return run_details(self.run, self._terms, quality, intervals)

    def groups_without_intervals(self) -> dict[str, dict[str, GroupRow]]:
        """Return the counts and metrics of the run's groups, by column and value."""
        return group_rows(self.run, self._terms, intervals=())

    def group_interval(self, column: str, value: str, metric: Metric) -> Interval | None:
        """Return the 95% interval of one metric in one of the run's groups."""
        group = self.run.groups[column][value]
        return group_row(self.run, self._terms, group, [metric])["intervals"][metric]

    def curve(self, split: str | None, for_label: str | None) -> "pd.DataFrame":
        """Return the points of the run's precision-recall curve on one split."""
        from evallog.operations.charts import curve

        return curve(self._open_log(), self.run, split, for_label)

    def plot(self, chart: str | None) -> Any:
        """Return one of the report's charts for the run, as a Plotly figure."""
        from evallog.operations.charts import plot_run

        return plot_run(self._open_log(), self.run, chart)

    def _open_log(self) -> Database:
        if self._database is None:
            raise InputError(
                "A copy of a run is not tied to its log, so it cannot read its scores. Get the run "
                f"again with `log.show({self.run.id!r})`."
            )
        return self._database

    def _from_log(self) -> _FromLog:
        if isinstance(source := self._source, _FromLog):
            return source
        facts = self.kept
        try:
            with source.read() as reader:
                # Another log may have taken the place of the log that was closed.
                if not facts or reader.run(self.run.id):
                    experiment = Experiment(reader, self.run.experiment, self.until)
                    facts = self.read(AuditContext(experiment))
        except DatabaseError:
            if not facts:
                raise
        self._source, self.kept = facts, None
        return facts

    def read(self, context: AuditContext) -> _FromLog:
        """Read from the log what its other entries say of this run."""
        experiment, run = context.experiment, self.run
        retraction = experiment.retractions.get(run.id) if self._retracted else None
        held = experiment.reader.aliases(run.experiment, self.until)
        aliases = [row["alias"] for row in held if row["run"] == run.id]
        attached = context.events_with(Attachment, "run_id", run.id)
        health = Health(context, run)
        in_service = bool(aliases or health.observations)
        return _FromLog(
            aliases,
            signed(retraction) if retraction else None,
            audit_run(context, run),
            run.artifact or next((attachment.artifact for attachment in attached), None),
            quality_of(context, run),
            health.observation_rows,
            health.troubles if in_service else [],
            forecast_contradiction(health.observations),
            approvals=list(map(signed, oversight_of(context).approvals_of(run))),
            approval_note=approval_note(context, run),
        )

    @property
    def needs_log(self) -> bool:
        return isinstance(self._source, Database) and not self.kept

    def __getstate__(self) -> dict[str, Any]:
        self._from_log()
        return vars(self) | {"_database": None}


def detach(database: Database, runs: Iterable[LazyRun]) -> None:
    """Read what some runs still need from the log, so that they can be used after it is closed.

    If the log is gone already, each run raises an error later, when such an attribute is read.
    """
    if waiting := [lazy for lazy in runs if lazy.needs_log]:
        with suppress(DatabaseError), database.read() as reader:
            context = cache(lambda name, until: AuditContext(Experiment(reader, name, until)))
            for lazy in waiting:
                lazy.kept = lazy.read(context(lazy.run.experiment, lazy.until))
