"""The state of the git checkout that a run was recorded from."""

import os
import subprocess
import time

from evallog.records import Json

_FRESH_ANSWERS_A_SECOND = 5


class GitState:
    """Asking git takes longer than recording counts, so a tight loop reuses the last answer."""

    def __init__(self) -> None:
        self._second: tuple[str, int] | None = None
        self._asked = 0
        self._state: Json | None = None

    def __call__(self) -> Json | None:
        try:
            second = os.getcwd(), int(time.monotonic())
        except OSError:
            return None
        self._asked = self._asked + 1 if second == self._second else 1
        self._second = second
        if self._asked <= _FRESH_ANSWERS_A_SECOND:
            self._state = _ask_git()
        return self._state


def _ask_git() -> Json | None:
    # Untracked files, such as the log and the predictions, do not make a checkout dirty.
    command = "git --no-optional-locks status --porcelain=v2 --branch --untracked-files=no"
    try:
        answer = subprocess.run(
            command.split(), stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    lines = answer.stdout.decode(errors="replace").splitlines()
    about = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = about.get("branch.oid"), about.get("branch.head")
    return {
        "commit": None if commit == "(initial)" else commit,
        "branch": None if branch == "(detached)" else branch,
        "dirty": len(about) < len(lines),
    }
