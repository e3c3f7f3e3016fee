"""Results that are easy to get wrong: whose set, which weights, what cause, true or false."""

import inspect
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, counted, record_counts, simulated

import evallog
from evallog.inputs.options import FileKeywords

FIXED = {"threshold": 0.5, "threshold_source": "fixed"}


def rows(prefix, seed=0):
    """1,000 rows with 200 positives, whatever the prefix of their ids."""
    label = (np.arange(1000) % 5 == 0).astype(int)
    score = np.random.default_rng(seed).normal(0.3 + 0.4 * label, 0.2).round(2)
    return pd.DataFrame(
        {"id": [f"{prefix}-{n}" for n in range(1000)], "label": label, "score": score}
    )


def balanced(frame):
    return frame.assign(w=np.where(frame.label == 1, 2.5, 0.625))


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


@pytest.mark.parametrize("form", [lambda frame: frame, counted], ids=["rows", "counted"])
def test_weights_that_add_up_to_the_rows_are_weights(log, cli, form):
    validation, test = (form(balanced(rows(p, n)).assign(site="a")) for n, p in enumerate("vt"))
    columns = {"weight_col": "w", "group_col": "site", "count_col": "n" if "n" in test else None}
    for model in "ab":
        run = log.record("faults", model=model, validation=validation, test=test, **columns)
    assert (run.rows, run.support, run.to_dict()["weighted"]) == (1000, 500, True)
    shown = cli("show", run.id).prose
    assert shown.count("500 positives") == shown.count("500 positives by weight") == 2
    result = log.compare("faults", draws=100)
    assert result.to_dict()["weighted"]
    assert "too few positives (500 by weight, worth 200 unweighted rows)" in result.verdict
    assert "support 500 by weight" in log.history_rows("faults", kind="run")[0]["summary"]
    page = Path(log.report("faults", "report.md").to_dict()["file"]).read_text("utf-8")
    assert page.count("500 positives") == page.count("500 positives by weight") > 0
    assert "| positives by weight |" in page


def test_weights_of_one_are_no_weights(log):
    assert not scored(log, "ones", rows("m").assign(w=1.0)).to_dict()["weighted"]
    assert not scored(log, "counted", counted(rows("m"))).to_dict()["weighted"]


def test_seeds_are_not_blamed_where_more_would_not_help(log):
    for model, hits in (("a", (14, 24, 33)), ("b", (13, 23, 32))):
        for seed, tp in enumerate(hits):
            counts(log, model, tp, 10, support=34, seed=seed)
    result = log.compare("faults")
    assert result.cause == "positives" and "too few positives (34)" in result.verdict
    assert log.report("faults", "report.md").to_dict()["verdict"] == result.verdict


def test_seeds_are_blamed_where_the_rows_alone_would_decide(log):
    size = {"support": 1000, "total": 50_000}
    for model, hits in (("a", (780, 800, 820)), ("b", (735, 755, 775))):
        for seed, tp in enumerate(hits):
            counts(log, model, tp, seed=seed, **size)
    result = log.compare("faults")
    assert result.cause == "seeds" and "too few seeds (3)" in result.verdict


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
    with pytest.raises(evallog.InputError, match=f"{keyword} must be true or"):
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
        scored(log, "b", holes, drop_missing="no")
    past = pd.DataFrame([{"model": "c", **COUNTS}])
    assert log.import_table("faults", past, dry_run="false").dry_run is False
    assert len(log.run_rows()) == 1


def test_a_term_of_zero_is_shown(log, cli):
    log.plan("free", beta=2, rationale=REASON, min_recall=0, cost_fn=5, cost_fp=0)
    log.record("free", model="a", seed=0, **COUNTS)
    terms = "beta 2, metric fbeta, min_recall 0, cost_fn 5, cost_fp 0"
    assert f"({terms})" in log.history_rows("free")[0]["summary"]
    assert terms in cli("plan", "free").prose
    log.report("free", "report.md")
    page = Path("report.md").read_text("utf-8")
    assert all(each in page for each in ("floor 0", "at least 0", "0 a false alarm", "seed 0"))


@pytest.fixture
def git_warnings(log, caplog, monkeypatch, tmp_path):
    """Records two runs, each through its own `Log`, and gives what was said about git."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))

    def record():
        for model in "ab":
            with evallog.connect(tmp_path / "evallog.db") as opened:
                assert opened.record("faults", model=model, **COUNTS).git is None
        return [each for each in caplog.messages if "git" in each]

    return record


def test_another_users_checkout_gets_one_warning(git_warnings, monkeypatch, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir("inner")
    # git's own switch for this, since only root can give a folder away.
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    (warning,) = git_warnings()
    assert warning.endswith(f"git config --global --add safe.directory {tmp_path}")


@pytest.mark.parametrize("damaged", ["HEAD", "index"])
def test_a_damaged_checkout_gets_gits_cause(git_warnings, damaged):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".git", damaged).write_text("damaged")
    (warning,) = git_warnings()
    assert "git says: " in warning and "git status" in warning


def test_a_checkout_without_git_gets_a_warning(git_warnings, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setenv("PATH", "")
    (warning,) = git_warnings()
    assert "could not be started" in warning


@pytest.mark.parametrize("path", [os.environ["PATH"], ""], ids=["with git", "without"])
def test_outside_a_checkout_nothing_is_said(git_warnings, monkeypatch, path):
    monkeypatch.setenv("PATH", path)
    assert git_warnings() == []
