"""Child processes that do what might crash, hang or eat all memory, under limits that hold for native code too."""

from infra.children.pool import borrow, dismiss
from infra.children.supervisor import Dismissed, Limits, Remote

__all__ = ["Dismissed", "Limits", "Remote", "borrow", "dismiss"]
