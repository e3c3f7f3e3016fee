"""A model's file or folder: its SHA-256, and an address that holds no secret."""

import hashlib
import os
import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from evallog.basics import progress, values
from evallog.basics.messages import warn
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.results.shapes import Artifact

# One letter is a Windows drive. MLflow writes models:/name/3 with a single slash.
_URI = re.compile(r"([a-z][a-z0-9+.-]+:/+)(.*)", re.I | re.S)
# A password may hold a slash or a question mark, but a port followed by a path is no password.
_LOGIN = re.compile(r"[^/:@?]*:(?!\d+/)[^@]*@(?:[^/?]*@)?|[^/?]*@")
# With these, what stands before the @ names a container or an account. Elsewhere it is a token.
_NAMED_USER = ("abfs", "abfss", "wasb", "wasbs", "ssh", "sftp", "scp", "hdfs")
_NAMES_A_VERSION = ("versionid", "generation", "version", "revision", "rev", "ref", "snapshot")


def describe(location: values.PathLike | None, sha256: str | None) -> Artifact | None:
    """A local file or folder is hashed. A URI is never fetched, so its hash must be given."""
    stated = values.optional(_checked_digest, sha256)
    if location is None:
        if stated:
            raise InputError("--artifact-sha256 goes with --artifact, which says where it is.")
        return None
    given = os.fspath(location) if isinstance(location, os.PathLike) else location
    given = values.filled(given, "--artifact")
    path = local_path(given)
    if path and os.path.exists(path):
        found = digest_of(path)
        if stated not in (None, found):
            raise InputError(f"--artifact-sha256 is not that of {path}, which has {found}.")
        return Artifact(uri=str(path), sha256=found)
    uri = str(path) if path else _without_secrets(given)
    if stated is None:
        problem = f"There is no file or folder {uri}" if path else f"evallog never fetches {uri}"
        raise InputError(f"{problem}. Give a local copy, or its hash with --artifact-sha256.")
    return Artifact(uri=uri, sha256=stated)


def _checked_digest(given: object) -> str:
    digest = str(given).strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(f"--artifact-sha256 must be 64 hex digits, not {quoted(given)}.")
    return digest


def local_path(location: str) -> Path | None:
    if location.lower().startswith("file:/"):
        location = unquote(urlsplit(location).path)
    return None if _URI.match(location) else Path(os.path.abspath(os.path.expanduser(location)))


def _without_secrets(uri: str) -> str:
    found = _URI.fullmatch(uri)
    assert found
    scheme, rest = found.groups()
    if scheme.endswith("://") and (login := _LOGIN.match(rest)):
        named = scheme[:-3].lower() in _NAMED_USER
        rest = (re.split("[:@]", login[0])[0] + "@") * named + rest[login.end() :]
    rest, _, fragment = rest.partition("#")
    place, *options = re.split("[?&;]", rest)
    query = "&".join(o for o in options if o.partition("=")[0].lower() in _NAMES_A_VERSION)
    clean = scheme + place + f"?{query}" * bool(query) + f"#{fragment}" * fragment.isdecimal()
    if clean != uri:
        warn(f"The artifact is kept as {clean}, without what could be a password or a token.")
    return clean


def digest_of(path: Path) -> str:
    """A file's is what `sha256sum` prints. A folder's is that of a sorted list of its files'."""
    try:
        if not path.is_dir():
            return _file_digest(path)
        names = {
            unicodedata.normalize("NFC", file.relative_to(path).as_posix()): file
            for folder, _, files in os.walk(path, onerror=_fail, followlinks=True)
            for file in (Path(folder, name) for name in files)
        }
        if not names:
            raise InputError(f"The folder {path} has no files.")
        ordered = progress.tracked(sorted(names, key=os.fsencode), "Hashing the artifact")
        listing = "".join(f"{_file_digest(names[name])}  ./{name}\n" for name in ordered)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _fail(error: OSError) -> None:
    raise error


def _file_digest(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is neither a file nor a folder.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
