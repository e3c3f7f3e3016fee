"""Finds the commit, branch and dirtiness of the git checkout that a run is recorded from."""

import os
import shlex
import subprocess
import time
from functools import cache
from pathlib import Path

from evallog.basics.messages import warn
from evallog.basics.wording import visible
from evallog.results.shapes import Git

# How often git is asked within one second before its last answer is reused. A judgement: only a
# tight loop records more often, and nobody commits in the middle of one.
_FRESH_ANSWERS_A_SECOND = 5
# A judgement: enough for a large checkout, and not so long that `record` seems to hang.
_TIMEOUT_SECONDS = 10
_warn_once = cache(warn)


class GitState:
    """A callable that returns the working folder's git state, or None outside a checkout.

    Asking git takes longer than recording a run from counts, so a tight loop reuses an answer.
    """

    def __init__(self) -> None:
        self._folder_and_second: tuple[str, int] | None = None
        self._times_asked = 0
        self._state: Git | None = None

    def __call__(self) -> Git | None:
        try:
            folder, second = os.getcwd(), int(time.monotonic())
        except OSError:
            return None
        if (folder, second) != self._folder_and_second:
            self._folder_and_second, self._times_asked = (folder, second), 0
        self._times_asked += 1
        if self._times_asked <= _FRESH_ANSWERS_A_SECOND:
            self._state = _ask_git(Path(folder))
        return self._state


def _ask_git(folder: Path) -> Git | None:
    """Run `git status`, and return None if that fails, with a warning if there is a checkout."""
    # Untracked files, such as the log and the predictions, do not make a checkout dirty.
    command = "git --no-optional-locks status --porcelain=v2 --branch --untracked-files=no"
    try:
        answer = subprocess.run(
            command.split(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        if checkout := _checkout_around(folder):
            _warn_once(_why_no_state(error, checkout))
        return None
    lines = answer.stdout.decode(errors="replace").splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = headers.get("branch.oid"), headers.get("branch.head")
    return {
        "commit": None if commit == "(initial)" else commit,
        "branch": None if branch == "(detached)" else branch,
        # Every line that is no header names a changed file.
        "dirty": len(headers) < len(lines),
    }


def _checkout_around(folder: Path) -> Path | None:
    """Return the root of the git checkout that holds a folder, or None if there is no checkout.

    This does not ask git, which may be missing, and cannot tell a damaged checkout from none.
    """
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    for parent in (folder, *folder.parents):
        if os.path.lexists(parent / ".git"):
            return parent
        if os.path.ismount(parent) or parent.parent in map(Path, ceilings):
            break
    return None


def _why_no_state(error: Exception, checkout: Path) -> str:
    """Return the warning that says why git gave no answer in a checkout, and what to do."""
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
        cause = f"git took more than {_TIMEOUT_SECONDS} seconds"
    else:
        cause = f"git could not be started ({error})"
    return visible(f"No git state is recorded for the checkout {checkout}: {cause}. {advice}")
