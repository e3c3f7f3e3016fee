"""Says under which roles `Columns` holds the labels and the outputs of a multi-label table.

The role is "label" or "score", and the key is the label's name. A model's 0/1 decisions have the
role "score" too, until all splits are read and it is clear that they are decisions.
"""

from enum import Enum

from evallog.inputs.columns.roles import Columns, Role
from evallog.inputs.multilabel.label_cells import Spread
from evallog.inputs.table import Column


class Key(Enum):
    """The keys of the columns that do not belong to one named label."""

    # A column whose cells each speak of several labels, before it is spread.
    IN_CELLS = "in cells"
    # Where cells list the labels that a row has: the column of any label that no cell lists.
    UNLISTED = "unlisted"


def by_label(columns: Columns, role: str) -> dict[str, Column]:
    """Return the columns of labels, or of outputs, by the name of their label."""
    return {key: column for key, column in columns.all(role).items() if isinstance(key, str)}


def as_roles(role: str, found: Spread) -> dict[Role, Column]:
    """Return the columns that some cells were spread into, each under its role."""
    by_role: dict[Role, Column] = {(role, name): column for name, column in found.by_label.items()}
    if found.unlisted:
        by_role[role, Key.UNLISTED] = found.unlisted
    return by_role
