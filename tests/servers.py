"""Database servers, which the tests start on loopback."""

import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.s3 import free_port, wait_for_port

PASSWORD = "s3cr@t/pw"  # as a user pastes it into a URI, with nothing escaped


def program(*names):
    """With CI set, a test fails if none is installed, and does not skip."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


@contextmanager
def redis_server(folder, *options, port=None):
    """Its URL. It ends as in a crash, and finds its files again in `folder`."""
    port = port or free_port()
    own = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
    process = subprocess.Popen([program("redis-server", "valkey-server"), *own, *options], stdout=subprocess.DEVNULL)
    try:
        wait_for_port(process, "127.0.0.1", port)
        yield f"redis://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def redis_url(tmp_path_factory):
    """Of an empty Redis."""
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@contextmanager
def postgres_server(*options):
    """Its URI, with a password and no database."""
    programs = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        user, port = None if os.geteuid() else "nobody", free_port()  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        making = ["--username=shop", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *making, "data"], cwd=folder, user=user, check=True, capture_output=True)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", *options]
        with subprocess.Popen(command, cwd=folder, user=user, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for_port(process, "127.0.0.1", port)
                while subprocess.run([programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]).returncode:
                    assert process.poll() is None
                yield f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}"
            finally:
                process.send_signal(signal.SIGQUIT)


@pytest.fixture(scope="session")
def postgres():
    with postgres_server("-F") as uri:
        yield uri


@pytest.fixture
def postgres_url(postgres):
    """Of an empty database."""
    name = f"shop_{secrets.token_hex(4)}"
    sql(f"{postgres}/postgres", f"CREATE DATABASE {name}")
    return f"{postgres}/{name}"


def connect(uri):
    """To PostgreSQL or SQLite, by their own drivers. Each statement is a transaction."""
    if uri.startswith("sqlite"):
        return closing(sqlite3.connect(uri.removeprefix("sqlite:///"), isolation_level=None))
    from adbc_driver_postgresql import dbapi

    return dbapi.connect(uri.replace(PASSWORD, quote(PASSWORD, safe="")), autocommit=True)


def sql(uri, *statements):
    """The last one's rows, if it is a query."""
    with connect(uri) as connection, closing(connection.cursor()) as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if statement.startswith("SELECT") else None
