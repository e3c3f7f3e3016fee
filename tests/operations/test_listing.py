"""`list` and `sql`, on both databases."""

import csv
import io
import operator
import random
from datetime import datetime, timedelta, timezone

import pytest
from helpers import COUNTS, REASON, execute, simulated

import evallog
from evallog.basics.render import flattened
from evallog.basics.terms import METRICS
from evallog.store.where import FIELDS

MODELS = ["gbm", "GBM", "a_b", "a-c", "forest 2", "Émile", "숲", "it's", "50%"]
DEPTHS = [2, 2.0, "2", 10, 9, 0.5, -1, 1e-3, "auto", "Auto", None, True, [1, 2]]
SIGNS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def fill(log):
    rng = random.Random(0)
    log.plan("faults", beta=2, rationale=REASON, min_recall=0.5, cost_fn=20, cost_fp=1)
    log.plan("fraud", beta=0.5, rationale=REASON)
    for number in range(60):
        tp, fp = (0, 0) if number % 11 == 0 else (rng.randrange(10, 100, 10), rng.randrange(4) * 30)
        run = log.record(
            "fraud" if number % 5 == 0 else "faults",
            model=rng.choice(MODELS),
            seed=rng.choice([None, 0, 1, 10, -3]),
            split="validation" if number % 4 == 0 else "test",
            params={"trial": number} | ({"depth": rng.choice(DEPTHS)} if number % 6 else {}),
            tags={"team": rng.choice(["north", "south, east"])} if number % 2 else {},
            threshold=rng.choice([None, 0.25, 0.5]),
            **COUNTS | {"tp": tp, "fn": 100 - tp, "fp": fp},
        )
        if number % 13 == 1:
            log.retract(run, reason=REASON)
    log.record("faults", model="gbm", validation=simulated(1), test=simulated(2))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def filled_db(request, tmp_path_factory):
    db = str(tmp_path_factory.mktemp("listing") / "log.db")
    if request.param == "postgres":
        # A language's collation orders text unlike SQLite does.
        collated = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"
        db = request.getfixturevalue("postgres").new_database(collated)
    with evallog.connect(db) as log:
        fill(log)
    return db


@pytest.fixture
def filled(filled_db, monkeypatch):
    """A log that tests only read. `cli` reads it too."""
    monkeypatch.setenv("EVALLOG_DB", filled_db)
    with evallog.connect() as log:
        yield log


@pytest.fixture
def everything(filled):
    """Every run, newest first, with its metrics and counts beside its other fields."""
    runs = filled.run_rows(retracted=True)
    assert len(runs) == 61
    return [run | run["metrics"] | run["confusion"] for run in runs]


def ids(runs):
    return [run["id"] for run in runs]


def standing(runs):
    return [run for run in runs if not run["retracted"]]


def test_newest_first_without_the_retracted_and_as_show_gives_them(filled, cli, everything):
    assert [run["entry"] for run in everything] == sorted(run["entry"] for run in everything)[::-1]
    listed = cli("list", "--json").json
    assert ids(listed) == ids(standing(everything)) and len(listed) == 56
    assert ids(cli("list", "--retracted", "--json").json) == ids(everything)
    for run in listed[:4]:
        assert run.items() <= cli("show", run["id"], "--json").json.items()


def test_experiment_model_split_and_limit(cli, everything):
    for words, wanted in [
        (["fraud"], {"experiment": "fraud"}),
        (["--model", "gbm"], {"model": "gbm"}),
        (["--model", "50%"], {"model": "50%"}),
        (["--split", "validation"], {"split": "validation"}),
        (["faults", "--split", "test"], {"experiment": "faults", "split": "test"}),
    ]:
        expected = ids(run for run in standing(everything) if wanted.items() <= run.items())
        assert ids(cli("list", *words, "--json").json) == expected != []
        assert ids(cli("list", *words, "--limit", 2, "--json").json) == expected[:2]
    assert cli("list", "--limit", 0, "--json").json == []


def in_order(runs, value, descending):
    """Ties stay newest first, and undefined values go last either way."""
    known = [run for run in runs if value(run) is not None]
    return sorted(known, key=value, reverse=descending) + [r for r in runs if value(r) is None]


def test_every_field_sorts_best_first_with_nulls_last(filled, everything):
    least_first = {"expected_cost", "fp", "fn", "alerts", "seed", "retracted", "model", "id"}
    least_first |= {"experiment", "split", "evidence", "test_set", "validation_set"}
    most_first = {*METRICS, "tp", "threshold", "floors_met", "recorded_at", "beta"} - least_first
    assert any(run["precision"] is None for run in everything)
    for key in least_first | most_first:
        for sign in ("", "-"):
            descending = (key in most_first) != (sign == "-")
            expected = in_order(everything, operator.itemgetter(key), descending)
            if key in METRICS:
                expected.sort(key=lambda run: run["split"] != "test")
            for limit in (None, 3, 50):
                found = filled.run_rows(sort=sign + key, retracted=True, limit=limit)
                assert ids(found) == ids(expected[:limit]), (sign, key, limit)
    assert all(len(filled.run_rows(sort=key, where=[], limit=1)) == 1 for key in FIELDS)


def depth_number(run):
    depth = run["params"].get("depth")
    return float(depth) if depth == "2" or type(depth) in (int, float) else None


@pytest.mark.parametrize("sign", ["", "-"])
def test_a_param_sorts_numbers_then_text_then_nulls(filled, sign):
    runs = filled.run_rows(sort=f"{sign}params.depth")
    numbers = [depth_number(run) for run in runs if depth_number(run) is not None]
    assert list(map(depth_number, runs[: len(numbers)])) == sorted(numbers, reverse=not sign)
    rest = [str(run["params"].get("depth")) for run in runs[len(numbers) :]]
    words = ["Auto", "[1, 2]", "auto", "True"]
    assert rest == sorted(rest, key=[*(words[::-1] if sign else words), "None"].index)


def conditions(everything, rng):
    """Random conditions, each with the same test in Python."""
    keys = [*METRICS, "seed", "threshold", "tp", "alerts", "model", "split", "id", "floors_met"]
    keys += ["retracted", "recorded_at", "params.trial", "tags.team"]
    while True:
        key, sign = rng.choice(keys), rng.choice([*SIGNS, "in"])
        group, _, name = key.partition(".")

        def value(run, group=group, name=name):
            return run[group].get(name) if name else run[group]

        known = [value(run) for run in everything if value(run) is not None]
        wanted = rng.choices(known or [0.5], k=3 if sign == "in" else 1)
        spelled = ", ".join(f'"{each}"' if isinstance(each, str) else str(each) for each in wanted)
        holds = SIGNS.get(sign, operator.eq)
        matching = {
            run["id"]
            for run in everything
            if value(run) is not None and any(holds(value(run), each) for each in wanted)
        }
        space = " " if sign == "in" else rng.choice(["", " "])
        yield f"{key}{space}{sign}{space}{spelled}", matching


def test_where_agrees_with_brute_force(filled, everything):
    rng, hits = random.Random(1), 0
    source = conditions(everything, rng)
    for _ in range(250):
        texts, sets = zip(*(next(source) for _ in range(rng.choice([1, 1, 2]))), strict=True)
        expected = [each for each in ids(everything) if each in set.intersection(*sets)]
        assert ids(filled.run_rows(where=texts, retracted=True)) == expected, texts
        hits += 0 < len(expected) < len(everything)
    assert hits > 150


def depth_is(*values):
    spellings = list(map(repr, values))
    return lambda run: "depth" in run["params"] and repr(run["params"]["depth"]) in spellings


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("params.depth=2", depth_is(2, 2.0, "2")),
        ("params.depth == 2.0", depth_is(2, 2.0, "2")),
        ("params.depth>2", depth_is(9, 10)),
        ("params.depth<1e-2", depth_is(-1, 1e-3)),
        ("params.depth=auto", depth_is("auto")),
        ("params.depth=True", depth_is(True)),
        ("params.depth=null", depth_is(None)),
        ("params.depth=[1,2]", depth_is([1, 2])),
        ("params.depth=[1, 2.0]", depth_is([1, 2])),
        ("params.depth=TRUE", depth_is(True)),
        ("params.depth>'2'", depth_is(9, 10)),
        ("params.depth>='auto'", depth_is("auto", True)),
        ("tags.team=south, east", lambda run: run["tags"].get("team") == "south, east"),
        ("tags.team>p", lambda run: run["tags"].get("team") == "south, east"),
        ("model!='a, b=c'", lambda run: True),
        ("params.depth IN (10, auto)", depth_is(10, "auto")),
        ("params.depth!=2", depth_is(10, 9, 0.5, -1, 1e-3, "auto", "Auto", True, [1, 2])),
        ("model=it's", lambda run: run["model"] == "it's"),
        ("model in [forest 2,숲]", lambda run: run["model"] in ("forest 2", "숲")),
        ("metrics.Recall >= .7", lambda run: run["recall"] >= 0.7),
        ("precision != 2", lambda run: run["precision"] is not None),
        ("seed<0.5", lambda run: run["seed"] in (0, -3)),
        ("seed<9999999999999999999", lambda run: run["seed"] is not None),
        ("floors_met=no", lambda run: not run["floors_met"]),
        ("recorded_at>2020-01-01", lambda run: True),
    ],
)
def test_ways_to_write_a_condition(cli, everything, condition, holds):
    expected = ids(filter(holds, everything))
    assert ids(cli("list", "--retracted", "--where", condition, "--json").json) == expected != []


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("params.depth>4, recall>0.9", "Repeat --where"),
        ("params.depth>4 recall>0.9", "Repeat --where"),
        ("params.depth=2 & seed=0", "Repeat --where"),
        ("params.depth!=2; seed=0", "Repeat --where"),
        ("params.depth=2 or 9", "Repeat --where"),
        ("params.depth=(1, 2)", "Repeat --where"),
        ("params.depth in 2,9, recall>0.9", "Repeat --where"),
        ("params.depth in (2,9) and seed in (0)", "Repeat --where"),
        ("model='gbm' or model='GBM'", "Repeat --where"),
        ("model=gbm,GBM", "model in gbm,rf"),
        ("model in (gbm, GBM", "model in gbm,rf"),
        ("model>a, recall>0.9", "Repeat --where"),
        ("recall>0.9, seed=0", "Repeat --where"),
        ("params.trial>=1,000", "Write a number plainly"),
        ("params.trial=1,000", "Write a number plainly"),
        ("params.trial!=1_000", "Write a number plainly"),
        ("params.depth<0,5", "Write a number plainly"),
        ("params.depth<50%", "Write a number plainly"),
        ("params.trial<1k", "Write a number plainly"),
        ("support>=1,000", "Write a number plainly"),
        ("params.trial in 5,1,000", "one number or several"),
        ("seed in 1,024", "one number or several"),
        ("params.depth not in 2,9", "use one of the operators"),
        ("params.depth~=2", "use one of the operators"),
    ],
)
def test_a_condition_that_would_be_misread_is_an_error(filled, cli, condition, advice):
    assert advice in " ".join(cli("list", "--where", condition, expect=2).err.split())


def test_a_value_that_only_looks_like_a_slip_finds_its_run(any_log):
    params = {"url": "http://x/?a=1&b=2", "n": "1,000", "max depth": 3, "shape": "(2, 3)"}
    run = any_log.record("faults", model="this and that", params=params, **COUNTS)
    any_log.record("faults", model="other", params={"n": 1000}, **COUNTS)
    for condition in ["model=this and that", *(f"params.{k}={v}" for k, v in params.items())]:
        assert ids(any_log.run_rows(where=condition)) == [run.id], condition
    assert any_log.run_rows(where="params.url='http://x/?a=2'") == []


def test_large_whole_numbers_are_told_apart(any_log):
    for number in (2**63 - 2, 2**63 - 1):
        run = any_log.record("faults", model="m", seed=number, params={"n": number}, **COUNTS)
    for key in ("seed", "params.n"):
        assert ids(any_log.run_rows(where=f"{key}={2**63 - 1}")) == [run.id]


def mangled(text, rng):
    pieces = [*"=!<>'\"()[],;.%_\\-: \t\n\0é\udc80", " in ", " or ", "--", "nan", "1e999", "9" * 30]
    pieces += ["'; DROP TABLE runs; --", "%(x)s", ":x", "params.", "0001-01-01T00:00+23:00", "²"]
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice([*pieces, ""]) + text[at + rng.choice([0, 0, 1, 4, 99]) :]
    return text


def test_a_mangled_condition_gives_one_answer_on_both_databases_or_an_error_of_ours(postgres):
    def answer(log, text):
        try:
            return ids(log.run_rows(where=text, retracted=True))
        except evallog.InputError as error:
            return error.message

    with evallog.connect() as file, evallog.connect(postgres.new_database()) as server:
        fill(file)
        server.import_log(file.export("log.jsonl").file)
        runs = [run | run["metrics"] | run["confusion"] for run in file.run_rows()]
        rng, kinds = random.Random(2), []
        source = conditions(runs, rng)
        for _ in range(1100):
            text = mangled(next(source)[0], rng)
            found = answer(file, text)
            assert found == answer(server, text), text
            kinds.append(type(found))
        assert min(kinds.count(list), kinds.count(str)) > 50
        assert file.verify().ok and server.verify().head == file.verify().head


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--where", "recal>0.7"], "Did you mean 'recall'"),
        (["--where", "recall"], "is not a condition"),
        (["--where", "recall=>0.7"], "is not a condition"),
        (["--where", "recall>high"], "must be a finite number"),
        (["--where", "recall>nan"], "must be a finite number"),
        (["--where", "recall>0.7 and fbeta>0.5"], "Repeat --where"),
        (["--where", "model in ()"], "takes 1 to 500 values"),
        (["--where", "seed=1"] * 101, "at most 100 times"),
        (["--sort", "best"], "--sort names 'best'"),
        (["--columns", "id,colour"], "--columns names 'colour'"),
        (["--limit", "-1"], "--limit must be a whole number"),
        (["--split", "train"], "--split cannot be 'train'"),
        (["--as-of", "yesterday"], "--as-of must be a date"),
        (["fault"], "Did you mean 'faults'"),
    ],
)
def test_bad_options_are_named(filled, cli, words, said):
    outcome = cli("list", *words, expect=2)
    assert said in outcome.err and outcome.out == ""


def test_the_largest_filter_that_is_allowed_runs(filled):
    widest = "params.trial in " + ",".join(map(str, range(500)))
    counts = widest.replace("params.trial", "tp")
    assert len(filled.run_rows(where=[widest, counts, *["tp>=0"] * 98], retracted=True)) == 60


def test_as_of_shows_what_was_known_then(any_log, cli, db):
    first = any_log.record("faults", model="first", **COUNTS)
    second = any_log.record("faults", model="second", **COUNTS)
    any_log.retract(first, reason=REASON)
    seoul = datetime.fromisoformat(first.recorded_at).astimezone(timezone(timedelta(hours=9)))
    for moment, expected in [
        ("2020-01-01", []),
        (seoul.isoformat(), [first.id]),
        (second.recorded_at, [second.id, first.id]),
        ("9999-12-31", [second.id]),
    ]:
        listed = cli("list", "--db", db, "--as-of", moment, "--json").json
        assert ids(listed) == expected and not any(run["retracted"] for run in listed)


def test_columns_in_every_form(filled, cli, everything):
    names = ["id", "precision", "params.trial", "tags.absent"]
    words = ["list", "--retracted", "--columns", "id,precision", "--columns", ",".join(names[2:])]
    expected = [{name: flattened(run).get(name) for name in names} for run in everything]
    assert cli(*words, "--json").json == expected
    assert list(csv.DictReader(io.StringIO(cli(*words, "--csv").out))) == [
        {name: "" if cell is None else str(cell) for name, cell in row.items()} for row in expected
    ]
    lines = cli(*words, "--md").out.strip().splitlines()
    assert len(lines) == 63 and all(line.count("|") == 5 for line in lines)
    frame = filled.runs(retracted=True, columns=names)
    assert list(frame.columns) == names and list(frame.id) == ids(everything)
    assert list(frame.precision.isna()) == [run["precision"] is None for run in everything]


def test_the_table_fits_80_columns_and_an_empty_frame_keeps_its_columns(filled, cli):
    assert max(map(len, cli("list", "faults", "--model", "gbm").out.splitlines())) <= 80
    empty = filled.runs(where="recall>1")
    assert len(empty) == 0 and set(FIELDS) <= set(empty.columns)


def test_sql_answers_a_query(filled, cli, everything):
    query = "SELECT count(*) AS n, max(fbeta) AS best, NULL AS n FROM runs WHERE model LIKE '5%';"
    chosen = [run["fbeta"] for run in everything if run["model"] == "50%"]
    assert cli("sql", query, "--json").json == [
        {"n": len(chosen), "best": max(chosen), "n_3": None}
    ]
    newest = filled.sql("SELECT recorded_at FROM runs ORDER BY entry DESC LIMIT 1")
    assert list(newest.recorded_at) == [everything[0]["recorded_at"]]
    assert "colour" in cli("sql", "SELECT colour FROM runs", expect=2).err


def test_sql_cannot_write_and_leaves_the_log_usable(any_log, db, tmp_path):
    add = "INSERT INTO predictions VALUES ('x', 0, 'x')"
    attempts = [
        add,
        "DELETE FROM evallog_version",
        "DROP TABLE waivers",
        "CREATE TABLE mine (a int)",
        "CREATE TEMP TABLE mine (a int)",
        "SELECT 1 AS a INTO mine",
        f"SELECT 1; {add}",
        f"SELECT 1; COMMIT; {add}",
        "COMMIT",
        f"WITH added AS ({add} RETURNING part) SELECT * FROM added",
        f"WITH one AS (SELECT 1) {add}",
        f"VACUUM INTO '{tmp_path}/out.db'",
        f"ATTACH '{tmp_path}/out.db' AS other",
        "PRAGMA user_version = 7",
        "PRAGMA writable_schema = ON",
        "UPDATE sqlite_master SET sql = ''",
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', false)",
        "SELECT add_a_row()",
    ]
    if "://" in db:
        execute(db, f"CREATE FUNCTION add_a_row() RETURNS void LANGUAGE sql AS $$ {add} $$")
    for query in attempts:
        with pytest.raises(evallog.InputError, match="read-only") as caught:
            any_log.sql(query)
        assert caught.value.code == "bad-query", query
    any_log.record("faults", model="m", **COUNTS)
    assert any_log.verify().ok and not (tmp_path / "out.db").exists()


def test_sql_on_postgres_leaves_no_setting_behind_and_tells_a_lost_server_from_a_bad_query(
    postgres,
):
    with evallog.connect(postgres.new_database()) as log:
        log.plan("faults", beta=2, rationale=REASON)
        first = log.sql("SELECT pg_backend_pid() AS pid, set_config('search_path', '', false)")
        assert log.sql("SELECT pg_backend_pid() AS pid FROM plans").pid[0] != first.pid[0]
        with pytest.raises(evallog.DatabaseError, match="Cannot reach"):
            log.sql("SELECT pg_terminate_backend(pg_backend_pid())")
        assert log.verify().ok
