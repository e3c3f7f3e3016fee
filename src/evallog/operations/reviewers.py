"""Answers who is acting, and whether the plan's reviewers leave that person free to act."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evallog.basics.shell import joined_command
from evallog.basics.wording import quoted
from evallog.entries.events import Event, Refusal, RunRecord
from evallog.errors import Refused
from evallog.operations.refused import refusal_entry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.oversight import Oversight, binding_plans
from evallog.store.reader import Reader
from evallog.store.writer import Writer, current_user

OWN_WORD = (
    "This log is a SQLite file, where each name is the user's own word (EVALLOG_USER). Only on "
    "Postgres does the server vouch for who acted."
)


class NotAReviewer(Refused):
    """The refusal of something that only a reviewer may do, with the entry to keep in the log."""

    code = "not-a-reviewer"
    attempt: Refusal


def acting_user(reader: Reader) -> str:
    """Return who is acting: the Postgres login, or on SQLite the name that the user gives."""
    return reader.login() or current_user()


def who_you_are(reader: Reader) -> str:
    """Return a clause that tells the acting user which name counts, and where it comes from."""
    if reader.on_server:
        return f"you are logged in to Postgres as {acting_user(reader)}"
    return f"you are {acting_user(reader)} (set by EVALLOG_USER, or else by your login)"


def not_a_reviewer(
    experiment: str, action: str, message: str, run: RunRecord | None = None
) -> NotAReviewer:
    """Return the refusal `not-a-reviewer`, which `keeping_refusal` writes into the log."""
    refusal = NotAReviewer(message)
    refusal.attempt = refusal_entry(refusal, experiment, action, run)
    return refusal


def require_reviewer(
    reader: Reader, experiment: str, action: str, command: Sequence[str], made: Event | None = None
) -> None:
    """Raise `NotAReviewer` if the plan names reviewers, and the acting user is none of them.

    `command` holds the words of the shell command that a reviewer would run. `made` is the run or
    observation that is being retracted, which its own author may retract too. If `reader` is a
    writer, its further entries are signed with the name that was checked.
    """
    plans = binding_plans(reader.plans(experiment))
    if not plans or not (reviewers := plans[-1].reviewers):
        return
    user, allowed = acting_user(reader), set(reviewers)
    if isinstance(made, RunRecord):
        allowed |= Oversight(Experiment(reader, experiment)).authors_of(made)
    elif made:
        allowed.add(made.actor)
    if user in allowed:
        if isinstance(reader, Writer):
            reader.sign_as(user)
        return
    what = "retract another person's entry" if made else f"use `{action}`"
    if action == "plan":
        what = "amend the plan"
    message = (
        f"Only a reviewer of {quoted(experiment)} may {what}, and {who_you_are(reader)}. Ask "
        f"{' or '.join(reviewers)} to run:\n  {joined_command(command)}"
    )
    raise not_a_reviewer(experiment, action, message, made if isinstance(made, RunRecord) else None)


@contextmanager
def keeping_refusal(database: Database) -> Iterator[None]:
    """Write a `not-a-reviewer` that the enclosed code raises into the log, and raise it again.

    Enter this before the transaction, which must have ended by the time the refusal is written.
    """
    try:
        yield
    except NotAReviewer as refusal:
        with database.write() as writer:
            writer.append(refusal.attempt)
        raise
