"""Everything that a report says, read from one view of the log."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from evallog.audit.context import AuditContext
from evallog.audit.rules import experiment_findings
from evallog.codec import Entry
from evallog.comparison.candidates import (
    Candidate,
    CandidateSet,
    NothingToCompare,
    Selection,
    leader,
    select,
)
from evallog.comparison.details import class_rows
from evallog.comparison.ranking import Ranking
from evallog.events import Promotion, RunRecord
from evallog.metrics.intervals import Uncertainty
from evallog.report.page.drawing import OTHERS, STYLES
from evallog.report.page.parts import Style
from evallog.results import Comparison
from evallog.results.shapes import ClassRow
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.terms import Terms
from evallog.wording import metric_name


@dataclass(frozen=True, eq=False)
class Featured:
    """A candidate that has a style of its own, and the run that stands for it."""

    candidate: Candidate
    style: Style
    run: RunRecord

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def run_name(self) -> str:
        seed = "" if self.run.seed is None else f"seed {self.run.seed}, "
        return f"{seed}run {self.run.id}"

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.run.measurement, len(self.run.classes))

    @cached_property
    def classes(self) -> dict[str, ClassRow]:
        return class_rows(self.run, self.uncertainty)


class Leaderboard:
    """What `compare` says, with the few candidates that charts can tell apart."""

    def __init__(self, ranked: CandidateSet, load: Loader, alias_holders: set[str]) -> None:
        self.ranked, self.load, self._alias_holders = ranked, load, alias_holders
        self.terms: Terms = ranked.plan.terms
        self.metric = metric_name(self.terms.metric, self.terms.beta)
        self.comparison = Comparison(**Ranking.of(ranked, load).to_dict())
        self.first = leader(ranked.candidates) or ranked.candidates[0]
        self.rows = dict(zip(ranked.candidates, self.comparison.models, strict=True))
        self.places = {each: place for place, each in enumerate(ranked.candidates, 1)}
        chosen = sorted(self.top(len(STYLES)), key=lambda each: each is not self.first)
        self.featured = [
            Featured(each, style, self._typical_run(each))
            for each, style in zip(chosen, STYLES, strict=False)
        ]
        self.key = [(each.name, each.style) for each in self.featured]

    def top(self, most: int) -> list[Candidate]:
        """The best `most`, in order, always with the leader and the holders of an alias."""

        def priority(candidate: Candidate) -> tuple[bool, bool]:
            holds = any(run.id in self._alias_holders for run in candidate.runs)
            return candidate is not self.first, not holds

        chosen = sorted(self.ranked.candidates, key=priority)[:most]
        return sorted(chosen, key=self.places.__getitem__)

    def _typical_run(self, candidate: Candidate) -> RunRecord:
        """The run with an alias, else the median seed. The best seed would be optimistic."""
        ordered = sorted(candidate.runs, key=lambda run: run.metrics[self.terms.metric] or 0)
        held = [run for run in ordered if run.id in self._alias_holders]
        return held[0] if held else ordered[(len(ordered) - 1) // 2]

    def style_of(self, candidate: Candidate) -> Style:
        return next((each.style for each in self.featured if each.candidate is candidate), OTHERS)

    def shown_note(self, shown: Sequence[object]) -> str:
        """A sentence, with a leading space, where some candidates are not shown; or nothing."""
        total = len(self.ranked.candidates)
        return f" Shown: {len(shown)} of {total:,} candidates." if len(shown) < total else ""

    def titled(self, title: str, shown: Sequence[object]) -> str:
        """A table's title, which says so if the table holds only some of the candidates."""
        total = len(self.ranked.candidates)
        return f"{title}: {len(shown)} of {total:,} candidates" if len(shown) < total else title


class ReportData:
    """`asked` may name a split and a test set; a set that does not exist is an `InputError`.

    The experiment may be as of an earlier entry. The audit knows the log only as it is, so the
    findings are always those of now.
    """

    def __init__(self, experiment: Experiment, asked: Selection | None = None) -> None:
        reader = experiment.reader
        head = reader.head()
        assert head is not None
        self.head: Entry = head
        self.experiment, self.asked = experiment, asked or Selection()
        # The last entry that is shown, unless that is the log's last.
        self.as_of = reader.entry(int(experiment._last)) if experiment._last < head.number else None
        self.now = Experiment(reader, experiment.name) if self.as_of else experiment
        self.findings = experiment_findings(AuditContext(self.now))
        self.board: Leaderboard | None = None
        with suppress(NothingToCompare):
            ranked = select(experiment, self.asked)
            self.board = Leaderboard(ranked, Loader(reader), set(experiment.aliases_by_run))

    @cached_property
    def promotions(self) -> list[Promotion]:
        """Those that were in force, by alias."""
        latest = {each.alias: each for each in self.experiment.events(Promotion)}
        held = self.experiment.aliases_by_run
        return [
            each for alias, each in sorted(latest.items()) if alias in held.get(each.run_id, ())
        ]

    @cached_property
    def runs(self) -> dict[str, RunRecord]:
        return {run.id: run for run in self.now.runs}
