"""A specificity floor, promotion on cross-validation, and a run's number of folds.

Columns are only added, so the triggers stay and no row is rewritten.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade():
    within = sa.CheckConstraint(
        "min_specificity BETWEEN 0 AND 1", name=op.f("ck_plans_min_specificity")
    )
    op.add_column("plans", sa.Column("min_specificity", sa.Double, within))
    op.add_column("plans", sa.Column("promote_on", sa.Text, nullable=False, server_default="test"))
    op.add_column("runs", sa.Column("folds", sa.BigInteger))


def downgrade():
    raise RuntimeError("The log only moves forward. Restore a backup to go back.")
