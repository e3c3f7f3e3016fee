"""A candidate's name fits one line, differs from the others, and can be typed back."""

import itertools
import random

import pytest
from helpers import COUNTS
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from evallog.basics.screen import text_width
from evallog.comparison.labels import Named, candidate_names, runs_named
from evallog.operations.estimators.estimator_params import describe

OPENING = "You are a careful reviewer of support tickets.\nRead the ticket below. " * 6


def runs_with(param_sets, model="m"):
    return [Named(f"{n:012x}", model, params, None, None) for n, params in enumerate(param_sets)]


def checked_names(param_sets, model="m"):
    runs = runs_with(param_sets, model)
    names = candidate_names(runs)
    assert len(set(names)) == len(names)
    assert all(text_width(name) <= 48 and "\n" not in name for name in names), names
    assert all(runs_named(name, runs) == [run] for name, run in zip(names, runs, strict=True))
    return names


def test_thirteen_pipelines_are_named_by_their_steps_and_params():
    last_steps = [
        LogisticRegression(C=0.1),
        LogisticRegression(),
        LogisticRegression(class_weight="balanced"),
        RandomForestClassifier(max_depth=3),
        RandomForestClassifier(max_depth=6),
        DecisionTreeClassifier(max_depth=3),
        GaussianNB(),
        KNeighborsClassifier(),
        KNeighborsClassifier(15),
        SVC(),
        HistGradientBoostingClassifier(),
    ]
    pipelines = [make_pipeline(StandardScaler(), step) for step in last_steps]
    pipelines.append(make_pipeline(MinMaxScaler(), LogisticRegression()))
    pipelines.append(make_pipeline(StandardScaler(), PCA(4), LogisticRegression()))
    names = checked_names([describe(pipeline).params for pipeline in pipelines], "pipeline")
    assert not any("__" in name or "(run" in name or "…" in name for name in names)
    assert names[0] == "pipeline LogisticRegression C=0.1"
    assert names[4] == "pipeline RandomForest max_depth=6"
    assert names[11] == "pipeline MinMaxScaler+LogisticRegression"


def test_a_prefix_stays_where_it_is_the_only_difference():
    assert checked_names([{"clf__C": 1}, {"clf__C": 2}]) == ["m C=1", "m C=2"]
    assert checked_names([{"a__k": 1}, {"b__k": 1}]) == ["m a__k=1", "m b__k=1"]
    assert checked_names([{"a__k": 1, "b__k": 1}, {"a__k": 2, "b__k": 2}])[0] == "m a__k=1 b__k=1"


def test_a_long_prompt_is_shown_where_it_differs():
    endings = ["Be strict about refunds.", "Be lenient about refunds.", "Think step by step."]
    names = checked_names([{"prompt": OPENING + ending + OPENING} for ending in endings])
    for name, word in zip(names, ["strict", "lenient", "Think"], strict=True):
        assert word in name and "(run" not in name


def test_a_grid_of_long_names_keeps_every_value():
    keys = ["learning_rate", "max_depth", "min_samples_leaf", "n_estimators"]
    grid = [dict(zip(keys, values, strict=True)) for values in itertools.product([1, 20], repeat=4)]
    assert checked_names(grid)[1] == "m lr=1 md=1 msl=1 ne=20"


@pytest.mark.parametrize("seed", range(3))
def test_any_params_give_short_names_that_differ(seed):
    rng = random.Random(seed)
    values = [1, "1", 0.1 + 0.2, 0.3, "a b", "a\nb", OPENING, OPENING + " ", "한" * 60, [1] * 40]
    keys = ["a", "x__a", "y__x__a", "__", "steps", "min_df", "max_df", "k" * 60]
    for _ in range(30):
        drawn = [{key: rng.choice(values) for key in rng.sample(keys, 4)} for _ in range(8)]
        checked_names(drawn)


def test_a_name_from_any_ranking_or_in_full_selects_its_candidate(log):
    endings = ["Be strict.", "Be lenient.", "Be lenient, and brief about all of it."]
    for number, ending in enumerate(endings):
        params = {"llm__prompt": OPENING + ending, "llm__top_k": number}
        log.record("faults", model="m", params=params, **COUNTS)
    runs = [run["id"] for run in log.run_rows("faults")]
    for model in log.compare("faults", *runs[:2]).models:
        whole = " ".join(["m", *(f"{key}={value}" for key, value in model["params"].items())])
        for name in (model["candidate"], whole):
            assert [found["runs"] for found in log.compare("faults", name).models] == [
                model["runs"]
            ]
