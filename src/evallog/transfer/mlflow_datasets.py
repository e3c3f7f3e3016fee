"""Which data set each of an MLflow run's metrics was measured on.

`run.data.metrics` has only each key's latest value, whatever data it came from. The history has
every value, but names the data set only in MLflow 3's file store: its SQL store keeps that with
the logged model, if there is one, and MLflow 2 nowhere. What is left to go by is the number of
rows, and the order of the `mlflow.datasets` tag.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from evallog.basics import values
from evallog.basics.wording import counted, listed, quoted
from evallog.errors import InputError
from evallog.evaluation.requests import COUNTS
from evallog.transfer import spelling
from evallog.transfer.names import OUTCOMES

_AREAS = ("roc_auc", "average_precision")
# Splits at camelCase, digits and punctuation.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_RECORD_ADVICE = "Give its test numbers to `evallog record`."


@dataclass(frozen=True)
class Dataset:
    """Without a name it is known only by its size, if at all."""

    name: str = ""
    digest: str = ""
    rows: int | None = None
    context: str = ""

    @property
    def split(self) -> str | None:
        return _split_in(self.context) or _split_in(self.name)

    def __str__(self) -> str:
        facts = [self.digest, "" if self.rows is None else counted(self.rows, "row")]
        about = ", ".join(filter(None, facts))
        return (quoted(self.name) if self.name else "unnamed data") + (about and f" ({about})")


class Point(NamedTuple):
    """One logged value. The greatest is the latest, as MLflow orders them."""

    step: int
    time: int
    value: float


# Values that were logged together, by metric key.
Evaluation = dict[str, Point]
# The history of each key.
History = dict[str, list[Point]]


class AmbiguousDataset(Exception):
    """Why a run's numbers cannot be put down to one data set."""


def _split_in(text: str) -> str | None:
    """The one split that a name such as `X_test` speaks of. `train_test` speaks of none."""
    found = set()
    for word in _WORD.findall(re.sub("hold.?out|held.?out", "_test_", text, flags=re.I)):
        with suppress(InputError):
            found.add(spelling.split(word, ""))
    return found.pop() if len(found) == 1 else None


def _json_or_empty(text: str | None, kind: type) -> Any:
    with suppress(ValueError):
        if isinstance(found := json.loads(text or ""), kind):
            return found
    return kind()


def inputs(run: Any) -> list[Dataset]:
    found = []
    for each in run.inputs.dataset_inputs if run.inputs else ():
        profile = _json_or_empty(each.dataset.profile, dict)
        shape = profile.get("features_shape")
        rows = shape[0] if shape and isinstance(shape, list) else profile.get("num_rows")
        context = next((tag.value for tag in each.tags if tag.key == "mlflow.data.context"), "")
        size = rows if isinstance(rows, int) else None
        found.append(Dataset(each.dataset.name, each.dataset.digest, size, context))
    return sorted(found, key=str)


def _tagged_datasets(run: Any) -> list[Dataset]:
    """What `mlflow.evaluate` was given along with a model, in order."""
    return [
        Dataset(
            re.split(r"[/\\]", str(each.get("path") or each.get("name")).rstrip("/"))[-1],
            str(each.get("hash"))[:8],
        )
        for each in _json_or_empty(run.data.tags.get("mlflow.datasets"), list)
        if isinstance(each, dict)
    ]


class Histories:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._of_model = cache(self._model_metrics)

    def by_dataset(self, run: Any, fields: Mapping[str, str]) -> dict[Dataset, dict[str, float]]:
        """Each data set's latest values. `fields` has our name for each metric key."""
        known, tagged = inputs(run), _tagged_datasets(run)
        first = next(key for key, field in fields.items() if field in OUTCOMES)
        read = cache(lambda key: self._client.get_metric_history(run.info.run_id, key))
        if not known and not tagged and len(read(first)) == 1 and not _is_named(read(first)[0]):
            # The usual run, at one request instead of one for each key.
            return {Dataset(): {key: run.data.metrics[key] for key in fields}}
        named = self._named(run, known, [each for key in fields for each in read(key)])
        unnamed = named.pop(Dataset(), {})
        found: dict[Dataset, Evaluation] = defaultdict(dict)
        for dataset, evaluation in _infer_datasets(unnamed, fields, known, tagged):
            found[dataset] |= evaluation
        for dataset, history in named.items():
            found[dataset] |= {key: max(points) for key, points in history.items()}
        measured = {
            dataset: {key: point.value for key, point in evaluation.items()}
            for dataset, evaluation in found.items()
            if any(fields[key] in OUTCOMES for key in evaluation)
        }
        # A value logged on its own, such as the support, can only be of the one set.
        alone = {key: max(p).value for key, p in unnamed.items()} if len(found) == 1 else {}
        return {dataset: alone | numbers for dataset, numbers in measured.items()}

    def _named(self, run: Any, known: list[Dataset], metrics: list[Any]) -> dict[Dataset, History]:
        """The history under the data sets that MLflow names, and the rest under a blank one."""

        def identity(metric: Any) -> tuple[str, int, str]:
            return metric.key, metric.timestamp, repr(metric.value)

        sources = list(metrics)
        if len(known) > 1 and not all(map(_is_named, metrics)):
            sources += self._logged_model_metrics(run.info.run_id)
        labels = {identity(each): each for each in sources if _is_named(each)}
        by_name = {(each.name, each.digest): each for each in known}
        named: dict[Dataset, History] = defaultdict(lambda: defaultdict(list))
        for metric in metrics:
            label = metric if _is_named(metric) else labels.get(identity(metric))
            name = (label.dataset_name, label.dataset_digest or "") if label else ("", "")
            dataset = by_name.get(name, Dataset(*name))
            named[dataset][metric.key].append(Point(metric.step, metric.timestamp, metric.value))
        return named

    def _logged_model_metrics(self, run_id: str) -> Iterator[Any]:
        # A search leaves a run's models out.
        run = self._client.get_run(run_id)
        models = [
            *getattr(run.inputs, "model_inputs", ()),
            *getattr(getattr(run, "outputs", None), "model_outputs", ()),
        ]
        for model in models:
            yield from (each for each in self._of_model(model.model_id) if each.run_id == run_id)

    def _model_metrics(self, model_id: str) -> list[Any]:
        from mlflow.exceptions import MlflowException

        try:
            return list(self._client.get_logged_model(model_id).metrics or ())
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return []


def _is_named(metric: Any) -> bool:
    """MLflow 2 keeps no data set with a metric."""
    return bool(getattr(metric, "dataset_name", None))


def _evaluations(history: History, fields: Mapping[str, str]) -> list[Evaluation]:
    """Oldest first. Keys logged equally often go together in order, and others by their time."""
    ordered = {key: sorted(points, key=lambda p: p[:2]) for key, points in history.items()}
    outcomes = [points for key, points in ordered.items() if fields[key] in OUTCOMES]
    most: list[Point] = max(outcomes, key=len, default=[])
    place_of = {point[:2]: at for at, point in enumerate(most)}
    found: list[Evaluation] = [{} for _ in most]
    for key, points in ordered.items():
        for at, point in enumerate(points):
            place = at if len(points) == len(most) else place_of.get(point[:2])
            if place is not None:
                found[place][key] = point
    return found


def _size(evaluation: Evaluation, fields: Mapping[str, str]) -> int | None:
    numbers = {fields[key]: point.value for key, point in evaluation.items()}
    total = sum(numbers[name] for name in COUNTS) if numbers.keys() >= set(COUNTS) else None
    size = values.defined(numbers.get("rows", total))
    return None if size is None else round(size)


def _infer_datasets(
    history: History, fields: Mapping[str, str], known: list[Dataset], tagged: list[Dataset]
) -> Iterator[tuple[Dataset, Evaluation]]:
    """The data set of each evaluation for which MLflow names none."""
    # A SQL store sorts the values of one millisecond by size, which loses what went with what.
    if len(known) > 1 and _has_ties(history, lambda point: point[:2]):
        raise _ambiguous(known)
    # Several values at one step may be one for each input, rather than a learning curve.
    for_each = len(known) > 1 and _has_ties(history, lambda point: point.step)
    evaluations = _evaluations(history, fields)
    sizes = [_size(each, fields) for each in evaluations]
    if len(stated := set(sizes) - {None}) == 1:
        # An evaluation that logged only part of its counts is no second data set.
        sizes = [*stated] * len(sizes)
    times = Counter(sizes)
    for at, (evaluation, size) in enumerate(zip(evaluations, sizes, strict=True)):
        # A context comes from `log_input`, which by itself ties no metric to the data.
        fitting = [
            each
            for each in known
            if (each.rows == size if size and each.rows else for_each or not each.context)
        ]
        if len(tagged) == len(evaluations):
            fitting = _narrowed_by_tag(fitting, tagged[at])
        dataset = _only_dataset(fitting, size, times[size]) if fitting else Dataset()
        yield replace(dataset, rows=dataset.rows or size), evaluation


def _has_ties(history: History, place: Callable[[Point], Hashable]) -> bool:
    return any(len(set(map(place, points))) < len(set(points)) for points in history.values())


def _only_dataset(fitting: list[Dataset], size: int | None, evaluations: int) -> Dataset:
    """Autologging lists the same rows again, unnamed: for one evaluation that is no rival."""
    splits = {each.split for each in fitting}
    if size and all(each.rows for each in fitting):
        splits.discard(None)
    if len(fitting) > 1 and (evaluations > 1 or len(splits) > 1):
        raise _ambiguous(fitting)
    return max(fitting, key=lambda each: (each.split is not None, not each.context))


def _narrowed_by_tag(fitting: list[Dataset], tagged: Dataset) -> list[Dataset]:
    """MLflow 3's tag has the data set's name. MLflow 2's has a hash, and perhaps a path."""
    fitting = [each for each in fitting if each.name == tagged.name] or fitting
    if len(fitting) == 1 and not fitting[0].split and tagged.split:
        return [replace(fitting[0], name=tagged.name)]
    return [tagged] if not fitting or (len(fitting) > 1 and tagged.split) else fitting


def _ambiguous(datasets: Sequence[Dataset]) -> AmbiguousDataset:
    return AmbiguousDataset(
        f"MLflow does not say which of {listed(map(str, datasets), 4)} each of its metrics was "
        f"measured on. {_RECORD_ADVICE}"
    )


def choose(
    found: Mapping[Dataset, Mapping[str, float]], fields: Mapping[str, str], test_set: str | None
) -> tuple[Dataset, str | None]:
    """The data set to import, and its split: test, else validation, else training."""
    by_split: dict[str | None, list[Dataset]] = defaultdict(list)
    for each in found:
        by_split[each.split].append(each)
    asked = [each for each in found if test_set and test_set in (each.name, each.digest)]
    split = min(by_split, key=("test", None, "validation", "training").index)
    chosen = asked or by_split[split]
    # Beside a validation set alone, a set that names no split may well be the training data.
    doubtful = split is None and len(found) > 1 and "training" not in by_split and not asked
    if doubtful or (len(chosen) > 1 and (asked or split != "training")):
        advice = "Name it, or its digest, with --default test_set=NAME."
        raise AmbiguousDataset(
            f"It was measured on {listed(sorted(map(str, found)), 4)}, and it is unclear which is "
            f"the test set. {advice if any(each.name for each in found) else _RECORD_ADVICE}"
        )
    own = {fields[key] for key in found[chosen[0]]}
    lacking = [field for field in dict.fromkeys(fields.values()) if field not in (*own, *_AREAS)]
    # The user's word makes a test set of "train.csv", but not of a validation set.
    split = (chosen[0].split if chosen[0].split != "training" else None) if asked else split
    if lacking and split != "training" and not own >= set(COUNTS):
        raise AmbiguousDataset(
            f"Its {listed(lacking)} may be of other data than {chosen[0]}, on which the rest was "
            f"measured. {_RECORD_ADVICE}"
        )
    return chosen[0], split
