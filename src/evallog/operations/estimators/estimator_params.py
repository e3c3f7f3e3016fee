"""An estimator's name, params and seed, spelled the same in every process."""

import inspect
from collections.abc import Callable, Collection, Mapping, Set
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from evallog.basics import values
from evallog.basics.values import Json

# These change how a fit runs, not what it gives.
_NOT_PARAMS = ("n_jobs", "verbose", "verbosity", "memory")
_LONGEST = 2_000
_DEEPEST = 8


class Description(NamedTuple):
    model: str
    params: Json
    seed: int | None
    # Those of other steps, where they are not the seed.
    other_seeds: dict[str, int]


def describe(estimator: Any) -> Description:
    final = estimator
    while getattr(final, "steps", None):
        final = final.steps[-1][1]
    params = _changed(estimator, 0)
    seeded = {key: params.pop(key) for key in list(params) if key.endswith("random_state")}
    seeds = {key: value for key, value in seeded.items() if isinstance(value, int)}
    # A pipeline lists its classifier last.
    seed = seeds.get("random_state", next(reversed(seeds.values()), None))
    others = {key: value for key, value in seeds.items() if value != seed}
    return Description(type(final).__name__, params, seed, others)


def _changed(estimator: Any, depth: int) -> Json:
    """What differs from the defaults, by the names that `set_params` takes."""
    nested = estimator.get_params(deep=True)
    owners = {"": estimator} | {f"{k}__": v for k, v in nested.items() if _is_estimator(v)}
    listed = set(map(id, owners.values()))
    changed = {}
    for prefix, owner in owners.items():
        defaults = _defaults(type(owner))
        for name, value in owner.get_params(deep=False).items():
            spelled = _spelled(value, listed, depth)
            if name not in _NOT_PARAMS and spelled != _spelled(defaults.get(name), (), depth):
                long = len(values.canonical(spelled)) > _LONGEST
                changed[prefix + name] = f"sha256:{values.digest(spelled)}" if long else spelled
    return changed


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def _defaults(kind: type) -> dict[str, Any]:
    """With those of base classes, to which XGBoost and others pass most keywords on."""
    return {
        name: each.default
        for base in reversed(kind.__mro__[:-1])
        for name, each in inspect.signature(
            vars(base).get("__init__", _defaults)
        ).parameters.items()
        if each.default is not each.empty
    }


def _spelled(value: Any, listed: Collection[int], depth: int) -> Any:
    """As JSON, without memory addresses. The estimators in `listed` have params of their own."""
    inner = partial(_spelled, listed=listed, depth=depth + 1)
    name = type(value).__name__
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, float):
        return str(value) if values.defined(value) is None else float(value)
    if depth > _DEEPEST or id(value) in listed:
        return name
    if _is_estimator(value):
        return {name: _changed(value, depth + 1)}
    if hasattr(value, "__qualname__"):
        return _function_name(value, inner)
    if hasattr(value, "tolist"):
        return inner(value.tolist())
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(each) for key, each in value.items()}
    if isinstance(value, Set):
        return sorted(map(inner, value), key=str)
    if isinstance(value, list | tuple):
        return [inner(each) for each in value]
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if " at 0x" not in (shown := repr(value)):
        return shown
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return {name: inner(public)} if public else name


def _function_name(function: Any, spell: Callable[[Any], Any]) -> str:
    """A lambda or an inner function is told by its code, and by the values that it closes over."""
    if "<" not in function.__qualname__ or not inspect.isfunction(function):
        return str(function.__name__)
    code, held = function.__code__, inspect.getclosurevars(function).nonlocals
    constants = [each for each in code.co_consts if not inspect.iscode(each)]
    parts = spell([code.co_code.hex(), code.co_names, constants, function.__defaults__, held])
    return f"{function.__name__.strip('<>')} {values.digest(parts)[:8]}"
