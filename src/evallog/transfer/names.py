"""Matches the column or metric names of another tool to evallog's own fields, params and tags."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted, suggestion
from evallog.errors import InputError
from evallog.evaluation.requests import COUNTS
from evallog.inputs.split_names import SPLIT_OF
from evallog.inputs.table import name_key

# The usual names of each field. Where a source has several of these, the earliest is taken.
_METADATA = {
    "model": "model model_name model_type algorithm classifier estimator_name estimator "
    "run_name mlflow.runName name",
    "seed": "seed random_seed random_state",
    "test_set": "test_set test_set_name",
    "id": "run_id id",
    "date": "date run_date start_time recorded_at created_at timestamp",
    "user": "user author owner recorded_by mlflow.user",
    "note": "note notes comment comments mlflow.note.content",
}
# Where a source has several names for one of the following fields, their values must agree.
_TERMS = {
    "split": "split eval_split evaluated_on",
    "threshold": "threshold decision_threshold cutoff",
    "threshold_source": "threshold_source threshold_origin threshold_tuned_on tuned_on",
    "beta": "beta β",
}
_MEASURED = {
    "tp": "tp true_positives true_positive",
    "fp": "fp false_positives false_positive",
    "fn": "fn false_negatives false_negative",
    "tn": "tn true_negatives true_negative",
    "precision": "precision precision_score ppv",
    "recall": "recall recall_score sensitivity tpr",
    "support": "support positives n_positives n_pos",
    "prevalence": "prevalence base_rate",
    "rows": "rows n_rows example_count",
    "roc_auc": "roc_auc roc_auc_score auc_roc auroc",
    "average_precision": "average_precision average_precision_score precision_recall_auc",
}
_USUAL = {field: names.split() for field, names in (_METADATA | _TERMS | _MEASURED).items()}
FIELDS = tuple(_USUAL)
MEASURED = tuple(_MEASURED)
# A run that has none of these measured nothing that evallog can use.
OUTCOMES = (*COUNTS, "precision", "recall")
AREAS = ("roc_auc", "average_precision")
RATE_FIELDS = ("precision", "recall", "prevalence", *AREAS)
_SIZES = ("support", "prevalence", "rows")
# The words for a split that may be part of a name. `dev_recall` and `train_recall` become tags.
_SPLIT_AFFIXES = ("test", "val", "valid", "validation")
_PERCENT = re.compile(r"\s*[(\[]?\s*(in )?[%％]\s*[)\]]?\s*$")
_KIND = re.compile(r"(metric|param|tag)s?\.(.+)", re.I | re.S)
# A judgement: enough to list every field of evallog, or the columns of a usual spreadsheet.
NAMES_IN_A_MESSAGE = 30


class _Meaning(NamedTuple):
    """The field that a usual name stands for, and the split that it mentions, or ""."""

    field: str
    split: str = ""


def _usual_names() -> dict[str, _Meaning]:
    """Return the meaning of every name that needs no mapping, such as `tpr` or `test_recall`."""
    meanings = {name: _Meaning(field) for field, names in _USUAL.items() for name in names}
    for field in _MEASURED:
        for name in _USUAL[field]:
            for word in _SPLIT_AFFIXES:
                meaning = _Meaning(field, SPLIT_OF[word])
                meanings[f"{word}_{name}"] = meanings[f"{name}_{word}"] = meaning
    return meanings


HEADER_WORDS = [f"{name}{unit}" for name in _usual_names() for unit in ("", "(%)", "%")]
_MEANINGS = {name_key(name): meaning for name, meaning in _usual_names().items()}


def _kind_and_name(name: str) -> tuple[str, str]:
    """Split a name such as `params.depth` into its kind (metric, param, tag or "") and the rest."""
    match = _KIND.fullmatch(name)
    return (match[1].lower(), match[2]) if match else ("", name)


def _key(name: str) -> str:
    return name_key(re.sub(r"[/()]", "", _PERCENT.sub("", name)))


def _bare_key(name: str) -> str:
    return _key(_kind_and_name(name)[1])


def says_percent(name: str) -> bool:
    return bool(_PERCENT.search(name))


def _meaning(name: str) -> _Meaning | None:
    meaning = _MEANINGS.get(_bare_key(name))
    is_setting = _kind_and_name(name)[0] in ("param", "tag")
    # A param called `precision` is 16 or 32 bits, and one called `rows` is the training data's.
    if meaning and is_setting and meaning.field in _MEASURED.keys() - {"support", "prevalence"}:
        return None
    return meaning


def _evallog_name(given: str, keyword: str) -> str:
    kind, bare = _kind_and_name(str(given).strip())
    if kind in ("param", "tag"):
        return f"{kind}s.{bare}"
    word = str(given).strip().lower().lstrip("-").replace("-", "_")
    if word not in FIELDS:
        choices = listed([*FIELDS, "params.K", "tags.K"], NAMES_IN_A_MESSAGE)
        raise InputError(
            f"In {option(keyword)}, {quoted(given)} is not one of evallog's names."
            f"{suggestion(word, FIELDS)} Put evallog's name first. The choices are {choices}."
        )
    return word


def by_evallog_name(given: Mapping[str, Any] | None, keyword: str) -> dict[str, str]:
    """Check the dict given as the option `map` or `default`, and spell its keys in one way."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option(keyword)} must be a dict with evallog's names as its keys.")
    checked = {}
    for name, value in (given or {}).items():
        text = "" if value is None else str(value)
        checked[_evallog_name(name, keyword)] = values.text(text, option(keyword)).strip()
    return checked


@dataclass(frozen=True)
class Layout:
    """Says under which of a source's names each field, param and tag of a run is found."""

    fields: dict[str, list[str]]
    params: dict[str, str]
    tags: dict[str, str]
    # The split that was measured, where names such as `val_recall` say so.
    split: str | None

    @property
    def is_from_mlflow_evaluate(self) -> bool:
        """Return whether the counts and rates have the names that `mlflow.evaluate` logs."""
        logged_as = {
            "tp": "true_positives",
            "precision": "precision_score",
            "recall": "recall_score",
        }
        return all(
            any(name.endswith(ending) for name in self.fields.get(field, ()))
            for field, ending in logged_as.items()
        )


class Naming:
    """Finds evallog's fields among a source's names: by the user's `--map`, or by usual names."""

    def __init__(self, mapping: Mapping[str, Any] | None) -> None:
        self.mapped = by_evallog_name(mapping, "map")

    def in_percent(self, field: str, name: str) -> bool:
        """Return whether a column holds percentages, as a final % in its name or `--map` says.

        A value from `--default` comes from no column, and is always a share of 1.
        """
        return bool(name) and (says_percent(name) or says_percent(self.mapped.get(field, "")))

    def require_mapped(self, names: Collection[str], source: str) -> None:
        """Raise if `--map` refers to a name that the source does not have."""
        for field, wanted in self.mapped.items():
            if wanted and not _matching_names(wanted, names):
                raise InputError(
                    f"{source} has nothing named {quoted(wanted)}, which {option('map')} gives "
                    f"for {field}.{suggestion(wanted, names)} It has "
                    f"{listed(map(quoted, names), NAMES_IN_A_MESSAGE)}."
                )

    def layout(self, names: Sequence[str]) -> Layout:
        """Assign each of a source's names to a field, or else make it a param or a tag."""
        mapped = {field: _matching_names(wanted, names) for field, wanted in self.mapped.items()}
        taken = {name for matches in mapped.values() for name in matches}
        # By split, and then by field.
        usual: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in _without_training_metrics(names):
            meaning = _meaning(name)
            if meaning and name not in taken and meaning.field not in mapped:
                usual[meaning.split][meaning.field].append(name)
        stated = {field: found for field, found in mapped.items() if field in FIELDS and found}
        fields = {field: found for field, found in usual[""].items() if field not in _MEASURED}
        for field in fields.keys() & _METADATA.keys():
            fields[field] = _preferred(field, fields[field])
        fields |= _measured(usual, stated, split_stated="split" in fields | stated) | stated
        used = taken | {name for found in fields.values() for name in found}
        settings: dict[str, dict[str, str]] = {"param": {}, "tag": {}, "metric": {}}
        for name in names:
            kind, bare = _kind_and_name(name)
            if name not in used and not bare.startswith("mlflow."):
                settings[kind or "tag"][bare] = name
        for setting, found in mapped.items():
            if setting not in FIELDS:
                kind, bare = _kind_and_name(setting)
                settings[kind].pop(bare, None)
                if found:
                    settings[kind][bare] = found[0]
        ordered = {field: fields[field] for field in FIELDS if field in fields}
        return Layout(ordered, settings["param"], settings["tag"], _split_of(fields))


def _matching_names(typed: str, names: Collection[str]) -> list[str]:
    """Return the source's names that match what the user typed in `--map`.

    An exact match comes first, then one in another case, then one without a prefix like `params.`.
    """
    for simplify in (str, _key, _bare_key):
        wanted = typed if simplify is str else _key(typed)
        if typed and (matches := [name for name in names if simplify(name) == wanted]):
            return matches
    return []


def _without_training_metrics(names: Sequence[str]) -> list[str]:
    """Drop the names of Keras's training metrics, such as `recall` beside `val_recall`."""
    keys = {_bare_key(name) for name in names}
    is_keras = {"loss", "valloss"} <= keys
    return [name for name in names if not (is_keras and f"val{_bare_key(name)}" in keys)]


def _preferred(field: str, found: list[str]) -> list[str]:
    order = [name_key(name) for name in _USUAL[field]]
    return [min(found, key=lambda name: order.index(_bare_key(name)))]


def is_seed(name: str) -> bool:
    return _meaning(name) == _Meaning("seed")


def _split_of(fields: Mapping[str, list[str]]) -> str | None:
    names = [name for field in OUTCOMES for name in fields.get(field, ())]
    meanings = filter(None, (_MEANINGS.get(_bare_key(name)) for name in names))
    splits = {meaning.split for meaning in meanings} - {""}
    if len(splits) > 1:
        raise InputError(
            f"{option('map')} mixes test and validation numbers: {listed(map(quoted, names))}. "
            "Take all of a run's numbers from one split."
        )
    return splits.pop() if splits else None


def _measured(
    usual: Mapping[str, dict[str, list[str]]], stated: dict[str, list[str]], *, split_stated: bool
) -> dict[str, list[str]]:
    """Choose the names of a run's numbers, all from one split. Test comes before validation."""
    splits = ["test", "", "validation"]
    if stated.keys() & set(OUTCOMES):
        splits = [_split_of(stated) or ""]
    choices = []
    for split in splits:
        # `support` may go with `test_recall`, and `test_support` with `recall`.
        fallback = usual["" if split or split_stated else "test"]
        sizes = {field: fallback[field] for field in _SIZES if field in fallback}
        numbers = {field: found for field, found in usual[split].items() if field in _MEASURED}
        choices.append(sizes | numbers)

    def completeness(choice: dict[str, list[str]]) -> tuple[bool, bool]:
        present = choice.keys() | stated.keys()
        enough = {"tp", "fp", "fn"} <= present or {"precision", "recall"} <= present
        return enough, bool(present & set(OUTCOMES))

    return max(choices, key=completeness)
