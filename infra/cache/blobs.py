"""Read and write blobs under a lease."""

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
    """A scratch folder, and protection from eviction for every blob used since the oldest lease began."""

    def __init__(self, cache: Cache, folder: Path) -> None:
        self.cache = cache
        self.scratch = folder / ".scratch"  # hidden, in case the home lies inside a zoo
        self.added_bytes = 0
        self._intact: set[str] = set()

    @classmethod
    @contextmanager
    def on(cls, cache: Cache) -> Iterator[Self]:
        """The folder's mtime is the start of the lease. Its lock shows that the holder is alive."""
        with ExitStack() as stack:
            with locked(cache.folder, shared=True):
                folder = Path(tempfile.mkdtemp(dir=cache.leases))
                stack.enter_context(locked(folder))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                lease = cls(cache, folder)
                lease.scratch.mkdir()
            yield lease

    def put(self, chunks: Iterable[bytes | memoryview]) -> str:
        digest = self._store_locally(chunks)
        if self.cache.shared and not self.cache.shared.stat(f"blobs/{digest}"):
            with open(self.cache.blobs / digest, "rb") as file:
                self.cache.shared.write(f"blobs/{digest}", file)
        return digest

    def path(self, digest: str) -> Path:
        if not self.has(digest):
            raise CacheMiss(f"the cache has lost the blob {digest}")
        return self.cache.blobs / digest

    def has(self, digest: str) -> bool:
        """Each blob is checked against its digest before its first use."""
        return digest in self._intact or self._is_local(digest) or self._download(digest)

    def _is_local(self, digest: str) -> bool:
        with suppress(FileNotFoundError):
            with locked(self.cache.folder, shared=True):
                os.utime(self.cache.blobs / digest)
            if digest_of_file(self.cache.blobs / digest) == digest:
                self._intact.add(digest)
        return digest in self._intact

    def _download(self, digest: str) -> bool:
        shared = self.cache.shared
        with suppress(Changed):
            if (
                shared
                and (entry := shared.stat(f"blobs/{digest}"))
                and self._store_locally(shared.stream(entry)) != digest
            ):
                shared.delete(entry.name)
        return digest in self._intact

    def _store_locally(self, chunks: Iterable[bytes | memoryview]) -> str:
        hashed, temporary = Digest(), self.scratch / "blob"
        with open(temporary, "wb") as file:
            for chunk in chunks:
                hashed.update(chunk)
                self.added_bytes += file.write(chunk)
        digest = hashed.hexdigest()
        with locked(self.cache.folder, shared=True):
            temporary.replace(self.cache.blobs / digest)
        self._intact.add(digest)
        return digest
