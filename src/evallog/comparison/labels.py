"""Short names that tell candidates apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evallog.basics.values import Json, setting_text, short_text
from evallog.entries.events import RunRecord

_LONGEST = 60
_LEAST_DIGITS = 3


def differing_params(param_sets: Sequence[Json]) -> list[str]:
    same = {key for params in param_sets for key in params}
    keys = sorted(same)
    for each in param_sets[1:]:
        same = {key for key in same if not _differ(key, param_sets[0], each)}
    return [key for key in keys if key not in same]


def _differ(key: str, first: Json, second: Json) -> bool:
    if key not in first or key not in second:
        return key in first or key in second
    ours, theirs = first[key], second[key]
    if type(ours) is type(theirs) and isinstance(ours, str | int | float):
        return bool(ours != theirs)
    return setting_text(ours) != setting_text(theirs)


def label(model: str, params: Json, keys: Sequence[str], digits: int = 17) -> str:
    return " ".join([model, *(f"{k}={short_text(params[k], digits)}" for k in keys if k in params)])


def _labels(model: str, param_sets: Sequence[Json]) -> list[str]:
    keys = differing_params(param_sets)
    most = len(param_sets)
    for digits in (_LEAST_DIGITS, 4, 6, 17):
        names = [label(model, params, keys, digits) for params in param_sets]
        if len(set(names)) < most and digits == _LEAST_DIGITS:
            most = len({label(model, params, keys) for params in param_sets})
        if len(set(names)) == most:
            break
    if max(map(len, names)) <= _LONGEST:
        return names
    # Of many params, those with the most values tell the most.
    by_variety = sorted(keys, key=lambda k: -len({setting_text(p.get(k)) for p in param_sets}))
    for shown in range(2, len(keys)):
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
