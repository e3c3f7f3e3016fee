"""Describes a model's file, folder or address by where it is and by its SHA-256."""

import hashlib
import os
import re
import unicodedata
from pathlib import Path

from evallog.basics import progress, values
from evallog.basics.messages import option, warn
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.operations.artifact_address import has_scheme, local_path, without_secrets
from evallog.results.shapes import Artifact


def describe(location: values.PathLike | None, sha256: str | None) -> Artifact | None:
    """Return an artifact's address and SHA-256, or None if the user gave no artifact.

    A local file or folder is hashed here. Nothing is ever fetched, so for any other address the
    user must give the hash.
    """
    stated = values.optional(_checked_digest, sha256)
    hash_option = option("artifact_sha256")
    if location is None:
        if stated:
            raise InputError(
                f"{hash_option} is the hash of an artifact, but no artifact is given. Say where "
                f"the model is with {option('artifact')}."
            )
        return None
    if isinstance(location, os.PathLike):
        location = os.path.abspath(os.path.expanduser(location))
    address = values.filled(location, option("artifact"))
    path = local_path(address)
    if path and os.path.exists(path):
        found = digest_of(path)
        if stated not in (None, found):
            raise InputError(
                f"The SHA-256 of {path} is {found}, not the one given in {hash_option}. Check that "
                "this is the right file, or leave that option out."
            )
        return Artifact(uri=str(path), sha256=found)
    kept = str(path) if path else without_secrets(address)
    if stated is None:
        problem = f"There is no file or folder {kept}"
        if path is None and has_scheme(address):
            problem = f"evallog never fetches {kept}, so it cannot hash that artifact"
        raise InputError(f"{problem}. Give a local copy, or its hash with {hash_option}.")
    if path is None and kept != address:
        warn(f"The artifact is kept as {kept}, without what could be a password or a token.")
    return Artifact(uri=kept, sha256=stated)


def _checked_digest(given: object) -> str:
    digest = str(given).strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(
            f"{option('artifact_sha256')} must be 64 hex digits, as `sha256sum` prints them, not "
            f"{quoted(given)}."
        )
    return digest


def digest_of(path: Path) -> str:
    """Return the SHA-256 of a file, or of the sorted list of a folder's files and their hashes."""
    try:
        if not path.is_dir():
            return _file_digest(path)
        files_by_name = {
            unicodedata.normalize("NFC", file.relative_to(path).as_posix()): file
            for folder, _, names in os.walk(path, onerror=_fail, followlinks=True)
            for file in (Path(folder, name) for name in names)
        }
        if not files_by_name:
            raise InputError(f"The folder {path} has no files, so it cannot be the saved model.")
        ordered = progress.tracked(sorted(files_by_name, key=os.fsencode), "Hashing the artifact")
        listing = "".join(f"{_file_digest(files_by_name[name])}  ./{name}\n" for name in ordered)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path} to hash the artifact: {error.strerror}."
        ) from None


def _fail(error: OSError) -> None:
    """Raise an error that `os.walk` would otherwise pass over, leaving files out of the hash."""
    raise error


def _file_digest(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(
            f"{path} is neither a file nor a folder, so it cannot be hashed as an artifact. Save "
            "the model to a file first."
        )
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
