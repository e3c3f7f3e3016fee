"""Whatever an experiment, a model or a set is called, the commands in advice run as printed."""

import shutil
import subprocess

import pytest
from helpers import REASON, simulated
from people import printed_commands

from evallog.basics.shell import shell_command

NAMES = ["-x", "--full", "my model/v2", 'ann\'s "best" $HOME `x`', "a@b", "불량 검출"]


@pytest.mark.parametrize("name", NAMES)
def test_advice_works_for_any_name(log, cli, name):
    def advice(outcome):
        found = printed_commands(outcome.err + outcome.out, **files)
        return [cli(*words) for words in found]

    def typed(command, *flags, expect=0):
        return cli(command, *flags, "--", name, expect=expect)

    files = {"LABELS_FILE": "truth.csv", "VALIDATION_FILE": "val.csv"}
    validation, test = simulated(1, rows=300), simulated(2, rows=300)
    validation.rename(columns={"label": name}).to_csv("val.csv", index=False)
    simulated(2, 1, rows=300).rename(columns={"label": name}).to_csv("rival.csv", index=False)
    test[["id", "label"]].to_csv("truth.csv", index=False)
    log.plan(name, beta=2, rationale=REASON, max_test_looks=1)

    advice(typed("plan", "--beta", 3, expect=3))
    assert log.plan(name).beta == 3

    scores = {"validation": validation, "test": test.drop(columns="label")}
    submitted = log.submit(name, model=name, test_set=name, **scores)
    (revealed,) = [cli(*words) for words in printed_commands(submitted.to_text(), **files)]
    advice(revealed)

    rival = ["--model", name, "--param", "n=2", "--validation", "val.csv", "--test", "rival.csv"]
    advice(typed("record", *rival, "--label-col", name, expect=3))
    assert sorted(run["split"] for run in log.run_rows(name)) == ["test", "validation"]
    assert "Validation" in advice(typed("compare"))[0].out

    (run,) = log.run_rows(name, split="test")
    log.promote(run["id"], reason=REASON)
    advice(cli("retract", run["id"], "--reason", REASON, expect=2))
    assert not log.alias_rows(name)


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_a_real_shell_gives_back_every_name():
    names = [*NAMES, "two\nlines", "tab\t'\\", "!!", "~", "*"]
    script = "evallog() { printf '%s\\0' \"$@\"; }\n" + shell_command("compare", names)
    words = subprocess.run(["bash"], input=script.encode(), capture_output=True, check=True).stdout
    assert words.decode().split("\0") == ["compare", "--", *names, ""]
