"""`plan`: write down an experiment's terms before test is seen, amend them, or show them."""

from typing import cast

from evallog.basics import values
from evallog.basics.messages import inform, option, warn
from evallog.entries.events import PlanVersion, Refusal
from evallog.errors import Refused
from evallog.evaluation.planning import PlanRequest
from evallog.results import Plan
from evallog.results.shapes import PlanRow
from evallog.store.database import Database


def plan(database: Database, asked: PlanRequest) -> Plan:
    """Make or amend a plan if the request says anything, and return the plan with its versions."""
    if asked.says_anything:
        _write(database, asked)
    with database.read() as reader:
        plans = reader.require_plans(asked.experiment)
    terms, rows = plans[-1].terms, list(map(_row, plans))
    notes = []
    if 0 < (terms.min_recall or 0) < 1 and terms.recall_confidence is None:
        notes.append(
            "A threshold that just meets a recall floor on validation truly meets it only about "
            f"half the time. Add {option('recall_confidence', 0.95)} to leave room."
        )
    return Plan(**rows[-1], versions=rows, notes=notes)


def _write(database: Database, asked: PlanRequest) -> None:
    """Append the plan's next version, or append the refusal of the request and raise it."""
    try:
        if database.revision() is None:
            # Bad input must not leave a new, empty database behind.
            asked.first_version()
        with database.write(create=True) as writer:
            current = next(reversed(writer.plans(asked.experiment)), None)
            if new := asked.next_version(current):
                writer.append(new)
            elif current and not mention_wording(asked.rationale, current.rationale):
                inform("The plan already says that; nothing changed.")
    except Refused as error:
        refusal = Refusal(
            experiment=asked.experiment,
            action="plan",
            code=error.code,
            message=error.message,
            beta=asked.stated.get("beta"),
        )
        with database.write(create=True) as writer:
            writer.append(refusal)
        raise


def mention_wording(given: str | None, on_record: str) -> bool:
    """Warn if a given rationale differs from the plan's, which stays. Return whether it differs."""
    differs = given is not None and values.text(given, option("rationale")).strip() != on_record
    if differs:
        warn(f"The plan keeps its own rationale. To reword it, give `plan` {option('amend')} too.")
    return differs


def _row(plan: PlanVersion) -> PlanRow:
    row = {"experiment": plan.experiment, "version": plan.version, **vars(plan.terms)}
    row |= {"rationale": plan.rationale, "amendment": plan.amendment}
    return cast(PlanRow, row | {"recorded_at": plan.at, "recorded_by": plan.by})
