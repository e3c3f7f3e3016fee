"""The sections in their order. One that has nothing to say is left out."""

from collections.abc import Callable, Iterable, Iterator

from evallog import progress
from evallog.report.page import curves, deployment, history, ranking, resamples, slices, summary
from evallog.report.page.data import Leaderboard, ReportData
from evallog.report.page.parts import Page, Part, Section

SectionWriter = Callable[[ReportData], Iterable[Part]]


def _if_ranked(write: Callable[[Leaderboard], Iterator[Part]]) -> SectionWriter:
    return lambda report: write(report.board) if report.board else ()


_SECTIONS: list[tuple[str, str, SectionWriter]] = [
    ("plan", "The plan", summary.plan),
    ("findings", "Findings", summary.findings),
    ("ranking", "Ranking", _if_ranked(ranking.ranking)),
    ("folds", "Fold by fold", _if_ranked(resamples.folds)),
    ("sets", "Across the sets", resamples.sets),
    ("beta", "How much β matters", _if_ranked(ranking.betas)),
    ("curves", "Precision and recall", _if_ranked(curves.precision_recall)),
    ("accuracy", "What accuracy hides", _if_ranked(ranking.accuracy)),
    ("classes", "Mistakes by class", _if_ranked(slices.classes)),
    ("groups", "Groups", _if_ranked(slices.groups)),
    ("deployment", "Alerts and cost", _if_ranked(deployment.prevalence)),
    ("observations", "Observations", deployment.observations),
    ("history", "History", history.history),
    ("digest", "Head digest", history.digest),
]


def outline(report: ReportData) -> Page:
    sections = [
        Section(name, title, parts)
        for name, title, write in progress.tracked(_SECTIONS, "Writing the report")
        if (parts := list(write(report)))
    ]
    name = report.experiment.name
    return Page(name, summary.verdict(report), list(summary.summary(report)), sections, report.runs)
