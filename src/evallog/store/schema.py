"""Describes the database's tables as they are today, so that queries can be built on them.

Only the migrations create tables. A test runs `alembic check` to compare the two.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)
from sqlalchemy.types import TypeEngine

from evallog.basics.terms import ADDED_METRICS, METRICS
from evallog.basics.values import timestamp

VERSION_TABLE = "evallog_version"
# The schema versions, oldest first. They are listed here so that Alembic, which is slow to import,
# is needed only to migrate. A test compares this list with migrations/.
REVISIONS = ("0001", "0002", "0003")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)
# In SQLite only a key declared INTEGER is the row's own 64-bit id, and needs no index beside it.
_ENTRY_NUMBER = BigInteger().with_variant(Integer(), "sqlite")
# For the simple kinds of entry: the table in which each entry gets one row.
TABLE_OF_KIND: dict[str, Table] = {}


class Timestamp(TypeDecorator[str]):
    """A column type for times: ISO text in Python and SQLite, and `timestamptz` in Postgres."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        native = dialect.name == "postgresql"
        return dialect.type_descriptor(DateTime(timezone=True) if native else Text())

    def process_bind_param(self, value: str | None, dialect: Dialect) -> Any:
        return datetime.fromisoformat(value) if value and dialect.name == "postgresql" else value

    def process_result_value(self, value: Any, dialect: Dialect) -> str | None:
        return timestamp(value) if isinstance(value, datetime) else value

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        # SQLite gives text already, and a call for each value would slow a long list.
        return super().result_processor(dialect, coltype) if dialect.name == "postgresql" else None


def _required(column_type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, column_type, nullable=False) for name in names]


def _optional(column_type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, column_type) for name in names]


def _switch(name: str) -> Column[bool]:
    """Describe a true-or-false column that is false in rows older than the column."""
    return Column(name, Boolean, nullable=False, server_default=false())


def _entry() -> Column[int]:
    return Column(
        "entry", _ENTRY_NUMBER, ForeignKey("entries.number"), primary_key=True, autoincrement=False
    )


def _run(*, nullable: bool = False) -> Column[str]:
    return Column("run_id", Text, ForeignKey("runs.id"), nullable=nullable)


def _event(name: str, *items: Any, kinds: Sequence[str] = ()) -> Table:
    """Describe a table with one row for each entry of some kind.

    For the entries of `kinds`, each column is filled from the event's attribute of the same name.
    """
    table = Table(
        name,
        metadata,
        _entry(),
        *_required(Text, "experiment"),
        *items,
        *_required(Timestamp, "recorded_at"),
        *_required(Text, "recorded_by"),
    )
    TABLE_OF_KIND.update(dict.fromkeys(kinds, table))
    return table


def _append_columns(table: Table, *columns: Column[Any]) -> None:
    """Add columns at the end of a table, which is where a later migration puts them."""
    for column in columns:
        table.append_column(column)


def _within(low: int, *names: str) -> list[CheckConstraint]:
    return [CheckConstraint(f"{name} BETWEEN {low} AND 1", name) for name in names]


def _not_negative(*names: str) -> list[CheckConstraint]:
    return [CheckConstraint(f"{name} >= 0", name) for name in names]


entries = Table(
    "entries",
    metadata,
    Column("number", _ENTRY_NUMBER, primary_key=True, autoincrement=False),
    *_required(Text, "kind", "experiment"),
    *_required(Timestamp, "recorded_at"),
    *_required(Text, "digest", "body"),
    # On Postgres a trigger sets this column, whatever the client sends.
    *_optional(Text, "login"),
    Index("ix_entries_experiment", "experiment", "kind", "number"),
    Index("ix_entries_recorded_at", "recorded_at", "number"),
)

plans = _event(
    "plans",
    *_required(BigInteger, "version"),
    *_required(Text, "metric"),
    *_required(Double, "beta"),
    *_optional(Double, "min_recall", "recall_confidence", "min_precision", "max_alerts_per_day"),
    *_optional(Double, "events_per_day", "deploy_prevalence", "cost_fn", "cost_fp"),
    *_required(Boolean, "require_verified"),
    *_required(Text, "rationale"),
    *_optional(Text, "amendment"),
    UniqueConstraint("experiment", "version"),
    CheckConstraint("beta > 0", "beta"),
    CheckConstraint("rationale <> ''", "rationale"),
    *_within(0, "min_recall", "recall_confidence", "min_precision", "deploy_prevalence"),
    *_not_negative("cost_fn", "cost_fp"),
)
_append_columns(
    plans,
    Column("min_specificity", Double, *_within(0, "min_specificity")),
    Column("promote_on", Text, nullable=False, server_default="test"),
    Column("max_test_looks", BigInteger),
    _switch("require_blind"),
    *_optional(Text, "cost_fn_col", "cost_fp_col"),
    Column("unit", Text, nullable=False, server_default="row"),
    _switch("multi_label"),
    *_optional(Text, "for_label"),
)

_FIRST_METRICS = [name for name in METRICS if name not in ADDED_METRICS]
runs = _event(
    "runs",
    *_required(Text, "id", "model"),
    *_optional(BigInteger, "seed"),
    *_required(Text, "split"),
    *_required(BigInteger, "plan_version"),
    *_required(Double, "beta"),
    *_optional(Double, "threshold"),
    *_required(Text, "threshold_source", "evidence"),
    *_optional(Text, "threshold_from", "test_set", "test_set_name", "validation_set"),
    *_required(Double, "rows", "support", "prevalence"),
    *_optional(Double, "alerts", "tp", "fp", "fn", "tn", *_FIRST_METRICS),
    *_required(Boolean, "floors_met"),
    *_required(BigInteger, "dropped_rows"),
    *_required(Text, "identity"),
    *_optional(Text, "scores_digest", "git_commit", "positive_class", "minority_class"),
    *_optional(Timestamp, "originally_at"),
    *_required(Text, "beta_rationale", "params", "tags"),
    *_optional(Text, "note", "class_confusion"),
    UniqueConstraint("id"),
    ForeignKeyConstraint(["experiment", "plan_version"], ["plans.experiment", "plans.version"]),
    CheckConstraint(
        "threshold_source IN ('validation', 'fixed', 'external', 'unknown')", "not_tuned_on_test"
    ),
    CheckConstraint("split IN ('validation', 'test')", "split"),
    CheckConstraint("evidence IN ('verified', 'declared')", "evidence"),
    CheckConstraint("beta > 0", "beta"),
    CheckConstraint("beta_rationale <> ''", "beta_rationale"),
    *_within(0, "prevalence", *(m for m in _FIRST_METRICS if m not in ("mcc", "expected_cost"))),
    *_within(-1, "mcc"),
    *_not_negative("support", "alerts", "tp", "fp", "fn", "tn", "expected_cost"),
    Index("ix_runs_identity", "identity"),
    Index("ix_runs_scores", "scores_digest"),
    Index("ix_runs_experiment", "experiment", "entry"),
    Index("ix_runs_model", "model", "experiment", "entry"),
    Index("ix_runs_experiment_fbeta", "experiment", "split", "fbeta", "entry"),
    Index("ix_runs_fbeta", "split", "fbeta", "entry"),
)
_append_columns(
    runs,
    Column("folds", BigInteger),
    *_optional(Text, "model_version", "rescores", "submission"),
    _switch("blind"),
    _switch("lower_is_positive"),
    _switch("weighted"),
)
_append_columns(
    runs, *_optional(Text, "retuned_from", "supersedes"), *_optional(Double, *ADDED_METRICS)
)
_append_columns(runs, Column("unit", Text, nullable=False, server_default="row"))
_append_columns(runs, *_optional(BigInteger, "labels"))
_append_columns(runs, *_optional(Text, "basis"), _switch("imported"))
# Sorting by a metric reads this index in place of the far wider table. An index for each metric
# would be quicker still, but would make every `record` write fourteen more pages.
Index("ix_runs_metrics", *runs.c["split", "entry"], *(runs.c[name] for name in METRICS))
Index("ix_runs_test_set", runs.c.test_set, runs.c.entry)
# The migrations make these two partial on Postgres as well. Saying so here would import the whole
# Postgres dialect, which takes a fifteenth of a short command's time.
Index("ix_runs_supersedes", runs.c.supersedes, sqlite_where=text("supersedes IS NOT NULL"))
Index("ix_runs_submission", runs.c.submission, sqlite_where=text("submission IS NOT NULL"))


def _settings(name: str) -> Table:
    return Table(
        name,
        metadata,
        _entry(),
        Column("key", Text, primary_key=True),
        *_required(Text, "value"),
        *_optional(Double, "number"),
        sqlite_with_rowid=False,
    )


run_params = _settings("run_params")
run_tags = _settings("run_tags")
run_labels = Table(
    "run_labels",
    metadata,
    _entry(),
    Column("label", Text, primary_key=True),
    *_required(Double, "beta", "rows", "support", "prevalence", "alerts", "tp", "fp", "fn", "tn"),
    *_optional(Double, "threshold", "fbeta", "precision", "recall", "average_precision", "roc_auc"),
    *_required(Boolean, "shared_threshold", "floors_met"),
    *_optional(Text, "scores_digest"),
    Index("ix_run_labels_scores", "scores_digest"),
    sqlite_with_rowid=False,
)

refusals = _event(
    "refusals",
    *_required(Text, "action", "code"),
    *_optional(Text, "model", "threshold_source"),
    *_optional(Double, "beta"),
    *_required(Text, "message"),
    kinds=["refusal"],
)
retractions = _event(
    "retractions",
    _run(),
    *_required(Text, "reason"),
    UniqueConstraint("run_id"),
    kinds=["retraction"],
)
comparisons = _event(
    "comparisons",
    *_optional(Text, "winner"),
    *_required(Text, "verdict", "note"),
    kinds=["comparison"],
)
promotions = _event(
    "promotions",
    *_required(Text, "alias"),
    _run(nullable=True),
    *_optional(Text, "previous_run_id"),
    *_required(Text, "reason"),
    kinds=["promotion", "demotion"],
)
observations = _event(
    "observations",
    _run(),
    *_optional(Double, "events", "alerts", "confirmed", "missed", "days"),
    kinds=["observation"],
)
_append_columns(observations, *_optional(Text, "id"))
waivers = _event(
    "waivers", _run(nullable=True), *_required(Text, "rule", "reason"), kinds=["waiver"]
)
artifacts = _event(
    "artifacts", _run(), *_required(Text, "uri", "sha256"), UniqueConstraint("run_id")
)
submissions = _event(
    "submissions",
    *_required(Text, "id", "model"),
    *_optional(Text, "model_version"),
    *_optional(BigInteger, "seed"),
    *_required(Text, "test_set_name"),
    *_optional(Double, "threshold"),
    *_required(Double, "rows"),
    *_optional(Double, "alerts"),
    UniqueConstraint("id"),
)

prediction_uses = Table(
    "prediction_uses",
    metadata,
    _entry(),
    Column("digest", Text, primary_key=True),
    *_required(Boolean, "pruned"),
    Index("ix_prediction_uses_digest", "digest", "entry"),
    sqlite_with_rowid=False,
)
predictions = Table(
    "predictions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("part", BigInteger, primary_key=True, autoincrement=False),
    *_required(LargeBinary, "data"),
)

# The tables whose every row is derived from one entry. Rows are inserted in the order in which the
# tables are described above, so a table must come after those that it refers to.
DERIVED = tuple(table for table in metadata.tables.values() if table not in (entries, predictions))
