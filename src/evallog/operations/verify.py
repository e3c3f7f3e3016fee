"""`verify`."""

import re
from collections import Counter
from collections.abc import Iterator

from evallog.basics import progress, values
from evallog.basics.wording import counted, listed, quoted
from evallog.entries.codec import Entry
from evallog.entries.events import PlanVersion, RunRecord
from evallog.errors import DatabaseError, InputError
from evallog.results import Verification
from evallog.results.shapes import Problem
from evallog.store.database import Database
from evallog.store.integrity import ChainCheck, problem, unguarded_tables
from evallog.store.reader import Reader
from evallog.store.writer import GENESIS

_MOST_PROBLEMS = 1_000


def verify(database: Database, head: str | None, recompute: bool) -> Verification:
    recompute = values.boolean(recompute, "--recompute")
    wanted = "" if head is None else str(head).strip().lower()
    if head is not None and not re.fullmatch("[0-9a-f]{12,64}", wanted):
        raise InputError(f"--head {quoted(head)} is not a digest: give 12 to 64 hex digits of one.")
    problems: list[Problem] = []
    count, found_head = 0, GENESIS.startswith(wanted)
    with database.read() as reader:
        chain, replayer = ChainCheck(reader), _Replayer(reader) if recompute else None
        for entries, wrong in chain.pages():
            found_head = found_head or any(each.digest.startswith(wanted) for each in entries)
            if replayer:
                wrong += replayer.check(entries)
            count += len(wrong)
            problems += wrong[: _MOST_PROBLEMS - len(problems)]
        unguarded = unguarded_tables(reader)
    if not found_head:
        message = (
            f"The digest {wanted} is not in the chain: the log was rewritten or shortened, or is "
            "another log."
        )
        problems.append(problem("entries", "removed", message, field="digest"))
        count += 1
    notes = [f"The append-only triggers are gone from {listed(unguarded)}."] * bool(unguarded)
    return Verification(
        ok=not count,
        entries=chain.entries,
        head=chain.head,
        problems=problems,
        problem_count=count,
        notes=[*notes, replayer.note()] if replayer else notes,
    )


class _Replayer:
    def __init__(self, reader: Reader) -> None:
        # A plain `verify` of counts needs neither numpy nor Arrow.
        from evallog.evaluation.replay import replay
        from evallog.store.prediction_files import Loader

        self._reader, self._replay, self._load = reader, replay, Loader(reader)
        self._plans: dict[tuple[str, int], PlanVersion] = {}
        self._from_rows: Counter[bool] = Counter()
        self._entries = head.number if (head := reader.head()) else None

    def check(self, page: list[Entry]) -> Iterator[Problem]:
        runs = [each.event for each in page if isinstance(each.event, RunRecord)]
        self._load.expect(data for run in runs for data in (run.validation, run.test))
        kept = self._reader.kept_among({digest for run in runs for digest in run.kept})
        for entry in page:
            progress.report("Recomputing", entry.number, self._entries)
            yield from self._check(entry, kept)

    def _check(self, entry: Entry, kept: set[str]) -> Iterator[Problem]:
        run = entry.event
        if isinstance(run, PlanVersion):
            self._plans[run.experiment, run.version] = run
        if not isinstance(run, RunRecord):
            return
        try:
            plan = self._plans[run.experiment, run.plan_version]
            differences = list(self._replay(run, plan, self._load))
        except (DatabaseError, KeyError):
            # The chain check reports damaged predictions and lost plans itself.
            return
        self._from_rows[bool(run.kept) and kept.issuperset(run.kept)] += 1
        for name, recorded, again in differences:
            found = f"is {quoted(recorded)}, but recomputes to {quoted(again)}"
            message = f"runs.{name} of run {run.id} {found}."
            yield problem("runs", "changed", message, entry.number, run.id, name)

    def note(self) -> str:
        return (
            f"Recomputed {counted(self._from_rows[True], 'run')} from kept predictions, and "
            f"{self._from_rows[False]:,} from their counts alone."
        )
