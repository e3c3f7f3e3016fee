"""The `verify` operation, which checks that nothing in the log was changed or removed."""

import re
from collections.abc import Iterator

from evallog.basics import progress, values
from evallog.basics.collector import seldom_collecting
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted
from evallog.entries.codec import Entry
from evallog.entries.events import PlanVersion, RunRecord
from evallog.errors import DatabaseError, InputError
from evallog.operations.reviewers import OWN_WORD
from evallog.results import Verification
from evallog.results.shapes import Problem
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.integrity import ChainCheck, lost_triggers, problem
from evallog.store.oversight import Oversight
from evallog.store.reader import Reader
from evallog.store.writer import GENESIS

# Further problems are only counted. A judgement: nobody reads more, and memory stays small.
_MOST_PROBLEMS = 1_000


@seldom_collecting()
def verify(database: Database, head: str | None, recompute: bool) -> Verification:
    """Check the log's hash chain and typed tables, and return the problems that are found.

    `head` is a digest noted earlier, which must still be in the chain. With `recompute`, each run's
    figures are also worked out again from its kept predictions or counts.
    """
    recompute = values.boolean(recompute, option("recompute"))
    wanted = "" if head is None else str(head).strip().lower()
    if head is not None and not re.fullmatch("[0-9a-f]{12,64}", wanted):
        raise InputError(
            f"{option('head')} is {quoted(head)}, which is not a digest. Give 12 to 64 hex "
            "digits of the head that an earlier `verify` or report showed."
        )
    problems: list[Problem] = []
    count, found_head = 0, GENESIS.startswith(wanted)
    with database.read() as reader:
        chain, replayer = ChainCheck(reader), _Replayer(reader) if recompute else None
        for entries, wrong in chain.pages():
            found_head = found_head or any(entry.digest.startswith(wanted) for entry in entries)
            if replayer:
                wrong += replayer.check(entries)
            count += len(wrong)
            problems += wrong[: _MOST_PROBLEMS - len(problems)]
        lost, notes = lost_triggers(reader), []
        # A damaged log cannot be trusted to say who its reviewers are.
        if not count:
            names = reader.experiments()
            notes = _notes_on_logins(reader, names, lost_trigger=lost.login)
            problems = list(_round_the_gate(reader, names))
            count = len(problems)
    if not found_head:
        message = (
            f"The digest {wanted} is not in the chain: the log was rewritten or shortened, or is "
            "another log."
        )
        problems.append(problem("entries", "removed", message, field="digest"))
        count += 1
    if lost.unguarded:
        notes.append(
            f"The append-only triggers are gone from {listed(lost.unguarded)}, so the database "
            "no longer stops changes to those tables. Export the log and import it into a new "
            "database to get them back."
        )
    if replayer:
        notes.append(replayer.note())
    return Verification(
        ok=not count,
        entries=chain.entries,
        head=chain.head,
        problems=problems,
        problem_count=count,
        notes=notes,
    )


def _round_the_gate(reader: Reader, experiments: list[str]) -> Iterator[Problem]:
    """Yield a problem for each log entry that needed a reviewer but was made without one.

    An entry that a reviewer has accepted since then is skipped.
    """
    for name in experiments:
        for breach in Oversight(Experiment(reader, name)).open_breaches:
            message = f"{breach.detail} `evallog audit` says what to do in {quoted(name)}."
            yield problem("entries", "added", message, breach.entry, breach.run_id, "login")


def _notes_on_logins(reader: Reader, experiments: list[str], *, lost_trigger: bool) -> list[str]:
    """Return a note if a log has reviewers and nothing vouches for who made its entries."""
    if lost_trigger:
        return [
            "The trigger entries_login is missing or disabled, so the server no longer vouches for "
            "who adds entries. Export the log and import it into a new database to get it back."
        ]
    reviewed = any(reader.plans(name)[-1].reviewers for name in experiments)
    return [OWN_WORD] if reviewed and not reader.on_server else []


class _Replayer:
    """Works out each run's figures again, and reports those that differ from the recorded ones."""

    def __init__(self, reader: Reader) -> None:
        # A plain `verify` of counts needs neither numpy nor Arrow.
        from evallog.evaluation.replay import replay
        from evallog.store.prediction_files import Loader

        self._reader, self._replay, self._load = reader, replay, Loader(reader)
        self._plans: dict[str, dict[int, PlanVersion]] = {}
        self._runs_from_predictions = self._runs_from_counts = 0
        self._entries = head.number if (head := reader.head()) else None

    def check(self, page: list[Entry]) -> Iterator[Problem]:
        """Yield a problem for each figure in a page of entries that recomputes to another value."""
        runs = [entry.event for entry in page if isinstance(entry.event, RunRecord)]
        self._load.expect(data for run in runs for data in (run.validation, run.test))
        kept = self._reader.kept_among({digest for run in runs for digest in run.kept})
        for entry in page:
            progress.report("Recomputing", entry.number, self._entries)
            yield from self._check(entry, kept)

    def _check(self, entry: Entry, kept: set[str]) -> Iterator[Problem]:
        run = entry.event
        if isinstance(run, PlanVersion):
            self._plans.setdefault(run.experiment, {})[run.version] = run
        if not isinstance(run, RunRecord):
            return
        try:
            differences = list(self._differences(run, self._plans[run.experiment]))
        except (DatabaseError, KeyError):
            # The chain check reports damaged predictions and lost plans itself.
            return
        if run.kept and kept.issuperset(run.kept):
            self._runs_from_predictions += 1
        else:
            self._runs_from_counts += 1
        for name, recorded, recomputed in differences:
            found = f"is {quoted(recorded)}, but recomputes to {quoted(recomputed)}"
            message = f"runs.{name} of run {run.id} {found}."
            yield problem("runs", "changed", message, entry.number, run.id, name)

    def _differences(
        self, run: RunRecord, plans: dict[int, PlanVersion]
    ) -> Iterator[tuple[str, object, object]]:
        if run.multi_label:
            from evallog.evaluation.label_replay import replay_labels

            return replay_labels(run, plans, self._load.labels)
        version = run.choice.get("plan_version") if run.choice else None
        chosen_under = plans[version] if version else None
        return self._replay(run, plans[run.plan_version], self._load, chosen_under)

    def note(self) -> str:
        """Return a sentence on how many runs were recomputed, and from what."""
        return (
            f"Recomputed {counted(self._runs_from_predictions, 'run')} from kept predictions, and "
            f"{self._runs_from_counts:,} from their counts alone."
        )
