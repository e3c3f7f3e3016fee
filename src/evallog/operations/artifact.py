"""`attach` and `check-artifact`."""

import os

from evallog.basics import values
from evallog.basics.messages import inform
from evallog.entries.events import Attachment, RunRecord
from evallog.errors import InputError
from evallog.operations import artifact_files
from evallog.results import ArtifactCheck, Attached
from evallog.results.shapes import Artifact
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.reader import Reader
from evallog.store.writer import Writer


def artifact_of(reader: Reader, run: RunRecord) -> Artifact | None:
    return run.artifact or registry.artifacts(reader, [run.id]).get(run.id)


def attach(
    database: Database, reference: str, location: values.PathLike, sha256: str | None
) -> Attached:
    artifact = artifact_files.describe(location, sha256)
    if artifact is None:
        raise InputError("Name the model's file, folder or URI with --artifact.")
    with database.write() as writer:
        run = writer.find_run(reference)
        return Attached(run=run.id, artifact=attach_once(writer, run, artifact))


def attach_once(writer: Writer, run: RunRecord, artifact: Artifact) -> Artifact:
    """The same content at another place is a retry."""
    known = artifact_of(writer, run)
    if known is None:
        writer.append(Attachment(experiment=run.experiment, run_id=run.id, artifact=artifact))
        return artifact
    if known["sha256"] != artifact["sha256"]:
        raise InputError(
            f"Run {run.id} already has the artifact {known['uri']} ({known['sha256'][:12]}), and "
            f"this one differs ({artifact['sha256'][:12]}). A run keeps its artifact; record "
            "another model as a run with a --model-version of its own.",
            "has-artifact",
        )
    inform(f"Run {run.id} already has this artifact, as {known['uri']}.")
    return known


def check(database: Database, reference: str, given: values.PathLike | None) -> ArtifactCheck:
    with database.read() as reader:
        run = reader.find_run(reference)
        artifact = artifact_of(reader, run)
    location = os.fspath(given) if given is not None else artifact and artifact["uri"]
    path = (
        artifact_files.local_path(values.filled(location, "The path"))
        if location is not None
        else None
    )
    if artifact and path is None:
        raise InputError("evallog never fetches a URI. Give the path of a local copy to check.")
    found = artifact_files.digest_of(path) if artifact and path and os.path.exists(path) else None
    return ArtifactCheck(
        ok=artifact is not None and found == artifact["sha256"],
        run=run.id,
        path=str(path) if path else None,
        artifact=artifact,
        sha256=found,
        threshold=run.threshold,
    )
