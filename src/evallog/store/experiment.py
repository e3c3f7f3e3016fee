"""One view of an experiment, which the audit, comparisons, the gate and the report share."""

from functools import cached_property
from typing import Any, TypeVar

from evallog.basics.wording import quoted
from evallog.datasets.identity import RankedSets, SetKey
from evallog.entries.events import (
    Demotion,
    Event,
    PlanVersion,
    Promotion,
    Retraction,
    RunRecord,
    Submission,
)
from evallog.entries.terms import Split, Terms
from evallog.errors import InputError
from evallog.results.shapes import AliasRow
from evallog.store.reader import Reader

E = TypeVar("E", bound=Event)


class Experiment:
    """As it stood after the entry `until`, or now. Each part is read when it is first used."""

    def __init__(self, reader: Reader, name: str, until: int | None = None) -> None:
        self.reader, self.name = reader, name
        self.last_entry = float("inf") if until is None else until
        self._events: dict[type, list[Any]] = {}
        self.plans = self._by_then(reader.require_plans(name))
        if not self.plans:
            raise InputError(f"{quoted(name)} did not exist yet at that time (--as-of).")

    def _by_then(self, events: list[E]) -> list[E]:
        return [each for each in events if each.entry <= self.last_entry]

    def events(self, kind: type[E]) -> list[E]:
        """Oldest first."""
        if kind not in self._events:
            self._events[kind] = self._by_then(self.reader.events(self.name, kind))
        return self._events[kind]

    @property
    def runs(self) -> list[RunRecord]:
        """Retracted ones included."""
        return self.events(RunRecord)

    @cached_property
    def retractions(self) -> dict[str, Retraction]:
        return {each.run_id: each for each in self.events(Retraction)}

    @cached_property
    def standing(self) -> list[RunRecord]:
        """The runs that are not retracted."""
        return [run for run in self.runs if run.id not in self.retractions]

    @cached_property
    def aliases(self) -> list[AliasRow]:
        """As they are now."""
        return self.reader.aliases(self.name)

    @cached_property
    def alias_holders(self) -> set[str]:
        return {each["run"] for each in self.aliases}

    @cached_property
    def aliases_by_run(self) -> dict[str, list[str]]:
        """As they stood then."""
        changes: list[Promotion | Demotion] = [*self.events(Promotion), *self.events(Demotion)]
        holders = {each.alias: each.run_id for each in sorted(changes, key=lambda e: e.entry)}
        by_run: dict[str, list[str]] = {}
        for alias, run_id in holders.items():
            if run_id:
                by_run.setdefault(run_id, []).append(alias)
        return by_run

    @cached_property
    def sets(self) -> RankedSets:
        return RankedSets(self.runs)

    def plan_of(self, run: RunRecord | Submission) -> PlanVersion:
        return self.plans[run.plan_version - 1]

    def terms_of(self, run: RunRecord | Submission) -> Terms:
        return self.plan_of(run).terms

    def ranking_key(self, run: RunRecord) -> tuple[Split, bool, Terms, SetKey]:
        """Equal for runs that may be ranked together. Its last item is the set."""
        return run.split, run.cross_validated, self.terms_of(run), self.sets.of(run)
