"""Finds subgroups of rows in which a run does much worse, or a lower-ranked model does better."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from evallog.basics.tails import Z, fisher_lower
from evallog.basics.terms import direction
from evallog.basics.values import defined, mean
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.entries.events import RunRecord
from evallog.metrics.cells import ratio
from evallog.metrics.draws import plain_counts
from evallog.metrics.intervals import FOLD_WIDENING, Uncertainty
from evallog.metrics.sampling import rows_worth, unseen_weights
from evallog.metrics.tally import Tally, tally_each
from evallog.results.shapes import Collapse, Reversal

# A judgement: the chance of a false finding in one run, shared among all its groups, classes,
# labels and both rates (Bonferroni). It is low because an experiment has many runs.
_FALSE_FINDING_CHANCE = 0.005
# A judgement: a group's rate has collapsed if it is under this share of the rate elsewhere.
_FAR_BELOW = 0.75
# A judgement: these draws only give a standard deviation, which needs fewer than an interval.
_GROUP_DRAWS = 1_000

_Rate = Literal["recall", "precision"]


class _RateSums(NamedTuple):
    """The weighted hits and errors behind a recall or a precision, for each subgroup and class.

    Each array has a row for each subgroup and a column for each class.
    """

    hits: Floats
    errors: Floats
    # The sums of squared weights, raised by the design effect of any clusters or folds.
    hit_squares: Floats
    error_squares: Floats

    def elsewhere(self) -> "_RateSums":
        """Return, for each subgroup of rows, the total hits and errors of all the other
        subgroups.
        """
        return _RateSums(*(np.maximum(sums.sum(0) - sums, 0) for sums in self))

    @property
    def rates(self) -> Floats:
        rates: Floats = ratio(self.hits, self.hits + self.errors)
        return rates

    def rows(self, unseen_weight: Floats | None) -> Floats:
        """Return how many independent, unweighted rows would give each rate as precisely."""
        rows: Floats = ratio((self.hits + self.errors) ** 2, self.hit_squares + self.error_squares)
        return rows if unseen_weight is None else np.minimum(rows, rows_worth(*self, unseen_weight))


def collapses(run: RunRecord) -> list[Collapse]:
    """Return the groups whose recall or precision is far below that elsewhere, worst first."""
    if not run.groups:
        return []
    parts = list(run.parts.values()) or [run]
    classes = [1] if parts[0].binary else list(range(len(run.classes)))
    tests = 2 * len(parts) * len(classes) * sum(map(len, run.groups.values()))
    level = _FALSE_FINDING_CHANCE / tests
    found = [
        collapse
        for part in parts
        for column in part.groups
        if _may_have_collapsed(part, column, level)
        for collapse in _in_column(part, column, classes, level)
    ]
    return sorted(found, key=lambda collapse: collapse["rate"] / collapse["elsewhere"])


def _may_have_collapsed(run: RunRecord, column: str, level: float) -> bool:
    """Return False if plain counts show that `_in_column` would find nothing.

    An audit asks this of every run, and a few groups are ten times as quick without arrays.
    """
    measurements = [run.measurement, *run.groups[column].values()]
    tables = [plain_counts(measurement, len(run.classes)) for measurement in measurements]
    if None in tables:
        return True
    _, *groups = filter(None, tables)
    hits = [group.tp for group in groups]
    for errors in ([group.fn for group in groups], [group.fp for group in groups]):
        all_hits, all_cases = sum(hits), sum(hits) + sum(errors)
        for own_hits, own_errors in zip(hits, errors, strict=True):
            cases = own_hits + own_errors
            other_hits, other_cases = all_hits - own_hits, all_cases - cases
            # Whole counts can meet the limit exactly, and then rounding must not decide here.
            far_below = own_hits * other_cases <= _FAR_BELOW * other_hits * cases
            if far_below and fisher_lower(own_hits, cases, other_hits, other_cases) < level:
                return True
    return False


def _in_column(run: RunRecord, column: str, classes: list[int], level: float) -> Iterator[Collapse]:
    """Yield the subgroups of one column whose recall or precision is far below the other rows'.

    A subgroup is yielded only if Fisher's exact test gives a p-value under `level`.
    """
    names, size = list(run.groups[column]), len(run.classes)
    weights, squares = tally_each(list(run.groups[column].values()), size)
    unseen = unseen_weights(run.measurement, size)
    # Among many small groups and classes, the same counts come up again and again.
    p_value = cache(fisher_lower)
    metric: _Rate
    for metric in ("recall", "precision"):
        effects = _design_effects(run, column, metric)
        by_class = (
            weights.hits,
            _errors(weights, metric),
            squares.hits * effects,
            _errors(squares, metric) * effects,
        )
        inside = _RateSums(*(sums[:, classes] for sums in by_class))
        outside = inside.elsewhere()
        unseen_weight = None if unseen is None else _errors(unseen, metric)[classes]
        rates, other_rates = inside.rates, outside.rates
        rows, other_rows = inside.rows(unseen_weight), outside.rows(unseen_weight)
        for group, place in zip(*np.nonzero(rates < _FAR_BELOW * other_rates), strict=True):
            at = group, place
            if not np.isfinite(other_rows[at]):
                continue
            hits, other_hits = rates[at] * rows[at], other_rates[at] * other_rows[at]
            if p_value(hits, rows[at], other_hits, other_rows[at]) < level:
                yield Collapse(
                    candidate=run.model,
                    column=column,
                    value=names[group],
                    metric=metric,
                    label=run.label if run.binary else run.classes[classes[place]],
                    rate=float(rates[at]),
                    elsewhere=float(other_rates[at]),
                    cases=float(inside.hits[at] + inside.errors[at]),
                )


def _errors(tally: Tally, metric: _Rate) -> Floats:
    return tally.misses if metric == "recall" else tally.false_alarms


def _design_effects(run: RunRecord, column: str, metric: _Rate) -> Floats:
    """Return the factor by which clusters and folds raise the variance of recall or precision.

    There is one factor for each subgroup and class. It is 1 for independent rows.
    """
    effects = np.ones((len(run.groups[column]), len(run.classes)))
    for at, group in enumerate(run.groups[column].values()):
        if spread := group.spread:
            effects[at] = spread.recall_effects if metric == "recall" else spread.precision_effects
    return effects * FOLD_WIDENING**2 if run.cross_validated else effects


def candidate_collapses(candidate: Candidate) -> list[Collapse]:
    """Return the subgroups in which a model's recall or precision is far below that elsewhere.

    The runs of all training seeds are searched, and each finding is given with its lowest rate.
    """
    worst: dict[tuple[str, ...], Collapse] = {}
    found = [collapse for run in candidate.runs for collapse in collapses(run)]
    for collapse in sorted(found, key=lambda collapse: collapse["rate"]):
        key = (collapse["column"], collapse["value"], collapse["metric"], collapse["label"] or "")
        worst.setdefault(key, {**collapse, "candidate": candidate.name})
    return list(worst.values())


class _InGroup:
    """A candidate's value of the plan's metric within one group, as a mean over its seeds."""

    def __init__(self, candidate: Candidate, column: str, group: str) -> None:
        self._terms = terms = candidate.terms
        self._seeds = [
            Uncertainty(
                run.groups[column][group], len(run.classes), _GROUP_DRAWS, within=run.measurement
            )
            for run in candidate.runs
        ]
        self.value = mean(defined(seed.point.metric(terms.metric, terms)) for seed in self._seeds)

    def standard_error(self) -> float:
        by_seed = (seed.draws(self._terms.metric, self._terms) for seed in self._seeds)
        return float(np.mean([np.nanstd(draws) for draws in by_seed]))


def reversals(first: Candidate, second: Candidate) -> list[Reversal]:
    """Return the groups in which the second candidate, though lower overall, beats the first.

    Reversals that chance does not explain come first, and larger ones before smaller.
    """
    sign, runs = direction(first.terms.metric), [*first.runs, *second.runs]
    shared = [
        (column, value)
        for column, groups in runs[0].groups.items()
        for value in groups
        if all(value in run.groups.get(column, ()) for run in runs)
    ]
    found = []
    for column, value in shared:
        of_first, of_second = _InGroup(first, column, value), _InGroup(second, column, value)
        if of_first.value is None or of_second.value is None:
            continue
        lead = sign * (of_second.value - of_first.value)
        if lead <= 1e-12:
            continue
        error = np.hypot(of_first.standard_error(), of_second.standard_error())
        found.append(
            Reversal(
                a=first.name,
                b=second.name,
                column=column,
                value=value,
                a_value=of_first.value,
                b_value=of_second.value,
                clear=bool(lead > Z * error),
            )
        )
    return sorted(
        found, key=lambda swap: (not swap["clear"], -abs(swap["a_value"] - swap["b_value"]))
    )
