"""Works out which file or server holds the log, and names that place without its password."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from evallog.basics.messages import option
from evallog.errors import InputError

Target = str | os.PathLike[str] | URL | None

_SECRET_KEY = re.compile("pass(word|wd)|pwd|secret|token", re.I)
# A connection string without its "://", which must not be taken for a path and then printed.
_NO_PATH = re.compile(r"\bpassword\s*=|^\s*postgres(ql)?(\+\w+)?:|^[^/\\:]+:[^/\\]*@", re.I)
_HOSTS = re.compile(
    r"(?P<start>postgres(?:ql)?(?:\+\w+)?://(?:[^@]*@)?)"
    r"(?P<hosts>[^/?@]*[,%][^/?@]*)(?P<rest>[/?][^@]*)?",
    re.I,
)
_HOST = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<name>[^:]*))(?::(?P<port>[0-9]*))?")
_FORMS = "Give a file's path, or a URL such as postgresql://USER:PASSWORD@HOST/DATABASE."


@dataclass(frozen=True, repr=False)
class Location:
    """The address of a log's database. Printing the address never shows a password."""

    url: URL

    @property
    def sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    @cached_property
    def path(self) -> Path | None:
        """Return the path of the log's SQLite file, or None for a log on a server or in memory."""
        name = self.url.database
        return Path(name) if self.sqlite and name and name != ":memory:" else None

    def __repr__(self) -> str:
        if self.sqlite:
            return str(self.url.database)
        secrets = [key for key in self.url.query if _SECRET_KEY.search(key)]
        public = self.url.difference_update_query(secrets).set(drivername="postgresql")
        return public.render_as_string(hide_password=True).replace("%2F", "/")


def locate(target: Target, keyword: str = "db") -> Location:
    """Return the address of the log that the user named with an option, or of the default log."""
    if target is None:
        target = os.environ.get("EVALLOG_DB") or "evallog.db"
    if not isinstance(target, str | os.PathLike | URL):
        raise InputError(f"The log cannot be named by a {type(target).__name__}. {_FORMS}")
    url = target if isinstance(target, URL) else _parse(os.fspath(target), keyword)
    backend = url.get_backend_name()
    if backend == "sqlite":
        if url.host or url.username:
            # SQLAlchemy reads sqlite://log.db as a host, which leaves a log in memory.
            raise InputError("A SQLite URL has three slashes, as in sqlite:///evallog.db.")
        path = Location(url).path
        name = os.path.abspath(os.path.expanduser(path)) if path else ":memory:"
        return Location(URL.create("sqlite", database=name))
    if backend in ("postgres", "postgresql"):
        _check_hosts(url, keyword)
        return Location(url.set(drivername="postgresql+psycopg"))
    raise InputError(f"evallog runs on SQLite and Postgres, not on {backend}. {_FORMS}")


def _check_hosts(url: URL, keyword: str) -> None:
    """Raise a clear error for a host name such as db..example, on which the driver would crash."""
    for hosts in (url.host or "", *url.normalized_query.get("host", ())):
        for host in hosts.split(","):
            try:
                if not host.startswith("/"):
                    host.encode("idna")
            except UnicodeError:
                raise InputError(
                    f"The host in {option(keyword)} is not a valid name. {_FORMS}"
                ) from None


def _url_of(text: str) -> URL:
    """Parse a database URL, also with several hosts or an encoded socket path, as libpq allows."""
    if not (found := _HOSTS.fullmatch(text)):
        return make_url(text)
    hosts, ports = [], []
    for host in found["hosts"].split(","):
        if not (parts := _HOST.fullmatch(host)):
            raise ValueError
        hosts.append(unquote(parts["ipv6"] or parts["name"]))
        ports.append(parts["port"] or "")
    url = make_url(found["start"] + (found["rest"] or ""))
    # As in libpq, the query has the last word.
    query = {"host": ",".join(hosts)} | ({"port": ",".join(ports)} if any(ports) else {})
    return url.update_query_dict({key: query[key] for key in query if key not in url.query})


def _parse(text: str, keyword: str) -> URL:
    if not text.strip():
        raise InputError(f"{option(keyword)} is empty, so it names no log. {_FORMS}")
    # The text is never repeated in these messages, since it may hold a password.
    unreadable = InputError(
        f"{option(keyword)} is not a URL that evallog can read. {_FORMS} Write an @ in a password "
        "as %40."
    )
    if "\0" in text:
        raise unreadable
    if "://" not in text:
        if _NO_PATH.search(text):
            raise unreadable
        return URL.create("sqlite", database=text)
    try:
        url = _url_of(text.strip())
        text.encode()
    except (ArgumentError, ValueError):
        raise unreadable from None
    # After an @ inside the password, its remainder would pass for the host.
    if url.password is not None and text.split(":", 2)[2].count("@") > 1:
        raise unreadable
    return url
