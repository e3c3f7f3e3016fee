"""The chained log, the tables derived from it, and the guards on both.

A revision imports nothing from evallog: it must build the same tables whatever the code becomes.
"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TIME = sa.Text().with_variant(sa.DateTime(timezone=True), "postgresql")
# In SQLite only a key declared INTEGER is the row's own 64-bit id, and needs no index beside it.
ENTRY_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
METRICS = (
    "fbeta f1 precision recall specificity accuracy balanced_accuracy gmean mcc "
    "average_precision roc_auc expected_cost"
)
RATES = METRICS.replace(" mcc", "").replace(" expected_cost", "")

# Each table's primary key, then its other unique keys.
KEYS = {
    "entries": ["number"],
    "plans": ["entry", "experiment version"],
    "runs": ["entry", "id"],
    "run_params": ["entry key"],
    "run_tags": ["entry key"],
    "refusals": ["entry"],
    "retractions": ["entry", "run_id"],
    "comparisons": ["entry"],
    "promotions": ["entry"],
    "observations": ["entry"],
    "waivers": ["entry"],
    "prediction_uses": ["entry digest"],
    "predictions": ["digest part"],
}
INDEXES = {
    "ix_entries_experiment": "entries experiment kind number",
    "ix_entries_recorded_at": "entries recorded_at number",
    "ix_runs_identity": "runs identity",
    "ix_runs_scores": "runs scores_digest",
    "ix_runs_experiment": "runs experiment entry",
    "ix_runs_model": "runs model experiment entry",
    "ix_runs_experiment_fbeta": "runs experiment split fbeta entry",
    "ix_runs_fbeta": "runs split fbeta entry",
    "ix_prediction_uses_digest": "prediction_uses digest entry",
}
# Kept predictions may go only when the last entry that names them is a prune.
STILL_NEEDED = (
    "NOT coalesce((SELECT pruned FROM prediction_uses WHERE digest = OLD.digest "
    "ORDER BY entry DESC LIMIT 1), FALSE)"
)


def required(kind, names):
    return [sa.Column(name, kind, nullable=False, autoincrement=False) for name in names.split()]


def optional(kind, names):
    return [sa.Column(name, kind) for name in names.split()]


def create(table, *columns, checks=None, refers=None, **options):
    primary, *unique = (key.split() for key in KEYS[table])
    op.create_table(
        table,
        *columns,
        sa.PrimaryKeyConstraint(*primary, name=f"pk_{table}"),
        *(sa.UniqueConstraint(*key, name=f"uq_{table}_{key[0]}") for key in unique),
        *(
            sa.ForeignKeyConstraint(ours.split(), to.split(), name=f"fk_{table}_{ours.split()[0]}")
            for ours, to in (refers or {}).items()
        ),
        *(
            sa.CheckConstraint(rule, name=op.f(f"ck_{table}_{name}"))
            for name, rule in (checks or {}).items()
        ),
        **options,
    )


def derived(table, *columns, refers=None, **options):
    refers = {"entry": "entries.number", **(refers or {})}
    create(table, *required(ENTRY_NUMBER, "entry"), *columns, refers=refers, **options)


def event(table, *columns, **options):
    when = [*required(TIME, "recorded_at"), *required(sa.Text, "recorded_by")]
    derived(table, *required(sa.Text, "experiment"), *columns, *when, **options)


def each(names, rule):
    return {name: f"{name} {rule}" for name in names.split()}


def create_plans():
    rates = "min_recall recall_confidence min_precision deploy_prevalence"
    event(
        "plans",
        *required(sa.BigInteger, "version"),
        *required(sa.Text, "metric"),
        *required(sa.Double, "beta"),
        *optional(sa.Double, "min_recall recall_confidence min_precision max_alerts_per_day"),
        *optional(sa.Double, "events_per_day deploy_prevalence cost_fn cost_fp"),
        *required(sa.Boolean, "require_verified"),
        *required(sa.Text, "rationale"),
        *optional(sa.Text, "amendment"),
        checks={
            "beta": "beta > 0",
            "rationale": "rationale <> ''",
            **each(rates, "BETWEEN 0 AND 1"),
            **each("cost_fn cost_fp", ">= 0"),
        },
    )


def create_runs():
    sources = "'validation', 'fixed', 'external', 'unknown'"
    event(
        "runs",
        *required(sa.Text, "id model"),
        *optional(sa.BigInteger, "seed"),
        *required(sa.Text, "split"),
        *required(sa.BigInteger, "plan_version"),
        *required(sa.Double, "beta"),
        *optional(sa.Double, "threshold"),
        *required(sa.Text, "threshold_source evidence"),
        *optional(sa.Text, "threshold_from test_set test_set_name validation_set"),
        *required(sa.Double, "rows support prevalence"),
        *optional(sa.Double, f"alerts tp fp fn tn {METRICS}"),
        *required(sa.Boolean, "floors_met"),
        *required(sa.BigInteger, "dropped_rows"),
        *required(sa.Text, "identity"),
        *optional(sa.Text, "scores_digest git_commit positive_class minority_class"),
        *optional(TIME, "originally_at"),
        *required(sa.Text, "beta_rationale params tags"),
        *optional(sa.Text, "note class_confusion"),
        refers={"experiment plan_version": "plans.experiment plans.version"},
        checks={
            "not_tuned_on_test": f"threshold_source IN ({sources})",
            "split": "split IN ('validation', 'test')",
            "evidence": "evidence IN ('verified', 'declared')",
            "beta": "beta > 0",
            "beta_rationale": "beta_rationale <> ''",
            "mcc": "mcc BETWEEN -1 AND 1",
            **each(f"prevalence {RATES}", "BETWEEN 0 AND 1"),
            **each("support alerts tp fp fn tn expected_cost", ">= 0"),
        },
    )
    for table in ("run_params", "run_tags"):
        columns = [*required(sa.Text, "key value"), *optional(sa.Double, "number")]
        derived(table, *columns, sqlite_with_rowid=False)


def create_events():
    run = {"run_id": "runs.id"}
    event(
        "refusals",
        *required(sa.Text, "action code"),
        *optional(sa.Text, "model threshold_source"),
        *optional(sa.Double, "beta"),
        *required(sa.Text, "message"),
    )
    event("retractions", *required(sa.Text, "run_id reason"), refers=run)
    event("comparisons", *optional(sa.Text, "winner"), *required(sa.Text, "verdict note"))
    event(
        "promotions",
        *required(sa.Text, "alias"),
        *optional(sa.Text, "run_id previous_run_id"),
        *required(sa.Text, "reason"),
        refers=run,
    )
    counts = optional(sa.Double, "events alerts confirmed missed days")
    event("observations", *required(sa.Text, "run_id"), *counts, refers=run)
    event("waivers", *optional(sa.Text, "run_id"), *required(sa.Text, "rule reason"), refers=run)


def guard_sqlite(table):
    # INSERT OR REPLACE deletes without firing a DELETE trigger, so inserts are guarded too.
    keys = [*KEYS[table], "rowid"] if table == "predictions" else KEYS[table]
    taken = " OR ".join(
        f"EXISTS (SELECT 1 FROM {table} WHERE "
        + " AND ".join(f'"{column}" = NEW."{column}"' for column in key.split())
        + ")"
        for key in keys
    )
    deleting = STILL_NEEDED if table == "predictions" else "TRUE"
    for action, condition in {"update": "TRUE", "delete": deleting, "insert": taken}.items():
        op.execute(
            f"CREATE TRIGGER {table}_guard_{action} BEFORE {action} ON {table} WHEN {condition} "
            f"BEGIN SELECT RAISE(ABORT, 'evallog: {table} is append-only'); END"
        )


def guard_postgres(table):
    actions = "UPDATE OR TRUNCATE" if table == "predictions" else "UPDATE OR DELETE OR TRUNCATE"
    op.execute(
        f"CREATE TRIGGER {table}_guard BEFORE {actions} ON {table} "
        "FOR EACH STATEMENT EXECUTE FUNCTION evallog_append_only()"
    )


def create_postgres_functions():
    refuse = (
        "RAISE EXCEPTION USING ERRCODE = 'restrict_violation', "
        "MESSAGE = 'evallog: ' || TG_TABLE_NAME || ' is append-only';"
    )
    bodies = {
        "evallog_append_only": refuse,
        "evallog_pruned_only": f"IF {STILL_NEEDED} THEN {refuse} END IF; RETURN OLD;",
    }
    for name, body in bodies.items():
        op.execute(
            f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN {body} END $$"
        )
    op.execute(
        "CREATE TRIGGER predictions_guard_delete BEFORE DELETE ON predictions "
        "FOR EACH ROW EXECUTE FUNCTION evallog_pruned_only()"
    )
    # Parquet is compressed already.
    op.execute("ALTER TABLE predictions ALTER COLUMN data SET STORAGE EXTERNAL")


def upgrade():
    create(
        "entries",
        *required(ENTRY_NUMBER, "number"),
        *required(sa.Text, "kind experiment"),
        *required(TIME, "recorded_at"),
        *required(sa.Text, "digest body"),
    )
    create_plans()
    create_runs()
    create_events()
    use = [*required(sa.Text, "digest"), *required(sa.Boolean, "pruned")]
    derived("prediction_uses", *use, sqlite_with_rowid=False)
    create(
        "predictions",
        *required(sa.Text, "digest"),
        *required(sa.BigInteger, "part"),
        *required(sa.LargeBinary, "data"),
    )
    for name, definition in INDEXES.items():
        table, *columns = definition.split()
        op.create_index(name, table, columns)
    postgres = op.get_bind().dialect.name == "postgresql"
    if postgres:
        create_postgres_functions()
    for table in KEYS:
        (guard_postgres if postgres else guard_sqlite)(table)


def downgrade():
    raise RuntimeError("The log only moves forward. Restore a backup to go back.")
