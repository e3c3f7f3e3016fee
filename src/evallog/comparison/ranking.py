"""Ranks candidates by the plan's metric: which model leads, how sure that is, and at what cost."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, groupby
from typing import Self, cast

import numpy as np

from evallog.basics.terms import direction
from evallog.basics.values import Json, mean, plain
from evallog.basics.wording import plan_metric_name
from evallog.comparison import betas, groups, label_ranking
from evallog.comparison.candidates import Candidate, CandidateSet, leader
from evallog.comparison.deployment import deployment
from evallog.comparison.incident_figures import mean_incidents
from evallog.comparison.labels import differing_params
from evallog.comparison.luck import corrected_leader
from evallog.comparison.model_draws import Draws
from evallog.comparison.pairing import Load
from evallog.comparison.resampling import draw_candidates
from evallog.comparison.seeds import seed_noise, seed_spread
from evallog.comparison.verdict import ranking_notes, verdict_of
from evallog.datasets.predictions import Floats
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.metrics.intervals import SEED, interval, metric_range
from evallog.results.shapes import (
    Clusters,
    Deployment,
    Interval,
    ModelRow,
    Pair,
    SampleFacts,
    SavedRanking,
    Selection,
    SetRow,
)

# A judgement: with more candidates than this, only the leader's pairs are worth listing.
_ALL_PAIRS_UP_TO = 10
# A judgement: with fewer effective clusters, an interval is too rough to name a winner by.
_CLUSTERS_FOR_A_WINNER = 5
# A judgement: the leader is compared group by group with this many of the best other candidates.
_RIVALS_BY_GROUP = 3


class Ranking:
    """Candidates in order of merit, with the random draws that say how sure that order is."""

    def __init__(
        self, chosen: CandidateSet, draws: Sequence[Draws], sets: list[SetRow] | None = None
    ) -> None:
        self.sets = sets
        self.chosen, self.terms, self.ranked = chosen, chosen.plan.terms, chosen.candidates
        self.sign = direction(self.terms.metric)
        self.metric = plan_metric_name(self.terms)
        self.draws = dict(zip(self.ranked, draws, strict=True))
        self._gaps: dict[tuple[Candidate, Candidate], tuple[float, Interval | None]] = {}
        self.leader = leader(self.ranked)
        self.rivals = [
            other
            for other in self.ranked
            if other is not self.leader and not other.missed_floors and other.value is not None
        ]

    @classmethod
    def of(cls, chosen: CandidateSet, load: Load, draws: int = DEFAULT_DRAWS) -> Self:
        """Resample the rows and seeds of some candidates, and return their ranking."""
        return cls(chosen, draw_candidates(chosen.candidates, load, draws))

    @cached_property
    def clusters(self) -> Clusters | None:
        """Return the summary of clusters from the ranked run that has the fewest clusters.

        In a tie the leading model's run is used. Return None if no run groups its rows into
        clusters.
        """
        ordered = [self.leader, *self.ranked] if self.leader else self.ranked
        named = [
            seed.clusters for candidate in ordered for seed in candidate.measured if seed.clusters
        ]
        return min(named, key=lambda clusters: clusters["count"], default=None)

    @property
    def too_few_clusters(self) -> bool:
        """Return whether the positives come from too few clusters to name any winner."""
        if self.terms.by_incident:
            # Gaps by incidents keep their coverage down to two series (`benchmarks/incidents.py`).
            return False
        return self.clusters is not None and self.clusters["effective"] < _CLUSTERS_FOR_A_WINNER

    @cached_property
    def selection(self) -> Selection | None:
        """Return the leader's value, corrected for the luck of being the best of many."""
        eligible = [self.leader, *self.rivals] if self.leader else []
        return corrected_leader([(candidate, self.draws[candidate]) for candidate in eligible])

    def gap(self, first: Candidate, second: Candidate) -> tuple[float | None, list[float] | None]:
        """Return the first candidate's value minus the second's, and that gap's 95% interval."""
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
        """Return whether the first model is clearly better than the second.

        That is so if the whole 95% interval of their difference favours the first model.
        """
        _, ends = self.gap(first, second)
        return self._is_clear(ends)

    def beats_on_rows(self, first: Candidate, second: Candidate) -> bool:
        """Return whether the first model would clearly beat the second if seeds added no noise.

        The 95% interval of the difference then allows only for the choice of test rows, as if both
        models had been trained with very many seeds.
        """
        assert first.value is not None and second.value is not None
        by_rows, _ = self._gap_draws(first, second)
        return self._is_clear(interval(by_rows, first.value - second.value))

    def _is_clear(self, ends: list[float] | None) -> bool:
        return ends is not None and all(self.sign * end > 0 for end in ends)

    @property
    def winner(self) -> Candidate | None:
        """Return the best model if it clearly beats every rival that meets the plan's limits, or
        None.

        The 95% interval of its lead over each rival must leave out 0. Among equally good models,
        that keeps the chance of naming a winner at 5%, however many models there are.
        """
        best = self.leader
        if best is None or len(self.ranked) < 2 or self.too_few_clusters:
            return None
        return best if all(self.beats(best, rival) for rival in self.rivals) else None

    def to_dict(self) -> SavedRanking:
        """Return the whole comparison in the form that `compare --json` prints."""
        chosen, winner = self.chosen, self.winner
        verdict = verdict_of(self)
        # Groups are measured on each run's own rows, so they say nothing of derived figures.
        derived = bool(self.ranked[0].derived)
        top = [] if derived else self.ranked[:_ALL_PAIRS_UP_TO]
        pairs_by_group = [] if derived else self._pairs_by_group()
        run = self.ranked[0].measured[-1]
        result: SavedRanking = {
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
            "sampled_from": self._sample["rows"] if self._sample else None,
            "prevalence": run.totals.prevalence,
            "floors": self.terms.floors,
            "paired": all(draws.paired for draws in self.draws.values()) or self._alone_with_rows(),
            "winner": winner.name if winner else None,
            "leader": self.leader.name if self.leader else None,
            "verdict": verdict.text,
            "cause": verdict.cause,
            "models": [
                self._model(candidate, chance) for candidate, chance in self._p_best_of_all.items()
            ],
            "pairs": [self._pair(*pair) for pair in self._pairs()],
            "reversals": [
                reversal for pair in pairs_by_group for reversal in groups.reversals(*pair)
            ],
            "collapses": [
                collapse for candidate in top for collapse in groups.candidate_collapses(candidate)
            ],
            "left_out": chosen.left_out,
            "notes": chosen.notes + ranking_notes(self) + self._sample_notes(),
            "cross_validated": run.cross_validated,
            "clusters": self.clusters,
            "selection": self.selection,
            "sets": self.sets,
            "unit": self.terms.unit,
            "positives_needed": verdict.positives_needed,
        }
        if self.terms.multi_label:
            result["labels"] = len(label_ranking.labels_of(self.ranked[0]))
            result["label_reversals"] = label_ranking.label_reversals(self, self._pairs_by_group())
            result["notes"] += label_ranking.label_notes(self)
        return result

    @property
    def _sample(self) -> SampleFacts | None:
        """Return the counts that describe the labelled sample of a set which the ranking uses.

        They include the rows of the whole set and the rows drawn. Return None unless evallog drew
        the sample.
        """
        best = self.ranked[0]
        run = best.runs[-1]
        if best.derived or not run.weighted or not run.submitted:
            return None
        return run.submitted.sample

    def _sample_notes(self) -> list[str]:
        """Return a note on what the ranking assumes, if some sampled rows got no label."""
        if not self._sample or not self._sample["missing"]:
            return []
        return [
            f"{self._sample['missing']:,} of the {self._sample['drawn']:,} drawn rows got no "
            "label. The figures assume that those are like the other rows of their strata."
        ]

    def _alone_with_rows(self) -> bool:
        runs = self.ranked[0].measured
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
        """Return each model's chance of being the best: the share of bootstrap draws that it wins.

        A tied draw is shared among the models that tie.
        """
        valued = [candidate for candidate in among if candidate.value is not None]
        size = max(len(self.draws[candidate].rows) for candidate in among)
        # One candidate at a time: a table of all their draws could take a gigabyte.
        top, lowest, contenders = np.full(size, -np.inf), -np.inf, {}
        for candidate in valued:
            merit = np.fmax(self.sign * self.draws[candidate].joint, -np.inf)
            if merit.max() >= lowest:
                contenders[candidate] = merit
                top = np.maximum(top, np.resize(merit, size))
                lowest = top.min()
        best = {candidate: np.resize(merit, size) == top for candidate, merit in contenders.items()}
        sharing = sum(best.values())
        chances = {candidate: float((when / sharing).mean()) for candidate, when in best.items()}
        return dict.fromkeys(among) | dict.fromkeys(valued, 0.0) | chances

    @cached_property
    def _intervals(self) -> dict[Candidate, Interval | None]:
        """Return each model's 95% interval. Single runs with equal results share the work."""

        def basis(candidate: Candidate) -> object:
            run = candidate.measured[0]
            alone = self.draws[candidate].as_shown_alone
            return (candidate.value, run.measurement, run.classes) if alone else candidate

        intervals = {}
        for _, (first, *alike) in groupby(self.ranked, basis):
            ends = intervals[first] = self.draws[first].interval_of(first)
            for candidate in alike:
                intervals[candidate] = ends and list(ends)
        return intervals

    def _model(self, candidate: Candidate, p_best: float | None) -> ModelRow:
        runs, seeds, metric = candidate.runs, candidate.measured, self.terms.metric
        projected = [figures for seed in seeds if (figures := deployment(seed, self.terms))]
        means = (
            {
                key: mean(cast(Json, figures)[key] for figures in projected)
                for key in Deployment.__annotations__
            }
            if projected
            else None
        )
        row: ModelRow = {
            "candidate": candidate.name,
            "model": runs[-1].model,
            "params": runs[-1].params,
            "runs": [run.id for run in runs],
            "seeds": [seed.seed for seed in seeds],
            "value": candidate.value,
            "interval": self._intervals[candidate],
            "p_best": p_best,
            "seed_values": [seed.metrics[metric] for seed in seeds],
            "seed_sd": seed_spread(candidate),
            "by_beta": betas.by_beta(candidate),
            "floors_met": not candidate.missed_floors,
            "missed_floors": candidate.missed_floors,
            "evidence": min(run.evidence for run in runs),
            "precision": candidate.metric("precision"),
            "recall": candidate.metric("recall"),
            "accuracy": candidate.metric("accuracy"),
            "balanced_accuracy": candidate.metric("balanced_accuracy"),
            "expected_cost": candidate.metric("expected_cost"),
            "alerts": plain(candidate.alerts),
            "deployment": cast("Deployment | None", means),
            "model_version": None if self.sets else runs[-1].model_version,
            "aliases": self.chosen.aliases_of(candidate),
            "blind": all(run.blind for run in runs),
            "p_best_eligible": self._p_best_eligible.get(candidate),
            "incidents": mean_incidents(seeds),
            "no_answer": _no_answer(candidate),
        }
        if self.terms.multi_label:
            row["micro"] = label_ranking.micro_value(candidate)
            row["by_label"] = label_ranking.values_by_label(candidate)
            row["missed_by_label"] = candidate.missed_by_label
        return row

    def _pairs(self) -> Sequence[tuple[Candidate, Candidate]]:
        if len(self.ranked) <= _ALL_PAIRS_UP_TO:
            return list(combinations(self.ranked, 2))
        best = self.leader or self.ranked[0]
        place = self.ranked.index(best)
        above, below = self.ranked[:place], self.ranked[place + 1 :]
        return [(candidate, best) for candidate in above] + [
            (best, candidate) for candidate in below
        ]

    def _pairs_by_group(self) -> list[tuple[Candidate, Candidate]]:
        best = self.leader or self.ranked[0]
        return [pair for pair in self._pairs() if best in pair][:_RIVALS_BY_GROUP]

    def _pair(self, first: Candidate, second: Candidate) -> Pair:
        difference, ends = self.gap(first, second)
        both = first.runs[-1].params, second.runs[-1].params
        return {
            "a": first.name,
            "b": second.name,
            "difference": difference,
            "interval": ends,
            "paired": self.draws[first].paired and self.draws[second].paired,
            "crossover_beta": betas.crossover(first, second),
            "params": {
                name: [params.get(name) for params in both] for name in differing_params(both)
            },
        }


def _no_answer(candidate: Candidate) -> float | None:
    """Return the share of rows that a candidate left unanswered, or None if that is unknown.

    A run stores the share for all of its rows, which says nothing of a part or a pool of sets.
    """
    shares = [run.no_answer for run in candidate.runs]
    return None if candidate.derived or None in shares else mean(shares)
