"""What can go wrong in the outside world. Each message is one line for the user. Cheap to import."""


class UsageError(Exception):
    """A setting, an address or a request is wrong, and trying again will not help."""


class StorageError(Exception):
    """A folder, a bucket or the Hub did not do what was asked."""


class Unavailable(StorageError):
    """A service is away or overloaded, and may well answer later."""


class Changed(StorageError):
    """A file is no longer the version that the caller saw."""


class CacheMiss(Exception):
    """A blob that the cache once held is gone or damaged."""


class ChildFailure(Exception):
    """A child process crashed, broke a limit or met an error that nobody expects."""


class ServiceError(Exception):
    """The Prefect server or the Dask scheduler cannot be used."""
