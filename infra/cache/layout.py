"""The cache's folders, and reading and writing its records."""

import io
import os
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from zoosmith.infra.cache.digests import Digest
from zoosmith.infra.storage import WritableStore, open_writable

if TYPE_CHECKING:
    from zoosmith.infra.settings import Settings

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_PARALLEL_READS = 16


class Cache:
    """With a shared address, records are kept only there, and the folder holds copies of its blobs."""

    def __init__(self, folder: Path, shared_address: str | None = None) -> None:
        self.folder = folder
        self.shared_address = shared_address
        self.blobs, self.records, self.leases = (folder / part for part in ("blobs", "records", "leases"))
        for part in (self.blobs, self.records, self.leases):
            part.mkdir(parents=True, exist_ok=True)

    @classmethod
    def of(cls, settings: "Settings") -> Self:
        settings.home.mkdir(0o700, parents=True, exist_ok=True)  # it will hold copies of models that may be private
        return cls(settings.home / "cache", settings.cache_url)

    def __reduce__(self) -> tuple[type[Self], tuple[Path, str | None]]:
        return type(self), (self.folder, self.shared_address)

    @cached_property
    def shared(self) -> WritableStore | None:
        return open_writable(self.shared_address) if self.shared_address else None

    def read(self, key: str) -> bytes | None:
        """None for a record that is absent or damaged."""
        stored = None
        if self.shared:
            stored = self.shared.read(f"records/{key}")
        else:
            with suppress(FileNotFoundError):
                os.utime(self.records / key)
                stored = (self.records / key).read_bytes()
        checksum, _, content = (stored or b"").partition(b"\n")
        return content if checksum == _checksum(key, content) else None

    def map(self, look_up: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Run many look-ups, in parallel if the cache is shared and each is a request."""
        if not self.shared:
            return list(map(look_up, items))
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(look_up, items))

    def write(self, key: str, content: bytes) -> None:
        stored = _checksum(key, content) + b"\n" + content
        if self.shared:
            self.shared.write(f"records/{key}", io.BytesIO(stored))
        else:
            temporary = self.records / f"{key}.{secrets.token_hex(4)}"
            temporary.write_bytes(stored)
            temporary.replace(self.records / key)


def _checksum(key: str, content: bytes) -> bytes:
    return Digest(key.encode() + content).hexdigest().encode()
