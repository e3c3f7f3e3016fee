"""Defines the errors that evallog raises on purpose, each with a stable code."""

from typing import Any


class Error(Exception):
    """The base class of evallog's errors. Programs should test `code`, as messages may change."""

    code = "error"
    exit_code = 2

    def __init__(self, message: str, code: str | None = None) -> None:
        self.message = message
        super().__init__(self.message)
        self.code = code or self.code

    def to_dict(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message}}


class InputError(Error):
    """Raised for a wrong option or unusable input. Nothing was written to the log."""

    code = "bad-input"


class Refused(Error):
    """Raised when evallog's rules turn an attempt down. The log keeps who tried what."""

    code = "refused"
    exit_code = 3


class DatabaseError(Error):
    """Raised when the database is missing, locked, damaged or of another version."""

    code = "database-unusable"
    exit_code = 4
