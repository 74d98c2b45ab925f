"""What runs in a model's child process: all that touches its bytes. Nothing here imports Prefect."""

from tasks.fingerprint import installed_code
from tasks.workshop.workshop import LATENCY_THREADS, Workshop

__all__ = ["LATENCY_THREADS", "Workshop", "warm_up"]


def warm_up() -> None:
    """Run in a child ahead of need, this leaves it with the package imported and its fingerprint taken."""
    installed_code()
