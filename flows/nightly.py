"""The name of a zoo's own deployment."""

from prefect import runtime


def nightly_name(zoo: str) -> str:
    return f"nightly-{zoo}"


def is_nightly_of(zoo: str) -> bool:
    """Whether the present flow run is of that deployment."""
    return bool(runtime.deployment.name == nightly_name(zoo))
