"""The manual's commands are run, and its tables are held to the code."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from helpers import REASON, ROOT, blocks, page, record_verified, simulated
from manual import execute, execute_quickly

import evallog
from evallog.audit.rules import RULES
from evallog.basics.terms import METRICS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_readme_works_as_written():
    """But for making the environment, which the tests already run in."""
    shutil.copytree(ROOT / "examples", "examples")
    printed = ""
    for language, code in blocks("README.md"):
        if language == "text":
            assert code in printed
        elif "pytest" not in code:
            printed += execute(language, re.sub(r"^source .*|.*\.venv/bin/", "", code, flags=re.M))
    assert len(evallog.connect().runs()) == 1 and Path("report.html").exists()


def test_the_example_files_are_what_their_script_writes(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "simulate.py"))["main"](tmp_path)
    for name in ("simulated_validation.csv", "simulated_test.csv"):
        assert (tmp_path / name).read_text() == page(f"examples/{name}")


@pytest.mark.heavy
def test_the_tutorial_ends_in_a_champion():
    printed = "".join(execute_quickly(*block) for block in blocks("docs/tutorial.md"))
    assert "forest wins" in printed and "Refused with exit code 3" in printed
    assert evallog.connect().show("disk-faults@champion").model == "forest"


@pytest.mark.heavy
def test_the_release_gate_promotes_a_better_model_and_can_be_retried():
    log = evallog.connect()
    log.plan("disk-faults", beta=2, rationale=REASON, require_verified=True)
    log.promote(record_verified(log, "old", experiment="disk-faults"), reason="The first.")
    for name, rows in (("validation.csv", 1), ("test.csv", 2)):
        simulated(rows, skill=4).to_csv(name, index=False)
    for _ in range(2):
        execute(*blocks("docs/reference/ci.md")[0])
    assert log.show("disk-faults@champion").model == "gbm" and log.verify().entries == 5


def test_the_references_are_up_to_date():
    for name, text in runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["pages"]().items():
        assert page(f"docs/reference/{name}") == text, "Run: python docs/make_reference.py"


def test_every_rule_metric_and_key_is_documented(log):
    assert sorted(re.findall(r"^### `(.+)`", page("docs/reference/audit.md"), re.M)) == sorted(
        RULES
    )
    assert not [name for name in METRICS if f"`{name}`" not in page("docs/background/methods.md")]
    keys = record_verified(log).to_dict()
    assert not [key for key in keys if f"`{key}`" not in page("docs/reference/recording.md")]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(path):
    assert path.name in page("docs/README.md") or path.name == "README.md"
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page(path)):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.+)", page(linked).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]
