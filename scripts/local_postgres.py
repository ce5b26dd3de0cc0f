"""A PostgreSQL server of our own on loopback, for the tests, the transcripts and the benchmark."""

import glob
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

PASSWORD = "a-password/for@tests"


def programs() -> Path | None:
    """The folder of PostgreSQL's programs. Debian keeps them off PATH."""
    found = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
    return Path(found).resolve().parent if found else None


class LocalPostgres:
    def __enter__(self) -> "LocalPostgres":
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="ag-postgres-"))
        self._schemas = 0
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "--no-sync", "-EUTF8", "--locale=C", "-Uag", "-Amd5", "--pwfile=password")
        self.url = f"postgresql://ag:{PASSWORD.replace('/', '%2F').replace('@', '%40')}@127.0.0.1:{self.port}/postgres"
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        options = f"-c listen_addresses=127.0.0.1 -c port={self.port} -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self) -> None:
        """No checkpoint and no goodbye, so the next start has to recover."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_store(self) -> str:
        """The URL of an empty schema."""
        self._schemas += 1
        self.sql(self.url, f"CREATE SCHEMA store{self._schemas}")
        return f"{self.url}?options=-csearch_path%3Dstore{self._schemas}"

    @staticmethod
    def sql(url: str, statement: str) -> list[tuple]:
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _run(self, program: str, *words: str) -> None:
        argv = [programs() / program, *words, "--pgdata=data"]
        subprocess.run(argv, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True)


class RoundTrips:
    """A relay for one connection to the server, which counts how often the client speaks after the server has."""

    def __init__(self, server: LocalPostgres) -> None:
        self.count = 0
        self._port = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server.new_store().replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._relay, daemon=True).start()

    def _relay(self) -> None:
        client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
        with self._listener, client, server:
            last = server
            while data := (speaker := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                self.count += speaker is client and last is server
                (server if (last := speaker) is client else client).sendall(data)
