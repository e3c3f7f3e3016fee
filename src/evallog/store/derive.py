"""The one function that turns an entry into typed rows. Writing and `verify` both use it."""

from collections.abc import Iterator

from sqlalchemy import Table

from evallog.basics.values import Json, as_number, canonical, setting_text
from evallog.entries.codec import Entry
from evallog.entries.events import Attachment, PlanVersion, Prune, RunRecord, Submission
from evallog.store import schema

Rows = Iterator[tuple[Table, Json]]

_EVENT_TABLES = {
    "refusal": schema.refusals,
    "retraction": schema.retractions,
    "comparison": schema.comparisons,
    "promotion": schema.promotions,
    "demotion": schema.promotions,
    "observation": schema.observations,
    "waiver": schema.waivers,
}
_COLUMNS = {table: table.columns.keys() for table in (schema.entries, *schema.DERIVED)}


def derive(entry: Entry) -> Rows:
    facts = entry.facts
    known = facts | {
        "entry": entry.number,
        "recorded_at": facts["at"],
        "recorded_by": facts["by"],
    }
    link = {"number": entry.number, "digest": entry.digest, "body": entry.body}
    yield _row(schema.entries, known | link)
    match entry.event:
        case PlanVersion() as plan:
            yield _row(schema.plans, known | vars(plan.terms))
        case RunRecord() as run:
            yield from _run_rows(run, known)
        case Attachment(artifact=artifact):
            yield _row(schema.artifacts, known | artifact)
        case Submission() as submission:
            yield _row(schema.submissions, known | {"test_set_name": submission.test.name})
            yield from _uses(entry.number, submission.kept, pruned=False)
        case Prune(digests=digests):
            yield from _uses(entry.number, digests, pruned=True)
        case _:
            yield _row(_EVENT_TABLES[facts["kind"]], known)


def _row(table: Table, known: Json) -> tuple[Table, Json]:
    return table, {column: known.get(column) for column in _COLUMNS[table]}


def _uses(entry: int, digests: list[str], *, pruned: bool) -> Rows:
    for digest in digests:
        yield schema.prediction_uses, {"entry": entry, "digest": digest, "pruned": pruned}


def run_columns(run: RunRecord) -> Json:
    """The values of `runs` that are not facts of the same name."""
    confusion = run.confusion
    return {
        **run.totals._asdict(),
        **{str(name): value for name, value in run.metrics.items()},
        **(confusion if run.binary and confusion else {}),
        "rows": run.measurement.rows,
        "test_set": run.test and run.test.fingerprint,
        "test_set_name": run.test and run.test.name,
        "validation_set": run.validation and run.validation.fingerprint,
        "scores_digest": run.tested and run.tested.scores,
        "folds": run.folds
        and len({fold.name for fold in run.folds if fold.repeat == run.folds[0].repeat}),
        "submission": run.submitted and run.submitted.id,
        "blind": run.blind,
        "lower_is_positive": run.lower_is_positive,
        "dropped_rows": run.data.dropped,
        "git_commit": run.git and run.git["commit"],
        "originally_at": run.origin and run.origin["at"],
        "positive_class": run.classes[1] if run.binary else None,
        "params": canonical(run.params),
        "tags": canonical(run.tags),
        "class_confusion": None if run.binary else canonical(confusion),
    }


def _run_rows(run: RunRecord, known: Json) -> Rows:
    yield _row(schema.runs, known | run_columns(run))
    if run.artifact:
        yield _row(schema.artifacts, known | run.artifact | {"run_id": run.id})
    for table, settings in ((schema.run_params, run.params), (schema.run_tags, run.tags)):
        for key, value in settings.items():
            text = setting_text(value)
            yield table, {"entry": run.entry, "key": key, "value": text, "number": as_number(text)}
    yield from _uses(run.entry, run.kept, pruned=False)
