"""Past runs into the log: all are read first, then checked, then written in one transaction."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from evallog.basics import progress, values
from evallog.basics.wording import counted
from evallog.entries.events import Refusal, RunRecord
from evallog.errors import InputError, Refused
from evallog.evaluation.runs import identity_of, reported_run, run_id_of
from evallog.operations.record import keep_refusal
from evallog.results import Imported
from evallog.results.shapes import ImportedRow, Origin
from evallog.store.database import Database, NoLogYet
from evallog.store.experiment import Experiment
from evallog.store.writer import Writer
from evallog.transfer.mlflow_runs import read_mlflow
from evallog.transfer.names import Naming
from evallog.transfer.row_parser import PastRun, Row, RowParser
from evallog.transfer.spreadsheet import read_table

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


class Import:
    def __init__(
        self,
        database: Database,
        experiment: str,
        mapping: Mapping[str, str] | None,
        default: Mapping[str, Any] | None,
        dry_run: bool,
        skip_malformed: bool,
    ) -> None:
        self._dry_run = values.boolean(dry_run, "--dry-run")
        self._skip_malformed = values.boolean(skip_malformed, "--skip-malformed")
        # Asked before a source is read, which can take a while.
        try:
            with database.read() as reader:
                self._name = Experiment(reader, values.experiment(experiment)).name
        except NoLogYet as error:
            raise InputError(
                f"Past runs come in under a plan. {error.message}", "not-found"
            ) from None
        self._database, self._naming, self._default = database, Naming(mapping), default

    def table(
        self, file: Any, encoding: str | None, sheet: str | None, date_format: str | None
    ) -> Imported:
        source = read_table(file, self._naming, encoding, sheet)
        return self._run(RowParser(self._name, source, self._naming, self._default, date_format))

    def mlflow(self, uri: values.PathLike, theirs: str | None) -> Imported:
        theirs = values.optional(str, theirs)
        source = read_mlflow(uri, self._naming, self._name, theirs, self._default)
        return self._run(RowParser(self._name, source, self._naming, self._default))

    def _run(self, parser: RowParser) -> Imported:
        read = _read_all(parser, self._skip_malformed)
        past = [each for each in read if isinstance(each, PastRun)]
        # Oldest first where the dates tell, since of two runs with one seed the later counts.
        past.sort(key=lambda each: each.origin["at"] or "")
        with self._database.read() if self._dry_run else self._database.write() as log:
            importer = _Importer(Experiment(log, self._name))
            with log.batched() if isinstance(log, Writer) else nullcontext():
                done = {id(e): importer.add(e) for e in progress.tracked(past, "Importing")}
        rows = [done[id(each)] if isinstance(each, PastRun) else each for each in read]
        tally = Counter(row["outcome"] for row in rows)
        return Imported(
            experiment=self._name,
            source=parser.source.name,
            dry_run=self._dry_run,
            added=tally["added"],
            present=tally["present"],
            refused=tally["refused"],
            skipped=tally["skipped"],
            names=_names_used([each.row for each in past]),
            rows=rows,
            notes=list(importer.notes()),
        )


def _skipped(row: Row, reason: str, code: str | None = None) -> ImportedRow:
    return ImportedRow(
        place=row.place, outcome="skipped", model=None, run=None, code=code, reason=reason
    )


def _read_all(parser: RowParser, skip_malformed: bool) -> list[PastRun | ImportedRow]:
    read: list[PastRun | ImportedRow] = []
    errors: list[InputError] = []
    for row in progress.tracked(parser.source.rows, "Checking"):
        try:
            run = parser.read(row)
            read.append(_skipped(row, run) if isinstance(run, str) else run)
        except InputError as error:
            errors.append(error)
            reason = error.message.removeprefix(f"{parser.source.name}, ")
            read.append(_skipped(row, reason, "malformed"))
    any_valid = any(isinstance(each, PastRun) for each in read)
    if errors and not (skip_malformed and any_valid):
        more = f" In all, {len(errors):,} runs are malformed." if len(errors) > 1 else ""
        advice = " --skip-malformed brings in the rest." if any_valid else ""
        raise InputError(f"{errors[0].message}{more} Nothing was imported.{advice}", errors[0].code)
    return read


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


class _Importer:
    """Checks each past run against the plan. With a writer, it writes the run or its refusal."""

    def __init__(self, experiment: Experiment) -> None:
        self._log, self._plan = experiment.reader, experiment.plans[-1]
        refusals, standing = experiment.events(Refusal), experiment.standing
        self._refused = {(r.code, r.origin.get("identity")) for r in refusals if r.origin}
        self._slots = {_slot(run): f"run {run.id}" for run in standing}
        self._by_their_id = {
            (run.origin["id"], run.split): run.id
            for run in standing
            if run.origin and run.origin["id"]
        }
        # By identity: the first run that has it, and whether that is retracted.
        self._present = {
            run.identity: (run.id, run.id in experiment.retractions)
            for run in reversed(experiment.runs)
        }
        self._lookalikes: dict[str, dict[str, int]] = defaultdict(dict)
        self._seen: dict[str, str] = {}
        self._remarks: dict[str, list[str]] = defaultdict(list)

    def add(self, past: PastRun) -> ImportedRow:
        run = reported_run(past.info, self._plan, past.numbers)
        # A row that gains a threshold source is a new statement, and comes in as a new run.
        key = f"{past.origin['id'] or self._ordinal(past, run)}/{past.info.source}"
        origin: Origin = {**past.origin, "key": key}
        run = replace(
            run,
            origin=origin,
            measurement=run.measurement._replace(**past.areas),
            metrics={name: past.areas.get(name, value) for name, value in run.metrics.items()},
            git=past.row.git,
            notes=past.notes,
        )
        identity, place = identity_of(run, key), past.row.place
        row = ImportedRow(
            place=place, outcome="added", model=run.model, run=None, code=None, reason=None
        )
        earlier = self._by_their_id.get((origin["id"] or "", run.split))
        # Asked first, so that a later amendment does not refuse what is already on record.
        if identity not in self._seen and identity in self._present:
            self._seen[identity] = place
            run_id, retracted = self._present[identity]
            reason = "It stays retracted." if retracted else None
            return {**row, "outcome": "present", "run": run_id, "reason": reason}
        refusal = self._refusal(past)
        if not refusal and identity in self._seen:
            return {**row, "outcome": "skipped", "reason": f"It repeats {self._seen[identity]}."}
        if earlier:
            self._remarks["changed"].append(f"{place} as run {earlier}")
        if refusal:
            if isinstance(self._log, Writer) and (refusal.code, identity) not in self._refused:
                self._refused.add((refusal.code, identity))
                info = replace(past.info, origin={**origin, "identity": identity})
                keep_refusal(self._log, refusal, info, past.beta)
            return {**row, "outcome": "refused", "code": refusal.code, "reason": refusal.message}
        self._seen[identity] = place
        self._remark_on(past, run, bool(earlier))
        if isinstance(self._log, Writer):
            row["run"] = run_id = run_id_of(identity)
            self._log.append(replace(run, identity=identity, id=run_id))
        return row

    def _ordinal(self, past: PastRun, run: RunRecord) -> int:
        """Tells apart rows that differ only in what is no part of a run's identity.

        Unlike a line number, it survives sorting the sheet, adding rows and editing notes.
        """
        alike = self._lookalikes[identity_of(run, run.threshold_source)]
        rest = values.canonical([past.origin["at"], past.origin["by"], run.tags, run.note])
        return alike.setdefault(rest, len(alike) + 1)

    def _refusal(self, past: PastRun) -> Refused | None:
        terms = self._plan.terms
        if past.info.source == "test":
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

    def _remark_on(self, past: PastRun, run: RunRecord, changed: bool) -> None:
        place = past.row.place
        if _slot(run) in self._slots and not changed:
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
