"""Finds in the log the operations that used a test set's rows, for `comparison.looks` to count."""

from collections.abc import Collection
from functools import cache
from typing import Literal, NamedTuple, Self

from sqlalchemy import Executable, bindparam, exists, func, or_, select

from evallog.entries.events import RunRecord, Submission
from evallog.store.abridged import IN_VIEW, AbridgedExperiment
from evallog.store.reader import Reader
from evallog.store.registry import events_at, runs_by_id
from evallog.store.schema import prediction_uses, runs, submissions

# A cross-validated run whose rows count as test has a digest of its scores, though it is no test.
_TESTED = or_(runs.c.split == "test", runs.c.scores_digest.is_not(None))
_MEASURED_SET = func.coalesce(runs.c.test_set, runs.c.validation_set)


class Touch(NamedTuple):
    """One operation that showed, or committed to showing, a model's result on a test set's rows.

    A run, a submission, a use as validation and an observed batch are all described this way.
    """

    entry: int
    experiment: str
    model: str
    # As canonical JSON.
    params: str
    version: str | None
    # The id of the promoted run whose very model this is, if there is one.
    rescores: str | None
    seed: int | None
    by: str
    at: str
    # The id of the run or submission.
    id: str
    # The fingerprint of the rows that were used, which may be only a part of the test set.
    fingerprint: str
    # Equal for operations with the same scores or, where there are no scores, the same results.
    outputs: str
    used_as: Literal["test", "validation", "batch"] = "test"
    # Whether this is a batch whose scores differ from those of its candidate's run on these rows.
    other_scores_than_tested: bool = False

    @classmethod
    def of(cls, event: RunRecord | Submission) -> Self:
        """Describe the use that a run or submission makes of the set that it is measured on."""
        if isinstance(event, Submission):
            outputs = str(event.test.scores or event.test.outputs)
            entry, by, at = event.entry, event.by, event.at
        else:
            metrics = event.metrics
            outputs = _outputs(event.data.scores, metrics["recall"], metrics["precision"])
            # A revealed run's look was taken by whoever submitted it.
            first = event.submitted or event.corrects or event
            entry, by, at = first.entry, first.by, first.at
        who = event.seed, by, at, event.id
        return cls(entry, event.experiment, *event.candidate, *who, event.data.fingerprint, outputs)


def _outputs(scores_digest: str | None, recall: float | None, precision: float | None) -> str:
    return scores_digest or str([float(recall or 0), float(precision or 0)])


class TestedSet(NamedTuple):
    """A set that some run of one experiment has used as its test, with the set's name and size."""

    experiment: str
    fingerprint: str
    name: str | None
    rows: float
    support: float


def tested_sets(reader: Reader) -> list[TestedSet]:
    """Return every test set in the log, once for each experiment, name and size that it has."""
    sizes = runs.c["test_set_name", "rows", "support"]
    query = select(runs.c.experiment, _MEASURED_SET, *sizes).where(_TESTED).distinct()
    return [TestedSet(*row) for row in reader.connection.execute(query)]


def first_runs_with_rows(reader: Reader) -> list[RunRecord]:
    """Return each experiment's earliest run for each pair of validation and test set
    given as rows.
    """
    has_rows = exists().where(prediction_uses.c.entry == runs.c.entry)
    alike = *runs.c["experiment", "test_set", "validation_set"], runs.c.scores_digest.is_(None)
    firsts = select(func.min(runs.c.entry)).where(has_rows).group_by(*alike)
    return events_at(reader, firsts, RunRecord)


@cache
def _tests_query(*, abridged: bool) -> Executable:
    """Return the query of `tests_on`. It is kept, because `status` runs it for each experiment."""
    fingerprints = bindparam("fingerprints", type_=runs.c.test_set.type, expanding=True)
    on_set = runs.c.test_set.in_(fingerprints) | (
        runs.c.test_set.is_(None) & runs.c.validation_set.in_(fingerprints) & _TESTED
    )
    entry, by, at = (
        func.coalesce(submissions.c[name], runs.c[name])
        for name in ("entry", "recorded_by", "recorded_at")
    )
    model = runs.c["experiment", "model", "params", "model_version", "rescores", "seed"]
    results = runs.c["scores_digest", "recall", "precision"]
    query = (
        select(entry, *model, by, at, runs.c.id, _MEASURED_SET, *results, runs.c.supersedes)
        .outerjoin_from(runs, submissions, runs.c.submission == submissions.c.id)
        .where(on_set)
    )
    return query.where(~(IN_VIEW & (runs.c.basis == "counts"))) if abridged else query


def tests_on(
    reader: Reader, fingerprints: Collection[str], abridged: AbridgedExperiment | None = None
) -> list[Touch]:
    """Return a record of each use of these test sets by a run, including retracted runs.

    This gives the same as `Touch.of`, without decoding each run, which would be slow after a large
    sweep. The runs that an `abridged` experiment omits are left out.
    """
    query = _tests_query(abridged=False)
    parameters: dict[str, object] = {"fingerprints": list(fingerprints)}
    found: list[Touch] = []
    corrected_ids = []
    if abridged and abridged.omitted:
        # Only runs from counts are ever omitted. Those that remain are decoded already.
        query, parameters = _tests_query(abridged=True), parameters | abridged.in_view
        counted = (run for run in abridged.runs if run.basis == "counts" and run.test)
        found += (Touch.of(run) for run in counted if run.data.fingerprint in fingerprints)
    rows = reader.connection.execute(query, parameters)
    for *described, digest, recall, precision, supersedes in rows:
        touch = Touch._make((*described, _outputs(digest, recall, precision), "test", False))
        if supersedes:
            corrected_ids.append(touch.id)
        else:
            found.append(touch)
    return _with_corrected(reader, found, corrected_ids) if corrected_ids else found


def _with_corrected(reader: Reader, found: list[Touch], corrected_ids: list[str]) -> list[Touch]:
    """Add the uses of a test set by runs on corrected labels, so that they count as no new look at
    it.

    A digest of scores includes the labels. So all runs that differ only by corrections are given
    the digest of the latest of them, which a later run with the same scores will have too.
    """
    corrected = runs_by_id(reader, corrected_ids).values()
    found = found + [Touch.of(run) for run in corrected]
    outputs_of = {touch.id: touch.outputs for touch in found}
    latest = {
        outputs_of[run_id]: outputs_of[run.id]
        for run in corrected
        for run_id in run.ids
        if run_id in outputs_of
    }
    return [touch._replace(outputs=latest.get(touch.outputs, touch.outputs)) for touch in found]


def runs_validated_on(reader: Reader, fingerprints: Collection[str]) -> list[RunRecord]:
    """Return the runs of any experiment whose validation set has one of these fingerprints."""
    found = select(runs.c.entry).where(runs.c.validation_set.in_(fingerprints))
    return events_at(reader, found, RunRecord)
