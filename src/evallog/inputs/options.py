"""How to read a file of predictions. Each option is declared once, in `FileKeywords`."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, Self, TypedDict, get_args, get_type_hints

from evallog.basics.values import boolean, several
from evallog.basics.wording import flag, quoted, suggestion
from evallog.errors import InputError

COLUMNS = "Columns (found by their usual names if not given)"
READING = "Reading files"
BOTH_SPLITS = "From predictions"

Names = str | Iterable[str] | None
ByClass = Mapping[Any, Any] | None


class About(NamedTuple):
    """An option's entry in `--help`."""

    section: str
    metavar: str
    text: str
    # Whether the command that a refusal suggests repeats it.
    passed_on: bool = False


def _column(text: str, *, passed_on: bool = True) -> About:
    return About(COLUMNS, "NAME", text, passed_on)


class FileKeywords(TypedDict, total=False):
    """The keywords of `record` and `observe`, their flags, and the attributes of `FileOptions`."""

    label_col: Annotated[str | None, _column("The true class.")]
    score_col: Annotated[str | None, _column("The positive class's score.")]
    prediction_col: Annotated[
        str | None, _column("The predicted class; the run then goes by it.", passed_on=False)
    ]
    class_score: Annotated[ByClass, About(COLUMNS, "CLASS=COLUMN", "A score for each class.", True)]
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
    by_line: Annotated[bool, About(READING, "", "Join --truth by position, not by id.")]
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


# By keyword: its type, and its entry in `--help`.
DECLARED: dict[str, tuple[Any, About]] = {
    name: get_args(hint) for name, hint in get_type_hints(FileKeywords, include_extras=True).items()
}
# Those that mean nothing for a file of labels alone.
ABOUT_SCORES = (
    "score_col",
    "prediction_col",
    "class_score",
    "fold_col",
    "repeat_col",
    "split_col",
    "score_is_confidence",
    "lower_is_positive",
    "map_class",
    "abstain",
)
_DEFAULTS = {
    name: {Names: (), ByClass: {}, bool: False}.get(kind) for name, (kind, _) in DECLARED.items()
} | {"encoding": "utf-8"}


def with_booleans(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The same keywords, with those that are true or false read as such."""
    flags = [name for name, (kind, _) in DECLARED.items() if kind is bool and name in keywords]
    return {**keywords, **{name: boolean(keywords[name], flag(name)) for name in flags}}


class FileOptions(SimpleNamespace):
    """Every keyword as an attribute, with defaults filled in and `Names` as tuples."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        for name in keywords.keys() - DECLARED.keys():
            raise InputError(f"There is no option {quoted(name)}.{suggestion(name, DECLARED)}")
        given = {
            name: tuple(dict.fromkeys(several(value))) if DECLARED[name][0] == Names else value
            for name, value in with_booleans(keywords).items()
            if value is not None
        }
        if not isinstance(given.get("class_score", {}), Mapping):
            raise InputError("class_score must be a dict from each class to its score column.")
        if not isinstance(given.get("map_class") or {}, Mapping):
            raise InputError("map_class must be a dict from each predicted class to its label.")
        names = ",".join(several(keywords.get("header")))
        given["header"] = tuple(name.strip() for name in names.split(",")) if names else ()
        return cls(**_DEFAULTS | given)

    @property
    def in_use(self) -> list[str]:
        """The options that differ from their defaults."""
        # A table has no truth value, and a positive class may be 0.
        return [
            name
            for name, value in vars(self).items()
            if value is not None
            and (DECLARED[name][0] is Any or (value and value != _DEFAULTS[name]))
        ]

    @property
    def named_columns(self) -> list[str]:
        given = [value for name, value in vars(self).items() if name.endswith("_col")]
        return [name for each in (*given, self.class_score.values()) for name in several(each)]


def passed_on(keywords: Mapping[str, Any]) -> list[str]:
    """The flags and values that a suggested command needs, to read the same file."""
    words: list[str] = []
    for name, (kind, about) in DECLARED.items():
        given = keywords.get(name) if about.passed_on else None
        if kind is bool:
            words += [flag(name)] * bool(given)
        else:
            values = [f"{k}={v}" for k, v in given.items()] if isinstance(given, Mapping) else given
            words += [word for value in several(values) for word in (flag(name), value)]
    return words
