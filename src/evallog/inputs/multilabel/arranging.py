"""Opens the inputs of a multi-label run, and gives each split's columns by label."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evallog.basics.messages import option
from evallog.basics.values import Json
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.inputs import layouts, truth_join
from evallog.inputs.columns import cells
from evallog.inputs.columns.roles import Columns, Finder
from evallog.inputs.multilabel import finding, matrices
from evallog.inputs.multilabel.label_cells import spread
from evallog.inputs.multilabel.roles import Key, as_roles
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose


def arrange(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> tuple[dict[str, Columns], Json]:
    """Return the columns of each split, validation first, with any truth file joined.

    Also return the names of the columns that hold the labels and outputs, as a run stores them.
    """
    truth_join.check_by_line(options, len(given))
    truth = None
    if options.truth is not None:
        split_count = 2 if "predictions" in given else len(given)
        truth = finding.open_truth(options.truth, options, split_count)
    splits: dict[str, Columns] = {}
    names: Json = {}
    for role in sorted(given, key=lambda role: role != "validation"):
        blind = purpose.unlabelled_test and role != "validation"
        if isinstance(given[role], Columns):
            # `cross_validate` hands over columns whose roles are known already.
            splits[role] = replace(given[role], notes=list(given[role].notes))
            continue
        if matrices.is_label_pair(given[role]):
            if blind:
                raise layouts.blind_pair(role)
            splits[role] = matrices.pair_columns(given[role], role, options)
            continue
        scored = finding.open_predictions(given[role], role, options, blind=blind)
        outputs = finding.find_outputs(scored, truth or scored, purpose.labels)
        options = finding.remembering(options, outputs)
        labelled = truth or scored
        if not labelled.has("label") or outputs:
            required = truth is not None or not (purpose.partly_labelled or purpose.unlabelled_test)
            required |= role == "validation"
            labels = [*(outputs or purpose.labels or ())]
            finding.find_labels(labelled, scored, labels, required=required)
        names |= _names(scored, labelled, outputs)
        columns = scored.read()
        if truth and options.by_line:
            columns = truth_join.by_line(columns, scored.table, truth)
        if role == "predictions":
            splits |= layouts.divide(columns)
        else:
            splits[role] = layouts.require_one_split(columns, role)
    if truth and not options.by_line:
        splits = truth_join.by_id(splits, truth, purpose)
    splits.pop("train", None)
    if purpose.unlabelled_test:
        splits = _without_test_labels(splits, options)
    return {
        name: spread_cells(columns, options, purpose) for name, columns in splits.items()
    }, names


def _names(scored: Finder, labelled: Finder, outputs: Mapping[str, str]) -> Json:
    names: Json = {"label_score": dict(outputs)} if outputs else {}
    for role, finder in (("label", labelled), ("score", scored)):
        if (at := finder.found.get((role, Key.IN_CELLS))) is not None:
            names[role] = finder.table.names[at]
    return names


def _without_test_labels(splits: dict[str, Columns], options: FileOptions) -> dict[str, Columns]:
    """Check that a submission's test rows have no labels, and drop their empty columns."""
    if (test := splits.get("test")) is not None:
        for key, column in test.all("label").items():
            parts = [column]
            if key is Key.IN_CELLS:
                found = spread(column, options.missing)
                parts = [found.unlisted] if found.unlisted else list(found.by_label.values())
            for part in parts:
                layouts.reject_test_labels(part, options)
    return layouts.without_labels(splits, options)


def spread_cells(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Replace each column whose cells speak of several labels by one column for each label."""
    by_role = dict(columns.by_role)
    for role in ("label", "score"):
        if (column := by_role.pop((role, Key.IN_CELLS), None)) is None:
            continue
        one_number = cells.is_number(column.data) and role == "score"
        found = None if one_number else spread(column, options.missing)
        if found is None or (found.single_words and role == "label" and not purpose.labels):
            raise InputError(
                f"The plan is multi-label, but {quoted(column.name)} in {columns.source} has one "
                f"{role} a row. Give each label a column of labels and one of scores, as spam and "
                'spam_score, or write lists such as ["spam"] and mappings such as {"spam": 0.9}. '
                "For one label a row, use an experiment with another plan."
            )
        if found.blank_is_none and role == "label":
            doubt = f"An empty cell in {quoted(column.name)} of {columns.source}"
            if purpose.partly_labelled:
                raise InputError(
                    f"{doubt} may mean that the row has no label, or that nobody looked at it. "
                    "Write [] for a row without labels, and leave only the others empty. If no "
                    f"empty cell was looked at, pass {option('missing', '')}."
                )
            columns.notes.append(
                f"{doubt} is read as a row without any label. If such rows were not assessed, "
                f"pass {option('missing', '')}."
            )
        by_role |= as_roles(role, found)
    return replace(columns, by_role=by_role)
