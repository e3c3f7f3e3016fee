"""Declares the options that say how to read a file of predictions.

`FileKeywords` lists the options as a caller may write them, with their help texts. `FileOptions`
holds the same options after they have been checked, each in one type.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self, TypedDict, get_args, get_type_hints

from evallog.basics.messages import flag_of, option
from evallog.basics.terms import Terms
from evallog.basics.values import Json, boolean, several
from evallog.basics.wording import quoted, suggestion
from evallog.errors import InputError

COLUMNS = "Columns (found by their usual names if not given)"
READING = "Reading files"
BOTH_SPLITS = "Both splits in one file"

Names = str | Iterable[str] | None
ByClass = Mapping[Any, Any] | None


class About(NamedTuple):
    """The section, placeholder and help text with which `--help` lists an option."""

    section: str
    metavar: str
    text: str
    # Whether the option is repeated in the command that a refusal suggests as the way on.
    passed_on: bool = False


def _column(text: str, *, passed_on: bool = True) -> About:
    return About(COLUMNS, "NAME", text, passed_on)


class FileKeywords(TypedDict, total=False):
    """The keywords for reading files that `record`, `submit`, `reveal` and `observe` accept."""

    label_col: Annotated[str | None, _column("The true class.")]
    score_col: Annotated[str | None, _column("The positive class's score.")]
    prediction_col: Annotated[
        str | None, _column("The predicted class; the run then goes by it.", passed_on=False)
    ]
    class_score: Annotated[ByClass, About(COLUMNS, "CLASS=COLUMN", "A score for each class.", True)]
    label_score: Annotated[
        ByClass,
        About(COLUMNS, "LABEL_COLUMN=SCORE_COLUMN", "One label of a multi-label plan.", True),
    ]
    id_col: Annotated[Names, _column("Identifies a row, alone or with others.")]
    group_col: Annotated[Names, _column("Also measure each of its values.")]
    positive: Annotated[
        Any,
        About(READING, "LABEL", "Needed unless labels are 0/1, -1/1, true/false or yes/no.", True),
    ]
    weight_col: Annotated[str | None, _column("Sampling weights, as after down-sampling.")]
    count_col: Annotated[str | None, _column("How many rows each line stands for.")]
    cluster_col: Annotated[
        str | None, _column("Rows that share their luck: one patient, machine or incident.")
    ]
    time_col: Annotated[
        str | None, _column("Each row's time, to count incidents. A cluster is then one series.")
    ]
    fold_col: Annotated[
        str | None, _column("The validation rows are out-of-fold; this is each one's fold.")
    ]
    repeat_col: Annotated[str | None, _column("Tells the repeats of a cross-validation apart.")]
    score_is_confidence: Annotated[
        bool, About(READING, "", "The score is that of the predicted class.")
    ]
    lower_is_positive: Annotated[
        bool, About(READING, "", "A score at or below the threshold is an alert.", True)
    ]
    map_class: Annotated[
        ByClass, About(READING, "THEIRS=OURS", "A predicted class, and the label that it means.")
    ]
    abstain: Annotated[
        Names,
        About(READING, "LABEL", "A predicted class that is no answer; * for all but the labels."),
    ]
    header: Annotated[
        Names, About(READING, "A,B", "Column names for text files without any.", True)
    ]
    truth: Annotated[Any, About(READING, "FILE", "Take the labels from this file, joined by id.")]
    by_line: Annotated[bool, About(READING, "", "Join the truth file by position, not id.")]
    missing: Annotated[Names, About(READING, "TOKEN", "Stands for a missing value, such as NA.")]
    drop_missing: Annotated[
        bool, About(READING, "", "Leave out incomplete rows; the run keeps their number.")
    ]
    encoding: Annotated[
        str | None, About(READING, "NAME", "Of text files, if not UTF-8: cp949, cp1252, utf-16.")
    ]
    sheet: Annotated[
        str | None, About(READING, "NAME", "The sheet of a workbook that has several.")
    ]
    split_col: Annotated[
        str | None, About(BOTH_SPLITS, "NAME", "Its column that says validation or test.")
    ]


# The type and the help entry of each keyword.
DECLARED: dict[str, tuple[Any, About]] = {
    name: get_args(hint) for name, hint in get_type_hints(FileKeywords, include_extras=True).items()
}
# The options that describe a model's outputs, and so mean nothing for a file of labels alone.
ABOUT_SCORES = (
    "score_col",
    "prediction_col",
    "class_score",
    "label_score",
    "fold_col",
    "repeat_col",
    "split_col",
    "score_is_confidence",
    "lower_is_positive",
    "map_class",
    "abstain",
)
# The file options that apply to a table of corrected labels.
CORRECTION_OPTIONS = (
    "truth",
    "label_col",
    "id_col",
    "by_line",
    "header",
    "missing",
    "drop_missing",
    "encoding",
    "sheet",
)
_MAPPING_FORMS = {
    "class_score": "each class to its score column",
    "label_score": "each column of labels to its score column",
    "map_class": "each predicted class to its label",
}


@dataclass(frozen=True)
class FileOptions:
    """The checked options that say how to read the files of one run or batch.

    The fields are those of `FileKeywords`. Make a value from a caller's keywords with `of`, and a
    changed copy with `dataclasses.replace`.
    """

    label_col: str | None = None
    score_col: str | None = None
    prediction_col: str | None = None
    class_score: Mapping[str, str] = field(default_factory=dict)
    label_score: Mapping[str, str] = field(default_factory=dict)
    id_col: tuple[str, ...] = ()
    group_col: tuple[str, ...] = ()
    positive: str | None = None
    weight_col: str | None = None
    count_col: str | None = None
    cluster_col: str | None = None
    time_col: str | None = None
    fold_col: str | None = None
    repeat_col: str | None = None
    score_is_confidence: bool = False
    lower_is_positive: bool = False
    map_class: Mapping[str, str] = field(default_factory=dict)
    abstain: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    # A path or a table in memory. Comparing two DataFrames gives no single answer.
    truth: object = field(default=None, compare=False)
    by_line: bool = False
    missing: tuple[str, ...] = ()
    drop_missing: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None
    split_col: str | None = None
    # Not a keyword: the column names of an earlier run by role, as in `RunRecord.columns`. Each is
    # used for its role if no option names another column and the table has it.
    remembered: Mapping[str, Any] = field(default_factory=dict)
    # Not a keyword: the columns of amounts that the plan names, each with the term that names it.
    amounts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Check a caller's keywords for reading files, and convert each value to its one type."""
        for name in keywords.keys() - DECLARED.keys():
            raise InputError(f"There is no option {quoted(name)}.{suggestion(name, DECLARED)}")
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(**{name: _checked(name, value) for name, value in given.items()})

    @property
    def in_use(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        return [name for name in DECLARED if self._is_given(name)]

    def _is_given(self, name: str) -> bool:
        if name == "truth":
            return self.truth is not None
        return bool(getattr(self, name) != getattr(_DEFAULTS, name))

    def to_json(self) -> Json:
        """Return the options in use as JSON that `of` reads back. The truth file is left out."""
        stored: Json = {}
        for name in self.without("truth").in_use:
            value = getattr(self, name)
            stored[name] = list(value) if isinstance(value, tuple) else value
        return stored

    def without(self, *names: str) -> Self:
        """Return a copy in which the named options have their default values again."""
        return replace(self, **{name: getattr(_DEFAULTS, name) for name in names})

    def under(self, terms: Terms) -> Self:
        """Return a copy of the file options that also reads the plan's columns of costs for each
        row.
        """
        named = {terms.cost_fp_col: "cost_fp_col", terms.cost_fn_col: "cost_fn_col"}
        return replace(self, amounts={name: named[name] for name in terms.amount_columns})

    def keyword_for(self, role: str, name: str) -> str:
        """Return the keyword with which the user named a column for a role."""
        if role == "amount":
            return self.amounts[name]
        return role if role == "class_score" else f"{role}_col"

    def columns_for(self, role: str) -> tuple[str, ...]:
        """Return the column names that the options give for a role, such as "label" or "id"."""
        if role == "class_score":
            return tuple(self.class_score.values())
        if role == "label_score":
            return (*self.label_score, *self.label_score.values())
        if role == "amount":
            return tuple(self.amounts)
        return several(getattr(self, f"{role}_col"))

    def remembered_for(self, role: str) -> tuple[str, ...]:
        """Return the names of the columns that an earlier run used for a role."""
        names = self.remembered.get(role)
        return several(names.values() if isinstance(names, Mapping) else names)

    @property
    def named_columns(self) -> list[str]:
        """Return every column name that an option gives, or that an earlier run used."""
        roles = [name.removesuffix("_col") for name in DECLARED if name.endswith("_col")]
        return [
            name
            for role in (*roles, "class_score", "label_score", "amount")
            for name in (*self.columns_for(role), *self.remembered_for(role))
        ]


_DEFAULTS = FileOptions()


def _checked(name: str, value: Any) -> Any:
    """Convert the value of one keyword to the type that its field in `FileOptions` has."""
    kind, _ = DECLARED[name]
    if name == "truth":
        return value
    if name == "header":
        line = ",".join(several(value))
        return tuple(column.strip() for column in line.split(",")) if line else ()
    if kind is bool:
        return boolean(value, option(name))
    if kind == Names:
        return tuple(dict.fromkeys(several(value)))
    if kind == ByClass:
        return _checked_mapping(name, value)
    return str(value)


def _checked_mapping(name: str, value: object) -> dict[str, str]:
    if isinstance(value, list | tuple) and not value:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict from {_MAPPING_FORMS[name]}.")
    as_text = {_class_text(key): _class_text(item) for key, item in value.items()}
    if name == "class_score" and len(as_text) < len(value):
        raise class_named_twice()
    return as_text


def _class_text(value: object) -> str:
    """Return a class as text. None and NaN become the empty text, as an empty cell does."""
    return "" if value is None or value != value else str(value)


def class_named_twice() -> InputError:
    """Return the error for score columns given to two spellings of one class, such as 1 and 1.0."""
    return InputError(
        f"{option('class_score')} names one class twice, in two spellings. Give each class once."
    )


def passed_on(keywords: Mapping[str, Any]) -> list[str]:
    """Return the flags and values with which a suggested command reads the same file again."""
    words: list[str] = []
    for name, (kind, about) in DECLARED.items():
        given = keywords.get(name) if about.passed_on else None
        if kind is bool:
            if given:
                words.append(flag_of(name))
            continue
        if isinstance(given, Mapping):
            given = [f"{key}={item}" for key, item in given.items()]
        for value in several(given):
            words += [flag_of(name), value]
    return words
