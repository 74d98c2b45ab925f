"""Move weights into a file at the speed of the disk, with a few megabytes of them in memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from zoosmith.optimizer.ir.tensor import Chunk, Tensor

_BATCH_BYTES = 4 << 20
_BATCHES_AHEAD = 3
_RELEASE_BYTES = 16 << 20


def stream_pieces(pieces: Iterable[bytes | Tensor]) -> Iterator[Chunk]:
    """The pieces' bytes in order. A thread reads and computes them a little ahead, while others are being written."""
    chunks = (chunk for piece in pieces for chunk in ([piece] if isinstance(piece, bytes) else piece.chunks()))

    def next_batch() -> list[Chunk]:
        batch, size = [], 0
        for chunk in chunks:
            batch.append(chunk)
            if (size := size + len(chunk)) >= _BATCH_BYTES:
                break
        return batch

    with ThreadPoolExecutor(1) as thread:
        ahead = deque(thread.submit(next_batch) for _ in range(_BATCHES_AHEAD))
        while batch := ahead.popleft().result():
            ahead.append(thread.submit(next_batch))
            yield from batch


def write_chunks(stream: BinaryIO, chunks: Iterable[Chunk], *, keep_cached: bool) -> None:
    """Unless the file is to stay in the page cache, its pages are given back as they reach the disk.

    The same few pages then serve again and again, and on a virtual machine a page that was never touched costs several
    times its copying.
    """
    if keep_cached or not hasattr(os, "posix_fadvise"):
        stream.writelines(chunks)
        return
    written = released = 0
    advice = None
    with ThreadPoolExecutor(1) as thread:
        for chunk in chunks:
            written += stream.write(chunk)
            # The advice sends dirty pages to the disk and drops clean ones. A slow disk holds up only the thread.
            if written >= released + _RELEASE_BYTES and (advice is None or advice.done()):
                released += _RELEASE_BYTES
                advice = thread.submit(os.posix_fadvise, stream.fileno(), 0, released, os.POSIX_FADV_DONTNEED)
