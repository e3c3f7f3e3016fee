"""What the methods of `Log` return. Each JSON key is also an attribute."""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evallog.records import Json, RunRecord
from evallog.report import views
from evallog.report.blocks import Block, Text
from evallog.store.database import Database
from evallog.store.listing import summary_of

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """The outcome of one call. `to_dict()` is what the command prints with --json."""

    def __init__(self, data: Json, sentence: str = "") -> None:
        self._data, self._sentence = data, sentence

    def _whole(self) -> Json:
        return self._data

    def to_dict(self) -> Json:
        return copy.deepcopy(self._whole())

    def to_markdown(self) -> str:
        from evallog.report.render import markdown

        return markdown(self.blocks())

    def to_frame(self) -> "pd.DataFrame":
        """The result's main table."""
        import pandas as pd

        return pd.DataFrame(self.table())

    def blocks(self) -> Iterable[Block]:
        return [Text(self._sentence)]

    def table(self) -> list[Json]:
        from evallog.report.render import flattened

        return [flattened(row) for row in self._rows()]

    def _rows(self) -> list[Json]:
        return [self._data]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (name in self._data or name in self._whole()):
            return self._data[name] if name in self._data else self._whole()[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self._data]

    def __repr__(self) -> str:
        return f"<evallog.{type(self).__name__}: {self._sentence}>"

    def _repr_html_(self) -> str:
        from evallog.report.render import notebook_html

        return notebook_html(self.blocks())


class Plan(Result):
    """The latest version of a plan, with all of them in `versions`."""

    experiment: str
    version: int
    metric: str
    beta: float
    rationale: str
    versions: list[Json]

    def blocks(self) -> Iterable[Block]:
        return views.plan_blocks(self._data)

    def _rows(self) -> list[Json]:
        return self.versions


class Run(Result):
    """One run. The attributes from `intervals` on are worked out when first used."""

    id: str
    experiment: str
    model: str
    seed: int | None
    split: str
    plan_version: int
    beta: float
    beta_rationale: str
    test_set: str | None
    validation_set: str | None
    threshold: float | None
    threshold_source: str
    evidence: str
    threshold_from: str | None
    rows: float
    support: float
    prevalence: float
    alerts: float | None
    confusion: Json | None
    metrics: dict[str, float | None]
    floors_met: bool
    retracted: bool
    params: Json
    tags: Json
    recorded_at: str
    recorded_by: str
    intervals: dict[str, list[float] | None]
    classes: dict[str, Json]
    groups: dict[str, dict[str, Json]]
    deployment: Json | None
    git: Json | None
    findings: list[Json]

    def __init__(self, database: Database, record: RunRecord, retracted: bool) -> None:
        sentence = f"{record.id}, {record.model} on {record.split} in {record.experiment}"
        super().__init__(summary_of(record, retracted=retracted), sentence)
        self._database, self._record = database, record

    @cached_property
    def _details(self) -> Json:
        from evallog.audit.case import Case
        from evallog.audit.rules import run_findings
        from evallog.comparison.details import run_details

        run = self._record
        with self._database.read() as reader:
            case = Case(reader, run.experiment)
            retraction = reader.retractions(run.experiment).get(run.id) if self.retracted else None
            return run_details(run, case.terms(run)) | {
                "aliases": [
                    a["alias"] for a in reader.aliases(run.experiment) if a["run"] == run.id
                ],
                "retraction": retraction
                and {
                    "at": retraction["recorded_at"],
                    "by": retraction["recorded_by"],
                    "reason": retraction["reason"],
                },
                "findings": run_findings(case, run),
            }

    def _whole(self) -> Json:
        return self._data | self._details

    def blocks(self, *, notes: bool = True) -> Iterable[Block]:
        from evallog.report.run_view import run_blocks

        return run_blocks(self._whole(), notes=notes)


class Comparison(Result):
    """Candidates best first, their pairs, and the verdict."""

    metric: str
    beta: float
    paired: bool
    winner: str | None
    verdict: str
    models: list[Json]
    pairs: list[Json]

    def blocks(self) -> Iterable[Block]:
        from evallog.report.comparison_view import comparison_blocks

        return comparison_blocks(self._data)

    def _rows(self) -> list[Json]:
        return self.models


class Audit(Result):
    """`ok` is false where a finding that is not waived reaches `fail_on`."""

    ok: bool
    findings: list[Json]

    def blocks(self) -> Iterable[Block]:
        return views.audit_blocks(self._data)

    def _rows(self) -> list[Json]:
        return self.findings

    def _repr_html_(self) -> str:
        from evallog.report.audit_view import audit_table_blocks
        from evallog.report.render import notebook_html

        return notebook_html(audit_table_blocks(self._data))


class Verification(Result):
    """Whether the log is as it was written."""

    ok: bool
    entries: int
    head: str
    problems: list[Json]

    def blocks(self) -> Iterable[Block]:
        return views.verification_blocks(self._data)

    def _rows(self) -> list[Json]:
        return self.problems


class Observation(Result):
    """What was expected of a run, what was seen, and what explains the change."""

    expected: Json
    observed: Json
    change: Json | None

    def blocks(self) -> Iterable[Block]:
        return views.observation_blocks(self._data)
