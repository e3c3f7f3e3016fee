"""Shows approvals: the one that was just given, and those that a run has."""

from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Block, Text
from evallog.basics.sentences import paragraph
from evallog.results import Approved
from evallog.results.shapes import HistoryRow, Signed
from evallog.results.views.phrases import artifact_text, day, threshold_text


def approved_sentence(approved: Approved) -> str:
    """Say who approved a run, and for which threshold and artifact the approval holds."""
    threshold = f"threshold {threshold_text(approved.threshold, approved.lower_is_positive)}"
    if approved.thresholds:
        threshold = "each label's threshold"
    artifact = "no artifact. Attaching one will need a new approval"
    if approved.artifact:
        artifact = f"the artifact {artifact_text(approved.artifact)}"
    return f"{approved.by} approved run {approved.run}, with {threshold} and {artifact}."


def approved_blocks(approved: Approved) -> Iterator[Block]:
    """Yield what `approve` prints: the approval, and any notes on what it is worth."""
    yield Text(approved_sentence(approved))
    yield from (Text(note, "info") for note in approved.notes)


def approvals_text(approvals: Sequence[Signed], note: str | None) -> str:
    """Say who approved a run, when and why, followed by a note on those approvals if any."""
    sentences = [
        f"By {approval['by']} on {day(approval['at'])}: {approval['reason']}"
        for approval in approvals
    ]
    if note:
        sentences.append(note)
    return paragraph(sentences)


def author_text(row: HistoryRow) -> str:
    """Return who made an entry, with the Postgres login if that is not the name that was given."""
    if row["login"] in (None, row["by"]):
        return row["by"]
    return f"{row['by']} (login {row['login']})"
