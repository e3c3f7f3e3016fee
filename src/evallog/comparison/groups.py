"""Groups in which a run does much worse than elsewhere, or in which two candidates swap."""

from collections.abc import Iterator

import numpy as np

from evallog.basics.tails import fisher_lower
from evallog.basics.values import defined, mean
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.entries.events import RunRecord
from evallog.entries.terms import direction
from evallog.metrics.cells import ratio
from evallog.metrics.intervals import FOLD_WIDENING, Uncertainty
from evallog.metrics.tally import tally_each
from evallog.results.shapes import Collapse, Reversal

# For one run, over all its groups, classes and both rates.
_FALSE_ALARM_CHANCE = 0.005
_FAR_BELOW = 0.75


def collapses(run: RunRecord) -> list[Collapse]:
    """Worst first."""
    classes = [1] if run.binary else list(range(len(run.classes)))
    tests = 2 * len(classes) * sum(map(len, run.groups.values()))
    found = [
        collapse
        for column in run.groups
        for collapse in _in_column(run, column, classes, _FALSE_ALARM_CHANCE / tests)
    ]
    return sorted(found, key=lambda each: each["rate"] / each["elsewhere"])


def _in_column(run: RunRecord, column: str, classes: list[int], level: float) -> Iterator[Collapse]:
    names, size = list(run.groups[column]), len(run.classes)
    weights, squares = tally_each(list(run.groups[column].values()), size)
    for metric, base in (("recall", "support"), ("precision", "predicted")):
        own = [
            each[:, classes]
            for each in (weights.hits, getattr(weights, base), getattr(squares, base))
        ]
        own[2] = own[2] * _effects(run, column, metric)[:, classes]
        rest = [np.maximum(each.sum(0) - each, 0) for each in own]
        (rates, cases), (other_rates, other_cases) = (
            (ratio(hits, total), ratio(total**2, square)) for hits, total, square in (own, rest)
        )
        for at in zip(*np.nonzero(rates < _FAR_BELOW * other_rates), strict=True):
            ours, theirs = (rates[at] * cases[at], cases[at]), other_cases[at]
            if (
                np.isfinite(theirs)
                and fisher_lower(*ours, other_rates[at] * theirs, theirs) < level
            ):
                label = None if run.binary else run.classes[classes[at[1]]]
                yield Collapse(
                    candidate=run.model,
                    column=column,
                    value=names[at[0]],
                    metric=metric,
                    label=label,
                    rate=float(rates[at]),
                    elsewhere=float(other_rates[at]),
                    cases=float(own[1][at]),
                )


def _effects(run: RunRecord, column: str, metric: str) -> Floats:
    """By group and class, the design effect of a rate: 1 without clusters or folds."""
    spreads = (each.spread for each in run.groups[column].values())
    ones = [1.0] * len(run.classes)
    effects: Floats = np.array(
        [getattr(each, f"{metric}_effects") if each else ones for each in spreads]
    )
    return (effects * (FOLD_WIDENING**2 if run.cross_validated else 1)).astype(float)


def candidate_collapses(candidate: Candidate) -> list[Collapse]:
    """Each group that collapses in any seed, with the worst seed's numbers."""
    worst: dict[tuple[str, ...], Collapse] = {}
    found = [each for run in candidate.runs for each in collapses(run)]
    for each in sorted(found, key=lambda each: each["rate"]):
        key = (each["column"], each["value"], each["metric"], each["label"] or "")
        worst.setdefault(key, {**each, "candidate": candidate.name})
    return list(worst.values())


def _in_group(
    candidate: Candidate, column: str, value: str
) -> tuple[float | None, list[Uncertainty]]:
    terms = candidate.terms
    seeds = [
        Uncertainty(run.groups[column][value], len(run.classes), 1000) for run in candidate.runs
    ]
    return mean(defined(each.point.metric(terms.metric, terms)) for each in seeds), seeds


def reversals(first: Candidate, second: Candidate) -> list[Reversal]:
    """The groups in which the second, ranked lower overall, is the better."""
    terms, runs = first.terms, [*first.runs, *second.runs]
    shared = [
        (column, value)
        for column, groups in runs[0].groups.items()
        for value in groups
        if all(value in run.groups.get(column, ()) for run in runs)
    ]
    found = []
    for column, value in shared:
        (ours, our_seeds), (theirs, their_seeds) = (
            _in_group(c, column, value) for c in (first, second)
        )
        if ours is None or theirs is None or direction(terms.metric) * (theirs - ours) <= 1e-12:
            continue
        spread = np.hypot(
            *(
                np.mean([np.nanstd(each.draws(terms.metric, terms)) for each in seeds])
                for seeds in (our_seeds, their_seeds)
            )
        )
        clear = bool(abs(theirs - ours) > 1.96 * spread)
        found.append(
            Reversal(
                a=first.name,
                b=second.name,
                column=column,
                value=value,
                a_value=ours,
                b_value=theirs,
                clear=clear,
            )
        )
    return sorted(
        found, key=lambda each: (not each["clear"], -abs(each["a_value"] - each["b_value"]))
    )
