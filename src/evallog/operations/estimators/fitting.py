"""Fits an estimator on each training set, and keeps what it says about the held-out rows."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn import model_selection

from evallog.basics import progress
from evallog.basics.wording import counted
from evallog.operations.estimators.estimator_checks import estimators_in, no_classifier
from evallog.operations.estimators.held_out import HeldOut

# The characters of the progress bar and of the task's name, so that the line fits 80 columns.
_BAR_WIDTH, _TASK_WIDTH = 30, 25

Scale = Literal["probabilities", "margins"]


class FoldOutput(NamedTuple):
    """What the estimator that was fitted for one fold said about that fold's rows."""

    classes: list[Any]
    scale: Scale | None = None
    scores: NDArray[np.float64] | None = None
    # The predicted classes, where the estimator has no scores or applies a threshold of its own.
    predicted: NDArray[Any] | None = None
    # The threshold of a FixedThresholdClassifier.
    fixed_threshold: float | None = None


def fit_folds(
    estimator: Any,
    X: Any,
    labels: NDArray[Any],
    folds: Sequence[HeldOut],
    *,
    clusters: NDArray[Any] | None,
    fit_params: Mapping[str, Any],
    model: str,
) -> list[FoldOutput]:
    """Fit a fresh copy of the estimator for each fold, and return each copy's output."""
    outputs = []
    passed, routing = _with_groups(estimator, fit_params, clusters)
    with (
        _progress_bar(f"Fitting {model}", len(folds)) as count_fit,
        sklearn.config_context(enable_metadata_routing=routing),
    ):

        def keep_output(fitted: Any, held_out: Any, _labels: Any) -> float:
            outputs.append(_output_of(fitted, held_out))
            count_fit()
            return 0.0

        # scikit-learn knows how to slice frames, sparse matrices, kernels and fit_params. It shows
        # each fitted copy only to the scorer, so the scorer is what keeps the outputs.
        model_selection.cross_validate(
            estimator,
            X,
            labels,
            cv=[(fold.train, fold.test) for fold in folds],
            scoring=keep_output,
            params=passed,
            error_score="raise",
            n_jobs=1,
        )
    return outputs


def _with_groups(
    estimator: Any, fit_params: Mapping[str, Any], clusters: NDArray[Any] | None
) -> tuple[dict[str, Any], bool]:
    """Return the arguments for `fit`, and whether scikit-learn's metadata routing must be on.

    The clusters are added as `groups` if the estimator splits by groups itself, as a grid search
    with GroupKFold does.
    """
    passed, routing = dict(fit_params), sklearn.get_config()["enable_metadata_routing"]
    already_passed = any(name.rpartition("__")[2] == "groups" for name in passed)
    splitting = [part for part in estimators_in(estimator) if _splits_by_groups(part)]
    if clusters is None or already_passed or not splitting:
        return passed, routing
    if routing or not passed:
        return passed | {"groups": clusters}, True
    # Routing would change what the user's own fit_params mean, so each part is addressed by name.
    for name, part in estimator.get_params(deep=True).items():
        if any(part is splitter for splitter in splitting):
            passed[f"{name}__groups"] = clusters
    if _splits_by_groups(estimator):
        passed["groups"] = clusters
    return passed, False


def _splits_by_groups(estimator: Any) -> bool:
    splitter = getattr(estimator, "cv", None)
    if not hasattr(splitter, "get_metadata_routing"):
        return False
    return bool(splitter.get_metadata_routing().consumes("split", ["groups"]))  # type: ignore[union-attr]


def threshold_wrapper(estimator: Any) -> Any | None:
    """Return the scikit-learn wrapper that applies a threshold inside an estimator, or None.

    The wrapper is a FixedThresholdClassifier or TunedThresholdClassifierCV. It may be the estimator
    itself, a pipeline's last step or a search's estimator.
    """
    wrappers = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")
    while not any(kind.__name__ in wrappers for kind in type(estimator).__mro__):
        if getattr(estimator, "steps", None):
            estimator = estimator.steps[-1][1]
        elif any(kind.__name__ == "BaseSearchCV" for kind in type(estimator).__mro__):
            estimator = getattr(estimator, "best_estimator_", estimator.estimator)
        else:
            return None
    return estimator


def fixed_threshold(wrapper: Any) -> float | None:
    """Return the threshold that a wrapper was given, or None if the wrapper tunes its threshold."""
    threshold = wrapper.get_params(deep=False).get("threshold")
    if threshold != "auto":
        return None if threshold is None else float(threshold)
    cuts_margins = wrapper.response_method == "decision_function"
    return 0.0 if cuts_margins or not hasattr(wrapper, "predict_proba") else 0.5


def _output_of(fitted: Any, held_out: Any) -> FoldOutput:
    if not hasattr(fitted, "classes_"):
        raise no_classifier(fitted)
    output, wrapper = FoldOutput(list(fitted.classes_)), threshold_wrapper(fitted)
    cuts_margins = wrapper is not None and wrapper.response_method == "decision_function"
    if hasattr(fitted, "predict_proba") and not cuts_margins:
        scores = np.asarray(fitted.predict_proba(held_out), float)
        # With an objective of the user's own, LightGBM's predict_proba gives raw margins.
        are_margins = bool((scores < 0).any())
        output = output._replace(scale="margins" if are_margins else "probabilities", scores=scores)
    elif hasattr(fitted, "decision_function") and not _scores_pairs_of_classes(fitted):
        scores = np.asarray(fitted.decision_function(held_out), float)
        output = output._replace(scale="margins", scores=scores)
    if wrapper is not None:
        output = output._replace(fixed_threshold=fixed_threshold(wrapper))
    if wrapper is not None or output.scores is None:
        output = output._replace(predicted=np.asarray(fitted.predict(held_out)))
    return output


def _scores_pairs_of_classes(fitted: Any) -> bool:
    """Return whether `decision_function` has a column for each pair of classes, not each class.

    The shape alone cannot tell, since three classes also have three pairs.
    """
    return len(fitted.classes_) > 2 and any(
        name.endswith("decision_function_shape") and value == "ovo"
        for name, value in fitted.get_params().items()
    )


@contextmanager
def _progress_bar(task: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar in a terminal or a notebook, and yield the function that advances it."""
    stream, done = sys.stderr, 0
    watched = stream and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))

    def line() -> str:
        bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
        return f"{task[:_TASK_WIDTH]} [{bar}] {done} of {counted(total, 'fit')}"

    def write(text: str) -> None:
        progress.report(task, done, total)
        if watched and not progress.watcher.get():
            print(f"\r{text}", end="", file=stream, flush=True)

    def count_fit() -> None:
        nonlocal done
        done += 1
        write(line())

    write(line())
    try:
        yield count_fit
    finally:
        write(" " * len(line()) + "\r")
