"""Which of another tool's names stands for which of ours."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evallog.basics import values
from evallog.basics.wording import listed, quoted, suggestion
from evallog.errors import InputError
from evallog.evaluation.requests import COUNTS
from evallog.inputs.split_names import SPLIT_OF
from evallog.inputs.table import name_key

# Where several names fit, the earliest is taken.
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
# Where several names fit one of the rest, their values must agree.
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
RATE_FIELDS = ("precision", "recall", "prevalence", "roc_auc", "average_precision")
_SIZES = ("support", "prevalence", "rows")
# Those that may be part of a name. A column called `dev_recall` or `train_recall` is a tag.
_SPLIT_AFFIXES = ("test", "val", "valid", "validation")
_PERCENT = re.compile(r"\s*[(\[]?\s*(in )?[%％]\s*[)\]]?\s*$")
_KIND = re.compile(r"(metric|param|tag)s?\.(.+)", re.I | re.S)


def _spellings() -> dict[str, tuple[str, str]]:
    """Every usual name, with the field that it gives and the split that it speaks of, if any."""
    spelled = {name: (field, "") for field, names in _USUAL.items() for name in names}
    for field in _MEASURED:
        for name in _USUAL[field]:
            for word in _SPLIT_AFFIXES:
                spelled[f"{word}_{name}"] = spelled[f"{name}_{word}"] = (field, SPLIT_OF[word])
    return spelled


HEADER_WORDS = [f"{name}{unit}" for name in _spellings() for unit in ("", "(%)", "%")]
_FIELD_AND_SPLIT = {name_key(name): meaning for name, meaning in _spellings().items()}


def _kind_and_name(name: str) -> tuple[str, str]:
    """metric, param, tag or nothing, and the name without that."""
    found = _KIND.fullmatch(name)
    return (found[1].lower(), found[2]) if found else ("", name)


def _key(name: str) -> str:
    return name_key(re.sub(r"[/()]", "", _PERCENT.sub("", name)))


def _bare_key(name: str) -> str:
    return _key(_kind_and_name(name)[1])


def says_percent(name: str) -> bool:
    return bool(_PERCENT.search(name))


def _meaning(name: str) -> tuple[str, str] | None:
    meaning = _FIELD_AND_SPLIT.get(_bare_key(name))
    is_setting = _kind_and_name(name)[0] in ("param", "tag")
    # A param called `precision` is 16 or 32 bits, and one called `rows` is the training data's.
    if meaning and is_setting and meaning[0] in _MEASURED.keys() - {"support", "prevalence"}:
        return None
    return meaning


def _our_name(given: str, option: str) -> str:
    kind, bare = _kind_and_name(str(given).strip())
    if kind in ("param", "tag"):
        return f"{kind}s.{bare}"
    word = str(given).strip().lower().lstrip("-").replace("-", "_")
    if word not in FIELDS:
        raise InputError(
            f"{option}: {quoted(given)} is not one of evallog's names.{suggestion(word, FIELDS)} "
            f"Ours goes on the left, one of {listed([*FIELDS, 'params.K', 'tags.K'], 30)}."
        )
    return word


def by_our_name(given: Mapping[str, Any] | None, option: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} must be a dict with evallog's names as its keys.")
    return {
        _our_name(ours, option): values.text("" if each is None else str(each), option).strip()
        for ours, each in (given or {}).items()
    }


@dataclass(frozen=True)
class Layout:
    """Their names, by our field, param and tag."""

    fields: dict[str, list[str]]
    params: dict[str, str]
    tags: dict[str, str]
    # Where names such as `val_recall` say what was measured.
    split: str | None


class Naming:
    """The usual names, overruled by `--map`."""

    def __init__(self, mapping: Mapping[str, Any] | None) -> None:
        self.mapped = by_our_name(mapping, "--map")

    def in_percent(self, field: str, name: str) -> bool:
        """Whether their name, or --map, ends in %. A default has no name, and is a share."""
        return bool(name) and (says_percent(name) or says_percent(self.mapped.get(field, "")))

    def require_mapped(self, names: Collection[str], source: str) -> None:
        for ours, theirs in self.mapped.items():
            if theirs and not _matching_names(theirs, names):
                raise InputError(
                    f"{source} has nothing named {quoted(theirs)} (--map {ours})."
                    f"{suggestion(theirs, names)} It has {listed(map(quoted, names), 30)}."
                )

    def layout(self, names: Sequence[str]) -> Layout:
        mapped = {ours: _matching_names(theirs, names) for ours, theirs in self.mapped.items()}
        taken = {name for each in mapped.values() for name in each}
        usual: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in _without_training(names):
            meaning = _meaning(name)
            if meaning and name not in taken and meaning[0] not in mapped:
                usual[meaning[1]][meaning[0]].append(name)
        stated = {ours: found for ours, found in mapped.items() if ours in FIELDS and found}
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
        for ours, found in mapped.items():
            if ours not in FIELDS:
                kind, bare = _kind_and_name(ours)
                settings[kind].pop(bare, None)
                settings[kind] |= {bare: found[0]} if found else {}
        ordered = {field: fields[field] for field in FIELDS if field in fields}
        return Layout(ordered, settings["param"], settings["tag"], _split_of(fields))


def _matching_names(theirs: str, names: Collection[str]) -> list[str]:
    """The names that the user means: as typed, else in another case or without `params.`."""
    for spelling in (str, _key, _bare_key):
        wanted = theirs if spelling is str else _key(theirs)
        if theirs and (found := [name for name in names if spelling(name) == wanted]):
            return found
    return []


def _without_training(names: Sequence[str]) -> list[str]:
    """Keras logs `loss` and `recall` for the training data, beside `val_loss` and `val_recall`."""
    keys = {_bare_key(name) for name in names}
    keras = {"loss", "valloss"} <= keys
    return [name for name in names if not (keras and f"val{_bare_key(name)}" in keys)]


def _preferred(field: str, found: list[str]) -> list[str]:
    order = [name_key(name) for name in _USUAL[field]]
    return [min(found, key=lambda name: order.index(_bare_key(name)))]


def is_seed(name: str) -> bool:
    return _meaning(name) == ("seed", "")


def _split_of(fields: Mapping[str, list[str]]) -> str | None:
    names = [name for field in OUTCOMES for name in fields.get(field, ())]
    splits = {_FIELD_AND_SPLIT.get(_bare_key(name), ("", ""))[1] for name in names} - {""}
    if len(splits) > 1:
        raise InputError(f"--map mixes test and validation numbers: {listed(map(quoted, names))}.")
    return splits.pop() if splits else None


def _measured(
    usual: Mapping[str, dict[str, list[str]]], stated: dict[str, list[str]], *, split_stated: bool
) -> dict[str, list[str]]:
    """The numbers of one split, never a mixture. Test comes before validation."""
    splits = ["test", "", "validation"]
    if stated.keys() & set(OUTCOMES):
        splits = [_split_of(stated) or ""]
    choices = []
    for split in splits:
        # `support` serves `test_recall`, and `test_support` serves `recall`.
        other = usual["" if split or split_stated else "test"]
        sizes = {field: other[field] for field in _SIZES if field in other}
        choices.append(sizes | {f: found for f, found in usual[split].items() if f in _MEASURED})

    def completeness(choice: dict[str, list[str]]) -> tuple[bool, bool]:
        present = choice.keys() | stated.keys()
        enough = {"tp", "fp", "fn"} <= present or {"precision", "recall"} <= present
        return enough, bool(present & set(OUTCOMES))

    return max(choices, key=completeness)
