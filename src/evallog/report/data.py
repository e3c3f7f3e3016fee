"""Everything that a report says, read from one view of the log."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from evallog.audit.context import AuditContext
from evallog.audit.rules import experiment_findings
from evallog.audit.shared_rows import share_rows
from evallog.basics.terms import Terms
from evallog.basics.wording import metric_name
from evallog.comparison.across import pool_sets
from evallog.comparison.candidates import (
    Candidate,
    leader,
    select,
)
from evallog.comparison.details import class_rows, score_quality
from evallog.comparison.filters import NothingToCompare, RunFilter
from evallog.comparison.groups import collapses
from evallog.comparison.labels import candidate_names
from evallog.comparison.ranking import Ranking
from evallog.entries.codec import Entry
from evallog.entries.events import Attachment, Promotion, RunRecord, ScoreQuality
from evallog.errors import InputError
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.metrics.intervals import Uncertainty
from evallog.report.drawing import OTHERS, STYLES
from evallog.report.parts import Style
from evallog.results import Comparison
from evallog.results.shapes import Artifact, ClassRow, Collapse
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


def run_name(run: RunRecord) -> str:
    return ("" if run.seed is None else f"seed {run.seed}, ") + f"run {run.id}"


@dataclass(frozen=True, eq=False)
class Featured:
    """A candidate as a chart shows it: in a style, and by the run that stands for it."""

    candidate: Candidate
    style: Style
    run: RunRecord

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def run_name(self) -> str:
        return run_name(self.run)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.run.measurement, len(self.run.classes))

    @cached_property
    def classes(self) -> dict[str, ClassRow]:
        return class_rows(self.run, self.uncertainty)


class Leaderboard:
    """What `compare` says, with the few candidates that charts can tell apart."""

    def __init__(self, ranking: Ranking, load: Loader, artifacts: Mapping[str, Artifact]) -> None:
        ranked = ranking.chosen
        self.ranking, self.ranked, self.load, self.artifacts = ranking, ranked, load, artifacts
        self.terms: Terms = ranked.plan.terms
        self.comparison = Comparison(**self.ranking.to_dict())
        self.first = leader(ranked.candidates) or ranked.candidates[0]
        self.binary = self.first.runs[-1].binary
        averaged = not self.binary and self.terms.metric == "fbeta"
        self.metric = "macro " * averaged + metric_name(self.terms.metric, self.terms.beta)
        self.metric_title = self.metric[0].upper() + self.metric[1:]
        self.split = "cross-validation" if self.comparison.cross_validated else ranked.split
        self.optimistic = self.split == "validation"
        self.rows = dict(zip(ranked.candidates, self.comparison.models, strict=True))
        self.places = {each: place for place, each in enumerate(ranked.candidates, 1)}
        self.candidate_of = {run.id: each for each in ranked.candidates for run in each.runs}
        # Where room is short: the leader, the holders of an alias, then down the ranking.
        self.by_priority = sorted(
            ranked.candidates, key=lambda c: (c is not self.first, not ranked.aliases_of(c))
        )
        self.featured = [
            Featured(each, style, self.typical_run(each))
            for each, style in zip(self.by_priority, STYLES, strict=False)
        ]
        self.key = [(each.name, each.style) for each in self.featured]
        self._collapses: dict[str, list[Collapse]] = {}

    def top(self, most: int) -> list[Candidate]:
        """The best `most`, in order, always with the leader and the holders of an alias."""
        return sorted(self.by_priority[:most], key=self.places.__getitem__)

    def typical_run(self, candidate: Candidate) -> RunRecord:
        """The run with an alias, else the median seed. The best seed would be optimistic."""
        ordered = sorted(candidate.runs, key=lambda run: run.metrics[self.terms.metric] or 0)
        held = [run for run in ordered if run.id in self.ranked.aliases_by_run]
        return held[0] if held else ordered[(len(ordered) - 1) // 2]

    def collapses(self, run: RunRecord) -> list[Collapse]:
        if run.id not in self._collapses:
            self._collapses[run.id] = collapses(run)
        return self._collapses[run.id]

    def run_by_group(self, candidate: Candidate) -> RunRecord:
        """The typical run, unless that would hide a collapse: then the seed with the worst."""
        typical = self.typical_run(candidate)
        collapsing = filter(self.collapses, [] if self.collapses(typical) else candidate.runs)
        return min(collapsing, key=lambda run: self.collapses(run)[0]["rate"], default=typical)

    @cached_property
    def score_quality(self) -> dict[Featured, ScoreQuality]:
        return {e: found for e in self.featured if (found := score_quality(e.run, self.load))}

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

    def __init__(self, experiment: Experiment, asked: RunFilter | None = None) -> None:
        reader = experiment.reader
        head = reader.head()
        assert head is not None
        self.head: Entry = head
        self.experiment, self.asked = experiment, asked or RunFilter()
        # The last entry that is shown, unless that is the log's last.
        last = experiment.last_entry
        self.as_of = reader.entry(int(last)) if last < head.number else None
        self.now = Experiment(reader, experiment.name) if self.as_of else experiment
        context = AuditContext(self.now)
        self.findings = experiment_findings(context)
        self.open_findings = [each for each in self.findings if not each["waived"]]
        self.board: Leaderboard | None = None
        with suppress(NothingToCompare):
            ranked = select(experiment, self.asked)
            # Later versions with these terms only reword. The runs began under this one.
            first = min(run.plan_version for each in ranked.candidates for run in each.runs)
            ranked = replace(ranked, plan=experiment.plans[first - 1])
            self.board = Leaderboard(context.ranking(ranked), context.load, self.artifacts)

    @cached_property
    def pooled(self) -> Comparison | None:
        """What `compare --across` says, where there are sets to pool."""
        if not self.board or not self.board.ranked.left_out:
            return None
        asked, overlap = RunFilter(split=self.asked.split), partial(share_rows, self.board.load)
        try:
            sets = pool_sets(self.experiment, asked, overlap, DEFAULT_DRAWS)
        except InputError:
            return None
        return Comparison(**Ranking(*sets).to_dict())

    @cached_property
    def promotions(self) -> list[Promotion]:
        """Those that were in force, by alias."""
        latest = {each.alias: each for each in self.experiment.events(Promotion)}
        held = self.experiment.aliases_by_run
        return [
            each for alias, each in sorted(latest.items()) if alias in held.get(each.run_id, ())
        ]

    @cached_property
    def artifacts(self) -> dict[str, Artifact]:
        """By run, with those that were attached later."""
        attached = {each.run_id: each.artifact for each in self.experiment.events(Attachment)}
        return {run.id: run.artifact for run in self.experiment.runs if run.artifact} | attached

    @cached_property
    def runs(self) -> dict[str, RunRecord]:
        return {run.id: run for run in self.now.runs}

    def name_of(self, run: RunRecord) -> str:
        """As the ranking names it, if it is there."""
        candidate = self.board and self.board.candidate_of.get(run.id)
        return candidate.name if candidate else candidate_names([run])[0]
