"""`export`, `import`, `prune` and `db upgrade`: the log as a whole."""

import os
from pathlib import Path

from evallog import values
from evallog.api.base import Base, PathLike, experiment_name
from evallog.api.results import Result
from evallog.records import SPLITS
from evallog.wording import counted


class Sharing(Base):
    def export(self, file: PathLike) -> Result:
        """Write the whole log to one file, gzipped if its name ends in .gz."""
        from evallog.transfer.archive import export

        path = self._output_path(file)
        with self._database.read() as reader:
            summary = export(reader, path)
        sentence = f"Exported {counted(summary['entries'], 'entry', 'entries')} to {path}."
        return Result(summary | {"file": str(path)}, f"{sentence}\nHead {summary['head']}")

    def import_log(self, file: PathLike) -> Result:
        """`import`: read an export into an empty log, or into one that the file continues."""
        from evallog.transfer.archive import Archive, import_archive

        archive = Archive(Path(os.path.expanduser(file)))
        if self._database.revision() is None:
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
