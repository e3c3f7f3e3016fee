"""An evaluation log and registry for classifiers on imbalanced data."""

from typing import TYPE_CHECKING, Any

from evallog.errors import DatabaseError, Error, InputError, Refused

if TYPE_CHECKING:
    from evallog.api import (
        Audit,
        Comparison,
        Imported,
        Log,
        Observation,
        Plan,
        Result,
        Run,
        Verification,
        connect,
    )

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Comparison",
    "DatabaseError",
    "Error",
    "Imported",
    "InputError",
    "Log",
    "Observation",
    "Plan",
    "Refused",
    "Result",
    "Run",
    "Verification",
    "connect",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `evallog --help` does not pay for SQLAlchemy.
    if name not in __all__:
        raise AttributeError(f"module 'evallog' has no attribute {name!r}")
    from evallog import api

    return getattr(api, name)
