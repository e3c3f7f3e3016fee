"""The sections in their order. One that has nothing to say is left out."""

from collections.abc import Callable, Iterable, Iterator

from evallog import progress
from evallog.report.page import curves, deployment, history, ranking, slices, summary
from evallog.report.page.data import Leaderboard, ReportData
from evallog.report.page.parts import Page, Part, Section

Writer = Callable[[ReportData], Iterable[Part]]


def _given_runs(write: Callable[[Leaderboard], Iterator[Part]]) -> Writer:
    return lambda report: write(report.board) if report.board else ()


_SECTIONS: list[tuple[str, str, Writer]] = [
    ("plan", "The plan", summary.plan),
    ("findings", "Findings", summary.findings),
    ("ranking", "Ranking", _given_runs(ranking.ranking)),
    ("beta", "How much β matters", _given_runs(ranking.betas)),
    ("curves", "Precision and recall", _given_runs(curves.precision_recall)),
    ("accuracy", "What accuracy hides", _given_runs(ranking.accuracy)),
    ("classes", "Mistakes by class", _given_runs(slices.classes)),
    ("groups", "Groups", _given_runs(slices.groups)),
    ("deployment", "Alerts and cost", _given_runs(deployment.prevalence)),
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
    return Page(name, summary.verdict(report), list(summary.summary(report)), sections)
