"""A PostgreSQL server of our own, from the system's binaries, for tests and benchmarks."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def missing(reason):
    """Skip a test for want of something; or fail it, where everything is meant to be installed."""
    if os.environ.get("EQUIPOISE_NO_SKIP"):
        pytest.fail(f"{reason}, and EQUIPOISE_NO_SKIP is set")
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def postgres_binaries():
    """The folder that holds initdb, or None."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in installed), key=lambda path: float(path.parent.name), default=None)


class PostgresServer:
    """Runs from construction until `stop`, on a free loopback port, with PostgreSQL's default durability."""

    def __init__(self):
        self.binaries = postgres_binaries()
        if self.binaries is None:
            raise FileNotFoundError("PostgreSQL is not installed")
        self.folder = Path(tempfile.mkdtemp(prefix="equipoise-postgres-"))
        self.log = self.folder / "log"
        self.password = secrets.token_hex(12)
        self._numbers = itertools.count(1)
        self.account = {}
        if os.geteuid() == 0:  # initdb refuses root.
            self.account = {"user": "postgres", "group": "postgres", "extra_groups": []}
            shutil.chown(self.folder, "postgres", "postgres")
        self.port = free_port()
        try:
            password_file = self.folder / "password"
            password_file.write_text(self.password)
            password_file.chmod(0o644)
            login = ["--username=postgres", "--auth=scram-sha-256", f"--pwfile={password_file}"]
            self._run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
            with (self.folder / "data" / "postgresql.conf").open("a") as settings:
                settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
                settings.write("unix_socket_directories = ''\n")
            self.start()
        except BaseException:
            self.stop()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def url(self, database="postgres"):
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        """Run one statement as the superuser, outside any transaction."""
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self.log}")

    def halt(self, mode="fast"):
        """Shut down and keep the data. Mode "immediate" is a crash."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.halt(mode)
        self.start()

    def stop(self):
        """Shut down and delete the data."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self.halt("immediate")
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self, program, *arguments):
        command = [self.binaries / program, f"--pgdata={self.folder / 'data'}", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self.account)
        if done.returncode:
            log = self.log.read_text()[-2000:] if self.log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stderr}{log}")
