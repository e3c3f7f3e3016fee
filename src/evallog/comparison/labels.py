"""Short names that tell candidates apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from evallog.events import RunRecord
from evallog.values import Json, setting_text

_LONGEST = 60
_LEAST_DIGITS = 3


def differing_params(param_sets: Sequence[Json]) -> list[str]:
    keys = sorted({key for params in param_sets for key in params})
    texts = {key: {(key in p, setting_text(p.get(key))) for p in param_sets} for key in keys}
    return [key for key in keys if len(texts[key]) > 1]


def short_text(value: Any, digits: int = _LEAST_DIGITS) -> str:
    """A number that someone typed stays whole; one that a sweep drew is rounded."""
    whole = setting_text(value)
    return f"{value:.{digits}g}" if isinstance(value, float) and len(whole) > digits + 6 else whole


def label(model: str, params: Json, keys: Sequence[str], digits: int = 17) -> str:
    return " ".join([model, *(f"{k}={short_text(params[k], digits)}" for k in keys if k in params)])


def _labels(model: str, param_sets: Sequence[Json]) -> list[str]:
    keys = differing_params(param_sets)
    most = len({label(model, params, keys) for params in param_sets})
    # Of many params, those with the most values tell the most.
    by_variety = sorted(keys, key=lambda k: -len({setting_text(p.get(k)) for p in param_sets}))
    for digits in (_LEAST_DIGITS, 4, 6, 17):
        names = [label(model, params, keys, digits) for params in param_sets]
        if len(set(names)) == most:
            break
    for shown in range(2, len(keys)) if max(map(len, names)) > _LONGEST else ():
        fewer = [label(model, params, sorted(by_variety[:shown]), digits) for params in param_sets]
        if len(set(fewer)) == most:
            return fewer
    return names


def _versioned(name: str, run: RunRecord) -> str:
    return " ".join(filter(None, [name, run.model_version, run.rescores and "(rescored)"]))


def candidate_names(runs: Sequence[RunRecord]) -> list[str]:
    """Each model's name, followed by params that tell it from its namesakes, and its version."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.model].append(run.params)
    labels = {model: iter(_labels(model, params)) for model, params in namesakes.items()}
    names = [_versioned(next(labels[run.model]), run) for run in runs]
    times = Counter(names)
    return [n if times[n] == 1 else f"{n} (run {r.id})" for n, r in zip(names, runs, strict=True)]


def runs_named(name: str, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Of one run for each candidate, those that a label fits, with any number of digits."""
    exact = [run for run, own in zip(runs, candidate_names(runs), strict=True) if own == name]
    return exact or [
        run
        for run in runs
        if name.startswith(f"{run.model} ")
        for keys in [sorted(key for key in run.params if f" {key}=" in name)]
        if any(
            label(run.model, run.params, keys, each) == name for each in (_LEAST_DIGITS, 4, 6, 17)
        )
    ]
