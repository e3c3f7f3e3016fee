"""How to read a file of predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from evallog.errors import InputError
from evallog.values import boolean, several
from evallog.wording import flag, quoted, suggestion


class FileKeywords(TypedDict, total=False):
    """The file options, as keywords of `record` and `observe`."""

    label_col: str | None
    score_col: str | None
    prediction_col: str | None
    id_col: str | Iterable[str] | None
    group_col: str | Iterable[str] | None
    positive: Any
    weight_col: str | None
    count_col: str | None
    class_score: Mapping[Any, str] | None
    score_is_confidence: bool
    truth: Any
    missing: str | Iterable[str] | None
    drop_missing: bool
    encoding: str | None
    sheet: str | None
    split_col: str | None


def with_booleans(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The same keywords, with those that are true or false read as such."""
    return {
        name: boolean(value, flag(name))
        if FileKeywords.__annotations__.get(name) is bool
        else value
        for name, value in keywords.items()
    }


@dataclass(frozen=True, eq=False)
class FileOptions:
    label_col: str | None = None
    score_col: str | None = None
    prediction_col: str | None = None
    id_col: tuple[str, ...] = ()
    group_col: tuple[str, ...] = ()
    positive: Any = None
    weight_col: str | None = None
    count_col: str | None = None
    class_score: Mapping[Any, str] = field(default_factory=dict)
    score_is_confidence: bool = False
    truth: Any = None
    missing: tuple[str, ...] = ()
    drop_missing: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None
    split_col: str | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        known = FileKeywords.__annotations__
        for name in keywords.keys() - known.keys():
            raise InputError(f"There is no option {quoted(name)}.{suggestion(name, known)}")
        given = {
            name: value for name, value in with_booleans(keywords).items() if value is not None
        }
        for name in ("id_col", "group_col", "missing"):
            given[name] = tuple(dict.fromkeys(several(given.get(name))))
        if not isinstance(given.get("class_score", {}), Mapping):
            raise InputError("class_score must be a dict from each class to its score column.")
        return cls(**given)

    @property
    def in_use(self) -> list[str]:
        """The options that differ from their defaults."""
        return [
            name
            for name, value in vars(self).items()
            if value is not None
            and (name in ("truth", "positive") or (value and value != getattr(_DEFAULTS, name)))
        ]

    @property
    def named_columns(self) -> list[str]:
        single = [self.label_col, self.score_col, self.prediction_col, self.split_col]
        single += [self.weight_col, self.count_col]
        many = [*self.id_col, *self.group_col, *self.class_score.values()]
        return [str(name) for name in single + many if name is not None]


_DEFAULTS = FileOptions()
