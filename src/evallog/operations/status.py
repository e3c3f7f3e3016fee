"""`status`: each experiment in one row, and first what needs attention."""

from collections import Counter
from collections.abc import Iterator

from evallog.audit.context import AuditContext
from evallog.audit.rules import audit_run
from evallog.basics import progress, values
from evallog.basics.wording import counted, listed
from evallog.comparison.candidates import Candidate
from evallog.comparison.looks import Looks
from evallog.comparison.standing import standing
from evallog.datasets.identity import SeenSets, SizedSet
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.entries.terms import Terms
from evallog.results import Status
from evallog.results.shapes import Finding, LastObservation, StatusRow
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.overview import run_lines
from evallog.store.reader import Reader


def status(database: Database, experiment: str | None) -> Status:
    with database.read() as reader:
        names = reader.experiments() if experiment is None else [values.experiment(experiment)]
        overview = Overview(reader)
        return in_order([overview.row(name) for name in progress.tracked(names, "Summing up")])


def in_order(rows: list[StatusRow]) -> Status:
    def urgency(row: StatusRow) -> tuple[int, int, bool, str]:
        return -row["errors"], -row["warnings"], not row["attention"], row["experiment"]

    return Status(experiments=sorted(rows, key=urgency))


class _SharedContext(AuditContext):
    """Experiments with one objective have the same runs elsewhere, which are then read once."""

    def __init__(self, experiment: Experiment, shared: dict[tuple[str, float], SeenSets]) -> None:
        super().__init__(experiment)
        objectives = {(plan.terms.metric, plan.terms.beta) for plan in experiment.plans}
        self._shared = shared if len(objectives) == 1 else {}

    def seen_elsewhere(self, terms: Terms) -> SeenSets:
        if (objective := (terms.metric, terms.beta)) not in self._shared:
            self._shared[objective] = super().seen_elsewhere(terms)
        return self._shared[objective]


class Overview:
    def __init__(self, reader: Reader) -> None:
        self._reader, self.looks = reader, Looks(reader)
        # By experiment, the set whose looks its row counts.
        self.current_sets: dict[str, SizedSet] = {}
        self._seen_elsewhere: dict[tuple[str, float], SeenSets] = {}

    def row(self, name: str) -> StatusRow:
        experiment = Experiment(self._reader, name)
        lines = run_lines(self._reader, name)
        latest, best = standing(experiment, lines) or (None, None)
        held = next((each for each in experiment.aliases if each["alias"] == "champion"), None)
        champion = self._reader.run(held["run"]) if held else None
        findings = self._open_findings(experiment, champion)
        waiting = [each for each in self.looks.open_submissions if each.experiment == name]
        tested = latest if latest and latest.tested else None
        current = waiting[-1] if waiting else tested
        looks = self.looks.at(current) if current else []
        if current:
            self.current_sets[name] = SizedSet.of(current)
        data = waiting[-1].test if waiting else tested and tested.data
        severities = Counter(each["severity"] for each in findings)
        row = StatusRow(
            experiment=name,
            runs=sum(not each.retracted for each in lines),
            champion=champion.id if champion else None,
            champion_model=champion.model_name if champion else None,
            champion_since=held["at"] if held else None,
            champion_blind=champion.blind if champion else None,
            leader=best.name if best else None,
            leader_is_champion=bool(best and champion and _is_champion(best, champion)),
            leader_blind=all(run.blind for run in best.runs) if best else None,
            errors=severities["error"],
            warnings=severities["warning"],
            test_set=(data.name or data.fingerprint) if data else None,
            looks=len(looks),
            max_test_looks=experiment.plans[-1].terms.max_test_looks,
            looks_by=dict(Counter(each["by"] for each in looks).most_common()),
            open_submissions=len(waiting),
            last_observation=_last_observation(experiment, champion),
            attention=[],
        )
        row["attention"] = list(_attention(row, findings, tested, best))
        return row

    def _open_findings(self, experiment: Experiment, champion: RunRecord | None) -> list[Finding]:
        if champion is None:
            return []
        found = audit_run(_SharedContext(experiment, self._seen_elsewhere), champion).findings()
        return [each for each in found if not each["waived"]]


def _is_champion(best: Candidate, champion: RunRecord) -> bool:
    ours = {champion.id, champion.rescores} - {None}
    on_its_set = (champion.candidate, champion.data.fingerprint)
    return any(
        run.rescores in ours or (run.candidate, run.data.fingerprint) == on_its_set
        for run in best.runs
    )


def _last_observation(experiment: Experiment, champion: RunRecord | None) -> LastObservation | None:
    """The champion's, since another's may be of a model that is out of service."""
    ours = [e for e in experiment.events(ObservedCounts) if not champion or e.run_id == champion.id]
    if not ours:
        return None
    seen = ours[-1]
    known = seen.confirmed is not None
    positives = (seen.confirmed or 0) + seen.missed if known and seen.missed is not None else 0
    return LastObservation(
        at=seen.at,
        by=seen.by,
        alerts=seen.alerts,
        precision=(seen.confirmed or 0) / seen.alerts if known and seen.alerts else None,
        recall=(seen.confirmed or 0) / positives if positives else None,
        note=seen.note,
    )


def _attention(
    row: StatusRow, findings: list[Finding], tested: RunRecord | None, best: Candidate | None
) -> Iterator[str]:
    for severity, article in (("error", "an error"), ("warning", "a warning")):
        if rules := [each["rule"] for each in findings if each["severity"] == severity]:
            what = article if len(rules) == 1 else counted(len(rules), severity)
            yield f"The champion has {what}: {listed(dict.fromkeys(rules))}."
    if tested and best is None:
        yield "No candidate meets the floors on the current test set."
    elif tested and best and row["champion"] and not row["leader_is_champion"]:
        yield f"{best.name} leads on the current test set, and is not the champion."
    if row["open_submissions"]:
        waiting = counted(row["open_submissions"], "submission waits", "submissions wait")
        yield f"{waiting} for labels."
    if row["max_test_looks"] and row["looks"] >= row["max_test_looks"]:
        yield "The looks at the current test set are spent."
