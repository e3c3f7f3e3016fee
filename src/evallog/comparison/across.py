"""`compare --across`: each candidate's counts, pooled over several sets."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evallog.basics.values import plain
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison import candidates
from evallog.comparison.candidates import Candidate, CandidateSet
from evallog.comparison.filters import RunFilter, eligible_runs
from evallog.comparison.resampling import ByClusters, Draws
from evallog.entries.events import Measurement, RunRecord
from evallog.entries.terms import ABSTAINED, Terms
from evallog.errors import InputError
from evallog.metrics.draws import affordable
from evallog.metrics.intervals import SEED
from evallog.metrics.measure import pooled
from evallog.metrics.tally import Tally, summarize
from evallog.results.shapes import LeftOut, SetRow
from evallog.store.current_set import recency
from evallog.store.experiment import Experiment

# Given a run on each of two sets: whether they share rows, and anything to say of them.
SharesRows = Callable[[RunRecord, RunRecord], tuple[bool, str | None]]


class Pooled(NamedTuple):
    chosen: CandidateSet
    draws: list[Draws]
    sets: list[SetRow]


class _Set(NamedTuple):
    fingerprint: str
    name: str | None
    by_candidate: dict[Hashable, Candidate]

    @property
    def title(self) -> str:
        return self.name or self.fingerprint

    @property
    def run(self) -> RunRecord:
        return next(iter(self.by_candidate.values())).runs[-1]


def pool_sets(
    experiment: Experiment, asked: RunFilter, shares_rows: SharesRows, draws: int
) -> Pooled:
    if asked.runs:
        raise InputError("--across pools candidates, so name models rather than runs.")
    pool, eligible = eligible_runs(experiment, asked)
    anchor = max(eligible, key=recency)
    terms, kind = experiment.terms_of(anchor), experiment.ranking_key(anchor).without_set
    by_set = defaultdict(list)
    for run in sorted(eligible, key=recency):
        if experiment.ranking_key(run).without_set == kind:
            by_set[experiment.sets.of(run)].append(run)
    every = [_set_of(key[0], runs, terms) for key, runs in by_set.items()]
    sets, left_out, notes = _disjoint(every, shares_rows, experiment.name)
    if len(sets) < 2:
        why = "".join(f" One is {each['reason']}." for each in left_out[:1])
        raise InputError(f"--across needs two {anchor.split} sets or more that share no rows.{why}")
    keys = dict.fromkeys(key for each in sets for key in each.by_candidate)
    lacking = {key: [each.title for each in sets if key not in each.by_candidate] for key in keys}
    complete = [key for key in keys if not lacking[key]]
    left_out += _incomplete(sets, lacking, experiment.name)
    if not complete:
        raise InputError(
            f"No candidate has a run on each of {listed(each.title for each in sets)}. "
            "Name those to pool by repeating --test-set. Params tell candidates apart, so give a "
            "fold's or a month's own settings as --tag."
        )
    classes = _classes([run for s in sets for key in complete for run in s.by_candidate[key].runs])
    found = {key: _pool_candidate([s.by_candidate[key] for s in sets], classes) for key in complete}
    ranked = [
        replace(
            each, pooled_from=[r for s in sets for r in s.by_candidate[each.runs[0].candidate].runs]
        )
        for each in candidates.candidates(
            (run for seeds in found.values() for run, _ in seeds), terms
        )
    ]
    plan = [each for each in experiment.plans if each.terms == terms][-1]
    chosen = CandidateSet(plan, anchor.split, None, None, ranked)
    placed = {run.id for each in every for c in each.by_candidate.values() for run in c.runs}
    others = [
        run for run in pool if run.id not in placed and (not asked.test_sets or run in eligible)
    ]
    left_out += candidates.left_out(experiment, others, chosen, anchor)
    notes += candidates.notes_on(experiment, chosen, asked) + _changes_of_order(sets, ranked)
    by_sets = ByClusters(affordable(draws, len(classes)), np.random.default_rng(SEED), of_sets=True)
    drawn = [
        by_sets(each, [parts for _, parts in found[each.runs[0].candidate]]) for each in ranked
    ]
    return Pooled(
        replace(chosen, left_out=left_out, notes=notes), drawn, [_row(s, ranked) for s in sets]
    )


def _set_of(fingerprint: str, runs: Sequence[RunRecord], terms: Terms) -> _Set:
    names = [run.data.name for run in runs if run.data.name]
    ranked = candidates.candidates(_without_versions(runs), terms)
    return _Set(fingerprint, names[-1] if names else None, {c.runs[0].candidate: c for c in ranked})


def _without_versions(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """One set's runs, so that retrainings are one candidate. The latest version counts.

    A rescoring stays apart only where the set also has a retraining of its model.
    """
    ordered = sorted(runs, key=lambda run: run.entry)
    retrained = {run.candidate[:2] for run in ordered if not run.rescores}
    pooled = [
        replace(
            run,
            model_version=None,
            rescores="holder" if run.rescores and run.candidate[:2] in retrained else None,
        )
        for run in ordered
    ]
    latest = {new.candidate: run.candidate for new, run in zip(pooled, ordered, strict=True)}
    return [
        new
        for new, run in zip(pooled, ordered, strict=True)
        if latest[new.candidate] == run.candidate
    ]


def _disjoint(
    every: list[_Set], shares_rows: SharesRows, experiment: str
) -> tuple[list[_Set], list[LeftOut], list[str]]:
    """Of two sets that share rows, the later stays."""
    kept: list[_Set] = []
    left_out, notes = [], []
    for each in reversed(every):
        for other in kept:
            both = next((key for key in each.by_candidate if key in other.by_candidate), None)
            runs = [s.by_candidate[both].runs[-1] if both else s.run for s in (each, other)]
            shared, note = shares_rows(*runs)
            if shared:
                reason = f"on the set {each.title}, which shares rows with {other.title}"
                if each.fingerprint == other.fingerprint:
                    reason = f"on the set {each.title} with other weights"
                elif note:
                    reason = f"on the set {each.title}, which may share rows with {other.title}"
                    reason += f" ({note})"
                left_out.append(
                    _left_out(list(each.by_candidate.values()), reason, experiment, each)
                )
                break
            notes.append(note)
        else:
            kept.append(each)
    return kept[::-1], left_out, list(dict.fromkeys(filter(None, notes)))


def _incomplete(
    sets: list[_Set], lacking: dict[Hashable, list[str]], experiment: str
) -> list[LeftOut]:
    left_out = []
    for key, missing in lacking.items():
        if missing:
            has = [each for each in sets if key in each.by_candidate]
            own = [each.by_candidate[key] for each in has]
            reason = f"since {own[-1].name} has no run on {listed(missing, 4)}"
            left_out.append(_left_out(own, reason, experiment, has[-1]))
    return left_out


def _left_out(dropped: list[Candidate], reason: str, experiment: str, where: _Set) -> LeftOut:
    runs = [run for each in dropped for run in each.runs]
    see = shlex.join(["evallog", "compare", experiment, "--test-set", where.fingerprint])
    return LeftOut(reason=reason, runs=len(runs), models=sorted({r.model for r in runs}), see=see)


def _classes(runs: Sequence[RunRecord]) -> list[str]:
    for run in runs:
        if run.binary != runs[0].binary or any(
            cell.weight is None for cell in run.measurement.cells
        ):
            why = (
                "has another number of classes"
                if run.binary != runs[0].binary
                else "has unknown counts"
            )
            raise InputError(f"Run {run.id} of {quoted(run.model)} {why}, so it cannot be pooled.")
    return (
        runs[-1].classes
        if runs[0].binary
        else list(dict.fromkeys(c for r in runs for c in r.classes))
    )


def _recoded(run: RunRecord, classes: list[str]) -> Measurement:
    code = dict(enumerate([0, 1] if run.binary else map(classes.index, run.classes)))
    code[ABSTAINED] = ABSTAINED
    cells = [
        cell._replace(true=code[cell.true], predicted=code[cell.predicted])
        for cell in run.measurement.cells
    ]
    return run.measurement._replace(cells=cells)


def _pool_candidate(on_sets: list[Candidate], classes: list[str]) -> list[tuple[RunRecord, Tally]]:
    """For each seed, a run with its sums and a tally for each set.

    Where the sets do not all have the same seeds, each set's are averaged first.
    """
    seeds = [{run.seed: [run] for run in each.runs} for each in on_sets]
    if any(each.keys() != seeds[0].keys() for each in seeds):
        seeds = [{None: list(each.runs)} for each in on_sets]
    found = []
    for seed, (*_, last) in seeds[-1].items():
        parts = [pooled([_recoded(run, classes) for run in s[seed]], len(s[seed])) for s in seeds]
        whole = pooled(parts)._replace(out_of_fold=last.cross_validated)
        totals, metrics, floors_met = summarize(whole, classes, on_sets[0].terms)
        run = replace(
            last,
            seed=seed,
            classes=classes,
            measurement=whole,
            totals=totals,
            metrics=metrics,
            floors_met=floors_met,
            groups={},
            clusters=None,
        )
        found.append((run, Tally.stack([Tally.of(each, len(classes)) for each in parts])))
    return sorted(found, key=lambda each: each[0].entry)


def _row(where: _Set, ranked: Sequence[Candidate]) -> SetRow:
    return SetRow(
        test_set=where.fingerprint,
        name=where.name,
        rows=plain(where.run.measurement.rows),
        support=where.run.totals.support,
        values={c.name: where.by_candidate[c.runs[0].candidate].value for c in ranked},
    )


def _changes_of_order(sets: list[_Set], ranked: Sequence[Candidate]) -> list[str]:
    best = candidates.leader(ranked) or ranked[0]
    ahead, missed = defaultdict(list), []
    for where in sets:
        there = {each: where.by_candidate[each.runs[0].candidate] for each in ranked}
        first = max(
            (c for c in ranked if c is best or not c.missed_floors), key=lambda c: there[c].merit
        )
        if there[first].merit > there[best].merit:
            ahead[first.name].append(where.title)
        missed += [where.title] * bool(there[best].missed_floors)
    told = listed((f"{name} is ahead on {listed(titles, 4)}" for name, titles in ahead.items()), 3)
    notes = [f"The order changes from set to set: {told}."] * bool(told)
    where_missed = f"{counted(len(missed), 'set')} ({listed(missed, 4)})"
    return notes + [f"{best.name} misses a floor on {where_missed}."] * bool(
        missed and not best.missed_floors
    )
