"""Three people who share a log: the engineers ann and bob, and the reviewer rita."""

import os
import re
import shlex
from dataclasses import dataclass

import pytest
from helpers import blocks

import evallog

NAMES = ("ann", "bob", "rita")


class Person:
    """One person's `Log`. Each call is made with that person's EVALLOG_USER."""

    def __init__(self, name, db):
        self.name, self.db, self.log = name, db, evallog.connect(db)

    def __getattr__(self, method):
        # The `isolated` fixture puts the variable back after each test.
        os.environ["EVALLOG_USER"] = self.name
        return getattr(self.log, method)

    def types(self, cli, *words, expect=0):
        os.environ["EVALLOG_USER"] = self.name
        return cli(*words, "--db", self.db, expect=expect)

    def follows(self, cli, message, **placeholders):
        """Runs each command that a message prints, and returns what the last one printed."""
        for words in printed_commands(message, **placeholders):
            outcome = self.types(cli, *words)
        return outcome


@dataclass
class People:
    ann: Person
    bob: Person
    rita: Person
    # The address at which the tables' owner reaches the log.
    owner: str


def printed_commands(message, **placeholders):
    """The words of each command that a message prints on a line of its own, filled in."""
    lines = re.findall(r"^  evallog (.*)$", message, re.M)
    assert lines, f"No command in: {message}"
    reasons = dict.fromkeys(
        ["WHY", "WHY IT CHANGES", "WHICH MISTAKE COSTS MORE"],
        "The contract was changed this quarter.",
    )
    filled = reasons | placeholders
    return [[str(filled.get(word, word)) for word in shlex.split(line)] for line in lines]


def _ending(owner):
    """The `team` fixture puts this after each documented name, since roles are global."""
    return re.search(r"evallog_owner(_\w+)", owner)[1]


def writers_of(owner):
    return f"evallog_writer{_ending(owner)}"


def documented_grants(owner):
    _, grants = (
        code for language, code in blocks("docs/reference/postgres.md") if language == "sql"
    )
    return re.sub(r"evallog_(reader|writer)", rf"\g<0>{_ending(owner)}", grants)


def logins(postgres, team):
    """Makes each person a login in the writers' group, as the manual does for `ci`."""
    database = f"evallog{_ending(team['owner'])}"
    writers = writers_of(team["owner"])
    for name in NAMES:
        postgres.execute(
            f"DO $$ BEGIN CREATE ROLE {name} LOGIN; EXCEPTION WHEN duplicate_object THEN END $$"
        )
        postgres.execute(f"GRANT {writers} TO {name}")
    return [postgres.url(database, name) for name in NAMES]


def _sharing(addresses, owner):
    persons = [Person(name, db) for name, db in zip(NAMES, addresses, strict=True)]
    yield People(*persons, owner)
    for person in persons:
        person.log.close()


@pytest.fixture
def on_file():
    """The three people on one SQLite file."""
    yield from _sharing(["evallog.db"] * len(NAMES), "evallog.db")


@pytest.fixture
def on_server(postgres, team):
    """The three people on Postgres, each with a login and only the documented grants."""
    yield from _sharing(logins(postgres, team), team["owner"])
