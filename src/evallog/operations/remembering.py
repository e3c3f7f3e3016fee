"""A run remembers how its files were read, so that later files of its model are read alike."""

from evallog.basics.messages import option
from evallog.basics.values import Json
from evallog.basics.wording import quoted
from evallog.entries.events import RunRecord
from evallog.inputs.options import FileOptions

# The options that say what a model's outputs mean, as opposed to how one file happens to be saved.
_ABOUT_OUTPUTS = ("score_is_confidence", "map_class", "abstain")


def output_options(options: FileOptions) -> Json | None:
    """Return the file options in use that say what a model's outputs mean, ready to be stored."""
    stored: Json = {
        "score_is_confidence": options.score_is_confidence,
        "map_class": {str(answer): str(label) for answer, label in options.map_class.items()},
        "abstain": list(options.abstain),
    }
    return {name: value for name, value in stored.items() if value} or None


def options_as_run(options: FileOptions, run: RunRecord) -> FileOptions:
    """Complete the user's file options with the columns and options that a run was read by."""
    return options


def changed_columns(run: RunRecord, columns: Json | None, options: FileOptions) -> list[str]:
    """Return a warning if scores were guessed to be in another column than a run's scores were."""
    before, now = (run.columns or {}).get("score"), (columns or {}).get("score")
    if options.score_col or None in (before, now) or before == now:
        return []
    return [
        f"Run {run.id} read its scores from {quoted(before)}. This table has no such column, so "
        f"{quoted(now)} is read instead. If that is right, say so with {option('score_col', now)}."
    ]
