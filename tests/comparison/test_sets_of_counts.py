"""Which set a run from counts is ranked on, when other runs have rows or weights."""

import numpy as np
import pandas as pd
import pytest
from helpers import counted, record_counts

FIXED = {"threshold": 0.5, "threshold_source": "fixed"}


def rows(prefix, seed=0):
    """1,000 rows with 200 positives, whatever the prefix of their ids."""
    label = (np.arange(1000) % 5 == 0).astype(int)
    score = np.random.default_rng(seed).normal(0.3 + 0.4 * label, 0.2).round(2)
    return pd.DataFrame(
        {"id": [f"{prefix}-{n}" for n in range(1000)], "label": label, "score": score}
    )


def scored(log, model, frame, **more):
    columns = {option: c for option, c in (("weight_col", "w"), ("count_col", "n")) if c in frame}
    return log.record("faults", model=model, test=frame, **FIXED, **columns, **more)


def counts(log, model, tp=150, fp=100, support=200, total=1000, **more):
    return record_counts(log, model, tp, fp, support, total, **more)


def ranked_with(log, run):
    result = log.compare("faults", test_set=run.test_set, draws=100)
    return {each["model"] for each in result.models}


@pytest.mark.parametrize("name", [None, "holdout"])
def test_counts_that_fit_two_sets_belong_to_neither(log, name):
    march = scored(log, "march", rows("m"), test_set=name)
    totals = counts(log, "totals", test_set=name)
    assert ranked_with(log, march) == {"march", "totals"}
    april = scored(log, "april", rows("a", 1), test_set=name)
    for run in (march, april, totals):
        assert ranked_with(log, run) == {run.model}
    (left,) = [each for each in log.compare("faults").left_out if each["models"] == ["totals"]]
    assert all(word in left["reason"] for word in ("ambiguous", march.test_set, april.test_set))
    assert left["see"].endswith(totals.test_set)
    assert any("ambiguous" in note for note in log.compare("faults", "totals").notes)
    log.retract(march, reason="Recorded by mistake.")
    assert ranked_with(log, april) == {"april"}


def test_a_name_settles_which_of_two_sets_of_one_size(log):
    march = scored(log, "march", rows("m"), test_set="march")
    scored(log, "april", rows("a", 1), test_set="april")
    counts(log, "totals", test_set="march")
    assert ranked_with(log, march) == {"march", "totals"}


def test_totals_join_only_rows_that_are_weighted_like_them(log):
    def ranked(*models):
        return {each["model"] for each in log.compare("faults", *models, draws=100).models}

    down_sampled = rows("m").assign(w=lambda frame: 10 - 9 * frame.label)
    scored(log, "counted-weighted", counted(down_sampled))
    scored(log, "counted", counted(rows("m")))
    assert ranked() == {"counted"}
    counts(log, "totals")
    scored(log, "weighted", down_sampled)
    assert ranked() == {"weighted", "counted-weighted"}
    scored(log, "ones", rows("m").assign(w=1))
    scored(log, "plain", rows("m"))
    assert ranked() == {"plain", "ones", "counted", "totals"}
