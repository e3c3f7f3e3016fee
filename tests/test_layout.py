import ast
import graphlib
import subprocess
import sys

from helpers import ROOT

PACKAGE = ROOT / "src" / "evallog"
# Top to bottom.
LAYERS = [
    {"cli"},
    {"log"},
    {"web"},
    {"operations"},
    {"report", "transfer"},
    {"audit"},
    {"evaluation", "comparison"},
    {"store", "inputs", "metrics"},
    {"datasets"},
    {"entries"},
    {"results"},
    {"basics"},
]
# `errors.py` stays at the top of the package for users to find, and is part of the lowest layer.
PART_OF = {"errors": "basics"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def depth(name):
    return next(at for at, layer in enumerate(LAYERS) if name in layer)


def modules():
    for path in PACKAGE.rglob("*.py"):
        if path.parent != PACKAGE or not path.name.startswith("__"):
            yield path.relative_to(PACKAGE).parts[0].removesuffix(".py"), path


def test_every_package_has_a_layer():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages == set().union(*LAYERS) - {"log"}


def test_imports_point_down_only():
    for owner, path in modules():
        owner = PART_OF.get(owner, owner)
        targets = {name.split(".")[1] for name in imports(path) if name.startswith("evallog.")}
        for target in targets - {"__version__"}:
            target = PART_OF.get(target, target)
            assert target == owner or depth(target) > depth(owner), f"{path} imports {target}"


def test_the_command_line_has_no_import_circle():
    paths = {f"evallog.cli.{path.stem}": path for path in (PACKAGE / "cli").glob("*.py")}
    needs = {
        name: {".".join(each.split(".")[:3]) for each in imports(path)}
        for name, path in paths.items()
    }
    graphlib.TopologicalSorter(needs).prepare()


def test_only_the_store_speaks_sql_and_nothing_uses_the_test_oracles():
    for owner, path in modules():
        libraries = {name.split(".")[0] for name in imports(path)}
        fits_estimators = path.name == "cross_validate.py" or path.parent.name == "estimators"
        allowed = {"sklearn"} if fits_estimators else set()
        assert not libraries & {"scipy", "sklearn"} - allowed, path
        assert owner == "store" or not libraries & {"sqlalchemy", "sqlite3", "psycopg"}, path


def loaded_by(*words):
    script = "import sys; from evallog.cli.app import run; run(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0 and "Error" not in done.stderr, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_commands_load_only_what_they_need(log):
    assert not loaded_by("--help") & {"sqlalchemy", "numpy", "rich"}
    slow = {"numpy", "pandas", "alembic", "pydantic", "sqlalchemy.dialects.postgresql"}
    assert not loaded_by("list") & slow
    files = [ROOT / "examples" / f"simulated_{split}.csv" for split in ("validation", "test")]
    words = ["record", "faults", "--model", "m", "--validation", files[0], "--test", files[1]]
    assert not loaded_by(*words) & {"pandas", "alembic"}
