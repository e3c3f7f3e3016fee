"""Where the log is, and how to say so without its password."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from evallog.errors import InputError

Target = str | os.PathLike[str] | URL | None

_SECRET_KEYS = ("password", "sslpassword")
_FORMS = "Give a file's path, or a URL such as postgresql://USER:PASSWORD@HOST/DATABASE."


@dataclass(frozen=True, repr=False)
class Location:
    url: URL

    @property
    def sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    @property
    def path(self) -> Path | None:
        """The file, unless the log is on a server or in memory."""
        name = self.url.database
        return Path(name) if self.sqlite and name and name != ":memory:" else None

    def __repr__(self) -> str:
        public = self.url.difference_update_query(_SECRET_KEYS)
        return str(self.path or public.render_as_string(hide_password=True))


def locate(target: Target) -> Location:
    if target is None:
        target = os.environ.get("EVALLOG_DB") or "evallog.db"
    url = target if isinstance(target, URL) else _parse(os.fspath(target))
    backend = url.get_backend_name()
    if backend == "sqlite":
        path = Location(url).path
        name = os.path.abspath(os.path.expanduser(path)) if path else ":memory:"
        return Location(URL.create("sqlite", database=name))
    if backend in ("postgres", "postgresql"):
        return Location(url.set(drivername="postgresql+psycopg"))
    raise InputError(f"evallog runs on SQLite and Postgres, not on {backend}. {_FORMS}")


def _parse(text: str) -> URL:
    if not text.strip():
        raise InputError(f"--db is empty. {_FORMS}")
    # The text is never repeated in these messages, since it may hold a password.
    unreadable = InputError(
        f"--db is not a URL that evallog can read. {_FORMS} Write an @ in a password as %40."
    )
    if "://" not in text:
        if re.search(r"\bpassword\s*=|^postgres(ql)?(\+\w+)?:", text):
            raise unreadable
        return URL.create("sqlite", database=text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise unreadable from None
    if url.password and "@" in f"{url.host}{url.database}":
        raise unreadable
    return url
