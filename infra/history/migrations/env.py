"""Run by Alembic, on the connection that `upgrade` was given."""

from alembic import context

from zoosmith.infra.history.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
