"""Further plan terms, model versions, artifacts and submissions.

Columns and tables are only added, so the triggers stay and no row is rewritten.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.Text().with_variant(sa.DateTime(timezone=True), "postgresql")
ENTRY_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def switch(name):
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def text(names, nullable=False):
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names.split()]


def event(table, unique, *columns):
    op.create_table(
        table,
        sa.Column("entry", ENTRY_NUMBER, nullable=False, autoincrement=False),
        *text("experiment"),
        *columns,
        sa.Column("recorded_at", TIME, nullable=False),
        *text("recorded_by"),
        sa.PrimaryKeyConstraint("entry", name=f"pk_{table}"),
        sa.UniqueConstraint(unique, name=f"uq_{table}_{unique}"),
        sa.ForeignKeyConstraint(["entry"], ["entries.number"], name=f"fk_{table}_entry"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            f"CREATE TRIGGER {table}_guard BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION evallog_append_only()"
        )
        grant_as_on_runs(table)
        return
    taken = " OR ".join(
        f"EXISTS (SELECT 1 FROM {table} WHERE {key} = NEW.{key})" for key in ("entry", unique)
    )
    for action, condition in {"update": "TRUE", "delete": "TRUE", "insert": taken}.items():
        op.execute(
            f"CREATE TRIGGER {table}_guard_{action} BEFORE {action} ON {table} WHEN {condition} "
            f"BEGIN SELECT RAISE(ABORT, 'evallog: {table} is append-only'); END"
        )


def grant_as_on_runs(table):
    """Roles that could read or add runs would otherwise be locked out by the upgrade."""
    op.execute(
        "DO $$ DECLARE given record; BEGIN FOR given IN SELECT privilege_type, "
        "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role "
        "FROM pg_class, aclexplode(relacl) WHERE oid = 'runs'::regclass "
        "AND privilege_type IN ('SELECT', 'INSERT') LOOP "
        f"EXECUTE 'GRANT ' || given.privilege_type || ' ON {table} TO ' || given.role; "
        "END LOOP; END $$"
    )


def upgrade():
    within = sa.CheckConstraint(
        "min_specificity BETWEEN 0 AND 1", name=op.f("ck_plans_min_specificity")
    )
    for column in (
        sa.Column("min_specificity", sa.Double, within),
        sa.Column("promote_on", sa.Text, nullable=False, server_default="test"),
        sa.Column("max_test_looks", sa.BigInteger),
        switch("require_blind"),
    ):
        op.add_column("plans", column)
    for column in (
        sa.Column("folds", sa.BigInteger),
        *text("model_version rescores submission", nullable=True),
        switch("blind"),
        switch("lower_is_positive"),
    ):
        op.add_column("runs", column)
    op.create_index("ix_runs_test_set", "runs", ["test_set", "entry"])
    op.create_index(
        "ix_runs_submission",
        "runs",
        ["submission"],
        sqlite_where=sa.text("submission IS NOT NULL"),
        postgresql_where=sa.text("submission IS NOT NULL"),
    )
    event(
        "artifacts",
        "run_id",
        *text("run_id uri sha256"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_artifacts_run_id"),
    )
    event(
        "submissions",
        "id",
        *text("id model"),
        *text("model_version", nullable=True),
        sa.Column("seed", sa.BigInteger),
        *text("test_set_name"),
        sa.Column("threshold", sa.Double),
        sa.Column("rows", sa.Double, nullable=False),
        sa.Column("alerts", sa.Double),
    )


def downgrade():
    raise RuntimeError("The log only moves forward. Restore a backup to go back.")
