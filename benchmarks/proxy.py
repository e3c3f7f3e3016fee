"""A local relay in front of the throw-away PostgreSQL server, which makes it seem far away."""

import shutil
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

_SOCKET = ".s.PGSQL.5432"


class Proxy:
    """Adds `delay` seconds to each round trip, and counts them. It does not limit bandwidth."""

    def __init__(self, server, delay=0.0):
        self._server, self._one_way = server, delay / 2
        self.folder = Path(tempfile.mkdtemp(prefix="evallog-proxy-"))
        self.round_trips = 0

    def __enter__(self):
        self._listener = socket.create_server(str(self.folder / _SOCKET), family=socket.AF_UNIX)
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self.folder)

    def url(self, direct):
        """The same database as at the server's own URL."""
        return direct.replace(str(self._server.folder), str(self.folder))

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        answered = threading.Event()
        answered.set()

        def asked():
            self.round_trips += answered.is_set()
            answered.clear()

        with client, socket.socket(socket.AF_UNIX) as server:
            server.connect(str(self._server.folder / _SOCKET))
            answers = _in_background(self._relay, server, client, answered.set)
            self._relay(client, server, asked)
            answers.join()

    def _relay(self, source, target, on_data):
        """Data that is on its way does not hold up what follows it, as on a real line."""
        line = SimpleQueue()

        def deliver():
            with suppress(OSError):
                for due, data in iter(line.get, None):
                    time.sleep(max(due - time.perf_counter(), 0))
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        delivery = _in_background(deliver)
        with suppress(OSError):
            while data := source.recv(2**20):
                on_data()
                line.put((time.perf_counter() + self._one_way, data))
        line.put(None)
        delivery.join()


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
