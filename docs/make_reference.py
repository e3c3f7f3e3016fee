"""Writes commands.md and python.md from the code. A test fails when they are out of date."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from typing import is_typeddict

import evallog
import evallog.cli.app
from evallog.basics import terms, values
from evallog.cli.command import COMMANDS, OUTPUT
from evallog.cli.parsing import GROUPS
from evallog.inputs import options
from evallog.results import shapes

GENERATED = "<!-- Written by make_reference.py. Change the code, then run that. -->"
ALIASES = (
    "Metric",
    "PlanMetric",
    "Split",
    "Source",
    "PromoteOn",
    "Unit",
    "Evidence",
    "Severity",
    "Metrics",
    "Interval",
    "Confusion",
    "Kind",
    "Rate",
    "Cause",
    "Change",
    "ClassLost",
    "Moment",
    "Names",
    "ByClass",
)
SAME_AS_A_RESULT = ("RunRow", "PlanRow", "SavedRanking")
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
yes and no in any case. Anything else but `None` is an `InputError`. Errors and messages name
options as Python spells them (`label_col`); audit findings are for every reader of the log,
and keep the flags.

Everything is typed, so mypy catches a mistyped attribute, key or choice. The types of the dicts are
in `evallog.results.shapes`. `None` stands for an undefined value.

A result pickles, and stays whole after its log is closed. A `Run` works out its intervals only when
they are read. It takes its aliases and findings from the log once: when one is first read, or when
the run is pickled. If the log is gone by then, it has those from when the log was first closed. So
close the log before you delete its file.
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


def source_of(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def spelled(annotation):
    """As the source has it, so that every Python and library writes the same page."""
    text = re.sub(r"\b(shapes|results|pd)\.", "", ast.unparse(annotation))
    return text.strip("'") if isinstance(annotation, ast.Constant) else text


def function_section(name, function):
    node = source_of(function)
    node.args.args = [each for each in node.args.args if each.arg != "self"]
    call = f"{name}({spelled(node.args)}) -> {spelled(node.returns)}"
    # A parameter is kept on one line with its type.
    call = re.sub(r"(?<!,) | (?=Any\])", "\0", call.replace("=", " = "))
    call = textwrap.fill(call, 96, subsequent_indent="    ").replace("\0", " ")
    return [f"### `{name}`", f"```text\n{call}\n```", inspect.getdoc(function)]


def fields_section(kind):
    node = source_of(kind)
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    lines = [f"{each.target.id}: {spelled(each.annotation)}" for each in fields]
    base = kind.__base__.__name__
    about = [ast.get_docstring(node)]
    if base == "AliasChange":
        about.append(f"Also the fields of `{base}`.")
    block = "```text\n{}\n```".format("\n".join(lines))
    return [f"### `{kind.__name__}`", " ".join(filter(None, about)), block]


def aliases_table():
    rows = []
    for module in (terms, shapes, values, options):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in ALIASES:
                meaning = spelled(node.value).replace("|", "\\|")
                rows.append(f"| `{node.targets[0].id}` | `{meaning}` |")
    return "\n".join(["| Name | Stands for |", "| --- | --- |", *rows])


def python_page():
    parts = [PYTHON_INTRO.strip(), "## The log", *function_section("connect", evallog.connect)]
    parts.append(inspect.getdoc(evallog.Log))
    for name, method in vars(evallog.Log).items():
        if inspect.isfunction(method) and not name.startswith("_") and name == method.__name__:
            parts += function_section(f"Log.{name}", method)
    keywords = [
        f"| `{each.target.id}` | `{spelled(each.annotation.slice.elts[0])}` | "
        f"{options.DECLARED[each.target.id][1].text} |".replace(" | None", " \\| None")
        for each in source_of(options.FileKeywords).body[1:]
    ]
    header = ["| Keyword | Type | Meaning |", "| --- | --- | --- |"]
    parts += ["### File options", "See also [Inputs](inputs.md).", "\n".join(header + keywords)]
    public = [each for name in evallog.__all__ if inspect.isclass(each := getattr(evallog, name))]
    parts.append("## Results")
    for kind in public:
        if issubclass(kind, evallog.Result) and kind is not evallog.Result:
            parts += fields_section(kind)
    parts += ["## The dicts and choices in them", aliases_table()]
    for name, kind in vars(shapes).items():
        if is_typeddict(kind) and name not in (*ALIASES, *SAME_AS_A_RESULT):
            parts += fields_section(kind)
    parts.append(
        "`RunRow` has the fields of `Run` up to `entry`, `PlanRow` those of `Plan` up to\n"
        "`recorded_by`, and `SavedRanking` those of `Comparison`."
    )
    errors = [
        f"| `{each.__name__}` | {' '.join(inspect.getdoc(each).split())} |"
        for each in public
        if issubclass(each, evallog.Error)
    ]
    parts += ["## Errors", "\n".join(["| Class | Meaning |", "| --- | --- |", *errors])]
    return list(filter(None, parts))


def pages():
    found = {"commands.md": commands_page(), "python.md": python_page()}
    return {name: "\n\n".join([GENERATED, *parts]) + "\n" for name, parts in found.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / "reference" / name).write_text(text, encoding="utf-8")
