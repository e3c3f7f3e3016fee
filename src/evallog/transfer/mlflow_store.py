"""Opens an MLflow store for reading, without changing the store or calling anyone else.

Left to itself, MLflow's client creates a store wherever it is pointed, migrates an older one,
and reports its use to its makers.
"""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit
from urllib.request import url2pathname

from evallog.basics.wording import visible
from evallog.errors import Error, InputError

_URI_FORMS = (
    "Give an mlruns folder, an mlflow.db file or sqlite:///mlflow.db, a postgresql:// URL, or a "
    "tracking server's http(s) address."
)
_FORCED = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    # MLflow never lets go of an engine, and a pool would hold the store open.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}
# With MLflow's own settings, a mistyped address is retried for minutes.
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}
# A judgement: enough of a driver's error to show the cause, without its whole SQL statement.
_LONGEST_DETAIL = 400
_SECRET = re.compile("pass|pwd|token|secret|key", re.I)
_OTHER_SCHEMA = re.compile(
    "read-only transaction|out-of-date database schema|locate revision|no such (table|column)"
)


class MlflowStore:
    """A folder, database or tracking server of MLflow. Its `name` holds no password."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        text = os.fspath(uri).strip()
        self._url = _parse(text)
        self._scheme = self._url.scheme.partition("+")[0]
        self._path = _local_path(text, self._url)
        host = self._url.netloc.rpartition("@")[2]
        self._address = f"{self._url.scheme}://{host}{self._url.path}" if self._url.scheme else text
        self.name = visible(f"MLflow at {self._path or self._address}")

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Give an MLflow client for the store, and turn its failures into `InputError`."""
        with ExitStack() as stack:
            try:
                uri, settings = self._prepare(stack)
                _set_environment(settings, stack)
                logger = logging.getLogger("mlflow.store.db.utils")
                logger.addFilter(_is_worth_logging)
                stack.callback(logger.removeFilter, _is_worth_logging)
                yield _client_class()(tracking_uri=uri, registry_uri=uri)
            except (Error, MemoryError):
                raise
            except Exception as error:  # Each store and driver fails with errors of its own.
                raise InputError(self._explain(error), "mlflow-unreadable") from None

    def _prepare(self, stack: ExitStack) -> tuple[str, dict[str, str]]:
        """Return the URI to hand to MLflow's client, and the environment variables it needs."""
        settings = _FORCED | {name: os.environ.get(name, text) for name, text in _DEFAULTS.items()}
        if self._path:
            return self._local_uri(self._path, stack), settings
        if self._scheme in ("postgres", "postgresql"):
            query = dict(parse_qsl(self._url.query))
            query["options"] = f"{query.get('options', '')} -c default_transaction_read_only=on"
            scheme = self._url.scheme if "+" in self._url.scheme else "postgresql"
            options = urlencode(query, quote_via=quote)
            return f"{scheme}://{self._url.netloc}{self._url.path}?{options}", settings
        if self._scheme in ("mysql", "mssql"):
            raise InputError(
                f"evallog cannot keep MLflow's client from writing to a {self._scheme} database. "
                "Give the address of the tracking server in front of it."
            )
        if self._scheme in ("http", "https") and self._url.password is not None:
            # MLflow repeats its URL in errors and logs.
            settings["MLFLOW_TRACKING_USERNAME"] = unquote(self._url.username or "")
            settings["MLFLOW_TRACKING_PASSWORD"] = unquote(self._url.password)
        query_part = f"?{self._url.query}" if self._url.query else ""
        return self._address + query_part, settings

    def _local_uri(self, path: Path, stack: ExitStack) -> str:
        if path.is_dir() and any(path.glob("*/meta.yaml")):
            return path.absolute().as_uri()
        if not path.is_file() or not _is_sqlite(path):
            inside = [store for store in (path / "mlflow.db", path / "mlruns") if store.exists()]
            advice = f"Did you mean {inside[0]}?" if inside else _URI_FORMS
            raise InputError(f"There is no MLflow store at {path}. {advice}", "not-found")
        # The client works on a copy, which it may migrate as it likes.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        for ending in ("", "-wal", "-journal"):
            if os.path.exists(original := f"{path.resolve()}{ending}"):
                shutil.copyfile(original, f"{folder}/mlflow.db{ending}")
        return f"sqlite:///{folder}/mlflow.db"

    def _explain(self, error: Exception) -> str:
        detail = " ".join(str(error).split())
        secrets = [value for key, value in parse_qsl(self._url.query) if _SECRET.search(key)]
        for secret in filter(None, [self._url.password, *secrets]):
            for spelled in (secret, unquote(secret), quote(secret, safe="")):
                detail = detail.replace(spelled, "***")
        if _OTHER_SCHEMA.search(detail):
            return (
                f"{self.name} is no MLflow store, or is of another version than the installed "
                "client. It was left untouched. Install the version that wrote it, or run "
                "`mlflow db upgrade` on a copy."
            )
        cause = detail[:_LONGEST_DETAIL].rstrip(".")
        return f"Cannot read {self.name}: {cause}. Check the address, and that you may read it."


def _parse(text: str) -> SplitResult:
    # The text is never repeated in this message, since it may hold a password.
    unreadable = InputError(
        f"That is not an MLflow URI that evallog can read. {_URI_FORMS} In a password, write @ as "
        "%40, / as %2F, ? as %3F and # as %23."
    )
    if not re.match(r"[a-z][a-z0-9+.-]+://|file:", text, re.I):
        if not text or re.search(r":.*@|\bpassword\s*=", text):
            raise unreadable
        return SplitResult("", "", text, "", "")
    try:
        url = urlsplit(text)
        local = url.scheme.startswith(("file", "sqlite"))
        spilled = url.netloc and "@" in url.path + url.query + url.fragment
        if url.netloc.count("@") > 1 or (spilled and ":" in url.netloc and not local):
            raise unreadable
    except ValueError:
        raise unreadable from None
    return url


def _local_path(text: str, url: SplitResult) -> Path | None:
    if url.scheme == "file":
        host = "" if url.netloc == "localhost" else url.netloc
        return Path(url2pathname(host + url.path))
    if url.scheme.startswith("sqlite"):
        return Path(unquote(url.path[1:] or url.netloc.rpartition("@")[2]))
    return None if url.scheme or text == "databricks" else Path(os.path.expanduser(text))


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _client_class() -> Any:
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise InputError(
            "import-mlflow needs MLflow's client. Install evallog with its `mlflow` extra: "
            'pip install ".[mlflow]" in a checkout.',
            "mlflow-missing",
        ) from None
    return MlflowClient


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Return whether a log message of MLflow's should reach the user.

    Messages about migrating the temporary copy are dropped, since they would read as if the user's
    own store were being changed.
    """
    return record.levelno >= logging.WARNING and not str(record.msg).startswith("Migrating")


def _set_environment(settings: Mapping[str, str], stack: ExitStack) -> None:
    """Set environment variables until the stack closes. MLflow reads its settings only there."""
    for name, value in settings.items():
        if name in os.environ:
            stack.callback(os.environ.update, {name: os.environ[name]})
        else:
            stack.callback(os.environ.pop, name, None)
        os.environ[name] = value
