"""Databases for every test. Each pytest process starts its own PostgreSQL, when a test first needs it."""

import gc
from importlib.util import find_spec

import pytest

from tests.databases import PostgresServer, missing, postgres_binaries

pytest_plugins = ["tests.caps", "tests.homes"]


@pytest.fixture(scope="session")
def postgres():
    if postgres_binaries() is None:
        missing("PostgreSQL is not installed")
    if find_spec("psycopg") is None:
        missing("psycopg is not installed")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database, not migrated."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn, not migrated."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'ledger.db'}"
    return request.getfixturevalue("postgres_url")


def pytest_collection_finish():
    """The libraries are loaded by now. Keeping them out of garbage collection saves a tenth of the suite's time."""
    gc.freeze()
    gc.set_threshold(20_000)
