"""Works out which data set each metric of an MLflow run was measured on.

`run.data.metrics` has only each key's latest value, whatever data it came from. A metric's history
has every value, but names the data set only in MLflow 3's file store. MLflow 3's SQL store keeps
the name with the logged model, if there is one, and MLflow 2 keeps it nowhere. What is left to go
by is the number of rows, and the order of the `mlflow.datasets` tag.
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
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted
from evallog.errors import InputError
from evallog.evaluation.requests import COUNTS
from evallog.transfer import spelling
from evallog.transfer.names import AREAS, OUTCOMES

# Splits a name into words at camelCase, digits and punctuation.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_RECORD_ADVICE = "Give the run's test numbers to `evallog record` instead."
# As many characters of a hash as MLflow itself shows for a data set.
_DIGEST_LENGTH = 8
_DATASETS_NAMED_IN_A_MESSAGE = 4
# The order in which a run's data sets are preferred. None is a set that names no split.
_PREFERRED_SPLITS = ("test", None, "validation", "training")


@dataclass(frozen=True)
class Dataset:
    """A data set as MLflow describes it. An unnamed set is known only by its size, if at all."""

    name: str = ""
    digest: str = ""
    rows: int | None = None
    context: str = ""

    @property
    def split(self) -> str | None:
        return _split_named_in(self.context) or _split_named_in(self.name)

    def __str__(self) -> str:
        details = [self.digest] if self.digest else []
        if self.rows is not None:
            details.append(counted(self.rows, "row"))
        name = quoted(self.name) if self.name else "unnamed data"
        return f"{name} ({', '.join(details)})" if details else name


class Point(NamedTuple):
    """One logged value of a metric. Points sort as MLflow orders them, with the latest last."""

    step: int
    time: int
    value: float

    @property
    def moment(self) -> tuple[int, int]:
        return self.step, self.time


# The values that were logged together, by metric key.
Evaluation = dict[str, Point]
# Every value that was logged, by metric key.
History = dict[str, list[Point]]


class AmbiguousDataset(Exception):
    """Raised with the reason why an MLflow run's numbers cannot be traced to one data set."""


def _split_named_in(text: str) -> str | None:
    """Return the split that a name such as `X_test` mentions, or None unless there is just one."""
    splits = set()
    for word in _WORD.findall(re.sub("hold.?out|held.?out", "_test_", text, flags=re.I)):
        with suppress(InputError):
            splits.add(spelling.split(word, ""))
    return splits.pop() if len(splits) == 1 else None


def _json_or_empty(text: str | None, kind: type) -> Any:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(text or ""), kind):
            return parsed
    return kind()


def inputs(run: Any) -> list[Dataset]:
    """Return the data sets that an MLflow run lists as its inputs."""
    datasets = []
    for logged in run.inputs.dataset_inputs if run.inputs else ():
        profile = _json_or_empty(logged.dataset.profile, dict)
        shape = profile.get("features_shape")
        rows = shape[0] if shape and isinstance(shape, list) else profile.get("num_rows")
        context = next((tag.value for tag in logged.tags if tag.key == "mlflow.data.context"), "")
        size = rows if isinstance(rows, int) else None
        datasets.append(Dataset(logged.dataset.name, logged.dataset.digest, size, context))
    return sorted(datasets, key=str)


def _tagged_datasets(run: Any) -> list[Dataset]:
    """Return the data sets on which `mlflow.evaluate` ran a model, in the order of the calls."""
    return [
        Dataset(
            re.split(r"[/\\]", str(item.get("path") or item.get("name")).rstrip("/"))[-1],
            str(item.get("hash"))[:_DIGEST_LENGTH],
        )
        for item in _json_or_empty(run.data.tags.get("mlflow.datasets"), list)
        if isinstance(item, dict)
    ]


class Histories:
    """Reads the histories of MLflow runs' metrics, and sorts their values by data set."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._metrics_of_model = cache(self._read_model_metrics)

    def by_dataset(self, run: Any, fields: Mapping[str, str]) -> dict[Dataset, dict[str, float]]:
        """Return the latest value of each metric on each data set that a run was measured on.

        `fields` gives evallog's name for each of MLflow's metric keys.
        """
        known = inputs(run)
        metrics = [
            metric
            for key in fields
            for metric in self._client.get_metric_history(run.info.run_id, key)
        ]
        named = self._by_named_dataset(run, known, metrics)
        unnamed = named.pop(Dataset(), {})
        evaluations: dict[Dataset, Evaluation] = defaultdict(dict)
        for dataset, evaluation in _infer_datasets(unnamed, fields, known, _tagged_datasets(run)):
            evaluations[dataset] |= evaluation
        for dataset, history in named.items():
            evaluations[dataset] |= _latest_values(history)
        # A value that was logged on its own, such as the support, can only be of the one set.
        lone_values = _latest_values(unnamed) if len(evaluations) == 1 else {}
        return {
            dataset: {key: point.value for key, point in (lone_values | evaluation).items()}
            for dataset, evaluation in evaluations.items()
            if any(fields[key] in OUTCOMES for key in evaluation)
        }

    def _by_named_dataset(
        self, run: Any, known: list[Dataset], metrics: list[Any]
    ) -> dict[Dataset, History]:
        """Group logged values by the data set that MLflow names, or under a blank `Dataset`."""

        def identity(metric: Any) -> tuple[str, int, str]:
            return metric.key, metric.timestamp, repr(metric.value)

        sources = list(metrics)
        if len(known) > 1 and not all(map(_names_dataset, metrics)):
            sources += self._logged_model_metrics(run.info.run_id)
        named_copies = {identity(metric): metric for metric in sources if _names_dataset(metric)}
        by_name = {(dataset.name, dataset.digest): dataset for dataset in known}
        histories: dict[Dataset, History] = defaultdict(lambda: defaultdict(list))
        for metric in metrics:
            named = metric if _names_dataset(metric) else named_copies.get(identity(metric))
            name = (named.dataset_name, named.dataset_digest or "") if named else ("", "")
            dataset = by_name.get(name, Dataset(*name))
            point = Point(metric.step, metric.timestamp, metric.value)
            histories[dataset][metric.key].append(point)
        return histories

    def _logged_model_metrics(self, run_id: str) -> Iterator[Any]:
        # The results of a search leave out a run's models, so the run is read again.
        run = self._client.get_run(run_id)
        models = [
            *getattr(run.inputs, "model_inputs", ()),
            *getattr(getattr(run, "outputs", None), "model_outputs", ()),
        ]
        for model in models:
            for metric in self._metrics_of_model(model.model_id):
                if metric.run_id == run_id:
                    yield metric

    def _read_model_metrics(self, model_id: str) -> list[Any]:
        from mlflow.exceptions import MlflowException

        try:
            return list(self._client.get_logged_model(model_id).metrics or ())
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return []


def _names_dataset(metric: Any) -> bool:
    """Return whether a logged value says which data set it is of. In MLflow 2 none does."""
    return bool(getattr(metric, "dataset_name", None))


def _latest_values(history: History) -> Evaluation:
    _reject_tied_last_values(history)
    return {key: max(points) for key, points in history.items()}


def _reject_tied_last_values(history: History) -> None:
    """Raise `AmbiguousDataset` if a metric's last two values were logged at the same moment.

    A SQL store sorts the values of one millisecond by size, and so loses which of them were logged
    together. Taking the greatest of each metric would mix two evaluations.
    """
    for key, points in history.items():
        last_moment = max(point.moment for point in points)
        if len({repr(point.value) for point in points if point.moment == last_moment}) > 1:
            raise AmbiguousDataset(
                f"The run logged two values of {quoted(key)} in the same millisecond, so MLflow "
                f"does not say which of its numbers belong together. {_RECORD_ADVICE}"
            )


def _evaluations(history: History, fields: Mapping[str, str]) -> list[Evaluation]:
    """Group a run's logged values into the evaluations that they came from, oldest first.

    Metrics that were logged equally often are matched in order, and the others by their time.
    """
    ordered = {
        key: sorted(points, key=lambda point: point.moment) for key, points in history.items()
    }
    outcomes = [points for key, points in ordered.items() if fields[key] in OUTCOMES]
    longest: list[Point] = max(outcomes, key=len, default=[])
    index_at = {point.moment: index for index, point in enumerate(longest)}
    evaluations: list[Evaluation] = [{} for _ in longest]
    for key, points in ordered.items():
        for position, point in enumerate(points):
            index = position if len(points) == len(longest) else index_at.get(point.moment)
            if index is not None:
                evaluations[index][key] = point
    return evaluations


def _row_count(evaluation: Evaluation, fields: Mapping[str, str]) -> int | None:
    numbers = {fields[key]: point.value for key, point in evaluation.items()}
    total = sum(numbers[name] for name in COUNTS) if numbers.keys() >= set(COUNTS) else None
    size = values.defined(numbers.get("rows", total))
    return None if size is None else round(size)


def _infer_datasets(
    history: History, fields: Mapping[str, str], known: list[Dataset], tagged: list[Dataset]
) -> Iterator[tuple[Dataset, Evaluation]]:
    """Yield each evaluation for which MLflow names no data set, with the set that it must be of."""
    # With several inputs, earlier values matter too: each may be the latest of its own set.
    if len(known) > 1 and _has_ties(history, lambda point: point.moment):
        raise _ambiguous(known)
    _reject_tied_last_values(history)
    # Several values at one step may be one for each input, rather than a learning curve.
    one_for_each_input = len(known) > 1 and _has_ties(history, lambda point: point.step)
    evaluations = _evaluations(history, fields)
    sizes = [_row_count(evaluation, fields) for evaluation in evaluations]
    if len(stated_sizes := set(sizes) - {None}) == 1:
        # An evaluation that logged only part of its counts is no second data set.
        sizes = list(stated_sizes) * len(sizes)
    evaluations_of_size = Counter(sizes)

    def could_be(dataset: Dataset, size: int | None) -> bool:
        if size and dataset.rows:
            return dataset.rows == size
        # A context comes from `log_input`, which by itself ties no metric to the data.
        return one_for_each_input or not dataset.context

    for index, (evaluation, size) in enumerate(zip(evaluations, sizes, strict=True)):
        fitting = [dataset for dataset in known if could_be(dataset, size)]
        if len(tagged) == len(evaluations):
            fitting = _narrowed_by_tag(fitting, tagged[index])
        dataset = _only_dataset(fitting, size, evaluations_of_size[size]) if fitting else Dataset()
        yield replace(dataset, rows=dataset.rows or size), evaluation


def _has_ties(history: History, position: Callable[[Point], Hashable]) -> bool:
    """Return whether some metric has two different points at one position, such as one step."""
    return any(len(set(map(position, points))) < len(set(points)) for points in history.values())


def _only_dataset(fitting: list[Dataset], size: int | None, evaluations: int) -> Dataset:
    """Return the data set that an evaluation is of, or raise if several could be meant.

    Autologging lists the same rows a second time, without a name. Where only one evaluation has
    that many rows, the unnamed copy does not make the choice ambiguous.
    """
    splits = {dataset.split for dataset in fitting}
    if size and all(dataset.rows for dataset in fitting):
        splits.discard(None)
    if len(fitting) > 1 and (evaluations > 1 or len(splits) > 1):
        raise _ambiguous(fitting)
    return max(fitting, key=lambda dataset: (dataset.split is not None, not dataset.context))


def _narrowed_by_tag(fitting: list[Dataset], tagged: Dataset) -> list[Dataset]:
    """Narrow down the data sets that fit an evaluation, by its item in the `mlflow.datasets` tag.

    MLflow 3's item has the data set's name. MLflow 2's has a hash, and perhaps a path.
    """
    fitting = [dataset for dataset in fitting if dataset.name == tagged.name] or fitting
    if len(fitting) == 1 and not fitting[0].split and tagged.split:
        return [replace(fitting[0], name=tagged.name)]
    return [tagged] if not fitting or (len(fitting) > 1 and tagged.split) else fitting


def _ambiguous(datasets: Sequence[Dataset]) -> AmbiguousDataset:
    names = listed(map(str, datasets), _DATASETS_NAMED_IN_A_MESSAGE)
    return AmbiguousDataset(
        f"MLflow does not say which of {names} each of the run's metrics was measured on. "
        f"{_RECORD_ADVICE}"
    )


def choose(
    measured: Mapping[Dataset, Mapping[str, float]], fields: Mapping[str, str], test_set: str | None
) -> tuple[Dataset, str | None]:
    """Return the data set whose numbers are imported, and its split.

    That is the set which the user named, or else test before validation before training.
    """
    by_split: dict[str | None, list[Dataset]] = defaultdict(list)
    for dataset in measured:
        by_split[dataset.split].append(dataset)
    named = [item for item in measured if test_set and test_set in (item.name, item.digest)]
    split = min(by_split, key=_PREFERRED_SPLITS.index)
    fitting = named or by_split[split]
    # Beside a validation set alone, a set that names no split may well be the training data.
    doubtful = split is None and len(measured) > 1 and "training" not in by_split and not named
    if doubtful or (len(fitting) > 1 and (named or split != "training")):
        raise _unclear_test_set(list(measured))
    chosen = fitting[0]
    if named:
        # The user's word makes a test set of "train.csv", but not of a validation set.
        split = None if chosen.split == "training" else chosen.split
    present = {fields[key] for key in measured[chosen]}
    lacking = [field for field in dict.fromkeys(fields.values()) if field not in (*present, *AREAS)]
    if lacking and split != "training" and not present >= set(COUNTS):
        raise AmbiguousDataset(
            f"The run's {listed(lacking)} may be of other data than {chosen}, on which its other "
            f"numbers were measured. {_RECORD_ADVICE}"
        )
    return chosen, split


def _unclear_test_set(datasets: list[Dataset]) -> AmbiguousDataset:
    advice = _RECORD_ADVICE
    if any(dataset.name for dataset in datasets):
        advice = f"Name it, or its digest, with {option('default', {'test_set': 'NAME'})}."
    names = listed(sorted(map(str, datasets)), _DATASETS_NAMED_IN_A_MESSAGE)
    return AmbiguousDataset(
        f"The run was measured on {names}, and it is unclear which is the test set. {advice}"
    )
