"""Runs the web server: opens its port, announces its address, and starts the browser."""

import errno
import logging
import socket
import threading
import webbrowser
from collections.abc import Callable

from waitress import create_server

from evallog.basics import values
from evallog.basics.messages import inform, option, warn
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.store.database import Database
from evallog.web.app import LOCAL_NAMES, create_app, is_wildcard

DEFAULT_PORT = 8642
# A judgement: enough threads that other pages need not wait for a large experiment's first view.
_THREADS = 8


def serve(
    database: Database,
    announce: Callable[[str], None],
    host: str | None = None,
    port: int | None = None,
    no_browser: bool = False,
) -> None:
    """Serve the log's pages until the user interrupts. `announce` is called with their address."""
    host = "127.0.0.1" if host is None else values.name(host, option("host")).strip("[]").lower()
    port = DEFAULT_PORT if port is None else values.whole(port, option("port"), 0, 65_535)
    no_browser = values.boolean(no_browser, option("no_browser"))
    # Waitress would otherwise warn about every request that has to wait for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with _listening(host, port) as listener:
        app = create_app(database, host)
        server = create_server(app, sockets=[listener], threads=_THREADS, ident="evallog")
        try:
            url = _address(host, listener)
            if host not in LOCAL_NAMES:
                warn(
                    f"There is no login, and no encryption: whoever can reach {host} can read the "
                    "whole log. To share it, keep 127.0.0.1 and put a reverse proxy with a login "
                    "in front."
                )
            inform(f"Serving {database.location}, read-only. Ctrl-C stops it.")
            announce(url)
            if not no_browser:
                # Some browsers do not return until they are closed.
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            server.run()
        finally:
            server.task_dispatcher.shutdown(timeout=0)
            server.close()


def _listening(host: str, port: int) -> socket.socket:
    """Return a socket that listens on the host and port, or raise an error that says why not."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise InputError(
                f"Port {port} is taken, or not yours to use. Choose another port, or give "
                f"{option('port', 0)} to take any free one."
            ) from None
    except TypeError:
        pass
    raise InputError(
        f"The host {quoted(host)} is not an address of this machine, so the pages cannot be "
        f"served there. Leave out {option('host')} to serve them on 127.0.0.1."
    )


def _address(host: str, listener: socket.socket) -> str:
    if is_wildcard(host):
        host = "::1" if ":" in host else "127.0.0.1"
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
