"""What can go wrong in the outside world. Each message is one line for the user. Cheap to import."""


class UsageError(Exception):
    """A setting, an address or a request is wrong, and trying again will not help."""


class StorageError(Exception):
    """A folder, a bucket or the Hub did not do what was asked."""
