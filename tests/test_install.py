"""Installed away from the checkout, evallog finds its migrations and records a run."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import REASON, ROOT

pytestmark = pytest.mark.heavy


def call(*words, cwd=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*words, python=sys.executable):
    quick = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    return call(python, "-m", "pip", *words, *quick, "--no-cache-dir")


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, so that changes not yet committed are tested too."""
    copy = tmp_path / "source"
    for name in ("src", "migrations"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def as_wheel(source):
    pip("wheel", source, "--wheel-dir", source / "dist")
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    settings = ["user.name=tester", "user.email=tester@example.org", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Copy"]):
        call("git", *(word for each in settings for word in ("-c", each)), *words, cwd=source)
    return f"git+{source.as_uri()}"


def new_environment(home):
    """It borrows this environment's libraries, but not its editable evallog."""
    venv.create(home, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(home)})
    # Python does not follow the .pth files of a folder that a .pth file names.
    Path(packages, "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return home / "bin"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_makes_its_database_and_records(package, source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = new_environment(tmp_path / "environment")
    requirement = package(source)
    pip("install", "--ignore-installed", "--no-compile", requirement, python=programs / "python")
    shutil.rmtree(source)
    where = call(programs / "python", "-c", "import evallog; print(evallog.__file__)")
    assert Path(where.strip()).is_relative_to(tmp_path / "environment")

    words = ["record", "faults", "--model", "m", "--beta", 2, "--rationale", REASON, "--json"]
    for split in ("validation", "test"):
        words += [f"--{split}", ROOT / "examples" / f"simulated_{split}.csv"]
    run = json.loads(call(programs / "evallog", *words))
    assert run["evidence"] == "verified" and (tmp_path / "evallog.db").exists()
    listed = json.loads(call(programs / "evallog", "list", "--json"))
    assert [each["id"] for each in listed] == [run["id"]]
