"""Writes commands.md and python.md from the code. A test fails when they are out of date."""

import inspect
import re
import textwrap
from pathlib import Path

import evallog
import evallog.cli.app
from evallog.cli.command import COMMANDS, OUTPUT
from evallog.cli.parsing import GROUPS
from evallog.inputs.options import FileKeywords

GENERATED = "<!-- Written by make_reference.py. Change the code, then run that. -->"
COMMANDS_INTRO = """\
# Commands

Every command takes `--db PATH|URL` (else `EVALLOG_DB`, else `./evallog.db`) and one of `--json`,
`--csv` and `--md`. A command that only reads never creates a database. `evallog
--install-completion` sets up your shell. [Gating CI](ci.md) has the exit codes.
"""
PYTHON_INTRO = """\
# Python

Each command is one method of `Log` with the same name and keywords. `list` is `runs`, `import` is
`import_log`, and `--param` and `--tag` are the dicts `params` and `tags`.

```python
import evallog

log = evallog.connect("evallog.db")
log.plan("disk-faults", beta=2, rationale="A miss loses data; a false alarm costs a review.")
run = log.record("disk-faults", model="gbm", validation=(y_val, s_val), test=(y_test, s_test))
run.id, run.metrics["fbeta"], run.to_dict()
log.runs("disk-faults", where="recall>=0.7", sort="fbeta")
log.compare("disk-faults").winner
```

Tables come back as DataFrames. Any other result has each key of the command's JSON as an
attribute, and `to_dict()`, `to_frame()` and `to_markdown()`. Messages go to the logger `evallog`.
A keyword that is true or false also takes numpy's booleans, 1 and 0, and the words true, false,
yes and no in any case. Anything else but `None` is an `InputError`.
"""


def command_section(name, command):
    lines = [f"## `{name}`", inspect.getdoc(command.action), f"```sh\n{command.example}\n```"]
    takes = [(each.usage, each.help) for each in command.arguments]
    takes += [(each.usage, each.description) for each in command.options if each not in OUTPUT]
    rows = ["| `{}` | {} |".format(usage.replace("|", "\\|"), text) for usage, text in takes]
    return [*lines, "\n".join(["| Takes | Meaning |", "| --- | --- |", *rows])] if rows else lines


def commands_page():
    parts = [COMMANDS_INTRO.strip()]
    for name in sorted(COMMANDS, key=lambda name: GROUPS.index(COMMANDS[name].group)):
        parts += command_section(name, COMMANDS[name])
    return parts


def function_section(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for n, p in signature.parameters.items() if n != "self"]
    returned = inspect.formatannotation(signature.return_annotation)
    returned = re.sub(r"'|\b(\w+\.)+", "", returned)
    call = f"{name}{inspect.Signature(bare)} -> {returned}"
    call = textwrap.fill(call, 96, subsequent_indent="    ")
    return [f"### `{name}`", f"```text\n{call}\n```", inspect.getdoc(function)]


def python_page():
    parts = [PYTHON_INTRO.strip(), "## The log", *function_section("connect", evallog.connect)]
    seen = set()
    for name, method in inspect.getmembers(evallog.Log, inspect.isfunction):
        if not name.startswith("_") and name == method.__name__ and method not in seen:
            seen.add(method)
            parts += function_section(f"Log.{name}", method)
    keywords = ", ".join(f"`{name}`" for name in FileKeywords.__annotations__)
    parts += ["### File options", textwrap.fill(f"{keywords}. See [Inputs](inputs.md).", 100)]
    classes = [getattr(evallog, name) for name in evallog.__all__]
    for title, base in (("Results", evallog.Result), ("Errors", evallog.Error)):
        rows = [
            f"| `{each.__name__}` | {' '.join(inspect.getdoc(each).split())} |"
            for each in classes
            if inspect.isclass(each) and issubclass(each, base)
        ]
        parts += [f"## {title}", "\n".join(["| Class | Meaning |", "| --- | --- |", *rows])]
    return parts


def pages():
    found = {"commands.md": commands_page(), "python.md": python_page()}
    return {name: "\n\n".join([GENERATED, *parts]) + "\n" for name, parts in found.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
