"""How a log is named by a path or a URL, and that passwords stay private."""

import os
import pickle
from pathlib import Path
from urllib.parse import quote

import pytest
from helpers import COUNTS, PLAN, REASON
from psycopg.conninfo import conninfo_to_dict

import evallog
from benchmarks.postgres import database_name
from evallog.store.location import locate


def test_the_flag_comes_before_the_variable_and_that_before_the_default(cli, monkeypatch):
    cli(*PLAN)
    monkeypatch.setenv("EVALLOG_DB", "sqlite:///variable.db")
    cli(*PLAN)
    cli(*PLAN, "--db", "odd ?#%41 한글.db")
    assert sorted(os.listdir()) == ["evallog.db", "odd ?#%41 한글.db", "variable.db"]


def test_a_log_stays_where_it_was_opened_and_can_be_pickled(log, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pickle.loads(pickle.dumps(log)) as twin:
        run = twin.record("faults", model="m", **COUNTS)
    assert list(log.runs().id) == [run.id] and os.listdir() == []


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2"])
def test_other_spellings_of_a_postgres_url(cli, postgres, scheme):
    db = postgres.new_database()
    cli(*PLAN, "--db", db.replace("postgresql", scheme))
    assert cli("verify", "--db", db, "--json").json["entries"] == 1


@pytest.mark.parametrize(
    "target",
    [
        "",
        "sqlite://log.db",
        "a\0b",
        "mysql://ann:hunter2@/log",
        "postgresql://ann:hunter2",
        "postgresql:/ann:hunter2@/log",
        "postgresql://ann:x@hunter2@/log",
        "postgresql://ann:x@hunter2?y@/log",
        "postgresql://ann:hunter2@a..b/log",
        "postgresql://ann:hunter2@/log?host=/absent&port=abc",
        "ann:hunter2@server/log",
        "dbname=log password=hunter2",
    ],
)
def test_a_target_that_cannot_be_read_is_bad_input_and_is_not_repeated(target):
    with pytest.raises(evallog.InputError) as caught:
        evallog.connect(target)
    assert "hunter2" not in caught.value.message and os.listdir() == []


def test_a_password_is_neither_printed_nor_stored(cli, postgres):
    bare = postgres.new_database(user=postgres.new_role("hunter2"))
    for db in (bare.replace("@", ":hunter2@"), f"{bare}&password=hunter2"):
        refused = "record faults --model m --tp 5 --fp 5 --fn 5 --tn 99 --threshold-source test"
        outcomes = [
            cli("list", "--db", db),
            cli(*PLAN, "--db", db),
            cli(*refused.split(), "--db", db, expect=3),
            cli("db", "upgrade", "--db", db, "--json"),
            cli("export", "log.jsonl", "--db", db),
            cli("verify", "--db", f"{db}&no_such_option=1", expect=4),
        ]
        said = "".join(each.out + each.err for each in outcomes) + repr(evallog.connect(db))
        assert database_name(bare) in said
        assert "hunter2" not in said + Path("log.jsonl").read_text()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:s%40cret@one.example:5433,two.example:5434/log?sslmode=require",
        "postgres://one.example,two.example/log",
        "postgresql://[2001:db8::1]:5433,two.example/log",
        "postgresql://ann@%2Fvar%2Frun%2Fpostgresql:5433/log",
    ],
)
def test_they_mean_what_libpq_says(url):
    """Nothing connects here."""
    location = locate(url)
    ours = location.url.get_dialect()().create_connect_args(location.url)[1]
    assert {name: str(value) for name, value in ours.items()} == conninfo_to_dict(url)
    assert "cret" not in repr(location)


def test_an_encoded_socket_and_a_first_host_that_is_down(postgres, tmp_path):
    name = database_name(postgres.new_database())
    down, socket = (quote(str(each), safe="") for each in (tmp_path, postgres.folder))
    with evallog.connect(f"postgresql://postgres@{socket}/{name}") as log:
        log.plan("faults", beta=2, rationale=REASON)
        head = log.verify().head
    with evallog.connect(f"postgresql://postgres@{down}:5432,{socket}:5432/{name}") as log:
        assert log.verify().head == head
