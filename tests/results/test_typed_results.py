"""Results as users' programs meet them: typed, whole without their log, and in Python's words."""

import gc
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
import types
import typing
from pathlib import Path

import logs
import pytest
from helpers import COUNTS, REASON, record_verified, simulated, unavailable

import evallog
from evallog.metrics import intervals

PROGRAM = """\
import evallog
log = evallog.connect()
run = log.record("e", model="m", split="test", label_col="y")
threshold: float | None = run.threshold
value: float | None = log.compare("e").models[0]["value"]
rule: str = run.findings[0]["rule"]
print(run.metrics["fbeta"], log.promote(run, reason="r").previous, log.run_rows()[0]["id"])
run.treshold  # wrong
evallog.conect()  # wrong
log.compare("e").models[0]["valeu"]  # wrong
log.record("e", model="m", split="tset")  # wrong
log.record("e", model="m", lable_col="y")  # wrong
run.metrics["fbta"]  # wrong
log.prune("e").byts  # wrong
log.run_rows(modle="m")  # wrong
"""


@pytest.mark.heavy
def test_mypy_catches_a_users_typos():
    Path("program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    if "No module named mypy" in done.stderr:
        unavailable("mypy is not installed")
    found = {int(line) for line in re.findall(r"^program.py:(\d+): error", done.stdout, re.M)}
    assert found == {at for at, line in enumerate(PROGRAM.splitlines(), 1) if "wrong" in line}


def fits(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        keys = isinstance(value, dict) and kind.__required_keys__ <= value.keys() <= hints.keys()
        return keys and all(fits(each, hints[key]) for key, each in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is tuple:
        return isinstance(value, tuple)
    if origin is list:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if origin is dict:
        pairs = value.items() if isinstance(value, dict) else None
        return pairs is not None and all(all(map(fits, pair, arguments)) for pair in pairs)
    return kind is typing.Any or isinstance(value, int | float if kind is float else kind)


def approved_by_rita(log, run):
    log.plan("faults", reviewer=["rita", "tester"], amend=REASON)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVALLOG_USER", "rita")
        return log.approve(run, reason=REASON)


def every_result(log):
    runs = logs.fill(log)
    log.export("all.jsonl")
    Path("past.csv").write_text("model,tp,fp,fn,tn\nold,60,40,40,4860\n")
    rival = record_verified(log, "rival", data=logs.SMALL)
    june, declared = simulated(7, **logs.SMALL), {"threshold": 0.5, "threshold_source": "fixed"}
    scores = june.drop(columns="label")
    return [
        *runs.values(),
        log.plan("faults"),
        log.compare("faults", plan_version=1, test_set=runs["gbm"].test_set),
        log.audit(),
        log.verify(head="f" * 12),
        log.observe(runs["gbm"], events=1000, alerts=200, confirmed=120, missed=10),
        log.waive(rival, "plan-after-test", reason=REASON),
        log.promote(rival, reason=REASON),
        log.demote("faults@champion", reason=REASON),
        log.report("faults", "report.md"),
        log.export("all.jsonl"),
        log.import_log("all.jsonl"),
        log.import_table("faults", "past.csv"),
        log.copy("faults", source="all.jsonl", run=runs["gbm"]),
        log.size("faults", width=0.05),
        log.wrong_rows(rival, limit=3),
        log.status(),
        log.diff(runs["gbm"], rival),
        log.attach(rival, artifact="past.csv"),
        log.check_artifact(rival),
        log.submit("faults", model="late", test_set="june", test=scores, **declared),
        log.sample("faults", test_set="june", data=scores, labels=len(june), output="june.csv"),
        log.reveal("faults", test_set="june", truth=june[["id", "label"]]),
        log.relabel("faults", test_set="june", truth=june[:9].assign(label=1), reason=REASON),
        approved_by_rita(log, rival),
        log.prune("faults"),
        log.upgrade(),
    ]


def test_every_result_is_as_declared_and_outlives_its_log(log):
    results = every_result(log)
    for method in (log.run_rows, log.alias_rows, log.history_rows):
        assert fits(method("faults"), typing.get_type_hints(method)["return"])
    log.close()
    os.remove("evallog.db")
    public = {each for name in evallog.__all__ if inspect.isclass(each := getattr(evallog, name))}
    assert {type(each) for each in results} | {evallog.Result} == {
        each for each in public if issubclass(each, evallog.Result)
    }
    for result in results:
        for key, kind in typing.get_type_hints(type(result)).items():
            assert fits(getattr(result, key), kind), (result, key)
        copied = pickle.loads(pickle.dumps(result))
        assert json.dumps(copied.to_dict()) == json.dumps(result.to_dict())
        for key, value in result.to_dict().items():
            held = getattr(copied, key)
            if key == "runs" and held and isinstance(held[0], evallog.Run):
                held = [run.to_dict() for run in held]
            assert held == value
        assert copied.to_markdown() and copied._repr_html_() and repr(copied)


def test_a_run_from_a_log_in_memory():
    with evallog.connect(":memory:") as log:
        run = log.record("e", model="m", beta=2, rationale=REASON, **COUNTS)
        early = pickle.dumps(log.show(run))
    del log
    gc.collect()
    assert run.to_dict() == pickle.loads(early).to_dict()
    assert run.findings[0]["rule"] == "threshold-unverified"


def test_a_run_reads_a_closed_log_while_it_is_there(log):
    live, kept = (record_verified(log, model) for model in ("live", "kept"))
    log.promote(kept, reason=REASON)
    log.close()
    log.promote(live, reason=REASON)
    assert live.aliases == ["champion"]
    log.close()
    os.remove("evallog.db")
    assert kept.aliases == ["champion"]


def test_a_sweep_draws_no_intervals_until_they_are_read(log, monkeypatch):
    log.plan("faults", min_recall=0.7, amend="The contract now requires this floor.")
    calls, draw = [], intervals.draw_counts
    monkeypatch.setattr(intervals, "draw_counts", lambda *a: calls.append(a) or draw(*a))
    runs = [log.record("faults", model="m", seed=seed, **COUNTS) for seed in range(3)]
    log.close()
    copied = pickle.loads(pickle.dumps(runs))
    assert copied[0].metrics["recall"] == 0.73 and not calls
    assert copied[0].intervals["recall"][0] < 0.73 and len(calls) == 1
