"""Writes commands.md and python.md from the code. A test fails when they are out of date."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from typing import is_typeddict

import evallog
import evallog.cli.app
from evallog.basics import terms
from evallog.cli.command import ANY_EXPERIMENT, COMMANDS, EXPERIMENT, OUTPUT, RUN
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
)
ONLY_IN_PYTHON = ("connect", "cross_validate", "predictions")
SAME_AS_A_RESULT = ("RunRow", "PlanRow", "SavedRanking")
# A field of one of these types needs no type beside its name.
PLAIN_TYPES = {"str", "int", "float", "bool", "None", "Any", "list", "dict", "NotRequired"}
FILE_FLAGS = ["--" + keyword.replace("_", "-") for keyword in options.DECLARED]
COMMANDS_INTRO = """\
# Commands

Every command takes `--db PATH|URL` and one of `--json`, `--csv` and `--md`. `RUN` is a run's id,
the start of its id, or `EXPERIMENT@ALIAS`. An option is described where it first appears, and those
for reading tables under [File options](#file-options). [Exit codes and CI](ci.md) has the
environment variables. `evallog COMMAND --help` gives an example, and `evallog --install-completion`
sets up your shell.

Text begins with the answer and fits a screen of 80 columns: 24 lines for a run, and 40 for a
ranking, a diff or an audit, whose errors are never cut. The last line names what was left out, and
`--full` prints it. Put `--` before a name that begins with a dash, after all options.
"""
PYTHON_INTRO = """\
# Python

Each [command](commands.md) is a method of `Log`, and each option is a keyword: `--label-col` is
`label_col`. `list` is `runs`, `import` is `import_log`, and `--param` and `--tag` are the dicts
`params` and `tags`. `help(evallog.Log.record)` describes each keyword.

```python
import evallog

log = evallog.connect("evallog.db")
log.plan("disk-faults", beta=2, rationale="A miss loses data; a false alarm costs a review.")
run = log.record("disk-faults", model="gbm", validation=(y_val, s_val), test=(y_test, s_test))
run.id, run.metrics["fbeta"], run.to_dict()
log.runs("disk-faults", where="recall>=0.7", sort="fbeta")
log.compare("disk-faults").winner
```

- In place of a file of rows, a method also takes [arrays or tables](inputs.md#formats).
- A repeatable option takes a list, or a dict where it has the form `K=V`.
- A true-or-false keyword also takes 1, 0 and the words true, false, yes and no.
- Tables come back as DataFrames. Any other result has each key of the command's JSON as an
  attribute, and `to_dict()`, `to_frame()` and `to_markdown()`. `None` is an undefined value.
- Everything is typed, so mypy catches a mistyped attribute, key or choice. The types of the dicts
  are in `evallog.results.shapes`.
- Messages go to the logger `evallog`.
- A result pickles, and stays whole after its log is closed. A `Run` reads its aliases and findings
  from the log once, when they are first needed, so close the log before you delete its file.
"""


def code_list(names):
    return ", ".join(f"`{name}`" for name in names)


def option_list(described):
    return "\n".join(f"- `{usage}`: {description}" for usage, description in described)


def file_options_sentence(flags):
    """Say which file options a command takes, by naming either those or the others."""
    lacking = [flag for flag in FILE_FLAGS if flag not in flags]
    if not lacking:
        return "Takes all [file options](#file-options)."
    if len(lacking) < len(flags):
        return f"Takes the [file options](#file-options) except {code_list(lacking)}."
    return f"Takes the [file options](#file-options) {code_list(flags)}."


def command_section(name, command, file_options, described):
    """Describe a command. Options in `described` are only named, and new options are added."""
    usage = " ".join([name, *(argument.usage for argument in command.arguments)])
    summary = " ".join(inspect.getdoc(command.action).split())
    new = [
        (argument.usage, argument.help)
        for argument in command.arguments
        if argument not in (EXPERIMENT, ANY_EXPERIMENT, RUN)
    ]
    repeated, file_flags = [], []
    for option in command.options:
        if option in file_options:
            file_flags.append(option.flags[-1])
        elif option in described:
            repeated.append(f"`{option.flags[-1]}`" + (" (required)" if option.required else ""))
        elif option not in OUTPUT:
            described.add(option)
            new.append((option.usage, option.description))
    sentences = [f"As above: {', '.join(repeated)}."] if repeated else []
    if file_flags:
        sentences.append(file_options_sentence(file_flags))
    return [f"## `{usage}`", summary, option_list(new), " ".join(sentences)]


def commands_page():
    file_options = [item for item in COMMANDS["record"].options if item.flags[-1] in FILE_FLAGS]
    parts, described = [COMMANDS_INTRO.strip()], set()
    for name in sorted(COMMANDS, key=lambda name: GROUPS.index(COMMANDS[name].group)):
        parts += command_section(name, COMMANDS[name], file_options, described)
    parts += ["## File options", "[Inputs](inputs.md) has the rules."]
    parts.append(option_list((option.usage, option.description) for option in file_options))
    return list(filter(None, parts))


def source_of(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def spelled(annotation):
    """Spell a type as the source does, so that every Python and library writes the same page."""
    text = re.sub(r"\b(shapes|results|pd)\.", "", ast.unparse(annotation))
    return text.strip("'") if isinstance(annotation, ast.Constant) else text


def method_entry(name, function):
    """Give a method's call and summary, and its whole docstring if no command has its keywords."""
    node = source_of(function)
    parameters = [argument.arg for argument in node.args.args if argument.arg != "self"]
    for place, default in enumerate(reversed(node.args.defaults), 1):
        parameters[-place] += f"={ast.unparse(default)}"
    if node.args.vararg:
        parameters.append(f"*{node.args.vararg.arg}")
    text = inspect.getdoc(function)
    if name in ONLY_IN_PYTHON:
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        parameters += [f"{keyword.arg}={ast.unparse(default)}" for keyword, default in keywords]
        if node.args.kwarg:
            parameters.append(f"**{node.args.kwarg.arg}")
    else:
        text = text.partition("\n\n")[0]
        if node.args.kwonlyargs or node.args.kwarg:
            parameters.append("...")
    call = f"`{name}({', '.join(parameters)}) -> {spelled(node.returns)}`"
    return "- " + textwrap.indent(f"{call}: {text}", "  ").lstrip()


def field_name(field):
    """Name a field, with its type where that leads to another entry of the page."""
    annotation = spelled(field.annotation)
    if set(re.findall(r"\w+", annotation)) <= PLAIN_TYPES:
        return field.target.id
    return f"{field.target.id}: {annotation.replace(' | None', '')}"


def fields_entry(kind):
    node = source_of(kind)
    fields = code_list(field_name(item) for item in node.body if isinstance(item, ast.AnnAssign))
    bases = [base.id for base in node.bases if isinstance(base, ast.Name)]
    inherited = [base for base in bases if base in evallog.__all__ or hasattr(shapes, base)]
    inherited = [base for base in inherited if base not in ("Result", "TypedDict")]
    if inherited:
        fields += f", and those of {code_list(inherited)}"
    about = " ".join((ast.get_docstring(node) or "").split())
    return f"**`{kind.__name__}`**: {about}\nFields: {fields}."


def aliases_list():
    aliases = []
    for module in (terms, shapes):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in ALIASES:
                aliases.append((node.targets[0].id, f"`{spelled(node.value)}`"))
    return option_list(aliases)


def python_page():
    methods = [
        method_entry(name, method)
        for name, method in vars(evallog.Log).items()
        if inspect.isfunction(method) and not name.startswith("_") and name == method.__name__
    ]
    parts = [PYTHON_INTRO.strip(), "## The log", method_entry("connect", evallog.connect)]
    parts += [inspect.getdoc(evallog.Log), "`...` stands for the command's options."]
    parts += ["\n".join(methods), "## Results", "These are also the keys that `--json` prints."]
    exported = [getattr(evallog, name) for name in evallog.__all__]
    public = [kind for kind in exported if inspect.isclass(kind)]
    for kind in public:
        if issubclass(kind, evallog.Result) and kind is not evallog.Result:
            parts.append(fields_entry(kind))
    parts += ["## The dicts and choices in them", aliases_list()]
    for name, kind in vars(shapes).items():
        if is_typeddict(kind) and name not in (*ALIASES, *SAME_AS_A_RESULT):
            parts.append(fields_entry(kind))
    parts.append(
        "`RunRow` has the fields of `Run` before `intervals`, and `weighted`. `PlanRow` has those\n"
        "of `Plan` up to `recorded_by`, and `SavedRanking` those of `Comparison`."
    )
    errors = [
        (kind.__name__, " ".join(inspect.getdoc(kind).split()))
        for kind in public
        if issubclass(kind, evallog.Error)
    ]
    return [*parts, "## Errors", option_list(errors)]


def pages():
    found = {"commands.md": commands_page(), "python.md": python_page()}
    return {name: "\n\n".join([GENERATED, *parts]) + "\n" for name, parts in found.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / "reference" / name).write_text(text, encoding="utf-8")
