"""Imports past runs from a spreadsheet or MLflow.

All runs are read first, then checked against the plan, and then written in one transaction.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, get_args

from evallog.basics import progress, values
from evallog.basics.messages import option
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

_Remark = Literal["disagreeing", "changed", "displacing", "unfinished", "unknown"]


def _remark(kind: _Remark, places: list[str]) -> str:
    """Return the text of one note about an import, worded once for all the rows that it
    concerns.
    """
    runs, first = counted(len(places), "run"), places[0]
    sentences: dict[_Remark, str] = {
        "disagreeing": f"Counts and other numbers disagree in {runs}, first in {first}.",
        "changed": f"{runs} came in before with other values, first {first}. Runs are never "
        "edited: retract those that are superseded.",
        "displacing": f"Model, params, seed and data repeat in {runs}, first in {first}, and "
        "`compare` counts only the later. If another column tells them apart, make it a param "
        f"with {option('map', {'params.K': 'NAME'})}.",
        "unfinished": f"{runs} failed or never ended in MLflow, first {first}. The tag "
        "mlflow_status says which.",
        "unknown": f"No threshold source is stated for {runs}, so it is `unknown`. If you know "
        f"it, give {option('map', {'threshold_source': 'NAME'})} or "
        f"{option('default', {'threshold_source': 'SOURCE'})}.",
    }
    return sentences[kind]


class Import:
    """One call of `import-table` or `import-mlflow`, with the options that both share."""

    def __init__(
        self,
        database: Database,
        experiment: str,
        mapping: Mapping[str, str] | None,
        default: Mapping[str, Any] | None,
        dry_run: bool,
        skip_malformed: bool,
    ) -> None:
        self._dry_run = values.boolean(dry_run, option("dry_run"))
        self._skip_malformed = values.boolean(skip_malformed, option("skip_malformed"))
        # The plan is looked up before the source is read, which can take a while.
        try:
            with database.read() as reader:
                self._name = Experiment(reader, values.experiment(experiment)).name
        except NoLogYet as error:
            raise InputError(
                f"Past runs can only be imported under a plan. {error.message}", "not-found"
            ) from None
        self._database, self._naming, self._default = database, Naming(mapping), default

    def table(
        self, file: Any, encoding: str | None, sheet: str | None, date_format: str | None
    ) -> Imported:
        source = read_table(file, self._naming, encoding, sheet)
        return self._run(RowParser(self._name, source, self._naming, self._default, date_format))

    def mlflow(self, uri: values.PathLike, from_experiment: str | None) -> Imported:
        from_experiment = values.optional(str, from_experiment)
        source = read_mlflow(uri, self._naming, self._name, from_experiment, self._default)
        return self._run(RowParser(self._name, source, self._naming, self._default))

    def _run(self, parser: RowParser) -> Imported:
        read = _read_all(parser, self._skip_malformed)
        past = [item for item in read if isinstance(item, PastRun)]
        # Oldest first where the dates tell, since of two runs with one seed the later counts.
        past.sort(key=lambda run: run.origin["at"] or "")
        with self._database.read() if self._dry_run else self._database.write() as log:
            importer = _Importer(Experiment(log, self._name))
            with log.batched() if isinstance(log, Writer) else nullcontext():
                done = {id(run): importer.add(run) for run in progress.tracked(past, "Importing")}
        rows = [done[id(item)] if isinstance(item, PastRun) else item for item in read]
        tally = Counter(row["outcome"] for row in rows)
        return Imported(
            experiment=self._name,
            source=parser.source.name,
            dry_run=self._dry_run,
            added=tally["added"],
            present=tally["present"],
            refused=tally["refused"],
            skipped=tally["skipped"],
            names=_names_used([run.row for run in past]),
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
    any_valid = any(isinstance(item, PastRun) for item in read)
    if errors and not (skip_malformed and any_valid):
        more = f" In all, {len(errors):,} runs are malformed." if len(errors) > 1 else ""
        advice = f" {option('skip_malformed', True)} brings in the rest." if any_valid else ""
        raise InputError(f"{errors[0].message}{more} Nothing was imported.{advice}", errors[0].code)
    return read


def _names_used(rows: list[Row]) -> dict[str, list[str]]:
    used: dict[str, dict[str, None]] = defaultdict(dict)
    for layout in {id(row.layout): row.layout for row in rows}.values():
        settings = {"params": layout.params.values(), "tags": layout.tags.values()}
        for field, names in (layout.fields | settings).items():
            used[field] |= dict.fromkeys(names)
    return {field: list(names) for field, names in used.items() if names}


def _slot(run: RunRecord) -> Hashable:
    """Return a key of a run's candidate model, seed, split and rows.

    Among runs with an equal key, `compare` counts only the latest.
    """
    return run.candidate, run.seed, run.split, run.data.fingerprint


class _Importer:
    """Checks each past run against the plan. With a writer, it writes the run or its refusal."""

    def __init__(self, experiment: Experiment) -> None:
        self._log, self._plan = experiment.reader, experiment.plans[-1]
        refusals, standing = experiment.events(Refusal), experiment.standing
        self._refused = {
            (refusal.code, refusal.origin.get("identity")) for refusal in refusals if refusal.origin
        }
        self._slots = {_slot(run): f"run {run.id}" for run in standing}
        self._by_source_id = {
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
        self._remarks: dict[_Remark, list[str]] = defaultdict(list)

    def add(self, past: PastRun) -> ImportedRow:
        """Import one past run, unless it is on record or refused, and say what became of it."""
        run = reported_run(past.info, self._plan, past.numbers)
        # A row that gains a threshold source is a new statement, and comes in as a new run.
        key = f"{past.origin['id'] or self._ordinal(past, run)}/{past.info.source}"
        origin: Origin = {**past.origin, "key": key}
        run = replace(
            run.with_decision(git=past.row.git),
            origin=origin,
            measurement=run.measurement._replace(**past.areas),
            metrics={name: past.areas.get(name, value) for name, value in run.metrics.items()},
            notes=past.notes,
        )
        identity, place = identity_of(run, key), past.row.place
        row = ImportedRow(
            place=place, outcome="added", model=run.model, run=None, code=None, reason=None
        )
        earlier = self._by_source_id.get((origin["id"] or "", run.split))
        # Asked first, so that a later amendment does not refuse what is already on record.
        if identity not in self._seen and identity in self._present:
            self._seen[identity] = place
            run_id, retracted = self._present[identity]
            reason = (
                "The run came in before and was retracted. It stays retracted."
                if retracted
                else None
            )
            return {**row, "outcome": "present", "run": run_id, "reason": reason}
        refusal = self._refusal(past)
        if not refusal and identity in self._seen:
            return {
                **row,
                "outcome": "skipped",
                "reason": f"The row repeats {self._seen[identity]}.",
            }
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
        """Return a number from 1 that tells an imported run from otherwise identical imported runs.

        Spreadsheet rows that describe the same run get different numbers if their date, user, tags
        or note differ. Unlike a line number, this number survives sorting the sheet and adding
        other rows.
        """
        alike = self._lookalikes[identity_of(run, run.threshold_source)]
        rest = values.canonical([past.origin["at"], past.origin["by"], run.tags, run.note])
        return alike.setdefault(rest, len(alike) + 1)

    def _refusal(self, past: PastRun) -> Refused | None:
        terms = self._plan.terms
        if past.info.source == "test":
            return Refused(
                "The run's threshold was tuned on test, which makes its scores look too good. "
                f"Record its predictions with {option('validation')} and {option('test')} instead.",
                "tuned-on-test",
            )
        if past.beta not in (None, terms.beta):
            return Refused(
                f"The run states β {past.beta:g}, and the plan has β {terms.beta:g}. Import it "
                "under a plan with that β. If its beta is something else, such as an optimiser's, "
                f"give {option('map', {'beta': ''})}, which reads no β.",
                "plan-conflict",
            )
        if terms.require_verified:
            return Refused(
                f"The plan has {option('require_verified', True)}, and evallog cannot verify the "
                "threshold of an imported run. Record its predictions with "
                f"{option('validation')} and {option('test')}, or import it under another plan.",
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
        for kind in get_args(_Remark):
            if places := self._remarks.get(kind):
                yield _remark(kind, places)
