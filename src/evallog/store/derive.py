"""Turns an entry of the log into rows of the typed tables. Writing and `verify` both use it."""

from collections.abc import Callable, Iterable, Iterator

from sqlalchemy import Table

from evallog.basics.terms import Terms
from evallog.basics.values import Json, as_number, canonical, setting_text
from evallog.entries.codec import Entry
from evallog.entries.events import Attachment, Event, PlanVersion, Prune, RunRecord, Submission
from evallog.store import schema
from evallog.store.savings import metrics_under

TableRows = Iterator[tuple[Table, Json]]

_COLUMNS = {table: table.columns.keys() for table in (schema.entries, *schema.DERIVED)}


class KnownPlans:
    """The plans that a stretch of entries can refer to, since a run's savings depend on its plan.

    `earlier` gives the versions of an experiment's plan that came before the stretch.
    """

    def __init__(self, earlier: Callable[[str], Iterable[PlanVersion]] = lambda _: ()) -> None:
        self._earlier = earlier
        self._terms: dict[tuple[str, int], Terms] = {}

    def note(self, event: Event) -> None:
        """Remember an event if it is a version of a plan."""
        if isinstance(event, PlanVersion):
            self._terms[event.experiment, event.version] = event.terms

    def terms_of(self, run: RunRecord) -> Terms | None:
        """Return the terms that a run was recorded under, or None if its plan is not known."""
        key = run.experiment, run.plan_version
        if key not in self._terms:
            for plan in self._earlier(run.experiment):
                self.note(plan)
        return self._terms.get(key)


def derive(entry: Entry, plans: KnownPlans) -> TableRows:
    """Yield every row that follows from an entry, each with the table that it belongs in.

    Most kinds of entry need no case here. Their table names the kind in `schema.py`, and each
    column takes the event's attribute of the same name. A kind that no table names is stored in
    `entries` alone. The caller notes in `plans` each plan that goes by and can be trusted.
    """
    facts = entry.facts
    values = facts | {
        "entry": entry.number,
        "recorded_at": facts["at"],
        "recorded_by": facts["by"],
    }
    link = {"number": entry.number, "digest": entry.digest, "body": entry.body}
    yield _row(schema.entries, values | link | {"login": entry.login})
    match entry.event:
        case PlanVersion() as plan:
            yield _row(schema.plans, values | vars(plan.terms) | _label_terms(plan))
        case RunRecord() as run:
            yield from _run_rows(run, values, plans)
        case Attachment(artifact=artifact):
            yield _row(schema.artifacts, values | artifact)
        case Submission() as submission:
            yield _row(schema.submissions, values | {"test_set_name": submission.test.name})
            yield from _prediction_uses(entry.number, submission.kept, pruned=False)
        case Prune(digests=digests):
            yield from _prediction_uses(entry.number, digests, pruned=True)
        case event if facts["kind"] in schema.TABLE_OF_KIND:
            yield _row_from_attributes(schema.TABLE_OF_KIND[facts["kind"]], event, values)


def _label_terms(plan: PlanVersion) -> Json:
    return {"for_label": canonical(plan.terms.for_label) if plan.terms.for_label else None}


def _row(table: Table, values: Json) -> tuple[Table, Json]:
    return table, {column: values.get(column) for column in _COLUMNS[table]}


def _row_from_attributes(table: Table, event: Event, values: Json) -> tuple[Table, Json]:
    return table, {column: getattr(event, column, values.get(column)) for column in _COLUMNS[table]}


def _prediction_uses(entry: int, digests: list[str], *, pruned: bool) -> TableRows:
    for digest in digests:
        yield schema.prediction_uses, {"entry": entry, "digest": digest, "pruned": pruned}


def run_columns(run: RunRecord) -> Json:
    """Return the columns of a run's row that are not simply copied from its stored JSON."""
    confusion, two_classes = run.confusion, len(run.classes) == 2
    return {
        **run.totals._asdict(),
        **{str(name): value for name, value in run.metrics.items()},
        **(confusion if two_classes and confusion else {}),
        "rows": run.measurement.rows,
        "test_set": run.test.fingerprint if run.test else None,
        "test_set_name": run.test.name if run.test else None,
        "validation_set": run.validation.fingerprint if run.validation else None,
        "scores_digest": run.tested.scores if run.tested else None,
        "folds": _folds_per_repeat(run),
        "submission": run.submitted.id if run.submitted else None,
        "supersedes": run.corrects.ids[-1] if run.corrects else None,
        "blind": run.blind,
        "lower_is_positive": run.lower_is_positive,
        "weighted": run.weighted,
        "unit": "incident" if run.measurement.by_incident else "row",
        "dropped_rows": run.data.dropped,
        "git_commit": run.git["commit"] if run.git else None,
        "originally_at": run.origin["at"] if run.origin else None,
        "imported": run.origin is not None,
        "positive_class": run.classes[1] if run.binary else None,
        "params": canonical(run.params),
        "tags": canonical(run.tags),
        "class_confusion": None if two_classes else canonical(confusion),
        "labels": len(run.by_label) if run.by_label else None,
    }


def _folds_per_repeat(run: RunRecord) -> int | None:
    if not run.folds:
        return None
    return len({fold.name for fold in run.folds if fold.repeat == run.folds[0].repeat})


def _run_row(run: RunRecord, values: Json, plans: KnownPlans) -> tuple[Table, Json]:
    table, row = _row(schema.runs, values | run_columns(run))
    if row["expected_cost"] is not None:
        if terms := plans.terms_of(run):
            row["savings"] = metrics_under(run, terms)["savings"]
        else:
            # The plan's entry is damaged, so `verify` has nothing to hold the savings against.
            del row["savings"]
    return table, row


def _run_rows(run: RunRecord, values: Json, plans: KnownPlans) -> TableRows:
    yield _run_row(run, values, plans)
    for label, part in run.parts.items():
        own = {
            name: getattr(part, name)
            for name in ("beta", "threshold", "shared_threshold", "floors_met")
        }
        yield _row(
            schema.run_labels, run_columns(part) | own | {"entry": run.entry, "label": label}
        )
    if run.artifact:
        yield _row(schema.artifacts, values | run.artifact | {"run_id": run.id})
    for table, settings in ((schema.run_params, run.params), (schema.run_tags, run.tags)):
        for key, value in settings.items():
            text = setting_text(value)
            yield table, {"entry": run.entry, "key": key, "value": text, "number": as_number(text)}
    yield from _prediction_uses(run.entry, run.kept, pruned=False)
