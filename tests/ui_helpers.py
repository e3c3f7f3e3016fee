"""The pages of `ui`, through Flask's client or from a real server."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from html.parser import HTMLParser

from evallog.store.database import Database
from evallog.web.app import create_app


class Shown(HTMLParser):
    """A page's words, its tags, and its command."""

    def __init__(self, response):
        super().__init__()
        self.response, self.tags, self._pieces = response, [], []
        self.feed(response.text)
        self.text = " ".join(" ".join(text for _, text in self._pieces).split())
        self.code = [text for tag, text in self._pieces if tag == "code" and text.strip()]
        self.links = [tag["href"] for tag in self.tags if tag["tag"] == "a"]
        self.runs = [tag["value"] for tag in self.tags if tag.get("name") == "run"]

    @property
    def ticked(self):
        return [tag["value"] for tag in self.tags if tag.get("name") == "run" and "checked" in tag]

    def row(self, run):
        """Return the words of a run's line in the list, after its id."""
        line = self.response.text.partition(f'href="/runs/{run}"')[2].partition("</tr>")[0]
        return " ".join(re.sub("<[^>]*>", " ", line).split()[2:])

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        if (tag := self.tags[-1]["tag"] if self.tags else "") != "script":
            self._pieces.append((tag, data))

    def link(self, part):
        return next(each for each in self.links if part in each)


class Client:
    def __init__(self, db=None, host="127.0.0.1"):
        self.database = Database(db)
        self.http = create_app(self.database, host).test_client()

    def __call__(self, address, status=200, **query):
        address = address.partition("#")[0]
        response = self.http.get(address, query_string=query or None, follow_redirects=True)
        assert response.status_code == status, response.text
        return Shown(response)


@contextmanager
def served(*words, **options):
    """`evallog ui` on a free port. Gives its address; on leaving, Ctrl-C must end it cleanly."""
    command = [sys.executable, "-m", "evallog", "ui", "--port", "0", "--csv", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def obey_ctrl_c():
        # A shell's background job inherits an order to ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=obey_ctrl_c, **pipes, **options) as server:
        try:
            assert server.stdout.readline() == "url,database\n", server.stderr.read()
            server.url = server.stdout.readline().partition(",")[0]
            yield server
            server.send_signal(signal.SIGINT)
            server.said = server.communicate(timeout=60)[1]
            assert server.returncode == 0 and "Traceback" not in server.said, server.said
        finally:
            server.kill()
