"""The public `Log`: one method a use case. Each imports what it needs when it is called."""

from evallog.api.presenting import Presenting
from evallog.api.querying import Querying
from evallog.api.recording import Recording
from evallog.api.registry import Registry
from evallog.api.results import Audit, Comparison, Observation, Plan, Result, Run, Verification
from evallog.api.reviewing import Reviewing
from evallog.api.sharing import Imported, Sharing
from evallog.store.location import Target

__all__ = [
    "Audit",
    "Comparison",
    "Imported",
    "Log",
    "Observation",
    "Plan",
    "Result",
    "Run",
    "Verification",
    "connect",
]


class Log(Recording, Querying, Registry, Reviewing, Presenting, Sharing):
    """An evaluation log in SQLite or Postgres. Threads and processes may share it."""


def connect(db: Target = None) -> Log:
    """Open the log at a path or URL; by default EVALLOG_DB, else ./evallog.db.

    Nothing is created until the first write.
    """
    return Log(db)
