"""A file that replaces another is open to nobody whom that one was closed to."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_ACCESS_LIST = "system.posix_acl_access"


def inherit_permissions(draft: Path, predecessors: Iterable[Path]) -> None:
    """The owner, group and access list are those of the first that exists, and the mode is what all of them allow."""
    found = {file: file.stat() for file in predecessors if os.path.exists(file)}
    if not found:
        return
    first, old = next(iter(found.items()))
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):  # only root may give a file away, and only a member may give it to a group
            os.chown(draft, owner, group)
    mode, group = 0o777, draft.stat().st_gid
    for each in found.values():
        mode &= each.st_mode if each.st_gid == group else each.st_mode & ~stat.S_IRWXG | (each.st_mode & 0o7) << 3
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.removexattr(draft, _ACCESS_LIST)
        with suppress(OSError):
            os.setxattr(draft, _ACCESS_LIST, os.getxattr(first, _ACCESS_LIST))
    with suppress(OSError):  # some file systems have no modes
        draft.chmod(mode)
