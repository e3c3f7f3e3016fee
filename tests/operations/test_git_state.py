"""What `record` says when it cannot read the state of a git checkout."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import COUNTS

import evallog


@pytest.fixture
def git_warnings(log, caplog, monkeypatch, tmp_path):
    """Records two runs, each through its own `Log`, and gives what was said about git."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))

    def record():
        for model in "ab":
            with evallog.connect(tmp_path / "evallog.db") as opened:
                assert opened.record("faults", model=model, **COUNTS).git is None
        return [each for each in caplog.messages if "git" in each]

    return record


def test_another_users_checkout_gets_one_warning(git_warnings, monkeypatch, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir("inner")
    # git's own switch for this, since only root can give a folder away.
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    (warning,) = git_warnings()
    assert warning.endswith(f"git config --global --add safe.directory {tmp_path}")


@pytest.mark.parametrize("damaged", ["HEAD", "index"])
def test_a_damaged_checkout_gets_gits_cause(git_warnings, damaged):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".git", damaged).write_text("damaged")
    (warning,) = git_warnings()
    assert "git says: " in warning and "git status" in warning


def test_a_checkout_without_git_gets_a_warning(git_warnings, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setenv("PATH", "")
    (warning,) = git_warnings()
    assert "could not be started" in warning


@pytest.mark.parametrize("path", [os.environ["PATH"], ""], ids=["with git", "without"])
def test_outside_a_checkout_nothing_is_said(git_warnings, monkeypatch, path):
    monkeypatch.setenv("PATH", path)
    assert git_warnings() == []
