"""Finds the columns of a multi-label table: those of each label, and the shared ones."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted
from evallog.errors import InputError
from evallog.inputs.columns import doubts
from evallog.inputs.columns.roles import USUAL_NAMES, Finder, open_with
from evallog.inputs.layouts import SHARED_ROLES
from evallog.inputs.multilabel import marks, pairing
from evallog.inputs.multilabel.label_cells import spread
from evallog.inputs.multilabel.label_sets import left_out_note
from evallog.inputs.multilabel.roles import Key
from evallog.inputs.options import FileOptions
from evallog.inputs.table import UNNAMED, name_key

# The usual names of a column whose cells each speak of several labels. Scores come before
# predicted labels.
_CELL_NAMES = {
    "label": [f"{USUAL_NAMES['label']} tags categories classes true_labels true_tags"],
    "score": [
        f"{USUAL_NAMES['score']} probabilities probs logits category_scores label_scores",
        f"{USUAL_NAMES['prediction']} preds predicted_labels pred_labels predicted_tags pred_tags",
    ],
}
# A judgement: a column of labels has two values, and perhaps a few words for "unknown".
_MOST_VALUES_OF_A_LABEL = 5


def open_predictions(given: Any, role: str, options: FileOptions, *, blind: bool) -> Finder:
    """Open a table of predictions, and find the columns that all its labels share."""
    both, joined = role == "predictions", options.truth is not None
    finder = Finder(open_with(given, role, options, 2 if both else 1), options)
    finder.named("id", "split")
    finder.named(*SHARED_ROLES, optional=joined or blind)
    if role in ("validation", "predictions"):
        finder.named("fold", "repeat")
    finder.remembered("id", *SHARED_ROLES)
    finder.ids_and_split(by_id=blind or (joined and not options.by_line), both=both)
    finder.mention_unused()
    return finder


def open_truth(given: Any, options: FileOptions, splits: int) -> Finder:
    """Open a table of labels, and find its ids and any groups or weights that it has."""
    finder = Finder(open_with(given, "truth", options, splits), options)
    finder.named("id", optional=options.by_line)
    finder.named(*SHARED_ROLES, optional=True)
    finder.remembered("id", *SHARED_ROLES)
    if options.by_line:
        finder.guess("id")
    else:
        finder.require("id")
    return finder


def _free(finder: Finder) -> dict[str, int]:
    """Return the position of each column that has no role yet, by name. A group may be a label."""
    taken = {at for (role, _), at in finder.found.items() if role not in ("group", "label")}
    names = finder.table.names
    return {name: at for at, name in enumerate(names) if at not in taken}


def _take(finder: Finder, role: str, columns: Mapping[str, str]) -> None:
    """Give a role to the named column of each label."""
    limits.check_labels(len(columns), finder.table.source)
    places: dict[str, list[int]] = {}
    for at, name in enumerate(finder.table.names):
        places.setdefault(name, []).append(at)
    for label, name in columns.items():
        # `require` searches all names, which is too slow to do for each of a thousand labels.
        exact = places.get(name, [])
        at = exact[0] if len(exact) == 1 else finder.table.require(name, "label_score")
        finder.found[role, label] = at


def find_outputs(scored: Finder, labelled: Finder, known: Sequence[str] | None) -> dict[str, str]:
    """Find a model's outputs, and return their columns by label, or nothing if cells hold them.

    `labelled` is the truth file, or else `scored` again. `known` holds the labels of an earlier
    run, if the table is read for that run.
    """
    options = scored.options
    columns = dict(options.label_score)
    if keyword := next((k for k in ("score_col", "prediction_col") if getattr(options, k)), None):
        if columns:
            raise InputError(f"Give {option(keyword)} or {option('label_score')}, not both.")
        scored.found["score", Key.IN_CELLS] = scored.table.require(
            getattr(options, keyword), keyword
        )
        return {}
    if not columns and _take_remembered_cells(scored, "score"):
        return {}
    columns = columns or _as_remembered(scored, labelled, known) or _paired(scored, labelled, known)
    if not columns and _take_usual_cells(scored, "score"):
        return {}
    if not columns and not known:
        columns = _outputs_alone(scored)
    if not columns:
        raise doubts.no_header(scored.table) or InputError(
            f"The scores of each label were not found in {scored.table.source}. Name the columns "
            f"alike, as spam and spam_score, or give {pairing.label_score_form()} for each label. "
            f"{scored.table.contents}"
        )
    _take(scored, "score", columns)
    return {label: scored.table.names[scored.found["score", label]] for label in columns}


def _as_remembered(scored: Finder, labelled: Finder, known: Sequence[str] | None) -> dict[str, str]:
    """Return the columns of outputs that an earlier run or split had, if this table has them."""
    remembered: dict[str, str] = dict(scored.options.remembered.get("label_score", {}))
    free = _free(scored)
    if not remembered or not free.keys() >= set(remembered.values()):
        return {}
    # The earlier table had scores under a label's own name. In this one, those may be the labels.
    own_name = [label for label, name in remembered.items() if label == name]
    remembered |= pairing.pairs(own_name, list(free))
    used = {*remembered.values(), *pairing.label_columns(remembered, [*_free(labelled)]).values()}
    if not known:
        # A label that only this split has must be found, so that it is reported and not left out.
        return remembered | _pair_free(scored, labelled, used)
    # Columns that the run does not need may be named in any way, however unclear.
    with suppress(InputError):
        if others := _pair_free(scored, labelled, used):
            scored.notes.append(left_out_note(list(others), of_run=True))
    return remembered


def _paired(scored: Finder, labelled: Finder, known: Sequence[str] | None) -> dict[str, str]:
    """Return the column of outputs for each label whose columns are named alike."""
    expected = known or list(scored.options.remembered.get("label_score", ()))
    if not known and (found := _pair_free(scored, labelled, set())):
        if not expected:
            _mention_unpaired(scored, labelled, found)
        return found
    free = _free(scored)
    samples = _samples(scored, free) if expected else {}
    # In a table without scores under other names, a label's own column may yet hold its labels.
    own = [name for name in samples if labelled is not scored or not marks.are_marks(samples[name])]
    return pairing.pairs(expected, list(free), own)


def _pair_free(scored: Finder, labelled: Finder, used: set[str]) -> dict[str, str]:
    outputs = {name: at for name, at in _free(scored).items() if name not in used}
    labels = {name: at for name, at in _free(labelled).items() if name not in used}
    if labelled is scored:
        return pairing.pairs(list(labels), list(outputs))
    # Both files may also have a text or a feature, which is neither a label nor a score.
    cell_names = {name_key(name) for name in " ".join(_CELL_NAMES["label"]).split()}
    labels = {name: at for name, at in labels.items() if name_key(name) not in cell_names}
    few_valued = [
        name
        for name, sample in _samples(labelled, labels).items()
        if len(set(sample)) <= _MOST_VALUES_OF_A_LABEL
    ]
    numeric = [
        name
        for name, sample in _samples(scored, outputs).items()
        if doubts.numbers_in(sample) or marks.are_marks(sample)
    ]
    return pairing.pairs(few_valued, list(outputs), numeric)


def _samples(finder: Finder, columns: Mapping[str, int]) -> dict[str, list[str]]:
    """Return the filled cells among the first rows of each of the given columns, by name."""
    named = {name: at for name, at in columns.items() if not name.startswith(UNNAMED)}
    samples = finder.table.peek(list(named.values())) if named else []
    return {
        name: [cell for cell in sample if cell.strip()]
        for name, sample in zip(named, samples, strict=True)
    }


def _outputs_alone(scored: Finder) -> dict[str, str]:
    """Return the columns of outputs of a table in which no label has a column of its own."""
    free = _free(scored)
    if named := pairing.outputs_alone(list(free)):
        return named
    samples = _samples(scored, free)
    found = {name: doubts.numbers_in(sample) for name, sample in samples.items()}
    if not any(map(doubts.are_probabilities, found.values())):
        return {}
    return {
        name: name
        for name, numbers in found.items()
        if numbers and min(numbers) >= 0 and max(numbers) <= doubts.ALMOST_ONE
    }


def _mention_unpaired(scored: Finder, labelled: Finder, paired: Mapping[str, str]) -> None:
    """Add a note for the columns that look like a label or a score, but have no partner."""
    decided = pairing.pairs(list(paired), [n for n in _free(scored) if n not in paired.values()])
    used = {*paired, *paired.values(), *decided.values()}
    unpaired = []
    for finder in dict.fromkeys((labelled, scored)):
        grouped = set(finder.options.group_col)
        unused = {name: at for name, at in _free(finder).items() if name not in used | grouped}
        for name, sample in _samples(finder, unused).items():
            as_label = finder is labelled and marks.are_marks(sample)
            as_score = finder is scored and doubts.are_probabilities(doubts.numbers_in(sample))
            if as_label or as_score:
                unpaired.append(name)
    if unpaired:
        scored.notes.append(
            f"Not measured, because no column is named as a partner: "
            f"{listed(map(quoted, dict.fromkeys(unpaired)))}. If a label is among them, give "
            f"{pairing.label_score_form()} for each label."
        )


def find_labels(labelled: Finder, scored: Finder, labels: Sequence[str], *, required: bool) -> None:
    """Find the true labels: a column for each of `labels`, or one column of cells for all.

    Without `labels`, the cells of outputs in `scored` say which labels there are.
    """
    options, table = labelled.options, labelled.table
    if options.label_col and (required or table.find(options.label_col) is not None):
        labelled.found["label", Key.IN_CELLS] = table.require(options.label_col, "label_col")
        return
    if _take_remembered_cells(labelled, "label"):
        return
    columns = pairing.label_columns(labels, list(_free(labelled)))
    if not columns and _take_usual_cells(labelled, "label"):
        return
    if not labels and scored.has("score"):
        columns = pairing.label_columns(_labels_in_cells(scored, labelled), list(_free(labelled)))
    if required and options.label_score:
        columns = {label: columns.get(label, label) for label in labels}
    if required and not columns:
        raise doubts.no_header(table) or InputError(
            f"The true labels were not found in {table.source}. Give "
            f"{pairing.label_score_form()} for each label, name a column of lists of labels with "
            f"{option('label_col')}, or give a file of labels as {option('truth')}. "
            f"{table.contents}"
        )
    _take(labelled, "label", columns)


def _labels_in_cells(scored: Finder, labelled: Finder) -> list[str]:
    """Return the labels that a model's cells of outputs speak of."""
    at = scored.found["score", Key.IN_CELLS]
    found = spread(scored.table.read([at])[at], scored.options.missing)
    if found.unlisted is None:
        return list(found.by_label)
    # Lists of predicted labels do not show a label that is never predicted.
    samples = _samples(labelled, _free(labelled))
    grouped = labelled.options.group_col
    marked = [name for name in samples if marks.are_marks(samples[name]) and name not in grouped]
    return list(dict.fromkeys([*found.by_label, *marked]))


def _take_remembered_cells(finder: Finder, role: str) -> bool:
    free = _free(finder)
    for name in finder.options.remembered_for(role):
        if name in free:
            finder.found[role, Key.IN_CELLS] = free[name]
            return True
    return False


def _take_usual_cells(finder: Finder, role: str) -> bool:
    """Give a role to the one column of cells that has a usual name for it, if there is one."""
    for usual in _CELL_NAMES[role]:
        keys = set(map(name_key, usual.split()))
        fitting = {name: at for name, at in _free(finder).items() if name_key(name) in keys}
        if len(fitting) > 1:
            raise InputError(
                f"{finder.table.source} has several columns that could hold the {role}s: "
                f"{listed(map(quoted, fitting))}. Choose one with {option(f'{role}_col')}."
            )
        if fitting:
            (finder.found[role, Key.IN_CELLS],) = fitting.values()
            return True
    return False


def remembering(options: FileOptions, outputs: Mapping[str, str]) -> FileOptions:
    """Return options by which a later split is read as an earlier one with these outputs was."""
    if not outputs:
        return options
    return replace(options, remembered={**options.remembered, "label_score": outputs})
