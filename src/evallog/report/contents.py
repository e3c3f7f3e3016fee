"""Lists the sections of the report in their order, and puts the whole page together."""

from collections.abc import Callable, Iterable, Iterator

from evallog.basics import progress
from evallog.report.data import ReportData
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import Page, Part, Section
from evallog.report.sections import (
    beta,
    calibration,
    card,
    classes,
    curves,
    decisions,
    deployment,
    findings,
    groups,
    history,
    incidents,
    labels,
    oversight,
    plan,
    ranking,
    resamples,
    service,
    summary,
    verdict,
)

SectionWriter = Callable[[ReportData], Iterable[Part]]


def _if_ranked(write: Callable[[Leaderboard], Iterator[Part]]) -> SectionWriter:
    """Wrap a section's writer so that the section is empty when no run is ranked."""
    return lambda report: write(report.board) if report.board else ()


# Each section has a name for its anchor, a title, and a function that yields its parts.
_SECTIONS: list[tuple[str, str, SectionWriter]] = [
    ("card", "Model card", card.card),
    ("plan", "The plan", plan.plan),
    ("findings", "Findings", findings.findings),
    ("approvals", "Approvals and corrections", oversight.approvals_and_corrections),
    ("ranking", "Ranking", _if_ranked(ranking.ranking)),
    ("labels", "By label", _if_ranked(labels.labels)),
    ("incidents", "Incidents and alarms", _if_ranked(incidents.incidents)),
    ("folds", "Fold by fold", _if_ranked(resamples.folds)),
    ("sets", "Across the sets", resamples.sets),
    ("beta", "How much β matters", _if_ranked(beta.betas)),
    ("curves", "Precision and recall", _if_ranked(curves.precision_recall)),
    ("calibration", "Calibration", _if_ranked(calibration.calibration)),
    ("decisions", "Decision curves", _if_ranked(decisions.decision_curves)),
    ("accuracy", "What accuracy hides", _if_ranked(ranking.accuracy)),
    ("classes", "Mistakes by class", _if_ranked(classes.classes)),
    ("groups", "Groups", _if_ranked(groups.groups)),
    ("deployment", "Alerts and cost", deployment.prevalence),
    ("observations", "Observations", service.observations),
    ("history", "History", history.history),
    ("digest", "Head digest", history.digest),
]


def build_page(report: ReportData) -> Page:
    """Put a report together from its sections, leaving out each section that has no content."""
    sections = [
        Section(name, title, parts)
        for name, title, write in progress.tracked(_SECTIONS, "Writing the report")
        if (parts := list(write(report)))
    ]
    return Page(
        experiment=report.experiment.name,
        headline=verdict.headline(report),
        verdict=verdict.verdict(report),
        summary=list(summary.summary(report)),
        sections=sections,
        runs=report.runs,
    )
