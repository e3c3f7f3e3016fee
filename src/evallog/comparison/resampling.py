"""Draws of each candidate's value: over rows, paired where they can be, and over seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog import progress
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats, Predictions
from evallog.events import DataSet, RunRecord
from evallog.metrics.draws import PatternDraws, added, affordable, draw_measurement
from evallog.metrics.intervals import SEED, metric_draws
from evallog.metrics.tally import Tally

Load = Callable[[DataSet], Predictions | None]

# The Jeffreys prior gets extra variance in a gap; `benchmarks/ranking.py` sets the factor.
_GAP_PRIOR_FACTOR = 0.7


@dataclass(frozen=True, eq=False)
class Draws:
    # The mean over the candidate's own seeds, as the rows vary.
    rows: Floats
    # What other seeds might have added to that mean. Zeros with one seed.
    seeds: Floats
    paired: bool
    # What `rows` needs besides, to be taken from another candidate's. Zeros if unpaired.
    gap_noise: Floats

    @property
    def both(self) -> Floats:
        return self.rows + self.seeds


def count_patterns(labels: NDArray[Any], decisions: Sequence[NDArray[Any]], classes: int) -> Any:
    """For each row, the number of its pattern of label and predictions."""
    codes, size = labels.astype(np.int64), classes
    for decided in decisions:
        if size * classes >= 2**62:
            codes, size = _renumbered(codes, size)
        codes *= classes
        codes += decided
        size *= classes
    return _renumbered(codes, size)[0]


def _renumbered(codes: NDArray[np.int64], size: int) -> tuple[NDArray[np.int64], int]:
    if size <= 4 * len(codes):
        numbers = np.cumsum(np.bincount(codes) > 0) - 1
        return numbers[codes], int(numbers[-1]) + 1
    used, inverse = np.unique(codes, return_inverse=True)
    return inverse, len(used)


class _SharedRows:
    """The decisions of every run whose predictions are kept for the same rows."""

    def __init__(self, candidates: Sequence[Candidate], load: Load) -> None:
        runs = [run for candidate in candidates for run in candidate.runs]
        names = dict.fromkeys(name for run in runs if not run.binary for name in run.classes)
        self._code_of = {name: code for code, name in enumerate(names)}
        self.classes = len(names) or 2
        self.decided: dict[str, NDArray[Any]] = {}
        self._first: Predictions | None = None
        if len(runs) < 2:
            return
        for candidate in progress.tracked(candidates, "Loading predictions"):
            if all(run.data.pairable for run in candidate.runs):
                decided = {run.id: self._decide(run, load) for run in candidate.runs}
                if all(each is not None for each in decided.values()):
                    self.decided |= decided

    def _recoded(self, codes: NDArray[Any], rows: Predictions) -> Any:
        if rows.binary:
            return codes.astype(np.uint8)
        return np.array([self._code_of[name] for name in rows.classes], np.int16)[codes]

    def _decide(self, run: RunRecord, load: Load) -> Any:
        rows = load(run.data)
        if rows is None:
            return None
        self._first = rows if self._first is None else self._first
        return self._recoded(rows.decide(run.threshold), rows)

    def patterns(self, draws: int, rng: np.random.Generator) -> PatternDraws | None:
        """Also cuts `decided` down to one row for each pattern."""
        rows = self._first
        if rows is None or not self.decided:
            return None
        labels = self._recoded(rows.labels, rows)
        pattern = count_patterns(labels, list(self.decided.values()), self.classes)
        weights = np.bincount(pattern, rows.mass).astype(float)
        squares = (
            weights if rows.weights is None else np.bincount(pattern, rows.squares).astype(float)
        )
        example = np.empty(len(weights), np.intp)
        example[pattern] = np.arange(len(pattern))
        used = weights > 0
        example = example[used]
        self.decided = {run: each[example].astype(np.intp) for run, each in self.decided.items()}
        true = labels[example].astype(np.intp)
        return PatternDraws(true, weights[used], squares[used], self.classes, draws, rng)


def draw_candidates(candidates: Sequence[Candidate], load: Load, draws: int) -> list[Draws]:
    rng = np.random.default_rng(SEED)
    shared = _SharedRows(candidates, load)
    draws = affordable(draws, shared.classes)
    patterns = shared.patterns(draws, rng)
    drawn = []
    for candidate in progress.tracked(candidates, "Resampling"):
        paired = patterns is not None and candidate.runs[0].id in shared.decided
        if patterns is not None and paired:
            tallies = [patterns.tally(shared.decided[run.id]) for run in candidate.runs]
            rows, gap_noise = _paired(candidate, tallies, patterns.prior(rng))
        else:
            rows, gap_noise = _unpaired(candidate, draws, rng), _zeros(draws)
        drawn.append(Draws(rows, seed_noise([candidate], draws, rng), paired, gap_noise))
    return drawn


def _zeros(draws: int) -> Floats:
    """They take no memory, which counts in a sweep of thousands."""
    return np.broadcast_to(0.0, draws)


def _paired(candidate: Candidate, tallies: list[Tally], prior: Tally) -> tuple[Floats, Floats]:
    """Each candidate draws its own prior: two that agree on every row may yet differ."""
    terms = candidate.terms
    by_seed = [
        metric_draws(terms.metric, terms, point, bare, added(bare, prior))
        for point, bare in zip(candidate.tallies, tallies, strict=True)
    ]
    first = tallies[0]
    pull = added(first, prior).metric(terms.metric, terms) - first.metric(terms.metric, terms)
    pull = np.nan_to_num(pull)
    # Seeds disagree on different rows, and many classes are widened already.
    share = _GAP_PRIOR_FACTOR / len(tallies) if first.binary else 0.0
    return np.mean(by_seed, axis=0), share * (pull - pull.mean())


def _unpaired(candidate: Candidate, draws: int, rng: np.random.Generator) -> Floats:
    """Seeds share their test rows, so their luck is taken to move together, not to average out."""
    terms, by_seed = candidate.terms, []
    for run, point in zip(candidate.runs, candidate.tallies, strict=True):
        both = draw_measurement(run.measurement, len(run.classes), draws, rng)
        values = metric_draws(terms.metric, terms, point, *both)
        # Rates with no hits leave cells unknown, but not F-beta.
        by_seed.append(
            np.sort(np.where(np.isnan(values), point.metric(terms.metric, terms), values))
        )
    averaged: Floats = np.mean(by_seed, axis=0)
    rng.shuffle(averaged)
    return averaged


def seed_spread(candidate: Candidate) -> float | None:
    if len(candidate.runs) < 2 or candidate.value is None:
        return None
    by_seed = np.array([run.metrics[candidate.terms.metric] for run in candidate.runs], float)
    return float(by_seed.std(ddof=1))


def seed_noise(candidates: Sequence[Candidate], draws: int, rng: np.random.Generator) -> Floats:
    """What other seeds might have added to one candidate's mean, or to the gap between two.

    Student's t, since a few seeds also leave their own spread uncertain.
    """
    spread = [(sd, len(each.runs)) for each in candidates if (sd := seed_spread(each))]
    if not spread:
        return _zeros(draws)
    deviations, seeds = np.array(spread).T
    variances = deviations**2 / seeds
    welch = 1 / ((variances / variances.sum()) ** 2 / (seeds - 1)).sum()
    # Welch's degrees of freedom alone crown equals too often where few seeds differ in noise.
    freedom = (welch + seeds.min() - 1) / 2
    noise: Floats = rng.standard_t(freedom, draws) * np.sqrt(variances.sum())
    return noise
