"""The one table of which features of a plan can be used with which others.

Operations ask `require_combination` before they read any row. A test holds the table in
docs/reference/recording.md to this one.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.errors import InputError

Use = Literal[
    "groups",
    "weights",
    "clusters",
    "folds",
    "blind",
    "observe",
    "sample",
    "engines",
    "counts",
    "many_classes",
    "incidents",
    "multi_label",
]

# Each use, as the subject of a sentence in an error and as a row's title in the manual.
USES: dict[Use, str] = {
    "groups": "Groups",
    "weights": "Weighted or counted rows",
    "clusters": "Clusters",
    "folds": "Folds",
    "blind": "Blind runs",
    "observe": "Observations",
    "sample": "Samples of rows to label",
    "engines": "Tables past the row limit",
    "counts": "Runs from bare counts or rates",
    "many_classes": "Runs with more than two classes",
    "incidents": "Incidents",
    "multi_label": "Multi-label runs",
}


class Feature(NamedTuple):
    """A feature that a plan may switch on, and the uses that the feature limits or rules out."""

    title: str
    is_on: Callable[[Terms], bool]
    # Spells the options with which the given terms switch the feature on.
    options: Callable[[Terms], str]
    # For each use that is ruled out: why, and what the user can do instead.
    ruled_out: Mapping[Use, str]
    # For each use that works only in a certain form, that form.
    limited: Mapping[Use, str]


def _cost_options(terms: Terms) -> str:
    columns = {"cost_fn_col": terms.cost_fn_col, "cost_fp_col": terms.cost_fp_col}
    return " and ".join(option(name, column) for name, column in columns.items() if column)


FEATURES = (
    Feature(
        "Costs by row",
        lambda terms: bool(terms.amount_columns),
        _cost_options,
        {
            "sample": "The sample is chosen to measure counts, and could leave out the rows that "
            "hold the money. Label the rows that you can, and give their sampling weights.",
            "engines": "The engine sends only counts, without each row's amount. Keep every "
            "positive and a random share of the negatives, and give their sampling weights.",
            "counts": "Counts do not say which amounts were missed. Record the predictions with "
            "their amounts, or use an experiment whose plan has constant costs.",
            "many_classes": "A cost is that of a miss or a false alarm of one positive class. "
            "Merge the other classes into one, or use an experiment whose plan has no costs.",
            "incidents": "An incident spans many rows, and so has no single amount. Keep one of "
            "the two.",
            "multi_label": "A row's amount does not say what each of its labels costs. Keep one "
            "of the two.",
        },
        {},
    ),
    Feature(
        "Incidents",
        lambda terms: terms.by_incident,
        lambda _: option("unit", "incident"),
        {
            "weights": "Incidents and alarms are unbroken stretches of rows, so every row of a "
            "series is needed. Give all the rows, one on each line, without weights.",
            "sample": "Incidents and alarms are unbroken stretches of rows, which a sample would "
            "break up. Label whole series instead.",
            "engines": "The engine sends only counts, without the order of the rows. Record fewer "
            "series, or a shorter period, in one run.",
            "counts": "Counts of rows do not say how many incidents were caught. Record the "
            "predictions with their times.",
            "many_classes": "An incident is a stretch of one positive class. Merge the other "
            "classes into one, or use an experiment whose plan goes by rows.",
            "multi_label": "An incident is a stretch of one label. Keep one of the two.",
        },
        {"groups": "of whole series", "clusters": "are the series", "folds": "of whole series"},
    ),
    Feature(
        "Multi-label",
        lambda terms: terms.multi_label,
        lambda _: option("multi_label", True),
        {
            "sample": "A sample is chosen by one score for each row, and would miss the positives "
            "of rare labels. Label the rows that you can, and give their sampling weights.",
            "engines": "The engine sends only the counts of one label. Keep the rows that have a "
            "label and a random share of the others, and give their sampling weights.",
            "counts": "Counts do not say how each label did. Record the predictions, or each "
            "label's counts in a two-class experiment.",
            "many_classes": "Each label is a yes or a no. Give each class a label of its own, or "
            "use an experiment with one label to a row.",
            "incidents": "An incident is a stretch of one label. Keep one of the two.",
        },
        {},
    ),
)


def require_combination(terms: Terms, use: Use) -> None:
    """Raise an error if a feature of the plan rules out `use`, such as folds or a sample."""
    for feature in FEATURES:
        if feature.is_on(terms) and use in feature.ruled_out:
            raise InputError(
                f"{USES[use]} do not go with a plan that has {feature.options(terms)}. "
                f"{feature.ruled_out[use]}"
            )
