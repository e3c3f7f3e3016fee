"""Answers the questions that the rest of evallog asks about the log's contents."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Select, bindparam, exists, func, or_, select

from evallog.basics import progress, values
from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.wording import listed, quoted, suggestion
from evallog.entries.codec import KIND_OF, KINDS, Entry, UnknownFact
from evallog.entries.events import DataSet, Event, PlanVersion, Prune, RunRecord
from evallog.errors import DatabaseError, InputError
from evallog.results.shapes import AliasRow
from evallog.store.schema import entries, plans, prediction_uses, predictions, promotions, runs

E = TypeVar("E", bound=Event)
T = TypeVar("T")

# Entries in a page, and values in a statement. Old versions of SQLite take at most 999 values.
_PAGE = 500
# Stored files are fetched together up to this size. A judgement: it saves round trips to a distant
# server, and takes little memory.
BATCH_BYTES = 16 * 2**20
_ENTRIES = select(entries.c.number, entries.c.body, entries.c.digest, entries.c.login)
_RUNS = _ENTRIES.join(runs, runs.c.entry == entries.c.number).order_by(runs.c.entry)
_SIZES = select(predictions.c.digest, func.sum(func.length(predictions.c.data))).group_by(
    predictions.c.digest
)
_DIGESTS = predictions.c.digest.in_(bindparam("digests", expanding=True))
_PARTS = select(predictions.c.digest, predictions.c.part, predictions.c.data).where(_DIGESTS)
_KEPT = select(predictions.c.digest).where(_DIGESTS)
# Built once, because recording in a loop runs them for every run.
_PLANS = (
    _ENTRIES.join(plans, plans.c.entry == entries.c.number)
    .where(plans.c.experiment == bindparam("experiment"))
    .order_by(plans.c.version)
)
_BY_ID = _RUNS.where(runs.c.id == bindparam("id"))
_OF_KIND = _ENTRIES.where(
    entries.c.experiment == bindparam("experiment"), entries.c.kind == bindparam("kind")
).order_by(entries.c.number)
_NUMBERED = _ENTRIES.where(entries.c.number.in_(bindparam("numbers", expanding=True)))
# Entries of these kinds are small and mostly few, and most commands need several of the kinds. One
# query for all of them saves round trips to a distant server.
_SMALL_KINDS = [kind for kind in KINDS if kind not in ("plan", "run", "submission", "comparison")]
_SMALL_ENTRIES = _ENTRIES.add_columns(entries.c.kind).where(
    entries.c.experiment == bindparam("experiment"), entries.c.kind.in_(_SMALL_KINDS)
)
# The last entry that names a file of predictions says whether it is needed or pruned.
_LATER = prediction_uses.alias()
_LAST_USES = select(prediction_uses.c.digest).where(
    ~exists().where(
        _LATER.c.digest == prediction_uses.c.digest, _LATER.c.entry > prediction_uses.c.entry
    )
)
NEEDED_FILES = _LAST_USES.where(~prediction_uses.c.pruned)
PRUNED_FILES = _LAST_USES.where(prediction_uses.c.pruned)


def in_pages(items: Iterable[T], size: int = _PAGE) -> Iterator[list[T]]:
    """Yield the items in lists that are short enough for one SQL statement."""
    rest = iter(items)
    while page := list(islice(rest, size)):
        yield page


def newer_evallog(entry: Entry, unknown: UnknownFact) -> DatabaseError:
    """Return the error for an entry that holds something only a newer evallog knows."""
    return DatabaseError(
        f"Entry {entry.number} was written by a newer evallog: this version does not know "
        f"{unknown}. Nothing was changed. Upgrade evallog.",
        "database-newer",
    )


def _decoded(entry: Entry, kind: type[E]) -> E:
    """Return an entry's event, or raise if the entry is damaged or from a newer evallog."""
    try:
        if isinstance(entry.event, kind):
            return entry.event
    except UnknownFact as unknown:
        raise newer_evallog(entry, unknown) from None
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise DatabaseError(
        f"Entry {entry.number} of the log is damaged, so it cannot be read. Run `evallog verify` "
        "to see what was changed, and restore a backup or an export.",
        "database-damaged",
    )


@lru_cache(256)
def _plan(entry: Entry) -> PlanVersion:
    """Decode the entry of a plan, with a cache because every write reads the plan again."""
    return _decoded(entry, PlanVersion)


class Reader:
    """The queries that can be made on the log within one transaction."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._plans: dict[str, list[PlanVersion]] = {}
        # The small entries of the experiment that was last asked for, by experiment and kind.
        self._small_entries: dict[str, dict[str, list[Entry]]] = {}
        # The experiment whose runs were last read in full, and those runs by entry number.
        self._decoded_experiment: str | None = None
        self._decoded_runs: dict[int, RunRecord] = {}
        self._decoded_by_id: dict[str, RunRecord] = {}

    def _remember(self, found: list[Any], whole_experiment: str | None) -> None:
        self._decoded_experiment = whole_experiment
        self._decoded_runs = {run.entry: run for run in found}
        self._decoded_by_id = {run.id: run for run in found}

    def _entries(self, query: Select[Any, Any, Any], **parameters: Any) -> list[Entry]:
        return [Entry(*row) for row in self.connection.execute(query, parameters)]

    def _runs(self, *conditions: Any) -> list[RunRecord]:
        """Return the runs that meet some SQL conditions, oldest first, reusing decoded runs."""
        if not self._decoded_runs:
            entries_found = self._entries(_RUNS.where(*conditions))
            return [_decoded(entry, RunRecord) for entry in entries_found]
        query = select(runs.c.entry).where(*conditions).order_by(runs.c.entry)
        return self._runs_numbered(self.connection.execute(query).scalars().all())

    def runs_at(self, numbers: Iterable[int]) -> list[RunRecord]:
        """Return the runs with these entry numbers, oldest first, and keep them for reuse."""
        found = self._runs_numbered(sorted(numbers))
        self._remember(found, None)
        return found

    def _runs_numbered(self, numbers: Sequence[int]) -> list[RunRecord]:
        new_numbers = [number for number in numbers if number not in self._decoded_runs]
        new_runs = {
            entry.number: _decoded(entry, RunRecord)
            for page in in_pages(new_numbers)
            for entry in self._entries(_NUMBERED, numbers=page)
        }
        return [self._decoded_runs.get(number) or new_runs[number] for number in numbers]

    def has_read_runs(self, experiment: str) -> bool:
        """Return whether all runs of an experiment are already decoded and in memory."""
        return self._decoded_experiment == experiment

    @property
    def on_server(self) -> bool:
        """Return whether the log is on Postgres, where the server knows who is logged in."""
        return self.connection.dialect.name == "postgresql"

    def login(self) -> str | None:
        """Return the Postgres login of this connection, whatever SET ROLE says. SQLite has none."""
        if not self.on_server:
            return None
        # A connection's login never changes, so the server is asked only once.
        remembered = self.connection.info
        if "login" not in remembered:
            remembered["login"] = self.connection.exec_driver_sql("SELECT session_user").scalar()
        return str(remembered["login"])

    def login_roles(self) -> set[str]:
        """Return the names of the roles that can log in to the Postgres server."""
        query = "SELECT rolname FROM pg_roles WHERE rolcanlogin"
        return set(self.connection.exec_driver_sql(query).scalars())

    def head(self) -> Entry | None:
        """Return the log's last entry, or None if the log is empty."""
        return next(iter(self._entries(_ENTRIES.order_by(entries.c.number.desc()).limit(1))), None)

    def entry(self, number: int) -> Entry | None:
        return next(iter(self._entries(_ENTRIES.where(entries.c.number == number))), None)

    def pages(self) -> Iterator[list[Entry]]:
        """Yield all entries of the log in order, a few hundred at a time."""
        query = first = _ENTRIES.order_by(entries.c.number).limit(_PAGE)
        while page := self._entries(query):
            yield page
            query = first.where(entries.c.number > page[-1].number)

    def events(self, experiment: str, kind: type[E]) -> list[E]:
        """Return an experiment's events of one kind, oldest first."""
        if KIND_OF[kind] in _SMALL_KINDS:
            return [_decoded(entry, kind) for entry in self._small(experiment)[KIND_OF[kind]]]
        rows = self.connection.execute(_OF_KIND, {"experiment": experiment, "kind": KIND_OF[kind]})
        # One at a time, so that an entry's parsed JSON is let go as soon as it is decoded.
        found: list[E] = []
        for page in rows.partitions(_PAGE):
            progress.report(f"Reading {experiment}", len(found))
            found += (_decoded(Entry(*row), kind) for row in page)
        if kind is RunRecord:
            self._remember(found, experiment)
        return found

    def _small(self, experiment: str) -> dict[str, list[Entry]]:
        """Return an experiment's small entries by their kind, oldest first."""
        if experiment not in self._small_entries:
            by_kind = defaultdict(list)
            rows = self.connection.execute(_SMALL_ENTRIES, {"experiment": experiment})
            for *stored, kind in sorted(rows, key=lambda row: row.number):
                by_kind[kind].append(Entry(*stored))
            self._small_entries = {experiment: by_kind}
        return self._small_entries[experiment]

    def small_events(self, experiment: str) -> list[Event]:
        """Return an experiment's events other than plans, runs, submissions and comparisons."""
        by_kind = self._small(experiment).values()
        return [_decoded(entry, Event) for of_kind in by_kind for entry in of_kind]

    def other_events(self, experiment: str) -> list[Event]:
        """Return all of an experiment's events except its plans and runs, oldest first."""
        wanted = (entries.c.experiment == experiment) & entries.c.kind.not_in(["plan", "run"])
        found = [_decoded(entry, Event) for entry in self._entries(_ENTRIES.where(wanted))]
        return sorted(found, key=lambda event: event.entry)

    def last_entry_at(self, as_of: values.Moment | None) -> int | None:
        """Return the number of the last entry made by a given time, or None if no time is given."""
        if as_of is None:
            return None
        moment = values.moment(as_of, option("as_of"), end_of_day=True)
        query = (
            select(entries.c.number)
            .where(entries.c.recorded_at <= moment)
            .order_by(entries.c.recorded_at.desc(), entries.c.number.desc())
        )
        return self.connection.execute(query.limit(1)).scalar() or 0

    def experiments(self, until: int | None = None) -> list[str]:
        """Return the names of the experiments that have a plan: now, or by the entry `until`."""
        query = select(plans.c.experiment).distinct()
        if until is not None:
            query = query.where(plans.c.entry <= until)
        return sorted(self.connection.execute(query).scalars())

    def models(self, experiment: str) -> list[str]:
        query = select(runs.c.model).where(runs.c.experiment == experiment).distinct()
        return sorted(self.connection.execute(query).scalars())

    def plans(self, experiment: str) -> list[PlanVersion]:
        """Return every version of an experiment's plan, oldest first."""
        if experiment not in self._plans:
            self._plans[experiment] = list(map(_plan, self._entries(_PLANS, experiment=experiment)))
        return list(self._plans[experiment])

    def require_plans(self, experiment: str) -> list[PlanVersion]:
        """Return every version of an experiment's plan, or raise if the experiment is unknown."""
        if found := self.plans(experiment):
            return found
        known = self.experiments()
        others = f" The log has {listed(map(quoted, known))}." if known else ""
        raise InputError(
            f"There is no experiment {quoted(experiment)}."
            f"{suggestion(experiment, known) or others} "
            "A new one starts with `evallog plan EXPERIMENT --beta B --rationale WHY`.",
            "not-found",
        )

    def runs_of_model(self, experiment: str, model: str) -> list[RunRecord]:
        return self._runs(runs.c.experiment == experiment, runs.c.model == model)

    def runs_with_scores(self, digest: str) -> list[RunRecord]:
        return self._runs(runs.c.scores_digest == digest)

    def runs_with_scores_of(self, experiment: str) -> list[RunRecord]:
        """Return the runs of any experiment that share their test scores with this experiment."""
        local = runs.alias()
        digests = select(local.c.scores_digest).where(local.c.experiment == experiment)
        return self._runs(runs.c.scores_digest.in_(digests))

    def runs_validated_on(self, experiment: str, fingerprint: str) -> list[RunRecord]:
        return self._runs(runs.c.experiment == experiment, runs.c.validation_set == fingerprint)

    def _first_sightings(self, condition: Any) -> list[RunRecord]:
        """Return the earliest run for each distinct combination of plan version, data sets and
        scores.
        """
        alike = runs.c["experiment", "plan_version", "test_set", "validation_set", "scores_digest"]
        # The join follows the foreign key from a run to its version of the plan.
        firsts = select(func.min(runs.c.entry)).join_from(plans, runs).where(condition)
        return self._runs(runs.c.entry.in_(firsts.group_by(*alike)))

    def data_sets(self) -> list[DataSet]:
        """Return the validation and test sets that any run in the log has used."""
        firsts = select(func.min(runs.c.entry)).group_by(runs.c.test_set, runs.c.validation_set)
        found = self._runs(runs.c.entry.in_(firsts))
        return [data for run in found for data in (run.validation, run.test) if data]

    def sightings_under(self, experiment: str, versions: Collection[int]) -> list[RunRecord]:
        """Return the earliest run for each distinct pair of test set and scores, under given plan
        versions.
        """
        wanted = (plans.c.experiment == experiment) & plans.c.version.in_(versions)
        return self._first_sightings(wanted) if versions else []

    def sightings_elsewhere(self, experiment: str, terms: Terms) -> list[RunRecord]:
        """Return other experiments' earliest run for each distinct pair of test set and scores.

        Only experiments whose plan has another β or metric than `terms` are included.
        """
        differs = or_(plans.c.beta != terms.beta, plans.c.metric != terms.metric)
        other = (plans.c.experiment != experiment) & differs
        anywhere = self.connection.execute(select(exists().where(other))).scalar()
        return self._first_sightings(other) if anywhere else []

    def run(self, run_id: str) -> RunRecord | None:
        if run_id in self._decoded_by_id:
            return self._decoded_by_id[run_id]
        found = self._entries(_BY_ID, id=run_id)
        return _decoded(found[0], RunRecord) if found else None

    def find_run(self, reference: str, until: int | None = None) -> RunRecord:
        """Return the run that a user named by its id, the start of its id, or EXPERIMENT@ALIAS.

        With `until`, an alias means the run that held the alias after the entry of that number.
        """
        prefix = self.holder(reference, until) if "@" in reference else reference.lower()
        found = []
        if re.fullmatch("[0-9a-f]{12}", prefix):
            found = [prefix]
        elif re.fullmatch("[0-9a-f]+", prefix):
            query = select(runs.c.id).where(runs.c.id.between(prefix, prefix.ljust(64, "f")))
            if self.connection.dialect.name == "postgresql":
                # A range would depend on the server's collation.
                query = select(runs.c.id).where(runs.c.id.startswith(prefix))
            found = sorted(self.connection.execute(query.limit(6)).scalars())
        if len(found) > 1:
            raise InputError(
                f"{quoted(reference)} is the start of several runs' ids, such as "
                f"{listed(found[:5])}. Give more of the id."
            )
        if found and (run := self.run(found[0])):
            return run
        raise InputError(
            f"There is no run {quoted(reference)}. Give an id from `evallog list`, the start of "
            "one, or EXPERIMENT@ALIAS.",
            "not-found",
        )

    def holder(self, reference: str, until: int | None = None) -> str:
        """Return the id of the run that holds EXPERIMENT@ALIAS, or raise if no run does."""
        experiment, _, alias = reference.rpartition("@")
        self.require_plans(experiment)
        held = {row["alias"]: row["run"] for row in self.aliases(experiment, until)}
        if alias not in held and until is not None:
            raise InputError(
                f"No run held {quoted(reference)} at that time.{suggestion(alias, held)} "
                "`evallog history --kind promotion` says when each alias was given.",
                "not-found",
            )
        if alias not in held:
            raise InputError(
                f"No run holds {quoted(reference)}.{suggestion(alias, held)} "
                "`evallog aliases` lists the aliases in use, and `evallog promote` sets an alias.",
                "not-found",
            )
        return held[alias]

    def aliases(self, experiment: str | None = None, until: int | None = None) -> list[AliasRow]:
        """Return the aliases of one experiment or of all: now, or after the entry `until`."""
        latest = select(func.max(promotions.c.entry)).group_by(
            promotions.c.experiment, promotions.c.alias
        )
        if until is not None:
            latest = latest.where(promotions.c.entry <= until)
        if experiment is not None:
            latest = latest.where(promotions.c.experiment == experiment)
        query = (
            select(
                promotions.c.experiment,
                promotions.c.alias,
                promotions.c.run_id.label("run"),
                runs.c.model,
                runs.c.threshold,
                promotions.c.reason,
                promotions.c.recorded_at.label("at"),
                promotions.c.recorded_by.label("by"),
            )
            .join(runs, runs.c.id == promotions.c.run_id)
            .where(promotions.c.entry.in_(latest))
            .order_by(promotions.c.entry)
        )
        return [cast(AliasRow, dict(row)) for row in self.connection.execute(query).mappings()]

    def needed_digests(self) -> set[str]:
        """Return the digests of the prediction files that have not been pruned."""
        return set(self.connection.execute(NEEDED_FILES).scalars())

    def kept_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each stored file of predictions, by its digest."""
        return {digest: int(total) for digest, total in self.connection.execute(_SIZES)}

    def uses(self) -> list[tuple[str, str]]:
        """Return a pair of run id and file digest for every prediction file that a run names."""
        query = select(runs.c.id, prediction_uses.c.digest).join(
            prediction_uses, runs.c.entry == prediction_uses.c.entry
        )
        return [(run_id, digest) for run_id, digest in self.connection.execute(query)]

    def pruned_runs(self) -> set[str]:
        """Return the ids of the runs whose predictions have been pruned."""
        prunes = (prune for name in self.experiments() for prune in self.events(name, Prune))
        return {run_id for prune in prunes for run_id in prune.runs}

    def kept_among(self, digests: Iterable[str]) -> set[str]:
        """Return those of the given digests whose prediction files are stored in the log."""
        pages = (self.connection.execute(_KEPT, {"digests": page}) for page in in_pages(digests))
        return {digest for page in pages for digest in page.scalars()}

    def parts(self, digest: str) -> Iterator[bytes]:
        """Return the pieces of one stored file of predictions, or no pieces if it was pruned."""
        return iter(self.parts_of([digest])[digest])

    def parts_of(self, digests: list[str]) -> dict[str, list[bytes]]:
        """Fetch several stored prediction files in one query, and return each file's pieces."""
        found: dict[str, list[bytes]] = {digest: [] for digest in digests}
        rows = self.connection.execute(_PARTS, {"digests": digests})
        # Sorting in the database would copy every file once more. Parts are sorted as text,
        # because in a damaged SQLite file a part's number can be of any type.
        for digest, _, data in sorted(rows, key=lambda row: (len(str(row.part)), str(row.part))):
            found[digest].append(data)
        return found

    def batches(self, digests: Iterable[str]) -> Iterator[list[str]]:
        """Split the digests of stored files, in order, into batches that fit in memory."""
        for page in in_pages(digests):
            rows = self.connection.execute(_SIZES.where(_DIGESTS), {"digests": page})
            sizes = {digest: int(size or 0) for digest, size in rows}
            start = batch_bytes = 0
            for position, digest in enumerate(page):
                if batch_bytes and batch_bytes + sizes.get(digest, 0) > BATCH_BYTES:
                    yield page[start:position]
                    start, batch_bytes = position, 0
                batch_bytes += sizes.get(digest, 0)
            yield page[start:]

    def files(self, digests: Iterable[str]) -> Iterator[tuple[str, list[bytes]]]:
        """Yield the digest and the pieces of each given stored file, fetched in batches."""
        for batch in self.batches(digests):
            yield from self.parts_of(batch).items()
