"""Makes short names that tell candidates apart, and finds the candidate that a name means."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from evallog.basics.values import Json, setting_text, short_text
from evallog.entries.events import RunRecord

# A judgement: a longer name crowds a table, so it is cut down to the params that vary most.
_LONGEST = 60
# Params are rounded to the fewest of these digits that keep names distinct. 17 give any double.
_DIGITS = (3, 4, 6, 17)


class Named(NamedTuple):
    """The facts about a run from which the name of its candidate is made."""

    id: str
    model: str
    params: Json
    model_version: str | None
    rescores: str | None


def differing_params(param_sets: Sequence[Json]) -> list[str]:
    """Return, sorted, the names of the hyperparameters that differ among the given dictionaries."""
    same = {key for params in param_sets for key in params}
    keys = sorted(same)
    for params in param_sets[1:]:
        same = {key for key in same if not _differ(key, param_sets[0], params)}
    return [key for key in keys if key not in same]


def _differ(key: str, first: Json, second: Json) -> bool:
    if key not in first or key not in second:
        return key in first or key in second
    value, other_value = first[key], second[key]
    if type(value) is type(other_value) and isinstance(value, str | int | float):
        return bool(value != other_value)
    return setting_text(value) != setting_text(other_value)


def label(model: str, params: Json, keys: Sequence[str], digits: int = 17) -> str:
    """Return a model's name followed by some of its params, as in: gbm depth=4 rate=0.1."""
    return " ".join([model, *(f"{k}={short_text(params[k], digits)}" for k in keys if k in params)])


def _labels(model: str, param_sets: Sequence[Json]) -> list[str]:
    """Return a name for each set of one model's params, as short as keeps the names distinct."""
    keys = differing_params(param_sets)
    most = len(param_sets)
    for digits in _DIGITS:
        names = [label(model, params, keys, digits) for params in param_sets]
        if len(set(names)) < most and digits == _DIGITS[0]:
            most = len({label(model, params, keys) for params in param_sets})
        if len(set(names)) == most:
            break
    if max(map(len, names)) <= _LONGEST:
        return names
    # Of many params, those with the most different values tell the candidates apart best.
    by_variety = sorted(keys, key=lambda k: -len({setting_text(p.get(k)) for p in param_sets}))
    for shown in range(2, len(keys)):
        fewer = [label(model, params, sorted(by_variety[:shown]), digits) for params in param_sets]
        if len(set(fewer)) == most:
            return fewer
    return names


def _versioned(name: str, run: RunRecord | Named) -> str:
    return " ".join(filter(None, [name, run.model_version, run.rescores and "(rescored)"]))


def candidate_names(runs: Sequence[RunRecord | Named]) -> list[str]:
    """Return a distinct name for each run: its model, the params that differ, and its version."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.model].append(run.params)
    labels = {model: iter(_labels(model, params)) for model, params in namesakes.items()}
    names = [_versioned(next(labels[run.model]), run) for run in runs]
    times = Counter(names)
    return [
        name if times[name] == 1 else f"{name} (run {run.id})"
        for name, run in zip(names, runs, strict=True)
    ]


def runs_named(name: str, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the runs that a display name, such as "gbm depth=4 rate=0.1", refers to.

    The name may give the hyperparameters rounded or in full.
    """
    exact = [
        run for run, full_name in zip(runs, candidate_names(runs), strict=True) if full_name == name
    ]
    return exact or [
        run
        for run in runs
        if name.startswith(f"{run.model} ")
        for keys in [sorted(key for key in run.params if f" {key}=" in name)]
        if any(label(run.model, run.params, keys, digits) == name for digits in _DIGITS)
    ]
