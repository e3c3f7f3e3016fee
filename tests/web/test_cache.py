"""What a running server keeps is what a new one would work out."""

import json
import shutil

import pytest
from helpers import REASON, record_counts, record_verified, simulated
from ui_helpers import Client

import evallog
from evallog.operations.status import Overview
from evallog.web import experiment

SMALL = {"rows": 300, "prevalence": 0.2}


@pytest.fixture
def two(log):
    log.plan("other", beta=2, rationale=REASON)
    return log


def report(get):
    """Without the head digest, which is of the log as it was when the page was made."""
    return get("/experiments/faults").response.text.partition('<section id="digest">')[0]


def test_a_running_server_follows_every_kind_of_change(two):
    log, get, seen = two, Client(), []
    run = record_verified(log, data=SMALL, test_set="march")
    rows, support = run.rows, run.support
    validation, test, later = (simulated(at, 7, **SMALL) for at in (1, 2, 3))

    def submit(name, frame):
        scores = {"validation": validation, "test": frame.drop(columns="label")}
        log.submit("other", model=name, test_set=name, **scores)

    changes = [
        lambda: log.promote(run, reason=REASON),
        # Five looks at this set from another experiment: whole, trimmed, counted and submitted.
        lambda: record_verified(log, "a", experiment="other", data=SMALL),
        lambda: record_verified(log, "b", experiment="other", data=SMALL),
        lambda: log.record("other", model="c", validation=validation, test=test[:-9]),
        lambda: record_counts(log, "d", 9, 9, support, rows, "other", test_set="march"),
        lambda: submit("again", test),
        lambda: submit("april", later),
        lambda: log.reveal("other", test_set="april", truth=later[["id", "label"]]),
        lambda: log.observe(run, events=1000, alerts=300, confirmed=100),
        lambda: log.demote("faults@champion", reason=REASON),
        lambda: log.prune("faults"),
        lambda: log.retract(run, reason=REASON),
    ]
    for change in changes:
        change()
        assert json.loads(get("/?format=json").response.text) == log.status().to_dict()
        assert report(get) == report(Client())
        seen.append(log.status("faults").experiments[0]["looks"])
    assert seen[:7] == [1, 2, 3, 4, 5, 6, 6]


def test_work_on_other_sets_leaves_an_experiment_as_it_was(two, monkeypatch):
    record_counts(two, "gbm", 800, 100, test_set="ours")
    worked_out, row, build_page = [], Overview.row, experiment.build_page
    monkeypatch.setattr(Overview, "row", lambda o, name: worked_out.append(name) or row(o, name))
    monkeypatch.setattr(
        experiment, "build_page", lambda r: worked_out.append("page") or build_page(r)
    )
    get = Client()
    for number in range(3):
        record_counts(two, f"m{number}", 700, 100, experiment="other", test_set="theirs")
        for address in ("/", "/experiments/faults") * 2:
            get(address)
    assert worked_out == ["faults", "other", "page", "other", "other"]


def test_another_log_in_its_place_is_noticed(two):
    shutil.copy("evallog.db", "fork.db")
    record_counts(two, "gone", 800, 100)
    get = Client()
    assert "gone" in report(get) and "gone" in get("/").text
    with evallog.connect("fork.db") as fork:
        for model in ("a", "b"):
            record_counts(fork, model, 700, 100, experiment="other", test_set="theirs")
    shutil.copy("fork.db", "evallog.db")
    assert "gone" not in report(get) and "gone" not in get("/").text
