"""Gives each observation an id, marks weighted runs, and adds logins, costs, labels and NPV.

Until this version is released, a new column goes in `new_columns` and a new table in `new_tables`,
with its twin in src/evallog/store/schema.py. `upgrade` adds the keys, the triggers that keep a
table append-only, and the grants.
"""

import hashlib
import json
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TIME = sa.Text().with_variant(sa.DateTime(timezone=True), "postgresql")
ENTRY_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
METRICS = [
    "fbeta",
    "f1",
    "precision",
    "recall",
    "specificity",
    "accuracy",
    "balanced_accuracy",
    "gmean",
    "mcc",
    "average_precision",
    "roc_auc",
    "expected_cost",
    "npv",
    "savings",
    "amount_recall",
]


def new_columns():
    """Return the columns to add, by table. Each must be nullable or have a server default."""
    return {
        "entries": [sa.Column("login", sa.Text)],
        "observations": [sa.Column("id", sa.Text)],
        "plans": [
            sa.Column("cost_fn_col", sa.Text),
            sa.Column("cost_fp_col", sa.Text),
            sa.Column("unit", sa.Text, nullable=False, server_default="row"),
            sa.Column("multi_label", sa.Boolean, nullable=False, server_default=sa.false()),
            sa.Column("for_label", sa.Text),
        ],
        "runs": [
            sa.Column("weighted", sa.Boolean, nullable=False, server_default=sa.false()),
            sa.Column("retuned_from", sa.Text),
            sa.Column("supersedes", sa.Text),
            sa.Column("npv", sa.Double),
            sa.Column("savings", sa.Double),
            sa.Column("amount_recall", sa.Double),
            sa.Column("unit", sa.Text, nullable=False, server_default="row"),
            sa.Column("labels", sa.BigInteger),
            sa.Column("basis", sa.Text),
            sa.Column("imported", sa.Boolean, nullable=False, server_default=sa.false()),
        ],
    }


def new_tables():
    """Return the tables to create, by name, each with the columns that are particular to it.

    Every table also gets `entry`, `experiment`, `recorded_at` and `recorded_by`. A column named
    `run_id` refers to `runs`.
    """
    return {}


def upgrade():
    for table, columns in new_columns().items():
        for column in columns:
            op.add_column(table, column)
    for table, columns in new_tables().items():
        create_event_table(table, columns)
    create_run_labels()
    corrected = sa.text("supersedes IS NOT NULL")
    op.create_index(
        "ix_runs_supersedes",
        "runs",
        ["supersedes"],
        sqlite_where=corrected,
        postgresql_where=corrected,
    )
    fill_observation_ids()
    fill_run_columns()
    fill_savings()
    op.create_index("ix_runs_metrics", "runs", ["split", "entry", *METRICS])
    if on_postgres():
        vouch_for_logins()


def downgrade():
    raise RuntimeError("The log only moves forward. Restore a backup to go back.")


def on_postgres():
    return op.get_bind().dialect.name == "postgresql"


def vouch_for_logins():
    """Have Postgres put the session's login on each new entry, whatever the client sends.

    A column's default would not do, because a client can insert any value in its place. The
    table's owner, who could drop the trigger anyway, may keep the logins of an imported log. The
    fixed search path keeps a client's own functions and temporary tables out of the check.
    """
    op.execute(
        "CREATE OR REPLACE FUNCTION evallog_login() RETURNS trigger LANGUAGE plpgsql "
        "SET search_path = pg_catalog, pg_temp AS $$ BEGIN "
        "IF current_setting('evallog.importing', true) = 'on' THEN "
        "IF pg_has_role(session_user, (SELECT relowner FROM pg_class WHERE oid = TG_RELID), "
        "'MEMBER') THEN RETURN NEW; END IF; END IF; "
        "NEW.login = session_user; RETURN NEW; END $$"
    )
    op.execute(
        "CREATE TRIGGER entries_login BEFORE INSERT ON entries "
        "FOR EACH ROW EXECUTE FUNCTION evallog_login()"
    )


def fill_observation_ids():
    """Give the observations on record the ids that evallog derives from their entries."""
    observations = op.get_bind().exec_driver_sql("SELECT entry, run_id FROM observations")
    ids = {}
    for entry, run_id in observations.all():
        identity = json.dumps(["observation", run_id, entry], separators=(",", ":"))
        ids[entry] = hashlib.sha256(identity.encode()).hexdigest()[:12]
    fill_column("observations", "id", ids)


def fill_run_columns():
    """Give the runs on record their NPV and basis, and mark the weighted and the imported."""
    query = sa.text("SELECT number, body FROM entries WHERE kind = 'run'")
    weighted, npv, basis, imported = {}, {}, {}, {}
    for entry, body in op.get_bind().execute(query):
        # A damaged entry must not stop the upgrade, since only an upgraded log can be verified.
        with suppress(ValueError, LookupError, TypeError, ArithmeticError):
            run = json.loads(body)
            basis[entry] = str(run["basis"])
            if run["origin"] is not None:
                imported[entry] = True
            if has_weights(run):
                weighted[entry] = True
            if len(run["classes"]) == 2:
                npv[entry] = npv_of(run)
    fill_column("runs", "weighted", weighted)
    fill_column("runs", "npv", npv)
    fill_column("runs", "basis", basis)
    fill_column("runs", "imported", imported)


def fill_savings():
    """Give the runs on record the savings that follow from their plans' costs."""
    query = (
        "SELECT runs.entry, expected_cost, coalesce(deploy_prevalence, prevalence), cost_fn, "
        "cost_fp FROM runs JOIN plans ON plans.experiment = runs.experiment "
        "AND plans.version = runs.plan_version WHERE expected_cost IS NOT NULL"
    )
    savings = {}
    for entry, cost, prevalence, cost_fn, cost_fp in op.get_bind().exec_driver_sql(query):
        # There are no savings if doing without a model costs nothing, or if a row is damaged.
        with suppress(ZeroDivisionError, TypeError):
            savings[entry] = 1 - cost / min(cost_fn * prevalence, cost_fp * (1 - prevalence))
    fill_column("runs", "savings", savings)


def npv_of(run):
    cells = run["measurement"]["cells"]
    quiet = {true: weight for true, predicted, weight, _ in cells if predicted == 0}
    tn, fn = quiet.get(0, 0), quiet.get(1, 0)
    return None if tn is None or fn is None or not tn + fn else tn / (tn + fn)


def has_weights(run):
    if run["basis"] == "rates":
        return False
    rows, cells = run["measurement"]["rows"], run["measurement"]["cells"]
    weights = sum(weight or 0 for _, _, weight, _ in cells)
    squares = sum(square or 0 for _, _, _, square in cells)
    return any(abs(total / rows - 1) > 1e-12 for total in (weights, squares))


def fill_column(table, column, values_by_entry):
    """Set a new column in existing rows, with the table's guard lifted for that long."""
    if not values_by_entry:
        return
    # IF EXISTS, because the owner may have dropped a guard. It is then put back.
    if on_postgres():
        op.execute(f"DROP TRIGGER IF EXISTS {table}_guard ON {table}")
    else:
        op.execute(f"DROP TRIGGER IF EXISTS {table}_guard_update")
    op.get_bind().execute(
        sa.text(f"UPDATE {table} SET {column} = :value WHERE entry = :entry"),
        [{"entry": entry, "value": value} for entry, value in values_by_entry.items()],
    )
    if on_postgres():
        guard_postgres(table)
    else:
        guard_sqlite(table, "update")


def create_event_table(table, columns):
    """Create an append-only table that has one row for each entry of some kind."""
    keys = [
        sa.PrimaryKeyConstraint("entry", name=f"pk_{table}"),
        sa.ForeignKeyConstraint(["entry"], ["entries.number"], name=f"fk_{table}_entry"),
    ]
    if any(column.name == "run_id" for column in columns):
        keys.append(sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=f"fk_{table}_run_id"))
    op.create_table(
        table,
        sa.Column("entry", ENTRY_NUMBER, nullable=False, autoincrement=False),
        sa.Column("experiment", sa.Text, nullable=False),
        *columns,
        sa.Column("recorded_at", TIME, nullable=False),
        sa.Column("recorded_by", sa.Text, nullable=False),
        *keys,
    )
    make_append_only(table, "entry = NEW.entry")


def create_run_labels():
    """Create the table that has one row for each label of a multi-label run."""
    counts = ("beta", "rows", "support", "prevalence", "alerts", "tp", "fp", "fn", "tn")
    figures = ("threshold", "fbeta", "precision", "recall", "average_precision", "roc_auc")
    op.create_table(
        "run_labels",
        sa.Column("entry", ENTRY_NUMBER, nullable=False, autoincrement=False),
        sa.Column("label", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in counts),
        *(sa.Column(name, sa.Double) for name in figures),
        sa.Column("shared_threshold", sa.Boolean, nullable=False),
        sa.Column("floors_met", sa.Boolean, nullable=False),
        sa.Column("scores_digest", sa.Text),
        sa.PrimaryKeyConstraint("entry", "label", name="pk_run_labels"),
        sa.ForeignKeyConstraint(["entry"], ["entries.number"], name="fk_run_labels_entry"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_run_labels_scores", "run_labels", ["scores_digest"])
    make_append_only("run_labels", "entry = NEW.entry AND label = NEW.label")


def make_append_only(table, same_key):
    """Guard a new table against changes. `same_key` is SQL for a row with the new row's key."""
    if on_postgres():
        guard_postgres(table)
        grant_as_on_runs(table)
    else:
        guard_sqlite(table, "update")
        guard_sqlite(table, "delete")
        # INSERT OR REPLACE deletes a row without firing the DELETE trigger.
        guard_sqlite(table, "insert", f"EXISTS (SELECT 1 FROM {table} WHERE {same_key})")


def guard_sqlite(table, action, condition="TRUE"):
    op.execute(
        f"CREATE TRIGGER {table}_guard_{action} BEFORE {action} ON {table} WHEN {condition} "
        f"BEGIN SELECT RAISE(ABORT, 'evallog: {table} is append-only'); END"
    )


def guard_postgres(table):
    op.execute(
        f"CREATE TRIGGER {table}_guard BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
        "FOR EACH STATEMENT EXECUTE FUNCTION evallog_append_only()"
    )


def grant_as_on_runs(table):
    """Let the roles that can read or add runs do the same in a new table."""
    op.execute(
        "DO $$ DECLARE given record; BEGIN FOR given IN SELECT privilege_type, "
        "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role "
        "FROM pg_class, aclexplode(relacl) WHERE oid = 'runs'::regclass "
        "AND privilege_type IN ('SELECT', 'INSERT') LOOP "
        f"EXECUTE 'GRANT ' || given.privilege_type || ' ON {table} TO ' || given.role; "
        "END LOOP; END $$"
    )
