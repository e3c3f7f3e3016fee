"""Each recipe of the manual is followed from an empty folder, block by block."""

import shutil

import pytest
from helpers import ROOT, blocks
from manual import execute_quickly

import evallog

RECIPES = sorted((ROOT / "docs" / "recipes").glob("*.md"))


@pytest.mark.heavy
@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_works_as_written(path):
    """Each line of a `text` block must have been printed by the commands before it.

    A `console` block shows a command for the reader's own files, and is not run.
    """
    shutil.copytree(ROOT / "examples", "examples")
    printed = ""
    for language, code in blocks(path):
        if language == "text":
            for line in code.splitlines():
                assert " ".join(line.split()) in " ".join(printed.split())
        elif language != "console":
            printed += execute_quickly(language, code)
    with evallog.connect() as log:
        assert log.run_rows() and log.verify(recompute=True).ok
