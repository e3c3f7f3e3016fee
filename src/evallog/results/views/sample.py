"""Shows which rows `sample` drew for labelling, and what to do with them."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.shell import shell_command
from evallog.basics.wording import amount, counted, percent, quoted
from evallog.results import Run, Sampled
from evallog.results.shapes import SampleFacts


def sampled_sentence(sampled: Sampled) -> str:
    """Say how many rows were written for labelling, to which file, and out of how many."""
    in_all = ""
    if sampled.written < sampled.labels:
        in_all = f" That makes {sampled.labels:,} with those drawn before."
    return (
        f"Wrote {sampled.written:,} of the {counted(sampled.rows, 'row')} of "
        f"{sampled.test_set_name} to {sampled.file}, to be labelled.{in_all}"
    )


def sampled_blocks(sampled: Sampled) -> Iterator[Block]:
    yield Text(sampled_sentence(sampled), "strong")
    rows = [
        [
            row["name"],
            amount(row["rows"]),
            amount(row["labels"]),
            amount(row["rows"] / row["labels"]),
        ]
        for row in sampled.strata
    ]
    yield Grid(["stratum", "rows", "labels", "each stands for"], rows, words=[0])
    yield from (Text(note, "info") for note in sampled.notes)
    with_classes = ""
    if len(sampled.classes) == 2:
        negative, positive = map(quoted, sampled.classes)
        with_classes = f" with {positive} for a positive and {negative} for a negative,"
    labelled = f"Add a column named label, and fill it in{with_classes} from the top."
    if sampled.written < sampled.labels:
        labelled = "Label these rows too, and put all the labels in one file."
    flags = ["--test-set", sampled.test_set_name, "--truth", "LABELS_FILE"]
    yield Text(
        f"The set is closed, with {counted(len(sampled.submissions), 'submission')}. {labelled} "
        f"Then run:\n  {shell_command('reveal', [sampled.experiment], *flags)}"
    )


def estimated_ratio(run: Run, sample: SampleFacts) -> str:
    """Say how many positives a sampled set is estimated to have, and from how many labels."""
    if run.minority_class is not None:
        kind = f"of the rarest class, {quoted(run.minority_class)},"
    elif run.positive_class == "1":
        kind = "positives"
    else:
        kind = f"positives ({quoted(run.positive_class)})"
    text = (
        f"Test: about {round(run.support):,} {kind} in {counted(sample['rows'], 'row')}, a "
        f"prevalence of {percent(run.prevalence)}. That and the figures below are estimated from "
        f"a sample of {counted(run.rows, 'labelled row')}."
    )
    exact = sample["alerts"]
    if exact is not None and round(exact) != round(run.alerts or 0):
        text += f" The exact number of alerts is {amount(exact)}."
    return text
