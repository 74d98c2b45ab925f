"""What can go wrong in the outside world. Each message is one line for the user. Cheap to import."""

from zoosmith.errors import ZoosmithError


class UsageError(ZoosmithError):
    """A setting, an address or a request is wrong, and trying again will not help."""


class OptionError(UsageError):
    """It keeps the option's name apart, so that the command line can show its flag."""

    def __init__(self, option: str, cause: str) -> None:
        super().__init__(option, cause)

    def __str__(self) -> str:
        return ": ".join(self.args)


class StorageError(ZoosmithError):
    """A folder, a bucket or the Hub did not do what was asked."""


class Unavailable(StorageError):
    """A service is away or overloaded, and may well answer later."""


class Changed(StorageError):
    """A file is no longer the version that the caller saw."""


class CacheMiss(ZoosmithError):
    """A blob that the cache once held is gone or damaged."""


class ChildFailure(ZoosmithError):
    """A child process crashed, broke a limit or met an error that nobody expects."""


class ServiceError(ZoosmithError):
    """The Prefect server or the Dask scheduler cannot be used."""
