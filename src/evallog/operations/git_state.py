"""The state of the git checkout that a run was recorded from."""

import os
import shlex
import subprocess
import time
from functools import cache
from pathlib import Path

from evallog.basics.messages import warn
from evallog.basics.wording import visible
from evallog.results.shapes import Git

_FRESH_ANSWERS_A_SECOND = 5
_TIMEOUT = 10
_warn_once = cache(warn)


class GitState:
    """Asking git takes longer than recording counts, so a tight loop reuses the last answer."""

    def __init__(self) -> None:
        self._second: tuple[str, int] | None = None
        self._asked = 0
        self._state: Git | None = None

    def __call__(self) -> Git | None:
        try:
            second = os.getcwd(), int(time.monotonic())
        except OSError:
            return None
        self._asked = self._asked + 1 if second == self._second else 1
        self._second = second
        if self._asked <= _FRESH_ANSWERS_A_SECOND:
            self._state = _ask_git(Path(second[0]))
        return self._state


def _ask_git(folder: Path) -> Git | None:
    # Untracked files, such as the log and the predictions, do not make a checkout dirty.
    command = "git --no-optional-locks status --porcelain=v2 --branch --untracked-files=no"
    try:
        answer = subprocess.run(
            command.split(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        if checkout := _checkout_around(folder):
            _warn_once(_why_no_state(error, checkout))
        return None
    lines = answer.stdout.decode(errors="replace").splitlines()
    about = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = about.get("branch.oid"), about.get("branch.head")
    return {
        "commit": None if commit == "(initial)" else commit,
        "branch": None if branch == "(detached)" else branch,
        "dirty": len(about) < len(lines),
    }


def _checkout_around(folder: Path) -> Path | None:
    """Found without git, which cannot tell a damaged checkout from none, and may be missing."""
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    for each in (folder, *folder.parents):
        if os.path.lexists(each / ".git"):
            return each
        if os.path.ismount(each) or each.parent in map(Path, ceilings):
            break
    return None


def _why_no_state(error: Exception, checkout: Path) -> str:
    advice = "Make `git status` work there to have it recorded."
    if isinstance(error, subprocess.CalledProcessError):
        stderr = error.stderr.decode(errors="replace").strip() or f"exit code {error.returncode}"
        cause = f"git says: {stderr.splitlines()[0].rstrip('.')}"
        # Trust is the user's to give: a repository's own config can make git run programs.
        if "safe.directory" in stderr:
            advice = (
                "If you trust its owner, run:\n  git config --global --add safe.directory "
                + shlex.quote(str(checkout))
            )
    elif isinstance(error, subprocess.TimeoutExpired):
        cause = f"git took more than {_TIMEOUT} seconds"
    else:
        cause = f"git could not be started ({error})"
    return visible(f"No git state is recorded for the checkout {checkout}: {cause}. {advice}")
