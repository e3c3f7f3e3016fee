"""The ids, groups, weights and clusters of the rows of X, given as arrays or as columns of X."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, quoted
from evallog.errors import InputError
from evallog.inputs.columns.roles import Role
from evallog.inputs.formats.memory import length, memory_table, named_columns
from evallog.inputs.table import Column, name_key

SOURCE = "the validation data"
ROLES = ("id", "group", "weight", "cluster", "time")
_ROLES_WITH_SEVERAL_COLUMNS = ("id", "group")


@dataclass
class RowColumns:
    """The id, group, weight and cluster columns that go with the rows of the feature table X."""

    by_role: dict[Role, Column] = field(default_factory=dict)
    # The roles whose values were given as arrays, and not as the name of a column.
    from_arrays: set[str] = field(default_factory=set)

    def names(self, role: str) -> list[str]:
        """Return the names of the columns that have one role, such as "id", "group" or "weight".

        A table of test rows must use the same names.
        """
        return [column.name for (kind, _), column in self.by_role.items() if kind == role]

    def test_options(self) -> dict[str, Any]:
        """Return the options, such as `id_col`, that name the same columns in a test table."""
        return {
            f"{role}_col": names if role in _ROLES_WITH_SEVERAL_COLUMNS else names[0]
            for role in ROLES
            if (names := self.names(role))
        }

    def clusters(self) -> NDArray[Any] | None:
        """Return each row's cluster in the form that scikit-learn's splitters take as `groups`."""
        column = self.by_role.get(("cluster", None))
        if column is None:
            return None
        if missing := column.data.null_count:
            raise InputError(
                f"groups has no value in {counted(missing, 'row')}. Give every row a group, or "
                "leave those rows out of X and y."
            )
        return np.array(column.data.to_pylist())


def row_columns(X: Any, groups: Any, keywords: Mapping[str, Any]) -> RowColumns:
    """Return the cluster, id, group and weight columns for the rows of the feature table X.

    They come from the arguments `groups`, `id_col`, `group_col` and `weight_col`, each of which
    holds arrays or names columns of X.
    """
    given = {role: keywords.get(f"{role}_col") for role in ROLES}
    named_clusters = None
    if _is_array(groups) and given["cluster"] is not None:
        # `cluster_col` then only says what the array is called, in a table of test rows too.
        name = str(given["cluster"])
        named_clusters = replace(array_column(X, "groups", groups), name=name)
    elif groups is not None:
        given["cluster"] = groups

    found = RowColumns()
    for role, value in given.items():
        argument = "groups" if role == "cluster" else f"{role}_col"
        for position, (name, item) in enumerate(_items(X, role, value)):
            if not isinstance(item, str | int):
                taken = [column.name for column in found.by_role.values()]
                name = _unused_name(name or getattr(item, "name", None) or role, taken)
                column = replace(array_column(X, argument, item), name=name)
                found.from_arrays.add(role)
            elif named_clusters and named_clusters.name == item:
                column = named_clusters
            else:
                column = _column_of_x(X, argument, str(item))
            key = {"id": position, "group": column.name}.get(role)
            found.by_role[role, key] = column
    return found


def amount_columns(X: Any, terms: Terms) -> dict[Role, Column]:
    """Return the columns of X by which the plan prices each row, or raise if X lacks any."""
    found: dict[Role, Column] = {}
    for name in terms.amount_columns:
        if named_columns(X) is None or memory_table(X, "X", 1).find(name) is None:
            raise InputError(
                f"The plan prices each row by the column {quoted(name)}, which X does not have. "
                "Pass X as a DataFrame with that column. If the amount is no feature, drop it in "
                "the estimator's pipeline."
            )
        found["amount", name] = _column_of_x(X, "cost_fn_col", name)
    return found


def _items(X: Any, role: str, given: Any) -> list[tuple[Any, Any]]:
    """Return the columns given in an argument such as `group_col` as a list of (name, item) pairs.

    An item is an array of values or the name of a column of X. The name is None unless the argument
    was a table with named columns.
    """
    if given is None:
        return []
    if role not in _ROLES_WITH_SEVERAL_COLUMNS or isinstance(given, str | int):
        return [(None, given)]
    if (columns := named_columns(given)) is not None:
        return columns
    if len(getattr(given, "shape", ())) == 2:
        return [(None, column) for column in np.asarray(given).T]
    if _is_array(given) or length(given) == rows_in(X):
        return [(None, given)]
    return [(None, item) for item in given]


def _unused_name(wanted: object, taken: Collection[str]) -> str:
    """Return the wanted name, with a number after it if another column has that name."""
    name, number = str(wanted), 1
    while name_key(name) in map(name_key, taken):
        number += 1
        name = f"{wanted}{number}"
    return name


def _is_array(given: Any) -> bool:
    return bool(getattr(given, "shape", ())) or isinstance(given, pa.Array | pa.ChunkedArray)


def _column_of_x(X: Any, argument: str, name: str) -> Column:
    if named_columns(X) is None:
        raise InputError(
            f"{option(argument)} names the column {quoted(name)}, but X has no named columns. "
            "Pass the values themselves, as an array."
        )
    table = memory_table(X, "X", 1)
    position = table.require(name, option(argument))
    return replace(table.read([position])[position], name=name, source=SOURCE)


def array_column(X: Any, argument: str, values: Any) -> Column:
    """Turn an array with one value for each row of X into a column named after its argument."""
    require_aligned(X, argument, values)
    return as_column(argument, values)


def as_column(name: str, values: Any) -> Column:
    """Turn an array into a column of the cross-validated rows. Only messages use the name."""
    return replace(memory_table({name: values}, "validation", 1).read([0])[0], source=SOURCE)


def rows_in(X: Any) -> int | None:
    """Return the number of rows of X, or None if X is no collection of rows."""
    return X.shape[0] if getattr(X, "shape", ()) else length(X)


def require_aligned(X: Any, argument: str, values: Any) -> None:
    """Raise an error unless an argument has one value for each row of X, in the order of X."""
    rows = rows_in(X)
    if rows is None or length(values) != rows:
        raise InputError(
            f"{argument} needs one value for each row of X. It has {length(values) or 0:,}, and X "
            f"has {rows or 0:,}."
        )
    if hasattr(X, "iloc") and hasattr(values, "iloc") and not X.index.equals(values.index):
        # Reading the two as one table rejects the same pandas index in another order.
        memory_table({"X": X.index.to_series().isna(), argument: values}, "given", 1).fetch([0, 1])
