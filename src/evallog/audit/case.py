"""What the rules may look at. Each part is read from the log only when a rule asks for it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from evallog.comparison.field import Field, Ledger, NothingToCompare, Selection, select
from evallog.protocol.identity import share_within, sketch_items
from evallog.records import DataSet, Json, RunRecord, Terms, last_change
from evallog.store.reader import Reader

T = TypeVar("T")
_KNOWN_BY = ("ids", "order", "row numbers", "totals")
_MISORDERED_PAIRS = 100


class Found(NamedTuple):
    severity: str
    # What was seen, with its numbers.
    detail: str


class Sightings:
    """Runs, indexed so that a set can be looked up by what it shares with theirs."""

    def __init__(self, runs: Iterable[RunRecord]) -> None:
        self._first: dict[Hashable, RunRecord] = {}
        self._sketches: dict[tuple[str, bytes], list[str]] = defaultdict(list)
        self._by_ranking: dict[Hashable, list[RunRecord]] = defaultdict(list)
        for run in runs:
            if run.test:
                self._add(run, ("fingerprint", run.test.fingerprint))
                self._by_ranking[ranking(run)].append(run)
                for name in {run.test.name, None}:
                    self._first.setdefault(_size_key(run, name, _known_by(run.test)), run)
                for key in run.test.sketches.items():
                    self._add(run, key)
            # Ids recur between splits and sorted labels coincide; only scores give such rows away.
            if run.validation and "scores" in run.validation.sketches:
                self._add(run, ("scores", run.validation.sketches["scores"]))

    def _add(self, run: RunRecord, key: tuple[str, str]) -> None:
        if key in self._first:
            return
        self._first[key] = run
        if key[0] in ("ids", "scores"):
            for item in sketch_items(key[1]):
                self._sketches[key[0], item].append(key[1])

    def sharing(self, data: DataSet, kind: str) -> list[RunRecord]:
        """The runs whose ids, or scores, include most of this set's."""
        ours = data.sketches.get(kind)
        if not ours or not self._sketches:
            return []
        # A set that holds most of ours all but surely holds one of our first few hashes.
        near = {
            each
            for item in sketch_items(ours)[:24]
            for each in self._sketches.get((kind, item), ())
        }
        found = [self._first[kind, each] for each in near if share_within(ours, each) > 0.5]
        return sorted(found, key=lambda run: run.entry)

    def ranking_alike(self, run: RunRecord) -> list[RunRecord]:
        """The runs whose scores put this test set in the same order."""
        return self._by_ranking.get(ranking(run), [])

    def first(self, run: RunRecord) -> RunRecord | None:
        """The earliest that saw this run's test set, whatever it was called or given as then."""
        data = run.data
        keys: list[Hashable] = [
            ("fingerprint", data.fingerprint),
            ("order", data.sketches.get("order")),
        ]
        # Where the rows cannot be held against each other, the name and the size must speak.
        ways = set(_KNOWN_BY) - {_known_by(data)} if data.name or data.summary else {"totals"}
        if data.summary and not data.name:
            ways.add("totals")
        keys += [_size_key(run, data.name, way) for way in ways]
        found = [self._first[key] for key in keys if key in self._first]
        found += self.sharing(data, "ids") + self.sharing(data, "scores")
        return min(found, key=lambda each: each.entry, default=None)


def ranking(run: RunRecord) -> Hashable:
    """Equal where scores order one set alike. Two nearly perfect models may do so by chance."""
    area, precision = run.measurement.roc_auc, run.measurement.average_precision
    pairs = run.measurement.rows**2 * run.totals["prevalence"] * (1 - run.totals["prevalence"])
    if area is None or precision is None or (1 - area) * pairs < _MISORDERED_PAIRS:
        return run.id
    return run.data.fingerprint, round(area, 12), round(precision, 12)


def _known_by(data: DataSet) -> str:
    if data.summary:
        return "totals"
    return next((way for way in ("ids", "order") if way in data.sketches), "row numbers")


def _size_key(run: RunRecord, name: str | None, known_by: str) -> Hashable:
    return "size", round(run.measurement.rows), round(run.totals["support"]), name, known_by


class Case:
    """One experiment under audit."""

    def __init__(self, reader: Reader, experiment: str) -> None:
        self.reader, self.experiment = reader, experiment
        self.plans = reader.require_plans(experiment)
        self._remembered: dict[Hashable, Any] = {}

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in self._remembered:
            self._remembered[key] = work()
        result: T = self._remembered[key]
        return result

    def terms(self, run: RunRecord) -> Terms:
        return self.plans[run.plan_version - 1].terms

    def events(self, kind: str) -> list[Json]:
        def read() -> list[Json]:
            found = self.reader.events(self.experiment, kind)
            return [entry.facts | {"entry": entry.number} for entry in found]

        return self.once(kind, read)

    def events_by(self, kind: str, key: str) -> dict[Any, list[Json]]:
        def group() -> dict[Any, list[Json]]:
            grouped = defaultdict(list)
            for facts in self.events(kind):
                grouped[facts.get(key)].append(facts)
            return dict(grouped)

        return self.once((kind, key), group)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.load(self.reader, self.experiment)

    @cached_property
    def field(self) -> Field | None:
        """What `compare` ranks by default."""
        try:
            return select(self.ledger, Selection())
        except NothingToCompare:
            return None

    @cached_property
    def retractions(self) -> dict[str, Json]:
        return self.reader.retractions(self.experiment)

    def runs_with_scores(self, digest: str) -> list[RunRecord]:
        """In any experiment."""
        return self.once(("scores", digest), lambda: self.reader.runs_with_scores(digest))

    @cached_property
    def alias_holders(self) -> set[str]:
        return {row["run"] for row in self.reader.aliases(self.experiment)}

    def seen_under(self, versions: Iterable[int]) -> Sightings:
        wanted = tuple(versions)
        return self.once(
            wanted, lambda: Sightings(self.reader.sightings_under(self.experiment, wanted))
        )

    def seen_before_amendment(self, run: RunRecord) -> RunRecord | None:
        """A run that saw this run's test set under earlier, other terms."""
        earlier = self.plans[: run.plan_version - 1]
        versions = [plan.version for plan in earlier if plan.terms != self.terms(run)]
        return self.seen_under(versions).first(run) if run.test else None

    def made_under_its_plan(self, run: RunRecord) -> bool:
        """False for an imported run that is older than the terms it was imported under."""
        return run.made_at >= last_change(self.plans[: run.plan_version]).at

    def seen_elsewhere(self, terms: Terms) -> Sightings:
        return self.once(
            ("elsewhere", terms.metric, terms.beta),
            lambda: Sightings(self.reader.sightings_elsewhere(self.experiment, terms)),
        )
