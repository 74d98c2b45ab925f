"""Content hashes and cache keys."""

import hashlib
import json
from pathlib import Path

import xxhash

Digest = xxhash.xxh3_128


def digest_of_file(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, Digest).hexdigest()


def key_of(*parts: object) -> str:
    """The parts are JSON, or sets. The order of a mapping or a set does not count."""
    return Digest(json.dumps(parts, sort_keys=True, default=sorted).encode()).hexdigest()
