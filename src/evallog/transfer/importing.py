"""Past runs into the log: all are read first, then judged, then written in one transaction."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from evallog import progress, values
from evallog.errors import InputError, Refused
from evallog.protocol.drafts import Draft, draft_from_numbers, identity_of
from evallog.protocol.recording import commit, keep_refused_run
from evallog.protocol.submission import Submission
from evallog.records import Json, PlanVersion, RunRecord
from evallog.store.database import Database
from evallog.store.reader import Reader
from evallog.store.writer import Writer
from evallog.transfer.past import Interpreter, PastRun, Row
from evallog.wording import counted

OUTCOMES = ("added", "present", "refused", "skipped")
_REMARKS = {
    "disagreeing": "Counts and other numbers disagree in {runs}, first in {first}.",
    "changed": "{runs} came in before with other values, first {first}. Runs are never edited: "
    "retract those that are superseded.",
    "displacing": "Model, params, seed and data repeat in {runs}, first in {first}, and `compare` "
    "counts only the later. If something else tells them apart, give --map params.K=THEIRS.",
    "unfinished": "{runs} failed or never ended, first {first}. The tag mlflow_status says which.",
    "unknown": "No threshold source is stated for {runs}, so it is `unknown`. If you know it, "
    "give --map threshold_source=THEIRS or --default threshold_source=SOURCE.",
}


@dataclass
class Verdict:
    """What became of one row."""

    place: str
    outcome: str
    model: str | None = None
    run: str | None = None
    code: str | None = None
    reason: str | None = None


def import_runs(
    database: Database, interpreter: Interpreter, *, dry_run: bool, skip_malformed: bool
) -> Json:
    experiment, source = interpreter.experiment, interpreter.source
    read = _read_all(interpreter, skip_malformed)
    runs = _in_order([each for each in read if isinstance(each, PastRun)])
    with database.read() if dry_run else database.write() as log:
        judge = _Judge(log, log.require_plans(experiment)[-1])
        judged = {id(run): judge(run) for run in progress.tracked(runs, "Importing")}
    verdicts = [each if isinstance(each, Verdict) else judged[id(each)] for each in read]
    tally = Counter(each.outcome for each in verdicts)
    return {
        "experiment": experiment,
        "source": source.name,
        "dry_run": dry_run,
        **{outcome: tally[outcome] for outcome in OUTCOMES},
        "names": _names_used([run.row for run in runs]),
        "rows": list(map(vars, verdicts)),
        "notes": list(judge.notes()),
    }


def _read_all(interpreter: Interpreter, skip_malformed: bool) -> list[PastRun | Verdict]:
    read: list[PastRun | Verdict] = []
    errors: list[InputError] = []
    for row in progress.tracked(interpreter.source.rows, "Checking"):
        try:
            run = interpreter.read(row)
            read.append(Verdict(row.place, "skipped", reason=run) if isinstance(run, str) else run)
        except InputError as error:
            errors.append(error)
            reason = error.message.removeprefix(f"{interpreter.source.name}, ")
            read.append(Verdict(row.place, "skipped", code="malformed", reason=reason))
    any_sound = any(isinstance(each, PastRun) for each in read)
    if errors and not (skip_malformed and any_sound):
        more = f" In all, {len(errors):,} runs are malformed." if len(errors) > 1 else ""
        way_on = " --skip-malformed brings in the rest." if any_sound else ""
        raise InputError(f"{errors[0].message}{more} Nothing was imported.{way_on}", errors[0].code)
    return read


def _in_order(runs: list[PastRun]) -> list[PastRun]:
    """Oldest first where the dates tell, since of two runs with one seed the later counts."""
    return sorted(runs, key=lambda run: (run.submission.origin or {})["at"] or "")


def _names_used(rows: list[Row]) -> dict[str, list[str]]:
    used: dict[str, dict[str, None]] = defaultdict(dict)
    for layout in {id(row.layout): row.layout for row in rows}.values():
        settings = {"params": layout.params.values(), "tags": layout.tags.values()}
        for ours, theirs in (layout.fields | settings).items():
            used[ours] |= dict.fromkeys(theirs)
    return {ours: list(theirs) for ours, theirs in used.items() if theirs}


def _slot(run: RunRecord) -> Hashable:
    """Of the runs in one slot, `compare` counts only the last."""
    return run.candidate, run.seed, run.split, run.data.fingerprint


class _Judge:
    """Holds each past run to the plan. Given a writer, it also writes the run or the refusal."""

    def __init__(self, log: Reader, plan: PlanVersion) -> None:
        self._log, self._plan = log, plan
        self._refused = {
            (entry.facts["code"], entry.facts["origin"].get("identity"))
            for entry in log.events(plan.experiment, "refusal")
            if entry.facts.get("origin")
        }
        retracted = log.retractions(plan.experiment)
        standing = [run for run in log.runs(plan.experiment) if run.id not in retracted]
        self._slots = {_slot(run): f"run {run.id}" for run in standing}
        self._by_their_id = {
            (run.origin["id"], run.split): run.id
            for run in standing
            if run.origin and run.origin.get("id")
        }
        self._lookalikes: dict[str, dict[str, int]] = defaultdict(dict)
        self._seen: dict[str, str] = {}
        self._remarks: dict[str, list[str]] = defaultdict(list)

    def __call__(self, past: PastRun) -> Verdict:
        submission, run = self._draft(past)
        identity = identity_of(run)
        verdict = Verdict(past.row.place, "added", run.model)
        # Asked first, so that a later amendment does not refuse what is already on record.
        if identity not in self._seen and (twins := self._log.twins(identity)):
            self._seen[identity] = verdict.place
            run_id, retracted = next(iter(twins.items()))
            reason = "It stays retracted." if retracted else None
            return replace(verdict, outcome="present", run=run_id, reason=reason)
        if refusal := self._refusal(past):
            self._keep_refusal(refusal, submission, past.beta, identity)
            self._mention_earlier(past, run)
            return replace(verdict, outcome="refused", code=refusal.code, reason=refusal.message)
        if identity in self._seen:
            return replace(verdict, outcome="skipped", reason=f"It repeats {self._seen[identity]}.")
        self._seen[identity] = verdict.place
        self._remark_on(past, run)
        if isinstance(self._log, Writer):
            verdict.run = commit(self._log, submission, Draft(run), self._plan.terms)[0].id
        return verdict

    def _draft(self, past: PastRun) -> tuple[Submission, RunRecord]:
        submission, origin = past.submission, past.submission.origin or {}
        run = draft_from_numbers(submission, self._plan).run
        # A row that gains a threshold source is a new statement, and comes in as a new run.
        key = f"{origin['id'] or self._ordinal(run)}/{submission.source}"
        origin = origin | {"key": key}
        run = replace(
            run,
            origin=origin,
            measurement=replace(run.measurement, **past.areas),
            metrics=run.metrics | past.areas,
            git=past.row.git,
            notes=past.notes,
        )
        return replace(submission, origin=origin), run

    def _ordinal(self, run: RunRecord) -> int:
        """Tells apart rows that differ only in what is no part of a run's identity.

        Unlike a line number, it survives sorting the sheet, adding rows and editing notes.
        """
        origin = run.origin or {}
        identity = identity_of(replace(run, origin={"key": run.threshold_source}))
        rest = values.canonical([origin["at"], origin["by"], run.tags, run.note])
        alike = self._lookalikes[identity]
        return alike.setdefault(rest, len(alike) + 1)

    def _refusal(self, past: PastRun) -> Refused | None:
        terms = self._plan.terms
        if past.submission.source == "test":
            return Refused(
                "Its threshold was tuned on test. Record it again with --validation and --test.",
                "tuned-on-test",
            )
        if past.beta not in (None, terms.beta):
            return Refused(
                f"It states β {past.beta:g}, and the plan has β {terms.beta:g}. Import it under a "
                "plan with that β. If its beta is not F-beta's, give --map beta= with nothing "
                "after it.",
                "plan-conflict",
            )
        if terms.require_verified:
            return Refused(
                "The plan has --require-verified, and an imported threshold is only declared.",
                "unverified",
            )
        return None

    def _keep_refusal(
        self, refusal: Refused, submission: Submission, beta: float | None, identity: str
    ) -> None:
        if isinstance(self._log, Writer) and (refusal.code, identity) not in self._refused:
            self._refused.add((refusal.code, identity))
            origin = (submission.origin or {}) | {"identity": identity}
            keep_refused_run(self._log, refusal, replace(submission, origin=origin), beta)

    def _earlier(self, run: RunRecord) -> str | None:
        return self._by_their_id.get(((run.origin or {})["id"], run.split))

    def _mention_earlier(self, past: PastRun, run: RunRecord) -> None:
        if earlier := self._earlier(run):
            self._remarks["changed"].append(f"{past.row.place} as run {earlier}")

    def _remark_on(self, past: PastRun, run: RunRecord) -> None:
        place = past.row.place
        self._mention_earlier(past, run)
        if _slot(run) in self._slots and not self._earlier(run):
            self._remarks["displacing"].append(f"{place} after {self._slots[_slot(run)]}")
        self._slots[_slot(run)] = place
        if run.notes:
            self._remarks["disagreeing"].append(f"{place}: {run.notes[0].rstrip('.')}")
        if past.row.unfinished:
            self._remarks["unfinished"].append(place)
        if run.threshold_source == "unknown":
            self._remarks["unknown"].append(place)

    def notes(self) -> Iterator[str]:
        for kind, sentence in _REMARKS.items():
            if found := self._remarks.get(kind):
                yield sentence.format(runs=counted(len(found), "run"), first=found[0])
