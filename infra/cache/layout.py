"""Where the cache keeps what, and its records."""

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

_READS_AT_ONCE = 16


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
        sealed = None
        if self.shared:
            sealed = self.shared.read(f"records/{key}")
        else:
            with suppress(FileNotFoundError):
                os.utime(self.records / key)
                sealed = (self.records / key).read_bytes()
        seal, _, content = (sealed or b"").partition(b"\n")
        return content if seal == _seal(key, content) else None

    def map(self, look_up: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """For many look-ups, each of which is a request if the cache is shared."""
        if not self.shared:
            return list(map(look_up, items))
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return list(pool.map(look_up, items))

    def write(self, key: str, content: bytes) -> None:
        sealed = _seal(key, content) + b"\n" + content
        if self.shared:
            self.shared.write(f"records/{key}", io.BytesIO(sealed))
        else:
            draft = self.records / f"{key}.{secrets.token_hex(4)}"
            draft.write_bytes(sealed)
            draft.replace(self.records / key)


def _seal(key: str, content: bytes) -> bytes:
    return Digest(key.encode() + content).hexdigest().encode()
