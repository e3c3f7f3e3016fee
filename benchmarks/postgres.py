"""A throw-away PostgreSQL server on a private socket, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path


def server_programs():
    """The folder that holds initdb and pg_ctl, if any. Debian keeps it off the PATH."""
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else []
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return next((each for each in folders if (each / "pg_ctl").exists()), None)


def _memory():
    """Each database is hundreds of files, which a disk is slow to make and remove."""
    roomy = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 * 2**30
    return "/dev/shm" if roomy else None


def database_name(url):
    return url.partition("@/")[2].partition("?")[0]


class Postgres:
    """With `durable`, commits are flushed to disk as on a real server."""

    def __init__(self, durable=False):
        self.folder = Path(
            tempfile.mkdtemp(prefix="evallog-pg-", dir=None if durable else _memory())
        )
        self.data = self.folder / "data"
        self._durable = durable
        # The server will not run as root.
        self._user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")
        rules = "local all +password_users scram-sha-256\nlocal all all trust\n"
        (self.data / "pg_hba.conf").write_text(rules)
        self.start()
        self.execute("CREATE ROLE password_users")
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [server_programs() / program, "-D", self.data, *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        fsync = "on" if self._durable else "off"
        options = f"-k {self.folder} -c listen_addresses='' -c fsync={fsync}"
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def stop(self):
        """Without a checkpoint, as in a crash."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def url(self, database, user="postgres"):
        return f"postgresql://{user}@/{database}?host={self.folder}"

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, options="", user="postgres"):
        """The URL of a new, empty database."""
        name = f"log_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} OWNER {user} {options}")
        return self.url(name, user)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {database_name(url)} WITH (FORCE)")

    def new_role(self, password):
        """The name of a new role that cannot log in without its password."""
        name = f"role_{uuid.uuid4().hex}"
        self.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}' IN ROLE password_users")
        return name
