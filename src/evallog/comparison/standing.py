"""The leader that `compare` would name, found without reading most of a sweep."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from evallog.basics.values import Json, one_spelling
from evallog.comparison.candidates import Candidate, candidates, leader, recency
from evallog.comparison.labels import candidate_names
from evallog.datasets.identity import RankedSets
from evallog.entries.events import RunRecord
from evallog.entries.terms import direction
from evallog.store import registry
from evallog.store.experiment import Experiment
from evallog.store.overview import RunLine


class Standing(NamedTuple):
    # The latest run, whose set and terms `compare` goes by.
    latest: RunRecord
    leader: Candidate | None


def standing(experiment: Experiment, lines: Sequence[RunLine]) -> Standing | None:
    live = [each for each in lines if not each.retracted]
    if not live:
        return None
    latest = _latest(experiment, live)
    terms, size = (
        experiment.terms_of(latest),
        (round(latest.measurement.rows), round(latest.totals.support)),
    )
    near = [
        each
        for each in lines
        if each.split == latest.split
        and (
            (each.test_set or each.validation_set) == latest.data.fingerprint
            or (each.test_set_name is not None and each.test_set_name == latest.data.name)
            or (round(each.rows), round(each.support)) == size
        )
    ]
    # Which rows bare totals are ranked with depends on every set that fits them.
    kinds = {(e.test_set, e.validation_set, e.test_set_name, e.support): e for e in near}
    sets = RankedSets(
        [latest, *_read(experiment, list(kinds.values()))] if len(kinds) > 1 else [latest]
    )

    def ranked_with_latest(run: RunRecord) -> bool:
        return run.cross_validated == latest.cross_validated and sets.of(run) == sets.of(latest)

    versions = {plan.version for plan in experiment.plans if plan.terms == terms}
    seeds: dict[Hashable, list[RunLine]] = defaultdict(list)
    for each in near:
        if not each.retracted and each.plan_version in versions:
            seeds[each.model, one_spelling(each.params), each.model_version, each.rescores].append(
                each
            )

    def at_best(group: list[RunLine]) -> float:
        values = (getattr(each, terms.metric) for each in group)
        sign = direction(terms.metric)
        return float(max((sign * v for v in values if v is not None), default=float("-inf")))

    hopeful = [group for group in seeds.values() if len(group) > 1 or group[0].floors_met]
    waiting = sorted(hopeful, key=at_best, reverse=True)
    read: list[RunRecord] = []
    best, batch = None, 1
    # No candidate's mean is above its best seed.
    while waiting and (best is None or at_best(waiting[0]) > best.merit):
        taken, waiting, batch = waiting[:batch], waiting[batch:], batch * 4
        read += filter(ranked_with_latest, _read(experiment, [e for group in taken for e in group]))
        best = leader(candidates(sorted(read, key=lambda run: run.entry), terms))
    return Standing(latest, best and replace(best, name=_name(best, list(seeds.values()))))


def _read(experiment: Experiment, lines: Sequence[RunLine]) -> list[RunRecord]:
    entries = [each.entry for each in lines]
    parts = (entries[start : start + 500] for start in range(0, len(entries), 500))
    return [run for part in parts for run in registry.events_at(experiment.reader, part, RunRecord)]


def _latest(experiment: Experiment, live: Sequence[RunLine]) -> RunRecord:
    def kind(line: RunLine) -> tuple[bool, bool]:
        return line.split == "test", line.split != "test" and bool(line.folds)

    first = max(map(kind, live))
    rivals = [each for each in live if kind(each) == first]
    (last,) = _read(experiment, rivals[-1:])
    # An imported run has the date that it was made on.
    imported = last.origin or any((each.originally_at or "") > last.at for each in rivals)
    return max(_read(experiment, rivals), key=recency) if imported else last


def _name(best: Candidate, groups: Sequence[list[RunLine]]) -> str:
    """Told from its namesakes by the same params as in `compare`."""
    run = best.runs[-1]
    others = [g[-1] for g in groups if g[-1].model == run.model and all(e.id != run.id for e in g)]
    params = json.loads(f"[{','.join(each.params for each in others)}]")
    namesakes = [
        _Named(e.id, e.model, p, e.model_version, e.rescores)
        for e, p in zip(others, params, strict=True)
    ]
    return candidate_names([run, *cast(list[RunRecord], namesakes)])[0]


class _Named(NamedTuple):
    """All that `candidate_names` reads of a run."""

    id: str
    model: str
    params: Json
    model_version: str | None
    rescores: str | None
