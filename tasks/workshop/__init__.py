"""What runs in a model's child process: all that touches its bytes. Nothing here imports Prefect."""

from tasks.workshop.workshop import LATENCY_THREADS, Workshop

__all__ = ["LATENCY_THREADS", "Workshop"]
