"""Reads a table of ids and several labels to a row, which has no scores."""

from collections.abc import Sequence
from dataclasses import replace

from evallog.basics.label_notes import labels_text
from evallog.basics.messages import option
from evallog.datasets.labels import LabelPredictions
from evallog.errors import InputError
from evallog.inputs.multilabel import finding
from evallog.inputs.multilabel.arranging import spread_cells
from evallog.inputs.multilabel.roles import Key, by_label
from evallog.inputs.multilabel.splits import read_arranged
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose


def read_label_truth(
    options: FileOptions, labels: Sequence[str], positive: str, *, in_part: bool = False
) -> tuple[LabelPredictions, list[str]]:
    """Return the given labels of each row in the file `options.truth`, and notes for the user.

    With `in_part`, as for a few corrections, the file need not speak of every label.
    """
    finder = finding.open_truth(options.truth, options, 1)
    finding.find_labels(finder, finder, labels, required=False)
    purpose = Purpose(labels=labels, positive=positive, partly_labelled=in_part)
    read = finder.read()
    columns = spread_cells(replace(read, guessed=read.guessed - {"id"}), options, purpose)
    lacking = [label for label in labels if label not in by_label(columns, "label")]
    if Key.UNLISTED in columns.all("label"):
        lacking = []
    if len(lacking) == len(labels) or (lacking and not in_part):
        raise InputError(
            f"{columns.source} has no column for {labels_text(lacking)}. Give each label a column "
            f"of its own name, or name a column of lists of labels with {option('label_col')}. "
            f"{finder.table.contents}"
        )
    purpose = replace(purpose, labels=[label for label in labels if label not in lacking])
    found = read_arranged({"truth": columns}, options, purpose)
    return LabelPredictions(found.splits["truth"]), found.notes
