"""Shows the results of looking after a log: verifying, importing, upgrading, checking artifacts."""

from collections import defaultdict
from collections.abc import Iterator

from evallog.basics.blocks import Block, Facts, Text
from evallog.basics.wording import counted, listed
from evallog.results import ArtifactCheck, Imported, Upgraded, Verification

# Judgements: fifty problems fill a screen, and skipped rows are harmless, so few are named.
_MOST_PROBLEMS, _MOST_SKIPPED = 50, 5


def verification_blocks(result: Verification) -> Iterator[Block]:
    yield from (Text(problem["message"], "error") for problem in result.problems[:_MOST_PROBLEMS])
    yield from (Text(note, "info") for note in result.notes)
    entries = counted(result.entries, "entry", "entries")
    if result.ok:
        yield Text(f"The log is whole: {entries}.\nHead {result.head}", "strong")
    else:
        yield Text(f"Found {counted(result.problem_count, 'problem')} in {entries}.", "strong")


def import_blocks(result: Imported) -> Iterator[Block]:
    if result.names and (result.added or result.dry_run):
        yield Facts([(field, f"from {listed(sources)}") for field, sources in result.names.items()])
    yield from _not_imported(result, "skipped", "quiet", _MOST_SKIPPED)
    yield from _not_imported(result, "refused", "error", _MOST_PROBLEMS)
    yield from (Text(note, "warning") for note in result.notes)
    yield Text(import_sentence(result), "strong")


def _not_imported(result: Imported, outcome: str, tone: str, most_places: int) -> Iterator[Block]:
    """Yield a line for each reason why an import skipped or refused rows, naming those rows."""
    places_by_reason: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for row in result.rows:
        if row["outcome"] == outcome:
            model = f" [{row['model']}]" if row["model"] else ""
            places_by_reason[row["code"], row["reason"]].append(row["place"] + model)
    for (code, reason), places in list(places_by_reason.items())[:_MOST_PROBLEMS]:
        label = f"{outcome.title()} ({code})" if code else outcome.title()
        # The reason for a malformed row already begins with the row's place.
        where = "" if code == "malformed" else f" {listed(places, most_places)}"
        yield Text(f"{label}{where}: {reason}", tone)
    if len(places_by_reason) > _MOST_PROBLEMS:
        yield Text(f"More rows were {outcome}. --csv and --json list every one.", tone)


def import_sentence(result: Imported) -> str:
    """Say how many past runs an import added, or would add, and how many it left out."""
    not_added = {
        "already on record": result.present,
        "refused": result.refused,
        "skipped": result.skipped,
    }
    what = f"{counted(result.added, 'run')} to {result.experiment} from {result.source}"
    if rest := listed(f"{count:,} {outcome}" for outcome, count in not_added.items() if count):
        what += f"; {rest}"
    return f"Would add {what}. Nothing was written." if result.dry_run else f"Added {what}."


def upgrade_sentence(result: Upgraded) -> str:
    if result.before is None:
        return f"Created a new log at {result.database}"
    if result.before == result.to:
        return f"{result.database} is up to date (schema {result.to})."
    return f"Upgraded {result.database} from schema {result.before} to {result.to}."


def artifact_check_sentence(check: ArtifactCheck) -> str:
    """Say whether a file or folder is the artifact that is on record for a run."""
    if check.artifact is None:
        return f"Run {check.run} has no artifact on record. `evallog attach` adds one."
    if check.sha256 is None:
        return f"There is no file or folder {check.path}."
    if check.ok:
        return f"{check.path} is the artifact of run {check.run}.\nSHA-256 {check.sha256}"
    return (
        f"{check.path} is NOT the artifact of run {check.run}.\n"
        f"On record {check.artifact['sha256']}\nFound     {check.sha256}"
    )
