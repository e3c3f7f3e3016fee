"""An evaluation log and registry for classifiers on imbalanced data."""

from importlib import import_module
from typing import TYPE_CHECKING

from evallog.errors import DatabaseError, Error, InputError, Refused

if TYPE_CHECKING:
    from evallog.log import Log, connect
    from evallog.results import (
        AliasChange,
        Approved,
        ArtifactCheck,
        Attached,
        Audit,
        Comparison,
        Copied,
        Diff,
        Exported,
        Imported,
        ImportedLog,
        Observation,
        Plan,
        Promoted,
        Pruned,
        Relabelled,
        Report,
        Result,
        Revealed,
        Run,
        Sampled,
        Size,
        Status,
        Submitted,
        Upgraded,
        Verification,
        Waived,
        WrongRows,
    )
else:

    def __getattr__(name):
        # Loaded on first use, so that `evallog --help` does not pay for SQLAlchemy.
        if name not in __all__:
            raise AttributeError(f"module 'evallog' has no attribute {name!r}")
        home = "log" if name in ("Log", "connect") else "results"
        return getattr(import_module(f"evallog.{home}"), name)


__version__ = "0.1.0"

__all__ = [
    "AliasChange",
    "Approved",
    "ArtifactCheck",
    "Attached",
    "Audit",
    "Comparison",
    "Copied",
    "DatabaseError",
    "Diff",
    "Error",
    "Exported",
    "Imported",
    "ImportedLog",
    "InputError",
    "Log",
    "Observation",
    "Plan",
    "Promoted",
    "Pruned",
    "Refused",
    "Relabelled",
    "Report",
    "Result",
    "Revealed",
    "Run", "Sampled",
    "Size",
    "Status",
    "Submitted",
    "Upgraded",
    "Verification",
    "Waived",
    "WrongRows",
    "connect",
]  # fmt: skip
