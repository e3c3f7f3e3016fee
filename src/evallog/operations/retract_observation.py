"""Implements `retract` for an observation of a model in service.

The observation is withdrawn, so that no audit finding or figure rests on it any more.
"""

import re

from evallog.basics import values
from evallog.basics.messages import inform, option
from evallog.basics.wording import listed, quoted
from evallog.comparison.deployment import compare_observation
from evallog.entries.events import ObservationRetraction, ObservedCounts
from evallog.errors import InputError
from evallog.operations.reviewers import keeping_refusal, require_reviewer
from evallog.results import Observation
from evallog.results.shapes import Signed
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment


def find_observation(database: Database, reference: str) -> ObservedCounts | None:
    """Return the observation of a model in service whose id begins with the given text, or None.

    Raise an error if the text fits the ids of several observations, or also the id of a run.
    """
    if not re.fullmatch("[0-9a-f]+", prefix := reference.lower()):
        return None
    with database.read() as reader:
        found = registry.observations_starting(reader, prefix)
        ids = [observation.id for observation in found]
        if found:
            ids += registry.run_ids_starting(reader, prefix)
    if len(ids) > 1:
        raise InputError(
            f"{quoted(reference)} is the start of several ids of observations or runs, such as "
            f"{listed(ids[:5])}. Give more of the id."
        )
    return found[0] if found else None


def retract(database: Database, observation: ObservedCounts, reason: str) -> Observation:
    """Withdraw an observation of a model in service, and return it with who withdrew it and why."""
    reason, name = values.filled(reason, option("reason")), observation.experiment
    command = ["evallog", "retract", observation.id, "--reason", reason]
    with keeping_refusal(database), database.write() as writer:
        experiment = Experiment(writer, name)
        if retraction := experiment.observation_retractions.get(observation.id):
            inform(f"Observation {observation.id} is already retracted; nothing changed.")
        else:
            require_reviewer(writer, name, "retract", command, made=observation)
            retraction = writer.append(
                ObservationRetraction(
                    experiment=name,
                    observation_id=observation.id,
                    run_id=observation.run_id,
                    reason=reason,
                )
            )
        run = writer.find_run(observation.run_id)
        result = compare_observation(run, experiment.terms_in_service(run), observation)
    result.retraction = Signed(by=retraction.by, at=retraction.at, reason=retraction.reason)
    return result
