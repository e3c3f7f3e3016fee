"""From a scikit-learn estimator to the keywords of a cross-validated `record`."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics import progress, values
from evallog.basics.messages import warn
from evallog.basics.wording import counted, quoted
from evallog.errors import InputError
from evallog.evaluation.requests import Files, RunInfo, required_source
from evallog.inputs.formats.memory import length
from evallog.inputs.options import FileOptions
from evallog.operations import artifact_files
from evallog.operations.estimators.estimator_params import describe
from evallog.operations.estimators.fold_table import FoldTable, Output
from evallog.operations.estimators.held_out import HeldOut, arrange

try:
    from sklearn import model_selection
    from sklearn.base import is_regressor
    from sklearn.utils import column_or_1d
except ImportError:
    raise InputError("cross_validate needs scikit-learn: pip install scikit-learn") from None

_BAR = 30


def out_of_fold(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any,
    groups: Any,
    model: str | None,
    params: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
) -> dict[str, Any]:
    """Whatever can be checked is checked before the fits, which may take hours."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    about = _about(estimator, model, params, keywords)
    table = FoldTable(X, y, _labels(y), groups, keywords)
    _check_the_rest(about, keywords)
    splits = _splits(cv, X, table)
    folds, notes = arrange(splits, len(table.labels))
    table.check(folds)
    with _progress(f"Fitting {about['model']}", len(folds)) as tick:
        outputs = _fit(estimator, X, table, folds, tick)
    for note in notes:
        warn(note)
    if notes:
        about["note"] = " ".join(filter(None, [keywords.get("note"), *notes]))
    return {**keywords, **about, **table.keywords(folds, outputs)}


def _about(
    estimator: Any, model: str | None, params: Mapping[str, Any] | None, keywords: Mapping[str, Any]
) -> dict[str, Any]:
    if isinstance(estimator, type) or not all(hasattr(estimator, m) for m in ("fit", "get_params")):
        raise InputError(
            "The estimator must be a scikit-learn classifier or pipeline, such as "
            f"LogisticRegression(), not {quoted(estimator)}."
        )
    found = describe(estimator)
    tagged = hasattr(estimator, "_estimator_type") or hasattr(estimator, "__sklearn_tags__")
    if tagged and is_regressor(estimator):
        raise _no_classifier(estimator)
    about: dict[str, Any] = {
        "model": found.model if model is None else model,
        "params": found.params | values.settings(params, "param"),
        "seed": keywords.get("seed", found.seed),
    }
    seeds = {"random_state": found.seed} if found.seed not in (None, about["seed"]) else {}
    about["tags"] = seeds | found.other_seeds | values.settings(keywords.get("tags"), "tag")
    return about


def _check_the_rest(about: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
    names = ("note", "split", "test_set", "threshold", "model_version")
    stated: dict[str, Any] = {name: keywords.get(name) for name in names}
    info = RunInfo("any", source=keywords.get("threshold_source"), **stated, **about).checked()
    Files("out-of-fold", keywords.get("test"), None, FileOptions.of({})).check(info)
    if info.threshold is not None:
        required_source(info.source)
    artifact_files.describe(keywords.get("artifact"), keywords.get("artifact_sha256"))


def _no_classifier(estimator: Any) -> InputError:
    return InputError(
        f"{describe(estimator).model} is no classifier: it has no classes_ to say what its scores "
        "mean. Make the out-of-fold scores yourself, and pass them to `record` with --fold-col."
    )


def _labels(y: Any) -> NDArray[Any]:
    try:
        labels: NDArray[Any] = column_or_1d(y)
    except (TypeError, ValueError):
        raise InputError("y needs one class for each row of X.") from None
    return labels


def _splits(cv: Any, X: Any, table: FoldTable) -> Iterator[Any]:
    """A number means what it does to scikit-learn, but that clusters stay whole."""
    if not (isinstance(cv, Integral) or length(cv) or isinstance(cv, Iterator) or _is_splitter(cv)):
        raise InputError(f"cv must be a number of folds, a splitter or splits, not {quoted(cv)}.")
    try:
        if isinstance(cv, Integral):
            kind = "StratifiedKFold" if table.groups is None else "StratifiedGroupKFold"
            cv = getattr(model_selection, kind)(cv)
        yield from cv.split(X, table.labels, table.groups) if _is_splitter(cv) else cv
    except ValueError as error:
        raise InputError(f"cv cannot split these rows: {error}") from error


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str | type)


def _fit(
    estimator: Any, X: Any, table: FoldTable, folds: Sequence[HeldOut], tick: Callable[[], None]
) -> list[Output]:
    outputs = []

    def keep(fitted: Any, held_out: Any, _: Any) -> float:
        outputs.append(_output(fitted, held_out))
        tick()
        return 0.0

    # scikit-learn clones, and slices frames, sparse matrices and kernels. Its scorer is our way in.
    splits = [(each.train, each.test) for each in folds]
    model_selection.cross_validate(
        estimator, X, table.labels, cv=splits, scoring=keep, error_score="raise", n_jobs=1
    )
    return outputs


def _output(fitted: Any, held_out: Any) -> Output:
    if not hasattr(fitted, "classes_"):
        raise _no_classifier(fitted)
    classes = list(fitted.classes_)
    if hasattr(fitted, "predict_proba"):
        return Output("probabilities", classes, np.asarray(fitted.predict_proba(held_out)))
    # One against one, the columns are pairs of classes, and three classes have three pairs.
    pairs = len(classes) > 2 and any(
        name.endswith("decision_function_shape") and value == "ovo"
        for name, value in fitted.get_params().items()
    )
    if hasattr(fitted, "decision_function") and not pairs:
        return Output("margins", classes, np.asarray(fitted.decision_function(held_out)))
    return Output("classes", classes, np.asarray(fitted.predict(held_out)))


@contextmanager
def _progress(task: str, total: int) -> Iterator[Callable[[], None]]:
    """One line that rewrites itself, which a terminal and a notebook both can show."""
    stream, done = sys.stderr, 0
    watched = stream and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))

    def line() -> str:
        bar = ("#" * (_BAR * done // total)).ljust(_BAR, "-")
        return f"{task[:25]} [{bar}] {done} of {counted(total, 'fit')}"

    def write(text: str) -> None:
        progress.report(task, done, total)
        if watched and not progress.watcher.get():
            print(f"\r{text}", end="", file=stream, flush=True)

    def tick() -> None:
        nonlocal done
        done += 1
        write(line())

    write(line())
    try:
        yield tick
    finally:
        write(" " * len(line()) + "\r")
