"""`plan`: write down an experiment's terms before test is seen, amend them, or show them."""

from dataclasses import replace
from typing import cast

from evallog.basics import values
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.wording import listed
from evallog.entries.events import Description, PlanVersion, RunRecord, Submission
from evallog.errors import Refused
from evallog.evaluation.descriptions import changed_texts, topics_in_force
from evallog.evaluation.label_plans import inherited_floor_notes
from evallog.evaluation.planning import USUAL_CONFIDENCE, PlanRequest, could_leave_room
from evallog.operations.refused import refusal_entry
from evallog.operations.reviewers import OWN_WORD, require_reviewer
from evallog.results import Plan
from evallog.results.shapes import PlanRow
from evallog.store.database import Database
from evallog.store.oversight import binding_plans
from evallog.store.reader import Reader
from evallog.store.writer import Writer

_SAID_ALREADY = "The plan already says that; nothing changed."


def plan(database: Database, asked: PlanRequest) -> Plan:
    """Make or amend a plan if the request says anything, and return the plan with its versions."""
    if asked.says_anything:
        _write(database, asked)
    with database.read() as reader:
        plans = reader.require_plans(asked.experiment)
        latest = _in_force(plans)
        notes = _notes_on_reviewers(reader, latest.reviewers or [])
        topics = topics_in_force(reader.events(asked.experiment, Description))
    terms, rows = plans[-1].terms, list(map(_row, plans))
    if could_leave_room(terms):
        notes.append(
            "A threshold that just meets a recall floor on validation truly meets it only about "
            f"half the time. Add {option('recall_confidence', USUAL_CONFIDENCE)} to leave room, "
            f"with {option('amend', Placeholder('WHY'))}."
        )
    descriptions = {topic.key: topic.text for topic in topics.values()}
    return Plan(**_row(latest), versions=rows, notes=notes, descriptions=descriptions)


def _in_force(plans: list[PlanVersion]) -> PlanVersion:
    """Return a plan's latest version, with the reviewers and protected aliases that are in force.

    These come from the last version that was made with the right to change them. A version that
    someone wrote into the database to bypass the reviewers does not change them.
    """
    binding = binding_plans(plans)[-1]
    return replace(
        plans[-1], reviewers=binding.reviewers, protected_aliases=binding.protected_aliases
    )


def _notes_on_reviewers(reader: Reader, reviewers: list[str]) -> list[str]:
    """Return a warning note if the identity of a plan's reviewers cannot be checked.

    On SQLite, user names are never checked. On Postgres, the note names the reviewers who have no
    login role.
    """
    if not reviewers:
        return []
    if not reader.on_server:
        return [OWN_WORD]
    if unknown := sorted(set(reviewers) - reader.login_roles()):
        return [
            f"The server has no login role named {listed(unknown)}. On Postgres a reviewer is a "
            "login, whatever EVALLOG_USER says. Have an administrator create the role."
        ]
    return []


def _write(database: Database, asked: PlanRequest) -> None:
    """Append the plan's next version, or append the refusal of the request and raise it."""
    try:
        if database.revision() is None:
            # Bad input must not leave a new, empty database behind.
            asked.first_version()
        with database.write(create=True) as writer:
            plans = writer.plans(asked.experiment)
            current = _in_force(plans) if plans else None
            unused = bool(asked.labels) and _is_unused(writer, asked.experiment)
            if new := asked.next_version(current, unused=unused):
                require_reviewer(writer, asked.experiment, "plan", asked.command)
                writer.append(new)
            described = _describe(writer, asked)
            inherited: list[str] = []
            if current and asked.labels:
                inherited += inherited_floor_notes(current.terms, asked.labels, asked.stated)
                current = current.of_label(asked.labels[0])
            for note in inherited:
                warn(note)
            if new or not current or mention_wording(asked.rationale, current.rationale):
                return
            if not described:
                inform("Nothing changed." if inherited else _SAID_ALREADY)
    except Refused as error:
        refusal = refusal_entry(error, asked.experiment, "plan", beta=asked.stated.get("beta"))
        with database.write(create=True) as writer:
            writer.append(refusal)
        raise


def _is_unused(reader: Reader, experiment: str) -> bool:
    """Return whether an experiment has no run and no submission yet."""
    return not any(reader.events(experiment, kind) for kind in (RunRecord, Submission))


def _describe(writer: Writer, asked: PlanRequest) -> bool:
    """Append the request's descriptions that are new, and return whether there were any."""
    if not asked.descriptions:
        return False
    in_force = topics_in_force(writer.events(asked.experiment, Description))
    if texts := changed_texts(asked.descriptions, in_force):
        writer.append(Description(experiment=asked.experiment, texts=texts))
    return bool(texts)


def mention_wording(given: str | None, on_record: str) -> bool:
    """Warn if a given rationale differs from the plan's, which stays. Return whether it differs."""
    differs = given is not None and values.text(given, option("rationale")).strip() != on_record
    if differs:
        warn(f"The plan keeps its own rationale. To reword it, give `plan` {option('amend')} too.")
    return differs


def _row(plan: PlanVersion) -> PlanRow:
    row = {"experiment": plan.experiment, "version": plan.version, **vars(plan.terms)}
    row |= {"reviewers": plan.reviewers or [], "protected_aliases": plan.protected_aliases or []}
    row |= {"rationale": plan.rationale, "amendment": plan.amendment}
    row |= {"label_rationales": plan.label_rationales}
    return cast(PlanRow, row | {"recorded_at": plan.at, "recorded_by": plan.by})
