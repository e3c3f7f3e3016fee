import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from report_cases import Page

import evallog

pytestmark = pytest.mark.heavy

EXPERIMENT = "simulated-disk-faults"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """One run of the real program, by a user who has EVALLOG_DB set."""
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run(
        [sys.executable, "-m", "evallog", "demo"],
        cwd=folder,
        env=os.environ | {"EVALLOG_DB": str(folder / "mine.db"), "COLUMNS": "80"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    with evallog.connect(folder / "evallog-demo" / "demo.db") as log:
        yield folder, done, log


def test_it_keeps_to_a_folder_of_its_own(demo):
    folder, done, _ = demo
    assert os.listdir(folder) == ["evallog-demo"]
    assert done.stderr.count("Created a new log") == 1
    assert "simulated" in done.stdout and "evallog-demo/report.html" in done.stdout


def test_the_story_that_it_tells_is_true(demo):
    folder, done, log = demo
    comparison = log.compare(EXPERIMENT)
    assert [len(each["runs"]) for each in comparison.models] == [5, 5, 5]
    best_at = {
        beta: max(comparison.models, key=lambda each: each["by_beta"][beta])["model"]
        for beta in ("0.5", "2")
    }
    assert best_at == {"0.5": "forest", "2": "gbm"} and comparison.winner == "gbm"
    assert {(c["candidate"], c["value"]) for c in comparison.collapses} == {("forest", "nvme")}
    assert list(log.sql("SELECT code FROM refusals").code) == ["tuned-on-test"]
    assert "Refused (tuned-on-test)" in done.stderr
    assert log.show(f"{EXPERIMENT}@champion").model == "gbm"
    assert [run["blind"] for run in log.run_rows("simulated-blind-trial")] == [True, True]
    assert done.stdout.splitlines()[-1].startswith("  evallog ui --db ")
    assert log.audit().ok and log.verify().ok
    page = Page(folder / "evallog-demo" / "report.html")
    assert comparison.verdict in page.sections["header"] and len(page.sections) == 16
    change = re.search(r"^precision +(-\S+) +\S+ +\S+ +(-\S+)$", done.stdout, re.MULTILINE)
    assert float(change[1]) / float(change[2]) > 0.9


def test_a_second_run_shows_the_same_commands_and_replaces_nothing(demo, cli, monkeypatch):
    folder, done, _ = demo
    monkeypatch.chdir(folder)
    Path("evallog-demo/notes.txt").write_text("mine")
    before = {each: each.read_bytes() for each in Path("evallog-demo").iterdir()}
    again = cli("demo", "--json", "--db", "mine.db")
    assert all(each.read_bytes() == content for each, content in before.items())
    assert "left alone" in again.err and not Path("mine.db").exists()
    assert again.json["report"] == "evallog-demo/run-2/report.html"
    assert Path(again.json["report"]).exists()

    def alike(line):
        return shlex.split(re.sub(r"promote \w+", "promote", line.replace("/run-2", "")))

    shown = re.findall(r"^\$ (.*)", done.stdout.replace("\\\n", ""), re.MULTILINE)
    ran = again.json["commands"]
    in_order = (alike(each["command"]) for each in ran)
    assert len(shown) == 10 and all(alike(each) in in_order for each in shown)
    assert [each["exit"] for each in ran] == [0] * 16 + [3] + [0] * 9


def test_a_command_that_it_shows_can_be_pasted_into_a_shell(demo):
    folder, done, log = demo
    plan = re.search(r"^\$ evallog (plan (?:.*\\\n)*.*)", done.stdout, re.MULTILINE)[1]
    line = f"{shlex.quote(sys.executable)} -m evallog {plan} --json"
    pasted = subprocess.run(line, shell=True, cwd=folder, capture_output=True, check=True)
    assert json.loads(pasted.stdout) == log.plan(EXPERIMENT).to_dict()


def test_a_file_in_the_folders_place_is_left_alone(cli):
    Path("taken").write_text("mine")
    # Nor is the user's log so much as opened.
    assert "--dir" in cli("demo", "--dir", "taken", "--db", "mysql://unusable", expect=2).err
    assert os.listdir() == ["taken"] and Path("taken").read_text() == "mine"
