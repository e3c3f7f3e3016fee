"""The `cross_validate` operation, which turns a scikit-learn estimator into a run's rows."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from evallog.basics import values
from evallog.basics.messages import warn
from evallog.basics.sentences import paragraph
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.evaluation.requests import Files, RunInfo, required_source
from evallog.inputs.columns.label_lists import multi_label_advice
from evallog.inputs.formats.memory import length
from evallog.inputs.options import FileOptions
from evallog.operations import artifact_files

try:
    from sklearn import model_selection
    from sklearn.utils import column_or_1d
except ImportError:
    raise InputError(
        "cross_validate needs scikit-learn, which is not installed: pip install scikit-learn"
    ) from None

from evallog.operations.estimators.estimator_checks import check_estimator, check_params
from evallog.operations.estimators.estimator_params import describe, describe_fit_params
from evallog.operations.estimators.fitting import fit_folds, threshold_wrapper
from evallog.operations.estimators.fold_table import FoldTable
from evallog.operations.estimators.held_out import arrange
from evallog.operations.estimators.label_table import LabelTable
from evallog.operations.estimators.replaced_runs import warn_of_replacement as warn_of_replacement

# What `cv=None` means to scikit-learn.
_DEFAULT_FOLDS = 5


def out_of_fold(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any,
    groups: Any,
    model: str | None,
    params: Mapping[str, Any] | None,
    fit_params: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
    terms: Terms,
) -> dict[str, Any]:
    """Fit the estimator fold by fold, and return the keywords with which `record` logs the result.

    The fits may take hours, so every argument that can be checked is checked before them.
    """
    keywords = {name: value for name, value in keywords.items() if value is not None}
    check_estimator(estimator)
    params, fit_params = _as_dict(params, "params"), _as_dict(fit_params, "fit_params")
    table: FoldTable | LabelTable
    if terms.multi_label:
        table = LabelTable(X, y, groups, keywords, terms)
    else:
        table = FoldTable(X, y, _labels(y), groups, keywords, terms)
    check_params(estimator, params, fit_params, len(table.labels))
    description = _run_description(estimator, model, params, fit_params, keywords)
    wrapper = threshold_wrapper(estimator)
    _check_record_keywords(description, keywords, needs_source=wrapper is None)
    folds, notes = arrange(_splits(cv, X, table), len(table.labels))
    table.check(folds, wrapper)

    outputs = fit_folds(
        estimator,
        X,
        table.labels,
        folds,
        clusters=table.clusters,
        fit_params=fit_params,
        model=description["model"],
    )
    for note in notes:
        warn(note)
    if notes:
        description["note"] = paragraph([keywords.get("note") or "", *notes])
    return table.record_keywords(folds, outputs) | description


def _as_dict(given: Mapping[str, Any] | None, argument: str) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{argument} must be a dict, not {quoted(given)}.")
    return given or {}


def _run_description(
    estimator: Any,
    model: str | None,
    params: Mapping[str, Any],
    fit_params: Mapping[str, Any],
    keywords: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the model name, params, seed and tags to log for a cross-validated estimator.

    The values are read from the estimator, and any that the user gave take precedence.
    """
    found = describe(estimator)
    seed = keywords.get("seed", found.seed)
    seed_tags = dict(found.other_seeds)
    if found.seed not in (None, seed):
        seed_tags = {"random_state": found.seed} | seed_tags
    return {
        "model": found.model if model is None else model,
        "params": found.params | describe_fit_params(fit_params) | values.settings(params, "param"),
        "seed": seed,
        "tags": seed_tags | values.settings(keywords.get("tags"), "tag"),
    }


def _check_record_keywords(
    description: Mapping[str, Any], keywords: Mapping[str, Any], *, needs_source: bool
) -> None:
    """Raise the errors that `record` would raise for the keywords that pass through to it."""
    names = ("note", "split", "test_set", "threshold", "model_version")
    stated: dict[str, Any] = {name: keywords.get(name) for name in names}
    source = keywords.get("threshold_source")
    info = RunInfo("any", source=source, **stated, **description).checked()
    Files("out-of-fold", keywords.get("test"), None, FileOptions.of({})).check(info)
    if info.threshold is not None and needs_source:
        required_source(info.source)
    artifact_files.describe(keywords.get("artifact"), keywords.get("artifact_sha256"))


def _labels(y: Any) -> NDArray[Any]:
    try:
        labels: NDArray[Any] = column_or_1d(y)
    except (TypeError, ValueError):
        raise InputError(
            "y needs one class for each row of X. Pass a flat list, an array or a Series. "
            f"{multi_label_advice()}"
        ) from None
    return labels


def _splits(cv: Any, X: Any, table: FoldTable | LabelTable) -> Iterator[Any]:
    """Yield the (train, test) positions of `cv`. A number of folds keeps each cluster whole."""
    if cv is None:
        cv = _DEFAULT_FOLDS
    if not (isinstance(cv, Integral) or length(cv) or isinstance(cv, Iterator) or _is_splitter(cv)):
        raise InputError(
            "cv must be a number of folds, a splitter such as KFold(), or a list of (train, test) "
            f"positions, not {quoted(cv)}."
        )
    try:
        if isinstance(cv, Integral) and isinstance(table, LabelTable):
            # As in scikit-learn, which cannot stratify by several labels at once.
            cv = (model_selection.KFold if table.clusters is None else model_selection.GroupKFold)(
                cv
            )
        elif isinstance(cv, Integral) and table.clusters is None:
            cv = model_selection.StratifiedKFold(cv)
        elif isinstance(cv, Integral):
            cv = model_selection.StratifiedGroupKFold(cv)
        yield from cv.split(X, table.labels, table.clusters) if _is_splitter(cv) else cv
    except ValueError as error:
        raise InputError(f"cv cannot split these rows. scikit-learn says: {error}") from error


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str | type)
