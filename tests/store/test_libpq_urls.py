"""The forms of a URL that libpq takes and SQLAlchemy does not."""

from urllib.parse import quote

import pytest
from helpers import REASON
from psycopg.conninfo import conninfo_to_dict

import evallog
from benchmarks.postgres import database_name
from evallog.store.location import locate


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
