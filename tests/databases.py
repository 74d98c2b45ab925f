"""Fixtures for an empty database of each engine. ZOOSMITH_TEST_POSTGRES_URL names a server that may be used."""

import os
import uuid

import pytest


def unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture
def postgres_url():
    """A schema of its own in the server's database, which is far quicker to make than a database."""
    server = os.environ.get("ZOOSMITH_TEST_POSTGRES_URL") or unavailable("ZOOSMITH_TEST_POSTGRES_URL is not set")
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {schema}")
        yield f"{server}{'&' if '?' in server else '?'}application_name={schema}&options=-csearch_path%3D{schema}"
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s", [schema])
        admin.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'history.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def database(database_url):
    from zoosmith.infra.history.database import connect

    opened = connect(database_url)
    yield opened
    opened.engine.dispose()
