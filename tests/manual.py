"""Runs the code blocks of the manual as a reader would."""

import os
import subprocess
import sys
from pathlib import Path


def execute(language, code):
    program = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [*program, code], env=os.environ | {"PATH": path}, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
    return done.stdout
