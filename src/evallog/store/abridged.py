"""Reads an experiment for `status`, without decoding the runs that cannot change its state.

Most runs of a large sweep from counts are *routine*: the audit can fail them only for their set and
their plan, which they share with many others, and they are too poor to lead. The table `runs` is
enough to tell which they are. The usual rules then decide everything from the remaining runs, so
the answers are those of the whole experiment.

A new rule that can fail one run from counts and pass the next must exclude such runs in
`_routine_versions` or `_ROUTINE_VERSION`. tests/operations/test_abridged.py compares the two views.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from math import inf
from typing import Any, NamedTuple

from sqlalchemy import Integer, Select, bindparam, case, func, select, type_coerce

from evallog.basics.terms import Metric, direction
from evallog.basics.values import Json, in_one_spelling
from evallog.entries.events import Relabelling, RunRecord, last_change
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader, in_pages
from evallog.store.schema import runs

# A mean over seeds may fall short of the least seed by a rounding error, which is far below this.
_ROUNDING = 1e-9
_ANY_ENTRY = 2**62

# The version of a run's plan if the run is bare counts that depend on no other run, or else NULL.
_SOURCE_RUN = func.coalesce(*runs.c["threshold_from", "rescores", "retuned_from", "supersedes"])
_BARE_COUNTS = (runs.c.basis == "counts") & ~runs.c.weighted
_ROUTINE_VERSION = case((_BARE_COUNTS & _SOURCE_RUN.is_(None), runs.c.plan_version))


class Omitted(NamedTuple):
    """Live runs that an abridged experiment leaves out, all on one set and under one plan.

    No candidate has two of them with the same seed.
    """

    # A run that is in the view, and is in every ranking that these runs would be in.
    beside: RunRecord
    # For each run: its model, its params as canonical JSON, its version and its split.
    candidates: list[tuple[str, str, str | None, str]]
    # For each run, the number of its entry and who recorded it.
    entries: list[int]
    authors: list[str]


class _Kind(NamedTuple):
    """What routine runs must share to be alike for the audit and for the choice of a ranking."""

    split: str
    plan_version: int | None
    imported: bool
    fingerprint: str
    name: str | None
    rows: float
    support: float


IN_VIEW = (runs.c.experiment == bindparam("experiment")) & (runs.c.entry <= bindparam("until"))
_ORIGINAL_TIMES = select(runs.c.entry, runs.c.originally_at).where(IN_VIEW)
_ENTRIES_OF = select(runs.c.entry).where(runs.c.id.in_(bindparam("ids", expanding=True)))


@cache
def _query(metric: Metric) -> Select[Any]:
    # Read as they are stored, which spares a conversion of each value.
    floors_met, imported = (type_coerce(c, Integer) for c in runs.c["floors_met", "imported"])
    fingerprint = func.coalesce(runs.c.test_set, runs.c.validation_set)
    about = runs.c["entry", "model", "params", "model_version", "seed", "recorded_by", metric]
    size = runs.c["test_set_name", "rows", "support"]
    kind = runs.c.split, _ROUTINE_VERSION, imported, fingerprint, *size
    return select(*about, floors_met, *kind).where(IN_VIEW).order_by(runs.c.entry)


class _Lines:
    """What the table says of an experiment's runs, column by column. Runs go by their places."""

    def __init__(self, rows: Sequence[Sequence[Any]], metric: Metric) -> None:
        self.entries, models, params, versions, self.seeds, *rest = zip(*rows, strict=True)
        self.authors, values, self.floors_met, splits, *rest_of_kind = rest
        sign = direction(metric)
        self.merits = [-inf if value is None else sign * value for value in values]
        self.candidates = list(zip(models, in_one_spelling(params), versions, splits, strict=True))
        self.places_of = _places_by(self.candidates)
        by_kind = _places_by(zip(splits, *rest_of_kind, strict=True))
        self.by_kind = {_Kind(*kind): places for kind, places in by_kind.items()}

    def with_repeated_seeds(self) -> Iterator[int]:
        """Yield a run of each candidate that has a seed twice, and so may have taken two looks."""
        if len(self.places_of) == len(self.entries):
            return
        for places in self.places_of.values():
            if len({self.seeds[place] for place in places}) < len(places):
                yield places[0]

    def contenders(self, places: list[int], special: set[int]) -> Iterator[int]:
        """Yield the runs of one kind, best first, until a candidate is sure to beat all the rest.

        A candidate whose runs are all routine and meet the floors is worth at least its worst run.
        """
        assured = -inf
        weighed = set()
        for place in sorted(places, key=self.merits.__getitem__, reverse=True):
            if self.merits[place] < assured - _ROUNDING * max(abs(assured), 1):
                return
            if (candidate := self.candidates[place]) in weighed:
                continue
            weighed.add(candidate)
            yield place
            seeds = self.places_of[candidate]
            if all(self.floors_met[seed] and seed not in special for seed in seeds):
                assured = max(assured, min(self.merits[seed] for seed in seeds))

    def omitted(self, beside: RunRecord, places: list[int]) -> Omitted:
        """Return the record of the omitted runs at some places."""
        columns: list[Sequence[Any]] = [self.candidates, self.entries, self.authors]
        return Omitted(beside, *(list(map(column.__getitem__, places)) for column in columns))


def _places_by(keys: Iterable[Hashable]) -> dict[Any, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places


class AbridgedExperiment(Experiment):
    """An experiment whose `runs` lack the routine runs that cannot bear on its state.

    A candidate's runs on one split are all there or all omitted.
    """

    def __init__(self, reader: Reader, name: str, until: int | None = None) -> None:
        super().__init__(reader, name, until)
        self.omitted: list[Omitted] = []
        # The values of the parameters in `IN_VIEW`.
        self.in_view = {"experiment": name, "until": _ANY_ENTRY if until is None else until}
        if not (versions := self._routine_versions()):
            return
        metric = self.plans[-1].terms.metric
        if rows := reader.connection.execute(_query(metric), self.in_view).all():
            others = self._by_then(reader.small_events(name))
            named = {getattr(event, "run_id", None) for event in others}
            self._abridge(_Lines(rows, metric), versions, named)

    @property
    def live_run_count(self) -> int:
        """Return the number of runs that are not withdrawn, including those that are omitted."""
        return len(self.standing) + sum(len(omitted.entries) for omitted in self.omitted)

    def omitted_rivals(self, run: RunRecord) -> list[tuple[str, Json, str | None]]:
        """Return the model, params and version of each omitted candidate in a run's ranking."""
        key = self.ranking_key(run)
        alike = (runs.candidates for runs in self.omitted if self.ranking_key(runs.beside) == key)
        if not (rivals := dict.fromkeys(chain.from_iterable(alike))):
            return []
        models, params, versions, _ = zip(*rivals, strict=True)
        # One long text is parsed much faster than many short ones.
        return list(zip(models, json.loads(f"[{','.join(params)}]"), versions, strict=True))

    def _routine_versions(self) -> set[int]:
        """Return the versions of the plan under which a run can be routine."""
        terms = self.plans[-1].terms
        # A budget of looks judges each run by its own time, and a correction reorders the runs.
        if terms.max_test_looks is not None or self.events(Relabelling):
            return set()
        # Runs under earlier terms are ranked by other metrics, or counted if they beat the leader.
        return {plan.version for plan in self.plans if plan.terms == terms}

    def _abridge(self, lines: _Lines, versions: set[int], named: set[str | None]) -> None:
        """Decode the runs that can bear on the state, and note the others as omitted.

        `named` has the ids of the runs that other entries refer to, such as a waiver.
        """
        routine = [kind for kind in lines.by_kind if kind.plan_version in versions]
        if not routine:
            return
        special = {p for kind in lines.by_kind.keys() - routine for p in lines.by_kind[kind]}
        for run in self.reader.runs_at(lines.entries[place] for place in special):
            named |= {run.threshold_from, run.rescores, run.retuned_from}
        special.update(self._places_of(filter(None, named), lines))
        needed, groups = {*special, *lines.with_repeated_seeds()}, []
        for kind in routine:
            if places := [place for place in lines.by_kind[kind] if place not in special]:
                groups.append(places)
                needed.update(self._first_and_last(kind, places, lines))
                needed.update(lines.contenders(places, special))
        candidates = {lines.candidates[place] for place in needed}
        kept = {place for candidate in candidates for place in lines.places_of[candidate]}
        self._events[RunRecord] = self.reader.runs_at(lines.entries[place] for place in kept)
        run_at = dict(zip(sorted(kept), self.runs, strict=True))
        self.omitted = [
            lines.omitted(run_at[places[0]], [place for place in places if place not in kept])
            for places in groups
            if not kept.issuperset(places)
        ]

    def _places_of(self, run_ids: Iterable[str], lines: _Lines) -> Iterator[int]:
        for page in in_pages(run_ids):
            for entry in self.reader.connection.scalars(_ENTRIES_OF, {"ids": page}):
                place = bisect_left(lines.entries, entry)
                if lines.entries[place : place + 1] == (entry,):
                    yield place

    def _first_and_last(self, kind: _Kind, places: list[int], lines: _Lines) -> Iterator[int]:
        """Yield the runs of one kind that say when their set came on record and was last used.

        Imported runs also go by their own times, and the last one made under its plan counts too.
        """
        yield from (places[0], places[-1])
        if kind.imported:
            made_at = {place: self._original_times[lines.entries[place]] for place in places}
            by_time = sorted(places, key=made_at.__getitem__)
            yield from (by_time[0], by_time[-1])
            changed_at = last_change(self.plans[: kind.plan_version]).at
            yield from [place for place in places if made_at[place] >= changed_at][-1:]

    @cached_property
    def _original_times(self) -> dict[int, str]:
        times = self.reader.connection.execute(_ORIGINAL_TIMES, self.in_view)
        return {entry: originally_at or "" for entry, originally_at in times}
