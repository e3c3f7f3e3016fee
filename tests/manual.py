"""Runs the code blocks of the manual as a reader would."""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import evallog
from evallog.cli.app import run

# One call of evallog, perhaps as another user, with nothing in it that needs a shell.
PLAIN_COMMAND = re.compile(r'(?:EVALLOG_USER=(\w+) )?evallog((?:[\w @=./:,-]|"[^"$`\\]*")*)')


def execute(language, code):
    """Run a block in a process of its own, and return what it printed."""
    program = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [*program, code], env=os.environ | {"PATH": path}, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
    return done.stdout


def execute_quickly(language, code):
    """Run a block in this process, which saves the imports, unless it needs a real shell."""
    lines = code.replace("\\\n", " ").splitlines()
    commands = [PLAIN_COMMAND.fullmatch(line) for line in lines]
    if language == "sh" and not all(commands):
        return execute(language, code)
    with redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            _run_script(code)
        else:
            for command in commands:
                user = {"EVALLOG_USER": command[1]} if command[1] else {}
                with patch.dict(os.environ, user):
                    assert run(shlex.split(command[2])) == 0, command[0] + printed.getvalue()
    return printed.getvalue()


def _run_script(code):
    # Each block starts with no names, so that a reader can save it as a script.
    names = {}
    exec(code, names)
    for value in names.values():
        if isinstance(value, evallog.Log):
            value.close()
