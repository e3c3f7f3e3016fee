"""Divides an unlabelled set into strata, by what the submitted models say of each row.

Rows with an alert are divided by which models alert. The other rows are divided by how close they
come to an alert. docs/background/methods.md has the method, under "Choosing the rows to label".
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import ABSTAINED
from evallog.basics.wording import listed, quoted
from evallog.datasets.predictions import Codes, Floats, Mask

Places = NDArray[np.intp]

# The constants below are judgements, checked by benchmarks/labelling.py.
# Each stratum gets at least this many labels, or else is labelled in full.
FEWEST_LABELS = 10
# The rows without an alert are cut at these quantiles of their scores.
_QUIET_CUTS = (0.5, 0.8, 0.93, 0.98)
# Each pattern of alerts is a stratum while the patterns' fewest labels take at most this share of
# the budget. Otherwise rows go by the number of models that alert, in at most so many steps.
_SHARE_FOR_PATTERNS, _MOST_STEPS = 0.25, 6
# Patterns are counted in a table with one place for each, which limits the number of models.
_MOST_MODELS_IN_PATTERN = 16
# Ranks and quantiles are taken from this many rows, at this many points.
_ROWS_FOR_RANKS, _RANK_POINTS = 50_000, 201


class Calibrating(NamedTuple):
    """A model's labelled validation rows, which show how likely a positive is at each score."""

    scores: Floats
    positive: Mask
    weights: Floats | None


class ModelOutputs(NamedTuple):
    """One submitted model's outputs for an unlabelled set, whose rows are in a random order."""

    name: str
    # Positions in a list of classes that all the models share. The class 0 raises no alert.
    predicted: Codes
    # Higher where an alert is likelier. None for a model that gave only classes.
    scores: Floats | None
    validation: Calibrating | None = None


class Strata(NamedTuple):
    """The strata of a set: for each, a description and the places of its rows, in rising order."""

    names: list[str]
    members: list[Places]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """Return the number of rows in each stratum."""
        return np.array([len(rows) for rows in self.members], np.int64)


def divide(models: Sequence[ModelOutputs], classes: Sequence[str], budget: int) -> Strata:
    """Divide an unlabelled set into strata from which to sample rows for labelling.

    Rows with alerts are divided by the models' predictions, and the other rows by their scores.
    `budget` is the number of rows to be labelled. No stratum is empty.
    """
    alerting = np.zeros(len(models[0].predicted), np.int32)
    for model in models:
        alerting += model.predicted != 0
    alerted, quiet = np.flatnonzero(alerting), np.flatnonzero(alerting == 0)
    if len(classes) > 2:
        loud = _by_class(models, classes, alerted)
    else:
        loud = _by_pattern(models, alerted, budget) or _by_number(len(models), alerted, alerting)
    calm = _by_score(models, quiet, "no alert" if len(classes) <= 2 else quoted(classes[0]))
    return Strata(loud.names + calm.names, loud.members + calm.members)


def _grouped(rows: Places, codes: NDArray[np.integer]) -> dict[int, Places]:
    """Group row positions by an integer code given for each row, with the highest code first."""
    return {int(code): rows[codes == code] for code in np.flatnonzero(np.bincount(codes))[::-1]}


def _by_pattern(models: Sequence[ModelOutputs], rows: Places, budget: int) -> Strata | None:
    """Divide rows by which models alert, or return None if that makes too many strata."""
    if len(models) > _MOST_MODELS_IN_PATTERN:
        return None
    patterns = np.zeros(len(rows), np.int32)
    for bit, model in enumerate(models):
        patterns |= (model.predicted[rows] != 0).astype(np.int32) << bit
    fewest = np.minimum(np.bincount(patterns), FEWEST_LABELS).sum()
    if len(models) > 2 and fewest > _SHARE_FOR_PATTERNS * budget:
        return None
    groups = _grouped(rows, patterns)
    names = []
    for pattern in groups:
        alerting = [model.name for bit, model in enumerate(models) if pattern >> bit & 1]
        if len(alerting) == len(models) > 1:
            names.append("all models alert")
        else:
            only = "only " if len(models) > 1 else ""
            names.append(f"{only}{listed(alerting)} {'alert' if len(alerting) > 1 else 'alerts'}")
    return Strata(names, list(groups.values()))


def _by_number(models: int, rows: Places, alerting: NDArray[np.int32]) -> Strata:
    """Divide rows by how many models alert. Rows where all models alert are a stratum apart."""
    steps = alerting[rows] * min(models, _MOST_STEPS - 1) // models
    members = list(_grouped(rows, steps).values())
    names = []
    for group in members:
        ends = dict.fromkeys(map(str, (alerting[group].min(), alerting[group].max())))
        names.append(f"{' to '.join(ends)} of {models} models alert")
    return Strata(names, members)


def _by_class(models: Sequence[ModelOutputs], classes: Sequence[str], rows: Places) -> Strata:
    """Divide rows by the class that all models predict, with one stratum for all disagreements."""
    predicted = np.array([model.predicted[rows] for model in models])
    agreed = (predicted == predicted[0]).all(axis=0) & (predicted[0] != ABSTAINED)
    groups = _grouped(rows, np.where(agreed, predicted[0], 0))
    names = [quoted(classes[code]) if code else "no agreed class" for code in groups]
    return Strata(names, list(groups.values()))


def _by_score(models: Sequence[ModelOutputs], rows: Places, name: str) -> Strata:
    """Divide the rows without an alert by their mean rank among each model's scores.

    Ranks are used because one model may give probabilities and another logits.
    """
    if not len(rows):
        return Strata([], [])
    closeness, levels = np.zeros(len(rows)), np.linspace(0, 1, _RANK_POINTS)
    for model in models:
        if model.scores is not None:
            scores = model.scores[rows]
            points = np.quantile(scores[:_ROWS_FOR_RANKS], levels, method="lower")
            distinct, first = np.unique(points, return_index=True)
            closeness += np.interp(scores, distinct, levels[first])
    cuts = np.quantile(closeness[:_ROWS_FOR_RANKS], _QUIET_CUTS, method="lower")
    members = list(_grouped(rows, np.searchsorted(cuts, closeness)).values())
    if len(members) == 1:
        return Strata([name], members)
    ends = np.cumsum([0, *map(len, members)]) / len(rows)
    names = [f"{name}, {start:.0%} to {end:.0%} from the top" for start, end in pairwise(ends)]
    return Strata(names, members)
