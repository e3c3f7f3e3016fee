"""Declares `ui`, the command that serves the log to a browser."""

from contextlib import closing

from evallog.basics.blocks import Text
from evallog.cli.command import Call, Option, command
from evallog.cli.messages import showing_messages


@command(
    "ui",
    "Review",
    "--port 8000 --no-browser",
    Option("--host ADDRESS", "127.0.0.1 by default. There is no login."),
    Option("--port N", "8642 by default; 0 takes any free one."),
    Option("--no-browser", "Print the address, and do not open it."),
)
def ui(call: Call) -> None:
    """Browse the log, read-only, until Ctrl-C."""
    from evallog.store.database import Database
    from evallog.web.server import serve

    def announce(url: str) -> None:
        data = {"url": url, "database": str(database.location)}
        call.out.show(lambda: data, lambda: [Text(url)], lambda: [data])

    with showing_messages(), closing(Database(call.db)) as database:
        serve(database, announce, **call.options)
