"""Runs migrations on the connection that evallog hands over, or else on a new connection."""

from alembic import context
from alembic.util import CommandError

from evallog.errors import Error
from evallog.store.database import Database
from evallog.store.schema import VERSION_TABLE, metadata


def is_evallogs(name, kind, parents):
    # Other tools' tables may share the database.
    return kind != "table" or name in metadata.tables


def migrate(connection):
    context.configure(
        connection=connection,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        include_name=is_evallogs,
        transactional_ddl=True,
    )
    with context.begin_transaction():
        context.run_migrations()


if context.is_offline_mode():
    raise CommandError("evallog's migrations need a live database; leave out --sql.")
if handed := context.config.attributes.get("connection"):
    migrate(handed)
else:
    named = context.get_x_argument(as_dictionary=True).get("db")
    try:
        database = Database(named or context.config.get_main_option("sqlalchemy.url"))
        with database.migrating() as connection:
            migrate(connection)
        database.close()
    except Error as error:
        raise CommandError(error.message) from None
