"""Every error that evallog raises on purpose."""

from typing import Any

from evallog.basics.messages import for_caller


class Error(Exception):
    """The base of evallog's errors. `code` is stable; the message is for people."""

    code = "error"
    exit_code = 2

    def __init__(self, message: str, code: str | None = None) -> None:
        self.message = for_caller(message)
        super().__init__(self.message)
        self.code = code or self.code

    def to_dict(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message}}


class InputError(Error):
    """Bad usage or input. Nothing was written."""

    code = "bad-input"


class Refused(Error):
    """The rules turned the attempt down. The log keeps who tried what."""

    code = "refused"
    exit_code = 3


class DatabaseError(Error):
    """The database cannot be used."""

    code = "database-unusable"
    exit_code = 4
