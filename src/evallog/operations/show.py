"""`show`, and the parts of any `Run` that are worked out only when they are read."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from evallog.audit.context import AuditContext
from evallog.audit.rules import RunAudit, audit_run, signed
from evallog.audit.score_rules import quality_of
from evallog.comparison.details import lacks_score_quality, run_details
from evallog.entries.events import Attachment, RunRecord, ScoreQuality
from evallog.entries.terms import Terms
from evallog.errors import DatabaseError
from evallog.results.shapes import Artifact, Signed
from evallog.store.database import Database
from evallog.store.experiment import Experiment


def find(database: Database, reference: str) -> tuple[RunRecord, Terms, bool]:
    """The run, its terms, and whether it is retracted."""
    with database.read() as reader:
        run = reader.find_run(reference)
        experiment = Experiment(reader, run.experiment)
        return run, experiment.terms_of(run), run.id in experiment.retractions


class _FromLog(NamedTuple):
    aliases: list[str]
    retraction: Signed | None
    audit: RunAudit
    artifact: Artifact | None
    quality: ScoreQuality | None


class LazyRun:
    """It reads the log when first asked or pickled. If the log is gone, it has what `close` kept.

    Intervals need no log, so they wait until someone reads them.
    """

    def __init__(self, database: Database, run: RunRecord, terms: Terms, retracted: bool) -> None:
        self.run, self._terms, self._retracted = run, terms, retracted
        self._source: Database | _FromLog = database
        self.kept: _FromLog | None = None

    def values_with(self, key: str) -> Mapping[str, Any]:
        if key not in ("aliases", "retraction", "findings", "artifact"):
            # Runs from before calibration was kept with them have it worked out from their rows.
            older = lacks_score_quality(self.run)
            quality = self._from_log().quality if older else self.run.score_quality
            return run_details(self.run, self._terms, quality)
        aliases, retraction, audit, artifact, _ = self._from_log()
        values = {"aliases": aliases, "retraction": retraction, "artifact": artifact}
        return values | {"findings": audit.findings()} if key == "findings" else values

    def _from_log(self) -> _FromLog:
        if isinstance(source := self._source, _FromLog):
            return source
        found = self.kept
        with suppress(*[DatabaseError] * bool(found)), source.read() as reader:
            # Another log may have taken the place of the closed one.
            if not found or reader.run(self.run.id):
                found = self.read(AuditContext(Experiment(reader, self.run.experiment)))
        assert found
        self._source, self.kept = found, None
        return found

    def read(self, context: AuditContext) -> _FromLog:
        experiment, run = context.experiment, self.run
        retraction = experiment.retractions.get(run.id) if self._retracted else None
        aliases = [each["alias"] for each in experiment.aliases if each["run"] == run.id]
        attached = context.events_with(Attachment, "run_id", run.id)
        return _FromLog(
            aliases,
            signed(retraction) if retraction else None,
            audit_run(context, run),
            run.artifact or next((each.artifact for each in attached), None),
            quality_of(context, run),
        )

    @property
    def needs_log(self) -> bool:
        return isinstance(self._source, Database) and not self.kept

    def __getstate__(self) -> dict[str, Any]:
        self._from_log()
        return vars(self)


def detach(database: Database, runs: Iterable[LazyRun]) -> None:
    """Lets runs outlive the log. If it is gone already, they say so when they are asked."""
    if waiting := [each for each in runs if each.needs_log]:
        with suppress(DatabaseError), database.read() as reader:
            context = cache(lambda name: AuditContext(Experiment(reader, name)))
            for each in waiting:
                each.kept = each.read(context(each.run.experiment))
