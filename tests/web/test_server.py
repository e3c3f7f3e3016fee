"""Whom `ui` answers, and the real server on this machine's loopback."""

import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import COUNTS, REASON
from ui_helpers import Client, served

import evallog
from evallog.web import experiment

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with DIRECT.open(url, timeout=60) as response:
        return response.read().decode()


@pytest.fixture
def browser_opens(tmp_path):
    """An environment whose browser only writes down the address, and that file."""
    program = tmp_path / "browser"
    program.write_text('#!/bin/sh\nprintf %s "$1" > opening && mv opening opened\n')
    program.chmod(0o755)
    return os.environ | {"BROWSER": str(program)}, tmp_path / "opened"


def test_it_serves_on_loopback_opens_the_browser_and_shows_a_new_run(log, browser_opens, cli):
    variables, opened = browser_opens
    with served(env=variables) as server:
        assert server.url.startswith("http://127.0.0.1:") and "0 runs" in fetch(server.url)
        run = log.record("faults", model="gbm", **COUNTS)
        before = Path("evallog.db").read_bytes()
        addresses = [server.url + each for each in ("", "runs", "experiments/faults") * 4]
        with ThreadPoolExecutor(12) as pool:
            pages = list(pool.map(fetch, addresses))
        assert "1 run" in pages[0] and run.id in pages[1] and pages == pages[:3] * 4
        port = server.url.split(":")[2].strip("/")
        assert "Choose another port, or give --port 0" in cli("ui", "--port", port, expect=2).err
        for _ in range(200):
            time.sleep(0 if opened.exists() else 0.05)
        assert opened.read_text() == server.url
    assert "Warning" not in server.said and Path("evallog.db").read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has more loopback addresses")
def test_another_host_gets_a_warning(browser_opens):
    variables, opened = browser_opens
    with served("--host", "127.0.0.2", "--no-browser", env=variables) as server:
        assert server.url.startswith("http://127.0.0.2:") and "How to begin" in fetch(server.url)
    assert "Warning: There is no login" in server.said and not opened.exists()


def test_python_prints_the_address_and_serves(log):
    script = "import evallog; evallog.connect().ui(port=0, no_browser=True)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        try:
            assert "faults" in fetch(server.stdout.readline().decode().strip())
        finally:
            server.kill()
    with pytest.raises(evallog.InputError, match="`port` must be"):
        log.ui(port=70_000)


@pytest.mark.parametrize(
    ("bound", "ours", "others"),
    [
        (
            "127.0.0.1",
            ["127.0.0.1:8642", "LOCALHOST", "[::1]:9000"],
            ["other.test", "localhost.other.test", "127.0.0.1.other.test:8642", "127.0.0.9", "["],
        ),
        ("log.test", ["log.test:8642"], ["other.test", "a.log.test"]),
        ("0.0.0.0", ["127.0.0.9:8642", socket.gethostname()], ["other.test"]),
    ],
)
def test_it_answers_only_to_its_own_names(log, bound, ours, others):
    """Through Flask's client, so nothing listens."""
    http = Client(host=bound).http
    for name in ours + others:
        for address in ("/", "/runs?format=json", "/missing"):
            response = http.get(address, environ_overrides={"HTTP_HOST": name})
            assert (response.status_code == 400) == (name in others), name
            assert name in ours or "evallog.db" not in response.text


def test_it_takes_only_get_and_every_answer_has_the_policy(log):
    http = Client().http
    answers = [http.open("/runs", method=each) for each in ("POST", "PUT", "DELETE", "OPTIONS")]
    assert {(each.status_code, each.headers["Allow"]) for each in answers} == {(405, "GET, HEAD")}
    answers += map(http.get, ("/", "/?format=csv", "/missing", "/static/style.css"))
    for each in answers:
        policy = each.headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy and "unsafe" not in policy
    again = http.get("/static/style.css", headers={"If-None-Match": answers[-1].headers["ETag"]})
    assert again.status_code == 304


def test_a_slow_page_holds_up_no_writer_and_no_other_page(db, monkeypatch):
    monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "10")
    reading, go_on, build_page = threading.Event(), threading.Event(), experiment.build_page

    def slowly(report):
        reading.set()
        assert go_on.wait(60)
        return build_page(report)

    monkeypatch.setattr(experiment, "build_page", slowly)
    get = Client(db)
    with evallog.connect(db) as log, ThreadPoolExecutor() as pool:
        log.plan("faults", beta=2, rationale=REASON)
        slow = pool.submit(get, "/experiments/faults")
        try:
            assert reading.wait(60)
            run = log.record("faults", model="gbm", **COUNTS)
            assert get("/runs").runs == [run.id] and "1 run" in get("/").text
        finally:
            go_on.set()
        assert run.id not in slow.result().text and run.id in get("/experiments/faults").text
    get.database.close()
