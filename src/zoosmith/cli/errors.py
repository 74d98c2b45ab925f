"""Faults of the outside world, as one line and the right exit status."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from zoosmith.cli.display import printable
from zoosmith.cli.options import flag_of
from zoosmith.errors import ZoosmithError
from zoosmith.infra.errors import OptionError, ServiceError, StorageError, Unavailable, UsageError
from zoosmith.infra.redaction import redact_urls


@contextmanager
def outside_errors() -> Iterator[None]:
    """A bucket that refuses us is the user's mistake. One that is away is not."""
    try:
        yield
    except OptionError as error:
        option, cause = error.args
        raise UsageError(f"{flag_of(option)}: {cause}") from error
    except ZoosmithError as error:
        if isinstance(error, (StorageError, UsageError)) and not isinstance(error, Unavailable):
            raise UsageError(redact_urls(str(error))) from error
        raise click.ClickException(printable(redact_urls(str(error)))) from error
    except OSError as error:
        raise click.ClickException(printable(f"{error.filename or 'a file'}: {error.strerror}")) from error


@contextmanager
def prefect_errors() -> Iterator[None]:
    import httpx

    try:
        yield
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ServiceError(f"the Prefect server did not take the deployments ({cause})") from error
