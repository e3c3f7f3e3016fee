"""A message spells each option as its caller would write it."""

import ast
import inspect
from contextvars import copy_context

import pytest
from helpers import ROOT, simulated

import evallog
from evallog.basics.messages import Placeholder, on_command_line, options
from evallog.inputs.options import DECLARED


def test_a_message_names_the_option_as_its_caller_spells_it(log, cli, caplog):
    simulated(1).rename(columns={"label": "--failed"}).to_csv("val.csv", index=False)
    words = ["record", "faults", "--model", "m", "--validation", "val.csv"]
    assert "Name it with --label-col." in cli(*words, expect=2).err
    with pytest.raises(evallog.InputError, match=r"Name it with label_col\. .*'--failed'"):
        log.record("faults", model="m", validation="val.csv")
    log.record("faults", model="m", validation=simulated(1).assign(n=1))
    assert "pass count_col." in caplog.text


@pytest.mark.parametrize(
    ("given", "as_flags", "in_python"),
    [
        ({"metric": "expected_cost"}, "--metric expected_cost", 'metric="expected_cost"'),
        ({"recall_confidence": 0.95}, "--recall-confidence 0.95", "recall_confidence=0.95"),
        ({"test": Placeholder("FILE")}, "--test FILE", "test=FILE"),
        ({"params": {"depth": "6"}}, "--param depth=6", 'params={"depth": "6"}'),
        (
            {"map": {"recall": "Hit rate%"}},
            "--map 'recall=Hit rate%'",
            'map={"recall": "Hit rate%"}',
        ),
        (
            {"missing": "--na", "drop_missing": True},
            "--missing --na --drop-missing",
            'missing="--na", drop_missing=True',
        ),
    ],
)
def test_options_are_spelled_for_the_shell_and_for_python(given, as_flags, in_python):
    def in_a_shell():
        on_command_line.set(True)
        return options(**given)

    assert (copy_context().run(in_a_shell), options(**given)) == (as_flags, in_python)


def test_every_option_that_a_message_names_exists():
    methods = [method for name, method in vars(evallog.Log).items() if name[0] != "_"]
    signatures = map(inspect.signature, (evallog.connect, *methods))
    known = {*DECLARED, *(name for signature in signatures for name in signature.parameters)}
    named = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            called = getattr(node.func, "id", None) if isinstance(node, ast.Call) else None
            if called == "option" and isinstance(node.args[0], ast.Constant):
                named.add(node.args[0].value)
            elif called == "options":
                named |= {keyword.arg for keyword in node.keywords if keyword.arg}
    assert "label_col" in named and named <= known
