import pytest

from infra.history.database import connect


@pytest.fixture
def database(database_url):
    opened = connect(database_url)
    yield opened
    opened.engine.dispose()
