"""What all commands share: help, output forms, errors and completion."""

import csv
import io
import os
import shlex
import subprocess
import sys

import pytest
from helpers import record_verified

import evallog
from evallog.basics.blocks import Grid
from evallog.cli.command import COMMANDS
from evallog.cli.terminal import terminal_text
from evallog.inputs.options import FileKeywords

TABLES = ["list", "show faults@champion", "compare faults", "history faults", "aliases", "audit"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_and_has_an_example_that_parses(cli, name):
    shown = cli(*name.split(), "--help").out
    assert max(map(len, shown.splitlines())) <= 80
    command, _, options = shown.partition("Example:")[2].partition("\n\n")
    example = shlex.split(command.replace("\\\n", ""))
    assert example[: 1 + len(name.split())] == ["evallog", *name.split()]
    assert not [word for word in example if word.startswith("--") and f" {word}" not in options]
    assert name.split()[0] in cli("--help").out


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"demo"}))
def test_every_command_is_a_method(name):
    method = {"list": "runs", "import": "import_log"}.get(name, name)
    assert callable(getattr(evallog.Log, method.replace("-", "_").replace(" ", "_")))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("show", "Missing argument 'RUN'"),
        ("show a b", "unexpected extra argument(s) (b)"),
        ("record faults", "Missing option '--model'"),
        ("report faults", "Missing option '-o' / '--output'"),
        ("list --limit", "requires an argument"),
        ("list --retracted=no", "does not take a value"),
        ("db", "Missing command"),
    ],
)
def test_bad_usage_points_to_the_help(cli, typed, message):
    said = cli(*typed.split(), expect=2).err
    assert message in said and "--help`" in said


def test_every_file_keyword_is_a_flag_of_record():
    assert FileKeywords.__annotations__.keys() <= {o.keyword for o in COMMANDS["record"].options}


def test_version(cli):
    assert cli("--version").out == f"evallog {evallog.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("recrod", "record"),
        ("list --wher x", "--where"),
        ("list --sort fbta", "fbeta"),
        ("compare fault", "faults"),
        ("show faults@champoin", "champion"),
        ("plan faults --metric gmaen", "gmean"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(log, cli, typed, offered):
    log.promote(record_verified(log), reason="The first.")
    outcome = cli(*typed.split(), "--json", expect=2)
    assert offered in outcome.err and offered in outcome.json["error"]["message"]


@pytest.mark.parametrize("command", TABLES)
def test_a_table_comes_in_every_form(log, cli, command):
    record_verified(log, "a model with a rather long name", params={"learning_rate": 0.05})
    log.promote(record_verified(log, "부스팅"), reason="The first that meets every floor we set.")
    words = command.split()
    assert max(map(len, cli(*words).out.splitlines())) <= 80
    assert cli(*words, "--json").json
    header, *rows = csv.reader(io.StringIO(cli(*words, "--csv").out))
    assert rows and all(len(row) == len(header) for row in rows)
    assert "| :--" in cli(*words, "--md").out or command == "audit"
    assert "Choose one" in cli(*words, "--csv", "--json", expect=2).err


def test_the_log_is_named_by_flag_then_by_environment(cli, monkeypatch):
    monkeypatch.setenv("EVALLOG_DB", "named.db")
    assert cli("db", "upgrade", "--json").json["database"].endswith("named.db")
    assert cli("db", "upgrade", "--db", "flag.db", "--json").json["database"].endswith("flag.db")
    assert sorted(os.listdir()) == ["flag.db", "named.db"]


@pytest.mark.parametrize(("typed", "offered"), [("rec", "record"), ("list --so", "--sort")])
def test_shell_completion(typed, offered):
    asked = {
        "_EVALLOG_COMPLETE": "complete_bash",
        "COMP_WORDS": f"evallog {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    command = [sys.executable, "-m", "evallog"]
    assert subprocess.check_output(command, env=os.environ | asked, text=True).split() == [offered]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(log, no_color, coloured):
    ours, theirs = os.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([sys.executable, "-m", "evallog", "audit"], stdout=theirs, env=environment)
    shown = os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)
    assert b"no-operating-condition" in shown and (b"\x1b[" in shown) == coloured


def test_a_table_wraps_prose_before_it_breaks_a_name(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    name = "simulated-disk-faults@champion"
    rows = [[name, "0.288285", "It has the best score, and it holds up on every kind of drive."]]
    lines = terminal_text([Grid(["alias", "threshold", "why"], rows, (0, 2))]).splitlines()
    assert lines[1].startswith(name) and max(map(len, lines)) <= 60


@pytest.mark.parametrize("words", [["report", "faults", "-o", "r.pdf"], ["export", "runs.csv"]])
def test_a_file_is_not_written_under_another_format_s_name(log, cli, words, tmp_path):
    assert "would not be a" in cli(*words, expect=2).err
    assert not (tmp_path / words[-1]).exists()
