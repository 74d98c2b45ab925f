"""Alembic's migrations, applied as the database is opened. A file's name starts with its revision."""

from pathlib import Path

import sqlalchemy as sa

from zoosmith.infra.history.records import HistoryError

VERSION_TABLE = "zoosmith_version"
_FOLDER = Path(__file__).parent


def is_current(connection: sa.Connection) -> bool:
    """Asked at every start, so it does without Alembic, which is slow to import."""
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return False
    known = sorted(file.name.partition("_")[0] for file in _FOLDER.glob("versions/[0-9]*.py"))
    revision = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision not in known:
        raise HistoryError(f"the history database was upgraded by a newer zoosmith (to revision {revision})")
    return bool(revision == known[-1])


def upgrade(connection: sa.Connection) -> None:
    """All or nothing, within the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "zoosmith.infra.history:migrations")
    command.upgrade(config, "head")
