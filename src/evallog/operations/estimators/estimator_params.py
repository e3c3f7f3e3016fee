"""Describes an estimator by a name, params and a seed that are the same in every process."""

import inspect
from collections.abc import Callable, Collection, Mapping, Set
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from evallog.basics import values
from evallog.basics.values import Json

# These change how a fit runs, not what it gives.
_NOT_PARAMS = ("n_jobs", "verbose", "verbosity", "memory")
# A param with more characters is kept as its digest, and values that are nested more deeply as
# their type's name. Both are judgements, and run ids depend on them, so they cannot change.
_LONGEST_PARAM = 2_000
_DEEPEST_NESTING = 8
# The same for an argument of `fit`, which is often an array with a value for each row.
_LONGEST_FIT_PARAM = 80


class Description(NamedTuple):
    """What a run says about the estimator that made its scores."""

    model: str
    params: Json
    seed: int | None
    # The `random_state` of each other step, where it differs from `seed`.
    other_seeds: dict[str, int]


def describe(estimator: Any) -> Description:
    """Return the last step's class name, the params that differ from defaults, and the seeds."""
    final = estimator
    while getattr(final, "steps", None):
        final = final.steps[-1][1]
    params = _changed_params(estimator, 0)
    seeded = {key: params.pop(key) for key in list(params) if key.endswith("random_state")}
    seeds = {key: value for key, value in seeded.items() if isinstance(value, int)}
    # A pipeline lists its classifier last.
    seed = seeds.get("random_state", next(reversed(seeds.values()), None))
    other_seeds = {key: value for key, value in seeds.items() if value != seed}
    return Description(type(final).__name__, params, seed, other_seeds)


def describe_fit_params(fit_params: Mapping[str, Any]) -> Json:
    """Return the arguments of `fit` as params, since a fit with other ones is another candidate."""
    described = {}
    for name, value in fit_params.items():
        if str(name).rpartition("__")[2] not in _NOT_PARAMS:
            spelled = _as_json(value, (), 0)
            if len(values.canonical(spelled)) > _LONGEST_FIT_PARAM:
                spelled = f"sha256:{values.digest(spelled)[:12]}"
            described[f"fit__{name}"] = spelled
    return described


def is_estimator(value: Any) -> bool:
    """Return whether a value is an instance of an estimator in scikit-learn's style."""
    return hasattr(value, "get_params") and not isinstance(value, type)


def _changed_params(estimator: Any, depth: int) -> Json:
    """Return the params that differ from their defaults, by the names that `set_params` takes."""
    nested = estimator.get_params(deep=True)
    parts = {"": estimator} | {f"{k}__": v for k, v in nested.items() if is_estimator(v)}
    part_ids = set(map(id, parts.values()))
    changed = {}
    for prefix, part in parts.items():
        defaults = _defaults(type(part))
        for name, value in part.get_params(deep=False).items():
            spelled = _as_json(value, part_ids, depth)
            if name in _NOT_PARAMS or spelled == _as_json(defaults.get(name), (), depth):
                continue
            if len(values.canonical(spelled)) > _LONGEST_PARAM:
                spelled = f"sha256:{values.digest(spelled)}"
            changed[prefix + name] = spelled
    return changed


def _defaults(kind: type) -> dict[str, Any]:
    """Return the default arguments of a class's constructor and of its base classes' constructors.

    XGBoost and others pass most keywords on to a base class.
    """
    defaults = {}
    for base in reversed(kind.__mro__[:-1]):
        if constructor := vars(base).get("__init__"):
            for name, argument in inspect.signature(constructor).parameters.items():
                if argument.default is not argument.empty:
                    defaults[name] = argument.default
    return defaults


def _as_json(value: Any, part_ids: Collection[int], depth: int) -> Any:
    """Return a param's value as JSON that holds no memory address.

    An estimator whose `id` is in `part_ids` has its params listed separately, so its class name
    is enough here.
    """
    as_json = partial(_as_json, part_ids=part_ids, depth=depth + 1)
    name = type(value).__name__
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, float):
        return str(value) if values.defined(value) is None else float(value)
    if depth > _DEEPEST_NESTING or id(value) in part_ids:
        return name
    if is_estimator(value):
        return {name: _changed_params(value, depth + 1)}
    if hasattr(value, "__qualname__"):
        return _function_name(value, as_json)
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(as_json(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(as_json, value), key=str)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, partial):
        return as_json([value.func, value.args, value.keywords])
    if " at 0x" not in (shown := repr(value)):
        return shown
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return {name: as_json(public)} if public else name


def _function_name(function: Any, as_json: Callable[[Any], Any]) -> str:
    """Return a function's name, with a digest of its code if it is a lambda or an inner function.

    Such functions share their names, so the digest covers the code and the values it closes over.
    """
    if "<" not in function.__qualname__ or not inspect.isfunction(function):
        return str(function.__name__)
    code, closure = function.__code__, inspect.getclosurevars(function).nonlocals
    constants = [constant for constant in code.co_consts if not inspect.iscode(constant)]
    parts = as_json([code.co_code.hex(), code.co_names, constants, function.__defaults__, closure])
    return f"{function.__name__.strip('<>')} {values.digest(parts)[:8]}"
