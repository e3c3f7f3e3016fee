"""This package has one module for each of evallog's commands, such as `record` or `compare`.

A module checks the command's arguments, applies its rules, and returns its result. Each module is
imported when it is first used, so that `list` does not wait for numpy, nor `record` for Plotly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evallog.operations import (  # noqa: F401
        approve,
        archive,
        artifact,
        audit,
        borrowing,
        compare,
        copy_runs,
        cross_validate,
        diff,
        history,
        import_runs,
        observe,
        observe_batch,
        observe_labels,
        plan,
        promote,
        prune,
        query,
        record,
        record_files,
        record_labels,
        registry,
        relabel,
        report,
        retract_observation,
        retune,
        reveal,
        sample,
        show,
        size,
        status,
        submit,
        verify,
        wrong_rows,
    )
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
