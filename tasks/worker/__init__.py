"""What runs in a model's child process: all that touches its bytes. Nothing here imports Prefect."""

from zoosmith.tasks.fingerprint import installed_code
from zoosmith.tasks.worker.model_worker import ModelWorker

__all__ = ["ModelWorker", "warm_up"]


def warm_up() -> None:
    """Run in a child ahead of need, this leaves it with the package imported and its fingerprint taken."""
    installed_code()
