"""Every keyword that is true or false takes the usual spellings, and nothing else."""

import inspect

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, simulated

import evallog
from evallog.inputs.options import FileKeywords


def boolean_keywords():
    for method, function in inspect.getmembers(evallog.Log, inspect.isfunction):
        for name, parameter in inspect.signature(function).parameters.items():
            if method.startswith("_"):
                break
            if parameter.annotation in (bool, bool | None):
                yield method, name
            elif name == "file_options":
                yield from (
                    (method, k) for k, t in FileKeywords.__annotations__.items() if t is bool
                )


@pytest.mark.parametrize(("method", "keyword"), list(boolean_keywords()))
def test_every_boolean_keyword_rejects_what_is_neither(log, method, keyword):
    function = getattr(log, method)
    parameters = inspect.signature(function).parameters.values()
    single = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    needed = {p.name: "faults" for p in single if p.default is p.empty}
    with pytest.raises(evallog.InputError, match=f"{keyword}`? must be true or"):
        function(**needed, **{keyword: "maybe"})


def test_the_spellings_of_true_and_false(log):
    spellings = {
        True: [True, np.True_, 1, np.int64(1), "true", " Yes ", "1"],
        False: [False, np.False_, 0, None, "false", "FALSE", "no", "0"],
    }
    for meant, spelled in spellings.items():
        for at, value in enumerate(spelled):
            plan = log.plan(f"{meant}{at}", beta=2, rationale=REASON, require_verified=value)
            assert plan.to_dict()["require_verified"] is meant
    for value in ("", 2, [], [True], np.array([True]), float("nan")):
        with pytest.raises(evallog.InputError, match="true or false"):
            log.plan("other", beta=2, rationale=REASON, require_verified=value)


def test_false_as_text_turns_an_option_off(log):
    run = log.record("faults", model="a", drop_missing="false", **COUNTS)
    log.retract(run, reason="Recorded by mistake.")
    assert log.run_rows(retracted="false") == [] != log.run_rows(retracted="true")
    holes = simulated(1).assign(score=lambda frame: frame.score.mask(frame.index == 3))
    with pytest.raises(evallog.InputError, match="drop_missing"):
        log.record(
            "faults",
            model="b",
            test=holes,
            drop_missing="no",
            threshold=0.5,
            threshold_source="fixed",
        )
    past = pd.DataFrame([{"model": "c", **COUNTS}])
    assert log.import_table("faults", past, dry_run="false").dry_run is False
    assert len(log.run_rows()) == 1
