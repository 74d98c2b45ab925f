"""Blobs, as one piece of work sees them."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from zoosmith.infra.cache.digests import Digest, digest_of_file
from zoosmith.infra.cache.layout import Cache
from zoosmith.infra.errors import CacheMiss, Changed
from zoosmith.infra.process.locks import locked


class Lease:
    """A scratch folder, and a hold on the cache: no blob used since the oldest lease began is evicted."""

    def __init__(self, cache: Cache, folder: Path) -> None:
        self.cache = cache
        self.scratch = folder / ".scratch"  # hidden, in case the home lies inside a zoo
        self.added_bytes = 0
        self._intact: set[str] = set()

    @classmethod
    @contextmanager
    def on(cls, cache: Cache) -> Iterator[Self]:
        """The folder's time says when the lease began, and its lock that the holder is still alive."""
        with ExitStack() as stack:
            with locked(cache.folder, shared=True):
                folder = Path(tempfile.mkdtemp(dir=cache.leases))
                stack.enter_context(locked(folder))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                lease = cls(cache, folder)
                lease.scratch.mkdir()
            yield lease

    def put(self, chunks: Iterable[bytes | memoryview]) -> str:
        digest = self._keep(chunks)
        if self.cache.shared and not self.cache.shared.stat(f"blobs/{digest}"):
            with open(self.cache.blobs / digest, "rb") as file:
                self.cache.shared.write(f"blobs/{digest}", file)
        return digest

    def path(self, digest: str) -> Path:
        if not self.has(digest):
            raise CacheMiss(f"the cache has lost the blob {digest}")
        return self.cache.blobs / digest

    def has(self, digest: str) -> bool:
        """Each blob is checked against its name before its first use."""
        return digest in self._intact or self._is_here(digest) or self._download(digest)

    def _is_here(self, digest: str) -> bool:
        with suppress(FileNotFoundError):
            with locked(self.cache.folder, shared=True):
                os.utime(self.cache.blobs / digest)
            if digest_of_file(self.cache.blobs / digest) == digest:
                self._intact.add(digest)
        return digest in self._intact

    def _download(self, digest: str) -> bool:
        shared = self.cache.shared
        with suppress(Changed):
            if shared and (entry := shared.stat(f"blobs/{digest}")) and self._keep(shared.stream(entry)) != digest:
                shared.delete(entry.name)
        return digest in self._intact

    def _keep(self, chunks: Iterable[bytes | memoryview]) -> str:
        hashed, draft = Digest(), self.scratch / "blob"
        with open(draft, "wb") as file:
            for chunk in chunks:
                hashed.update(chunk)
                self.added_bytes += file.write(chunk)
        digest = hashed.hexdigest()
        with locked(self.cache.folder, shared=True):
            draft.replace(self.cache.blobs / digest)
        self._intact.add(digest)
        return digest
