"""Checks that an estimator can be cross-validated, and that the run will describe it truly."""

import inspect
import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.inputs.formats.memory import length
from evallog.operations.estimators.estimator_params import describe, is_estimator

# Two spellings of one number may differ by this share, as a float32 and its float64 do.
_SAME_NUMBER = 1e-6


def check_estimator(estimator: Any) -> None:
    """Raise an error unless the estimator is a classifier that each fold can fit afresh."""
    if not is_estimator(estimator) or not hasattr(estimator, "fit"):
        raise InputError(
            "The estimator must be a scikit-learn classifier or pipeline, such as "
            f"LogisticRegression(), not {quoted(estimator)}."
        )
    for part in estimators_in(estimator):
        # scikit-learn's `clone` forgets a fit, except where the estimator hands back itself.
        if hasattr(part, "__sklearn_clone__") and part.__sklearn_clone__() is part:
            raise InputError(
                f"The estimator is or contains a {type(part).__name__}, which no fold can fit "
                "afresh. If that part was fitted on these rows, their scores would be in-sample "
                "and far too good. Pass it unfrozen. If it was fitted on other rows only, apply it "
                "to X first, or give its scores to `record` as the validation rows."
            )
    has_tags = hasattr(estimator, "_estimator_type") or hasattr(estimator, "__sklearn_tags__")
    if has_tags and is_regressor(estimator):
        raise no_classifier(estimator)


def no_classifier(estimator: Any) -> InputError:
    """Return the error for an estimator that does not say which classes its outputs are for."""
    return InputError(
        f"{describe(estimator).model} is no classifier: it has no classes_ to say what its scores "
        "mean. Make the out-of-fold scores yourself, and pass them to `record` with "
        f"{option('fold_col')}."
    )


def estimators_in(value: Any) -> Iterator[Any]:
    """Yield an estimator and every estimator inside it, also those in a search's grid."""
    pending, seen = [value], {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        # Holding the item keeps Python from giving its id to another object.
        seen[id(item)] = item
        if is_estimator(item):
            yield item
            pending += item.get_params(deep=False).values()
        elif isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            pending += item
        elif isinstance(item, np.ndarray) and item.dtype == object:
            pending += item.flat


def check_params(
    estimator: Any, params: Mapping[str, Any], fit_params: Mapping[str, Any], rows: int
) -> None:
    """Raise an error for a param that would be logged with the run, but is not true of the fits.

    `params` only describe a run. In scikit-learn's own `cross_validate` they go to `fit`, so users
    may expect them to have an effect.
    """
    settings = estimator.get_params(deep=True)
    fit_arguments = _fit_arguments(estimator) - set(map(_last_part, fit_params))
    for key, stated in params.items():
        name = str(key)
        # A bare name, as Optuna gives it, stands for that param of any step.
        matching = [name] if name in settings else [k for k in settings if k.endswith(f"__{name}")]
        if matching and all(_contradicts(stated, settings[match]) for match in matching):
            raise InputError(
                f"params says that {name} is {stated!r}, but the estimator has "
                f"{matching[-1]}={settings[matching[-1]]!r}. params are only logged, and change "
                f"nothing. Call estimator.set_params({matching[-1]}={stated!r}) first or, if you "
                "mean something else, give the param another name."
            )
        has_value_per_row = length(stated) == rows and not _is_list_of_names(stated)
        if not matching and (_last_part(name) in fit_arguments or has_value_per_row):
            raise InputError(
                f"params has {quoted(name)}, which would be logged but never reach the "
                f'estimator\'s fit. Pass it as fit_params={{"{name}": ...}} instead.'
            )


def _last_part(name: object) -> str:
    return str(name).rpartition("__")[2]


def _is_list_of_names(value: Any) -> bool:
    """Return whether a value is a list of texts, such as the names of the features."""
    return all(isinstance(item, str) for item in value)


def _fit_arguments(estimator: Any) -> set[str]:
    """Return the names that the `fit` of the estimator or of a part takes after X and y."""
    names = {"sample_weight"}
    for part in estimators_in(estimator):
        if hasattr(part, "fit"):
            arguments = list(inspect.signature(part.fit).parameters.values())[2:]
            names |= {arg.name for arg in arguments if arg.kind is not arg.VAR_KEYWORD}
    return names


def _contradicts(stated: Any, actual: Any) -> bool:
    """Return whether the value that a user gave for a param contradicts the estimator's value.

    A word that only describes a pipeline step, a function or a list, such as "standard" for a
    scaler, is no contradiction.
    """
    stated, actual = _comparable(stated), _comparable(actual)
    if isinstance(stated, Real) and isinstance(actual, Real):
        both_nan = math.isnan(stated) and math.isnan(actual)
        return not both_nan and not math.isclose(stated, actual, rel_tol=_SAME_NUMBER)
    if isinstance(stated, list) and isinstance(actual, list):
        return len(stated) != len(actual) or any(map(_contradicts, stated, actual))
    if isinstance(stated, dict) and isinstance(actual, dict):
        if stated.keys() != actual.keys():
            return True
        return any(_contradicts(stated[key], actual[key]) for key in stated)
    if actual is None or isinstance(actual, str | Real):
        return bool(stated != actual)
    return isinstance(actual, list | dict) and not isinstance(stated, str)


def _comparable(value: Any) -> Any:
    """Return a param in plain Python types, with text that spells a number read as that number."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        return None if value.lower() == "none" else values.typed_param(value)
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value
