"""Shows the two steps of a blind evaluation: a submission, and the runs that `reveal` made."""

from collections import Counter
from collections.abc import Iterator

from evallog.basics.blocks import Block, Facts, Heading, Text
from evallog.basics.shell import shell_command
from evallog.basics.wording import counted, percent
from evallog.results import Revealed, Submitted
from evallog.results.views.audit import findings_blocks
from evallog.results.views.phrases import looks_text, model_text, threshold_text
from evallog.results.views.tables import best_first_blocks


def submitted_blocks(submission: Submitted, *, notes: bool = True) -> Iterator[Block]:
    model = model_text(submission.model, submission.model_version)
    yield Heading(f"Submission {submission.id}: {model}, in {submission.experiment}")
    size = counted(submission.rows, "row")
    if (alerts := submission.alerts) is not None:
        size += f", {counted(alerts, 'alert')}"
        if submission.by_label:
            size += f" over {counted(len(submission.by_label), 'label')}"
        else:
            size += f" ({percent(alerts / submission.rows)})"
        if submission.unit == "incident":
            size += " by rows; alarms are counted at reveal"
    threshold = threshold_text(submission.threshold, submission.lower_is_positive)
    if submission.by_label:
        threshold = "one for each label"
    looks_by_person = dict(Counter(look["by"] for look in submission.looks).most_common())
    yield Facts(
        [
            ("Test set", f"{submission.test_set_name}: {size}"),
            ("Threshold", f"{threshold}, {_threshold_origin(submission)}"),
            ("Blind", "yes: the log has no labels for these rows" if submission.blind else "NO"),
            ("So far", looks_text(looks_by_person)),
        ]
    )
    if notes:
        yield from (Text(note, "info") for note in submission.notes)
    flags = ["--test-set", submission.test_set_name, "--truth", "LABELS_FILE"]
    yield Text(
        "There is no metric until the labels come, and a submission cannot be withdrawn. When you "
        f"have the labels, run:\n  {shell_command('reveal', [submission.experiment], *flags)}"
    )


def _threshold_origin(submission: Submitted) -> str:
    if submission.evidence == "declared":
        return f"declared as {submission.threshold_source}"
    if submission.threshold is None and not submission.by_label:
        return "the highest score decides (verified)"
    return "chosen on validation (verified)"


def revealed_blocks(revealed: Revealed, *, notes: bool = True) -> Iterator[Block]:
    yield Heading(f"Revealed {revealed.test_set_name}, in {revealed.experiment}")
    yield from best_first_blocks(revealed.runs)
    if notes:
        yield from (Text(note, "info") for note in revealed.notes)
    serious = [
        finding
        for run in revealed.runs
        for finding in run.findings
        if finding["severity"] == "error" or finding["rule"] == "rows-withheld"
    ]
    yield from findings_blocks(serious)
    yield Text(f"To rank these runs:\n  {shell_command('compare', [revealed.experiment])}")
