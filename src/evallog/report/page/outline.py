"""The sections in their order. One that has nothing to say is left out."""

from collections.abc import Callable, Iterable, Iterator

from evallog import progress
from evallog.report.page import closing, curves, deployment, opening, ranking, slices
from evallog.report.page.dossier import Dossier, Standing
from evallog.report.page.parts import Page, Part, Section

Writer = Callable[[Dossier], Iterable[Part]]


def _given_runs(write: Callable[[Standing], Iterator[Part]]) -> Writer:
    return lambda dossier: write(dossier.standing) if dossier.standing else ()


_SECTIONS: list[tuple[str, str, Writer]] = [
    ("plan", "The plan", opening.plan),
    ("findings", "Findings", opening.findings),
    ("ranking", "Ranking", _given_runs(ranking.ranking)),
    ("beta", "How much β matters", _given_runs(ranking.betas)),
    ("curves", "Precision and recall", _given_runs(curves.precision_recall)),
    ("accuracy", "What accuracy hides", _given_runs(ranking.accuracy)),
    ("classes", "Mistakes by class", _given_runs(slices.classes)),
    ("groups", "Groups", _given_runs(slices.groups)),
    ("deployment", "Alerts and cost", _given_runs(deployment.prevalence)),
    ("observations", "Observations", deployment.observations),
    ("history", "History", closing.history),
    ("digest", "Head digest", closing.digest),
]


def outline(dossier: Dossier) -> Page:
    sections = [
        Section(name, title, parts)
        for name, title, write in progress.tracked(_SECTIONS, "Writing the report")
        if (parts := list(write(dossier)))
    ]
    summary = list(opening.summary(dossier))
    return Page(dossier.experiment, opening.verdict(dossier), summary, sections)
