"""Measures a run on each value of a column that was not named when the run was recorded."""

from dataclasses import replace

import numpy as np

from evallog.basics.terms import Terms
from evallog.basics.values import Json, plain
from evallog.comparison.group_rows import group_row
from evallog.comparison.mistakes import DecidedRows
from evallog.datasets.predictions import Categories, Mask
from evallog.metrics.incidents import check_whole_series
from evallog.metrics.measure import measure_decided, measure_groups, rows_by_value


def slice_rows(
    judged: DecidedRows, terms: Terms, columns: dict[str, Categories], kinds: dict[str, Mask]
) -> list[Json]:
    """Return a run's metrics and intervals for the rows with each value of some columns.

    Within a column, the value with the worst F-beta comes first. Each result also counts its rows
    of each of the `kinds`, such as missed or fixed.
    """
    if judged.rows.has_label is not None:
        assessed = np.flatnonzero(judged.rows.has_label)
        judged = DecidedRows(judged.run, replace(judged.rows, has_label=None).take(assessed))
        columns = {name: column.take(assessed) for name, column in columns.items()}
        kinds = {kind: chosen[:, assessed] for kind, chosen in kinds.items()}
    label = {} if judged.run.label is None else {"for_label": judged.run.label}
    check_whole_series(replace(judged.rows, groups=columns), terms)
    # The rows may be the run's validation rows, which the run's own measurement does not describe.
    whole = replace(judged.run, measurement=measure_decided(judged.repeats, terms))
    measured = measure_groups([replace(part, groups=columns) for part in judged.repeats], terms)
    mass = 1.0 if judged.rows.mass is None else judged.rows.mass
    amounts = {kind: chosen.mean(axis=0) * mass for kind, chosen in kinds.items()}
    found: list[Json] = []
    for name, column in columns.items():
        rows = [
            {
                **label,
                "column": name,
                "value": value,
                **group_row(whole, terms, measured[name][value]),
                "kinds": {kind: plain(float(of[members].sum())) for kind, of in amounts.items()},
            }
            for value, members in rows_by_value(column)
        ]
        found += sorted(rows, key=_worst_first)
    return found


def _worst_first(row: Json) -> tuple[bool, float]:
    fbeta = row["metrics"]["fbeta"]
    return fbeta is None or not row["support"], fbeta or 0
