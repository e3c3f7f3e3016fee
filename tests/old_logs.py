"""The frozen logs of earlier schema versions, put back into either kind of database."""

import gzip
from pathlib import Path

import sqlalchemy
from alembic import command
from alembic.config import Config
from helpers import ROOT

from evallog.store import schema
from evallog.store.database import Database

FROZEN = sorted(path.parent.name for path in ROOT.glob("tests/frozen/*/log.db.gz"))
_FIRST_KINDS = "plan run refusal retraction comparison promotion demotion observation waiver prune"
# The kinds of entry that each earlier version could write.
KINDS_IN = {
    "0001": set(_FIRST_KINDS.split()),
    "0002": {*_FIRST_KINDS.split(), "attachment", "submission"},
}


def thaw(revision, db):
    """Make `db` hold a frozen log, at the schema version that the log was frozen with."""
    content = gzip.decompress((ROOT / "tests" / "frozen" / revision / "log.db.gz").read_bytes())
    if "://" not in db:
        Path(db).write_bytes(content)
        return
    Path("frozen.db").write_bytes(content)
    source = sqlalchemy.create_engine("sqlite:///frozen.db")
    frozen = sqlalchemy.MetaData()
    frozen.reflect(source)
    config, database = Config(), Database(db)
    config.set_main_option("script_location", str(ROOT / "migrations"))
    with source.connect() as reading, database.migrating() as writing:
        config.attributes["connection"] = writing
        command.upgrade(config, revision)
        # As in an import by the owner, the entries are not stamped with this session's login.
        writing.exec_driver_sql("SET LOCAL evallog.importing = 'on'")
        for name, table in schema.metadata.tables.items():
            if name in frozen.tables:
                columns = [table.c[column.name] for column in frozen.tables[name].columns]
                rows = reading.execute(sqlalchemy.select(*columns)).mappings().all()
                writing.execute(table.insert(), [dict(row) for row in rows])
    source.dispose()
    database.close()
