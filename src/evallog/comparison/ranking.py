"""`compare`: which model, how sure, and what it will cost."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, combinations
from typing import Self, cast

import numpy as np

from evallog.basics.values import Json, mean, plain
from evallog.basics.wording import amount, counted, listed, metric_name, quoted, rate, span
from evallog.comparison import betas, groups
from evallog.comparison.candidates import Candidate, CandidateSet, better_earlier_note, leader
from evallog.comparison.deployment import deployment
from evallog.comparison.labels import differing_params
from evallog.comparison.luck import corrected_leader
from evallog.comparison.resampling import Draws, Load, draw_candidates, seed_noise, seed_spread
from evallog.datasets.predictions import Floats
from evallog.entries.events import RunRecord
from evallog.entries.terms import direction
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.metrics.intervals import SEED, interval, metric_range
from evallog.metrics.tally import effective_support
from evallog.results.shapes import (
    Clusters,
    Deployment,
    Interval,
    ModelRow,
    Pair,
    SavedRanking,
    Selection,
    SetRow,
)

_ALL_PAIRS_UP_TO = 10
_CLUSTERS_FOR_A_WINNER = 5


class Ranking:
    def __init__(
        self, chosen: CandidateSet, draws: Sequence[Draws], sets: list[SetRow] | None = None
    ) -> None:
        self.sets = sets
        self.chosen, self.terms, self.ranked = chosen, chosen.plan.terms, chosen.candidates
        self.sign = direction(self.terms.metric)
        self.metric = metric_name(self.terms.metric, self.terms.beta)
        self.draws = dict(zip(self.ranked, draws, strict=True))
        self._gaps: dict[tuple[Candidate, Candidate], tuple[float, Interval | None]] = {}
        self.leader = leader(self.ranked)
        self.rivals = [
            each
            for each in self.ranked
            if each is not self.leader and not each.missed_floors and each.value is not None
        ]

    @classmethod
    def of(cls, chosen: CandidateSet, load: Load, draws: int = DEFAULT_DRAWS) -> Self:
        return cls(chosen, draw_candidates(chosen.candidates, load, draws))

    @cached_property
    def clusters(self) -> Clusters | None:
        """The coarsest that any run names, the leader's first."""
        runs = [run for each in (self.leader, *self.ranked) if each for run in each.runs]
        return min(
            (run.clusters for run in runs if run.clusters), key=lambda c: c["count"], default=None
        )

    @property
    def _too_few_clusters(self) -> bool:
        return self.clusters is not None and self.clusters["effective"] < _CLUSTERS_FOR_A_WINNER

    @cached_property
    def selection(self) -> Selection | None:
        eligible = [self.leader, *self.rivals] if self.leader else []
        return corrected_leader([(each, self.draws[each]) for each in eligible])

    def gap(self, first: Candidate, second: Candidate) -> tuple[float | None, list[float] | None]:
        """The difference of two candidates' values, and its interval."""
        if first.value is None or second.value is None:
            return None, None
        if (first, second) not in self._gaps:
            low, high = metric_range(self.terms.metric)
            difference = first.value - second.value
            by_rows, by_seeds = self._gap_draws(first, second)
            ends = interval(by_rows + by_seeds, difference, (low - high, high - low))
            self._gaps[first, second] = difference, ends
        return self._gaps[first, second]

    def _gap_draws(self, first: Candidate, second: Candidate) -> tuple[Floats, Floats]:
        by_rows = self.draws[first].minus(self.draws[second])
        return by_rows, seed_noise([first, second], len(by_rows), SEED + 1)

    def beats(self, first: Candidate, second: Candidate) -> bool:
        return self._is_clear(self.gap(first, second)[1])

    def _beats_on_rows(self, first: Candidate, second: Candidate) -> bool:
        """Whether the lead would be clear with no seed noise left, as after many more seeds."""
        assert first.value is not None and second.value is not None
        by_rows = self._gap_draws(first, second)[0]
        return self._is_clear(interval(by_rows, first.value - second.value))

    def _is_clear(self, ends: list[float] | None) -> bool:
        return ends is not None and all(self.sign * end > 0 for end in ends)

    @property
    def winner(self) -> Candidate | None:
        """The leader, if it clearly beats every other that meets the floors.

        Holding the best of several to a two-sided interval against each of the others keeps the
        chance of crowning one of equals at 5%, however many there are.
        """
        best = self.leader
        if best is None or len(self.ranked) < 2 or self._too_few_clusters:
            return None
        return best if all(self.beats(best, rival) for rival in self.rivals) else None

    def to_dict(self) -> SavedRanking:
        chosen, winner = self.chosen, self.winner
        verdict, cause = self._verdict(winner)
        top = self.ranked[:_ALL_PAIRS_UP_TO]
        run = self.ranked[0].runs[-1]
        return {
            "experiment": chosen.plan.experiment,
            "metric": self.terms.metric,
            "beta": self.terms.beta,
            "plan_version": chosen.plan.version,
            "split": chosen.split,
            "test_set": chosen.fingerprint,
            "test_set_name": chosen.set_name,
            "rows": plain(run.measurement.rows),
            "support": run.totals.support,
            "minority_class": run.totals.minority_class,
            "weighted": run.weighted,
            "prevalence": run.totals.prevalence,
            "floors": self.terms.floors,
            "paired": all(each.paired for each in self.draws.values()) or self._alone_with_rows(),
            "winner": winner.name if winner else None,
            "leader": self.leader.name if self.leader else None,
            "verdict": " ".join(filter(None, [verdict, better_earlier_note(chosen)]))
            + self._dependence()
            + self._never_true(),
            "cause": cause,
            "models": [self._model(each, p) for each, p in self._p_best_of_all.items()],
            "pairs": [self._pair(*pair) for pair in self._pairs()],
            "reversals": [
                each for pair in self._pairs_by_group() for each in groups.reversals(*pair)
            ],
            "collapses": [each for c in top for each in groups.candidate_collapses(c)],
            "left_out": chosen.left_out,
            "notes": chosen.notes + self._notes(),
            "cross_validated": run.cross_validated,
            "clusters": self.clusters,
            "selection": self.selection,
            "sets": self.sets,
        }

    def _alone_with_rows(self) -> bool:
        runs = self.ranked[0].runs
        return len(self.ranked) == len(runs) == 1 and runs[0].data.pairable

    @cached_property
    def _p_best_eligible(self) -> dict[Candidate, float | None]:
        if len(self.rivals) + 1 == len(self.ranked) and self.leader:
            return self._p_best_of_all
        return self._p_best([self.leader, *self.rivals]) if self.leader else {}

    @cached_property
    def _p_best_of_all(self) -> dict[Candidate, float | None]:
        return self._p_best(self.ranked)

    def _p_best(self, among: Sequence[Candidate]) -> dict[Candidate, float | None]:
        valued = [each for each in among if each.value is not None]
        size = max(len(self.draws[each].rows) for each in among)
        # One candidate at a time: a table of all their draws could take a gigabyte.
        top, lowest, contenders = np.full(size, -np.inf), -np.inf, {}
        for each in valued:
            merit = np.fmax(self.sign * self.draws[each].joint, -np.inf)
            if merit.max() >= lowest:
                contenders[each] = merit
                top = np.maximum(top, np.resize(merit, size))
                lowest = top.min()
        best = {each: np.resize(merit, size) == top for each, merit in contenders.items()}
        sharing = sum(best.values())
        chances = {each: float((when / sharing).mean()) for each, when in best.items()}
        return dict.fromkeys(among) | dict.fromkeys(valued, 0.0) | chances

    def _model(self, candidate: Candidate, p_best: float | None) -> ModelRow:
        runs, metric = candidate.runs, self.terms.metric
        projected = [each for run in runs if (each := deployment(run, self.terms))]
        means = (
            {
                key: mean(cast(Json, each)[key] for each in projected)
                for key in Deployment.__annotations__
            }
            if projected
            else None
        )
        return {
            "candidate": candidate.name,
            "model": runs[-1].model,
            "params": runs[-1].params,
            "runs": [run.id for run in candidate.recorded],
            "seeds": [run.seed for run in runs],
            "value": candidate.value,
            "interval": interval(self.draws[candidate].both, candidate.value, metric_range(metric)),
            "p_best": p_best,
            "seed_values": [run.metrics[metric] for run in runs],
            "seed_sd": seed_spread(candidate),
            "by_beta": betas.by_beta(candidate),
            "floors_met": not candidate.missed_floors,
            "missed_floors": candidate.missed_floors,
            "evidence": min(run.evidence for run in candidate.recorded),
            "precision": candidate.metric("precision"),
            "recall": candidate.metric("recall"),
            "accuracy": candidate.metric("accuracy"),
            "balanced_accuracy": candidate.metric("balanced_accuracy"),
            "expected_cost": candidate.metric("expected_cost"),
            "alerts": plain(candidate.alerts),
            "deployment": cast(Deployment | None, means),
            "model_version": runs[-1].model_version,
            "aliases": self.chosen.aliases_of(candidate),
            "blind": all(run.blind for run in candidate.recorded),
            "p_best_eligible": self._p_best_eligible.get(candidate),
        }

    def _pairs(self) -> Sequence[tuple[Candidate, Candidate]]:
        if len(self.ranked) <= _ALL_PAIRS_UP_TO:
            return list(combinations(self.ranked, 2))
        best = self.leader or self.ranked[0]
        place = self.ranked.index(best)
        above, below = self.ranked[:place], self.ranked[place + 1 :]
        return [(each, best) for each in above] + [(best, each) for each in below]

    def _pairs_by_group(self) -> list[tuple[Candidate, Candidate]]:
        best = self.leader or self.ranked[0]
        return [pair for pair in self._pairs() if best in pair][:3]

    def _pair(self, first: Candidate, second: Candidate) -> Pair:
        difference, ends = self.gap(first, second)
        ours, theirs = first.runs[-1].params, second.runs[-1].params
        return {
            "a": first.name,
            "b": second.name,
            "difference": difference,
            "interval": ends,
            "paired": self.draws[first].paired and self.draws[second].paired,
            "crossover_beta": betas.crossover(first, second),
            "params": {k: [ours.get(k), theirs.get(k)] for k in differing_params([ours, theirs])},
        }

    def _verdict(self, winner: Candidate | None) -> tuple[str, str | None]:
        """One sentence and, where it is too close to call, whether positives or seeds are short."""
        best = self.leader
        if best is None:
            if all(each.missed_floors for each in self.ranked):
                return "No winner: no candidate meets the plan's floors.", None
            return f"No winner: {self.metric} is undefined for those that meet the floors.", None
        if len(self.ranked) == 1:
            under = " under these terms" if self.chosen.better_earlier else ""
            return (
                f"{best.name} is the only candidate{under}, with {self.metric} {rate(best.value)}.",
                None,
            )
        if self.clusters and self._too_few_clusters:
            return (
                f"No winner: {best.name} leads, but the positives are worth only "
                f"{self.clusters['effective']:.1f} clusters, too few to tell candidates apart."
            ), "clusters"
        if not self.rivals:
            return f"{best.name} wins: it is the only candidate that meets the plan's floors.", None
        close = [each for each in self.rivals if not self.beats(best, each)]
        # More seeds bring no winner while the rows leave even one rival level with the leader.
        level = next((each for each in close if not self._beats_on_rows(best, each)), None)
        rival = level or (close or self.rivals)[0]
        difference, ends = self.gap(best, rival)
        assert difference is not None and ends is not None
        lead = f"{rate(self.sign * difference)} {span(sorted(self.sign * end for end in ends))}"
        among = " among those that meet the floors" if best is not self.ranked[0] else ""
        among = f" over {len(self.sets)} sets{among}" if self.sets else among
        if winner:
            one_seed = min(len(best.runs), len(rival.runs)) == 1 and not self.sets
            caveat = "; seed noise was not measured" if one_seed else ""
            return (
                f"{best.name} wins{among}, ahead of {rival.name} by {lead} in "
                f"{self.metric}{caveat}.",
                None,
            )
        cause, size = (
            self._shortage(best)
            if level
            else ("seeds", amount(min(len(best.runs), len(rival.runs))))
        )
        standing = f"leads {rival.name} by {lead}" if difference else f"ties with {rival.name}"
        return (
            f"It is too close to call{among}: {best.name} {standing} in "
            f"{self.metric}, and there are too few {cause} ({size}) to tell them apart."
        ), cause

    def _shortage(self, best: Candidate) -> tuple[str, str]:
        if self.sets:
            return "sets", str(len(self.sets))
        if self.clusters and self.clusters["effective"] < 0.9 * best.runs[0].totals.support:
            return "clusters", f"{amount(self.clusters['effective'])} effective"
        return "positives", _positives(best.runs[0])

    def _dependence(self) -> str:
        dependent = any(run.dependence for each in self.ranked for run in each.runs)
        if not dependent or self.clusters or self.sets:
            return ""
        return (
            " The rows depend on each other (rows-dependent), so the intervals are too narrow: "
            "record with --cluster-col."
        )

    def _never_true(self) -> str:
        """An answer such as "unsure" counts as one more class, which lowers a macro average."""
        answers: dict[str, list[str]] = {}
        for each in self.ranked:
            for at, run in enumerate(each.runs):
                if not run.binary:
                    tally = each.tallies[at]
                    for code in np.flatnonzero((tally.support == 0) & (tally.predicted > 0)):
                        answers.setdefault(run.classes[code], []).append(each.name)
        if not answers:
            return ""
        names = list(dict.fromkeys(chain(*answers.values())))
        return (
            f" {listed(names, 3)} {'predicts' if len(names) == 1 else 'predict'} "
            f"{listed(map(quoted, answers), 3)}, which no row has as its true label. If that means "
            "no answer, record with --abstain, so that it does not count as a class."
        )

    def _notes(self) -> list[str]:
        notes = []
        if self.leader and (picked := self.selection):
            notes.append(
                f"{self.leader.name} is the best of {picked['candidates']:,}, which is partly "
                f"luck. Corrected for that, its {self.metric} is {rate(picked['corrected'])}, and "
                f"no worse than {rate(picked['lower_bound'])} with 95% confidence."
            )
        counts = {run.clusters and run.clusters["count"] for c in self.ranked for run in c.runs}
        if self.clusters and len(counts) > 1:
            notes.append(
                "The runs do not all name the same clusters, so all are judged by the coarsest: "
                f"{counted(self.clusters['count'], 'cluster')}."
            )
        if single := [each.name for each in self.ranked if len(each.runs) == 1 and not self.sets]:
            notes.append(f"With one seed, seed noise was not measured: {listed(single, 4)}.")
        unpaired = [each for each in self.ranked if not self.draws[each].paired]
        if unpaired and len(self.ranked) > 1:
            reasons = listed(dict.fromkeys(map(_why_unpaired, unpaired)))
            names = listed((each.name for each in unpaired), 4)
            notes.append(f"Unpaired, so the intervals are wider: {names} ({reasons}).")
        return notes + self._cheaper()

    def _cheaper(self) -> list[str]:
        best = self.leader or self.ranked[0]
        costs = {c: cost for c in self.ranked if (cost := c.metric("expected_cost")) is not None}
        if best not in costs or min(costs.values()) >= costs[best] * (1 - 1e-9):
            return []
        cheapest, events = min(costs, key=costs.__getitem__), self.terms.events_per_day
        ours, theirs = (amount(costs[each] * (events or 1)) for each in (best, cheapest))
        return [
            f"The {self.metric} leader is not the cheapest: {best.name} costs {ours} "
            f"{'a day' if events else 'an event'}, and {cheapest.name} {theirs}"
            f"{' (it misses a floor)' if cheapest.missed_floors else ''}."
        ]


def _positives(run: RunRecord) -> str:
    support = amount(run.totals.support)
    if not run.weighted:
        return support
    effective = effective_support(run.measurement, len(run.classes), run.focus)
    return f"{support} by weight, worth {amount(effective)} unweighted rows"


def _why_unpaired(candidate: Candidate) -> str:
    for run in candidate.runs:
        if run.data.rows is None:
            return "no predictions were given"
        if run.data.summary:
            return "the rows are counted"
        if not run.data.pairable:
            return "rows sorted by label, without ids, pair only under a --test-set name"
    return "the predictions were pruned"
