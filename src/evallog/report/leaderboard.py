"""The ranking that a report shows, and the few candidates that its charts feature."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from evallog.basics.terms import Terms
from evallog.basics.wording import common_beta, metric_name
from evallog.comparison.candidates import Candidate, leader
from evallog.comparison.details import class_rows, score_quality
from evallog.comparison.groups import collapses
from evallog.comparison.ranking import Ranking
from evallog.entries.events import RunRecord, ScoreQuality
from evallog.metrics.intervals import Uncertainty
from evallog.report.drawing import OTHERS, STYLES
from evallog.report.parts import Style
from evallog.results import Comparison
from evallog.results.shapes import Artifact, ClassRow, Collapse
from evallog.results.views.phrases import threshold_text
from evallog.store.prediction_files import Loader

NOT_IN_SERVICE = " (not in service)"


def run_name(run: RunRecord) -> str:
    """Name a run by its id, and by its seed if it has one."""
    return f"run {run.id}" if run.seed is None else f"seed {run.seed}, run {run.id}"


@dataclass(frozen=True, eq=False)
class Featured:
    """A candidate that charts show, with its style and the one run that stands for its seeds."""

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
    """The ranking that `compare` gives, prepared for the report's charts and tables.

    `has_other_threshold` says whether a run's threshold differs from that of a champion.
    """

    def __init__(
        self,
        ranking: Ranking,
        load: Loader,
        artifacts: Mapping[str, Artifact],
        has_other_threshold: Callable[[RunRecord], bool] = lambda run: False,
    ) -> None:
        ranked, self.has_other_threshold = ranking.chosen, has_other_threshold
        self.ranking, self.ranked, self.load, self.artifacts = ranking, ranked, load, artifacts
        self.terms: Terms = ranked.plan.terms
        self.comparison = Comparison(
            **self.ranking.to_dict(), own_betas=self.terms.own_betas or None
        )
        # The leader or, if no candidate meets the floors, the candidate with the best score.
        self.first = leader(ranked.candidates) or ranked.candidates[0]
        self.binary = self.first.runs[-1].binary
        macro = self.terms.multi_label or (not self.binary and self.terms.metric == "fbeta")
        self.metric = metric_name(self.terms.metric, common_beta(self.terms), macro=macro)
        self.metric_title = self.metric[0].upper() + self.metric[1:]
        self.split = "cross-validation" if self.comparison.cross_validated else ranked.split
        self.optimistic = self.split == "validation"
        self.rows = dict(zip(ranked.candidates, self.comparison.models, strict=True))
        self.places = {candidate: place for place, candidate in enumerate(ranked.candidates, 1)}
        self.candidate_of = {
            run.id: candidate for candidate in ranked.candidates for run in candidate.runs
        }
        # If not all candidates fit, the leader is shown first, then alias holders, then the rest.
        self.by_priority = sorted(
            ranked.candidates,
            key=lambda candidate: (candidate is not self.first, not ranked.aliases_of(candidate)),
        )
        self.featured = [
            Featured(candidate, style, self.typical_run(candidate))
            for candidate, style in zip(self.by_priority, STYLES, strict=False)
        ]
        self.key = [(featured.name, featured.style) for featured in self.featured]
        self._collapses: dict[str, list[Collapse]] = {}

    def threshold_cell(self, run: RunRecord) -> str:
        """Return a run's threshold for a table, with a mark if the champion has another."""
        mark = NOT_IN_SERVICE if self.has_other_threshold(run) else ""
        return threshold_text(run.threshold, run.lower_is_positive) + mark

    def top(self, most: int) -> list[Candidate]:
        """Return up to `most` candidates in ranked order, always with the leader and any that hold
        an alias.
        """
        return sorted(self.by_priority[:most], key=self.places.__getitem__)

    def typical_run(self, candidate: Candidate) -> RunRecord:
        """Return the one run by which a candidate with several seeds is shown.

        That is the run that holds an alias, or else the seed with the median score. The best seed
        would give too good a picture.
        """
        ordered = sorted(candidate.runs, key=lambda run: run.metrics[self.terms.metric] or 0)
        holders = [run for run in ordered if run.id in self.ranked.aliases_by_run]
        return holders[0] if holders else ordered[(len(ordered) - 1) // 2]

    def collapses(self, run: RunRecord) -> list[Collapse]:
        """Return the groups in which a run's recall or precision collapses, the worst first."""
        if run.id not in self._collapses:
            self._collapses[run.id] = collapses(run)
        return self._collapses[run.id]

    def run_by_group(self, candidate: Candidate) -> RunRecord:
        """Return the one run by which a candidate with several seeds is shown in the charts by
        group.

        That is its usual run, unless only other seeds do far worse in some group. Then it is the
        seed that does worst there.
        """
        typical = self.typical_run(candidate)
        if self.collapses(typical):
            return typical
        collapsing = filter(self.collapses, candidate.runs)
        return min(collapsing, key=lambda run: self.collapses(run)[0]["rate"], default=typical)

    @cached_property
    def score_quality(self) -> dict[Featured, ScoreQuality]:
        """Return calibration figures and intervals of ROC AUC and average precision, for the
        charted runs.
        """
        return {
            featured: quality
            for featured in self.featured
            if (quality := score_quality(featured.run, self.load))
        }

    def style_of(self, candidate: Candidate) -> Style:
        styles = (featured.style for featured in self.featured if featured.candidate is candidate)
        return next(styles, OTHERS)

    def shown_note(self, shown: Sequence[object]) -> str:
        """Return a sentence that counts the candidates shown, or "" if all of them are shown.

        The sentence begins with a space, so that it can be added to a caption.
        """
        total = len(self.ranked.candidates)
        return f" Shown: {len(shown)} of {total:,} candidates." if len(shown) < total else ""

    def titled(self, title: str, shown: Sequence[object]) -> str:
        """Return a table's title, adding a count if the table has only some of the candidates."""
        total = len(self.ranked.candidates)
        return f"{title}: {len(shown)} of {total:,} candidates" if len(shown) < total else title
