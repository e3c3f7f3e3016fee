"""Everything that a report says, read from one view of the log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evallog.audit.case import Case
from evallog.audit.rules import experiment_findings
from evallog.comparison.details import run_details
from evallog.comparison.field import Candidate, Field, leader
from evallog.comparison.ranking import Ranking
from evallog.records import Entry, Json, RunRecord, Terms
from evallog.report.page.drawing import LOOKS, OTHERS
from evallog.report.page.parts import Look
from evallog.store.kept import Loader
from evallog.store.reader import Reader
from evallog.wording import metric_name


@dataclass(frozen=True, eq=False)
class Featured:
    """A candidate that has a look of its own, and the run that stands for it."""

    candidate: Candidate
    look: Look
    run: RunRecord

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def run_name(self) -> str:
        seed = "" if self.run.seed is None else f"seed {self.run.seed}, "
        return f"{seed}run {self.run.id}"

    @cached_property
    def details(self) -> Json:
        """As `show` has them. Groups are left for the section that picks among them."""
        return run_details(replace(self.run, groups={}), self.candidate.terms)


class Standing:
    """What `compare` says by default, with the few candidates that charts can tell apart."""

    def __init__(self, field: Field, load: Loader, alias_holders: set[str]) -> None:
        self.field, self.load, self._alias_holders = field, load, alias_holders
        self.terms: Terms = field.plan.terms
        self.metric = metric_name(self.terms.metric, self.terms.beta)
        self.comparison = Ranking(field, load).to_dict()
        self.first = leader(field.candidates) or field.candidates[0]
        self.rows = dict(zip(field.candidates, self.comparison["models"], strict=True))
        self.places = {each: place for place, each in enumerate(field.candidates, 1)}
        chosen = self.foremost(len(LOOKS))
        chosen.sort(key=lambda each: each is not self.first)
        self.featured = [
            Featured(each, look, self._typical_run(each))
            for each, look in zip(chosen, LOOKS, strict=False)
        ]

    def foremost(self, most: int) -> list[Candidate]:
        """The best so many, in order, with room kept for the leader and for holders of an alias."""

        def claim(candidate: Candidate) -> tuple[bool, bool]:
            holds = any(run.id in self._alias_holders for run in candidate.runs)
            return candidate is not self.first, not holds

        return sorted(sorted(self.field.candidates, key=claim)[:most], key=self.places.__getitem__)

    def _typical_run(self, candidate: Candidate) -> RunRecord:
        """The run with an alias, else the median seed. The best seed would flatter."""
        ordered = sorted(candidate.runs, key=lambda run: run.metrics[self.terms.metric] or 0)
        held = [run for run in ordered if run.id in self._alias_holders]
        return held[0] if held else ordered[(len(ordered) - 1) // 2]

    def look_of(self, candidate: Candidate) -> Look:
        return next((each.look for each in self.featured if each.candidate is candidate), OTHERS)

    def only_some(self, shown: Sequence[object]) -> str:
        """A sentence, with a leading space, where some candidates are not shown; or nothing."""
        total = len(self.field.candidates)
        return f" Shown: {len(shown)} of {total:,} candidates." if len(shown) < total else ""

    def titled(self, title: str, shown: Sequence[object]) -> str:
        """A table's title, which says so if the table holds only some of the candidates."""
        total = len(self.field.candidates)
        return f"{title}: {len(shown)} of {total:,} candidates" if len(shown) < total else title


class Dossier:
    def __init__(self, reader: Reader, experiment: str) -> None:
        self.reader, self.experiment = reader, experiment
        self.case = case = Case(reader, experiment)
        self.standing = case.field and Standing(case.field, Loader(reader), case.alias_holders)
        self.findings = experiment_findings(case)
        head = reader.head()
        assert head is not None
        self.head: Entry = head
