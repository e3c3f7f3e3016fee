"""The `attach` and `check-artifact` operations, which tie a run to its saved model."""

import os
from pathlib import Path

from evallog.basics import values
from evallog.basics.messages import inform, option, warn
from evallog.entries.events import Attachment, RunRecord
from evallog.errors import InputError
from evallog.operations import artifact_address, artifact_files
from evallog.results import ArtifactCheck, Attached
from evallog.results.shapes import Artifact
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.oversight import Oversight
from evallog.store.reader import Reader
from evallog.store.writer import Writer


def artifact_of(reader: Reader, run: RunRecord) -> Artifact | None:
    """Return a run's saved model (its artifact), whether recorded or attached later, or None."""
    return run.artifact or registry.artifacts(reader, [run.id]).get(run.id)


def attach(
    database: Database, reference: str, location: values.PathLike, sha256: str | None
) -> Attached:
    """Add the address and SHA-256 of a saved model (the artifact) to a run that is in the log."""
    artifact = artifact_files.describe(location, sha256)
    if artifact is None:
        raise InputError(f"Name the model's file, folder or URI with {option('artifact')}.")
    with database.write() as writer:
        run = writer.find_run(reference)
        # The model of a superseded run now stands under the id of that run's successor.
        run = Experiment(writer, run.experiment).latest_version(run)
        return Attached(run=run.id, artifact=attach_once(writer, run, artifact))


def attach_once(writer: Writer, run: RunRecord, artifact: Artifact) -> Artifact:
    """Attach an artifact to a run that has none, and return the artifact that the run now has.

    Attaching the same content again, even from another address, changes nothing. Attaching other
    content is an error.
    """
    known = artifact_of(writer, run)
    if known is None:
        if Oversight(Experiment(writer, run.experiment)).approvals_of(run):
            warn(
                f"Run {run.id} was approved without an artifact, so it now needs a new approval: "
                f"`evallog approve {run.id} --reason WHY`."
            )
        writer.append(Attachment(experiment=run.experiment, run_id=run.id, artifact=artifact))
        return artifact
    if known["sha256"] != artifact["sha256"]:
        raise InputError(
            f"Run {run.id} already has the artifact {known['uri']} ({known['sha256'][:12]}), and "
            f"this one differs ({artifact['sha256'][:12]}). A run keeps its artifact; record "
            f"another model as a run with a {option('model_version')} of its own.",
            "has-artifact",
        )
    inform(f"Run {run.id} already has this artifact, as {known['uri']}.")
    return known


def check(database: Database, reference: str, given: values.PathLike | None) -> ArtifactCheck:
    """Check that a local file or folder has the SHA-256 of a run's artifact.

    Without a `given` path, the address that was recorded with the artifact is checked.
    """
    with database.read() as reader:
        run = reader.find_run(reference)
        artifact = artifact_of(reader, run)
    path = None
    if given is not None:
        path = _path_to_check(values.filled(os.fspath(given), "The path"))
    elif artifact:
        path = _path_to_check(artifact["uri"])
    if artifact and path is None:
        raise InputError(
            "The artifact's address is not on this machine, and evallog never fetches a URI. Give "
            "the path of a local copy to check."
        )
    found = artifact_files.digest_of(path) if artifact and path and os.path.exists(path) else None
    return ArtifactCheck(
        ok=artifact is not None and found == artifact["sha256"],
        run=run.id,
        path=str(path) if path else None,
        artifact=artifact,
        sha256=found,
        threshold=run.threshold,
    )


def _path_to_check(address: str) -> Path | None:
    """Return the local path for an address, even if nothing is there, or None for a URI."""
    path = artifact_address.local_path(address)
    if path is None and not artifact_address.has_scheme(address):
        return Path(os.path.abspath(address))
    return path
