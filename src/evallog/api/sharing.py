"""`export`, the imports, `prune` and `db upgrade`: the log as a whole."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evallog import values
from evallog.api.base import Base, PathLike, experiment_name
from evallog.api.results import Result
from evallog.errors import InputError
from evallog.records import SPLITS, Json
from evallog.report.blocks import Block, Facts, Text
from evallog.store.database import NoLogYet
from evallog.wording import counted, listed


class Imported(Result):
    """How many past runs met each outcome, and in `rows` what became of each one."""

    added: int
    present: int
    refused: int
    skipped: int
    dry_run: bool
    # Which of their names each of ours was read from.
    names: dict[str, list[str]]
    rows: list[Json]
    notes: list[str]

    def __init__(self, data: Json) -> None:
        others = {"present": "already on record", "refused": "refused", "skipped": "skipped"}
        rest = listed(f"{data[key]:,} {words}" for key, words in others.items() if data[key])
        sentence = (
            f"{'Would add' if data['dry_run'] else 'Added'} {counted(data['added'], 'run')} to "
            f"{data['experiment']} from {data['source']}{rest and f'; {rest}'}."
        )
        super().__init__(data, sentence + " Nothing was written." * data["dry_run"])

    def blocks(self) -> Iterable[Block]:
        if self.names and (self.added or self.dry_run):
            yield Facts([(ours, f"from {listed(theirs)}") for ours, theirs in self.names.items()])
        yield from self._left_out("skipped", "quiet", 5)
        yield from self._left_out("refused", "error", 50)
        yield from (Text(note, "warning") for note in self.notes)
        yield Text(self._sentence, "strong")

    def _left_out(self, outcome: str, tone: str, most: int) -> Iterator[Block]:
        alike: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for row in self.rows:
            if row["outcome"] == outcome:
                model = f" [{row['model']}]" if row["model"] else ""
                alike[row["code"], row["reason"]].append(row["place"] + model)
        for (code, reason), places in list(alike.items())[:50]:
            # The reason of a malformed row opens with its place.
            where = "" if code == "malformed" else f" {listed(places, most)}"
            yield Text(f"{outcome.title()}{f' ({code})' if code else ''}{where}: {reason}", tone)
        if len(alike) > 50:
            yield Text(f"More were {outcome}. --csv and --json list every one.", tone)

    def _rows(self) -> list[Json]:
        return self.rows


class Sharing(Base):
    def export(self, file: PathLike) -> Result:
        """Write the whole log to one file, gzipped if its name ends in .gz."""
        from evallog.transfer.archive import export

        path = self._output_path(file, "an export is .jsonl. For a table, use `list --csv`.")
        with self._database.read() as reader:
            summary = export(reader, path)
        sentence = f"Exported {counted(summary['entries'], 'entry', 'entries')} to {path}."
        return Result(summary | {"file": str(path)}, f"{sentence}\nHead {summary['head']}")

    def import_log(self, file: PathLike) -> Result:
        """`import`: read an export into an empty log, or into one that the file continues."""
        from evallog.transfer.archive import Archive, import_archive

        archive = Archive(Path(os.path.expanduser(file)))
        if self._database.revision() is None and not archive.is_pipe:
            # A damaged file must not leave a new, empty database behind.
            for _ in archive:
                pass
        with self._database.write(create=True) as writer:
            summary = import_archive(writer, archive)
        sentence = (
            f"Added {counted(summary['added'], 'entry', 'entries')}; the log has "
            f"{summary['entries']:,}."
        )
        return Result(summary, f"{sentence}\nHead {summary['head']}")

    def import_table(
        self,
        experiment: str,
        file: Any,
        *,
        map: Mapping[str, str] | None = None,
        default: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        skip_malformed: bool = False,
        date_format: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Imported:
        """Bring in a spreadsheet or DataFrame of past runs, one a row, under an existing plan.

        `map` goes from our names to theirs. Refused rows raise nothing: see `refused` and `rows`.
        """
        from evallog.transfer.importing import import_runs
        from evallog.transfer.names import Naming
        from evallog.transfer.past import Interpreter
        from evallog.transfer.spreadsheet import read_table

        dry_run = values.boolean(dry_run, "--dry-run")
        skip_malformed = values.boolean(skip_malformed, "--skip-malformed")
        experiment, naming = self._planned(experiment), Naming(map)
        source = read_table(file, naming, encoding, sheet)
        reading = Interpreter(experiment, source, naming, default, date_format)
        return Imported(
            import_runs(self._database, reading, dry_run=dry_run, skip_malformed=skip_malformed)
        )

    def import_mlflow(
        self,
        experiment: str,
        uri: PathLike,
        *,
        from_experiment: str | None = None,
        map: Mapping[str, str] | None = None,
        default: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        skip_malformed: bool = False,
    ) -> Imported:
        """Bring in the runs of one MLflow experiment, under an existing plan.

        `map` goes from our names to theirs. Refused runs raise nothing: see `refused` and `rows`.
        """
        from evallog.transfer.importing import import_runs
        from evallog.transfer.mlflow_runs import read_mlflow
        from evallog.transfer.names import Naming
        from evallog.transfer.past import Interpreter

        dry_run = values.boolean(dry_run, "--dry-run")
        skip_malformed = values.boolean(skip_malformed, "--skip-malformed")
        experiment, naming = self._planned(experiment), Naming(map)
        theirs = None if from_experiment is None else str(from_experiment)
        source = read_mlflow(uri, naming, experiment, theirs, default)
        reading = Interpreter(experiment, source, naming, default)
        return Imported(
            import_runs(self._database, reading, dry_run=dry_run, skip_malformed=skip_malformed)
        )

    def _planned(self, experiment: str) -> str:
        """Asked before a source is read, which can take a while."""
        try:
            with self._database.read() as reader:
                return reader.require_plans(experiment_name(experiment))[-1].experiment
        except NoLogYet as error:
            raise InputError(
                f"Past runs come in under a plan. {error.message}", "not-found"
            ) from None

    def prune(
        self, experiment: str, *, split: str | None = None, before: values.Moment | None = None
    ) -> Result:
        """Drop the kept predictions of an experiment's runs, except what an alias needs."""
        from evallog.protocol.pruning import prune

        split = None if split is None else values.choice(split, "--split", SPLITS)
        cutoff = None if before is None else values.moment(before, "--before")
        with self._database.write() as writer:
            summary = prune(writer, experiment_name(experiment), split, cutoff)
        self._database.give_back_space()
        sentence = (
            f"Pruned the predictions of {counted(len(summary['runs']), 'run')}, freeing "
            f"{summary['bytes'] / 1e6:,.2f} MB. Kept "
            f"{counted(summary['kept_for_aliases'], 'run')} for aliases."
        )
        return Result(summary, sentence)

    def upgrade(self) -> Result:
        """`db upgrade`: bring the database to this version's schema, or create it."""
        before, after = self._database.upgrade()
        place = self._database.location
        sentence = f"Upgraded {place} from schema {before} to {after}."
        if before in (None, after):
            sentence = (
                f"{place} is up to date (schema {after})."
                if before
                else f"Created a new log at {place}"
            )
        return Result({"database": str(place), "from": before, "to": after}, sentence)

    db_upgrade = upgrade
